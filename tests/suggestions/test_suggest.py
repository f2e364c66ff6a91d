import random
import shutil
import time
import uuid

import polars as pl
import pytest
from engines import engine_and_store
from fastapi.testclient import TestClient
from typer.testing import CliRunner

import rankloom
from rankloom import cli
from rankloom.labels.popular import QueryCounter
from rankloom.search.conditions import read_expression
from rankloom.server.app import create_app
from rankloom.server.options import Keys, Options
from rankloom.stores.journal import Click, LoggedSearch
from rankloom.suggestions import suggester
from rankloom.suggestions.popularity import Popularity

TITLES = {
    "shoes": "Running Shoes",
    "again": "running  shoes",
    "socks": "Running Socks &amp; Laces",
    "trail": "Trail Runner",
    "sofa": "Red Sofa",
    "lamp": "Red Lamp",
    "spider": "Spider",
    "hero": "Spider-Man",
    "hotpot": "重慶火鍋底料",
}
DOCS = [
    {"id": name, "title": title, "description": "For a rainy day, on trial"} for name, title in TITLES.items()
]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggest") / "engine"
    rankloom.fit(DOCS, None, folder, config={"text": {"language": "english"}}).close()
    return folder


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "engine")


@pytest.fixture
def live(folder, monkeypatch):
    """An engine that reads its log at every call, and its store."""
    monkeypatch.setattr(suggester, "_OLDEST_SECONDS", -1)
    with engine_and_store(folder) as pair:
        yield pair


def log(store, query, clicked, users="abc", sessions=None):
    for user, session in zip(users, sessions or [None] * len(users), strict=True):
        search = LoggedSearch(uuid.uuid4().hex, time.time(), query, [clicked or "x"], ["keyword"])
        store.journal.record_search(search._replace(user_id=user, session_id=session))
        if clicked:
            store.journal.record_clicks([Click(search.search_id, clicked, time.time())])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("runn", ["running shoes", "running socks & laces", "trail runner"]),
        ("RUNNING  so", ["running socks & laces"]),
        ("runing sh", ["running shoes"]),
        ("trial runner", ["trail runner"]),
        ("spiderm", ["spider-man"]),
        ("火锅", ["重慶火鍋底料"]),
        ("huog", ["重慶火鍋底料"]),
        ("rainy", []),
        ("?!", []),
        ("", []),
        ("red " * 100, []),
    ],
)
def test_titles(live, text, expected):
    assert [each.lower() for each in live[0].suggest(text)] == expected


def test_a_rare_completion_follows_from_the_words_before_it(live):
    common = [f"w{one}{other}" for one in "abcdef" for other in "bcdfg"]
    live[0].add([{"id": "many", "title": " ".join(common * 2)}, {"id": "rare", "title": "Red Wyvern"}])
    assert live[0].suggest("red w") == ["Red Wyvern"]


def test_popular_queries_come_first_and_then_clicked_titles(live):
    engine, store = live
    log(store, "red lamp", "lamp")
    log(store, "Red  SOFA", "sofa", "ab")
    log(store, "red sofa", "sofa", "cd")
    log(store, "trail", "trail", "a")
    log(store, "火锅", "hotpot")
    assert engine.suggest("re") == ["red sofa", "red lamp"]
    assert engine.suggest("", 3) == ["red sofa", "red lamp", "火锅"]
    assert engine.suggest("")[-1] == "Trail Runner"
    assert engine.suggest("runn")[0] == "Trail Runner"
    assert engine.suggest("sof") == engine.suggest("erd so") == ["red sofa"]
    assert engine.suggest("huog") == engine.suggest("火") == ["火锅", "重慶火鍋底料"]


@pytest.mark.parametrize(
    ("clicked", "users", "sessions", "is_offered"),
    [
        ("sofa", "abc", None, True),
        ("sofa", [None] * 3, "xyz", True),
        (None, "abc", None, False),
        ("sofa", "aabb", "wxyz", False),
        ("sofa", [None] * 9, None, False),
        ("sofa", ["a", None, "b"], "xxy", False),
    ],
)
def test_a_query_needs_a_click_and_three_searchers(live, clicked, users, sessions, is_offered):
    log(live[1], "rainy day", clicked, users, sessions)
    assert live[0].suggest("rai") == ["rainy day"] * is_offered


