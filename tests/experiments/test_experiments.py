"""Online comparison: the draft, the statistics, and a variant's life from start to rollback."""

import csv
import io
import itertools
import json
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import shop
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom.cli import app
from rankloom.engine.pinned import pinned
from rankloom.experiments import lifecycle
from rankloom.experiments.assignment import coins, team_draft, variants_for
from rankloom.experiments.results import LEVEL, compare_scores, searcher_scores, summarise
from rankloom.fitting.refit import refit_engine
from rankloom.stores.backup import back_up
from rankloom.stores.journal import Click, Experiment, Search
from rankloom.stores.journal_file import JournalFile

RANKINGS = st.lists(st.sampled_from("abcdefgh"), unique=True)


def experiment(method="interleave", share=1.0):
    return Experiment(id="e", method=method, share=share, change="", started=0)


def ranked(engine, query, variant="a", **options):
    with engine._store.reading() as reader:
        chosen = reader if variant == "a" else replace(reader, commit=reader.commit.challenger)
        return [
            (hit.id, pytest.approx(hit.score, abs=1e-5)) for hit in pinned(chosen).search(query, **options)
        ]


def shop_around(client, users):
    """Simulated shoppers look at position p with chance 1/p, and click the one product that they want."""
    random, pairs = np.random.default_rng(0), shop.pairs()
    for user, at in enumerate(random.integers(len(pairs), size=users)):
        answer = client.post(
            "/search", json={"query": pairs[at]["query"], "user_id": user, "fields": []}
        ).json()
        for position, hit in enumerate(answer["hits"], 1):
            if random.random() < (1 if hit["id"] == pairs[at]["doc_id"] else 0.03) / position:
                client.post("/events", json={"search_id": answer["search_id"], "doc_id": hit["id"]})
    return client.get("/experiments").json()["experiments"][0]


@given(RANKINGS, RANKINGS, st.integers(1, 9), st.lists(st.booleans(), min_size=8, max_size=8))
def test_each_pick_is_its_teams_best_remaining_document(a, b, k, flips):
    shown = []
    for team, rank in team_draft(a, b, k, iter(flips)):
        rankings = {"a": [a], "b": [b], "=": [a, b]}[team]
        assert {next(doc for doc in each if doc not in shown) for each in rankings} == {rankings[0][rank]}
        shown.append(rankings[0][rank])
    assert len(shown) == min(k, len({*a, *b}))


@given(st.permutations("abcdef"), st.permutations("abcdef"))
def test_clicks_that_follow_position_alone_favour_neither_team(a, b):
    drafts = [team_draft(a, b, 6, iter(flips)) for flips in itertools.product([False, True], repeat=3)]
    for picks in zip(*drafts, strict=True):
        teams = Counter(pick.team for pick in picks)
        assert teams["a"] == teams["b"]


def test_searchers_are_assigned_in_the_stated_shares_and_coins_are_fair():
    users = [f"u{number}" for number in range(4000)]
    split = Counter(variants_for(experiment("split", 0.2), user) for user in users)
    mixed = Counter(variants_for(experiment("interleave", 0.2), user) for user in users)
    assert (set(split), set(mixed)) == ({"a", "b"}, {"", "ab"})
    assert 720 < split["b"] == mixed["ab"] < 880
    assert 1900 < sum(next(coins(experiment(), user, "sofa")) for user in users) < 2100


@pytest.mark.parametrize("method", ["interleave", "split"])
def test_an_a_a_test_is_significant_no_more_often_than_its_level_however_often_it_is_read(method):
    """Searchers have habits, and some search a hundred times, so searches are far from independent."""
    random, runs, alarms, naive_alarms = np.random.default_rng(0), 100, 0, 0
    for _ in range(runs):
        searcher = np.repeat(np.arange(600), np.minimum(random.zipf(1.8, 600), 100))
        habit, is_b = random.beta(0.5, 0.5, 600)[searcher], (random.random(600) < 0.5)[searcher]
        clicked = random.random(len(searcher)) < habit
        searches = pl.DataFrame(
            {
                "searcher": searcher,
                "clicked": clicked,
                "lead": np.where(clicked, 1, -1),
                "b_milliseconds": is_b,
            }
        ).with_columns(pl.when("b_milliseconds").then(1.0).alias("b_milliseconds"))
        looks = [searches.filter(pl.col("searcher") < count) for count in (100, 200, 400, 600)]
        alarms += any(
            compare_scores(*searcher_scores(each, method), method).p_value < LEVEL for each in looks
        )
        one_each = searches.with_columns(searcher=pl.int_range(pl.len()))
        naive_alarms += compare_scores(*searcher_scores(one_each, method), method).p_value < LEVEL
    assert alarms <= LEVEL * runs < naive_alarms / 3


def test_the_interval_covers_a_real_difference_and_agrees_with_the_p_value():
    random = np.random.default_rng(0)
    estimates = [
        compare_scores(1.0 * (random.random(1500) < 0.3), 1.0 * (random.random(500) < 0.38), "split")
        for _ in range(300)
    ]
    assert np.mean([each.interval[0] < 0.08 < each.interval[1] for each in estimates]) >= 1 - LEVEL
    assert all((each.p_value < LEVEL) == (each.interval[0] > 0) for each in estimates)
    assert 0.3 < np.mean([each.p_value < LEVEL for each in estimates]) < 0.9


