"""How well one field of each candidate matches its query: one pass over the field's tokens."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rankloom._arrays import Ragged, empty_slots, slot_of, slots_for
from rankloom._jit import kernel, prefetch, small_kernel
from rankloom.index.bm25 import saturate
from rankloom.index.postings import find_hashes
from rankloom.text.hashing import BOUNDARY, combine
from rankloom.text.ngrams import is_unspaced_pair

_BITS = 64


class FieldMatch(NamedTuple):
    """Each is (candidates,)."""

    bm25: np.ndarray
    pairs: np.ndarray  # distinct pairs of neighbours that query and field share
    longest_run: np.ndarray  # of tokens that follow each other in both
    filled: np.ndarray  # the share of the field's tokens that match; for a list, of its best item's
    first_place: np.ndarray  # of a match, from 0; NaN if there is none
    length: np.ndarray
    found: np.ndarray  # uint64: bit i says that the field holds gram i of the query


def match_field(
    grams: Ragged, idf: np.ndarray, field: Ragged, rows: Ragged, average_length: float
) -> FieldMatch:
    """`grams` and `rows` have a row per query: its distinct grams, and its candidates' rows in `field`."""
    measures, found = _match(
        *grams, np.ascontiguousarray(idf, float), *field, *rows, max(average_length, 1e-9)
    )
    return FieldMatch._make([*measures, found])


def covered_share(found: np.ndarray, rows: Ragged, grams: Ragged, weights: np.ndarray) -> np.ndarray:
    """(kinds, candidates) the share of each query's gram `weights` (kinds, grams) that `found` marks."""
    return _covered_share(found, rows.offsets, grams.offsets, np.ascontiguousarray(weights, np.float32))


def shared_trigrams(asked: Ragged, titles: Ragged, rows: Ragged) -> np.ndarray:
    """(2, candidates) the share of the query's first distinct trigrams in the title, and the reverse."""
    return _shared_trigrams(*asked, *titles, *rows)


