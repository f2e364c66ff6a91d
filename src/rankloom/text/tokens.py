"""A token is one word of a text, in 64 bits: the hash of its stem, and how it was written.

| Bits | Say |
|---|---|
| 0 | It is one character of a script written without spaces. |
| 1 | It is from format 1, or is the hash of a pair. The bits below then mean nothing. |
| 2 | It is a number. |
| 32 to 41 | Which spelling of the stem it is, with its accents. |
| 42 | It is tied to the word before, as in Wi-Fi or C++. |

Without the last two it is a term, which is what postings hold. Some pairs of neighbours are terms too.
All of this is part of the stored format.
"""

import numpy as np

from rankloom._jit import kernel, small_kernel
from rankloom.text.hashing import hash_text

BOUNDARY = 0  # the token between two items of a list, which no phrase crosses
UNSPACED, NUMBER, TIED = 1, 4, 1 << 42
_OPAQUE, _NEVER_ZERO, _SPELLING = 2, 8, 0x3FF << 32
_NOT_OF_THE_STEM = 0xF | _SPELLING | TIED


def token_for(stem: str, written: str, flags: int = 0) -> int:
    of_stem = hash_text(stem)
    as_written = of_stem if written == stem else hash_text(written)
    return of_stem & ~_NOT_OF_THE_STEM | as_written & _SPELLING | _NEVER_ZERO | flags


def term_for(token: int) -> int:
    """`term_of`, for Python's integers."""
    return token if token & _OPAQUE else token & ~(_SPELLING | TIED)


@kernel(inline="always")
def term_of(token: np.uint64) -> np.uint64:
    return token if token & np.uint64(_OPAQUE) else token & ~np.uint64(_SPELLING | TIED)


@small_kernel
def terms_of(tokens: np.ndarray) -> np.ndarray:
    """tokens (n,) uint64 -> (n,)."""
    terms = np.empty_like(tokens)
    for at, token in enumerate(tokens):
        terms[at] = term_of(token)
    return terms


@kernel(inline="always")
def untied(token: np.uint64) -> np.uint64:
    return token if token & np.uint64(_OPAQUE) else token & ~np.uint64(TIED)


@kernel(inline="always")
def is_term_pair(first: np.uint64, second: np.uint64) -> bool:
    """Two neighbours also form a term if both are unspaced, if one is a number, or if they are tied.

    So 火锅, `250 ml` and `Wi-Fi` can be looked up whole, and `LM-4820` is the same as `lm4820`.
    """
    if first == BOUNDARY or second == BOUNDARY or (first | second) & np.uint64(_OPAQUE):
        return bool(first & second & np.uint64(UNSPACED))
    return bool(
        first & second & np.uint64(UNSPACED) | (first | second) & np.uint64(NUMBER) | second & np.uint64(TIED)
    )