def test_a_result_counts_each_searcher_once(tmp_path):
    clicks = [("robot", "y")] * 50 + [
        ("ann", "x"),
        ("ann", "x"),
        ("ann", "y"),
        ("bo", "z"),
        ("cy", "xy"),
        ("di", ""),
    ]
    with closing(JournalFile(tmp_path)) as journal:
        for number, (user, clicked) in enumerate(clicks):
            search = Search(str(number), 0, "q", ["z", "x", "y"], [""] * 3, user_id=user, experiment_id="e")
            journal.record_search(search._replace(teams="=ab", a_milliseconds=1, b_milliseconds=2))
            journal.record_clicks([Click(str(number), doc_id, 0) for doc_id in clicked])
        result = summarise(journal, experiment(), True)
    assert (result["searches"], result["searchers"], result["winner"]) == (56, 5, None)
    assert result["b"] == {"searches": 56, "score": pytest.approx((1 + 1 / 3) / 2), "p50_ms": 2, "p99_ms": 2}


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


def test_both_variants_see_every_write_through_promotion_and_rollback(folder, shop_engine, tmp_path):
    """The twins are plain engines that get the same writes."""
    twins = {
        name: rankloom.Engine.open(shutil.copytree(source, tmp_path / name))
        for name, source in (("a", folder), ("b", shop_engine))
    }
    engine, writer, docs = rankloom.Engine.open(folder), rankloom.Engine.open(folder), shop.catalogue()
    steps = itertools.count()

    def write_and_compare(**served_by):
        step = next(steps)
        for each in (writer, *twins.values()):
            each.add([{"id": f"n{step}", "title": "Red sofa bed"}, docs[30 + step] | {"title": "Red sofa"}])
            each.delete([docs[40 + step]["id"], f"n{step - 2}"])
        for variant, twin in served_by.items():
            for query in ("red sofa bed", "blue couch"):
                assert ranked(engine, query, variant, k=30) == ranked(twins[twin], query, k=30)

    write_and_compare(a="a")
    lifecycle.start(engine, other=shop_engine)
    for _ in range(3):
        write_and_compare(a="a", b="b")
    with pytest.raises(InputError, match="is running"):
        refit_engine(folder, None)
    with pytest.raises(InputError, match="is running"):
        lifecycle.start(engine)
    assert lifecycle.promote(writer)["status"] == "promoted"
    assert (folder / "report.html").read_bytes() == (shop_engine / "report.html").read_bytes()
    for _ in range(3):
        write_and_compare(a="b")
    back_up(folder, tmp_path / "copy")
    with rankloom.Engine.open(tmp_path / "copy") as copy:
        assert lifecycle.overview(copy)["can_roll_back"]
    assert lifecycle.roll_back(writer)["status"] == "rolled back"
    write_and_compare(a="a")
    assert sorted(path.name for path in folder.glob("*.*") if ".db" not in path.name) == ["report.html"]
    assert len(list(folder.glob("models/*"))) == 1 and not lifecycle.overview(engine)["can_roll_back"]
    for each in (engine, writer, *twins.values()):
        each.close()


def test_a_write_while_the_variant_is_built_reaches_it(folder, monkeypatch):
    with rankloom.Engine.open(folder) as engine, rankloom.Engine.open(folder) as writer:

        def write(*_):
            writer.add([{"id": "n1", "title": "Zeppelin"}])
            writer.delete(["sofa-red-acme"])

        writer.add([{"id": "sofa-red-hooli", "title": "Old zeppelin"}])
        monkeypatch.setattr(lifecycle, "rehearse", write)
        lifecycle.start(engine)
        assert ranked(engine, "red sofa zeppelin", "b", k=99) == ranked(engine, "red sofa zeppelin", k=99)
        assert lifecycle.stop(engine)["status"] == "stopped" and len(list(folder.glob("models/*"))) == 1


def test_a_filter_that_only_a_understands_is_answered_by_a(client, tmp_path):
    docs = [{"id": doc["id"], "title": doc["title"]} for doc in shop.catalogue()]
    rankloom.fit(docs, None, tmp_path / "titles").close()
    client.post("/experiments", json={"engine": str(tmp_path / "titles")})
    assert client.post("/search", json={"query": "sofa", "where": "(term brand:acme)"}).json()["hits"]
    assert client.post("/experiments/stop").json()["searches"] == 0


def test_index_settings_are_compared_and_promoted_from_the_command_line(shop_engine, tmp_path):
    folder = shutil.copytree(shop_engine, tmp_path / "engine")

    def run(command, *flags):
        result = CliRunner().invoke(app, ["experiment", command, str(folder), *flags], catch_exceptions=False)
        return result.stdout

    def index(variant):
        commit = engine._store.latest()
        return (commit if variant == "a" else commit.challenger).snapshot.segments[0].indexes["main"]

    with rankloom.Engine.open(folder) as engine:
        engine.add([doc | {"id": f"{doc['id']}-{copy}"} for doc in shop.catalogue() for copy in range(4)])
        for setting, cause in (
            ("nprobe=2", "kind=opq"),
            ("probes=2", "no index setting"),
            ("nprobe=0", "nprobe"),
        ):
            with pytest.raises(InputError, match=cause):
                run("start", "--index", setting)
        run("start", *(f"--index={each}" for each in ("kind=pq", "clusters=8", "code_bytes=4", "nprobe=8")))
        assert (index("a").finder, index("b").finder.most_probes) == (None, 8)
        assert "Variant b is live" in run("promote")
        run("start", "--index", "nprobe=1", "--method", "split", "--share", "0.1")
        assert (index("a").nprobe, index("b").nprobe) == (8, 1)
        run("promote")
        assert engine._store.latest().models.requested.index.nprobe == 1
        run("rollback")
        assert index("a").nprobe == 8 and "Too few to tell" in run("report")
        listed = json.loads(run("report", "--json"))["experiments"]
    assert [(each["status"], each["share"]) for each in listed] == [("rolled back", 0.1), ("promoted", 1)]
