import math
import re
from itertools import pairwise

import numpy as np
import pytest
from engines import pipeline_of, prepared
from hypothesis import given
from hypothesis import strategies as st

import rankloom
from rankloom._arrays import Ragged
from rankloom.index.postings import find_hashes
from rankloom.records import analyze_documents, analyze_queries
from rankloom.search import features, shares
from rankloom.search.features.context import distance_km
from rankloom.search.features.feature import GAP, Feature
from rankloom.search.field_match import BM25, FILLED, LENGTH, LONGEST_RUN, MEASURES, match_fields
from rankloom.search.past_searches import PastSearches
from rankloom.search.queries import Queries, term_for_all
from rankloom.search.rewriting.forms import STRENGTHS, Form, QueryWord
from rankloom.search.sources.keywords import form_weights
from rankloom.tables import read_table
from rankloom.tables.schema import infer_schema
from rankloom.text import Analyzer
from rankloom.text.ngrams import search_terms, word_grams
from rankloom.text.words import ITEM_BREAK

ANALYZER = Analyzer("none")
NO_RATES = np.zeros(0, np.uint64), np.zeros(1, np.float32)
words = st.lists(st.sampled_from("abcde"), min_size=1, max_size=12)


def queries_of(*texts):
    words = [[QueryWord(word, [form(word)]) for word in text.split()] for text in texts]
    return Queries.of(analyze_queries(texts, None, (), ANALYZER), words)


def form(text, cost=0):
    return Form(text, tuple(ANALYZER.analyze([text]).tokens.values.tolist()), cost)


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


def matched(queries, idf, field, rows, necessity=NO_RATES):
    """BM25, pairs, longest run, filled, length and coverage of each candidate, and all of `word_shares`."""
    measures, found = match_fields(queries.forms, idf[None], [field], rows, [4.0])
    asked = queries.grams[:], queries.is_word, idf[None], necessity, queries.tokens.offsets, queries.costs
    result = shares.word_shares(measures, found, 0, rows.offsets, *asked)
    own, (coverage, phrase) = result[shares.FIELDS :], result[shares.FIELDS + MEASURES :][:2]
    pairs = np.rint(np.nan_to_num(phrase) * queries.grams.sums(~queries.is_word)[rows.owners])
    return np.column_stack([own[BM25], pairs, *own[[LONGEST_RUN, FILLED, LENGTH]], coverage]), result


@given(st.lists(words, min_size=1, max_size=3), st.lists(st.lists(words, max_size=3), min_size=1, max_size=4))
def test_field_matching_equals_its_definition(asked, documents):
    queries = queries_of(*map(" ".join, asked))
    field = ANALYZER.analyze([ITEM_BREAK.join(map(" ".join, items)) for items in documents]).tokens
    rows = Ragged.from_lengths(np.tile(np.arange(len(documents)), len(asked)), [len(documents)] * len(asked))
    fast, result = matched(queries, queries.is_term * 1.0, field, rows)
    lengths = [len(query) for query in asked for _ in documents]
    np.testing.assert_allclose(
        result[[shares.QUERY_LENGTH, shares.RUN_OF_QUERY, shares.RUN_OF_TITLE]],
        [lengths, fast[:, 2] / lengths, fast[:, 2] / np.maximum(fast[:, 4], 1)],
        rtol=1e-5,
    )
    np.testing.assert_allclose(
        fast, [slow_match(query, items, 4.0) for query in asked for items in documents], rtol=1e-5
    )


@given(words, st.lists(st.lists(words, min_size=10, max_size=10), min_size=1, max_size=2))
def test_many_fields_are_matched_as_each_alone_and_needed_grams_weigh_more(asked, documents):
    queries, rows = (
        queries_of(" ".join(asked)),
        Ragged.from_lengths(np.arange(len(documents)), [len(documents)]),
    )
    fields = [ANALYZER.analyze(list(map(" ".join, texts))).tokens for texts in zip(*documents, strict=True)]
    grams, idf = queries.grams.values, np.arange(1.0, 11)[:, None] * queries.is_term
    rates = np.linspace(0.1, 1, len(grams) + 1, dtype=np.float32)
    necessity, matches = (np.sort(grams), rates), match_fields(queries.forms, idf, fields, rows, [4.0] * 10)
    own = queries.grams[:], queries.is_word, idf, necessity, queries.tokens.offsets, queries.costs
    result = shares.word_shares(*matches, 0, rows.offsets, *own)[shares.FIELDS :]
    by_field = result.reshape(11, shares.OF_A_FIELD, -1)
    for at, field in enumerate(fields):
        _, alone = matched(queries, idf[at], field, rows)
        np.testing.assert_allclose(by_field[at, :-1], alone[shares.FIELDS :][: MEASURES + 2], rtol=1e-5)
    weights = rates[np.sort(grams).searchsorted(grams)] ** 2
    for row in rows.values:
        is_held = np.isin(grams, np.concatenate([word_grams(field).row(row) for field in fields]))
        assert by_field[-1, -1, row] == pytest.approx(weights[is_held].sum() / weights.sum(), rel=1e-5)