def test_nothing_misspelt_deleted_or_pruned(live):
    engine, store = live
    for query, clicked in ("red sofa", "sofa"), ("rainy day", "lamp"), ("red sfoa", "sofa"), ("qqq", "lamp"):
        log(store, query, clicked)
    assert engine.suggest("", 2) == ["rainy day", "red sofa"]
    assert engine.suggest("qq") == []
    engine.delete(["sofa", "lamp"])
    assert engine.suggest("") == ["rainy day"]
    store.journal.prune(user_id="a")
    assert engine.suggest("") == []


def test_a_view_hides_what_is_outside_it(live):
    _, store = live
    log(store, "red sofa", "sofa")
    with store.reading() as reader:
        models = reader.commit.models
        view = reader.commit.snapshot.narrowed(read_expression("(not (term id:sofa))", models), {})
        assert suggester.suggestions(reader, view, Popularity(models, store.journal), {}, "re", 8) == [
            "Red Lamp"
        ]


@pytest.mark.parametrize("unnoticed", [0, 1000], ids=["in the background", "at once"])
def test_the_log_is_read_only_now_and_then(folder, monkeypatch, unnoticed):
    now = [1000.0]
    monkeypatch.setattr(suggester, "monotonic", lambda: now[0])
    monkeypatch.setattr(suggester, "_UNNOTICED_SECONDS", unnoticed)
    with engine_and_store(folder) as (engine, store):
        assert engine.suggest("rai") == []
        log(store, "rainy day", "sofa")
        assert engine.suggest("rai") == []
        now[0] += 2
        engine.suggest("rai")
        engine._suggester.close()
        assert engine.suggest("rai") == ["rainy day"]


@pytest.mark.parametrize(
    ("more", "expected"), [({}, ["rainy day"]), ({"clicked": 1}, ["rainy day"]), ({"user_id": "NULL"}, [])]
)
def test_labels_that_name_their_searchers(tmp_path, more, expected):
    made = [("Rainy day", "a"), ("rainy  day", "b"), ("rainy day", "c"), *[("rainy", "a")] * 3]
    labels = [{"query": query, "doc_id": "sofa", "user_id": user} | more for query, user in made]
    with rankloom.fit(DOCS, labels, tmp_path / "engine") as engine:
        assert engine.suggest("rai") == expected


def test_counting_agrees_with_sets():
    chance = random.Random(0)
    rows = [
        (f"{chance.choice('qQ')}{chance.randrange(30)}", chance.choice([None, *"abcde"]), None, clicked)
        for clicked in chance.choices([None, None, None, "x", "y"], k=150)
    ]
    counter, schema = QueryCounter(), dict.fromkeys(["query", "user_id", "session_id", "clicked"], pl.String)
    for batch in rows[:70], rows[70:]:
        counter.add(pl.DataFrame(batch, schema, orient="row"))
    expected = []
    for text in {row[0].lower() for row in rows}:
        own = [row for row in rows if row[0].lower() == text and row[1]]
        users, clicked = {row[1] for row in own}, {row[3] for row in own} - {None}
        expected += [(text, len(users), clicked)] * (len(users) >= 3 and bool(clicked))
    assert expected
    found = [(text, searchers, set(clicked)) for text, searchers, clicked in counter.popular()]
    assert found == sorted(expected, key=lambda each: (-each[1], each[0]))


@pytest.mark.parametrize(("text", "k"), [(None, 8), ("a" * 10_001, 8), ("a", 0), ("a", 51), ("a", 1.5)])
def test_bad_input(live, text, k):
    with pytest.raises(rankloom.InputError, match=r"must be|limit"):
        live[0].suggest(text, k)


def test_the_route_is_public_and_logs_nothing(folder):
    app = create_app(folder, Options(keys=Keys(admin="a" * 32, public="p" * 32)))
    headers = {"Authorization": "Bearer " + "p" * 32, "Origin": "https://shop.example"}
    with TestClient(app, base_url="http://127.0.0.1:8000") as client:
        response = client.post("/suggest", json={"query": "red", "k": 1}, headers=headers)
        assert response.json() == {"suggestions": ["Red Lamp"]}
        assert response.headers["access-control-allow-origin"] == "*"
        assert client.post("/suggest", json={"query": "red"}).status_code == 401
        assert not list(app.state.service.journal.searches())


def test_the_command(fitted):
    assert CliRunner().invoke(cli.app, ["suggest", str(fitted), "red"]).stdout == "Red Lamp\nRed Sofa\n"
