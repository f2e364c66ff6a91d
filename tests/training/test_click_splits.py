"""What a fit does with a click log's time, its returning queries and its position bias."""

import numpy as np
import polars as pl
import pytest
from click_logs import DOCS, click_log

from rankloom.settings import load_settings
from rankloom.training.dataset import load_dataset
from rankloom.training.fit import fit_engine
from rankloom.training.splits import choose_split

CATALOGUE = [{"id": doc, "title": f"query {doc[1:]}"} for doc in DOCS]
QUICK = {"towers": {"enabled": False}, "ranker": {"trees": 10, "folds": 2}}


def traceable(searches=1000):
    """Each search has one click, on a document of its own: a label's document tells when it was made."""
    queries = np.random.default_rng(0).integers(150, size=searches)
    log = {"query": [f"q{each}" for each in queries], "clicked": np.ones(searches)}
    log |= dict.fromkeys(["search_id", "doc_id", "timestamp"], np.arange(searches))
    return [{"id": number, "title": "thing"} for number in range(searches)], pl.DataFrame(log)


def split_of(docs, log, judgments=None):
    settings = load_settings(None)
    parts, split = choose_split(load_dataset(docs, log, settings, judgments).searches, settings.ranker, 0)
    return (
        split,
        lambda rows: set(parts.relevant.take(rows).values),
        lambda rows: set(parts.records.keys[rows]),
    )


def test_the_latest_clicks_report_and_those_before_them_choose():
    split, clicks, _ = split_of(*traceable())
    assert clicks(split.report) == set(range(900, 1000))
    assert clicks(split.validation) == set(range(800, 900))
    assert max(clicks(np.concatenate([np.append(fold.seen, fold.unseen) for fold in split.folds]))) == 799


@pytest.mark.parametrize("dropped", [[], ["timestamp"]], ids=["timed", "untimed"])
def test_a_fold_has_new_and_returning_queries_and_never_sees_its_own_targets(dropped):
    docs, log = traceable()
    split, clicks, queries = split_of(docs, log.drop(dropped))
    for fold in split.folds:
        assert not clicks(fold.seen) & clicks(fold.unseen)
        assert not clicks(split.report) & clicks(np.append(fold.seen, fold.unseen))
        assert 0.1 < len(queries(fold.seen) & queries(fold.unseen)) / len(fold.unseen) < 0.75
    assert not clicks(split.validation) & clicks(np.append(split.folds[0].seen, split.folds[0].unseen))


def test_a_judged_query_is_wholly_unseen_by_its_fold():
    docs, log = traceable()
    split, _, queries = split_of(docs, log, log.unique("query").select("query", "doc_id", grade=3))
    assert not any(queries(fold.seen) & queries(fold.unseen) for fold in split.folds)


def test_a_short_log_is_split_by_query_and_says_so():
    split, _, queries = split_of(*traceable(100))
    assert "split by query" in split.remark
    assert not queries(split.report) & queries(split.folds[0].seen)


@pytest.mark.parametrize("shuffled", [0, 0.5])
def test_the_report_plots_the_curve_and_says_when_it_is_assumed(tmp_path, capsys, shuffled):
    report = fit_engine(CATALOGUE, click_log(3000, shuffled=shuffled), tmp_path / "e", load_settings(QUICK))
    page = (tmp_path / "e" / "report.html").read_text()
    assert "Position bias" in page and "<polygon" in page
    for text in page, capsys.readouterr().err:
        assert ("too little variation" in text) == (shuffled == 0)
    assert "latest searches, from 2023-11-16 19:13 UTC on" in report.remarks[0]
    titles = [section.title for section in report.sections]
    assert titles == ["All searches", "Cold searches", "New queries", "Shown results only"]
    for whole, shown in zip(report.sections[0].stages, report.sections[-1].stages, strict=True):
        assert shown.means["ndcg@10"] >= whole.means["ndcg@10"]
        assert shown.means["recall@10"] == whole.means["recall@100"]  # A page has fewer than ten.
