"""A sum of regression trees as flat, validated arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rankloom._errors import InputError
from rankloom.ltr._paths import Nodes, tree_contributions
from rankloom.ltr._predictor import Predictor

LEAF = -1
MAX_FEATURES = 1 << 20
NODE_ARRAYS = ("feature", "threshold", "left", "right", "missing_left", "value", "cover", "gain")
_SAVED_FIELDS = ("base_score", "tree_offsets", *NODE_ARRAYS)


class Forest:
    """A row's score is `base_score` plus, tree by tree and in float64, the `value` of the leaf it reaches.

    Tree t owns the nodes from `tree_offsets[t]` up to `tree_offsets[t + 1]`, and the first is its root.
    Every other array has one entry per node. Treat them all as read-only.

    feature       int32    The column tested, from 0, or LEAF (-1).
    threshold     float32  A float32 value <= threshold goes left.
    left, right   int32    The children, as indices into the whole forest; each comes after its parent.
    missing_left  bool     Whether NaN goes left. By default NaN goes where 0 would.
    value         float64  A leaf's output, shrinkage included. Not read at inner nodes.
    cover         float64  The training rows that reached the node. By default each leaf counts 1.
    gain          float64  The loss that a split saved in training. By default 0.

    The kernels trust these arrays, so the constructor refuses anything that is not a set of trees.
    """

    def __init__(
        self,
        *,
        n_features: int,
        tree_offsets: Any,
        feature: Any,
        threshold: Any,
        left: Any,
        right: Any,
        value: Any,
        missing_left: Any = None,
        cover: Any = None,
        gain: Any = None,
        base_score: float = 0.0,
    ) -> None:
        if not isinstance(n_features, int | np.integer) or not 1 <= n_features <= MAX_FEATURES:
            raise _invalid(f"it has {n_features!r} features, where 1 to {MAX_FEATURES:,} are allowed")
        self.n_features = int(n_features)
        self.base_score = float(_array([base_score], "base_score", np.float64)[0])
        self.tree_offsets = _array(tree_offsets, "tree_offsets", np.int32)
        self.feature = _array(feature, "feature", np.int32)
        n = len(self.feature)
        self.threshold = _array(threshold, "threshold", np.float32, n)
        self.left = _array(left, "left", np.int32, n)
        self.right = _array(right, "right", np.int32, n)
        self.value = _array(value, "value", np.float64, n)
        missing_left = self.threshold >= 0 if missing_left is None else missing_left
        self.missing_left = _array(missing_left, "missing_left", np.bool_, n)
        self.gain = np.zeros(n) if gain is None else _array(gain, "gain", np.float64, n)
        self._check_structure()
        self.cover = self._leaf_counts() if cover is None else _array(cover, "cover", np.float64, n)
        self._check_numbers()

    @property
    def n_trees(self) -> int:
        return len(self.tree_offsets) - 1

    @property
    def nodes(self) -> Nodes:
        return Nodes(*(getattr(self, name) for name in Nodes._fields))

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Scores, float64 (rows,). Serial, and safe from many threads."""
        return self._predictor(self._rows(X))

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Each feature's share of each score, then the bias: float64 (rows, features + 1)."""
        return tree_contributions(self._rows(X), self.base_score, self.nodes)

    def to_tree(self) -> dict[str, Any]:
        """Without `n_features`, which the owner saves."""
        return {name: getattr(self, name) for name in _SAVED_FIELDS}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], n_features: int) -> "Forest":
        return cls(n_features=n_features, **{name: tree[name] for name in _SAVED_FIELDS})

    def first(self, n_trees: int) -> "Forest":
        offsets = self.tree_offsets[: n_trees + 1]
        nodes = {name: getattr(self, name)[: offsets[-1]] for name in NODE_ARRAYS}
        return Forest(n_features=self.n_features, base_score=self.base_score, tree_offsets=offsets, **nodes)

    @staticmethod
    def concatenate(forests: Sequence["Forest"]) -> "Forest":
        """The sum of one or more forests."""
        starts = np.cumsum([0, *(len(forest.feature) for forest in forests)])
        roots = [forest.tree_offsets[:-1] + start for forest, start in zip(forests, starts, strict=False)]
        return Forest(
            n_features=max(forest.n_features for forest in forests),
            base_score=sum(forest.base_score for forest in forests),
            tree_offsets=np.concatenate([*roots, starts[-1:]]),
            **_joined([forest.to_tree() for forest in forests], starts),
        )

    @staticmethod
    def of_trees(trees: Sequence[dict[str, np.ndarray]], n_features: int) -> "Forest":
        """From each tree's node arrays, in which its root is node 0."""
        starts = np.cumsum([0, *(len(tree["feature"]) for tree in trees)])
        return Forest(n_features=n_features, tree_offsets=starts, **_joined(trees, starts))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.nodes, self.base_score)

    def _rows(self, X: np.ndarray) -> np.ndarray:
        X = np.ascontiguousarray(X, dtype=np.float32)
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise InputError(
                f"X has shape {X.shape}, but the model takes rows of {self.n_features} features."
            )
        # Numba would compile each kernel again for read-only input.
        return X if X.flags.writeable and X.flags.aligned else X.copy()

    def _check_structure(self) -> None:
        offsets, n = self.tree_offsets.astype(np.int64), len(self.feature)
        if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != n or (np.diff(offsets) < 1).any():
            raise _invalid(f"tree_offsets must rise from 0 to the node count, {n}")
        if (unknown := (self.feature < LEAF) | (self.feature >= self.n_features)).any():
            node = int(np.argmax(unknown))
            raise _invalid(f"node {node} tests feature {self.feature[node]}, of {self.n_features} features")
        inner = np.flatnonzero(self.feature != LEAF)
        children = np.stack([self.left[inner], self.right[inner]])
        tree_end = offsets[np.searchsorted(offsets, inner, side="right")]
        if (stray := ((children <= inner) | (children >= tree_end)).any(axis=0)).any():
            raise _invalid(f"node {inner[np.argmax(stray)]} has a child outside its tree or forms a cycle")
        parents = np.bincount(np.concatenate([children.ravel(), offsets[:-1]]), minlength=n)
        if (parents != 1).any():
            raise _invalid(f"node {np.argmax(parents != 1)} does not have exactly one parent")
        leaves = self.feature == LEAF
        self.left[leaves] = self.right[leaves] = LEAF
        self.threshold[leaves] = 0

    def _check_numbers(self) -> None:
        if np.isnan(self.threshold).any():
            raise _invalid("a threshold is NaN")
        with np.errstate(over="ignore"):
            for name in ("base_score", "value", "cover", "gain"):
                if not np.isfinite(np.abs(getattr(self, name)).sum()):
                    raise _invalid(f"{name} is not finite")
        if (self.cover < 0).any():
            raise _invalid("a cover is negative")

    def _leaf_counts(self) -> np.ndarray:
        counts, left, right = [1.0] * len(self.feature), self.left.tolist(), self.right.tolist()
        for node in np.flatnonzero(self.feature != LEAF)[::-1].tolist():
            counts[node] = counts[left[node]] + counts[right[node]]
        return np.array(counts)


def _joined(parts: Sequence[dict[str, np.ndarray]], starts: np.ndarray) -> dict[str, Any]:
    nodes = {name: np.concatenate([part[name] for part in parts]) for name in NODE_ARRAYS}
    shifts = np.repeat(starts[:-1], np.diff(starts))
    return nodes | {side: nodes[side] + shifts for side in ("left", "right")}


def _invalid(cause: str) -> InputError:
    return InputError(f"The tree model is not valid: {cause}. Save or train it again.")


def _array(values: Any, name: str, dtype: type, length: int | None = None) -> np.ndarray:
    try:
        given = np.asarray(values)
    except ValueError:
        raise _invalid(f"{name} is not a list of numbers") from None
    if given.ndim != 1 or given.dtype.kind not in "biuf":
        raise _invalid(f"{name} is not a list of numbers in range")
    if length is not None and len(given) != length:
        raise _invalid(f"{name} has {len(given)} entries for {length} nodes")
    with np.errstate(over="ignore", invalid="ignore"):
        array: np.ndarray = given.astype(dtype)
    if dtype is np.int32 and (array != given).any():
        raise _invalid(f"{name} holds {given[np.argmax(array != given)]}, which is not a 32-bit integer")
    return array
