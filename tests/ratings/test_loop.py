"""From the log to the queue, to ratings, and through a refit."""

import csv
import json
import shutil
import sys
import time

import polars as pl
import pytest
import shop
from engines import engine_and_store, store_of
from fastapi.testclient import TestClient

import rankloom
from rankloom.cli import main
from rankloom.ratings.queue import rating_queue
from rankloom.ratings.recording import current_ratings, record_ratings, used_context
from rankloom.search.models import Models
from rankloom.server.app import create_app
from rankloom.settings import Settings
from rankloom.stores.journal import LoggedSearch, context_text
from rankloom.stores.journal_tables import LOG_COLUMNS, click_log
from rankloom.tables import read_table
from rankloom.tables.schema import Field
from rankloom.training.own_labels import own_labels
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow


def log(store, query, shown, times=1, context=None):
    for _ in range(times):
        search = LoggedSearch(f"s{time.time_ns()}", time.time(), query, list(shown), list(shown.values()))
        store.journal.record_search(search._replace(context=context_text(context)))


def offered(store, limit=100, **options):
    return [(each.query, each.doc_id) for each in rating_queue(store, limit, **options)]


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rankloom", "ratings", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


def test_results_found_only_by_nn_come_first_and_frequent_ones_earlier(folder):
    a, b, c, d, e = (f"sofa-red-{brand}" for brand in shop.BRANDS)
    with store_of(folder) as store:
        assert offered(store) == []
        log(store, "rare", {a: "keyword+main", b: "main"}, times=3)
        log(store, "common", {c: "keyword", d: "main+votes", e: "main", "deleted": "main"}, times=2)
        log(store, " COMMON", {e: "main"}, times=2, context={"unused": 1})
        log(store, "nothing", {})
        in_order = [e, b, d, c, a]
        assert [doc_id for _, doc_id in offered(store)] == in_order
        assert [each.searches for each in rating_queue(store, 2)] == [4, 3]
        assert [doc_id for _, doc_id in offered(store, whole_pages=True)][-2:] == [a, b]

        record_ratings(store, [("Common", None, e, 0), ("rare", None, c, 3)])
        assert [doc_id for _, doc_id in offered(store)] == in_order[1:]
        record_ratings(store, [("Common", None, e, None)])
        assert [doc_id for _, doc_id in offered(store)] == in_order


def test_a_withdrawal_reaches_every_spelling_of_its_query(folder):
    with store_of(folder) as store:
        record_ratings(store, [(query, None, "sofa-red-acme", 3) for query in ("Sofa", "ｓｏｆａ", "couch")])
        record_ratings(store, [("sofa", None, "sofa-red-acme", None)])
        assert [each.query for each in current_ratings(store.journal)] == ["couch"]


def test_a_rating_of_0_alone_overrules_a_given_label_in_any_spelling(folder):
    with store_of(folder) as store:
        record_ratings(store, [("ＡＣＭＥ  red couch", None, "sofa-red-acme", 0)])
        with own_labels(store) as own:
            assert own.has_feedback
            dataset = own.dataset(read_table(shop.catalogue()), Settings(), store.latest().models)
    assert set(dataset.ids) - {dataset.ids[doc] for doc in dataset.searches.relevant.values} == {
        "sofa-red-acme"
    }


def test_a_nested_context_is_rated_under_its_column():
    field = Field(name="user.land", kind="category", columns=("user.land",))
    assert (
        used_context({"User": {"land": "GB"}}, Models(schema=None, settings=Settings(), context=(field,)))
        == '{"user.land":"GB"}'
    )


def test_a_context_key_without_a_name_is_left_out_of_the_log(folder):
    with store_of(folder) as store:
        log(store, "sofa", {"sofa-red-acme": "keyword"}, context={"*": 1, "^q.*$": 2, " ": 3, "land": "GB"})
        assert pl.concat(click_log(store.journal)).columns == [*LOG_COLUMNS, "*", "^q.*$_", "land"]


def test_the_queue_also_offers_what_the_filter_hid(filtered_folder, tmp_path):
    with engine_and_store(shutil.copytree(filtered_folder, tmp_path / "copy")) as (engine, store):
        shown = [hit.id for hit in engine.search("red couch")]
        log(store, "red couch", dict.fromkeys(shown, "keyword"))
        hidden = {hit.id for hit in engine.search("red couch", stage="unfiltered")} - set(shown)
        assert hidden and {each.doc_id for each in rating_queue(store, 100) if each.removed} == hidden


