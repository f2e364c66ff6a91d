"""What no model can override, and when a search rightly finds nothing."""

import shutil

import numpy as np
import pytest
import shop
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import rankloom
from rankloom._arrays import Ragged
from rankloom.cli import app
from rankloom.search import stages
from rankloom.search.sources import exact
from rankloom.search.stages.exact_first import exact_first
from rankloom.search.stages.stage import Stage
from rankloom.server.app import create_app

pytestmark = pytest.mark.slow


def ids(engine, text, **options):
    return [hit.id for hit in engine.search(text, **options)]


@pytest.fixture
def engine(shop_engine, tmp_path):
    with rankloom.Engine.open(shutil.copytree(shop_engine, tmp_path / "engine")) as engine:
        yield engine


@pytest.mark.parametrize("step", [1, -1])
def test_an_id_a_code_or_a_whole_title_is_first_without_labels(tmp_path, step):
    docs = [
        {"id": "AP", "title": "Apron", "barcode": "4006381333931", "about": "AP-1 AP-2 AP-1 AP-2"},
        {"id": "AP-1", "title": "Apron plum", "barcode": "4006381333948", "about": "Cotton, with a pocket"},
        {"id": "AP1", "title": "Apron sage", "barcode": "4006381333955", "about": "Not 4006381333948"},
        {"id": "m", "title": "Moka", "about": "A pot that makes strong coffee on any stove, for six cups"},
        {"id": "f", "title": "Moka filter", "about": "Moka filter for Moka"},
        {"id": "1917", "title": "Up!"},
        {"id": "51", "title": "1917"},
        {"id": "u", "title": "Up"},
        {"id": "s", "title": "Speaker 5.1"},
    ]
    firsts = {
        "AP-1": "AP-1",
        "AP1": "AP1",
        "ap": "AP",
        "400-6381-333948": "AP-1",
        "moka": "m",
        "MOKAFILTER": "f",
    }
    firsts |= {"up": "u", "up!": "1917", "1917": "51", "51": "51", "5.1": "s"}
    with rankloom.fit(docs[::step], None, tmp_path) as engine:
        assert {text: ids(engine, text)[0] for text in firsts} == firsts
        assert ids(engine, "1917") == ["51", "1917"]
        assert "m" not in ids(engine, "moka", where="(not (term id:m))")
        explained = [
            engine.search(text, explain=True)[0].explanation["exact"]
            for text in ("ap1", "moka", "4006381333931")
        ]
        assert explained == ["id", "title", "code"]


class Contrary(Stage):
    """The worst that a ranker and a filter could do."""

    name, removes = "contrary", True

    def apply(self, tier):
        is_exact = tier.candidates.scores[exact.EXACT] > 0
        tier.scores = tier.scores - 1000 * is_exact
        tier.keep(~is_exact)


def test_no_ranker_or_filter_overrides_them(engine, monkeypatch):
    monkeypatch.setattr(stages, "STAGES", [*stages.STAGES[:-1], Contrary, stages.STAGES[-1]])
    engine.add([{"id": "ZX-81", "title": "Couch"}])
    assert ids(engine, "zx81")[0] == ids(engine, "couch")[0] == "ZX-81"
    for doc in shop.catalogue()[::17]:
        assert ids(engine, doc["id"])[0] == ids(engine, doc["title"].lower())[0] == doc["id"]
    pages = [each for offset in range(0, 30, 3) for each in ids(engine, "couch", k=3, offset=offset)]
    assert pages == ids(engine, "couch", k=30)


def test_the_labels_of_that_very_query_may_choose_another_than_the_title(tmp_path, monkeypatch):
    toys = [{"id": "toy", "title": "Torch"}, {"id": "doll", "title": "Buggy"}]
    labels = [
        {"query": "torch", "doc_id": doc["id"]} for doc in shop.catalogue() if "flashlight" in doc["id"]
    ]
    with rankloom.fit(shop.catalogue() + toys, shop.pairs() + labels, tmp_path, config=shop.QUICK) as engine:
        monkeypatch.setattr(stages, "STAGES", [*stages.STAGES[:-1], Contrary, stages.STAGES[-1]])
        assert "toy" not in ids(engine, "torch")
        assert ids(engine, "buggy")[0] == "doll"
        engine.add([{"id": "film", "title": "Torch"}])  # The labels never had this one to choose.
        assert ids(engine, "torch")[0] == "film"


