"""The best k of a scan. A score and its row share one int64, so that an earlier row wins a tie."""

import numpy as np

from rankloom._jit import inner_kernel, kernel

VACANT = np.iinfo(np.int64).min
_LOW_BITS = 0x7FFFFFFF


@inner_kernel
def entry_of(score: np.float32, row: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    return int((bits ^ ((bits >> 31) & _LOW_BITS)) << 32 | (_LOW_BITS - np.int64(row)))


@inner_kernel
def score_of(entry: int) -> np.float32:
    bits = entry >> 32
    return np.int32(bits ^ ((bits >> 31) & _LOW_BITS)).view(np.float32)


@inner_kernel
def replace_worst(heap: np.ndarray, size: int, entry: int) -> None:
    """heap (more than size,) int64 holds its worst entry first, and a spare slot after its last."""
    heap[size] = np.iinfo(np.int64).max
    at, child = np.uint64(0), np.uint64(1)
    while child < np.uint64(size):
        child += np.uint64(heap[child + np.uint64(1)] < heap[child])
        if entry <= heap[child]:
            break
        heap[at] = heap[child]
        at, child = child, np.uint64(2) * child + np.uint64(1)
    heap[at] = entry


@kernel
def drain(heap: np.ndarray, rows: np.ndarray, scores: np.ndarray, start: int) -> int:
    """Write heap (k + 1,) to rows and scores from `start`, best first, and vacate it. Returns the end."""
    size = len(heap) - 1
    end = start
    for at in range(size):
        end += heap[at] != VACANT
    for remaining in range(size, 0, -1):
        if heap[0] != VACANT:
            rows[start + remaining - 1] = _LOW_BITS - (heap[0] & _LOW_BITS)
            scores[start + remaining - 1] = score_of(heap[0])
        replace_worst(heap, remaining - 1, heap[remaining - 1])
    heap[:] = VACANT
    return end
