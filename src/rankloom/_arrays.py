"""Rows of unequal length, such as each query's terms or candidates, and the few operations on them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from rankloom._jit import inner_kernel, kernel, prefetch, small_kernel

AT_ONCE = 8
T = TypeVar("T")


class Ragged(NamedTuple):
    """Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray  # (rows + 1,) int64

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray | Sequence[int]) -> "Ragged":
        if len(lengths) == 1:  # as in every single search
            return cls(values, np.array((0, lengths[0]), np.int64))
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, present: np.ndarray) -> "Ragged":
        return cls.from_lengths(matrix[present], present.sum(axis=1))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of each part, one part after another."""
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Row i holds row i of every part."""
        if len(parts) == 1:
            return parts[0]
        values = np.concatenate([part.values for part in parts])
        return cls(*_interleave(values, np.array([part.offsets for part in parts])))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return _owners(self.offsets)

    @property
    def positions(self) -> np.ndarray:
        """The place of each value within its row, from 0."""
        return _positions(self.offsets)

    def row(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def holding(self, values: np.ndarray) -> "Ragged":
        """Rows of the same lengths with other values."""
        return Ragged(values, self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(*_take(self.values, self.offsets, np.ascontiguousarray(rows, np.int64)))

    def keep(self, mask: np.ndarray) -> "Ragged":
        """The same rows, with only the values that `mask` marks."""
        (kept,) = np.asarray(mask).nonzero()
        return Ragged(self.values[kept], kept.searchsorted(self.offsets))

    def distinct(self) -> tuple["Ragged", np.ndarray]:
        """Each row without repeats, in order of first appearance, and where each old value went."""
        values, offsets, places = _distinct(_keys(self.values), self.offsets)
        return Ragged(values.view(self.values.dtype), offsets), places

    def find(self, wanted: "Ragged") -> np.ndarray:
        """For each value of `wanted`, its index in `values` within the same row, or -1."""
        return _find(_keys(self.values), self.offsets, _keys(wanted.values), wanted.offsets)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """(rows,) the sum over each row of `weights`, which has one entry per value."""
        return np.bincount(self.owners, weights, self.rows)

    def best(self, scores: np.ndarray, k: int | None = None) -> "Ragged":
        """Each row's indices into `values`, highest score first, earlier first in a tie; at most `k`."""
        limit = len(scores) if k is None else int(k)
        return Ragged(*best_places(np.ascontiguousarray(scores, float), self.offsets, limit))


def in_eights(columns: Sequence[T]) -> tuple[T, ...]:
    """Up to `AT_ONCE` arrays, and the first again to fill up: Numba compiles anew for each size of tuple."""
    return (*columns, *[columns[0]] * (AT_ONCE - len(columns)))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1. A zero row stays zero."""
    return vectors / np.maximum(np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)), 1e-12)


def _keys(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False).view(np.uint64)


@small_kernel
def _owners(offsets: np.ndarray) -> np.ndarray:
    """offsets (rows + 1,) -> (values,)."""
    owners = np.empty(offsets[-1] - offsets[0], np.int64)
    for row in range(len(offsets) - 1):
        owners[offsets[row] - offsets[0] : offsets[row + 1] - offsets[0]] = row
    return owners


@small_kernel
def _positions(offsets: np.ndarray) -> np.ndarray:
    """offsets (rows + 1,) -> (values,)."""
    positions = np.empty(offsets[-1], np.int64)
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            positions[at] = at - offsets[row]
    return positions


@small_kernel
def _interleave(values: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """values (n,), one part after another, and each part's offsets (parts, rows + 1) -> joined rows."""
    joined, ends = np.empty_like(values), np.zeros(offsets.shape[1], np.int64)
    size = 0
    for row in range(offsets.shape[1] - 1):
        first = 0
        for part in range(len(offsets)):
            for at in range(first + offsets[part, row], first + offsets[part, row + 1]):
                joined[size] = values[at]
                size += 1
            first += offsets[part, -1]
        ends[row + 1] = size
    return joined, ends


@small_kernel
def best_places(scores: np.ndarray, offsets: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """scores (n,), offsets (rows + 1,) -> at most k indices into scores for each row, and their offsets."""
    best, ends = np.empty(len(scores), np.int64), np.zeros(len(offsets), np.int64)
    for row in range(len(offsets) - 1):
        first, size = offsets[row], min(k, offsets[row + 1] - offsets[row])
        heap, ends[row + 1] = best[ends[row] : ends[row] + size], ends[row] + size  # with its worst first
        for place in range(size - 1, -1, -1):
            _sift(heap, size, place, first + place, scores)
        for at in range(first + size, offsets[row + 1] if size else 0):
            if _is_worse(scores, heap[0], at):
                _sift(heap, size, np.int64(0), at, scores)
        for last in range(size - 1, 0, -1):
            worst = heap[0]
            _sift(heap, last, np.int64(0), heap[last], scores)
            heap[last] = worst
    return best[: ends[-1]], ends


@inner_kernel
def _is_worse(scores: np.ndarray, one: int, other: int) -> bool:
    """NaN is the worst score."""
    own, others = scores[np.uint64(one)], scores[np.uint64(other)]
    own, others = own if own == own else -np.inf, others if others == others else -np.inf
    return (own < others) | ((own == others) & (one > other))


@inner_kernel
def _sift(heap: np.ndarray, size: int, place: int, item: int, scores: np.ndarray) -> None:
    """Put `item` at `place` of heap[:size], or below it."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _is_worse(scores, heap[np.uint64(child + 1)], heap[np.uint64(child)])
        if not _is_worse(scores, heap[np.uint64(child)], item):
            break
        heap[np.uint64(place)], place = heap[np.uint64(child)], child
    heap[np.uint64(place)] = item


@small_kernel
def _take(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """values (n,), offsets (all rows + 1,), rows (r,) -> the values and offsets (r + 1,) of those rows."""
    ends = np.zeros(len(rows) + 1, np.int64)
    for at, row in enumerate(rows):
        ends[at + 1] = ends[at] + offsets[row + 1] - offsets[row]
    taken = np.empty(ends[-1], values.dtype)
    for at, row in enumerate(rows):
        source, target = values[offsets[row] : offsets[row + 1]], taken[ends[at] :]
        for item in range(len(source)):
            target[item] = source[item]
    return taken, ends


@inner_kernel
def fetch_rows(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray, start: int, end: int) -> int:
    """Start loading rows[start:end] of a large ragged array all at once. Returns their total length."""
    for at in range(start, end):
        prefetch(offsets, rows[at])
    total, step = 0, 64 // values.itemsize
    for at in range(start, end):
        first, last = offsets[rows[at]], offsets[rows[at] + 1]
        for line in range(4):  # As many for each, so that no branch waits for the offsets.
            prefetch(values, min(first + line * step, last))
        total += last - first
    return total


@kernel
def empty_slots(size: int) -> np.ndarray:
    """A hash table with room for `size` keys: (a power of two,) int64 indices, -1 where free."""
    capacity = 64
    while capacity < 4 * size:
        capacity *= 2
    return np.full(capacity, -1, np.int64)


@inner_kernel
def slot_of(slots: np.ndarray, keys: np.ndarray, key: np.uint64) -> np.uint64:
    """The slot that holds the index of `key` in keys (n,) uint64, or the free one where it would go."""
    mask = np.uint64(len(slots) - 1)
    slot = (key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & mask
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def slots_for(keys: np.ndarray, start: int, end: int) -> np.ndarray:
    """A hash table of keys[start:end]; of equal keys it holds the first."""
    slots = empty_slots(end - start)
    for at in range(end - 1, start - 1, -1):
        slots[slot_of(slots, keys, keys[at])] = at
    return slots


@small_kernel
def _distinct(keys: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """keys (n,) uint64, offsets (rows + 1,) -> distinct keys, their offsets, and places (n,)."""
    kept, ends = np.empty_like(keys), np.zeros_like(offsets)
    places = np.empty(len(keys), np.int64)
    size = 0
    for row in range(len(offsets) - 1):
        slots = empty_slots(offsets[row + 1] - offsets[row])
        for at in range(offsets[row], offsets[row + 1]):
            slot = slot_of(slots, kept, keys[at])
            if slots[slot] < 0:
                slots[slot] = size
                kept[size] = keys[at]
                size += 1
            places[at] = slots[slot]
        ends[row + 1] = size
    return kept[:size], ends, places


@small_kernel
def _find(
    keys: np.ndarray, offsets: np.ndarray, wanted: np.ndarray, wanted_offsets: np.ndarray
) -> np.ndarray:
    """keys (n,) and wanted (m,) uint64, both with offsets (rows + 1,) -> (m,) indices into keys, or -1."""
    found = np.empty(len(wanted), np.int64)
    for row in range(len(offsets) - 1):
        slots = slots_for(keys, offsets[row], offsets[row + 1])
        for at in range(wanted_offsets[row], wanted_offsets[row + 1]):
            found[at] = slots[slot_of(slots, keys, wanted[at])]
    return found
