import numpy as np
import polars as pl
import pytest
from click_logs import DEPTH, DOCS, attraction, click_log

from rankloom.labels.reading import read_labels
from rankloom.settings import Settings

POSITIONS = np.arange(1, DEPTH + 1.0)


def labels_of(log, correct=True):
    return read_labels(log, DOCS, Settings(labels={"correct_position": correct})).labels


def curve_of(log):
    return labels_of(log).history.tally.examination


@pytest.mark.parametrize("slope", [0, 0.5, 1.5])
def test_the_curve_is_recovered_though_good_documents_stand_high(slope):
    curve = curve_of(click_log(slope=slope).drop("timestamp"))
    assert curve.is_measured
    assert np.abs(np.log(curve.chances / POSITIONS**-slope)).max() < 0.25
    assert (np.abs(np.log(curve.chances / POSITIONS**-slope)) <= 3 * curve.errors).all()
    assert curve.click_rates[-1] / curve.click_rates[0] < 0.6 * curve.chances[-1]


def test_a_curve_need_not_be_a_power_of_the_position():
    log = click_log(12_000, slope=0, shuffled=0.5).drop("timestamp")
    is_seen = pl.Series(np.random.default_rng(1).random(len(log)) < 0.3) | (log["position"] <= 3)
    curve = curve_of(log.with_columns(pl.col("clicked") & is_seen))
    assert curve.chances == pytest.approx([1, 1, 1, 0.3, 0.3, 0.3, 0.3, 0.3], rel=0.2)


def test_a_fixed_ranking_is_not_passed_off_as_a_measurement():
    curve = curve_of(click_log(shuffled=0))
    assert not curve.is_measured
    assert curve.chances == pytest.approx(np.sqrt(curve.click_rates / curve.click_rates[0]), rel=0.15)


def test_promoting_lucky_documents_does_not_flatten_a_curve_that_swaps_can_measure():
    """All documents are alike. Halfway through, each rare query's clicked ones move to the top."""
    random, rows = np.random.default_rng(0), []
    orders = np.tile(np.arange(DEPTH), (3000, 1))
    for half in range(2):
        clicked = random.random(orders.shape) < 0.5 / POSITIONS
        rows += [
            (half + random.random(), f"rare {at}", *page)
            for at, page in enumerate(zip(orders, clicked, strict=True))
        ]
        orders = np.argsort(~clicked, axis=1, kind="stable")
    for time in random.uniform(0, 2, 2000):
        rows.append((time, "often", random.permutation(DEPTH), random.random(DEPTH) < 0.5 / POSITIONS))
    times, queries, docs, clicks = zip(*rows, strict=True)
    log = pl.DataFrame(
        {
            "search_id": np.repeat(np.arange(len(rows)), DEPTH),
            "timestamp": np.repeat(times, DEPTH),
            "query": np.repeat(queries, DEPTH),
            "doc_id": np.array(DOCS)[np.ravel(docs)],
            "position": np.tile(POSITIONS, len(rows)),
            "clicked": np.ravel(clicks),
        }
    )
    assert curve_of(log).chances == pytest.approx(1 / POSITIONS, rel=0.2)
    assert curve_of(log.drop("timestamp")).chances[-1] > 1.3 / DEPTH


def test_correction_brings_grades_nearer_to_attraction():
    log = click_log(20_000, queries=20)

    def error(labels):
        queries = labels.searches.text("query").str.strip_prefix("query ").cast(int).to_numpy()
        truth = attraction(queries[labels.docs.owners], labels.docs.values)
        return np.abs(labels.grades / 3 - truth / truth.max()).mean()

    assert error(labels_of(log)) < 0.04 < 0.15 < error(labels_of(log, correct=False))


def test_positions_from_zero_and_very_deep_ones():
    log = click_log(2000)
    from_zero = log.with_columns(pl.col("position") - 1)
    assert np.array_equal(labels_of(from_zero).grades, labels_of(log).grades)
    deep = curve_of(log.with_columns(pl.col("position").replace(DEPTH, 10**9)))
    assert len(deep.positions) == DEPTH and np.isfinite(deep.chances).all()


def test_no_curve_without_positions_or_without_results_that_were_passed_over():
    assert curve_of(click_log(200).drop("position")) is None
    assert curve_of(click_log(200).filter("clicked")) is None
