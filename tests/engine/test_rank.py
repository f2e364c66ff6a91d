"""`rank`, `similar` and `embed`."""

import json
import random

import numpy as np
import pytest
import shop
from engines import pipeline_of, store_of
from fastapi.testclient import TestClient
from typer.testing import CliRunner

import rankloom
from rankloom import Engine, InputError
from rankloom.cli import app
from rankloom.search import rank
from rankloom.search.listed import ListPipeline
from rankloom.server.app import create_app
from rankloom.server.options import Options
from rankloom.settings import load_settings
from rankloom.tables import read_table
from rankloom.training.own_labels import own_labels
from rankloom.training.ranker import collect
from rankloom.training.refit import refit_engine

IDS = [doc["id"] for doc in shop.catalogue()]


def ids(hits):
    return [hit.id for hit in hits]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with rankloom.fit(shop.catalogue(), None, tmp_path_factory.mktemp("plain") / "engine") as engine:
        yield engine


@pytest.fixture(scope="module")
def trained(shop_engine):
    with Engine.open(shop_engine) as engine:
        yield engine


def test_without_a_ranker_the_order_is_the_callers(plain):
    given = ["faucet-red-acme", "new", "sofa-red-acme"]
    hits = plain.rank("sofa-red-acme", given, explain=True)
    assert ids(hits) == given and [hit.score for hit in hits] == [1, 1 / 2, 1 / 3]
    assert hits[1].fields == {} and hits[2].fields["brand"] == "acme"
    assert hits.notices == ("1 unknown id(s) kept their places: new.",)
    assert ids(plain.rank("sofa", [])) == []


def test_every_id_comes_back_and_unknown_ones_stay_in_place(trained):
    given = ["gone", *IDS[::-1][:100], "new", *IDS[::-1][100:]]
    hits = trained.rank("acme red couch", given)
    assert sorted(ids(hits)) == sorted(given) and ids(hits)[:2] == ["gone", "sofa-red-acme"]
    assert hits[101].id == "new" and (np.diff([hit.score for hit in hits]) <= 0).all()
    assert all(hit.fields["brand"] in hit.id for hit in hits if hit.id in IDS)
    page = trained.rank("acme red couch", given, k=3, offset=100, explain=True)
    assert ids(page) == ids(hits)[100:103] and [hit.explanation is None for hit in page] == [
        False,
        True,
        False,
    ]
    assert ids(trained.rank("couch", ["x", "y"])) == ["x", "y"]
    assert ids(trained.rank("", given)) == given  # It has learned nothing of category pages.
    assert sorted(ids(trained.rank("qqqq", IDS[:5]))) == sorted(IDS[:5])


@pytest.mark.parametrize(
    ("hits", "message"),
    [
        (["a", "b", {"id": " a"}], "repeats the id 'a'"),
        ([1, 1.0], "repeats the id '1'"),
        *(
            (["a", {"id": "b", "score": bad}], "hit 2.*score of 'b'")
            for bad in (np.nan, -np.inf, 10**400, "1", True)
        ),
        (range(2001), "2,001 hits; the limit is 2,000"),
        *(([bad], "hit 1.*needs an `id`") for bad in ({"score": 1}, "", None, True)),
        ([["a", 1]], "hit 1.*not list"),
        *((bad, "must be a list") for bad in ("ab", {"a": 1}, {"a"}, None)),
    ],
)
def test_bad_hits_are_refused_by_name(plain, hits, message):
    with pytest.raises(InputError, match=message):
        plain.rank("sofa", hits)


def test_usual_hits_are_read_as_any_others_are(monkeypatch):
    lists = [
        [" a", "b"],
        [{"_id": "a", "_score": -1.5}, {"id": "b ", "_id": "c", "score": 2.0}],
        [{"id": "a"}],
    ]
    quickly = list(map(rank._as_usual, lists))
    assert rank._as_usual([{"id": "a", "score": 1.0}, {"id": "b", "score": float("nan")}]) is None
    monkeypatch.setattr(rank, "_as_usual", lambda _: None)
    assert quickly == list(map(rank.read_hits, lists))


