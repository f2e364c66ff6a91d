"""LightGBM and XGBoost load what is exported. The search engines are played by readers of their rules."""

import json
import re

import lightgbm
import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from rankloom._errors import InputError
from rankloom.ltr import MART, LambdaMART, RankNet, export
from rankloom.ltr._forest import LEAF, Forest
from rankloom.ltr.formats._export import read_feature_names
from rankloom.ltr.formats._ranklib_read import parse_ranklib_model

NAMES = ["title bm25", "价格", "clicks", "flag"]
FLOAT32_ROUNDING = {"rtol": 0, "atol": 1e-5}  # These targets add leaves up in float32.
UP, DOWN = np.float32(np.inf), np.float32(-np.inf)


def simulated(missing):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.normal(size=600), rng.lognormal(3, 2, 600), rng.poisson(2, 600), rng.choice([-1, 2], 600)]
    )
    y = (X[:, 0] > 0) + (X[:, 1] > 20) * 1.0 + (X[:, 2] > 2) + (X[:, 3] > 0)
    if missing:
        X[(y > 2) & (rng.random(600) < 0.5), 0] = np.nan
    return X.astype(np.float32), y, np.arange(600) // 20


def trained(kind, missing):
    return kind(n_estimators=8, max_leaves=7).fit(*simulated(missing), feature_names=NAMES)


@pytest.fixture(scope="module", params=[(LambdaMART, True), (LambdaMART, False), (MART, True)], ids=str)
def model(request):
    return trained(*request.param)


@pytest.fixture(scope="module")
def complete_model():
    return trained(MART, missing=False)


def edge_rows(model):
    """Rows with NaN, 0, each threshold and its two float32 neighbours in the feature that a split tests."""
    forest, rng = model._forest, np.random.default_rng(1)
    X, rows = simulated(missing=False)[0], []
    for feature, threshold in zip(forest.feature, forest.threshold, strict=True):
        if feature != LEAF:
            above = (
                min(np.nextafter(threshold, UP), np.finfo(np.float32).max) if threshold < 1e38 else threshold
            )
            for value in (np.nan, 0, threshold, np.nextafter(threshold, DOWN), above):
                rows.append(X[rng.integers(len(X), size=6)])
                rows[-1][:, feature] = value
    return np.concatenate(rows)


def lightgbm_scores(text, X):
    return lightgbm.Booster(model_str=text).predict(X, num_threads=1)


def xgboost_scores(text, X):
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(text.encode()))
    return booster.predict(xgboost.DMatrix(X, feature_names=booster.feature_names, nthread=1))


def elasticsearch_scores(text, X, names=NAMES, unmatched="follows missing"):
    """NaN is a feature that doesn't match. In `xgboost+json`, releases treat that in three ways."""
    model = json.loads(text)["model"]["model"]
    if unmatched == "is zero" or model["type"] != "model/xgboost+json":
        X = np.nan_to_num(X)
    if model["type"] == "model/ranklib":
        return parse_ranklib_model(model["definition"], "definition").predict(X)
    definition = json.loads(model["definition"])
    if model["type"] == "model/linear":
        return sum(weight * X[:, names.index(name)] for name, weight in definition.items())

    def walk(node):
        if "leaf" in node:
            assert set(node) == {"nodeid", "leaf"}
            return np.float32(node["leaf"])
        yes, no = node["children"]
        assert set(node) == {
            "nodeid",
            "depth",
            "split",
            "split_condition",
            "yes",
            "no",
            "missing",
            "children",
        }
        assert (yes["nodeid"], no["nodeid"]) == (node["yes"], node["no"])
        x = X[:, names.index(node["split"])]
        with np.errstate(over="ignore"):
            below = x < np.float32(node["split_condition"])
        missing_left = unmatched != "goes right" and node["missing"] == node["yes"]
        return np.where(np.where(np.isnan(x), missing_left, below), walk(yes), walk(no))

    assert model["type"] == "model/xgboost+json"
    return sum(map(walk, definition))


