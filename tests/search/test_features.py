import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankloom
from rankloom._arrays import Ragged
from rankloom.engine import features
from rankloom.engine.features import distance_km
from rankloom.engine.matching import covered_share, match_field
from rankloom.engine.memory import Memory
from rankloom.engine.queries import Queries
from rankloom.records import analyze_documents, analyze_queries
from rankloom.tables import read_table
from rankloom.tables.schema import infer_schema
from rankloom.text import Analyzer
from rankloom.text.analyzer import ITEM_BREAK

ANALYZER = Analyzer("none")
words = st.lists(st.sampled_from("abcde"), min_size=1, max_size=6)


def queries_of(*texts):
    return Queries.of(analyze_queries(texts, None, (), ANALYZER))


def slow_match(query, items, average_length):
    held = [word for item in items for word in item]
    norm = 1.2 * (0.25 + 0.75 * len(held) / average_length)
    asked_pairs = set(pairwise(query))
    runs = [
        end - start
        for item in items
        for start in range(len(item))
        for end in range(start + 1, len(item) + 1)
        if item[start] in query and set(pairwise(item[start:end])) <= asked_pairs
    ]
    return (
        sum(held.count(word) * 2.2 / (held.count(word) + norm) for word in set(query)),
        len(asked_pairs & {pair for item in items for pair in pairwise(item)}),
        max(runs, default=0),
        max((sum(word in query for word in item) / len(item) for item in items), default=0),
        len(held),
        len(set(query) & set(held)) / len(set(query)),
    )


@given(st.lists(words, min_size=1, max_size=3), st.lists(st.lists(words, max_size=3), min_size=1, max_size=4))
def test_field_matching_equals_its_definition(asked, documents):
    queries = queries_of(*map(" ".join, asked))
    field = ANALYZER.analyze([ITEM_BREAK.join(map(" ".join, items)) for items in documents]).tokens
    rows = Ragged.from_lengths(np.tile(np.arange(len(documents)), len(asked)), [len(documents)] * len(asked))
    match = match_field(queries.grams, queries.is_term * 1.0, field, rows, 4.0)
    coverage = covered_share(match.found, rows, queries.grams, queries.is_word[None])[0]
    fast = np.column_stack([match.bm25, match.pairs, match.longest_run, match.filled, match.length, coverage])
    np.testing.assert_allclose(
        fast, [slow_match(query, items, 4.0) for query in asked for items in documents], rtol=1e-5
    )


def test_numbers_in_a_query_are_compared_with_titles_numbers_and_years(tmp_path):
    docs = [
        {"id": "a", "title": "Rocky 2", "released": "1979-06-15", "minutes": 119},
        {"id": "b", "title": "Rocky 3", "released": "1982-05-28", "minutes": None},
    ]
    pipeline = rankloom.fit(docs, None, tmp_path / "e")._pipeline
    queries = pipeline.prepare(pipeline.models.read_queries(["rocky 2 1979", "rocky"], None))
    names, matrix, _ = pipeline.features(queries, pipeline.candidates(queries))
    columns = dict(zip(names, matrix.T, strict=True))
    np.testing.assert_equal(columns["numbers_only_in_query"], [1, 2, 0, 0])
    np.testing.assert_equal(columns["numbers_only_in_title"], [0, 1, 1, 1])
    np.testing.assert_equal(columns["gap_to_query:released"], [0, 3, np.nan, np.nan])
    np.testing.assert_equal(columns["gap_to_query:minutes"], [117, np.nan, np.nan, np.nan])


