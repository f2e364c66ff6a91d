"""Searches and clicks: logging, export, erasure, and learning from them."""

import csv
import io
import math
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing

import polars as pl
import pytest
import shop
from engines import engine_and_store, store_of
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom.cli import app
from rankloom.labels.reading import read_labels
from rankloom.settings import Settings, load_settings
from rankloom.stores.folder import journal as journal_file
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.journal import JOURNAL, JournalFile
from rankloom.stores.journal import Click, LoggedSearch, Rating, context_text, frequent_searches
from rankloom.stores.journal_tables import click_log, write_table
from rankloom.tables import canonical, read_table
from rankloom.training.own_labels import own_labels
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow

NO_TOWERS = {"towers": {"enabled": False}, "ranker": shop.QUICK["ranker"]}


def search(client, query, **more):
    answer = client.post("/search", json={"query": query, **more}).json()
    return answer["search_id"], [hit["id"] for hit in answer["hits"]]


def click(client, search_id, doc_id):
    return client.post("/events", json={"search_id": search_id, "doc_id": doc_id})


def exported(client):
    return list(csv.DictReader(io.StringIO(client.get("/logs").content.decode("utf-8-sig"), newline="")))


def log_clicks(folder, pairs, context=lambda number: None):
    """As if each pair's document had been shown alone, and clicked."""
    with closing(JournalFile(folder)) as journal:
        for number, pair in enumerate(pairs):
            shown = [pair["doc_id"]], ["keyword"], 0, context_text(context(number))
            journal.record_search(LoggedSearch(f"s{number}", number, pair["query"], *shown))
            journal.record_clicks([Click(f"s{number}", pair["doc_id"], number)])


def test_the_log_holds_what_was_shown_and_each_click_once(client):
    search_id, ids = search(client, "red sofa", k=3, offset=2, user_id=7, context={"Country": "GB"})
    event = {"search_id": search_id, "doc_id": ids[1], "position": 4}
    assert client.post("/events", json=[event, event]).json() == {"recorded": 1, "duplicates": 1}
    assert client.post("/events", json=event).json() == {"recorded": 0, "duplicates": 1}
    search(client, "typing", log=False)
    search(client, "qqqq", session_id="s")
    columns = "query", "doc_id", "position", "clicked", "source", "user_id", "session_id", "country"
    assert [[row[name] for name in columns] for row in exported(client)] == [
        ["red sofa", ids[0], "3", "0", "keyword", "7", "", "GB"],
        ["red sofa", ids[1], "4", "1", "keyword", "7", "", "GB"],
        ["red sofa", ids[2], "5", "0", "keyword", "7", "", "GB"],
        ["qqqq", "", "", "0", "", "", "s", ""],
    ]


def test_one_bad_event_records_none(client):
    search_id, ids = search(client, "red sofa", k=1)
    events = [{"search_id": search_id, "doc_id": each} for each in (ids[0], "faucet-blue-acme")]
    response = client.post("/events", json=events)
    assert response.status_code == 400 and "event 2" in response.json()["detail"]
    assert [row["clicked"] for row in exported(client)] == ["0"]


def test_logging_can_be_switched_off(serve, folder):
    client = serve(folder, logging=False)
    search_id, ids = search(client, "red sofa")
    assert click(client, search_id, ids[0]).status_code == 409
    assert exported(client) == [] and not (folder / JOURNAL).exists()


def test_a_search_is_answered_even_if_it_cannot_be_logged(client, monkeypatch):
    def full(*_):
        raise OSError(28, "database or disk is full")

    monkeypatch.setattr(JournalFile, "record_search", full)
    answer = client.post("/search", json={"query": "sofa"}).json()
    assert len(answer["hits"]) == 10 and answer["notices"] == ["this search could not be logged."]
    assert "rankloom_log_failures_total 1.0" in client.get("/metrics").text


def test_exploration_moves_the_first_hit_and_logs_where_it_went(serve, folder):
    client = serve(folder, explore=1)
    _, plain = search(client, "red sofa", k=3, log=False)
    pages = [search(client, "red sofa", k=3)[1] for _ in range(60)]
    assert set(map(tuple, pages)) == {
        tuple(plain[at] for at in order) for order in ((0, 1, 2), (1, 0, 2), (2, 1, 0))
    }
    assert [row["doc_id"] for row in exported(client)] == [each for page in pages for each in page]


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_an_export_is_inert_in_a_spreadsheet_and_reads_back_unchanged(client, folder, tmp_path, name):
    queries = [
        "=1+1 sofa",
        "+sofa",
        "-sofa",
        "@sofa",
        "'=sofa",
        "'sofa",
        'a, "b"\nsofa',
        "沙发 sofa",
        "\t=sofa",
    ]
    client.post("/documents", json=[{"id": "=cmd", "title": "sofa sofa"}])
    for query in queries:
        search_id, ids = search(client, query, k=1, user_id="=me", context={"=key": "@value", "lon": -1.5})
        assert ids == ["=cmd"] and click(client, search_id, "=cmd").status_code == 200
    rows = exported(client)
    cells = [cell for row in rows for cell in (*row, *row.values())]
    assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} == {"-1.5"}
    with closing(JournalFile(folder)) as journal:
        assert write_table(click_log(journal), tmp_path / name) == len(queries)
    labels = read_labels(tmp_path / name, ["=cmd"], Settings()).labels
    assert sorted(labels.searches.text("query")) == sorted(query.strip() for query in queries)
    assert labels.answerable.all()