def solr_scores(text, X):
    body = json.loads(text)
    params, listed = body["params"], [feature["name"] for feature in body["features"]]
    X = (np.nan_to_num(X) if params.get("isNullSameAsZero", True) else X)[:, list(map(NAMES.index, listed))]
    if body["class"] == "org.apache.solr.ltr.model.NeuralNetworkModel":
        functions = {
            "identity": lambda z: z,
            "relu": lambda z: z * (z > 0),
            "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
        }
        for layer in params["layers"]:
            X = functions[layer["activation"]](X @ np.transpose(layer["matrix"]) + layer["bias"])
        return X[:, 0]

    def walk(node):
        if "value" in node:
            return np.float32(node["value"].strip())
        x = X[:, listed.index(node["feature"])]
        left = x <= np.float32(node["threshold"].strip()) + np.float32(1e-6)
        return np.where(
            left | (np.isnan(x) & (node.get("missing") == "left")), walk(node["left"]), walk(node["right"])
        )

    assert body["class"] == "org.apache.solr.ltr.model.MultipleAdditiveTreesModel"
    return sum(np.float32(tree["weight"]) * walk(tree["root"]) for tree in params["trees"])


def ranklib_scores(text, X):
    return parse_ranklib_model(text, "model").predict(X)


READERS = {
    "lightgbm": lightgbm_scores,
    "xgboost": xgboost_scores,
    "elasticsearch": elasticsearch_scores,
    "opensearch": elasticsearch_scores,
    "solr": solr_scores,
}


@pytest.mark.parametrize("target", READERS)
def test_scores_agree_on_nan_zero_and_around_each_threshold(model, target):
    X = edge_rows(model)
    np.testing.assert_allclose(
        READERS[target](export(model, target), X), model.predict(X), **FLOAT32_ROUNDING
    )


@pytest.mark.parametrize(
    ("target", "unmatched"),
    [
        ("elasticsearch", "is zero"),
        ("elasticsearch", "follows missing"),
        ("opensearch", "is zero"),
        ("opensearch", "goes right"),
        ("opensearch", "follows missing"),
    ],
)
def test_every_release_of_the_plugin_scores_an_unmatched_feature_as_zero(complete_model, target, unmatched):
    X, feature_set = edge_rows(complete_model), NAMES[::-1]
    body = export(complete_model, target, features=feature_set)
    scores = elasticsearch_scores(body, X[:, ::-1], feature_set, unmatched)
    np.testing.assert_allclose(scores, complete_model.predict(np.nan_to_num(X)), **FLOAT32_ROUNDING)


@pytest.mark.parametrize("target", ["elasticsearch", "opensearch"])
def test_a_model_that_only_some_releases_can_run_says_so(complete_model, target, capsys):
    export(complete_model, target, features=NAMES, non_negative=True)
    assert not capsys.readouterr().err
    export(trained(LambdaMART, missing=True), target, features=NAMES, non_negative=True)
    assert "a missing `title bm25` from 0" in " ".join(capsys.readouterr().err.split())


def test_a_body_that_numbers_its_features_asks_for_their_order(complete_model, capsys):
    export(complete_model, "elasticsearch", non_negative=True)
    assert not capsys.readouterr().err
    export(complete_model, "opensearch", non_negative=True)
    assert f"in this order: {', '.join(NAMES)}" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("trees", "is_too_large"), [(2_000, False), (5_000, True)])
def test_a_solr_model_too_large_for_zookeeper_gets_a_notice(trees, is_too_large, capsys):
    model = stump(1, missing_left=True)
    model._forest = Forest.concatenate([model._forest] * trees)
    assert len(export(model, "solr")) < 1e6  # It is Solr's indenting that takes it past the limit.
    assert ("ZooKeeper" in capsys.readouterr().err) == is_too_large


def test_lightgbms_header_gives_each_trees_length_in_bytes(model):
    text = export(model, "lightgbm")
    header, *trees = re.split(r"(?m)^(?=Tree=\d)", text[: text.index("end of trees")])
    assert f"\ntree_sizes={' '.join(str(len(tree.encode())) for tree in trees)}\n" in header
    assert len(trees) == model._forest.n_trees


def test_lightgbm_agrees_on_float64_values_between_two_float32s(model):
    X = edge_rows(model).astype(np.float64)
    X = X[(np.abs(np.nan_to_num(X)) < 1e38).all(axis=1)]
    halfway = (X + np.nextafter(X.astype(np.float32), UP)) / 2
    X = np.concatenate([np.nextafter(X, np.inf), halfway, np.nextafter(halfway, np.inf)])
    np.testing.assert_allclose(lightgbm_scores(export(model, "lightgbm"), X), model.predict(X), atol=1e-12)


