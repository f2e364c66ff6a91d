import shutil
import time

import numpy as np
import polars as pl
import pytest
import shop
from click_logs import DEPTH, DOCS, click_log
from engines import pipeline_of, store_of

import rankloom
from rankloom._arrays import Ragged
from rankloom.evaluation.gains import Gain
from rankloom.experiments import lifecycle
from rankloom.labels.reading import read_labels
from rankloom.search.pipeline import Ranking
from rankloom.settings import Settings
from rankloom.stores.folder.manifest import latest_manifest
from rankloom.stores.journal import Click, LoggedSearch
from rankloom.training import refit, trial
from rankloom.training.fit import trend_of

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(keyword_engine, tmp_path):
    return shutil.copytree(keyword_engine, tmp_path / "engine")


@pytest.fixture
def trials(monkeypatch):
    """The new models and the held-out searches of each trial."""
    seen = []

    def watched(new, old, held_out, ids):
        seen.append((new.models, held_out.labels.searches.text("query").gather(held_out.rows).to_list()))
        return trial.try_models(new, old, held_out, ids)

    monkeypatch.setattr(refit, "try_models", watched)
    return seen


def knows(models, queries):
    return models.past_searches.knows(models.read_queries(queries, None).keys)


def wishes(mark=""):
    """Shoppers want the last brand, which keyword search has no reason to put first."""
    return [
        (f"{colour} {kind} {word}{mark}", f"{kind}-{colour}-hooli")
        for word in ("cheap", "online", "sale")
        for kind in shop.KINDS
        for colour in shop.COLOURS
    ]


def log_searches(folder, searches):
    with rankloom.Engine.open(folder) as engine, store_of(folder) as store:
        for query, wanted in searches:
            ids, now = [hit.id for hit in engine.search(query, 8)], time.time()
            store.journal.record_search(LoggedSearch(query, now, query, ids, ["keyword"] * len(ids)))
            store.journal.record_clicks([Click(query, wanted, now)] * (wanted in ids))


def unchanged(run, folder, *more):
    before = latest_manifest(folder).token, sorted(folder.parent.iterdir())
    said = run("refit", folder, *more, "--only-if-better").out
    assert (latest_manifest(folder).token, sorted(folder.parent.iterdir())) == before
    return said.partition("Nothing changed: ")[2]


def test_nights_of_a_log(folder, run, trials, tmp_path):
    assert "no clicks or ratings" in unchanged(run, folder)
    log_searches(folder, wishes())
    assert "The new models are ahead" in run("refit", folder, "--only-if-better").out
    [(new, held)] = trials
    assert set(held) == {query for query, _ in wishes()[-len(held) :]}
    assert not knows(new, held).any() and knows(pipeline_of(folder).models, held).all()

    assert "and there are 0" in unchanged(run, folder)
    log_searches(folder, wishes(" today")[:60])
    assert "not clearly ahead" in unchanged(run, folder)
    assert all(query.endswith("today") for query in trials[-1][1])

    (worse := tmp_path / "worse.toml").write_text(
        '[towers]\nenabled = false\n[ranker]\nkind = "none"\nfolds = 2'
    )
    assert unchanged(run, folder, "--config", worse)
    assert [each.searches > 0 for each in trend_of(folder)] == [False, True]
    with store_of(folder) as store:
        lifecycle.start(store)
    assert "is running" in unchanged(run, folder)


def test_given_labels_are_judged_on_queries_that_neither_knows(folder, run, trials, tmp_path):
    def table(pairs):
        pl.DataFrame(pairs, ["query", "doc_id"], orient="row").write_csv(tmp_path / "labels.csv")
        return tmp_path / "labels.csv"

    assert "Refitted" in run("refit", folder, table(wishes()), "--only-if-better").err
    assert not knows(*trials[0]).any()
    assert "and there are 0" in unchanged(run, folder, table(wishes()))
    assert "not clearly ahead" in unchanged(run, folder, table(wishes() + wishes(" today")[:50]))
    assert all(query.endswith("today") for query in trials[-1][1])

    run("refit", folder, table(wishes()))
    assert [each.searches > 0 for each in trend_of(folder)] == [False, True, True]
    assert "Trend over fits" in (folder / "report.html").read_text("utf-8")


def test_a_held_out_query_of_a_given_log_leaves_no_label_behind(folder, run, trials, tmp_path):
    pl.DataFrame(shop.click_log()).write_csv(tmp_path / "log.csv")
    run("refit", folder, tmp_path / "log.csv", "--only-if-better")
    assert not knows(*trials[0]).any()


def test_a_better_order_wins_though_raw_clicks_favour_the_served_one():
    """The best document is mostly served last, where few look. Raw clicks would keep it there."""
    log = click_log(searches=8000, shuffled=0.3).with_columns(
        best=pl.col("doc_id").str.slice(1).cast(int) - pl.col("query").str.slice(6).cast(int) == DEPTH - 1
    )
    chances = log.select(pl.when("best").then(0.8).otherwise(0.4) / pl.col("position")).to_series().to_numpy()
    log = log.with_columns(clicked=np.random.default_rng(1).random(len(log)) < chances).drop("best")

    def gain(correct):
        labels = read_labels(log, DOCS, Settings(labels={"correct_position": correct}), context=[]).labels
        firsts = labels.searches.text("query").str.slice(6).cast(int).to_numpy()

        def ranking(order):
            docs = Ragged.from_lengths((firsts[:, None] + order).ravel(), [DEPTH] * len(firsts))
            return Ranking(docs, -docs.positions.astype(float))

        rankings = [ranking(np.roll(np.arange(DEPTH), 1)), ranking(np.arange(DEPTH))]
        return trial._among_shown(rankings, trial.HeldOut(labels, np.arange(len(firsts)), ""))

    assert gain(True).is_ahead and gain(False).is_behind


@pytest.mark.parametrize(
    ("overall", "shown", "objection"),
    [
        (0.1, None, None),
        (0.1, 0, None),
        (-0.02, 0.1, None),
        (0, 0, "not clearly ahead"),
        (-0.1, -0.1, "worse than"),
        (0.1, -0.1, "worse order"),
        (-0.1, 0.1, "cannot vouch"),
    ],
)
def test_each_measure_checks_the_other(overall, shown, objection):
    def gain(size):
        return None if size is None else Gain.of(0.5 + size + np.tile([-0.01, 0.01], 15), np.full(30, 0.5))

    found = trial.Trial("", gain(overall), gain(shown)).objection
    assert found is None if objection is None else objection in found
