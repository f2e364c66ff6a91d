"""The kernels that stand in for many small array operations in a search, each against its definition."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom._arrays import Ragged, unit_rows
from rankloom.search import features, field_match, past_searches
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.features import embeddings
from rankloom.search.features.feature import GAP, RATIO
from rankloom.text import Analyzer, hash_text, hash_texts
from rankloom.text.ngrams import search_terms, whole_numbers, word_grams
from rankloom.text.words import ITEM_BREAK

texts = st.text(f"ab12 鞋跑{ITEM_BREAK}", max_size=90)
searches = st.lists(st.tuples(texts, st.lists(texts, max_size=4)), min_size=1, max_size=3)
listings = st.lists(st.integers(0, 9), unique=True)
two_queries = st.lists(st.tuples(listings, listings), min_size=1, max_size=3)


def ragged(rows, dtype=np.int64):
    return Ragged.from_lengths(
        np.array([value for row in rows for value in row], dtype), list(map(len, rows))
    )


def analysed(searches):
    asked = Analyzer().analyze([query for query, _ in searches])
    titles = Analyzer().analyze([title for _, titles in searches for title in titles])
    lengths = [len(titles) for _, titles in searches]
    return asked, titles, Ragged.from_lengths(np.arange(sum(lengths)), lengths)


@given(searches)
def test_trigrams(searches):
    asked, titles, rows = analysed(searches)
    shares = field_match.shared_trigrams(asked.spelling, titles.spelling, rows)
    for row, query in enumerate(rows.owners):
        own, held = (
            list(zip(text, text[1:], text[2:], strict=False))
            for text in (asked.spelling.row(query), titles.spelling.row(row))
        )
        first = list(dict.fromkeys(own))[:64]
        of_query = sum(each in held for each in first) / len(first) if first else math.nan
        of_title = sum(each in own for each in held) / max(len(held), 1)
        assert shares[:, row] == pytest.approx([of_query, of_title], nan_ok=True)


@given(searches)
def test_salience(searches):
    asked, titles, rows = analysed(searches)
    grams, terms = word_grams(asked.tokens).distinct()[0], search_terms(titles.tokens)
    hashes = np.unique(terms.values)[::2].copy()
    rates = np.arange(1, len(hashes) + 2, dtype=np.float32)
    sums, known = (
        field_match.salience_sums(grams, titles.tokens, rows, hashes, rates),
        dict(zip(hashes, rates, strict=False)),
    )
    for row, query in enumerate(rows.owners):
        rated = [(known.get(term, rates[-1]), term in grams.row(query)) for term in terms.row(row)]
        assert sums[:, row].tolist() == [
            sum(rate for rate, held in rated if held),
            sum(rate for rate, _ in rated),
        ]


@given(searches)
def test_numbers(searches):
    asked, titles, rows = analysed(searches)
    wanted, titled = whole_numbers(asked.spelling), whole_numbers(titles.spelling)
    counts, gaps = (
        field_match.unshared_numbers(wanted, titled, rows),
        field_match.smallest_gaps(wanted, 3.0 * rows.values, rows),
    )
    for row, query in enumerate(rows.owners):
        own, held = set(wanted.row(query)), set(titled.row(row))
        assert counts[:, row].tolist() == [len(own - held), len(held - own)]
        assert gaps[row] == pytest.approx(
            min((abs(3 * row - each) for each in own), default=math.nan), nan_ok=True
        )


@given(two_queries)
def test_the_union_of_sources(sources):
    found = enumerate(map(ragged, sources), 1)
    merged = Candidates.of({f"source {at}": Proposal(docs, docs.values + at) for at, docs in found})
    for query in range(2):
        docs = list(dict.fromkeys(doc for rows in sources for doc in rows[query]))
        assert merged.docs.row(query).tolist() == docs
        for at, rows in enumerate(sources, 1):
            scores = merged.docs.holding(merged.scores[f"source {at}"])
            assert scores.row(query).tolist() == [(doc + at) * (doc in rows[query]) for doc in docs]
        for ranks, rows in zip(merged.ranks.values(), sources, strict=True):
            expected = [rows[query].index(doc) + 1 if doc in rows[query] else math.inf for doc in docs]
            assert merged.docs.holding(ranks).row(query).tolist() == expected


@given(two_queries, st.lists(listings, min_size=10, max_size=10))
def test_tallies(kinds, positives):
    past, cast = [ragged(rows) for rows in kinds], ragged(positives, np.uint64)
    voters, offsets = (
        np.concatenate([each.values for each in past]),
        np.array([each.offsets for each in past]),
    )
    keys, ends, tallies = past_searches._tally(
        voters, voters / 9, offsets, *cast, cast.values.astype(np.float32)
    )
    for query in range(2):
        own = slice(ends[query], ends[query + 1])
        assert set(keys[own]) == {key for rows in kinds for voter in rows[query] for key in positives[voter]}
        for tally, (power, rows) in zip(
            tallies, [(power, rows) for power in (8, 2) for rows in kinds], strict=True
        ):
            expected = Counter()
            for voter in rows[query]:
                expected.update({key: (voter / 9) ** power * key for key in positives[voter]})
            assert tally[own] == pytest.approx([expected[key] for key in keys[own].tolist()])


@given(st.lists(st.lists(st.sampled_from([0.0, 0.5, 3.0, math.nan]), max_size=5), min_size=1, max_size=3))
def test_features_against_the_best_of_their_query(rows):
    values, offsets = ragged(rows, np.float32)
    matrix = features._assemble(values[None], np.zeros(3, np.int64), np.array([0, RATIO, GAP]), offsets)
    best = np.array([np.fmax.reduce(row, initial=math.nan) for row in rows for _ in row])
    np.testing.assert_allclose(
        matrix, np.column_stack([values, values / (best + 1e-9), values - best]), rtol=1e-6
    )


@given(st.lists(listings, min_size=1, max_size=3))
def test_centres(leaders):
    vectors = np.random.default_rng(0).normal(size=(10, 5)).astype(np.float32)
    expected = [(vectors[rows].T / np.arange(1, len(rows) + 1)).sum(axis=1) for rows in leaders]
    np.testing.assert_allclose(
        embeddings._centres(vectors, *ragged(leaders)), unit_rows(np.array(expected)), atol=1e-6
    )


@given(two_queries)
def test_the_top_candidates_are_those_of_the_fused_ranks(sources):
    proposals = {
        f"source {at}": Proposal(ragged(rows), ragged(rows).values) for at, rows in enumerate(sources)
    }
    merged = Candidates.of({"caller": proposals["source 0"], **proposals}).without_first_ranks()
    fused = sum(1 / (20 + ranks) for ranks in merged.ranks.values())
    assert list(merged.ranks) == list(proposals)
    assert merged.top(3).values.tolist() == merged.docs.best(fused, 3).values.tolist()


@given(st.lists(st.text()))
def test_many_texts_hash_as_each_does(texts):
    assert hash_texts(texts).tolist() == list(map(hash_text, texts))
