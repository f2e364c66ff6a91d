"""What all four rankers promise."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from rankloom._errors import InputError
from rankloom.ltr import MART, LambdaMART, LambdaRank, RankNet, load
from rankloom.metrics import evaluate

pytestmark = pytest.mark.slow

KINDS = [LambdaMART, MART, RankNet, LambdaRank]


def quick(kind, **settings):
    short = {"n_estimators": 30} if kind in (LambdaMART, MART) else {"n_epochs": 4, "learning_rate": 0.01}
    return kind(**short | settings)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=[LambdaMART, RankNet])
def family(request):
    return request.param


def test_learns_explains_and_survives_saving(kind, judged, tmp_path):
    X, y, qid = judged(seed=1, missing=0.02)
    model = quick(kind).fit(*judged(missing=0.02), feature_names=list("abcdef"))
    assert model.score(X, y, qid) > 0.85 > evaluate(y, np.nan_to_num(X[:, 0]), qid).mean
    assert model.feature_importances_.argmax() == 2
    assert model.feature_importances_.sum() == pytest.approx(1)
    shares = model.contributions(X)
    np.testing.assert_allclose(shares.sum(axis=1), model.predict(X), atol=1e-7)
    assert np.abs(shares[:, :-1]).mean(axis=0).argmax() == 2

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (repr(loaded), loaded.history_, list(loaded.feature_names_in_)) == (
        repr(model),
        model.history_,
        [*"abcdef"],
    )
    np.testing.assert_array_equal(loaded.contributions(X), shares)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("metric", ["ndcg@5", "err@10", "map", "mrr"])
def test_the_log_equals_the_public_metric(kind, metric, judged):
    parts = {"train": judged(missing=0.1), "valid": judged(seed=1, missing=0.1)}
    parts = {name: (X, np.array([0, 1, 4, 4])[y], qid) for name, (X, y, qid) in parts.items()}
    rounds = []
    model = quick(kind, metric=metric).fit(*parts["train"], eval_set=parts["valid"], callback=rounds.append)
    for name, (X, y, qid) in parts.items():
        assert (
            model.history_[name][model.best_iteration_ - 1] == evaluate(y, model.predict(X), qid, metric).mean
        )
        assert rounds == list(range(1, len(model.history_[name]) + 1))


def test_early_stopping_keeps_the_best_round(family, judged):
    X, y, qid = judged(seed=1)
    rounds = {"n_estimators" if family is LambdaMART else "n_epochs": 200}
    model = family(**rounds, early_stopping_rounds=3).fit(*judged(), eval_set=(X, y[::-1], qid))
    valid = model.history_["valid"]
    assert model.best_iteration_ == np.argmax(valid) + 1 == len(valid) - 3
    assert model.score(X, y[::-1], qid) == max(valid)


def test_the_seed_alone_decides_the_model(kind, judged):
    X, y, qid = judged(1500 if kind in (LambdaMART, MART) else 50, missing=0.05)
    first, second, other = (
        quick(kind, n_jobs=n_jobs, random_state=seed).fit(X, y, qid).predict(X)
        for n_jobs, seed in ((1, 0), (3, 0), (1, 1))
    )
    np.testing.assert_array_equal(first, second)
    assert (first != other).any()


def test_interleaved_string_queries_give_the_same_model(family, judged):
    X, y, qid = judged()
    dealt = np.arange(len(y)).reshape(60, 20).T.ravel()
    model = quick(family).fit(X[dealt], y[dealt], [f"q{99 - query}" for query in qid[dealt]])
    np.testing.assert_allclose(
        model.predict(X[dealt]), quick(family).fit(X, y, qid).predict(X)[dealt], atol=1e-5
    )


def test_four_rows_of_two_interleaved_queries(kind):
    X = [[1], [4], [2], [3]]
    scores = kind().fit(X, [0, 1, 1, 0], ["b", "a", "b", "a"]).predict(X)
    assert scores[2] > scores[0] and scores[1] > scores[3]


def test_fractional_grades_are_learned(kind):
    X = [[0], [1], [2]]
    model = quick(kind) if kind in (LambdaMART, MART) else kind()
    assert np.argsort(model.fit(X, [0.1, 0.4, 0.9], [0, 0, 0]).predict(X)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("gain", ["exponential", "linear"])
def test_grades_up_to_299_train(kind, gain):
    y = np.random.default_rng(0).permutation(300)
    X, qid = y[:, None] / 300, np.zeros(300)
    assert np.corrcoef(quick(kind, gain=gain).fit(X, y, qid).predict(X), y)[0, 1] > 0.5


def test_query_weights_decide_between_opposed_queries(kind, judged):
    X, y, qid = judged()
    X[qid % 2 == 1] *= -1
    even = np.arange(60) % 2 == 0
    for weights, sign in (even, 1), (~even[qid], -1), (dict(enumerate(even * 5)), 1):
        scores = quick(kind).fit(X, y, qid, query_weight=weights).predict(X)
        assert sign * np.corrcoef(scores, X[:, 2])[0, 1] > 0.6


def test_every_kind_of_table_gives_the_same_scores(family, judged):
    X, y, qid = judged()
    X[X < 0] = 0
    expected = quick(family).fit(X, y, qid).predict(X)
    frozen = X.copy()
    frozen.flags.writeable = False
    nullable = pd.DataFrame(X).astype("Float32")
    for table in (
        X.tolist(),
        np.asfortranarray(X, float),
        frozen,
        scipy.sparse.coo_array(X),
        nullable,
        pl.DataFrame(X),
    ):
        np.testing.assert_array_equal(quick(family).fit(table, y, qid).predict(table), expected)


def test_frames_are_matched_by_name(judged):
    X, y, qid = judged(missing=0.1)
    frame = pd.DataFrame(X, columns=list("abcdef")).astype("Float32").assign(qid=qid)
    model = quick(LambdaMART).fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame[list("fedcba")]), model.predict(X))
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(InputError, match=r"lacks the model's features \['c'\]"):
        model.predict(frame.drop(columns="c"))


def test_grid_search_routes_qid_through_a_pipeline(family, judged):
    X, y, qid = judged()
    pipeline = Pipeline([("scale", StandardScaler()), ("rank", quick(family))])
    search = GridSearchCV(
        pipeline, {"rank__learning_rate": [0.001, 0.1]}, cv=GroupKFold(2), error_score="raise"
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, groups=qid, qid=qid)
    train, test = next(GroupKFold(2).split(X, y, qid))
    pipeline.set_params(**search.best_params_).fit(X[train], y[train], rank__qid=qid[train])
    by_hand = evaluate(y[test], pipeline.predict(X[test]), qid[test]).mean
    assert search.cv_results_["split0_test_score"][search.best_index_] == by_hand


def test_grid_search_finds_qid_in_a_frame(judged):
    X, y, qid = judged()
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(qid=qid)
    pipeline = Pipeline([("scale", StandardScaler()), ("rank", quick(LambdaMART))]).set_output(
        transform="pandas"
    )
    search = GridSearchCV(pipeline, {"rank__max_leaves": [2, 6]}, cv=GroupKFold(2), error_score="raise")
    assert search.fit(frame, y, groups=qid).best_score_ > 0.85


def test_positions_are_told_from_relevance(kind, tmp_path):
    """Simulated clicks, examined with chance 1/rank, on lists ordered by a feature that is irrelevant."""
    random = np.random.default_rng(0)
    X = random.normal(size=(15_000, 2))
    qid, attraction = np.arange(len(X)) // 10, 1 / (1 + np.exp(-2 * X[:, 0]))
    shown_by = (X[:, 1] + random.normal(0, 0.7, len(X))).reshape(-1, 10)
    position = np.argsort(np.argsort(-shown_by)).ravel() + 1
    clicks = random.random(len(X)) < attraction / position
    corrected = quick(kind).fit(X, clicks, qid, position=position)
    naive = quick(kind).fit(X, clicks, qid)
    assert corrected.score(X, attraction, qid) > naive.score(X, attraction, qid) + 0.02
    np.testing.assert_allclose(corrected.examination_[1:], 1 / np.arange(1, 11), atol=0.06)
    assert np.isnan(corrected.examination_[0]) and not hasattr(naive, "examination_")
    corrected.save(path := tmp_path / "model.json")
    assert json.loads(path.read_text())["examination"][0] is None  # Other JSON parsers refuse NaN.
    np.testing.assert_array_equal(load(path).examination_, corrected.examination_)


def test_a_log_with_no_variation_gets_a_notice(capsys):
    position = np.tile(np.arange(1, 5), 200)
    clicks = np.random.default_rng(0).random(800) < 1 / position
    quick(LambdaMART).fit(position[:, None], clicks, np.arange(800) // 4, position=position)
    assert "position cannot be told from relevance" in capsys.readouterr().err


GOOD = {"X": [[0.0, 1], [1, 0], [2, 2], [3, 1]], "y": [0, 1, 0, 1], "qid": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[0, 1], [1, 0], [2, -np.inf], [3, 1]]}, "infinite.* row 2, column 1"),
        ({"X": [[0, 1], [1e300, 0], [2, 2], [3, 1]]}, "too large for float32, at row 1"),
        ({"X": [0, 1, 2, 3]}, "one row for each document"),
        ({"X": [["a", "b"]] * 4}, "not a table of numbers"),
        ({"X": pd.DataFrame({"brand": list("wxyz")})}, "Column 'brand'"),
        ({"X": np.zeros((0, 2))}, "has 0 rows"),
        ({"y": [1, 1, 1, 1]}, "Every grade in y is 1"),
        ({"y": [0, 0, 1, 1]}, "No query has two different grades"),
        ({"y": [0, 1, 0]}, "y has 3 values, but 4"),
        ({"y": [0, 1, 0, np.inf]}, r"y\[3\] is inf"),
        ({"y": [0, 1, 0, 5000]}, "gain='linear'"),
        ({"qid": [0, 0]}, "qid has 2 values"),
        ({"qid": None}, "qid is missing"),
        ({"query_weight": [1, 2, 1, 1]}, "differs from its query's first"),
        ({"query_weight": [1, 1, 1]}, "one for each query"),
        ({"query_weight": [0, 0]}, "0 for every query"),
        ({"position": [1, 2, 1, 2.5]}, r"position\[3\]"),
        ({"feature_names": ["a", "a"]}, "Name each once"),
        ({"eval_set": ([[1]], [1], [0])}, "eval_set's X has 1 features"),
        ({"eval_set": ([[1, 1]], [0], [0])}, "no grade above 0"),
        ({"eval_set": "valid.txt"}, "one tuple"),
        ({"init_model": "model.json"}, "fitted ranker"),
    ],
)
def test_bad_data_is_named(family, change, message):
    with pytest.raises(InputError, match=message):
        quick(family).fit(**GOOD | change)


@pytest.mark.parametrize(
    "model",
    [
        LambdaMART(n_estimators=0),
        LambdaMART(max_leaves=1),
        LambdaMART(max_bins=256),
        LambdaMART(learning_rate=float("nan")),
        LambdaMART(subsample=0),
        LambdaMART(monotone_constraints=[1]),
        LambdaMART(monotone_constraints=[2, 0]),
        LambdaMART(early_stopping_rounds="never"),
        LambdaMART(loss="hinge"),
        MART(n_jobs=0),
        RankNet(hidden_layers=(0,)),
        RankNet(hidden_layers=(10**6, 10**6)),
        LambdaRank(metric="auc"),
    ],
    ids=repr,
)
def test_a_bad_setting_is_named(model):
    with pytest.raises(InputError, match=repr(model).split("(")[1].split("=")[0]):
        model.fit(**GOOD)


def test_bad_rows_at_prediction_are_named(family):
    with pytest.raises(InputError, match="not fitted"):
        family().predict(GOOD["X"])
    model = quick(family).fit(**GOOD)
    with pytest.raises(InputError, match="has 3 features, but the model takes 2"):
        model.predict(np.zeros((1, 3), np.float32))
    with pytest.raises(InputError, match="row 1, column 0"):
        model.predict(np.array([[0, 0], [np.inf, 0]], np.float32))


def test_damaged_files_are_refused_or_score_safely(family, tmp_path):
    path = tmp_path / "model.json"
    quick(family).fit(**GOOD).save(path)
    text = path.read_text()
    for length in 0, 10, 40, len(text) // 2, len(text) - 2:
        path.write_text(text[:length])
        with pytest.raises(InputError, match=r"model\.json"):
            load(path)

    document = json.loads(text)
    body = document.get("forest") or document["network"]
    refused = 0
    for owner, key in [(part, key) for part in (document, body) for key in part]:
        kept = owner[key]
        for junk in None, -1, 10**30, "text", [], [[1], 2], {}, [10**12], 2.0:
            owner[key] = junk
            path.write_text(json.dumps(document))
            try:
                model = load(path)
            except InputError:
                refused += 1
            else:
                assert np.isfinite(model.predict(GOOD["X"])).all()
        owner[key] = kept
    assert refused > 80


def test_files_that_cannot_be_used(tmp_path):
    (tmp_path / "future").write_text('{"format": "rankloom-ranker", "version": 2}')
    (tmp_path / "deep").write_text('{"format": "rankloom-ranker", "version": ' + "[" * 100_000)
    for name, message in ("future", "version 2.*Upgrade"), ("deep", "damaged"), ("absent", "Cannot read"):
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)
    with pytest.raises(InputError, match="Cannot write"):
        quick(MART).fit(**GOOD).save(tmp_path / "absent" / "model.json")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(InputError, match="No space"):
        quick(MART).fit(**GOOD).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_files_of_format_version_1_open_and_need_no_training_libraries():
    script = """
import json, sys
from rankloom.ltr import LambdaMART, load
rows = [[0, 1], [3, float("nan")], [2.5, 0]]
LambdaMART(n_estimators=2).fit(rows, [0, 1, 2], [0, 0, 0])
print(json.dumps([load(path).predict(rows).tolist() for path in sys.argv[1:]]))
assert not {"torch", "sklearn"} & set(sys.modules)
"""
    paths = [Path(__file__).parent / "saved" / f"{name}-v1.json" for name in ("lambdamart", "ranknet")]
    scores = json.loads(subprocess.check_output([sys.executable, "-c", script, *paths]))
    np.testing.assert_allclose(
        scores, [[-0.36749, 0.373345, 0.130262], [0.010958, -0.008409, 0.011635]], atol=1e-6
    )