def test_ranklib_agrees_or_is_refused_where_missing_is_not_zero(complete_model):
    X = edge_rows(complete_model)
    scores = ranklib_scores(export(complete_model, "ranklib"), X)
    np.testing.assert_allclose(scores, complete_model.predict(X), **FLOAT32_ROUNDING)
    with pytest.raises(InputError, match=r"missing value as 0.*`title bm25`"):
        export(trained(LambdaMART, missing=True), "ranklib")


def with_forest(**arrays):
    model = MART()
    model._forest = Forest(n_features=4, **arrays)
    model._remember_features(4, NAMES)
    return model


def stump(threshold, missing_left=False):
    nodes = {"feature": [0, LEAF, LEAF], "left": [1, 0, 0], "right": [2, 0, 0], "value": [0, -1, 1]}
    return with_forest(
        tree_offsets=[0, 3], threshold=[threshold, 0, 0], missing_left=[missing_left] * 3, **nodes
    )


@given(st.floats(-(2.0**120), 2.0**120, width=32) | st.floats(-1, 1, width=32), st.booleans())
def test_any_threshold_is_kept_exactly_or_refused(threshold, missing_left):
    model = stump(threshold, missing_left)
    X = edge_rows(model)
    for target, reader in READERS.items():
        if target == "lightgbm" and abs(threshold) < 2e-35:
            continue
        try:
            text = export(model, target)
        except InputError as error:
            assert "1e-6" in str(error)
        else:
            assert reader(text, X).tolist() == model.predict(X).tolist(), target


@pytest.mark.parametrize("target", READERS)
def test_a_split_on_missing_alone_and_a_constant_model(target):
    constant = with_forest(
        base_score=2.5, tree_offsets=[0], feature=[], threshold=[], left=[], right=[], value=[]
    )
    X = edge_rows(stump(np.finfo(np.float32).max))
    for model in (stump(np.finfo(np.float32).max), constant):
        assert (READERS[target](export(model, target), X) == model.predict(X)).all()


def test_a_split_at_zero_in_lightgbm_holds_but_for_the_tiny_values_that_a_notice_names(capsys):
    X = np.tile(np.array([[-1e-30], [0], [1e-30], [np.nan]], np.float32), 4)
    assert lightgbm_scores(export(stump(0), "lightgbm"), X).tolist() == [-1, -1, 1, 1]
    assert "1e-35" in capsys.readouterr().err


def test_solr_refuses_a_threshold_lost_in_its_slack():
    with pytest.raises(InputError, match=r"1e-6.*`title bm25`"):
        export(stump(1e-20), "solr")


def test_a_tree_too_deep_for_json_is_refused():
    nodes = np.arange(2 * 401 + 1)
    feature = np.where((nodes % 2 == 0) & (nodes < nodes[-1]), 0, LEAF)
    deep = with_forest(
        tree_offsets=[0, len(nodes)],
        feature=feature,
        threshold=nodes + 1,
        left=nodes + 1,
        right=nodes + 2,
        value=nodes,
    )
    with pytest.raises(InputError, match="401 splits deep"):
        export(deep, "opensearch")
    assert ranklib_scores(export(deep, "ranklib"), np.full((1, 4), 1000, np.float32)) == nodes[-1]


@pytest.mark.parametrize("target", READERS)
def test_non_negative_scores_differ_by_one_constant(target):
    model = trained(LambdaMART, missing=True)
    X = edge_rows(model)
    raised = READERS[target](export(model, target, non_negative=True), X)
    assert model.predict(X).min() < 0 <= raised.min()
    assert np.ptp(raised - model.predict(X)) < 1e-5


def test_features_are_matched_by_name(complete_model):
    X, feature_set = edge_rows(complete_model), ["extra", *NAMES[::-1]]
    rearranged = np.column_stack([X[:, 0] + 99, X[:, ::-1]])
    scores = ranklib_scores(export(complete_model, "ranklib", features=feature_set), rearranged)
    np.testing.assert_allclose(scores, complete_model.predict(X), **FLOAT32_ROUNDING)
    with pytest.raises(InputError, match=r"`clicks`, which the feature list lacks \(it has `click`\)"):
        export(complete_model, "elasticsearch", features=[*NAMES[:2], "click", NAMES[3]])
    with pytest.raises(InputError, match="twice"):
        export(complete_model, "solr", features=NAMES * 2)


