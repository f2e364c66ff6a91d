"""Scoring a block of rows against every node with byte-wide vector instructions, and no branches.

Each value is first replaced by its rank among its feature's thresholds, which fits a byte. A tree's leaves
are numbered from the left, and each row holds the leftmost leaf that it can still reach, at first 0.
The inner nodes are then visited parents first, and each does the same thing to every row:

    if leaf == node's leftmost leaf and rank > node's rank: leaf = right child's leftmost leaf

That touches all nodes rather than one path, but one instruction handles 64 rows. Forests with a tree of
more than 256 leaves are walked row by row instead. Both ways add the same values in the same order.
"""

import numpy as np

from rankloom._jit import inner_kernel, kernel
from rankloom.ltr._intrinsics import BLOCK, TILE, descend
from rankloom.ltr._paths import Nodes, walk
from rankloom.ltr._ranks import rank_column, search_tables

_MAX_LEAVES = 256
_NAN_RANK = 255
_CUTS = 254  # A feature with more thresholds than this is ranked in several columns.
_SIGN = 0x80  # Ranks are stored from -128, since processors compare signed bytes in one step.
_FEW_CUTS = 64  # Up to this many, comparing a column with each is quicker than a search for each row.
_TREES_AT_ONCE = 8
_MAX_COLUMNS = 1 << 16


class Predictor:
    def __init__(self, forest: Nodes, base_score: float) -> None:
        self._base_score = base_score
        tables = _vector_tables(forest)
        self._kernel = walk if tables is None else _score_blocks
        self._tables = tables or (forest,)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        scores = np.empty(len(X))
        self._kernel(X, self._base_score, *self._tables, scores)
        return scores


