"""Carts, purchases and receipts."""

import shutil
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from rankloom import InputError
from rankloom.server import receipts
from rankloom.stores.folder.journal import JOURNAL, JournalFile
from rankloom.stores.journal import Click, LoggedSearch


def logged(folder):
    with closing(JournalFile(folder)) as journal:
        return [row for frame in journal.searches() for row in frame.to_dicts()]


def test_a_purchase_counts_once_and_as_a_click(client, folder):
    answer = client.post("/search", json={"query": "red sofa"}).json()
    first, second = (hit["id"] for hit in answer["hits"][:2])
    bought = {"search_id": answer["search_id"], "doc_id": first, "kind": "purchase"}
    carted = {"search_id": answer["search_id"], "doc_id": second, "type": "cart"}
    assert client.post("/events", json=[bought, bought, carted]).json() == {"recorded": 2, "duplicates": 1}
    assert client.post("/events", json=bought).json() == {"recorded": 0, "duplicates": 1}
    for wrong in {"kind": "refund"}, {"type": "cart"}:
        assert client.post("/events", json=bought | wrong).status_code == 422
    (row,) = logged(folder)
    assert (set(row["clicks"]), row["carts"], row["purchases"]) == ({first, second}, [second], [first])


def test_a_format_1_log_takes_purchases(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "saved/v1/engine" / JOURNAL, tmp_path)
    old = logged(tmp_path)[0]
    assert old["carts"] == old["purchases"] == []
    with closing(JournalFile(tmp_path)) as journal:
        assert journal.record_clicks([Click(old["search_id"], old["doc_ids"][0], 1, "purchase")]) == 1
        journal.record_search(LoggedSearch("new", 1, "q", ["a"], ["keyword"], recent='["b"]'))
        frame = pl.concat(journal.searches())
    assert frame["purchases"][0].to_list() == old["doc_ids"][:1] and frame["recent"][-1] == '["b"]'


def test_an_export_holds_carts_and_purchases(client):
    answer = client.post("/search", json={"query": "red sofa", "k": 3}).json()
    for hit, kind in zip(answer["hits"], ["cart", "purchase"], strict=False):
        client.post("/events", json={"search_id": answer["search_id"], "doc_id": hit["id"], "kind": kind})
    rows = pl.read_csv(client.get("/logs").content).select("clicked", "carted", "purchased").rows()
    assert rows == [(1, 1, 0), (1, 0, 1), (0, 0, 0)]


def ranked(client, ids, click=None, **more):
    answer = client.post("/rank", json={"query": "sofa", "hits": ids, **more}).json()
    if click:
        assert client.post("/events", json={"search_id": answer["search_id"], "doc_id": click}).is_success
    return answer


def test_a_receipt_logs_all_that_the_search_would_have(client, folder):
    ranked(client, ["a"], "a", session_id="s")
    body = {"session_id": "s", "user_id": "u", "context": {"land": "英"}, "k": 1}
    hits = [{"id": "b", "score": 1.5}, "c"]
    later = ranked(client, hits, log="later", **body)
    assert "receipt" not in ranked(client, hits, **body) and len(logged(folder)) == 2
    event = {"search_id": later["search_id"], "doc_id": None, "receipt": later["receipt"]}
    assert client.post("/events", json=event).json() == {"recorded": 0, "duplicates": 0}
    _, at_once, from_receipt = logged(folder)
    differing = {name for name, value in at_once.items() if from_receipt[name] != value}
    assert differing == {"search_id", "time", "milliseconds"}
    assert (at_once["recent"], at_once["caller_hits"]) == ('["a"]', '[["b",1.5],["c",null]]')
    bought = event | {"doc_id": "b", "kind": "purchase"}
    assert client.post("/events", json=[bought, bought]).json() == {"recorded": 1, "duplicates": 1}
    assert len(logged(folder)) == 3


def test_a_bad_receipt_logs_nothing(client, folder, monkeypatch):
    one, other = (client.post("/search", json={"query": "sofa", "log": "later"}).json() for _ in range(2))
    event = {"search_id": one["search_id"], "doc_id": one["hits"][0]["id"], "receipt": one["receipt"]}
    changes = [{"receipt": each} for each in ("x", "é.é", one["receipt"][1:], other["receipt"], None)]
    statuses = [client.post("/events", json=event | each).status_code for each in [*changes, {"doc_id": "x"}]]
    assert statuses == [400, 400, 400, 404, 404, 400]
    with pytest.raises(InputError, match="not from this server"):
        receipts.search_in(one["receipt"], "another key")
    with monkeypatch.context() as patch:
        patch.setattr(receipts, "_VALID_SECONDS", -1)
        assert "more than a day old" in client.post("/events", json=event).json()["detail"]
    assert logged(folder) == []
    assert client.post("/events", json=event).json()["recorded"] == 1


def test_the_session_is_logged_as_it_was_and_goes_with_its_user(client, folder):
    early = ranked(client, ["before", "late"], "before", session_id="s")
    ranked(client, ["private"], "private", session_id="s", user_id="ann")
    ranked(client, ["x"], session_id="s", user_id="ann")
    ranked(client, ["x"], session_id="s", user_id="bo")
    ranked(client, ["x"], session_id="other", context={"recent": ["own", 7]})
    client.post("/events", json={"search_id": early["search_id"], "doc_id": "late"})
    recent = [None, '["before"]', '["private","before"]', '["before"]', '["own","7"]']
    assert [(row["recent"], row["context"]) for row in logged(folder)] == [(each, None) for each in recent]
    assert client.delete("/logs?user_id=ann").json() == {"deleted": 3}
    ranked(client, ["x"], session_id="s", user_id="ann")
    assert logged(folder)[-1]["recent"] is None and "private" not in client.get("/logs").text


def test_rank_is_explored_and_logged_with_or_without_a_text(serve, folder):
    client = serve(folder, explore=1)
    pages = [ranked(client, ["a", "b", "c"], query="", k=2)["hits"] for _ in range(30)]
    shown = [[hit["id"] for hit in hits] for hits in pages]
    assert set(map(tuple, shown)) == {("a", "b"), ("b", "a")}
    assert [(row["doc_ids"], row["sources"]) for row in logged(folder)] == [
        (each, ["caller"] * 2) for each in shown
    ]
    assert "repeats the id 'a'" in ranked(client, ["a", "a"])["detail"]


def test_similar_is_served_and_not_logged(client, folder):
    hits = client.post("/similar", json={"id": "sofa-red-acme", "k": 1, "where": "(term brand:hooli)"}).json()
    assert [hit["id"] for hit in hits["hits"]] == ["sofa-red-hooli"] and logged(folder) == []
    assert client.post("/similar", json={"id": "gone"}).status_code == 404
