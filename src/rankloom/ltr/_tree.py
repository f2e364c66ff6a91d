"""One tree while it is being trained: its splits are bin numbers, and its nodes know their rows."""

from dataclasses import dataclass

import numpy as np

from rankloom.ltr._binning import Bins
from rankloom.ltr._forest import LEAF
from rankloom.ltr._node_rows import NodeRows


@dataclass(eq=False, slots=True)
class Node:
    start: int
    stop: int
    total: int  # Packed gradient and Hessian.
    depth: int
    value: float = 0.0
    lowest: float = -np.inf
    highest: float = np.inf
    slot: int = -1
    # The best split. Only a node with children uses it.
    gain: float = 0.0
    feature: int = 0
    bin: int = 0
    missing_left: int = 0
    left_total: int = 0
    children: "tuple[Node, ...]" = ()

    @property
    def n_rows(self) -> int:
        return self.stop - self.start


class Tree:
    """`values` holds each of `leaves`' outputs."""

    def __init__(self, root: Node) -> None:
        self.nodes = [root]
        for node in self.nodes:
            self.nodes.extend(node.children)
        self.leaves = [node for node in self.nodes if not node.children]
        self.values = np.array([leaf.value for leaf in self.leaves])

    def add_to_scores(self, node_rows: NodeRows, scores: np.ndarray) -> None:
        """Send all the rows, freshly reset, down the tree, a level at a time."""
        spans = {self.nodes[0]: (0, len(node_rows.rows))}
        level = self.nodes[:1]
        while level := [node for node in level if node.children]:
            middles = node_rows.split([(*spans[n], n.feature, n.bin, n.missing_left) for n in level])
            for node, middle in zip(level, middles, strict=True):
                start, stop = spans[node]
                spans[node.children[0]], spans[node.children[1]] = (start, middle), (middle, stop)
            level = [child for node in level for child in node.children]
        node_rows.add_values([spans[leaf] for leaf in self.leaves], self.values, scores)

    def node_arrays(self, bins: Bins) -> dict[str, np.ndarray]:
        """As a `Forest` of this tree alone would hold them."""
        inner = np.array([bool(node.children) for node in self.nodes])
        feature, last_bin, missing_left, cover = np.array(
            [(node.feature, node.bin, node.missing_left, node.n_rows) for node in self.nodes]
        ).T
        value = np.zeros(len(inner))
        value[~inner] = self.values
        left = 2 * np.cumsum(inner) - 1  # Breadth-first order.
        return {
            "feature": np.where(inner, feature, LEAF),
            "threshold": bins.edges[feature * inner, last_bin * inner],
            "left": left,
            "right": left + 1,
            "missing_left": missing_left * inner,
            "value": value,
            "cover": cover,
            "gain": np.array([node.gain if node.children else 0.0 for node in self.nodes]),
        }
