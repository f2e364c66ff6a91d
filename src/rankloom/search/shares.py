"""How much of its query a candidate holds, from the bits that `match_fields` found."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rankloom._jit import inner_kernel, small_kernel
from rankloom.search.rewriting.forms import AS_TYPED

_BITS = 64
# A match is worth this much at each cost. Each step down in cost gains the difference.
_WORTH_GAINED = -np.diff([1, 0.95, 0.75, 0.65, 0.4, 0]).astype(np.float32)


@small_kernel
def covered_shares(
    found: np.ndarray, weights: np.ndarray, row_offsets: np.ndarray, gram_offsets: np.ndarray
) -> np.ndarray:
    """found (fields, costs, n), weights (kinds, grams), offsets (queries + 1,) -> ((fields + 1) * kinds, n).

    The share of each kind of weight that each field holds, and then that all hold together. NaN for 0 of 0.
    """
    fields, kinds, any_cost = len(found), len(weights), found.shape[1] - 1
    shares = np.empty(((fields + 1) * kinds, found.shape[2]), np.float32)
    for query in range(len(row_offsets) - 1):
        for kind in range(kinds):
            own = weights[kind, gram_offsets[query] : gram_offsets[query + 1]]
            total = _total(own)
            for candidate in range(row_offsets[query], row_offsets[query + 1]):
                anywhere = np.uint64(0)
                for field in range(fields):
                    bits = found[field, any_cost, candidate]
                    anywhere |= bits
                    shares[field * kinds + kind, candidate] = _sum(own, bits) / total
                shares[fields * kinds + kind, candidate] = _sum(own, anywhere) / total
    return shares


@small_kernel
def exact_shares(
    found: np.ndarray, title: int, idf: np.ndarray, row_offsets: np.ndarray, gram_offsets: np.ndarray
) -> np.ndarray:
    """found (fields, costs, n), idf (grams,), offsets (queries + 1,) -> (4, n).

    The share of the idf that is matched as typed, and that with each match at its worth: first in all fields,
    and then in the title.
    """
    shares = np.zeros((4, found.shape[2]), np.float32)
    for query in range(len(row_offsets) - 1):
        own = idf[gram_offsets[query] : gram_offsets[query + 1]]
        total = _total(own)
        for cost in range(found.shape[1]):
            for candidate in range(row_offsets[query], row_offsets[query + 1]):
                anywhere = np.uint64(0)
                for field in range(len(found)):
                    anywhere |= found[field, cost, candidate]
                for row in range(0, 4, 2):
                    share = _sum(own, found[title, cost, candidate] if row else anywhere) / total
                    shares[row + 1, candidate] += _WORTH_GAINED[cost] * share
                    if cost == AS_TYPED:
                        shares[row, candidate] = share
    return shares


@inner_kernel
def _total(weights: np.ndarray) -> np.float32:
    total = np.float32(0)
    for at in range(min(len(weights), _BITS)):
        total += weights[at]
    return total


@inner_kernel
def _sum(weights: np.ndarray, bits: np.uint64) -> np.float32:
    total = np.float32(0)
    while bits:
        total += weights[trailing_zeros(bits)]
        bits &= bits - np.uint64(1)
    return total