def _vector_tables(forest: Nodes) -> tuple[np.ndarray, ...] | None:
    sizes = np.diff(forest.tree_offsets)
    if sizes.max(initial=0) >= 2 * _MAX_LEAVES:
        return None
    inner = np.flatnonzero(forest.feature >= 0)
    leftmost, depth = _leftmost_leaves(forest)
    tree = np.repeat(np.arange(len(sizes)), sizes)
    inner = inner[np.lexsort((depth[inner], leftmost[inner], tree[inner]))]

    thresholds, threshold_number = np.unique(forest.threshold[inner], return_inverse=True)
    n_thresholds = max(1, len(thresholds))
    tests, test = np.unique(
        forest.feature[inner] * np.int64(n_thresholds) + threshold_number, return_inverse=True
    )
    test_feature = tests // n_thresholds
    rank = (np.arange(len(tests)) - np.searchsorted(test_feature, test_feature)) % _CUTS
    column = np.cumsum(rank == 0) - 1
    column_feature = test_feature[rank == 0]
    if len(column_feature) > _MAX_COLUMNS:
        return None
    cuts = np.full((len(column_feature), 256), np.inf, np.float32)
    cuts[column, rank] = thresholds[tests % n_thresholds]

    steps = np.empty((len(inner), 4), np.uint32)
    steps[:, 0] = (2 * column[test] + forest.missing_left[inner]) * BLOCK
    steps[:, 1:] = (
        np.column_stack([rank[test] ^ _SIGN, leftmost[inner], leftmost[forest.right[inner]]]) * 0x01010101
    )
    step_offsets = np.concatenate([[0], np.cumsum(sizes // 2, dtype=np.int64)])
    leaves = np.flatnonzero(forest.feature < 0)
    values = forest.value[leaves[np.lexsort((leftmost[leaves], tree[leaves]))]]
    return (
        column_feature,
        np.bincount(column, minlength=len(cuts)),
        search_tables(cuts),
        step_offsets,
        steps,
        values,
    )


def _leftmost_leaves(forest: Nodes) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the number of its leftmost leaf within its tree, and its depth."""
    n_leaves, leftmost, depth = (
        np.ones(len(forest.feature), np.int64),
        *np.zeros((2, len(forest.feature)), np.int64),
    )
    levels, nodes = [], forest.tree_offsets[:-1]
    while len(nodes := nodes[forest.feature[nodes] >= 0]):
        levels.append((nodes, forest.left[nodes], forest.right[nodes]))
        nodes = np.concatenate(levels[-1][1:])
        depth[nodes] = len(levels)
    for nodes, left, right in reversed(levels):
        n_leaves[nodes] = n_leaves[left] + n_leaves[right]
    for nodes, left, right in levels:
        leftmost[left], leftmost[right] = leftmost[nodes], leftmost[nodes] + n_leaves[left]
    return leftmost, depth


@kernel
def _score_blocks(
    X: np.ndarray,
    base_score: float,
    column_feature: np.ndarray,
    column_cuts: np.ndarray,
    tables: np.ndarray,
    step_offsets: np.ndarray,
    steps: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """X: float32 (rows, features); column_feature, column_cuts: int64 (columns,); tables: from
    `search_tables`; step_offsets: int64 (trees + 1,); steps: uint32 (inner nodes, 4);
    values: float64 (leaves,).
    """
    n_trees = len(step_offsets) - 1
    memory = np.empty((_TREES_AT_ONCE + 2 * len(tables) + 1) * BLOCK, np.uint8)
    aligned = memory[-np.int64(memory.ctypes.data) % TILE :]
    leaves, ranks = aligned[: _TREES_AT_ONCE * BLOCK], aligned[_TREES_AT_ONCE * BLOCK :]
    first_leaf, values_of_rows = np.empty(_TREES_AT_ONCE, np.uint64), np.zeros(BLOCK, np.float32)
    counts = np.empty(BLOCK, np.int32)
    for start in range(0, len(X), BLOCK):
        block, totals = X[start : start + BLOCK], scores[start : start + BLOCK]
        for column in range(len(tables)):
            # Two copies: NaN ranks above every cut in the first, and below in the second.
            nan_right, nan_left = ranks[2 * column * BLOCK :], ranks[(2 * column + 1) * BLOCK :]
            feature, cuts = column_feature[column], column_cuts[column]
            if cuts <= _FEW_CUTS:
                _rank_among_few(block, feature, tables[column, 16:], cuts, values_of_rows, counts, nan_right)
            else:
                rank_column(block, feature, tables[column], np.int64(_NAN_RANK), nan_right)
            _signed(nan_right, nan_left)
        for row in range(len(totals)):
            totals[row] = base_score
        for first in range(0, n_trees, _TREES_AT_ONCE):
            count = min(_TREES_AT_ONCE, n_trees - first)
            for k in range(count):
                begin, end = step_offsets[first + k], step_offsets[first + k + 1]
                descend(ranks, steps, begin, end, leaves[k * BLOCK :], len(block))
                first_leaf[k] = step_offsets[first + k] + first + k  # A tree has one more leaf than steps.
            if count == _TREES_AT_ONCE:
                _add_leaves(values, first_leaf, leaves, _TREES_AT_ONCE, totals)
            else:
                _add_leaves(values, first_leaf, leaves, count, totals)


@inner_kernel
def _rank_among_few(
    X: np.ndarray,
    feature: int,
    cuts: np.ndarray,
    count: int,
    values: np.ndarray,
    counts: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """As `rank_column`, for the first `count` cuts, after which come infinities. The next two are scratch."""
    rows = np.uint64(-(-len(X) // 32) * 32)  # whole vectors
    for row in range(np.uint64(len(X))):
        values[row] = X[row, np.uint64(feature)]
    for row in range(rows):
        counts[row] = _NAN_RANK * (values[row] != values[row])
    for at in range(0, count, 4):
        first, second, third, fourth = cuts[at], cuts[at + 1], cuts[at + 2], cuts[at + 3]
        for row in range(rows):
            value = values[row]
            counts[row] += (first < value) + (second < value) + (third < value) + (fourth < value)
    for row in range(rows):
        ranks[row] = counts[row]


@inner_kernel
def _signed(nan_right: np.ndarray, nan_left: np.ndarray) -> None:
    """nan_right (BLOCK or more,) holds ranks. Both get them in the form that `descend` compares."""
    for row in range(BLOCK):
        nan_left[row] = nan_right[row] * (nan_right[row] != _NAN_RANK) ^ _SIGN
    for row in range(BLOCK):
        nan_right[row] ^= _SIGN


@kernel(inline="always")
def _add_leaves(
    values: np.ndarray, first_leaf: np.ndarray, leaves: np.ndarray, n_trees: int, totals: np.ndarray
) -> None:
    """Inlined, so that a constant `n_trees` unrolls and a row's total stays in a register."""
    for row in range(len(totals)):
        total = totals[row]
        for k in range(n_trees):
            total += values[first_leaf[k] + np.uint64(leaves[np.uint64(k * BLOCK + row)])]
        totals[row] = total
