"""Terms and n-grams of analysed text."""

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import small_kernel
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


def character_grams(spelling: Ragged, shortest: int, longest: int) -> Ragged:
    return Ragged(*_character_grams(spelling.values, spelling.offsets, shortest, longest))


def whole_numbers(spelling: Ragged) -> Ragged:
    """Each run of digits as an int64: `ps5 1080p` has 5 and 1080."""
    return Ragged(*_whole_numbers(*spelling))


@small_kernel
def _whole_numbers(characters: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """characters (n,) uint32, offsets (texts + 1,) -> numbers int64 and their offsets."""
    numbers, ends = np.empty(len(characters), np.int64), np.zeros(len(offsets), np.int64)
    size = 0
    for text in range(len(offsets) - 1):
        inside = False
        for character in characters[offsets[text] : offsets[text + 1]]:
            digit = int(np.int64(character)) - 48
            if 0 <= digit <= 9:
                if not inside:
                    numbers[size] = 0
                    size += 1
                numbers[size - 1] = (10 * numbers[size - 1] + digit) % 10**15
            inside = 0 <= digit <= 9
        ends[text + 1] = size
    return numbers[:size], ends


@small_kernel
def _word_grams(tokens: np.ndarray, offsets: np.ndarray, all_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """tokens (n,) uint64, offsets (texts + 1,) -> grams (at most 2n,) uint64 and their offsets."""
    grams, ends = np.empty(2 * len(tokens), np.uint64), np.zeros(len(offsets), np.int64)
    size = 0
    for text in range(len(offsets) - 1):
        previous = np.uint64(BOUNDARY)
        for token in tokens[offsets[text] : offsets[text + 1]]:
            if token != BOUNDARY:
                if previous != BOUNDARY and (all_pairs or is_term_pair(previous, token)):
                    grams[size] = combine(term_of(previous), term_of(token))
                    size += 1
                grams[size] = term_of(token)
                size += 1
            previous = token
        ends[text + 1] = size
    return grams[:size].copy(), ends


@small_kernel
def _character_grams(
    characters: np.ndarray, offsets: np.ndarray, shortest: int, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """characters (n,) uint32, offsets (texts + 1,) -> grams uint64 and their offsets."""
    grams = np.empty((longest - shortest + 1) * len(characters), np.uint64)
    ends = np.zeros(len(offsets), np.int64)
    size = 0
    for text in range(len(offsets) - 1):
        end = offsets[text + 1]
        for start in range(offsets[text], end):
            gram = np.uint64(7)
            for at in range(start, min(start + longest, end)):
                gram = combine(gram, np.uint64(characters[at]))
                if at - start + 1 >= shortest:
                    grams[size] = gram
                    size += 1
        ends[text + 1] = size
    return grams[:size].copy(), ends