def test_pruning_erases_by_user_and_by_age(client, folder):
    for user in ("erase-me", "keep-me"):
        search_id, ids = search(client, f"sofa of {user}", k=1, user_id=user)
        click(client, search_id, ids[0])
    with closing(JournalFile(folder)) as journal:
        journal.record_search(LoggedSearch("old", time.time() - 40 * 86_400, "ancient", [], []))
    assert "ancient" not in client.get("/logs?days=30").text
    for refused in ("", "?older_than_days=-1", "?older_than_days=nan", "?older_than_days=0&user=erase-me"):
        assert client.delete(f"/logs{refused}").status_code == 400
    assert client.delete("/logs?user_id=").json() == {"deleted": 0}
    assert client.delete("/logs?user_id=keep-me&older_than_days=30").json() == {"deleted": 0}
    assert client.delete("/logs?older_than_days=30").json() == {"deleted": 1}
    assert client.delete("/logs?user_id=erase-me").json() == {"deleted": 1}
    assert [(row["user_id"], row["clicked"]) for row in exported(client)] == [("keep-me", "1")]
    # Read by another process, since closing the file in this one would drop SQLite's locks.
    stored = subprocess.run(["cat", *folder.glob(f"{JOURNAL}*")], capture_output=True).stdout
    assert b"keep-me" in stored and b"erase-me" not in stored


def test_a_journal_is_read_and_pruned_across_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_file, "_FRAME_SEARCHES", 4)
    monkeypatch.setattr(journal_file, "_PRUNED_AT_ONCE", 2)
    with closing(JournalFile(tmp_path)) as journal:

        def times(**options):
            return pl.concat(journal.searches(**options))["time"].to_list()

        for number in range(15):
            journal.record_search(
                LoggedSearch(f"s{number}", number, f"q{number % 4}", [], [], user_id=str(number % 3))
            )
        assert times() == times(newest_first=True)[::-1] == list(range(15))
        assert dict(frequent_searches(journal)["query", "count"].rows()) == Counter(
            f"q{n % 4}" for n in range(15)
        )
        assert journal.prune(user_id="1") == 5
        assert times(since=5) == [5, 6, 8, 9, 11, 12, 14]


