"""Results pages over HTTP: updates, and what the log and an experiment make of sorted and grouped pages."""

import csv
import io

import pytest
import shop
from engines import store_of

import rankloom
from rankloom import Hit, Hits
from rankloom.labels.reading import read_labels
from rankloom.server import service
from rankloom.settings import Settings
from rankloom.training.own_labels import own_labels

UNRANKED = {"sorted": {"query": "sofa", "sort": ["-price"]}, "browsed": {"query": " ", "matching": "close"}}


def search(client, **body):
    response = client.post("/search", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def click(client, page, place=0):
    event = {"search_id": page["search_id"], "doc_id": page["hits"][place]["id"]}
    assert client.post("/events", json=event).json()["recorded"] == 1


def exported(client):
    return list(csv.DictReader(io.StringIO(client.get("/logs").content.decode("utf-8-sig"))))


def answering(monkeypatch, pages):
    """Each variant gives the next of `pages`."""
    monkeypatch.setattr(service.random, "sample", lambda names, count: names)
    waiting = iter(pages)
    monkeypatch.setattr(service, "answer", lambda reader, request: next(waiting))


def page_of(*ids, **more):
    """The first letter of an id is its group."""
    hits = tuple(Hit(each, 1, {}, highlights={"title": [{"text": each, "match": True}]}) for each in ids)
    sources, groups = (("keyword",),) * len(ids), tuple(ord(each[0]) for each in ids)
    return Hits(hits, "", _sources=sources, _groups=groups, **{"total": len(ids)} | more)


def test_patch_changes_some_fields_of_all_documents_or_none(client):
    before = client.get("/documents/sofa-red-acme").json()["fields"]
    change = {"id": "sofa-red-acme", "price": 49, "brand": None}
    refused = client.patch("/documents", json=[change, {"id": "nobody", "price": 1}])
    assert refused.status_code == 400 and "row 2" in refused.json()["detail"]
    assert client.patch("/documents", json="pyproject.toml").status_code == 400
    assert client.get("/documents/sofa-red-acme").json()["fields"] == before
    assert client.patch("/documents", json=[change]).json() == {"updated": 1}
    del before["brand"]
    assert client.get("/documents/sofa-red-acme").json()["fields"] == before | {"price": 49}


@pytest.mark.parametrize("source", UNRANKED)
def test_an_unranked_page_is_logged_but_not_explored_tried_rated_or_learned_from(
    serve, folder, source, monkeypatch
):
    client, ids = serve(folder, explore=1), [doc["id"] for doc in shop.catalogue()[:5]]
    client.post("/experiments", json={})
    answering(monkeypatch, [page_of(*ids)] * 10)
    for user in range(10):
        page = search(client, **UNRANKED[source], user_id=user)
        assert [hit["id"] for hit in page["hits"]] == ids
        click(client, page)
    rows = exported(client)
    assert {(row["source"], row["experiment"], row["variant"]) for row in rows} == {(source, "", "")}
    assert sum(row["clicked"] == "1" for row in rows) == 10
    assert client.get("/experiments").json()["experiments"][0]["searches"] == 0
    assert "sneaker" not in client.get("/ratings/queue").text
    with store_of(folder) as store, own_labels(store) as own:
        assert not own.has_feedback


def test_an_export_teaches_the_same_with_and_without_unranked_pages():
    ids, ranked = (
        [doc["id"] for doc in shop.catalogue()],
        [row | {"source": "keyword"} for row in shop.click_log()],
    )
    others = [
        row | {"search_id": f"x{at // 3}", "session_id": None, "clicked": row["position"] == 3} | page
        for page in ({"source": "sorted"}, {"source": "browsed", "query": ""})
        for at, row in enumerate(ranked)
    ]
    plain, mixed = (read_labels(rows, ids, Settings()) for rows in (ranked, ranked + others))
    assert mixed.rows == plain.rows
    assert mixed.labels.grades.tolist() == plain.labels.grades.tolist()
    assert repr(mixed.labels.history.tally.examination) == repr(plain.labels.history.tally.examination)


def test_filters_are_logged_with_where_as_one_expression(client, folder):
    filters = {"price": {"lt": 12}, "brand": ["acme", "globex"]}
    for each in filters, dict(reversed(filters.items())):
        search(client, query="sofa", where="(term tags:sofa)", filters=each)
    (logged,) = {row["where"] for row in exported(client)}
    with rankloom.Engine.open(folder) as engine:
        assert engine.match(logged) == ["sofa-red-acme", "sofa-red-globex"]


def test_a_mixed_page_shows_a_product_once_and_keeps_its_counts(serve, folder, monkeypatch):
    client = serve(folder, explore=1)
    client.post("/experiments", json={})
    counts = {"facets": {"brand": {"values": [], "more": False}}, "corrected": "sofa"}
    answering(monkeypatch, [page_of("p1", "q1", "r1", **counts), page_of("r2", "p2", "q2", **counts)])
    page = search(client, query="sfoa", group="brand")
    assert sorted(hit["id"][0] for hit in page["hits"]) == ["p", "q", "r"]
    assert all(hit["highlights"]["title"][0]["text"] == hit["id"] for hit in page["hits"])
    assert page.items() >= (counts | {"total": 3}).items()
    assert {row["variant"] for row in exported(client)} >= {"a", "b"}


def test_variants_that_match_different_documents_are_not_mixed(client, monkeypatch):
    client.post("/experiments", json={})
    answering(monkeypatch, [page_of("p", "q", "r"), page_of("x", "p")])
    page = search(client, query="sofa", matching="close", offset=1)
    assert ([hit["id"] for hit in page["hits"]], page["total"]) == (["q", "r"], 3)
    assert {row["experiment"] for row in exported(client)} == {""}
