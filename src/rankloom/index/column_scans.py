"""Kernels that walk the matching docs through the arrays of `columns`.

`docs` (m,) lists the matches. `groups` (size,) names each doc's group, and then the docs of a group come
together; if it is empty, each doc is a group of its own.
"""

from collections.abc import Sequence

import numpy as np

from rankloom._jit import kernel

_STRIDE = 32
_PADDED_COLUMNS = 10


@kernel
def extremes(values: np.ndarray, offsets: np.ndarray, highest: bool) -> np.ndarray:
    """values (n,) float64, offsets (rows + 1,) -> (rows,) each row's lowest or highest, or NaN."""
    found = np.full(len(offsets) - 1, np.nan)
    for row in range(len(found)):
        for at in range(offsets[row], offsets[row + 1]):
            if at == offsets[row] or (values[at] > found[row]) == highest:
                found[row] = values[at]
    return found


@kernel
def first_uses(ordinals: np.ndarray, offsets: np.ndarray, live: np.ndarray, distinct: int) -> np.ndarray:
    """ordinals (n,), offsets (size + 1,), live (size,) -> (distinct,) each one's first live index, or -1."""
    firsts = np.full(distinct, -1, np.int64)
    for doc in range(len(live)):
        for at in range(offsets[doc], offsets[doc + 1] if live[doc] else 0):
            if firsts[ordinals[at]] < 0:
                firsts[ordinals[at]] = at
    return firsts


@kernel
def haversines(points: np.ndarray, docs: np.ndarray, latitude: float, longitude: float) -> np.ndarray:
    """points (size, 2) degrees -> (size,) a number that grows with distance. Only `docs` are filled in."""
    found, radians = np.empty(len(points)), np.pi / 180
    own_cosine = np.cos(latitude * radians)
    for doc in docs:
        north = np.sin((points[doc, 0] - latitude) * radians / 2)
        east = np.sin((points[doc, 1] - longitude) * radians / 2)
        found[doc] = north * north + own_cosine * np.cos(points[doc, 0] * radians) * east * east
    return found


@kernel
def extent(lowest: np.ndarray, highest: np.ndarray, docs: np.ndarray) -> tuple[float, float]:
    """lowest and highest (size,) -> the least and the greatest. Without any, the first is the greater."""
    low, high = np.inf, -np.inf
    for at in range(len(docs)):
        doc = np.uint64(docs[at])
        low = lowest[doc] if lowest[doc] < low else low
        high = highest[doc] if highest[doc] > high else high
    return low, high


@kernel
def group_count(groups: np.ndarray, docs: np.ndarray) -> int:
    count, last = 0, -1
    for doc in docs:
        count += groups[np.uint64(doc)] != last
        last = groups[np.uint64(doc)]
    return count


@kernel
def value_counts(
    ordinals: np.ndarray, offsets: np.ndarray, distinct: int, groups: np.ndarray, docs: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """ordinals (n,), offsets (size + 1,) -> (distinct,) how many groups have each, and the commonest."""
    counts, last_groups = np.zeros(distinct, np.int32), np.full(distinct, -1, np.int32)
    for place in range(len(docs)):
        doc = np.uint64(docs[place])
        group = np.int32(groups[doc] if len(groups) else docs[place])
        for at in range(np.uint64(offsets[doc]), np.uint64(offsets[doc + np.uint64(1)])):
            ordinal = np.uint32(ordinals[at])
            counts[ordinal] += last_groups[ordinal] != group
            last_groups[ordinal] = group
    commonest, size = np.empty(limit + 1, np.int64), 0
    for value in range(distinct):
        if counts[value] > (0 if size < limit else counts[commonest[limit - 1]]):
            place = size
            while place > 0 and counts[commonest[place - 1]] < counts[value]:
                commonest[place] = commonest[place - 1]
                place -= 1
            commonest[place], size = value, min(size + 1, limit)
    return counts, commonest[:size]


@kernel(_nrt=False, forceinline=True)
def _precedes(columns: tuple[np.ndarray, ...], signs: np.ndarray, doc: int, other: int) -> bool:
    for key in range(len(signs)):
        own, others = columns[key][doc] * signs[key], columns[key][other] * signs[key]
        if own < others or own > others:
            return own < others
        if np.isnan(own) != np.isnan(others):
            return np.isnan(others)
    return doc < other


def leading(
    columns: Sequence[np.ndarray], signs: np.ndarray, groups: np.ndarray, docs: np.ndarray, k: int
) -> np.ndarray:
    """columns, each (size,), and signs (keys,) -> the first doc of each of the first k groups.

    They come as a heap, whose root is the last of them.
    """
    # A sample's k-th rules out most docs. Without it, "newest first" would put every doc through the heap.
    sample = (
        leading(columns, signs, groups, docs[::_STRIDE].copy(), k) if len(docs) > _STRIDE * k else docs[:0]
    )
    # Tuples of one length share one compiled form.
    padded = (*columns, *[columns[0]] * (_PADDED_COLUMNS - len(columns)))
    heap, last = np.empty(k, np.int64), int(sample[0]) if len(sample) == k else -1
    return heap[: _fill_heap(padded, signs, groups, docs, heap, last)]


# Counting references to the columns would cost many times more than comparing by them.
@kernel(_nrt=False)
def _fill_heap(
    columns: tuple[np.ndarray, ...],
    signs: np.ndarray,
    groups: np.ndarray,
    docs: np.ndarray,
    heap: np.ndarray,
    last: int,
) -> int:
    """As `leading`, into heap (k,), and returns its size. No doc after `last` counts, unless that is -1."""
    k, size, best = len(heap), 0, -1
    first, sign = columns[0], signs[0]
    bound = first[last] * sign if last >= 0 else np.nan
    for place in range(len(docs)):
        doc = docs[place]
        is_near = np.isnan(bound) or first[np.uint64(doc)] * sign <= bound
        rival = best if best >= 0 else last
        if is_near and (rival < 0 or not _precedes(columns, signs, rival, doc)):
            best = doc
        if best < 0 or (len(groups) and place + 1 < len(docs) and groups[docs[place + 1]] == groups[doc]):
            continue
        if size < k:
            at, size = size, size + 1
            while at > 0 and _precedes(columns, signs, heap[(at - 1) // 2], best):
                heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
        else:
            at, child = 0, 1
            while child < k:
                child += child + 1 < k and _precedes(columns, signs, heap[child], heap[child + 1])
                if not _precedes(columns, signs, best, heap[child]):
                    break
                heap[at], at, child = heap[child], child, 2 * child + 1
        heap[at], best = best, -1
        if size == k:
            last, bound = heap[0], first[heap[0]] * sign
    return size


@kernel
def group_firsts(groups: np.ndarray, docs: np.ndarray, k: int) -> np.ndarray:
    """docs (m,) in any order -> the first of each group, for the first k groups."""
    firsts, seen = np.empty(min(k, len(docs)), np.int64), set(groups[:0])
    for doc in docs:
        if len(seen) == k:
            break
        if groups[doc] not in seen:
            firsts[len(seen)] = doc
            seen.add(groups[doc])
    return firsts[: len(seen)]