# Another word for a, two words for b, and one word for c and d together.
OTHER_FORMS = {"x": ("a", 3), "y z": ("b", 2), "w": ("c d", 1)}


def with_other_forms():
    words = [
        QueryWord("a", [form("a"), form("x", 3)]),
        QueryWord("b", [form("b"), form("y z", 2)]),
        QueryWord("c", [form("c")], [form("w", 1)]),
        QueryWord("d", [form("d")]),
    ]
    return Queries.of(
        analyze_queries(["e", "a b c d"], None, (), ANALYZER), [[QueryWord("e", [form("e")])], words]
    )


@given(st.lists(st.floats(0.1, 9), min_size=11, max_size=11))
def test_another_form_weighs_no_more_than_the_words_that_it_stands_for(idf):
    queries = with_other_forms()
    (terms, offsets), meanings, _ = queries.forms
    weights = form_weights(np.array([idf]), offsets, meanings, queries.is_term, queries.grams.offsets)
    place = {text: terms.tolist().index(term_for_all(form(text).tokens)) for text in [*"abcde", *OTHER_FORMS]}
    expected = np.zeros(len(terms))
    for text, at in place.items():
        meant, cost = OTHER_FORMS.get(text, (text, 0))
        expected[at] = min(idf[at], sum(idf[place[each]] for each in meant.split())) * STRENGTHS[cost]
    np.testing.assert_allclose(weights, expected)


@given(st.lists(st.lists(st.sampled_from("abcdwxyz"), min_size=1, max_size=8), min_size=1, max_size=4))
def test_matching_other_forms_equals_matching_a_translated_text(documents):
    queries = with_other_forms()
    texts, rows = (
        list(map(" ".join, documents)),
        Ragged.from_lengths(np.arange(len(documents)), [0, len(documents)]),
    )
    fast, result = matched(queries, queries.is_word * 1.0, ANALYZER.analyze(texts).tokens, rows)
    exact = result[shares.EXACTNESS : shares.FIELDS]
    for at, text in enumerate(texts):
        met = [OTHER_FORMS.get(each, (each, 0)) for each in re.findall(r"y z|\w", text)]
        held = [(word, cost) for words, cost in met for word in words.split()]
        costs = {word: min(cost for each, cost in held if each == word) for word, _ in held if word in "abcd"}
        translated, norm = [word for word, _ in held], 1.2 * (0.25 + 0.75 * len(documents[at]) / 4)
        counts = {word: translated.count(word) for word in costs}
        bm25 = sum(STRENGTHS[costs[word]] * count * 2.2 / (count + norm) for word, count in counts.items())
        assert fast[at, 0] == pytest.approx(bm25, rel=1e-5)
        assert tuple(fast[at, 1:3]) == slow_match(list("abcd"), [translated], 4.0)[1:3]
        worth = sum([1, 0.95, 0.75, 0.65, 0.4][cost] for cost in costs.values())
        assert 4 * exact[:, at] == pytest.approx([list(costs.values()).count(0), worth] * 2, rel=1e-5)


def test_numbers_in_a_query_are_compared_with_titles_numbers_and_years(tmp_path):
    docs = [
        {"id": "a", "title": "Rocky 2", "released": "1979-06-15", "minutes": 119},
        {"id": "b", "title": "Rocky 3", "released": "1982-05-28", "minutes": None},
    ]
    rankloom.fit(docs, None, tmp_path / "e").close()
    pipeline = pipeline_of(tmp_path / "e")
    _, names, matrix = pipeline.retrieve(prepared(pipeline, "rocky 2 1979", "rocky")).features
    columns = dict(zip(names, matrix.T, strict=True))
    np.testing.assert_equal(columns["numbers_only_in_query"], [1, 2, 0, 0])
    np.testing.assert_equal(columns["numbers_only_in_title"], [0, 1, 1, 1])
    np.testing.assert_equal(columns["gap_to_query:released"], [0, 3, np.nan, np.nan])
    np.testing.assert_equal(columns["gap_to_query:minutes"], [117, np.nan, np.nan, np.nan])