@pytest.mark.parametrize(
    "body",
    [
        "AdaRank\n1:0.5 4:2.0 1:1.0",
        "Linear Regression\n0:3.0 4:2.0",
        "RankBoost\n4:0.5:2.0",
        "ListNet\n4\n0\n0 0 1\n0 1 2",
    ],
)
def test_a_ranklib_model_is_checked_against_the_feature_set(tmp_path, body):
    path, X = tmp_path / "model.txt", simulated(missing=False)[0]
    path.write_text(f"## {body}")
    for target, reader in (
        ("elasticsearch", elasticsearch_scores),
        ("solr", solr_scores),
        ("ranklib", ranklib_scores),
    ):
        scores = reader(export(path, target, features=NAMES), X)
        np.testing.assert_allclose(scores, ranklib_scores(f"## {body}", X), **FLOAT32_ROUNDING)
    with pytest.raises(InputError, match="features 1 to 4, but the feature list has 3"):
        export(path, "elasticsearch", features=NAMES[:3])
    with pytest.raises(InputError, match="--features"):
        export(path, "solr")


@pytest.mark.parametrize(
    ("activation", "layers"), [("relu", (5,)), ("tanh", (5, 3)), ("sigmoid", (4,)), ("relu", ())]
)
def test_networks(activation, layers):
    X, y, qid = simulated(missing=False)
    model = RankNet(hidden_layers=layers, activation=activation, n_epochs=2).fit(
        X, y, qid, feature_names=NAMES
    )
    scores = model.predict(X)
    np.testing.assert_allclose(solr_scores(export(model, "solr"), X), scores, atol=1e-9)
    with pytest.raises(InputError, match="holds trees"):
        export(model, "xgboost")
    if not layers:
        np.testing.assert_allclose(elasticsearch_scores(export(model, "opensearch"), X), scores, atol=1e-9)
        return
    with pytest.raises(InputError, match="no relu" if activation == "relu" else "--non-negative"):
        export(model, "ranklib")
    if activation == "relu":
        with pytest.raises(InputError, match="no bounds"):
            export(model, "solr", non_negative=True)
        return
    squashed = elasticsearch_scores(export(model, "opensearch", non_negative=True), X)
    assert squashed.min() > 0
    assert (np.diff(squashed[np.argsort(scores)]) >= -1e-12).all()
    assert len(np.unique(squashed)) == len(np.unique(scores))


def test_one_call_writes_the_upload_body(complete_model, tmp_path):
    export(complete_model, "solr", tmp_path / "body.json", name="shop", store="products")
    body = json.loads((tmp_path / "body.json").read_text())
    assert (body["name"], body["store"]) == ("shop", "products")
    assert "isNullSameAsZero" not in body["params"]  # Older versions of Solr do not know it.


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [(MART(), "solr", "not fitted"), (MART(), "catboost", "Choose from"), (3, "solr", "cannot be exported")],
)
def test_what_cannot_be_exported_is_explained(model, target, message):
    with pytest.raises(InputError, match=message):
        export(model, target)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffa\r\n\r\nb c \r\n",
        '["a", "b c"]',
        '[{"name": "a"},\n {"name": "b c"}]',
        '{"featureset": {"features": [{"name": "a"}, {"name": "b c"}]}}',
        '{"_source": {"featureset": {"features": [{"name": "a"}, {"name": "b c"}]}}}',
    ],
)
def test_feature_names_come_from_a_list_or_a_feature_set(tmp_path, content):
    (tmp_path / "features").write_bytes(content.encode())
    assert read_feature_names(tmp_path / "features") == ["a", "b c"]


@pytest.mark.parametrize("content", ['{"a": 1}', '[{"name": ', "[" * 100_000], ids=["other", "cut", "deep"])
def test_other_json_is_no_feature_set(tmp_path, content):
    (tmp_path / "features").write_text(content)
    with pytest.raises(InputError, match="not a feature set"):
        read_feature_names(tmp_path / "features")
