"""The context `recent` is kept where simulated sessions have a taste, and only there."""

import numpy as np
import polars as pl
import pytest
import shop
import tastes
from engines import store_of
from fastapi.testclient import TestClient

import rankloom
from rankloom.metrics import compare
from rankloom.server.app import create_app
from rankloom.server.options import Options
from rankloom.settings import load_settings
from rankloom.training.dataset import load_dataset
from rankloom.training.sessions import SessionStudy
from rankloom.training.splits import choose_split

QUICK = {"towers": {"dimension": 16, "epochs": 2}, "ranker": {"trees": 30, "folds": 2}}
SOFAS = [f"sofa-red-{brand}" for brand in shop.BRANDS]


def log_of(sessions, has_taste):
    return pl.DataFrame(tastes.click_log(sessions, has_taste), infer_schema_length=None)


@pytest.fixture(scope="module")
def tasteful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasteful") / "engine"
    rankloom.fit(shop.catalogue(), log_of(1500, True), folder, config=QUICK).close()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rank", "search"])
def test_a_taste_is_learned(tasteful, method):
    with rankloom.Engine.open(tasteful) as engine:

        def score(query, appeal, shown, recent):
            hits = getattr(engine, method)(query, *[shown] * (method == "rank"), context={"recent": recent})
            return tastes.true_ndcg([hit.id for hit in hits], appeal)

        last = {session: rest for session, *rest in tastes.sessions(80, True, 1)}.values()
        own, without = np.array([[score(*each[:3], recent) for recent in (each[4], [])] for each in last]).T
        assert compare(own, without).interval[0] > 0.02
        ignored = engine.rank("red sofa", SOFAS, context={"recent": ["gone"]})
        assert ignored.hits == engine.rank("red sofa", SOFAS).hits


@pytest.mark.slow
def test_the_server_fills_in_the_session(tasteful):
    with TestClient(create_app(tasteful, Options()), base_url="http://127.0.0.1:8000") as client:
        for brand in "acme", "hooli":
            for liked in f"faucet-blue-{brand}", f"skillet-green-{brand}":
                answer = client.post("/rank", json={"query": "", "hits": [liked], "session_id": brand}).json()
                client.post("/events", json={"search_id": answer["search_id"], "doc_id": liked})
            answer = client.post(
                "/rank", json={"query": "red sofa", "hits": SOFAS, "session_id": brand}
            ).json()
            assert answer["hits"][0]["id"] == f"sofa-red-{brand}"


@pytest.mark.slow
def test_without_a_taste_the_session_is_left_out(tmp_path, capsys):
    config = QUICK | {"towers": {"enabled": False}}
    with rankloom.fit(shop.catalogue(), log_of(1500, False), tmp_path / "e", config=config) as engine:
        assert "ignores the context `recent`" in engine.search("sofa", context={"recent": SOFAS}).notices[0]
    assert "with someone else's" in " ".join(capsys.readouterr().err.split())
    with store_of(tmp_path / "e") as store:
        assert store.latest().models.recent_weight is None


def test_a_visit_has_its_own_clicks_and_only_earlier_ones_as_its_session():
    settings, log = load_settings(QUICK), log_of(300, True)
    dataset = load_dataset(shop.catalogue(), log.sample(fraction=1, shuffle=True, seed=0), settings)
    assert len(dataset.searches.records) == log["query"].n_unique()  # Sessions don't split the searches.
    parts, split = choose_split(dataset.searches, settings.ranker, 0)
    visits = SessionStudy.of(dataset.searches, parts, split, 0)._visits(split.validation, 10_000)
    found = {
        (tuple(recent), frozenset(dataset.ids[doc] for doc in visits.searches.relevant.row(at)))
        for at, recent in enumerate(visits.sessions)
    }
    of_that_time = list(tastes.sessions(300, True, 0))[960:1080]
    expected = {(tuple(dict.fromkeys(recent)), frozenset(clicked)) for *_, clicked, recent in of_that_time}
    assert found == {each for each in expected if all(each)}
