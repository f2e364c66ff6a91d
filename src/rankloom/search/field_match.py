"""How well one field of each candidate matches its query: one pass over the field's tokens."""

from collections.abc import Sequence

import numpy as np

from rankloom._arrays import Ragged, empty_slots, slot_of, slots_for
from rankloom._jit import inner_kernel, kernel, prefetch, small_kernel
from rankloom.index.bm25 import saturate
from rankloom.index.postings import find_hashes
from rankloom.search.queries import COST, FIRST, WIDTH, Forms
from rankloom.search.rewriting.forms import SAME_WORD, STRENGTHS
from rankloom.text.hashing import combine
from rankloom.text.tokens import BOUNDARY, is_term_pair, term_of, untied

_BITS = 64
_SIEVE = 4096  # entries, picked by bits that a token shares with its term


# The rows of `match_fields`' measures. FILLED is the share of the field's tokens that match, or for a list
# of its best item's. LONGEST_RUN counts tokens that follow each other in both. FIRST_PLACE is NaN for none.
BM25, FILLED, LONGEST_RUN, FIRST_PLACE, LENGTH = range(MEASURES := 5)


def match_fields(
    forms: Forms, idf: np.ndarray, fields: Sequence[Ragged], rows: Ragged, average_lengths: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """idf (fields, grams), and the rows in `fields` of each query's candidates -> measures and found.

    Measures are (fields, 5, candidates) float32, and found (fields, costs, candidates) uint64. Its bit i says
    that the field holds gram i of the query, at that cost or less.
    """
    measures = np.empty((len(fields), MEASURES, len(rows.values)), np.float32)
    found = np.zeros((len(fields), len(STRENGTHS), len(rows.values)), np.uint64)
    asked = (
        *forms.terms,
        forms.meanings,
        forms.tokens,
        np.ascontiguousarray(idf, float),
        *rows,
        measures,
        found,
    )
    for at, field in enumerate(fields):
        _match(*asked, *field, at, max(average_lengths[at], 1e-9))
    return measures, found


def bm25_in(forms: Forms, idf: np.ndarray, field: Ragged, rows: Ragged, average_length: float) -> np.ndarray:
    return match_fields(forms, idf[None], [field], rows, [average_length])[0][0, BM25]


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
        for item in range(first, min(last, first + 64), 8):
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
                terms[size], owners[size] = combine(term_of(previous), term_of(token)), candidate
                size += is_term_pair(previous, token)
                terms[size], owners[size], previous = term_of(token), candidate, token
                size += token != BOUNDARY
        for at, place in enumerate(find_hashes(hashes, terms[:size])):
            sums[0, owners[at]] += rates[place] * (slots[slot_of(slots, grams, terms[at])] >= 0)
            sums[1, owners[at]] += rates[place]
    return sums


@kernel
def _match(
    forms: np.ndarray,
    form_offsets: np.ndarray,
    meanings: np.ndarray,
    typed: np.ndarray,
    idf: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    measures: np.ndarray,
    found: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    field: int,
    average_length: float,
) -> None:
    """Fills in one `field`, whose tokens (t,) these are. A query's first forms are its grams, in order."""
    # By a gram's own form: how often the field has it, and at what least cost. Then those that it has.
    tallies, sieve = np.zeros((3, len(forms)), np.int64), np.zeros(_SIEVE, np.bool_)
    sieve[BOUNDARY] = True
    for query in range(len(row_offsets) - 1):
        first_form, end_form = form_offsets[query], form_offsets[query + 1]
        slots, widest = slots_for(forms, first_form, end_form), np.int64(1)
        for form in range(first_form, end_form):
            widest, sieve[_sieved(typed[form])] = max(widest, meanings[form, WIDTH]), True
        asked = forms, meanings, typed, slots, sieve, first_form, widest
        _fetch_rows(tokens, token_offsets, rows, row_offsets[query], row_offsets[query + 1])
        _match_rows(
            asked,
            idf,
            rows,
            row_offsets[query],
            row_offsets[query + 1],
            measures,
            found,
            tokens,
            token_offsets,
            field,
            average_length,
            tallies,
        )
        for form in range(first_form, end_form):
            sieve[_sieved(typed[form])] = _sieved(typed[form]) == BOUNDARY


@inner_kernel
def _sieved(token: np.uint64) -> np.uint64:
    return token >> np.uint64(8) & np.uint64(_SIEVE - 1)


@inner_kernel
def _match_rows(
    asked: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int],
    idf: np.ndarray,
    rows: np.ndarray,
    first: int,
    last: int,
    measures: np.ndarray,
    found: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    field: int,
    average_length: float,
    tallies: np.ndarray,
) -> None:
    """One query's candidates. Only a token that passes the sieve may match, or end an item."""
    forms, meanings, typed, slots, sieve, first_form, widest = asked
    to_form = first_form - meanings[first_form, FIRST] if first_form < len(forms) else 0
    for candidate in range(first, last):
        distinct = np.int64(0)  # A literal would have `_count` compiled twice.
        run = longest = length = item_length = item_matches = previous = previous_cost = 0
        filled, first_place = 0.0, np.nan
        start, end = token_offsets[rows[candidate]], token_offsets[rows[candidate] + 1]
        at = start
        while at <= end:
            skipped = at
            while at < end and not sieve[_sieved(tokens[np.uint64(at)])]:
                at += 1
            item_length, run = item_length + at - skipped, run * (at == skipped)
            token = tokens[np.uint64(at)] if at < end else np.uint64(BOUNDARY)
            at += 1
            if token == BOUNDARY:
                if item_matches:
                    filled = max(filled, item_matches / item_length)
                length += item_length
                item_length = item_matches = run = 0
                continue
            term = term_of(token)
            form = slots[slot_of(slots, forms, term)]
            for more in range(min(widest - 1, end - at)):
                term = combine(term, term_of(tokens[at + more]))
                wide = slots[slot_of(slots, forms, term)]
                form = wide if wide >= 0 and meanings[wide, WIDTH] == more + 2 else form
            if form < 0:
                item_length, run = item_length + 1, 0
                continue
            if distinct == 0:
                first_place = at - 1 - start
            width = meanings[form, WIDTH]
            at, item_length, item_matches = at + width - 1, item_length + width, item_matches + width
            cost = max(meanings[form, COST], 0 if untied(token) == typed[form] else SAME_WORD)
            for column in range(FIRST, meanings.shape[1]):
                if meanings[form, column] < 0:
                    break
                word = meanings[form, column] + to_form
                pair = slots[slot_of(slots, forms, combine(forms[previous], forms[word]))] if run else -1
                pair = pair if pair >= 0 and meanings[pair, WIDTH] == 1 else -1
                run = run + 1 if pair >= 0 else 1
                longest = max(longest, run)
                distinct = _count(word, cost, tallies, distinct)
                if pair >= 0:
                    distinct = _count(pair, max(cost, previous_cost), tallies, distinct)
                previous, previous_cost = word, cost
        bm25 = 0.0
        for place in range(distinct):
            form = tallies[2, place]
            count, least, tallies[0, form] = tallies[0, form], tallies[1, form], 0
            bm25 += idf[field, form - to_form] * saturate(count, length, average_length) * STRENGTHS[least]
            for cost in range(least, len(STRENGTHS) if form - first_form < _BITS else 0):
                found[field, cost, candidate] |= np.uint64(1) << np.uint64(form - first_form)
        measures[field, BM25, candidate], measures[field, FILLED, candidate] = bm25, filled
        measures[field, LONGEST_RUN, candidate], measures[field, LENGTH, candidate] = longest, length
        measures[field, FIRST_PLACE, candidate] = first_place


@inner_kernel
def _count(form: int, cost: int, tallies: np.ndarray, size: int) -> int:
    """Count one match. `size` forms were met so far; returns how many are now."""
    if tallies[0, form] == 0:
        tallies[2, size], tallies[1, form] = form, cost
        size += 1
    tallies[0, form], tallies[1, form] = tallies[0, form] + 1, min(tallies[1, form], cost)
    return size
