"""Binning, histograms and tree growth against slow, obvious versions."""

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom.ltr import MART, LambdaMART
from rankloom.ltr._binning import MISSING_BIN, Bins, empty_by_row
from rankloom.ltr._histogram import Histograms
from rankloom.ltr._inputs import Matrix
from rankloom.ltr._node_rows import NodeRows
from rankloom.ltr._threads import Threads

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 1500), st.sampled_from([2, 17, 255]))
def test_bins_match_a_binary_search(seed, n, max_bins):
    random = np.random.default_rng(seed)
    neighbours = 1 + random.integers(0, 4, n) * 2.0**-23
    extremes = random.choice([-3.4e38, -0.0, 0.0, 1e-45, 3.4e38], n)
    spiked = np.maximum(random.normal(size=n), 0)
    X = np.column_stack([random.normal(size=n), neighbours, extremes, spiked, np.full(n, np.nan)])
    X = np.where(random.random(X.shape) < 0.1, np.nan, X).astype(np.float32)
    rows, by_row = random.permutation(n), empty_by_row(*X.shape)
    with Threads(2) as threads:
        bins = Bins.learn(Matrix(X), rows, max_bins, threads)
        by_feature = bins.apply(Matrix(X), rows, threads, by_row)
    assert bins.n_bins.max() <= max_bins
    for feature, values in enumerate(X[rows].T):
        expected = np.where(np.isnan(values), MISSING_BIN, np.searchsorted(bins.edges[feature], values))
        assert by_feature[feature].tolist() == by_row[:, feature].tolist() == expected.tolist()
        distinct = len(np.unique(values[~np.isnan(values)]))
        assert distinct > max_bins or len(set(expected) - {MISSING_BIN}) == distinct


def test_a_frequent_value_takes_one_bin():
    X = np.concatenate([np.zeros(9000), np.arange(1, 1001)])[:, None]
    with Threads(1) as threads:
        assert Bins.learn(Matrix(X), np.arange(len(X)), 100, threads).n_bins[0] >= 95


@given(seeds, st.integers(1, 20_000), st.sampled_from([8, 72]), st.integers(1, 5))
def test_histograms_match_plain_sums(seed, n, n_features, n_threads):
    random = np.random.default_rng(seed)
    by_row = random.integers(0, 256, (n, n_features), np.uint8)
    packed, rows = random.integers(-(2**40), 2**40, n), random.permutation(n).astype(np.int32)
    a, b = sorted(random.integers(0, n + 1, 2).tolist())
    spans = [(0, a), (a, b), (b, n)]
    with Threads(n_threads) as threads:
        histograms = Histograms(by_row, 3, threads)
        slots = histograms.build(spans, rows, packed)
    for slot, (start, stop) in zip(slots, spans, strict=True):
        expected = np.zeros((n_features, 256), np.int64)
        np.add.at(expected, (np.arange(n_features), by_row[rows[start:stop]]), packed[rows[start:stop], None])
        np.testing.assert_array_equal(histograms.sums[slot, :, :256], expected)


@given(seeds, st.sampled_from([0, 100, 254]), st.booleans())
def test_a_split_keeps_the_order_of_rows(seed, last_bin, missing_left):
    column = np.random.default_rng(seed).choice(np.array([0, 100, 101, 254, MISSING_BIN], np.uint8), 50)
    with Threads(1) as threads:
        node_rows = NodeRows(column[None].copy(), threads)
        [middle] = node_rows.split([(10, 40, 0, last_bin, missing_left)])
    left = [r for r in range(10, 40) if (missing_left if column[r] == MISSING_BIN else column[r] <= last_bin)]
    right = [r for r in range(10, 40) if r not in left]
    assert (middle, node_rows.rows.tolist()) == (10 + len(left), [*range(10), *left, *right, *range(40, 50)])


def slow_tree(X, y, weights, max_leaves, min_rows, l2):
    """The predictions of a best-first tree that tries every split on the rows themselves."""
    base = np.average(y, weights=weights)
    residuals = (y - base) * weights

    def quality(rows):
        return residuals[rows].sum() ** 2 / (weights[rows].sum() + l2)

    def splits(rows):
        for x in X[rows].T:
            for threshold in np.unique(x[~np.isnan(x)]):
                for left in x <= threshold, ~(x > threshold):
                    sides = rows[left], rows[~left]
                    share = (min_rows - 1) * weights[rows].mean()
                    if all(len(side) >= min_rows and weights[side].sum() >= share for side in sides):
                        yield quality(sides[0]) + quality(sides[1]) - quality(rows), sides

    leaves = [np.arange(len(y))]
    while len(leaves) < max_leaves:
        options = [
            (gain, at, sides) for at, rows in enumerate(leaves) for gain, sides in splits(rows) if gain > 0
        ]
        if not options:
            break
        _, at, sides = max(options, key=lambda option: option[0])
        leaves[at : at + 1] = sides
    predictions = np.empty(len(y))
    for rows in leaves:
        predictions[rows] = base + residuals[rows].sum() / (weights[rows].sum() + l2)
    return predictions


@given(seeds, st.integers(2, 12), st.sampled_from([1, 4, 15]), st.sampled_from([0.0, 3.0]))
def test_a_tree_matches_exhaustive_search(seed, max_leaves, min_rows, l2):
    random = np.random.default_rng(seed)
    X = random.integers(-4, 5, (120, 3)).astype(float)
    y = random.random(120) * 3 + (X[:, 0] > 0)
    X[:, :2][random.random((120, 2)) < 0.15] = np.nan
    weights = 0.05 + random.random(120) ** 4  # Uneven, so that Hessians are a poor guide to row counts.
    model = MART(n_estimators=1, learning_rate=1, max_leaves=max_leaves, min_samples_leaf=min_rows, l2=l2)
    model.fit(X, y, np.arange(120), query_weight=weights)
    expected = slow_tree(X, y, weights / weights.mean(), max_leaves, min_rows, l2)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-4)
    assert model._forest.cover.min() >= min_rows


def test_guessing_ahead_does_not_change_the_trees(judged, monkeypatch):
    X, y, qid = judged(missing=0.1)
    model = LambdaMART(n_estimators=15, max_leaves=40, min_samples_leaf=3)
    in_waves = model.fit(X, y, qid).predict(X)
    monkeypatch.setattr("rankloom.ltr._grower.Grower._next_wave", lambda self, queue, _: [queue[0][2]])
    np.testing.assert_array_equal(model.fit(X, y, qid).predict(X), in_waves)


@pytest.mark.parametrize(("kind", "objective"), [(MART, "regression"), (LambdaMART, "lambdarank")])
def test_first_trees_match_lightgbm(judged, kind, objective):
    X, y, qid = judged()
    X = np.round(X * 2)  # Few values, so both libraries give each its own bin.
    settings = {
        "objective": objective,
        "num_leaves": 6,
        "lambda_l2": 1,
        "min_data_in_leaf": 1,
        "min_data_in_bin": 1,
    }
    peer = lightgbm.train(
        settings | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, y, group=[20] * 60), 3
    )
    # Lists are shorter than LightGBM's truncation level, so its lambdas are those of NDCG with no cut-off.
    ours = kind(n_estimators=3, max_leaves=6, l2=1, min_samples_leaf=1, metric="ndcg").fit(X, y, qid)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-3)  # Its sigmoid comes from a table.
