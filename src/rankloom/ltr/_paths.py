"""Following each row down each tree, to score it or to share its score out among the features."""

from typing import NamedTuple

import numpy as np

from rankloom._jit import kernel
from rankloom.metrics._kernels import NO_ALLOCATION


class Nodes(NamedTuple):
    """`Forest`'s arrays, in a form that kernels take."""

    tree_offsets: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    cover: np.ndarray


@kernel(**NO_ALLOCATION)
def _child(nodes: Nodes, node: int, x: float) -> int:
    goes_left = x <= nodes.threshold[node] or (x != x and nodes.missing_left[node])
    return nodes.left[node] if goes_left else nodes.right[node]


@kernel(**NO_ALLOCATION)
def walk(X: np.ndarray, base_score: float, nodes: Nodes, scores: np.ndarray) -> None:
    """X: float32 (rows, features); scores: float64 or float32 (rows,)."""
    for row in range(len(X)):
        scores[row] = base_score
    for tree in range(len(nodes.tree_offsets) - 1):
        for row in range(len(X)):
            node = nodes.tree_offsets[tree]
            while nodes.feature[node] >= 0:
                node = _child(nodes, node, X[row, nodes.feature[node]])
            scores[row] += nodes.value[node]


def tree_contributions(X: np.ndarray, base_score: float, nodes: Nodes) -> np.ndarray:
    """Each split credits its feature with the change it makes to the mean score of the rows below it."""
    shares = np.zeros((len(X), X.shape[1] + 1))
    shares[:, -1] = base_score
    _credit_paths(X, nodes, nodes.value.copy(), shares)
    return shares


@kernel(**NO_ALLOCATION)
def _credit_paths(X: np.ndarray, nodes: Nodes, mean: np.ndarray, shares: np.ndarray) -> None:
    """X: float32 (rows, features); mean: (nodes,), at first the leaf values; shares: (rows, features + 1)."""
    for node in range(len(mean) - 1, -1, -1):
        if nodes.feature[node] >= 0:
            left, right = nodes.left[node], nodes.right[node]
            total = nodes.cover[left] + nodes.cover[right]
            left_share = nodes.cover[left] / total if total > 0 else 0.5
            mean[node] = left_share * mean[left] + (1 - left_share) * mean[right]
    for tree in range(len(nodes.tree_offsets) - 1):
        for row in range(len(X)):
            node = nodes.tree_offsets[tree]
            shares[row, -1] += mean[node]
            while nodes.feature[node] >= 0:
                feature = nodes.feature[node]
                child = _child(nodes, node, X[row, feature])
                shares[row, feature] += mean[child] - mean[node]
                node = child
