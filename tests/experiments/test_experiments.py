"""Online comparison: the draft, the statistics, and a variant's life from start to rollback."""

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
from engines import engine_and_store, store_of
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom.cli import app
from rankloom.experiments import lifecycle
from rankloom.experiments.assignment import coins, team_draft, variants_for
from rankloom.experiments.results import LEVEL, compare_scores, searcher_scores, summarise
from rankloom.search.answer import answer
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import Click, Experiment, LoggedSearch
from rankloom.training.refit import refit_engine

RANKINGS = st.lists(st.sampled_from("abcdefgh"), unique=True)


@pytest.fixture
def folder(tmp_path):
    """The simulated shop, fitted without labels."""
    rankloom.fit(shop.catalogue(), None, tmp_path / "live.engine", config=shop.QUICK).close()
    return tmp_path / "live.engine"


def experiment(method="interleave", share=1.0):
    return Experiment(id="e", method=method, share=share, change="", started=0)


def ranked(store, query, variant="a", **options):
    with store.reading() as reader:
        chosen = reader if variant == "a" else replace(reader, commit=reader.commit.challenger)
        hits = answer(chosen, Request(query, **options))
    return [(hit.id, pytest.approx(hit.score, abs=1e-5)) for hit in hits]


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
            search = LoggedSearch(
                str(number), 0, "q", ["z", "x", "y"], [""] * 3, user_id=user, experiment_id="e"
            )
            journal.record_search(search._replace(teams="=ab", a_milliseconds=1, b_milliseconds=2))
            journal.record_clicks([Click(str(number), doc_id, 0) for doc_id in clicked])
        result = summarise(journal, experiment(), True)
    assert (result["searches"], result["searchers"], result["winner"]) == (56, 5, None)
    counts = {"searches": 56, "clicks": 52, "carts": 0, "purchases": 0}
    assert result["b"] == counts | {"score": pytest.approx((1 + 1 / 3) / 2), "p50_ms": 2, "p99_ms": 2}


@pytest.mark.slow
def test_both_variants_see_every_write_through_promotion_and_rollback(folder, shop_engine, tmp_path):
    """The twins are plain engines that get the same writes."""
    twins = {
        name: FolderStore(shutil.copytree(source, tmp_path / name), Models.load)
        for name, source in (("a", folder), ("b", shop_engine))
    }
    store, writer, docs = FolderStore(folder, Models.load), FolderStore(folder, Models.load), shop.catalogue()
    steps = itertools.count()

    def write_and_compare(**served_by):
        step = next(steps)
        for each in map(rankloom.Engine, (writer, *twins.values())):
            each.add([{"id": f"n{step}", "title": "Red sofa bed"}, docs[30 + step] | {"title": "Red sofa"}])
            each.delete([docs[40 + step]["id"], f"n{step - 2}"])
        for variant, twin in served_by.items():
            for query in ("red sofa bed", "blue couch"):
                assert ranked(store, query, variant, k=30) == ranked(twins[twin], query, k=30)

    write_and_compare(a="a")
    lifecycle.start(store, other=shop_engine)
    for _ in range(3):
        write_and_compare(a="a", b="b")
    with pytest.raises(InputError, match="is running"):
        refit_engine(folder, None)
    with pytest.raises(InputError, match="is running"):
        lifecycle.start(store)
    assert lifecycle.promote(writer)["status"] == "promoted"
    assert (folder / "report.html").read_bytes() == (shop_engine / "report.html").read_bytes()
    for _ in range(3):
        write_and_compare(a="b")
    back_up(folder, tmp_path / "copy")
    with store_of(tmp_path / "copy") as copy:
        assert lifecycle.overview(copy.journal, copy.latest().manifest)["can_roll_back"]
    assert lifecycle.roll_back(writer)["status"] == "rolled back"
    write_and_compare(a="a")
    assert sorted(path.name for path in folder.glob("*.*") if ".db" not in path.name) == ["report.html"]
    assert len(list(folder.glob("models/*"))) == 1
    assert not lifecycle.overview(store.journal, store.latest().manifest)["can_roll_back"]
    for each in (store, writer, *twins.values()):
        each.close()


def test_a_write_while_the_variant_is_built_reaches_it(folder, monkeypatch):
    with store_of(folder) as store, rankloom.Engine.open(folder) as writer:

        def write(*_):
            writer.add([{"id": "n1", "title": "Zeppelin"}])
            writer.delete(["sofa-red-acme"])

        writer.add([{"id": "sofa-red-hooli", "title": "Old zeppelin"}])
        monkeypatch.setattr(lifecycle, "warm_up_for", write)
        lifecycle.start(store)
        assert ranked(store, "red sofa zeppelin", "b", k=99) == ranked(store, "red sofa zeppelin", k=99)
        assert lifecycle.stop(store)["status"] == "stopped" and len(list(folder.glob("models/*"))) == 1


def test_index_settings_are_compared_and_promoted_from_the_command_line(shop_engine, tmp_path):
    folder = shutil.copytree(shop_engine, tmp_path / "engine")

    def run(command, *flags):
        result = CliRunner().invoke(app, ["experiment", command, str(folder), *flags], catch_exceptions=False)
        return result.stdout

    def index(variant):
        commit = store.latest()
        return (commit if variant == "a" else commit.challenger).snapshot.segments[0].indexes["main"]

    with engine_and_store(folder) as (engine, store):
        engine.add([doc | {"id": f"{doc['id']}-{copy}"} for doc in shop.catalogue() for copy in range(4)])
        for setting, cause in (
            ("nprobe=2", "kind=opq"),
            ("probes=2", "no index setting"),
            ("nprobe=0", "nprobe"),
        ):
            with pytest.raises(InputError, match=cause):
                run("start", "--index", setting)
        run("start", *(f"--index={each}" for each in ("kind=pq", "clusters=8", "code_bytes=4", "nprobe=8")))
        assert (index("a").ann, index("b").ann.most_probes) == (None, 8)
        assert "Variant b is live" in run("promote")
        run("start", "--index", "nprobe=1", "--method", "split", "--share", "0.1")
        assert (index("a").nprobe, index("b").nprobe) == (8, 1)
        run("promote")
        assert store.latest().models.requested.index.nprobe == 1
        run("rollback")
        assert index("a").nprobe == 8 and "Too few to tell" in run("report")
        listed = json.loads(run("report", "--json"))["experiments"]
    assert [(each["status"], each["share"]) for each in listed] == [("rolled back", 0.1), ("promoted", 1)]
