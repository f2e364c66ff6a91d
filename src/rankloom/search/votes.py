"""The past searches that are most like a query, and the sum of their votes for each document."""

from typing import Any

import numpy as np

from rankloom._arrays import empty_slots, slot_of, slots_for
from rankloom._jit import inner_kernel, kernel, prefetch
from rankloom.index.postings import idf_of, span_sizes, top_k

NEIGHBOURS = 30  # of each kind

Rows = tuple[np.ndarray, np.ndarray]  # a `Ragged` as a plain tuple


@kernel
def cast_votes(
    grams: Rows,
    is_term: np.ndarray,
    results: Rows,
    nearest: tuple[np.ndarray, np.ndarray, np.ndarray],
    by_term: tuple[Any, ...],
    terms: Rows,
    norms: np.ndarray,
    by_document: tuple[Any, ...],
    positives: Rows,
    grades: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's grams, the keys of its top results, and its `stacked` nearest past searches under each
    embedding; then the parts of `PastSearches`. Returns what `tally` does.
    """
    near, cosines, near_offsets = nearest
    shape, searches = (2 + len(near_offsets), len(grams[1]) - 1, NEIGHBOURS), len(norms)
    voters, likeness, everyone = np.full(shape, -1, np.int64), np.zeros(shape), np.zeros(0, np.bool_)

    # Alike in words: found by BM25, and weighted by the cosine of their idf vectors.
    idf = np.empty(len(is_term))
    for at, holders in enumerate(span_sizes(by_term[0], by_term[1], grams[0])):
        idf[at] = idf_of(holders, searches) * is_term[at]
    average, most = len(terms[0]) / searches, np.int64(NEIGHBOURS)
    past, offsets, scores = top_k(by_term, grams[0], grams[1], idf, average, everyone, most)
    _seat(voters[0], likeness[0], past, scores, offsets)
    _idf_cosines(grams, idf, voters[0], terms, norms, likeness[0])

    # Alike in results: the query's top results were relevant to them.
    weights = np.empty(len(results[0]))
    for query in range(shape[1]):
        for at in range(results[1][query], results[1][query + 1]):
            weights[at] = 1 / (at - results[1][query] + 2)
    average = len(by_document[2]) / searches
    past, offsets, scores = top_k(by_document, results[0], results[1], weights, average, everyone, most)
    for at, score in enumerate(scores):
        scores[at] = score / (np.float32(1) + score)
    _seat(voters[1], likeness[1], past, scores, offsets)

    first = 0
    for kind in range(2, shape[0]):
        _seat(voters[kind], likeness[kind], near[first:], cosines[first:], near_offsets[kind - 2])
        first += near_offsets[kind - 2, -1]
    return tally(voters, likeness, positives, grades)


@inner_kernel
def _seat(
    voters: np.ndarray, likeness: np.ndarray, past: np.ndarray, scores: np.ndarray, offsets: np.ndarray
) -> None:
    """Copy past and scores (n,), with offsets (queries + 1,), to voters and likeness (queries, m)."""
    for query in range(len(voters)):
        for at in range(offsets[query], offsets[query + 1]):
            voters[query, at - offsets[query]] = past[at]
            likeness[query, at - offsets[query]] = max(scores[at], 0)


@kernel(inline="always")
def _idf_cosines(
    grams: Rows, idf: np.ndarray, voters: np.ndarray, terms: Rows, norms: np.ndarray, cosines: np.ndarray
) -> None:
    """Each query's grams and their idf, voters (queries, m), all past terms and norms; fills cosines."""
    (asked, offsets), (held, held_offsets) = grams, terms
    for query in range(len(voters)):
        slots, squares = slots_for(asked, offsets[query], offsets[query + 1]), 0.0
        for at in range(offsets[query], offsets[query + 1]):
            squares += idf[at] * idf[at]
        for seat in range(voters.shape[1]):
            prefetch(held, held_offsets[voters[query, seat]])
            prefetch(norms, voters[query, seat])
        for seat in range(voters.shape[1]):
            voter = voters[query, seat]
            if voter >= 0:
                product = 0.0
                for at in range(held_offsets[voter], held_offsets[voter + 1]):
                    shared = slots[slot_of(slots, asked, held[at])]
                    product += idf[shared] * idf[shared] * (shared >= 0)
                cosines[query, seat] = product / (np.sqrt(squares) * norms[voter])


@kernel
def tally(
    voters: np.ndarray, likeness: np.ndarray, positives: Rows, grades: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """voters, -1 for none, and their likeness (kinds, queries, m); each past search's keys, and their grades.

    Returns each query's distinct keys, their offsets, and tallies (2 * kinds + 1, keys), the last their sum.
    A kind's first tally is dominated by the closest few neighbours; its second counts them all.
    """
    (kinds, queries, seats), (named, offsets) = voters.shape, positives
    cast = np.zeros(queries, np.int64)
    for kind in range(kinds):
        for query in range(queries):
            for seat in range(seats):
                voter = voters[kind, query, seat]
                if voter >= 0:
                    cast[query] += offsets[voter + 1] - offsets[voter]
                    prefetch(named, offsets[voter])
                    prefetch(grades, offsets[voter])
    keys, ends = np.empty(cast.sum(), np.uint64), np.zeros(queries + 1, np.int64)
    places, size, count = np.empty(len(keys), np.int64), 0, 0
    for query in range(queries):
        slots = empty_slots(cast[query])
        for kind in range(kinds):
            for seat in range(seats):
                voter = voters[kind, query, seat]
                if voter >= 0:
                    for vote in range(offsets[voter], offsets[voter + 1]):
                        slot = slot_of(slots, keys, named[vote])
                        if slots[slot] < 0:
                            slots[slot], keys[size] = size, named[vote]
                            size += 1
                        places[count] = slots[slot]
                        count += 1
        ends[query + 1] = size
    tallies, count = np.zeros((2 * kinds + 1, size)), 0
    for query in range(queries):
        for kind in range(kinds):
            for seat in range(seats):
                voter = voters[kind, query, seat]
                if voter >= 0:
                    close, broad = likeness[kind, query, seat] ** 8, likeness[kind, query, seat] ** 2
                    for vote in range(offsets[voter], offsets[voter + 1]):
                        tallies[kind, places[count]] += close * grades[vote]
                        tallies[kinds + kind, places[count]] += broad * grades[vote]
                        count += 1
    for row in range(2 * kinds):
        for place in range(size):
            tallies[-1, place] += tallies[row, place]
    return keys[:size], ends, tallies
