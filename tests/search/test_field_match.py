"""The kernels that stand in for many small array operations in a search, each against its definition."""

import math
import re
from collections import Counter
from string import ascii_lowercase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom._arrays import Ragged, in_eights, unit_rows
from rankloom.index.bm25 import saturate
from rankloom.search import features, title_match
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.features import attributes, embeddings
from rankloom.search.features.feature import GAP, RATIO
from rankloom.search.paging import first_seen
from rankloom.text import Analyzer, hash_text, hash_texts
from rankloom.text.ngrams import search_terms, word_grams
from rankloom.text.words import ITEM_BREAK

texts = st.text(f"ab12 -鞋跑{ITEM_BREAK}", max_size=90) | st.text(ascii_lowercase, min_size=150, max_size=170)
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
    shares = title_match.shared_trigrams(asked.spelling, titles.spelling, rows)
    for row, query in enumerate(rows.owners):
        own, held = (
            list(zip(text, text[1:], text[2:], strict=False))
            for text in (asked.spelling.row(query), titles.spelling.row(row))
        )
        first = list(dict.fromkeys(own))[:64]
        of_query = sum(each in held for each in first) / len(first) if first else math.nan
        of_title = sum(each in own for each in held) / max(len(held), 1)
        assert shares[:, row] == pytest.approx(
            [of_query, of_title, math.sqrt(of_query * of_title)], nan_ok=True
        )


@given(searches)
def test_salience(searches):
    asked, titles, rows = analysed(searches)
    grams, terms = word_grams(asked.tokens).distinct()[0], search_terms(titles.tokens)
    hashes = np.unique(terms.values)[::2].copy()
    rates = np.arange(1, len(hashes) + 2, dtype=np.float32)
    sums, known = (
        title_match.salience(*grams, *titles.tokens, *rows, hashes, rates),
        dict(zip(hashes, rates, strict=False)),
    )
    for row, query in enumerate(rows.owners):
        rated = [(known.get(term, rates[-1]), term in grams.row(query)) for term in terms.row(row)]
        asked_for, total = sum(rate for rate, held in rated if held), sum(rate for rate, _ in rated)
        assert sums[:, row] == pytest.approx([total - asked_for, asked_for / (total + 1e-9)])


@given(searches)
def test_likeness_to_the_top_titles(searches):
    _, (titles, _), rows = analysed(searches)
    top = rows.keep(rows.positions < 2)
    terms, ends = title_match.terms_of_rows(*titles, top.values)
    assert terms.tolist() == search_terms(titles.take(top.values)).values.tolist()
    idf = 1.0 + terms % 7
    (scores,) = title_match.like_top_titles(terms, ends, top.offsets, idf[None], *titles, *rows, 4.0)
    for row, query in enumerate(rows.owners):
        weights, held = Counter(), Counter(word_grams(titles).row(row).tolist())
        for rank, leader in enumerate(top.row(query), 1):
            own = search_terms(titles).row(leader).tolist()
            for term in own:
                weights[term] += (1 + term % 7) ** 2 / math.hypot(*(1 + each % 7 for each in own)) / rank
        length = np.count_nonzero(titles.row(row))
        expected = sum(weight * saturate.py_func(held[term], length, 4.0) for term, weight in weights.items())
        assert scores[row] == pytest.approx(expected, rel=1e-5)


@given(searches)
def test_numbers(searches):
    asked, titles, rows = analysed(searches)
    columns = 3.0 * rows.values, 86400 * 365.2425 * (rows.values - 1969.5)
    counts = attributes.unshared_numbers(*asked.spelling, *titles.spelling, *rows)
    gaps = attributes.values_and_gaps(*asked.spelling, in_eights(columns), in_eights([False, True]), 2, *rows)
    for row, query in enumerate(rows.owners):
        own, held = (
            {int(each[-15:]) for each in re.findall("[0-9]+", "".join(map(chr, text)))}
            for text in (asked.spelling.row(query), titles.spelling.row(row))
        )
        assert counts[:, row].tolist() == [len(own - held), len(held - own)]
        to_number, to_year = (
            min((abs(value - each) for each in own), default=math.nan) for value in (3 * row, row)
        )
        assert gaps[:, row] == pytest.approx(
            [3 * row, to_number, columns[1][row] / 86400, to_year], nan_ok=True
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


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)), st.integers(0, 12))
def test_keys_that_are_seen_for_the_first_time(earlier, keys, limit):
    new = [at for at, key in enumerate(keys) if key not in earlier + keys[:at]]
    assert first_seen(np.array(earlier, np.uint64), np.array(keys, np.uint64), limit).tolist() == new[:limit]


@given(st.lists(st.lists(st.sampled_from([0.0, 0.5, 3.0, math.nan]), max_size=5), min_size=1, max_size=3))
def test_features_against_the_best_of_their_query(rows):
    values, offsets = ragged(rows, np.float32)
    matrix = features._assemble(values[None], np.zeros(3, np.int64), np.array([0, RATIO, GAP]), offsets)
    best = np.array([np.fmax.reduce(row, initial=math.nan) for row in rows for _ in row])
    np.testing.assert_allclose(
        matrix, np.column_stack([values, values / (best + 1e-9), values - best]), rtol=1e-6
    )


@given(st.lists(listings, min_size=1, max_size=3))
def test_cosines_with_the_query_and_with_the_top_candidates(leaders):
    vectors, queries = np.random.default_rng(0).normal(size=(2, 10, 5)).astype(np.float32)
    rows, queries = ragged([range(10)] * len(leaders)), queries[: len(leaders)]
    centres = unit_rows(
        np.array([(vectors[top].T / np.arange(1, len(top) + 1)).sum(axis=1) for top in leaders])
    )
    np.testing.assert_allclose(
        embeddings.to_query_and_top(queries, vectors, *rows, *ragged(leaders)),
        [(queries @ vectors.T).ravel(), (centres @ vectors.T).ravel()],
        atol=1e-5,
    )


@given(two_queries)
def test_the_top_candidates_are_those_of_the_fused_ranks(sources):
    proposals = {
        f"source {at}": Proposal(ragged(rows), ragged(rows).values) for at, rows in enumerate(sources)
    }
    merged = Candidates.of({"caller": proposals["source 0"], **proposals}).without_first_ranks()
    fused = sum(1 / (20 + ranks) for ranks in merged.ranks.values())
    assert list(merged.ranks) == list(proposals)
    assert (
        merged.top(3, docs := merged.docs.values).values.tolist()
        == docs[merged.docs.best(fused, 3).values].tolist()
    )


@given(st.lists(st.text()))
def test_many_texts_hash_as_each_does(texts):
    assert hash_texts(texts).tolist() == list(map(hash_text, texts))