def salience_sums(
    grams: Ragged, titles: Ragged, rows: Ragged, hashes: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """(2, candidates) the summed `rates` of the title's terms that the query holds, and of all of them."""
    return _salience_sums(*grams, *titles, *rows, hashes, rates)


def unshared_numbers(asked: Ragged, titled: Ragged, rows: Ragged) -> np.ndarray:
    """(2, candidates) how many distinct numbers only the query has, and only the candidate's title."""
    return _unshared_numbers(*asked.distinct()[0], *titled, rows.offsets)


def smallest_gaps(asked: Ragged, values: np.ndarray, rows: Ragged) -> np.ndarray:
    """(candidates,) from each one's value to the closest number in its query; NaN if either has none."""
    return _smallest_gaps(*asked, values, rows.offsets)


@small_kernel
def _unshared_numbers(
    asked: np.ndarray,
    asked_offsets: np.ndarray,
    titled: np.ndarray,
    title_offsets: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Each query's distinct numbers, each candidate's numbers, offsets (queries + 1,) -> (2, candidates)."""
    counts = np.zeros((2, offsets[-1]), np.float32)
    for query in range(len(offsets) - 1):
        own = asked[asked_offsets[query] : asked_offsets[query + 1]]
        counts[0, offsets[query] : offsets[query + 1]] = len(own)
        for candidate in range(offsets[query], offsets[query + 1]):
            for at in range(title_offsets[candidate], title_offsets[candidate + 1]):
                if titled[at] not in titled[title_offsets[candidate] : at]:
                    is_shared = titled[at] in own
                    counts[0, candidate] -= is_shared
                    counts[1, candidate] += not is_shared
    return counts


@small_kernel
def _smallest_gaps(
    asked: np.ndarray, asked_offsets: np.ndarray, values: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Each query's numbers, values (candidates,), offsets (queries + 1,) -> (candidates,)."""
    gaps = np.full(len(values), np.nan)
    for query in range(len(offsets) - 1):
        for number in asked[asked_offsets[query] : asked_offsets[query + 1]]:
            for candidate in range(offsets[query], offsets[query + 1]):
                gaps[candidate] = np.fmin(gaps[candidate], abs(values[candidate] - number))
    return gaps


@kernel
def _fetch_rows(values: np.ndarray, offsets: np.ndarray, rows: np.ndarray, start: int, end: int) -> int:
    """Start loading rows[start:end] of a large ragged array all at once. Returns their total length."""
    for at in range(start, end):
        prefetch(offsets, rows[at])
    total = 0
    for at in range(start, end):
        first, last = offsets[rows[at]], offsets[rows[at] + 1]
        for item in range(first, min(last, first + 32), 8):
            prefetch(values, item)
        total += last - first
    return total


@kernel(inline="always")
def _trigram(characters: np.ndarray, at: int) -> np.uint64:
    """Three code points of 21 bits fit in one key."""
    first, second, third = (
        np.uint64(characters[at]),
        np.uint64(characters[at + 1]),
        np.uint64(characters[at + 2]),
    )
    return first << np.uint64(42) | second << np.uint64(21) | third


@kernel
def _shared_trigrams(
    asked: np.ndarray,
    asked_offsets: np.ndarray,
    titles: np.ndarray,
    title_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
) -> np.ndarray:
    """asked and titles, uint32 code points, and rows (n,), each with its offsets -> (2, n)."""
    shares, keys = np.empty((2, len(rows)), np.float32), np.empty(len(asked), np.uint64)
    for query in range(len(row_offsets) - 1):
        # A sparse table, so that a trigram which the query lacks nearly always fails at its first slot.
        slots, distinct = empty_slots(8 * (asked_offsets[query + 1] - asked_offsets[query])), 0
        for at in range(asked_offsets[query], asked_offsets[query + 1] - 2):
            keys[distinct] = _trigram(asked, at)
            slot = slot_of(slots, keys, keys[distinct])
            if slots[slot] < 0:
                slots[slot] = distinct
                distinct += 1
        _fetch_rows(titles, title_offsets, rows, row_offsets[query], row_offsets[query + 1])
        last_holder = np.full(distinct, -1, np.int64)
        for candidate in range(row_offsets[query], row_offsets[query + 1]):
            start, end = title_offsets[rows[candidate]], title_offsets[rows[candidate] + 1] - 2
            covered = matches = 0
            for at in range(start, end):
                gram = slots[slot_of(slots, keys, _trigram(titles, at))]
                if gram >= 0:
                    matches += 1
                    covered += gram < _BITS and last_holder[gram] != candidate
                    last_holder[gram] = candidate
            shares[0, candidate] = np.float32(covered) / np.float32(min(distinct, _BITS))
            shares[1, candidate] = matches / max(end - start, 1)
    return shares


@kernel
def _salience_sums(
    grams: np.ndarray,
    gram_offsets: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    hashes: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """grams, tokens and rows (n,), each with its offsets, ascending hashes (h,), rates (h + 1,) -> (2, n)."""
    sums = np.zeros((2, len(rows)))
    for query in range(len(row_offsets) - 1):
        slots = slots_for(grams, gram_offsets[query], gram_offsets[query + 1])
        room = 2 * _fetch_rows(tokens, token_offsets, rows, row_offsets[query], row_offsets[query + 1])
        terms, owners, size = np.empty(room, np.uint64), np.empty(room, np.int64), 0
        for candidate in range(row_offsets[query], row_offsets[query + 1]):
            previous = np.uint64(BOUNDARY)
            for token in tokens[token_offsets[rows[candidate]] : token_offsets[rows[candidate] + 1]]:
                terms[size], owners[size] = combine(previous, token), candidate
                size += is_unspaced_pair(previous, token)
                terms[size], owners[size], previous = token, candidate, token
                size += token != BOUNDARY
        for at, place in enumerate(find_hashes(hashes, terms[:size])):
            sums[0, owners[at]] += rates[place] * (slots[slot_of(slots, grams, terms[at])] >= 0)
            sums[1, owners[at]] += rates[place]
    return sums


@kernel
def _match(
    grams: np.ndarray,
    gram_offsets: np.ndarray,
    idf: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    average_length: float,
) -> tuple[np.ndarray, np.ndarray]:
    """grams and idf (g,), tokens (t,), rows (n,), each with its offsets -> measures (6, n) and found (n,)."""
    measures, found = np.zeros((6, len(rows)), np.float32), np.zeros(len(rows), np.uint64)
    counts, counted = np.zeros(len(grams), np.int64), np.empty(len(grams) + 1, np.int64)
    for query in range(len(row_offsets) - 1):
        first_gram = gram_offsets[query]
        slots = slots_for(grams, first_gram, gram_offsets[query + 1])
        _fetch_rows(tokens, token_offsets, rows, row_offsets[query], row_offsets[query + 1])
        for candidate in range(row_offsets[query], row_offsets[query + 1]):
            distinct = pairs = run = longest = length = item_length = item_matches = 0
            filled, first_place = 0.0, np.nan
            start, end = token_offsets[rows[candidate]], token_offsets[rows[candidate] + 1]
            for at in range(start, end + 1):
                token = tokens[at] if at < end else np.uint64(BOUNDARY)
                if token == BOUNDARY:
                    filled = max(filled, item_matches / max(item_length, 1))
                    length += item_length
                    item_length = item_matches = run = 0
                    continue
                item_length += 1
                gram = slots[slot_of(slots, grams, token)]
                if gram < 0:
                    run = 0
                    continue
                if distinct == 0:
                    first_place = at - start
                item_matches += 1
                counted[distinct] = gram
                distinct += counts[gram] == 0
                counts[gram] += 1
                pair = slots[slot_of(slots, grams, combine(tokens[at - 1], token))] if run else -1
                run = run + 1 if pair >= 0 else 1
                longest = max(longest, run)
                if pair >= 0:
                    counted[distinct] = pair
                    distinct += counts[pair] == 0
                    pairs += counts[pair] == 0
                    counts[pair] += 1
            bm25, bits = 0.0, np.uint64(0)
            for gram in counted[:distinct]:
                bm25 += idf[gram] * saturate(counts[gram], length, average_length)
                counts[gram] = 0
                if gram - first_gram < _BITS:
                    bits |= np.uint64(1) << np.uint64(gram - first_gram)
            found[candidate] = bits
            for measure, value in enumerate(
                (bm25, 1.0 * pairs, 1.0 * longest, filled, first_place, 1.0 * length)
            ):
                measures[measure, candidate] = value
    return measures, found


@small_kernel
def _covered_share(
    found: np.ndarray, row_offsets: np.ndarray, gram_offsets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """found (n,) uint64, both offsets (queries + 1,), weights (kinds, grams) -> (kinds, n), or NaN."""
    shares = np.zeros((len(weights), len(found)), np.float32)
    for kind in range(len(weights)):
        for query in range(len(row_offsets) - 1):
            start = gram_offsets[query]
            own = weights[kind, start : min(gram_offsets[query + 1], start + _BITS)]
            total = np.float32(0)
            for weight in own:
                total += weight
            for candidate in range(row_offsets[query], row_offsets[query + 1]):
                bits, covered = found[candidate], np.float32(0)
                while bits:
                    covered += own[trailing_zeros(bits)]
                    bits &= bits - np.uint64(1)
                shares[kind, candidate] = covered / total
    return shares
