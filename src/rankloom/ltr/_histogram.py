"""Summing gradients and Hessians by feature and bin.

A row's gradient and Hessian are rounded to integers and packed into one int64, so an update is one add.
Integer sums are exact: any division of the rows among threads or machines gives the same histogram,
and a sibling's histogram is exactly its parent's minus its own.
"""

import math
from dataclasses import dataclass

import numpy as np

from rankloom._errors import InputError
from rankloom._jit import kernel, prefetch
from rankloom.ltr._binning import GROUP
from rankloom.ltr._threads import Threads
from rankloom.metrics._kernels import NO_ALLOCATION

# A cache line longer than 256 bins, or every feature's busiest bin would compete for the same cache set.
STRIDE = 264
MAX_BYTES = 1 << 34

_CHUNK_BYTES = 1 << 18
_ROWS_AHEAD = 12


@dataclass(frozen=True)
class Scale:
    """How many integer steps make one unit of gradient, and of Hessian."""

    gradient: float
    hessian: float

    @classmethod
    def for_totals(cls, absolute_gradient: float, hessian: float) -> "Scale":
        """The finest powers of two at which no sum, rounding included, can overflow 31 bits."""
        if not math.isfinite(absolute_gradient + hessian):
            raise InputError("Training diverged: the gradients are no longer finite. Lower learning_rate.")
        return cls(*(2.0 ** (30 - max(math.frexp(total)[1], -100)) for total in (absolute_gradient, hessian)))


def unpack(packed: int) -> tuple[int, int]:
    return packed >> 32, packed & 0xFFFFFFFF


@kernel
def pack(
    gradients: np.ndarray, hessians: np.ndarray, gradient_scale: float, hessian_scale: float, out: np.ndarray
) -> None:
    """float32 (rows,) twice, into int64 (rows,)."""
    for row in range(len(out)):
        gradient = np.int32(np.rint(gradients[row] * gradient_scale))
        out[row] = (np.int64(gradient) << 32) + np.int32(np.rint(hessians[row] * hessian_scale))


def require_room(n_histograms: int, n_features: int) -> None:
    if n_histograms * n_features * STRIDE * 8 > MAX_BYTES:
        raise InputError(
            f"Trees this large on {n_features:,} features could need over {MAX_BYTES >> 30} GB of "
            "histograms. Lower max_leaves, or drop features."
        )


class Pool:
    """Room for histograms. `sums[slot]` is int64 (features, STRIDE)."""

    def __init__(self, capacity: int, n_features: int) -> None:
        # Pages are only backed once written, and released slots are reused first.
        self.sums = np.empty((capacity, n_features, STRIDE), np.int64)
        self.release_all()

    def claim(self) -> int:
        return self._free.pop()

    def release(self, slot: int) -> None:
        self._free.append(slot)

    def release_all(self) -> None:
        self._free: list[int] = list(range(len(self.sums)))[::-1]


class Histograms(Pool):
    """Sums this machine's rows, whose features are padded to whole groups."""

    def __init__(self, by_row: np.ndarray, capacity: int, threads: Threads) -> None:
        n_features = by_row.shape[1]
        super().__init__(capacity + threads.count, n_features)
        self._by_group = self.sums.reshape(len(self.sums), -1, GROUP * STRIDE)
        self._words = by_row.view(np.uint64)
        self._threads = threads
        chunk = min(2048, max(256, _CHUNK_BYTES // n_features)) + 8
        self._chunks = np.empty((threads.count, n_features // GROUP + 1, chunk), np.uint64)

    def build(self, spans: list[tuple[int, int]], rows: np.ndarray, packed: np.ndarray) -> list[int]:
        """Sum `packed` over each span of `rows`, and give the slots that hold the results."""
        slots = [self.claim() for _ in spans]
        overhead = STRIDE  # Clearing a histogram costs about as much as this many rows.
        total = sum(stop - start + overhead for start, stop in spans)
        n_threads = self._threads.worth(total * self.sums.shape[1])
        share = room = -(-total // n_threads)
        jobs: list[list[tuple[int, int, int]]] = [[]]
        pieces = []
        for slot, (start, stop) in zip(slots, spans, strict=True):
            target = slot
            while stop - start > room + overhead and len(jobs) < n_threads:
                if room > overhead:
                    jobs[-1].append((target, start, start + room))
                    start, target = start + room, self.claim()
                    pieces.append((slot, target))
                jobs.append([])
                room = share
            jobs[-1].append((target, start, stop))
            room -= stop - start + overhead

        def run(thread: int) -> None:
            table = np.array(jobs[thread], np.int64).reshape(-1, 3)
            _build(table, rows, self._words, packed, self._chunks[thread], self._by_group)

        self._threads.map(run, range(len(jobs)))
        for slot, piece in pieces:
            self.sums[slot] += self.sums[piece]
            self.release(piece)
        return slots


@kernel(**NO_ALLOCATION)
def _build(
    jobs: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    packed: np.ndarray,
    chunk: np.ndarray,
    sums: np.ndarray,
) -> None:
    """jobs: (slot, start, stop) each; words: uint64 (rows, groups); chunk: uint64 (groups + 1, any length);
    sums: int64 (slots, groups, GROUP * STRIDE).

    Rows are copied a chunk at a time and summed a group at a time, so the bins in use stay in the L1 cache.
    """
    n_groups = words.shape[1]
    addends = chunk[n_groups]
    for job in range(len(jobs)):
        histogram = sums[jobs[job, 0]]
        start, stop = jobs[job, 1], jobs[job, 2]
        for first in range(start, max(stop, start + 1), len(addends)):
            size = min(len(addends), stop - first)
            for i in range(size):
                _prefetch_row(words, packed, rows[np.uint64(min(first + i + _ROWS_AHEAD, stop - 1))])
                row = np.uint32(rows[np.uint64(first + i)])
                addends[i] = packed[row]
                for group in range(n_groups):
                    chunk[group, i] = words[row, group]
            for group in range(n_groups):
                cells, bins = histogram[group], chunk[group]
                if first == start:
                    for cell in range(len(cells)):
                        cells[cell] = 0
                for i in range(size):
                    word, addend = bins[i], np.int64(addends[i])
                    for k in range(GROUP):
                        cells[np.uint64(k * STRIDE) + ((word >> np.uint64(8 * k)) & np.uint64(255))] += addend


@kernel(inline="always")
def _prefetch_row(words: np.ndarray, packed: np.ndarray, row: int) -> None:
    """Three cache lines cover a row of up to 136 features; beyond, the processor reads ahead itself."""
    first, last = np.int64(row) * words.shape[1], words.shape[1] - 1
    prefetch(words, first)
    prefetch(words, first + min(8, last))
    prefetch(words, first + min(16, last))
    prefetch(packed, np.int64(row))