def test_likeness_to_the_leading_titles_equals_its_definition(tmp_path):
    random = np.random.default_rng(0)
    titles = [random.choice(list("abcdefghij"), random.integers(1, 6)).tolist() for _ in range(30)]
    docs = [{"id": n, "title": " ".join(title)} for n, title in enumerate(titles)]
    pipeline = rankloom.fit(docs, None, tmp_path / "e", config={"text": {"language": "none"}})._pipeline
    queries = pipeline.prepare(pipeline.models.read_queries(["a b", "nothing", "c"], None))
    candidates = pipeline.candidates(queries)
    names, matrix, _ = pipeline.features(queries, candidates)

    held = {word: sum(word in title for title in titles) for word in "abcdefghij"}
    idf = {word: math.log(1 + (30 - count + 0.5) / (count + 0.5)) for word, count in held.items()}
    average_length, expected = np.mean([len(title) for title in titles]), []
    for query in range(3):
        found = [titles[int(each)] for each in pipeline.snapshot.ids(candidates.docs.row(query))]
        weights = dict.fromkeys(idf, 0)
        for rank, leader in enumerate(found[:5], 1):
            for word in leader:
                weights[word] += idf[word] ** 2 / math.hypot(*(idf[each] for each in leader)) / rank
        expected += [
            sum(weight * slow_match([word], [title], average_length)[0] for word, weight in weights.items())
            for title in found
        ]
    assert len(expected) > 15
    np.testing.assert_allclose(matrix[:, names.index("title_like_leaders")], expected, rtol=1e-5)


def test_a_saved_ranker_is_not_given_a_feature_that_was_added_later(shop_engine, monkeypatch):
    engine, sources = rankloom.Engine.open(shop_engine), features._Extractor.sources
    before = engine.search("red couch", explain=True).hits
    monkeypatch.setattr(
        features._Extractor, "sources", lambda self: [features.Column("new", self.owners), *sources(self)]
    )
    assert engine.search("red couch", explain=True).hits == before


def test_distance_follows_the_globe():
    points = np.array([[0, 179.5], [90, 0]]), np.array([[0, -179.5], [-90, 0]])
    np.testing.assert_allclose(distance_km(*points), [6371 * math.pi / 180, 6371 * math.pi])


@pytest.fixture
def remembered():
    table = read_table({"id": list("012"), "title": ["red shoe", "blue hat", "green sock"]})
    documents = analyze_documents(table, infer_schema(table, {}), ANALYZER)
    past = queries_of("cheap red shoe", "cheap hat", "cheap shoe")
    relevant = Ragged.from_lengths(np.array([0, 1, 0, 2]), [1, 1, 2])
    return documents.keys, Memory.build(past, [], relevant, np.ones(4, np.float32), documents, "title", 0)


def tally(votes, name, keys):
    return dict.fromkeys(range(3), 0) | {
        keys.tolist().index(key): value
        for key, value in zip(votes.keys.values.tolist(), votes.tallies[votes.names.index(name)], strict=True)
    }


def test_past_queries_vote_by_their_likeness(remembered):
    keys, memory = remembered
    votes = memory.vote(queries_of("cheap hat"), Ragged.from_lengths(keys[:0], [0]))
    cheap, shoe, rare = (math.log(4 / (count + 0.5)) ** 2 for count in (3, 2, 1))
    with_first, with_last = (cheap**2 / (cheap + rare) / (cheap + other) for other in (rare + shoe, shoe))
    assert tally(votes, "votes:words", keys) == pytest.approx({0: with_first + with_last, 1: 1, 2: with_last})


def test_documents_vote_for_those_that_answered_the_same_queries(remembered):
    keys, memory = remembered
    found = tally(
        memory.vote(queries_of("unheard"), Ragged.from_lengths(keys[2:], [1])), "votes:results", keys
    )
    assert found[0] == found[2] > found[1] == 0
    np.testing.assert_allclose(memory.popularity(keys), [2000 / 3, 1000 / 3, 1000 / 3])


def test_a_word_that_no_answer_holds_is_learned_to_be_needless(remembered):
    cheap, hat, unseen = remembered[1].necessity.of(ANALYZER.analyze(["cheap hat unseen"]).tokens.values)
    assert cheap < unseen < hat
