"""What a ranker makes of the candidates that a click log never showed."""

import numpy as np
import pytest
from click_logs import DOCS, click_log

from rankloom._arrays import Ragged
from rankloom.settings import RankerSettings, load_settings
from rankloom.training import fitter
from rankloom.training.dataset import load_dataset
from rankloom.training.ranker import Collected, train_ranker

SEARCHES, CANDIDATES, PAGE = 1200, 12, 4
OLD_RANK = np.tile(np.arange(CANDIDATES), SEARCHES)
IS_SHOWN = OLD_RANK < PAGE


def ranker_from(features, is_clicked, logged):
    rows = np.arange(SEARCHES)
    docs, grades = Ragged.from_lengths(OLD_RANK, np.full(SEARCHES, CANDIDATES)), is_clicked & IS_SHOWN
    matrix, fusions = np.stack(features, 1).astype(np.float32), {("keyword",): -1.0 * OLD_RANK}
    collected = Collected(
        rows, docs, matrix, 1.0 * grades, IS_SHOWN, ["a", "b"], [0, 0], fusions, 0 * OLD_RANK
    )
    judgments = docs.keep(grades), np.ones(grades.sum())
    return train_ranker(collected, collected, judgments, RankerSettings(trees=60), 0, logged).ranker


@pytest.mark.parametrize("logged", [None, np.zeros(SEARCHES, bool), np.ones(SEARCHES, bool)])
def test_a_good_result_that_the_old_engine_hid_can_rise_unless_it_was_judged(logged):
    random = np.random.default_rng(0)
    is_good = (random.integers(PAGE, size=SEARCHES).repeat(CANDIDATES) == OLD_RANK) | (
        random.random(len(OLD_RANK)) < 0.005
    )
    is_clicked = is_good | (random.random(len(OLD_RANK)) < 0.1)
    ranker = ranker_from([is_good, IS_SHOWN], is_clicked, logged)
    good_and_hidden, bad_and_shown = ranker.predict(np.array([[1.0, 0], [0, 1]]))
    assert (good_and_hidden > bad_and_shown) == (logged is not None and logged.all())


def test_a_log_that_showed_no_bad_result_still_teaches_what_one_is():
    appeal = np.random.default_rng(0).random((SEARCHES, CANDIDATES))
    is_clicked = appeal == appeal[:, :PAGE].max(axis=1, keepdims=True)
    ranker = ranker_from([IS_SHOWN, appeal.ravel()], is_clicked.ravel(), np.ones(SEARCHES, bool))
    on_topic, appealing_but_off_topic = ranker.predict(np.array([[1, 0.5], [0, 0.99]]))
    assert on_topic > appealing_but_off_topic


def test_only_unjudged_queries_of_a_log_with_unclicked_results_count_as_logged():
    def logged(log, judgments=None):
        docs = [{"id": doc, "title": doc} for doc in DOCS]
        searches = load_dataset(docs, log, load_settings(None), judgments).searches
        marks = fitter._only_logged(searches, searches)
        return marks if marks is None else set(searches.labels.searches.text("query").filter(marks))

    log = click_log(60, queries=30)
    judged = log.head(1).select("query", "doc_id", grade=2)
    assert logged(log, judged) == set(log["query"]) - set(judged["query"])
    assert logged(log.filter("clicked")) is None
