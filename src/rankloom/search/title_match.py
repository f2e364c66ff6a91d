"""How each candidate's title compares with its query, and with the titles of the top candidates."""

import numpy as np

from rankloom._arrays import Ragged, empty_slots, fetch_rows, slot_of, slots_for
from rankloom._jit import inner_kernel, kernel
from rankloom.index.bm25 import saturate
from rankloom.index.postings import find_hashes
from rankloom.text.hashing import combine
from rankloom.text.ngrams import put_word_grams
from rankloom.text.tokens import BOUNDARY, is_term_pair, term_of

_BITS = 64
_TRIGRAM_BITS = 12  # A query has under 160 trigrams, so one multiplier in 25 gives each a slot of its own.


def shared_trigrams(asked: Ragged, titles: Ragged, rows: Ragged) -> np.ndarray:
    """(3, candidates) the share of the query's first distinct trigrams in the title, the reverse, and the
    geometric mean of the two.
    """
    return _shared_trigrams(*asked, *titles, *rows)


@inner_kernel
def _with_letter(trigram: np.uint64, letter: np.uint32) -> np.uint64:
    """Three code points of 21 bits fit in one key."""
    return (trigram << np.uint64(22)) >> np.uint64(1) | np.uint64(letter)


@inner_kernel
def _slot(trigram: np.uint64, multiplier: np.uint64) -> np.uint64:
    return trigram * multiplier >> np.uint64(64 - _TRIGRAM_BITS)


@inner_kernel
def _spread(letters: np.ndarray, slots: np.ndarray, keys: np.ndarray) -> tuple[np.uint64, int]:
    """Number the distinct trigrams of letters (n,) from 1, in `slots` and `keys`, with no two in one slot.

    Returns the multiplier that does so, and their count.
    """
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    while True:
        for at in range(len(slots)):
            slots[at] = 0
        trigram, distinct, collides = np.uint64(0), 0, False
        for at in range(len(letters)):
            trigram = _with_letter(trigram, letters[at])
            slot = _slot(trigram, multiplier)
            if at >= 2 and slots[slot] == 0:
                distinct += 1
                slots[slot], keys[distinct] = distinct, trigram
            collides |= at >= 2 and keys[slots[slot]] != trigram
        if not collides:
            return multiplier, distinct
        multiplier = combine(multiplier, multiplier) | np.uint64(1)


@kernel
def _shared_trigrams(
    asked: np.ndarray,
    asked_offsets: np.ndarray,
    titles: np.ndarray,
    title_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
) -> np.ndarray:
    """asked and titles, of up to 160 uint32 code points, and rows (n,), each with its offsets -> (3, n)."""
    shares, slots = np.empty((3, len(rows)), np.float32), np.empty(1 << _TRIGRAM_BITS, np.uint8)
    keys, bits = np.zeros(256, np.uint64), np.zeros(256, np.uint64)
    for number in range(_BITS):
        bits[1 + number] = np.uint64(1) << np.uint64(number)
    for query in range(len(row_offsets) - 1):
        fetch_rows(titles, title_offsets, rows, row_offsets[query], row_offsets[query + 1])
        multiplier, distinct = _spread(asked[asked_offsets[query] : asked_offsets[query + 1]], slots, keys)
        for candidate in range(row_offsets[query], row_offsets[query + 1]):
            start, end = title_offsets[rows[candidate]], title_offsets[rows[candidate] + 1]
            trigram, held, matches, covered = np.uint64(0), np.uint64(0), np.uint64(0), 0
            for at in range(np.uint64(start), np.uint64(end)):
                trigram = _with_letter(trigram, titles[at])
                number = slots[_slot(trigram, multiplier)]
                is_shared = np.uint64(keys[number] == trigram)
                matches, held = matches + is_shared, held | bits[number] * is_shared
            while held:
                held, covered = held & (held - np.uint64(1)), covered + 1
            shares[0, candidate] = np.float32(covered) / np.float32(min(distinct, _BITS))
            shares[1, candidate] = matches / max(end - start - 2, 1)
            shares[2, candidate] = np.sqrt(shares[0, candidate] * shares[1, candidate])
    return shares


