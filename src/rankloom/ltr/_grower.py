"""Growing one tree, always splitting the leaf with the largest gain.

Splitting one leaf at a time would wake the threads (or ask the cluster) hundreds of times a tree. So each
wave also splits the leaves that will probably be wanted later. A wrong guess is dropped: guesses change
the time taken, never the tree.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np

from rankloom.ltr._histogram import Scale, unpack
from rankloom.ltr._rows import Rows
from rankloom.ltr._split_finding import REQUEST, SplitContext
from rankloom.ltr._tree import Node, Tree

_MIN_HESSIAN = 1e-3


@dataclass(frozen=True)
class TreeSettings:
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    l2: float
    monotone: np.ndarray  # int64 (features,)

    @property
    def n_histograms(self) -> int:
        """One for each leaf that may still be split, and one more for each that is being split."""
        return 2 * self.max_leaves


class Grower:
    def __init__(self, rows: Rows, settings: TreeSettings) -> None:
        self._rows = rows
        self._settings = settings
        self._max_leaves = settings.max_leaves
        self._zero_bins = (rows.bins.edges < 0).sum(axis=1, dtype=np.int64)
        self._likely_gain = np.inf

    def grow(self, sampled: np.ndarray | None, features: np.ndarray, usable: np.ndarray) -> Tree:
        """Fit a Newton step to the `sampled` rows, using only `features` and their `usable` edges."""
        sums, n_bins = self._rows.histograms.sums, self._rows.bins.n_bins
        self._context = SplitContext(sums, features, n_bins, self._zero_bins, usable, self._settings.monotone)
        self._scale = scale = Scale.for_totals(*self._rows.start_tree(sampled))
        self._l2 = min(self._settings.l2 * scale.hessian, 1e30)
        n_rows, slot = self._rows.sum_root(scale)
        root = Node(0, n_rows, int(sums[slot, 0].sum()), depth=0, slot=slot)
        root.value = self._best_value(root.total, root)
        self._find_splits([(root, -1)])

        arrival = itertools.count()
        queue = [(-root.gain, next(arrival), root)] if root.gain > 0 else []
        gains: list[float] = []
        while queue and (splits_left := self._max_leaves - 1 - len(gains)):
            if not queue[0][2].children:
                self._split(self._next_wave(queue, splits_left), find_splits=splits_left > 1)
            node = heapq.heappop(queue)[2]
            gains.append(node.gain)
            for child in node.children:
                if child.gain > 0:
                    heapq.heappush(queue, (-child.gain, next(arrival), child))
        for _, _, node in queue:
            node.children = ()
        self._likely_gain = min(gains, default=np.inf) if queue else 0.0

        tree = Tree(root)
        tree.values *= scale.hessian / scale.gradient
        return tree

    def _next_wave(self, queue: list[tuple[float, int, Node]], splits_left: int) -> list[Node]:
        """The leaves to split in one batch: those that best-first growth would reach, on known gains."""
        queue = queue.copy()
        arrival = itertools.count(4 * self._max_leaves)
        wave = []
        for turn in range(splits_left):
            if not queue:
                break
            node = heapq.heappop(queue)[2]
            if not node.children and (node.gain >= self._likely_gain or 4 * turn < splits_left):
                wave.append(node)
            for child in node.children:
                if child.gain > 0:
                    heapq.heappush(queue, (-child.gain, next(arrival), child))
        beyond_reach = [node for _, _, node in queue]
        for node in beyond_reach:
            beyond_reach.extend(node.children)
            self._release(node)
        return wave

    def _split(self, nodes: list[Node], find_splits: bool) -> None:
        middles = self._rows.split([(n.start, n.stop, n.feature, n.bin, n.missing_left) for n in nodes])
        pairs = []
        for node, middle in zip(nodes, middles, strict=True):
            left, right = node.children = self._children(node, middle)
            small, large = (left, right) if left.n_rows <= right.n_rows else (right, left)
            if find_splits and self._may_split(large):
                large.slot, node.slot = node.slot, -1
                pairs.append((small, large))
            self._release(node)
        if not pairs:
            return
        slots = self._rows.sum_nodes([(small.start, small.stop) for small, _ in pairs])
        pending = []
        for (small, large), slot in zip(pairs, slots, strict=True):
            small.slot = slot
            pending.append((large, slot))
            if self._may_split(small):
                pending.append((small, -1))
        self._find_splits(pending)
        for child in itertools.chain.from_iterable(pairs):
            if child.gain == 0:
                self._release(child)

    def _children(self, node: Node, middle: int) -> tuple[Node, Node]:
        left, right = (
            Node(start, stop, total, node.depth + 1, self._best_value(total, node), node.lowest, node.highest)
            for start, stop, total in (
                (node.start, middle, node.left_total),
                (middle, node.stop, node.total - node.left_total),
            )
        )
        if direction := self._settings.monotone[node.feature]:
            low, high = (left, right) if direction > 0 else (right, left)
            low.highest = high.lowest = (low.value + high.value) / 2
            low.value, high.value = min(low.value, low.highest), max(high.value, high.lowest)
        return left, right

    def _best_value(self, total: int, bounds: Node) -> float:
        gradient, hessian = unpack(total)
        value = -gradient / max(hessian + self._l2, _MIN_HESSIAN * self._scale.hessian)
        return min(max(value, bounds.lowest), bounds.highest)

    def _may_split(self, node: Node) -> bool:
        return node.n_rows >= 2 * self._settings.min_samples_leaf and node.depth < self._settings.max_depth

    def _find_splits(self, pending: list[tuple[Node, int]]) -> None:
        """Give each node its best split. A slot other than -1 is a sibling's histogram, to subtract first."""
        min_rows = self._settings.min_samples_leaf
        floor = max(1.0, _MIN_HESSIAN * self._scale.hessian)
        requests = np.array(
            [
                (
                    node.slot, sibling_slot, node.start, node.stop, node.total,
                    node.value, node.lowest, node.highest, self._l2,
                    # Each side needs a share of the Hessian too, or rows with none would make up its count.
                    max(floor, (min_rows - 1) * unpack(node.total)[1] / node.n_rows),
                    min_rows,
                )
                for node, sibling_slot in pending
            ],
            REQUEST,
        )  # fmt: skip
        splits = self._rows.best_splits(requests, self._context)
        gain_unit = self._scale.hessian / self._scale.gradient**2
        for (node, _), split in zip(pending, splits.tolist(), strict=True):
            if split[0] > 0:
                gain, node.feature, node.bin, node.missing_left, node.left_total = split
                node.gain = gain * gain_unit

    def _release(self, node: Node) -> None:
        if node.slot >= 0:
            self._rows.histograms.release(node.slot)
            node.slot = -1
