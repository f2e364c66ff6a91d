"""BM25, and its top k by MaxScore: terms too weak to lift a document into the k are only looked up."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rankloom._arrays import slot_of, slots_for
from rankloom._jit import inner_kernel, kernel, prefetch
from rankloom.index.heap import VACANT, drain, entry_of, replace_worst, score_of

K1 = 1.2
B = 0.75
BLOCK = 32  # postings that share one upper bound
_WINDOW = 1 << 17  # documents that are summed at once, at most
_BATCH = 1024  # postings of a term in one window, at most, so that the threshold rises early
_FETCHED = 256  # postings of each term, all at once: a short list ends before the processor would read ahead
_NO_DOCUMENT = 1 << 31
_MARGIN = np.float32(1 + 1e-4)  # Bounds are widened, so that rounding never drops a document.


@kernel(inline="always")
def saturate(frequency: float, length: float, average_length: float) -> float:
    """BM25's factor for one term of one document."""
    return frequency * (K1 + 1) / (frequency + K1 * (1 - B + B * length / average_length))


@kernel(inline="always")
def _factor(frequency: np.uint8, length: np.uint16, slope: np.float32) -> np.float32:
    """`saturate` in single precision, with slope = K1 * B / average length."""
    count = np.float32(frequency)
    return count * np.float32(K1 + 1) / (count + np.float32(K1 * (1 - B)) + slope * np.float32(length))