@kernel
def terms_of_rows(
    tokens: np.ndarray, token_offsets: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """tokens with their offsets, rows (r,) -> the `search_terms` of those rows, and offsets (r + 1,)."""
    terms = np.empty(2 * fetch_rows(tokens, token_offsets, rows, np.int64(0), len(rows)), np.uint64)
    ends, all_pairs = np.zeros(len(rows) + 1, np.int64), np.bool_(False)
    for at, row in enumerate(rows):
        ends[at + 1] = put_word_grams(
            tokens, token_offsets[row], token_offsets[row + 1], all_pairs, terms, ends[at]
        )
    return terms[: ends[-1]], ends


@kernel
def like_top_titles(
    top_terms: np.ndarray,
    top_term_offsets: np.ndarray,
    top_offsets: np.ndarray,
    idf: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    average_length: float,
) -> np.ndarray:
    """The terms (t,) of the top titles, each query's top titles, idf (1, t), all titles, rows (n,) -> (1, n).

    This is BM25 for the top titles' terms. Each title gives its terms' squared idfs, scaled to 1 / rank.
    """
    scores, weights = np.empty((1, len(rows)), np.float32), np.zeros(len(top_terms) + 1)
    counts, met = np.zeros(len(top_terms) + 1, np.int64), np.empty(len(top_terms) + 2, np.int64)
    for query in range(len(row_offsets) - 1):
        first, end = top_offsets[query], top_offsets[query + 1]
        count = top_term_offsets[end] - top_term_offsets[first]
        slots = empty_slots(count + 256)  # With room to spare, most other terms miss at their first slot.
        for title in range(first, end):
            squares = 0.0
            for at in range(top_term_offsets[title], top_term_offsets[title + 1]):
                squares += idf[0, at] ** 2
            for at in range(top_term_offsets[title], top_term_offsets[title + 1]):
                slot = slot_of(slots, top_terms, top_terms[at])
                if slots[slot] < 0:
                    slots[slot] = at
                weights[slots[slot]] += idf[0, at] ** 2 / (np.sqrt(squares) * (title - first + 1))
        for candidate in range(row_offsets[query], row_offsets[query + 1]):
            previous, distinct, length = -1, 0, 0
            for at in range(token_offsets[rows[candidate]], token_offsets[rows[candidate] + 1]):
                word = slots[slot_of(slots, top_terms, term_of(tokens[at]))]
                pair = np.uint64(BOUNDARY)  # which is no term
                if min(previous, word) >= 0:
                    pair = combine(top_terms[previous], top_terms[word])
                for place in (word, slots[slot_of(slots, top_terms, pair)]):
                    met[distinct] = place  # The last count and weight are those of any other term.
                    distinct += counts[place] == 0
                    counts[place] += 1
                previous, length = word, length + (tokens[at] != BOUNDARY)
            score = 0.0
            for at in range(distinct):
                score += weights[met[at]] * saturate(counts[met[at]], length, max(average_length, 1e-9))
                counts[met[at]] = 0
            scores[0, candidate] = score
    return scores


@kernel
def salience(
    grams: np.ndarray,
    gram_offsets: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    hashes: np.ndarray,
    rates: np.ndarray,
) -> np.ndarray:
    """grams, tokens and rows (n,), each with its offsets, ascending hashes (h,), rates (h + 1,) -> (2, n).

    Of the summed rates of a title's terms: how much the query lacks, and the share that it has.
    """
    result = np.empty((2, len(rows)), np.float32)
    for query in range(len(row_offsets) - 1):
        first, end = row_offsets[query], row_offsets[query + 1]
        room = 2 * fetch_rows(tokens, token_offsets, rows, first, end)
        terms, owners, size = np.empty(room, np.uint64), np.empty(room, np.int64), 0
        for candidate in range(first, end):
            previous = np.uint64(BOUNDARY)
            for at in range(token_offsets[rows[candidate]], token_offsets[rows[candidate] + 1]):
                token = tokens[at]
                terms[size], owners[size] = combine(term_of(previous), term_of(token)), candidate - first
                size += is_term_pair(previous, token)
                terms[size], owners[size], previous = term_of(token), candidate - first, token
                size += token != BOUNDARY
        slots = slots_for(grams, gram_offsets[query], gram_offsets[query + 1])
        sums = np.zeros((end - first, 2))
        for at, place in enumerate(find_hashes(hashes, terms[:size])):
            sums[owners[at], 0] += rates[place] * (slots[slot_of(slots, grams, terms[at])] >= 0)
            sums[owners[at], 1] += rates[place]
        for at in range(end - first):
            result[0, first + at] = sums[at, 1] - sums[at, 0]
            result[1, first + at] = sums[at, 0] / (sums[at, 1] + 1e-9)
    return result
