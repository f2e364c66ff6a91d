"""An experiment as searchers and its owner meet it over HTTP."""

import csv
import io
import shutil

import numpy as np
import pytest
import shop

import rankloom


def shop_around(client, users):
    """Simulated shoppers look at position p with chance 1/p, and click the one product that they want."""
    random, pairs = np.random.default_rng(0), shop.pairs()
    for user, at in enumerate(random.integers(len(pairs), size=users)):
        page = client.post(
            "/search", json={"query": pairs[at]["query"], "user_id": user, "fields": []}
        ).json()
        for position, hit in enumerate(page["hits"], 1):
            if random.random() < (1 if hit["id"] == pairs[at]["doc_id"] else 0.03) / position:
                client.post("/events", json={"search_id": page["search_id"], "doc_id": hit["id"]})
    return client.get("/experiments").json()["experiments"][0]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "better"), [("interleave", "b"), ("interleave", "a"), ("split", "b")])
def test_searchers_pick_the_better_engine(serve, keyword_engine, shop_engine, tmp_path, method, better):
    a, b = (keyword_engine, shop_engine) if better == "b" else (shop_engine, keyword_engine)
    client = serve(shutil.copytree(a, tmp_path / "live"))
    assert client.post("/experiments", json={"method": method, "engine": str(b)}).status_code == 200
    result = shop_around(client, 100)
    assert result["winner"] == better and (result["interval"][0] > 0) == (better == "b")
    assert result["a"]["searches"] + result["b"]["searches"] == (100 if method == "split" else 200)
    assert result["a"]["p99_ms"] >= result["a"]["p50_ms"] > 0
    client.post("/experiments/stop")
    client.delete("/logs?older_than_days=0")
    assert client.get("/experiments").json()["experiments"][0]["interval"] == pytest.approx(
        result["interval"]
    )


def test_a_searcher_gets_the_same_interleaving_on_every_page(client, shop_engine):
    client.post("/experiments", json={"engine": str(shop_engine)})

    def page(**span):
        body = {"query": "acme red couch", "session_id": "s", **span}
        return [hit["id"] for hit in client.post("/search", json=body).json()["hits"]]

    assert page(k=12) == page(k=5) + page(k=7, offset=5)
    rows = list(csv.DictReader(io.StringIO(client.get("/logs").text)))
    assert [row["variant"] for row in rows[:12]] == [row["variant"] for row in rows[12:]]
    assert {"a", "b"} <= {row["variant"] for row in rows}


def test_a_filter_that_only_a_understands_is_answered_by_a(client, tmp_path):
    docs = [{"id": doc["id"], "title": doc["title"]} for doc in shop.catalogue()]
    rankloom.fit(docs, None, tmp_path / "titles").close()
    client.post("/experiments", json={"engine": str(tmp_path / "titles")})
    assert client.post("/search", json={"query": "sofa", "where": "(term brand:acme)"}).json()["hits"]
    assert client.post("/experiments/stop").json()["searches"] == 0


def test_a_step_that_names_an_experiment_acts_on_no_other(client):
    old = client.post("/experiments", json={}).json()["id"]
    assert client.post("/experiments/promote", json={"id": old}).json()["status"] == "promoted"
    new = client.post("/experiments", json={}).json()["id"]
    for step in "stop", "promote", "rollback":
        refusal = client.post(f"/experiments/{step}", json={"id": old})
        assert refusal.status_code == 400 and new in refusal.json()["detail"]
    assert client.post("/experiments/promote").json()["id"] == new
    assert client.post("/experiments/rollback", json={"id": old}).status_code == 400
    assert client.post("/experiments/rollback", json={"id": new}).json()["status"] == "rolled back"


def test_an_experiment_that_could_get_no_data_is_refused(serve, folder):
    client = serve(folder, logging=False)
    refusal = client.post("/experiments", json={})
    assert refusal.status_code == 409 and "--no-log" in refusal.json()["detail"]
    assert client.get("/experiments").json()["experiments"] == []


def test_workers_give_raters_different_results(serve, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    workers = {"one": serve(folder), "other": serve(folder)}
    workers["one"].post("/search", json={"query": "sofa", "k": 5})
    one, other = (
        {
            each["doc_id"]
            for each in worker.post("/console-api/queue", json={"rater": rater, "limit": 3}).json()["results"]
        }
        for rater, worker in workers.items()
    )
    assert (len(one), len(other), len(one | other)) == (3, 2, 5)


def test_the_command_takes_an_id_and_warns_that_a_start_ends_the_rollback(client, folder, capsys, caplog):
    from rankloom.cli import experiment

    promoted = client.post("/experiments", json={}).json()["id"]
    with pytest.raises(rankloom.InputError, match="is not running"):
        experiment.promote(folder, "other")
    experiment.promote(folder, promoted)
    assert "purchases" in capsys.readouterr().out and "rolled back" not in caplog.text
    experiment.start(folder)
    assert "can no longer be rolled back" in caplog.text