@kernel
def block_peaks(frequencies: np.ndarray, lengths: np.ndarray, average: float) -> np.ndarray:
    """frequencies and lengths (p,) -> the highest factor in each BLOCK of postings."""
    peaks, slope = np.zeros(len(lengths) // BLOCK + 1, np.float32), np.float32(K1 * B / average)
    for at in range(len(lengths)):
        peaks[at // BLOCK] = max(peaks[at // BLOCK], _factor(frequencies[at], lengths[at], slope))
    return peaks


@kernel
def scores_of(
    terms: np.ndarray,
    term_offsets: np.ndarray,
    weights: np.ndarray,
    bags: np.ndarray,
    bag_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    average_length: float,
) -> np.ndarray:
    """Each query's terms and weights, rarest first, each document's terms, and rows (n,) -> (n,) scores.

    They equal those of `top_k` to the last bit, for a store that has the documents but not their postings.
    """
    scores, counts = np.zeros(len(rows), np.float32), np.zeros(len(terms) + 1, np.int64)
    slope = np.float32(K1 * B / average_length)
    for query in range(len(row_offsets) - 1):
        slots = slots_for(terms, term_offsets[query], term_offsets[query + 1])
        for at in range(row_offsets[query], row_offsets[query + 1]):
            bag = bags[bag_offsets[rows[at]] : bag_offsets[rows[at] + 1]]
            for term in bag:
                counts[slots[slot_of(slots, terms, term)]] += 1  # The last counts all other terms.
            for place in range(term_offsets[query], term_offsets[query + 1]):
                frequency, length = np.uint8(min(counts[place], 255)), np.uint16(min(len(bag), 65_535))
                scores[at] += weights[place] * _factor(frequency, length, slope)
                counts[place] = 0
    return scores


@kernel(inline="always")
def top_k(
    asked: tuple[np.ndarray, np.ndarray, np.ndarray],
    query_offsets: np.ndarray,
    postings: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    peak_scale: float,
    average_length: float,
    allowed: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each term's start, end and weight (terms,), query_offsets (queries + 1,) -> docs, offsets, scores.

    `allowed` is (documents,) bool, or empty. A block's factors are at most its peak times `peak_scale`.
    """
    (starts, ends, weights), (docs, frequencies, lengths, peaks) = asked, postings
    queries = len(query_offsets) - 1
    best, scores = np.empty(queries * k, np.int64), np.empty(queries * k, np.float32)
    offsets, heap = np.zeros(queries + 1, np.int64), np.full(k + 1, VACANT)
    slope, scale = np.float32(K1 * B / average_length), np.float32(peak_scale) * _MARGIN
    for query in range(queries):
        # Rarest first. Every document sums its terms in this order, so equal documents score equally.
        order = np.empty(query_offsets[query + 1] - query_offsets[query], np.int64)
        terms = 0
        for term in range(query_offsets[query], query_offsets[query + 1]):
            if weights[term] > 0 and ends[term] > starts[term]:
                at = terms
                while at and weights[order[at - 1]] < weights[term]:
                    order[at] = order[at - 1]
                    at -= 1
                order[at] = term
                terms += 1
        order = order[:terms]
        lists = starts[order], ends[order], weights[order]
        _search(lists, docs, frequencies, lengths, peaks, scale, slope, allowed, heap)
        offsets[query + 1] = drain(heap, best, scores, offsets[query])
    return best[: offsets[-1]], offsets, scores[: offsets[-1]]


@kernel
def _search(
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
    docs: np.ndarray,
    frequencies: np.ndarray,
    lengths: np.ndarray,
    peaks: np.ndarray,
    scale: np.float32,
    slope: np.float32,
    allowed: np.ndarray,
    heap: np.ndarray,
) -> None:
    """One query. `lists` holds the cursor, end and weight of each term; heap (k + 1,) gets the result."""
    cursors, ends, weights = lists
    terms, k = len(weights), len(heap) - 1
    bounds, rest = np.zeros(terms, np.float32), np.zeros(terms + 1, np.float32)  # rest[t] sums bounds[t:]
    for term in range(terms - 1, -1, -1):
        peak = np.float32(0)
        for at in range(cursors[term], min(ends[term], cursors[term] + _FETCHED), 16):
            prefetch(docs, at)
            prefetch(lengths, at)
            prefetch(frequencies, at)
        for number in range(cursors[term] // BLOCK, (ends[term] - 1) // BLOCK + 1):
            peak = max(peak, peaks[number])
        bounds[term] = weights[term] * peak * scale
        rest[term] = rest[term + 1] + bounds[term]
    threshold = _first_threshold(lists, docs, frequencies, lengths, slope, allowed, heap)
    running, touched = np.empty(_WINDOW, np.float32), np.zeros(_WINDOW // 64, np.uint64)
    busy = np.zeros(len(touched) // 64, np.uint64)  # a bit for each word of `touched` that has any
    room = min(terms * _BATCH, _WINDOW) + 1
    found, partial = np.empty(room, np.uint32), np.empty(room, np.float32)
    block, essential = np.empty(BLOCK, np.float32), terms
    while True:
        while essential and rest[essential - 1] < threshold:
            essential -= 1
        start = past = _NO_DOCUMENT
        for term in range(essential):
            if cursors[term] < ends[term]:
                start = min(start, docs[cursors[term]])
            if cursors[term] + _BATCH < ends[term]:
                past = min(past, docs[cursors[term] + _BATCH])
        if start == _NO_DOCUMENT:
            return
        count, others, past = 0, rest[essential], min(past, start + _WINDOW)
        for term in range(essential):
            at, end, weight = cursors[term], ends[term], weights[term]
            # A lone essential term needs no window, only a bounded batch.
            stop = min(end, at + 8 * BLOCK) if essential == 1 else _seek(docs, at, end, past)
            needed = threshold - (rest[0] - bounds[term]) * _MARGIN
            while at < stop:
                block_end = min(stop, (at // BLOCK + 1) * BLOCK)
                if weight * peaks[at // BLOCK] * scale >= needed:
                    first, size = np.uint64(at), np.uint64(block_end - at)
                    for item in range(size):  # Apart, so that it is vectorised.
                        block[item] = weight * _factor(
                            frequencies[first + item], lengths[first + item], slope
                        )
                    if essential == 1:
                        for item in range(size):
                            found[np.uint64(count)], partial[np.uint64(count)] = (
                                docs[first + item],
                                block[item],
                            )
                            count += block[item] + others >= threshold
                    else:
                        for item in range(size):
                            slot = np.uint64(docs[first + item] - start)
                            is_new = _set_bit(touched, slot)
                            running[slot] = block[item] if is_new else running[slot] + block[item]
                            _set_bit(busy, slot >> np.uint64(6))
                at = block_end
            cursors[term] = stop
        for group in range(np.uint64(len(busy))):
            while busy[group]:
                word = np.uint64(64) * group + np.uint64(trailing_zeros(busy[group]))
                slot = np.uint64(64) * word + np.uint64(trailing_zeros(touched[word]))
                touched[word] &= touched[word] - np.uint64(1)
                busy[group] &= busy[group] - np.uint64(touched[word] == 0)
                found[count], partial[count] = start + np.int64(slot), running[slot]
                count += partial[count] + others >= threshold
        if len(allowed):
            kept = 0
            for place in range(count):
                found[kept], partial[kept] = found[place], partial[place]
                kept += allowed[found[place]]
            count = kept
        for term in range(essential, terms):
            at, kept = cursors[term], 0
            for place in range(count):
                doc, score = found[place], partial[place]
                at = _seek(docs, at, ends[term], np.int64(doc))
                if at < ends[term] and docs[at] == doc:
                    score += weights[term] * _factor(frequencies[at], lengths[at], slope)
                found[kept], partial[kept] = doc, score
                kept += score + rest[term + 1] >= threshold
            cursors[term], count = at, kept
        for place in range(count):
            entry = entry_of(partial[place], np.int64(found[place]))
            if entry > heap[0]:
                replace_worst(heap, k, entry)
        if heap[0] != VACANT:
            threshold = max(threshold, score_of(heap[0]))


@inner_kernel
def _set_bit(words: np.ndarray, bit: np.uint64) -> bool:
    """Returns whether it was clear."""
    before = words[bit >> np.uint64(6)]
    words[bit >> np.uint64(6)] = after = before | np.uint64(1) << (bit & np.uint64(63))
    return after != before


@inner_kernel
def _first_threshold(
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
    docs: np.ndarray,
    frequencies: np.ndarray,
    lengths: np.ndarray,
    slope: np.float32,
    allowed: np.ndarray,
    heap: np.ndarray,
) -> np.float32:
    """A score that k documents reach by one rare term alone, so that common terms are never walked."""
    cursors, ends, weights = lists
    k = len(heap) - 1
    for term in range(len(weights) - 1):
        lowest, seen = np.float32(np.inf), 0
        for at in range(cursors[term], min(ends[term], cursors[term] + 64 * k)):
            if not len(allowed) or allowed[docs[at]]:
                lowest = min(lowest, weights[term] * _factor(frequencies[at], lengths[at], slope))
                seen += 1
                if seen == k:
                    return lowest
    return np.float32(0)


@inner_kernel
def _seek(docs: np.ndarray, at: int, end: int, wanted: int) -> int:
    """The first place in docs[at:end] that holds `wanted` or more: gallop, then bisect without branches."""
    step = 8
    while at + step < end and docs[np.uint64(at + step)] < wanted:
        at += step
        step *= 2
    size = min(step, end - at)
    while size > 1:
        half = size >> 1
        at += half * (docs[np.uint64(at + half - 1)] < wanted)
        size -= half
    return at + (size == 1 and docs[np.uint64(at)] < wanted)
