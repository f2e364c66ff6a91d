"""Views of a forest that several model formats need."""

from typing import Any

import numpy as np

from rankloom.ltr._forest import LEAF, Forest


def with_nodes(forest: Forest, **changes: Any) -> Forest:
    return Forest(**forest.to_tree() | {"n_features": forest.n_features} | changes)


def on_columns(forest: Forest, columns: np.ndarray, n_features: int) -> Forest:
    """The same trees for rows that hold feature i in column `columns[i]`."""
    feature = np.where(forest.feature == LEAF, LEAF, columns[forest.feature])
    return with_nodes(forest, feature=feature, n_features=n_features)


def without_base_score(forest: Forest) -> Forest:
    """The same scores, with the constant moved into the first tree's leaves."""
    if forest.n_trees == 0:
        leaf: dict[str, Any] = {"feature": [LEAF], "threshold": [0], "left": [LEAF], "right": [LEAF]}
        return Forest(n_features=forest.n_features, tree_offsets=[0, 1], value=[forest.base_score], **leaf)
    value = forest.value.copy()
    value[: forest.tree_offsets[1]] += forest.base_score
    return with_nodes(forest, value=value, base_score=0.0)


def lowest_leaves(forest: Forest) -> np.ndarray:
    leaves = np.where(forest.feature == LEAF, forest.value, np.inf)
    return np.minimum.reduceat(leaves, forest.tree_offsets[:-1])


def with_non_negative_leaves(forest: Forest) -> Forest:
    """Every score raised by one constant. With no leaf below 0, no rounding can make a sum negative."""
    lowest = np.minimum(lowest_leaves(forest), 0)
    return with_nodes(forest, value=forest.value - np.repeat(lowest, np.diff(forest.tree_offsets)))


def missing_unlike_zero(forest: Forest) -> np.ndarray:
    """The splits that send a missing value one way and 0 the other."""
    return np.flatnonzero((forest.feature != LEAF) & (forest.missing_left != (forest.threshold >= 0)))


def levels(forest: Forest, tree: int) -> list[np.ndarray]:
    """A tree's nodes at each depth, with siblings side by side, the left one first."""
    found, level = [], forest.tree_offsets[tree : tree + 1]
    while len(level):
        found.append(level)
        inner = level[forest.feature[level] != LEAF]
        level = np.column_stack([forest.left[inner], forest.right[inner]]).ravel()
    return found


def strict_thresholds(forest: Forest) -> np.ndarray:
    """For programs that test `value < threshold`: the next float32 up, as a float64 that JSON can hold."""
    with np.errstate(over="ignore"):
        above = np.nextafter(forest.threshold, np.float32(np.inf))
    return np.where(np.isinf(above), 1e39, above.astype(np.float64))
