"""How well each field of a candidate matches its query: one pass over the field's tokens."""

from collections.abc import Sequence

import numpy as np

from rankloom._arrays import AT_ONCE, Ragged, fetch_rows, in_eights, slot_of, slots_for
from rankloom._jit import inner_kernel, kernel
from rankloom.index.bm25 import saturate
from rankloom.search.queries import COST, FIRST, WIDTH, Forms
from rankloom.search.rewriting.forms import SAME_WORD, STRENGTHS
from rankloom.text.hashing import combine
from rankloom.text.tokens import BOUNDARY, term_of, untied

_BITS = 64
_SIEVE = 4096  # entries, picked by bits that a token shares with its term
_MAY_END, _MAY_MATCH = 1, 2  # what an entry says of such a token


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
    asked, parts = (forms.terms[:], forms.meanings, forms.tokens), []
    for first in range(0, len(fields), AT_ONCE):
        own = slice(first, first + AT_ONCE)
        averages = np.array(average_lengths[own], float)
        parts.append(_match(asked, idf[own], averages, in_eights([each[:] for each in fields[own]]), *rows))
    if len(parts) == 1:
        return parts[0]
    measures, found = map(np.concatenate, zip(*parts, strict=True))
    return measures, found


def bm25_in(forms: Forms, idf: np.ndarray, field: Ragged, rows: Ragged, average_length: float) -> np.ndarray:
    return match_fields(forms, idf[None], [field], rows, [average_length])[0][0, BM25]


@kernel
def _match(
    asked: tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray],
    idf: np.ndarray,
    average_lengths: np.ndarray,
    fields: tuple[tuple[np.ndarray, np.ndarray], ...],
    rows: np.ndarray,
    row_offsets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`match_fields` for as many of `fields` as `idf` has rows. A query's first forms are its grams."""
    (forms, form_offsets), meanings, typed = asked
    measures = np.empty((len(idf), MEASURES, len(rows)), np.float32)
    found = np.zeros((len(idf), len(STRENGTHS), len(rows)), np.uint64)
    # By a gram's own form: how often the field has it, and at what least cost. Then those that it has.
    tallies, sieve = np.zeros((3, len(forms)), np.int64), np.zeros(_SIEVE, np.uint8)
    sieve[BOUNDARY] = _MAY_END
    for query in range(len(row_offsets) - 1):
        first_form, end_form = form_offsets[query], form_offsets[query + 1]
        slots, widest = slots_for(forms, first_form, end_form), np.int64(1)
        for form in range(first_form, end_form):
            widest = max(widest, meanings[form, WIDTH])
            sieve[_sieved(typed[form])] |= _MAY_MATCH
        own = forms, meanings, typed, slots, sieve, first_form, widest
        first, end = row_offsets[query], row_offsets[query + 1]
        for field in range(len(idf)):
            (tokens, offsets), average = fields[field], max(average_lengths[field], 1e-9)
            fetch_rows(tokens, offsets, rows, first, end)
            _match_rows(own, idf, rows, first, end, measures, found, tokens, offsets, field, average, tallies)
        for form in range(first_form, end_form):
            sieve[_sieved(typed[form])] &= _MAY_END
    return measures, found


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
        at, passed, boundaries = start, 0, 0
        for place in range(np.uint64(start), np.uint64(end)):  # Most fields hold no word of the query.
            passed |= sieve[_sieved(tokens[place])]
            boundaries += tokens[place] == BOUNDARY
        if not passed & _MAY_MATCH:
            at, length = end + 1, end - start - boundaries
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
