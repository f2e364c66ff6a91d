"""Which documents are the matches of a results page."""

from dataclasses import replace

import pytest
import shop

import rankloom
from rankloom.cli.opening import any_store
from rankloom.search.close.matches import Edge, dropped_words
from rankloom.search.conditions import Conditions, read_expression
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request


def ids(hits):
    return [hit.id for hit in hits]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    chinese = ["智能手机", "手表", "洗衣机", "iPhone15手机壳"]
    docs = shop.catalogue() + [{"id": title, "title": title} for title in chinese]
    with rankloom.fit(docs, None, tmp_path_factory.mktemp("close")) as engine:
        yield engine


def test_the_matches_hold_every_word_in_any_form(plain):
    for text in "acme skillet", "acme skillets", "amce skilet", "acme skil":
        hits = plain.search(text, sort=["-price"])
        assert ids(hits) == [f"skillet-{colour}-acme" for colour in reversed(shop.COLOURS)], text
        assert (hits.total, hits.notices) == (6, ())
    assert plain.search("acme skillet").total is None
    assert set(ids(plain.search("手机", matching="close"))) == {"智能手机", "iPhone15手机壳"}
    assert plain.search("qzxv", matching="close").total == 0


def test_words_are_dropped_only_where_nothing_has_them_all(plain):
    hits = plain.search("red sofa qzxv", matching="close")
    assert hits.total == 5 and "`qzxv`" in hits.notices[0]
    hits = plain.search("acme sofa", filters={"brand": "hooli"}, facets=["brand"])
    assert hits.total == 6 and "`acme`" in hits.notices[0]
    assert {each["value"]: each["count"] for each in hits.facets["brand"]["values"]} == {
        "acme": 6,
        "hooli": 6,
    }


def test_the_notice_is_true_of_a_match_that_the_filters_allow(tmp_path):
    products = [("Red chair", "acme"), ("Blue sofa", "hooli"), *[("Lamp", "acme")] * 10]
    docs = [{"id": f"n{at}", "title": title, "brand": brand} for at, (title, brand) in enumerate(products)]
    with rankloom.fit(docs, None, tmp_path / "e") as engine:
        for brand, found, dropped in ("acme", "n0", "sofa"), ("hooli", "n1", "red"):
            hits = engine.search("red sofa", filters={"brand": brand})
            assert ids(hits) == [found] and hits.notices[0].endswith(f"dropped: `{dropped}`.")


def test_dropped_characters_are_named_together(plain):
    assert plain.search("红色洗衣机", matching="close").notices[0].endswith("dropped: `红色`.")


def test_the_pages_hold_exactly_the_total(plain):
    pages = [plain.search("guarantee", 70, offset=offset, matching="close") for offset in range(0, 350, 70)]
    assert {page.total for page in pages} == {240}
    assert sorted(each for page in pages for each in ids(page)) == sorted(
        doc["id"] for doc in shop.catalogue()
    )
    scores = [hit.score for page in pages for hit in page]
    assert scores == sorted(scores, reverse=True)


def test_a_code_matches_its_document_alone(plain):
    assert ids(plain.search("sofa-red-acme", matching="close")) == ["sofa-red-acme"]


def test_a_word_learned_from_labels_has_an_edge(shop_engine):
    with rankloom.Engine.open(shop_engine) as engine:
        hits = engine.search("couch", 100, sort=["price"])
        assert sorted(ids(hits)) == sorted(engine.match("(term title:sofa)"))
        assert ids(engine.search("acme red couch", sort=["price"])) == ["sofa-red-acme"]


def test_under_a_learned_margin_the_notice_is_true_of_the_best_match(tmp_path):
    titles = ["The Lord of the Rings"] * 15 + ["Some notes with teh slip in them"] + ["Film"] * 24
    docs = [{"id": f"n{at}", "title": title} for at, title in enumerate(titles)]
    rankloom.fit(docs, None, tmp_path / "e").close()
    with any_store(tmp_path / "e") as store:
        latest = Pipeline.latest(store)
        anything, notes = {}, {None: read_expression("(term title:notes)", latest.models)}
        for margin, where, expected in (
            (None, anything, ["lord", "of", "rings"]),
            (0.5, anything, ["teh"]),
            (0.5, notes, ["lord", "of", "rings"]),
        ):
            conditions = Conditions(where, {})
            pipeline = replace(latest, models=replace(latest.models, close_margin=margin))
            queries = pipeline.prepare(latest.models.read_queries(["lord of teh rings"], None))
            edge = Edge(pipeline, pipeline.ranked(queries, Request()))
            assert dropped_words(edge.cut(conditions), queries, conditions) == expected
