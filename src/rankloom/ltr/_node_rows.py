"""Keeping each node's rows together as a tree is grown or applied."""

import numpy as np

from rankloom._jit import kernel
from rankloom.ltr._binning import MISSING_BIN
from rankloom.ltr._threads import Threads

Span = tuple[int, int]  # start, stop
# start, stop, feature, last bin that goes left, missing_left
Cut = tuple[int, int, int, int, int]


class NodeRows:
    """`rows[start:stop]` are one node's rows, in rising order so that reading them streams through memory."""

    def __init__(self, by_feature: np.ndarray, threads: Threads) -> None:
        self.by_feature = by_feature
        self._threads = threads
        self._every_row = np.arange(by_feature.shape[1], dtype=np.int32)
        self._spare = np.empty_like(self._every_row)
        self.reset()

    def reset(self, rows: np.ndarray | None = None) -> None:
        self.rows = self._every_row.copy() if rows is None else rows.astype(np.int32)

    def split(self, cuts: list[Cut]) -> list[int]:
        """Move each cut's left rows before its right rows, and give the index at which the right begin."""
        table, middles = np.array(cuts, np.int64), np.empty(len(cuts), np.int64)
        self._threads.map(
            lambda part: _split(table[part], self.by_feature, self.rows, self._spare, middles[part]),
            self._threads.balanced_spans(4 * (table[:, 1] - table[:, 0])),
        )
        return middles.tolist()

    def add_values(self, spans: list[Span], values: np.ndarray, scores: np.ndarray) -> None:
        _add_values(np.array(spans, np.int64), values, self.rows, scores)


@kernel
def _split(
    cuts: np.ndarray, by_feature: np.ndarray, rows: np.ndarray, spare: np.ndarray, middles: np.ndarray
) -> None:
    """cuts: int64 (n, 5); by_feature: uint8 (features, all rows); rows, spare: int32; middles: int64 (n,)."""
    for at in range(len(cuts)):
        start, stop = cuts[at, 0], cuts[at, 1]
        column, node, right = by_feature[cuts[at, 2]], rows[start:stop], spare[start:stop]
        # Adding 1 wraps MISSING_BIN round to 0, so one comparison routes NaN too.
        shift = cuts[at, 4]
        last_left = cuts[at, 3] + shift
        n_left = 0
        for i in range(len(node)):
            row = node[i]
            node[np.uint64(n_left)] = right[np.uint64(i - n_left)] = row  # Writing both saves a branch.
            n_left += ((column[np.uint32(row)] + shift) & MISSING_BIN) <= last_left
        tail = node[n_left:]
        for i in range(len(tail)):
            tail[i] = right[i]
        middles[at] = start + n_left


@kernel
def _add_values(spans: np.ndarray, values: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
    """spans: int64 (leaves, 2); values: float64 (leaves,); scores: float64 (all rows,)."""
    for leaf in range(len(spans)):
        value, leaf_rows = values[leaf], rows[spans[leaf, 0] : spans[leaf, 1]]
        for i in range(len(leaf_rows)):
            scores[np.uint32(leaf_rows[i])] += value