@given(
    st.lists(
        st.lists(st.tuples(st.integers(-3, 3), st.integers(0, exact.VERY_ID)), max_size=6),
        min_size=1,
        max_size=3,
    )
)
def test_raising_exact_matches_equals_its_definition(searches):
    scores, kinds = np.array([each for search in searches for each in search], float).reshape(-1, 2).T
    docs = Ragged.from_lengths(np.arange(len(scores)), list(map(len, searches)))
    order = docs.best(exact_first(docs, scores, kinds))
    for row in range(docs.rows):
        by_score = sorted(docs.row(row), key=lambda at: -scores[at])
        named = sorted((at for at in by_score if kinds[at] > exact.OVERRULED), key=lambda at: -kinds[at])
        titles = [at for at in named if kinds[at] in (exact.SAME_WORDS, exact.SAME_TITLE)]
        first = [at for at in named if at not in titles[1:]]
        assert order.row(row).tolist() == first + [at for at in by_score if at not in first]


@pytest.mark.parametrize("text", ["xqzvbnm", "asdfgh jkl", "piano", "钢琴", "🎹", "90210", ""])
def test_a_query_with_no_footing_finds_nothing(engine, text):
    assert ids(engine, text) == []


def test_the_report_counts_the_searches_that_find_nothing(engine, tmp_path):
    wanted = ids(engine, "trainers")[0]
    for queries, expected in (["trainers"], False), (["trainers", "xqzvbnm"], True):
        (labels := tmp_path / "labels.csv").write_text(
            "query,doc_id,grade\n" + "".join(f"{query},{wanted},1\n" for query in queries)
        )
        said = CliRunner().invoke(app, ["evaluate", str(tmp_path / "engine"), str(labels)]).stdout
        assert "Ranked" in said
        assert ("finds nothing for 1 of the 2 searches" in said) == ("finds nothing" in said) == expected


@pytest.mark.parametrize("text", ["trainers", "trainrs", "tarainers", "train"])
def test_a_learned_synonym_works_however_it_is_typed(engine, text):
    assert [each.partition("-")[0] for each in ids(engine, text, k=5)] == ["sneaker"] * 5


def test_a_word_is_not_respelt_where_clicks_say_that_it_is_meant(tmp_path):
    docs = [*shop.catalogue(), {"id": "boat", "title": "Boat trailers"}]
    typos = [{"query": f"{brand} sweatter", "doc_id": f"sweater-red-{brand}"} for brand in shop.BRANDS]
    with rankloom.fit(docs, shop.pairs() + typos, tmp_path, config=shop.QUICK) as engine:
        hits = engine.search("red trainers", 5)
        assert hits.corrected is None and {hit.id.rpartition("-")[0] for hit in hits} == {"sneaker-red"}
        assert "boat" not in [hit.id for hit in engine.search("red trainers", 100, stage="keyword")]
        assert engine.search("blue sweatter").corrected == "blue sweater"
        assert engine.search("red cuoch").corrected == "red couch"
        assert [hit.id for hit in engine.search("cuoch")] == [hit.id for hit in engine.search("couch")]


def test_a_source_that_validation_did_better_without_proposes_nothing(tmp_path):
    labels = [{"query": doc["title"] + " please", "doc_id": doc["id"]} for doc in shop.catalogue()]
    config = {"towers": {"dimension": 4, "epochs": 1}, "ranker": {"kind": "none", "folds": 2}}
    with rankloom.fit(shop.catalogue(), labels, tmp_path, config=config) as engine:
        hits = engine.search("sofa", 100, explain=True)
    assert len(hits) == 30 and {source for hit in hits for source in hit.explanation["retrieved_by"]} == {
        "keyword"
    }


def test_the_server_corrects_completes_and_logs_what_found_nothing(shop_engine, tmp_path):
    with TestClient(
        create_app(shutil.copytree(shop_engine, tmp_path / "e")), base_url="http://127.0.0.1"
    ) as client:
        assert client.post("/search", json={"query": "red skilet"}).json()["corrected"] == "red skillet"
        assert (
            client.post("/search", json={"query": "red sk", "prefix": True})
            .json()["hits"][0]["id"]
            .startswith("skillet-red")
        )
        assert client.post("/search", json={"query": "xqzvbnm"}).json()["hits"] == []
        assert ",xqzvbnm,,," in client.get("/logs").text
