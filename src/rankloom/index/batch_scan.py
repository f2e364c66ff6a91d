"""An exact scan for many queries at once, by matrix products. It needs no Faiss."""

import numpy as np

from rankloom._jit import kernel
from rankloom.index.heap import VACANT, drain, entry_of, replace_worst, score_of

_QUERIES_AT_ONCE = 256
_ROWS_AT_ONCE = 4096


def nearest_rows(queries: np.ndarray, vectors: np.ndarray, k: int) -> np.ndarray:
    """queries (q, d), vectors (at least k, d) -> (q, k) the rows of highest product, best first."""
    rows = np.empty((len(queries), k), np.int64)
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        batch = slice(first, first + _QUERIES_AT_ONCE)
        heaps = np.full((len(rows[batch]), k + 1), VACANT)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            _keep_best(queries[batch] @ vectors[start : start + _ROWS_AT_ONCE].T, start, heaps)
        _drain_all(heaps, rows[batch])
    return rows


@kernel
def _keep_best(products: np.ndarray, first_row: int, heaps: np.ndarray) -> None:
    """products (q, n) float32, of the rows from `first_row` on; heaps (q, k + 1) int64."""
    for query in range(len(products)):
        heap, own = heaps[query], products[query]
        worst = score_of(heap[0])  # NaN while the heap has room, so that every product enters.
        for at in range(len(own)):
            if not own[at] <= worst:
                replace_worst(heap, len(heap) - 1, entry_of(own[at], first_row + at))
                worst = score_of(heap[0])


@kernel
def _drain_all(heaps: np.ndarray, rows: np.ndarray) -> None:
    """heaps (q, k + 1), all full; rows (q, k) int64."""
    scores = np.empty(rows.shape[1], np.float32)
    for query in range(len(heaps)):
        drain(heaps[query], rows[query], scores, np.int64(0))