def test_each_of_many_number_fields_gives_its_own_value(tmp_path):
    numbers = {f"n{at}": at + 0.5 for at in range(11)}
    rankloom.fit([{"id": "a", "title": "Rocky", "seen": True, **numbers}], None, tmp_path / "e").close()
    pipeline = pipeline_of(tmp_path / "e")
    _, names, (row,) = pipeline.retrieve(prepared(pipeline, "rocky 20")).features
    found = dict(zip(names, row.tolist(), strict=True))
    assert {name: (found[f"value:{name}"], 20 - found[f"gap_to_query:{name}"]) for name in numbers} == {
        name: (value, value) for name, value in numbers.items()
    }
    assert found["value:seen"] == 1 and "gap_to_query:seen" not in found


def test_likeness_to_the_leading_titles_equals_its_definition(tmp_path):
    random = np.random.default_rng(0)
    titles = [random.choice(list("abcdefghij"), random.integers(1, 6)).tolist() for _ in range(30)]
    docs = [{"id": n, "title": " ".join(title)} for n, title in enumerate(titles)]
    rankloom.fit(docs, None, tmp_path / "e", config={"text": {"language": "none"}}).close()
    pipeline = pipeline_of(tmp_path / "e")
    tier = pipeline.retrieve(prepared(pipeline, "a b", "nothing", "c"))
    candidates, (_, names, matrix) = tier.candidates, tier.features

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
    def search():
        with rankloom.Engine.open(shop_engine) as engine:  # An open engine has chosen its features already.
            return engine.search("red couch", explain=True).hits

    before, new = search(), Feature("new", lambda inputs: inputs.owners)
    monkeypatch.setattr(features, "FAMILIES", [lambda _: [new], *features.FAMILIES])
    assert search() == before


def test_distance_follows_the_globe():
    points = np.array([[0, 179.5], [90, 0]]), np.array([[0, -179.5], [-90, 0]])
    np.testing.assert_allclose(distance_km(*points), [6371 * math.pi / 180, 6371 * math.pi])


@pytest.fixture
def past_searches():
    table = read_table({"id": list("012"), "title": ["red shoe", "blue hat", "green sock"]})
    documents = analyze_documents(table, infer_schema(table, {}), ANALYZER)
    past = queries_of("cheap red shoe", "cheap hat", "cheap shoe")
    relevant = Ragged.from_lengths(np.array([0, 1, 0, 2]), [1, 1, 2])
    return documents.keys, PastSearches.build(
        past, [], relevant, np.ones(4, np.float32), documents, "title", 0
    )


def tally(past, votes, name, keys):
    return dict.fromkeys(range(3), 0) | {
        keys.tolist().index(key): value
        for key, value in zip(
            votes.keys.values.tolist(), votes.counts[past.tally_names.index(name)], strict=True
        )
    }


def test_past_queries_vote_by_their_likeness(past_searches):
    keys, past = past_searches
    votes = past.vote(queries_of("cheap hat"), Ragged.from_lengths(keys[:0], [0]))
    cheap, shoe, rare = (math.log(4 / (count + 0.5)) ** 2 for count in (3, 2, 1))
    with_first, with_last = (cheap**2 / (cheap + rare) / (cheap + other) for other in (rare + shoe, shoe))
    assert tally(past, votes, "votes:words", keys) == pytest.approx(
        {0: with_first + with_last, 1: 1, 2: with_last}
    )


def test_documents_vote_for_those_that_answered_the_same_queries(past_searches):
    keys, past = past_searches
    found = tally(
        past, past.vote(queries_of("unheard"), Ragged.from_lengths(keys[2:], [1])), "votes:results", keys
    )
    assert found[0] == found[2] > found[1] == 0


def test_a_word_that_no_answer_holds_is_learned_to_be_needless(past_searches):
    hashes, rates = past_searches[1].necessity
    cheap, hat, unseen = rates[
        find_hashes(hashes, search_terms(ANALYZER.analyze(["cheap hat unseen"]).tokens).values)
    ]
    assert cheap < unseen < hat


def test_a_feature_too_large_for_float32_is_missing():
    values = np.array([[3e38, -3e38], [np.inf, 1]], np.float32)
    matrix = features._assemble(values, np.arange(2), np.array([GAP, 0]), np.array([0, 2]))
    np.testing.assert_array_equal(matrix, [[0, np.nan], [np.nan, 1]])
