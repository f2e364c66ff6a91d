"""How much of its query a candidate holds, from what `match_fields` found."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rankloom._jit import inner_kernel, kernel
from rankloom.index.postings import find_hashes
from rankloom.search.field_match import LENGTH, LONGEST_RUN, MEASURES
from rankloom.search.rewriting.forms import AS_TYPED

_BITS = 64
_TABLED = 9  # The sum of each set of a query's first so many grams is worked out once.
# A match is worth this much at each cost. Each step down in cost gains the difference.
_WORTH_GAINED = -np.diff([1, 0.95, 0.75, 0.65, 0.4, 0]).astype(np.float32)

# The rows of `word_shares`. EXACTNESS has four: the share of the idf that is matched as typed, and that with
# each match at its worth; first in all fields, and then in the title. FIELDS is where those of fields start.
QUERY_LENGTH, RESPELT, RUN_OF_QUERY, RUN_OF_TITLE, EXACTNESS, FIELDS = 0, 1, 2, 3, 4, 8
# After a field's measures come the shares of the query that it holds: of its words' idf, of its pairs of
# neighbouring words, and of its grams weighted by how often past searches' relevant documents held them.
SHARES = "coverage", "phrase", "needed"
OF_A_FIELD = MEASURES + len(SHARES)  # rows; after the last field come the shares of all together


@kernel
def word_shares(
    measures: np.ndarray,
    found: np.ndarray,
    title: int,
    row_offsets: np.ndarray,
    grams: tuple[np.ndarray, np.ndarray],
    is_word: np.ndarray,
    idf: np.ndarray,
    necessity: tuple[np.ndarray, np.ndarray],
    token_offsets: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """measures and found (fields, …, n), each query's grams with is_word (g,) and idf (1 or more, g), which
    is 0 for what is no term, `Rates`, its tokens' offsets and its highest cost -> (rows, n). 0 of 0 is NaN.
    """
    fields, any_cost, (terms, gram_offsets), (known, rates) = len(found), found.shape[1] - 1, grams, necessity
    result = np.zeros((FIELDS + (fields + 1) * OF_A_FIELD, found.shape[2]), np.float32)
    weights, sums = np.empty((len(SHARES), len(terms)), np.float32), np.empty(1 << _TABLED, np.float32)
    for at, place in enumerate(find_hashes(known, terms)):
        weights[0, at], weights[1, at] = idf[0, at], not is_word[at]
        weights[2, at] = np.float32(rates[place] * rates[place]) * (idf[0, at] or 1.0)
    anywhere = np.zeros(found.shape[1:], np.uint64)
    for field in range(fields):
        for cost in range(any_cost + 1):
            for at in range(found.shape[2]):
                anywhere[cost, at] |= found[field, cost, at]
        for measure in range(MEASURES):
            for at in range(found.shape[2]):
                result[FIELDS + field * OF_A_FIELD + measure, at] = measures[field, measure, at]
    for query in range(len(row_offsets) - 1):
        candidates = range(np.uint64(row_offsets[query]), np.uint64(row_offsets[query + 1]))
        length = token_offsets[query + 1] - token_offsets[query]
        for at in candidates:
            result[QUERY_LENGTH, at], result[RESPELT, at] = length, costs[query]
            result[RUN_OF_QUERY, at] = np.float64(measures[title, LONGEST_RUN, at]) / max(length, 1)
            result[RUN_OF_TITLE, at] = measures[title, LONGEST_RUN, at] / max(
                measures[title, LENGTH, at], 1.0
            )
        for kind in range(len(SHARES)):
            own = weights[kind, gram_offsets[query] : gram_offsets[query + 1]]
            total = _tabulate(own, sums)
            for field in range(fields + 1):
                bits = found[field, any_cost] if field < fields else anywhere[any_cost]
                row = FIELDS + field * OF_A_FIELD
                for at in candidates:
                    result[row + MEASURES + kind, at] = _sum(own, sums, bits[at]) / total
            for cost in range(any_cost + 1 if kind == 0 else 0):
                for row in range(EXACTNESS, FIELDS, 2):
                    bits = anywhere[cost] if row == EXACTNESS else found[title, cost]
                    for at in candidates:
                        share = _sum(own, sums, bits[at]) / total
                        result[row + 1, at] += _WORTH_GAINED[cost] * share
                        result[row, at] = share if cost == AS_TYPED else result[row, at]
    return result


@inner_kernel
def _tabulate(weights: np.ndarray, sums: np.ndarray) -> np.float32:
    """Fill `sums` for each set of the first weights. Returns the sum of all that have a bit."""
    total = sums[0] = np.float32(0)
    for at in range(min(len(weights), _BITS)):
        total += weights[at]
        for earlier in range(1 << at if at < _TABLED else 0):
            sums[np.uint64((1 << at) + earlier)] = sums[np.uint64(earlier)] + weights[at]
    return total


@inner_kernel
def _sum(weights: np.ndarray, sums: np.ndarray, bits: np.uint64) -> np.float32:
    total, bits = sums[bits & np.uint64((1 << _TABLED) - 1)], bits & ~np.uint64((1 << _TABLED) - 1)
    while bits:
        total += weights[trailing_zeros(bits)]
        bits &= bits - np.uint64(1)
    return total