def test_a_newer_or_damaged_journal_is_named(serve, folder):
    with closing(sqlite3.connect(folder / JOURNAL)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format version 99"):
        serve(folder)
    (folder / JOURNAL).write_bytes(b"rubbish" * 1000)
    with pytest.raises(InputError, match=r"journal\.db is damaged"):
        serve(folder)


def test_backup_and_overwrite_keep_the_log(serve, client, folder, tmp_path):
    search_id, ids = search(client, "red sofa")
    click(client, search_id, ids[0])
    before = exported(client)
    back_up(folder, tmp_path / "copy")
    rankloom.fit(shop.catalogue()[:50], None, folder, overwrite=True).close()
    assert client.get("/health").json()["documents"] == 50
    assert exported(serve(tmp_path / "copy")) == exported(client) == before


def test_the_commands_export_and_prune(folder):
    def run(*arguments):
        return CliRunner().invoke(app, ["logs", *map(str, arguments)], catch_exceptions=False).stdout

    log_clicks(folder, shop.pairs()[:3])
    assert run("export", folder).splitlines()[1].startswith("s0,acme red trainers,sneaker-red-acme,1,1,")
    assert run("prune", folder, "--older-than-days", 30) == "Erased 3 searches.\n"


def test_refit_learns_from_clicks_and_ratings_despite_a_bad_context(folder, capsys):
    pairs = shop.pairs()
    log_clicks(folder, pairs[:200], lambda number: {"lat": 999 if number == 7 else number % 80, "lon": 0})
    with engine_and_store(folder) as (engine, store):
        store.journal.record_ratings([Rating(pairs[-1]["query"], None, pairs[-1]["doc_id"], 3, 0)])
        assert len(engine.search("couch")) == len(engine.search("rucksack")) == 0
        assert refit_engine(folder, None, load_settings(NO_TOWERS)).sections
        assert engine.search("couch")[0].id.startswith("sofa")
        assert engine.search("rucksack")[0].id == pairs[-1]["doc_id"]
        assert [field.name for field in store.latest().models.context] == ["location"]
    assert "`lat` holds '999', which is no usable location" in capsys.readouterr().err


USUAL = {"age": 30, "lat": 50, "lon": 1, "taste": [0.5, 0.25], "tags": ["a"]}
ODD_CONTEXTS = [
    *({"age": value} for value in (1e39, -3e38, 10**400, "old", [1], {"a": {"b": 1}}, "1,234")),
    *({"taste": value} for value in ([1e39, 0.5], [3e38, 3e38], [0.5], "x", [None, 0.5], [])),
    {"lat": 91, "lon": 0},
    {"lat": 1, "lon": "east"},
    {"tags": '["\\ud800"]'},
    {"*": 1, "^.*$": 2, "\0": 3, "": 4, "a\rb": 5},
    dict.fromkeys(
        ["Query", "docid", "searchid", "where", "grade", "clicked", "context", "title", "part"], "x"
    ),
    {"day": "01/02/2024", "wide": [0.5] * 5000},
]


@pytest.mark.parametrize("has_context", [False, True], ids=["new context", "the engine's context"])
def test_nothing_that_a_searcher_sends_blocks_a_refit_or_an_export(serve, folder, tmp_path, has_context):
    def usual(at):
        return USUAL | {"age": at % 50, "lat": at % 80, "taste": [at % 7 + 0.5, 0.25], "tags": [f"t{at % 3}"]}

    pairs, client = shop.pairs()[::2], serve(folder)
    log_clicks(folder, pairs, usual)
    bodies = [{"context": context} for context in ODD_CONTEXTS]
    bodies += [{"query": text} for text in ("sofa\0", "sofa " * 2000, "NULL sofa", "?!", "")]
    bodies += [{"where": where} for where in ("(range price :lt 0)", f"(or {'(term brand:acme) ' * 9000})")]
    bodies += [{"offset": 9990}, {"offset": 20, "session_id": "NULL", "user_id": "\0"}]
    for body in bodies:
        search_id, ids = search(client, **{"query": "sofa", "k": 2} | body)
        assert not ids or click(client, search_id, ids[0]).status_code == 200
    with closing(JournalFile(folder)) as journal:
        deep = '{"deep":' + "[" * 5000 + "]" * 5000 + "}"
        journal.record_search(
            LoggedSearch("old", 0, "sofa", ["sofa-red-acme"], [""], 0, deep, "(term gone:x)")
        )
        journal.record_clicks([Click("old", "sofa-red-acme", 0)])
        for name in "log.csv", "log.parquet":
            assert write_table(click_log(journal), tmp_path / name) > len(pairs) + len(bodies)
    if has_context:
        refit_engine(folder, [pair | usual(at) for at, pair in enumerate(pairs)], load_settings(NO_TOWERS))
    towers = {"towers": {"dimension": 8, "epochs": 1}, "ranker": {"trees": 5, "folds": 2}}
    assert refit_engine(folder, None, load_settings(towers)).sections
    with engine_and_store(folder) as (engine, store):
        learned = {field.name for field in store.latest().models.context}
        assert learned >= {"age", "location", "tags", *["taste"] * has_context} and "wide" not in learned
        for stage in "embedding", "ranked":
            scores = [hit.score for hit in engine.search("acme red couch", context=USUAL, stage=stage)]
            assert len(scores) == 10 and all(map(math.isfinite, scores))


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_filter_reaches_the_export_and_the_labels_of_every_later_refit(client, folder, tmp_path, name):
    filters = ["(term brand:acme)", None, '(term brand:"globex")']
    for where in filters:
        search_id, ids = search(client, "red sofa", k=1, where=where)
        click(client, search_id, ids[0])
    assert [row["where"] or None for row in exported(client)] == filters
    with closing(JournalFile(folder)) as journal:
        write_table(click_log(journal), tmp_path / name)
    refit_engine(folder, tmp_path / name, load_settings(NO_TOWERS))
    for _ in "from the log", "from the labels that the engine kept":
        with store_of(folder) as store, own_labels(store) as own:
            models = store.latest().models
            dataset = own.dataset(read_table(shop.catalogue()), models.requested, models)
        assert set(dataset.searches.labels.filters) == set(filters) and dataset.models.context == ()
        client.delete("/logs?older_than_days=0")


@pytest.mark.parametrize("name", ["^a$", "*", "user_id"])
def test_context_may_be_named_like_a_pattern_or_a_column_of_the_log(tmp_path, name):
    labels = [pair | {name: f"v{at % 2}"} for at, pair in enumerate(shop.pairs()[:40])]
    config = NO_TOWERS | {"labels": {"context": [name]}}
    rankloom.fit(shop.catalogue(), labels, tmp_path / "e", config=config).close()
    with store_of(tmp_path / "e") as store:
        shown = ["sofa-red-acme"], [""], 0, context_text({name: "v2"})
        store.journal.record_search(LoggedSearch("s", 0, "settee", *shown, user_id="v2"))
        store.journal.record_clicks([Click("s", "sofa-red-acme", 0)])
        models = store.latest().models
        with own_labels(store) as own:
            dataset = own.dataset(read_table(shop.catalogue()), models.requested, models)
    assert set(dataset.searches.labels.searches.text(canonical(name))) == {"v0", "v1", "v2"}


def test_refit_from_a_small_log_keeps_what_the_fit_was_taught(shop_engine, tmp_path):
    folder = shutil.copytree(shop_engine, tmp_path / "engine")
    log_clicks(folder, [{"query": "settee", "doc_id": "sofa-red-acme"}])
    refit_engine(folder, None, load_settings(NO_TOWERS))
    with rankloom.Engine.open(folder) as engine:
        assert engine.search("settee")[0].id == "sofa-red-acme"
        assert engine.search("torch")[0].id.startswith("flashlight")


def test_context_is_learned_from_the_log_and_a_rating_overrules_a_given_label(tmp_path):
    docs, labels = shop.branches(300)
    folder = tmp_path / "engine"
    rankloom.fit(docs, labels[:150], folder, config=NO_TOWERS).close()
    with store_of(folder) as store:
        log_clicks(folder, labels[150:], lambda at: {name: labels[150 + at][name] for name in ("lat", "lon")})
        store.journal.record_ratings([Rating(labels[0]["query"], None, labels[0]["doc_id"], 0, 0)])
        models = store.latest().models
        with own_labels(store) as own:
            dataset = own.dataset(read_table(docs), models.requested, models)
    assert dataset.models.context == models.context != ()
    learned = dataset.searches.labels
    queries = learned.searches.text("query").gather(learned.docs.owners)
    rows = zip(queries, learned.docs.values, learned.grades, strict=True)
    positives = {(query, dataset.ids[doc]) for query, doc, grade in rows if grade > 0}
    pairs = [(label["query"], label["doc_id"]) for label in labels]
    assert positives == set(pairs) - {pairs[0]}


@pytest.mark.parametrize("sent", [None, {"lat": 56, "Longitude": -3}], ids=["none", "all alike"])
def test_a_few_clicks_do_not_cost_an_engine_its_context(tmp_path, sent):
    docs, labels = shop.branches(300)
    folder, config = tmp_path / "engine", NO_TOWERS | {"columns": {"lon": "longitude"}}
    with rankloom.fit(docs, labels, folder, config=config) as engine:
        log_clicks(folder, labels[:3], lambda number: {"lon": -3} if sent and number else sent)
        refit_engine(folder, None)
        for city, (lat, lon) in shop.CITIES.items():
            assert engine.search("acme sofa", context={"lat": lat, "lon": lon})[0].id == f"acme sofa {city}"


def test_feedback_that_can_teach_nothing_does_not_stop_a_refit(folder):
    log_clicks(folder, [{"query": "couch", "doc_id": "gone"}, {"query": " ", "doc_id": "sofa-red-acme"}])
    with store_of(folder) as store:
        store.journal.record_ratings([Rating("couch", None, "gone", 3, 0)])
        refit_engine(folder, None)
        assert store.latest().models.past_searches is None
    refit_engine(folder, shop.pairs()[:3], load_settings(NO_TOWERS))
    (kept,) = folder.rglob("labels.parquet")
    pl.DataFrame({"query": ["couch"]}).write_parquet(kept)
    with pytest.raises(InputError, match=r"labels\.parquet is damaged"):
        refit_engine(folder, None)


def test_the_spelling_of_the_users_own_files_does_not_apply_to_the_log(tmp_path):
    config = {"columns": {"id": "sku", "search_id": "session_id", "age": "years"}, "tables": {"decimal": ","}}
    docs = [{"sku": doc["id"], "title": doc["title"]} for doc in shop.catalogue()]
    rankloom.fit(docs, None, tmp_path / "engine", config=NO_TOWERS | config).close()
    with store_of(tmp_path / "engine") as store:
        log_clicks(tmp_path / "engine", shop.pairs()[:40], lambda number: {"Years": 20.125 + number})
        models = store.latest().models
        with own_labels(store) as own:
            dataset = own.dataset(models.settings.read(docs, ["id"], "docs"), models.requested, models)
    assert dataset.searches.labels.searches.numbers("age").min() == 20.125
    assert dataset.models.as_requested(models.requested).settings.columns == config["columns"]