def test_a_sheet_goes_out_inert_and_comes_back_with_its_context(tmp_path, command):
    docs, labels = shop.branches()
    folder, sheet = tmp_path / "branches.engine", tmp_path / "sheet.csv"
    queries = ["=1+1", '@沙发, "红"', "acme sofa"]
    config = {"towers": {"enabled": False}, "ranker": {"kind": "none"}}
    rankloom.fit(docs, labels, folder, config=config).close()
    with engine_and_store(folder) as (engine, store):
        engine.add([{"id": "-2+3", "name": '=HYPERLINK("x")'}])
        for query in queries:
            log(store, query, {"-2+3": "keyword"}, context={"lat": 55.90, "lon": -3, "page": "home"})
        assert command("queue", folder, "-o", sheet)[0] == 0
        assert "already exists" in command("queue", folder, "-o", sheet)[1]
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        assert not [
            cell for row in rows for cell in row.values() if cell != "-3" and cell.startswith(tuple("=+-@"))
        ]
        assert "has no `grade` filled in" in command("import", folder, sheet)[1]

        with sheet.open("w", encoding="gbk", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | {"grade": "" if row["query"] == "acme sofa" else 2} for row in rows)
        status, said = command("import", folder, sheet, "--encoding", "gbk")
        assert status == 0 and "Recorded 2 ratings" in said and "skipped 1 row(s) with no grade" in said, said
        ratings = current_ratings(store.journal)
        assert {(each.query, each.doc_id, each.grade) for each in ratings} == {
            (query, "-2+3", 2) for query in queries[:2]
        }
        assert json.loads(ratings[0].context) == {"lat": "55.9", "lon": "-3"}
        assert offered(store) == [("acme sofa", "-2+3")]

        assert command("export", folder, "-o", tmp_path / "all.csv")[0] == 0
        assert "the engine holds 2." in command("import", folder, tmp_path / "all.csv")[1]
        with pytest.raises(ValueError, match="latitude"):
            record_ratings(store, [("acme", {"lat": 100, "lon": 0}, "-2+3", 1)])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("sofa,sofa-red-acme,4", "line 3: `grade` holds '4'"),
        ("sofa,sofa-red-acme,-1", "line 3: `grade` holds '-1'"),
        ("sofa,sofa-red-acme,good", "line 3: `grade` holds 'good'"),
        (",sofa-red-acme,1", "line 3: `query` is empty"),
    ],
)
def test_one_bad_row_imports_nothing(folder, tmp_path, command, row, message):
    (table := tmp_path / "ratings.csv").write_text(f"query,doc_id,grade\ncouch,sofa-red-acme,3\n{row}\n")
    status, said = command("import", folder, table)
    assert status == 2 and message in said
    assert "There are no ratings" in command("filter", folder)[1]


def test_the_routes(folder):
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:
        client.post("/search", json={"query": "red couch", "k": 3})
        first, *rest = client.get("/ratings/queue").json()["results"]
        good = {"query": "red couch", "doc_id": first["doc_id"], "grade": 0}
        for bad in (
            {"grade": 4},
            {"grade": True},
            {"doc_id": "gone"},
            {"query": " "},
            {"context": []},
            {"x": 1},
        ):
            assert client.post("/ratings", json=[good, good | bad]).status_code in (400, 422)
        assert client.get("/ratings").json()["ratings"] == 0
        assert client.post("/ratings", json=[]).json() == {"recorded": 0}
        assert client.post("/ratings", json=[good]).json() == {"recorded": 1}
        assert client.get("/ratings/queue").json()["results"] == rest
        assert client.get("/ratings").json()["irrelevant"] == 1
        refusal = client.post("/ratings/filter")
        assert refusal.status_code == 400 and "needs 59 distinct queries" in refusal.json()["detail"]
        assert client.delete("/ratings/filter").json() == {"removed": False}


def test_a_refit_that_learns_from_the_ratings_trains_the_filter_without_their_leak(
    folder, ratings, rater, command
):
    with engine_and_store(folder) as (engine, store):
        record_ratings(store, [(row["query"], None, row["doc_id"], 3 * row["grade"]) for row in ratings])
        status, said = command("filter", folder, "--recall-loss", "0.1")
        assert status == 0 and "on 2,000 ratings of 200 queries" in said
        old = store.latest().models.relevance
        refit_engine(folder, None)
        models = store.latest().models
        assert len(models.past_searches.query_keys) == 240 + 200
        assert models.relevance.threshold != old.threshold and models.relevance.allowed_loss == 0.1
        assert "cosine:main" in models.relevance.model.features and models.relevance.measured.queries == 200
        (precision_before, before), (precision, after) = (
            rater.measure(engine, stage) for stage in ("unfiltered", "ranked")
        )
        assert precision > precision_before + 0.1 and after >= 0.9 * before

        assert command("filter", folder, "--off") == (0, "The filter is off.")
        assert store.latest().models.relevance is None


def test_a_refit_with_no_ratings_to_train_on_turns_the_filter_off_and_says_so(
    filtered_folder, tmp_path, capsys
):
    folder = shutil.copytree(filtered_folder, tmp_path / "copy")
    refit_engine(folder, shop.pairs(), Settings(towers={"enabled": False}, ranker={"kind": "none"}))
    assert "the relevance filter is now off" in capsys.readouterr().err
    with store_of(folder) as store:
        assert store.latest().models.relevance is None
