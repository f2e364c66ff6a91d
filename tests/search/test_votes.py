"""The kernels that count past searches' votes, each against its definition."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom._arrays import Ragged, unit_rows
from rankloom.index.bm25 import saturate
from rankloom.records import analyze_documents, analyze_queries
from rankloom.search.features.history import popularity_and_votes
from rankloom.search.past_searches import PastSearches
from rankloom.search.queries import Queries
from rankloom.search.rewriting.forms import Form, QueryWord
from rankloom.search.sources.votes import best_found
from rankloom.search.votes import NEIGHBOURS
from rankloom.tables import read_table
from rankloom.tables.schema import infer_schema
from rankloom.text import Analyzer

ANALYZER = Analyzer("none")
TABLE = read_table({"id": list(map(str, range(10))), "title": ["hat"] * 10})
DOCUMENTS = analyze_documents(TABLE, infer_schema(TABLE, {}), ANALYZER)
# A query's words, and some documents: its positives, or its top results.
words = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=4, unique=True)
past_searches = st.lists(
    st.tuples(words, st.lists(st.integers(0, 9), min_size=1, max_size=4, unique=True)),
    min_size=1,
    max_size=NEIGHBOURS,
)
searches = st.lists(st.tuples(words, st.lists(st.integers(0, 9), unique=True)), min_size=1, max_size=3)


def ragged(rows):
    return Ragged.from_lengths(
        np.array([each for row in rows for each in row], np.int64), list(map(len, rows))
    )


def queries_of(searches, embeddings):
    records = analyze_queries([" ".join(words) for words, _ in searches], None, (), ANALYZER)
    random = np.random.default_rng(len(searches))
    vectors = {
        name: unit_rows(random.normal(size=(len(searches), 4)).astype(np.float32)) for name in embeddings
    }
    read = [
        [QueryWord(each, [Form(each, (ANALYZER.tokens[each],), 0)]) for each in words]
        for words, _ in searches
    ]
    return Queries.of(replace(records, embeddings=vectors), read)


def alike_in_words(asked, past):
    def squared_idf(words):
        return sum(
            math.log((len(past) + 1) / (sum(word in each for each, _ in past) + 0.5)) ** 2 for word in words
        )

    return [
        squared_idf(set(asked) & set(own)) / math.sqrt(squared_idf(asked) * squared_idf(own))
        for own, _ in past
    ]


def alike_in_results(results, past):
    average = np.mean([len(docs) for _, docs in past])
    scores = [
        sum(
            saturate.py_func(1, len(docs), average) / rank
            for rank, doc in enumerate(results, 2)
            if doc in docs
        )
        for _, docs in past
    ]
    return [score / (1 + score) for score in scores]


@given(past_searches, searches, st.sampled_from([[], ["one"], ["one", "two"]]))
def test_votes_and_their_features(past, asked, embeddings):
    earlier, queries = queries_of(past, embeddings), queries_of(asked, embeddings)
    relevant, results = (ragged([docs for _, docs in each]) for each in (past, asked))
    grades = (relevant.values + 1).astype(np.float32)
    learned = PastSearches.build(earlier, embeddings, relevant, grades, DOCUMENTS, "title", 0)

    voted, counts = learned.vote(queries, results.holding(DOCUMENTS.keys[results.values]))
    rows = ragged([range(10)] * len(asked))
    features = popularity_and_votes(
        DOCUMENTS.keys, *rows, *learned.by_document[:2], len(past), *voted, counts
    )

    assert counts[-1] == pytest.approx(counts[:-1].sum(axis=0))
    for query, (own, top) in enumerate(asked):
        kinds = [alike_in_words(own, past), alike_in_results(top, past)]
        kinds += [
            np.maximum(earlier.records.embeddings[name] @ queries.records.embeddings[name][query], 0)
            for name in embeddings
        ]
        expected = [Counter(doc for _, docs in past for doc in docs * 1000)]
        for power, likeness in [(power, each) for power in (8, 2) for each in kinds]:
            expected.append(Counter())
            for (_, docs), weight in zip(past, likeness, strict=True):
                expected[-1].update({doc: weight**power * (doc + 1) / grades.max() for doc in docs})
        by_doc = np.array([[each[doc] for doc in range(10)] for each in expected], float)
        by_doc[0] /= len(past)
        np.testing.assert_allclose(features[:, 10 * query :][:, :10], by_doc, rtol=1e-4, atol=1e-6)


@given(
    st.lists(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 4))), min_size=1, max_size=3),
    st.integers(0, 5),
)
def test_the_best_of_the_documents_that_were_found(rows, k):
    docs, scores = (ragged([[pair[side] for pair in row] for row in rows]) for side in (0, 1))
    best, offsets, best_scores = best_found(docs.values, scores.values.astype(float), docs.offsets, k)
    expected = [sorted((pair for pair in row if pair[0] >= 0), key=lambda pair: -pair[1])[:k] for row in rows]
    assert np.diff(offsets).tolist() == list(map(len, expected))
    assert list(zip(best, best_scores, strict=True)) == [pair for row in expected for pair in row]