@pytest.mark.parametrize("name", ["plain", "trained"])
def test_similar_finds_near_relations_within_a_filter(request, name):
    engine = request.getfixturevalue(name)
    found = ids(engine.similar("sofa-red-acme", 5))
    assert len(found) == 5 and "sofa-red-acme" not in found and all("sofa" in each for each in found)
    found = ids(engine.similar("sofa-red-acme", 3, where="(term tags:red)", filters={"brand": ["hooli"]}))
    assert found[0] == "sofa-red-hooli" and all(each.endswith("red-hooli") for each in found)
    with pytest.raises(InputError, match="no document with the id 'gone'"):
        engine.similar("gone")


def test_embed_gives_the_vectors_that_a_search_uses(plain, trained, shop_engine):
    vectors = trained.embed(["acme red couch", "torch"])
    assert vectors.dtype == np.float32 and np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1])
    snapshot = pipeline_of(shop_engine).snapshot
    nearest = snapshot.ids(snapshot.nearest("main", vectors[1:], 10)[0].values)
    assert nearest == ids(trained.search("torch", stage="embedding"))
    assert trained.embed([]).shape == (0, vectors.shape[1])
    for engine, texts, message in (
        (plain, ["a"], "no embedding"),
        (trained, "a", "a list"),
        (trained, [1], "string"),
    ):
        with pytest.raises(InputError, match=message):
            engine.embed(texts)


def test_the_commands_agree_with_python(trained, shop_engine):
    def run(*words, **more):
        result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False, **more)
        return [hit["id"] for hit in json.loads(result.stdout)["hits"]]

    given = IDS[::20]
    answer = json.dumps({"hits": {"hits": [{"_id": each, "_score": 1.5} for each in given]}})
    assert run("rank", shop_engine, "couch", *given) == ids(trained.rank("couch", given)) != given
    assert run("rank", shop_engine, "couch", "--hits", "-", "-k", 2, input=answer) == ids(
        trained.rank("couch", given, k=2)
    )
    assert run("similar", shop_engine, IDS[0], "--filters", '{"brand": ["hooli"]}') == ids(
        trained.similar(IDS[0], filters={"brand": ["hooli"]})
    )


@pytest.mark.slow
@pytest.mark.parametrize("text", ["sofa {}", ""], ids=["searches", "category pages"])
def test_the_callers_score_is_learned_and_replayed_as_it_was_served(tmp_path, monkeypatch, text):
    """Shoppers click the hit with the highest score, which the caller puts in a random place."""
    folder, chance = tmp_path / "engine", random.Random(0)
    rankloom.fit(shop.catalogue(), None, folder).close()

    def hits():
        return [{"id": each, "score": chance.random()} for each in [*chance.sample(IDS, 5), "unknown"]]

    def best(given):
        return max(given[:-1], key=lambda hit: hit["score"])["id"]

    asked = [(text.format(number), hits()) for number in range(150)]
    with TestClient(create_app(folder, Options()), base_url="http://127.0.0.1:8000") as client:
        for query, given in asked:
            answer = client.post("/rank", json={"query": query, "hits": given}).json()
            client.post("/events", json={"search_id": answer["search_id"], "doc_id": best(given)})
    towers = {"dimension": 8, "epochs": 1}
    refit_engine(folder, None, load_settings({"towers": towers, "ranker": {"trees": 30, "folds": 2}}))
    with Engine.open(folder) as engine, store_of(folder) as store, own_labels(store) as own:
        unseen = [hits() for _ in range(30)]
        assert sum(engine.rank(text, each)[0].id == best(each) for each in unseen) >= 24
        assert engine.search("red sofa")

        models = store.latest().models
        searches = own.dataset(read_table(shop.catalogue()), models.requested, models).searches
        (replayed,) = collect(pipeline_of(folder), searches, np.arange(1))
        tiers, retrieve = [], ListPipeline.retrieve
        monkeypatch.setattr(ListPipeline, "retrieve", lambda *all: tiers.append(retrieve(*all)) or tiers[-1])
        first = json.loads(searches.labels.searches.text("caller_hits")[0])
        engine.rank(*next(each for each in asked if each[1][0]["score"] == first[0][1]))
        assert "caller_score" in replayed.names
        np.testing.assert_allclose(tiers[0].features.matrix, replayed.matrix, rtol=1e-5, atol=1e-6)
