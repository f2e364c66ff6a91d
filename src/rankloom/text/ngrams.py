"""Terms and n-grams of analysed text."""

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import inner_kernel, small_kernel
from rankloom.text.hashing import combine
from rankloom.text.tokens import BOUNDARY, is_term_pair, term_of


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), np.uint32)


def search_terms(tokens: Ragged) -> Ragged:
    """Each token's term, and each pair of neighbours that is a term too."""
    return Ragged(*_word_grams(tokens.values, tokens.offsets, False))


def word_grams(tokens: Ragged) -> Ragged:
    """Each token's term and each pair of neighbours, in the order of the text."""
    return Ragged(*_word_grams(tokens.values, tokens.offsets, True))


def title_grams(tokens: Ragged, spelling: Ragged, of_words: bool, shortest: int, longest: int) -> Ragged:
    """Each text's `word_grams`, if wanted, and then its runs of so many characters."""
    return Ragged(*_title_grams(*tokens, *spelling, of_words, shortest, longest))


@inner_kernel
def whole_numbers(characters: np.ndarray, start: int, end: int, numbers: np.ndarray) -> int:
    """Put each run of digits in characters[start:end] in `numbers`, and count them: `ps5 1080p` has two."""
    size, inside = 0, False
    for at in range(np.uint64(start), np.uint64(end)):
        digit = np.int64(characters[at]) - 48
        if np.uint64(digit) <= 9:
            size += not inside
            numbers[size - 1] = (10 * numbers[size - 1] * inside + digit) % 10**15
        inside = bool(np.uint64(digit) <= 9)
    return size


@inner_kernel
def put_word_grams(
    tokens: np.ndarray, start: int, end: int, all_pairs: bool, grams: np.ndarray, size: int
) -> int:
    """Write the grams of tokens[start:end], at most two for each, from grams[size] on. Returns their end."""
    previous = np.uint64(BOUNDARY)
    for at in range(np.uint64(start), np.uint64(end)):
        token = tokens[at]
        if token != BOUNDARY:
            if previous != BOUNDARY and (all_pairs or is_term_pair(previous, token)):
                grams[size] = combine(term_of(previous), term_of(token))
                size += 1
            grams[size] = term_of(token)
            size += 1
        previous = token
    return size


@small_kernel
def _word_grams(tokens: np.ndarray, offsets: np.ndarray, all_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """tokens (n,) uint64, offsets (texts + 1,) -> grams (at most 2n,) uint64 and their offsets."""
    grams, ends = np.empty(2 * len(tokens), np.uint64), np.zeros(len(offsets), np.int64)
    for text in range(len(offsets) - 1):
        ends[text + 1] = put_word_grams(
            tokens, offsets[text], offsets[text + 1], all_pairs, grams, ends[text]
        )
    return grams[: ends[-1]].copy(), ends


@small_kernel
def _title_grams(
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    characters: np.ndarray,
    offsets: np.ndarray,
    of_words: bool,
    shortest: int,
    longest: int,
) -> tuple[np.ndarray, np.ndarray]:
    """tokens uint64 and characters uint32, each with offsets (texts + 1,) -> grams uint64, their offsets."""
    grams = np.empty(2 * len(tokens) + max(longest - shortest + 1, 0) * len(characters), np.uint64)
    ends = np.zeros(len(offsets), np.int64)
    for text in range(len(offsets) - 1):
        size, end = ends[text], offsets[text + 1]
        if of_words:
            size = put_word_grams(tokens, token_offsets[text], token_offsets[text + 1], of_words, grams, size)
        for start in range(offsets[text], end):
            gram = np.uint64(7)
            for at in range(start, min(start + longest, end)):
                gram = combine(gram, np.uint64(characters[at]))
                if at - start + 1 >= shortest:
                    grams[size] = gram
                    size += 1
        ends[text + 1] = size
    return grams[: ends[-1]], ends
