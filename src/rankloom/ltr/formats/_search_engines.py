"""The upload bodies of the Elasticsearch/OpenSearch LTR plugin and of Solr's LTR module."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.ltr._forest import LEAF, Forest
from rankloom.ltr.formats._feed_forward import FeedForward
from rankloom.ltr.formats._ranklib_write import java_number, linear_text, network_text, trees_text
from rankloom.ltr.formats._trees import levels, missing_unlike_zero, strict_thresholds

# A split takes up to two levels of JSON, and common parsers stop at 1,000.
MAX_NESTED_DEPTH = 400
_ZOOKEEPER_BYTES = 0xFFFFF  # The default of jute.maxbuffer.
_SOLR_SLACK = np.float32(1e-6)
_SOLR_MODELS = "org.apache.solr.ltr.model."

_Node = dict[str, Any]


def plugin_body(
    scorer: Forest | FeedForward, names: list[str], model_name: str, engine: str, is_order_known: bool
) -> str:
    """`names` is the whole feature set, in order. A network must be linear or all sigmoids."""
    if isinstance(scorer, Forest):
        kind, definition = _plugin_trees(scorer, names, engine)
    elif not scorer.is_linear:
        kind, definition = "ranklib", network_text("RankNet", {}, scorer)
    elif scorer.layers[0].bias[0]:  # The plugin's own linear model has no intercept.
        kind, definition = "ranklib", linear_text({}, scorer)
    else:
        used, weights = _first_layer(scorer, names)
        kind, definition = "linear", json.dumps(dict(zip(used, weights[:, 0].tolist(), strict=True)))
    if kind == "ranklib" and not is_order_known:
        notice(
            "the plugin finds this model's features by position. Give the feature set with --features FILE "
            f"(from Python, features=[...]), unless it lists them in this order: {', '.join(names)}."
        )
    model = {"name": model_name, "model": {"type": f"model/{kind}", "definition": definition}}
    return json.dumps({"model": model}) + "\n"


def _plugin_trees(forest: Forest, names: list[str], engine: str) -> tuple[str, str]:
    """The model's type and definition.

    In `xgboost+json`, older plugins read a feature that doesn't match as 0, and newer ones follow each
    split's `missing`. Several 3.x releases for OpenSearch do neither, and always send it right.
    In `ranklib`, every release reads it as 0.
    """
    if (nodes := missing_unlike_zero(forest)).size:
        notice(
            f"this model tells a missing `{names[forest.feature[nodes[0]]]}` from 0. Older LTR plugins, and "
            "several for OpenSearch 3, cannot, and will rank wrongly. For a model that every release scores "
            "alike, train with 0 in place of missing values."
        )
    elif engine == "opensearch":
        return "ranklib", trees_text("LambdaMART", {"No. of trees": forest.n_trees}, [forest], weight=1.0)
    return "xgboost+json", json.dumps(_xgboost_dump(forest, names), separators=(",", ":"))


def require_shallow_trees(forest: Forest) -> None:
    for tree in range(forest.n_trees):
        if (depth := len(levels(forest, tree)) - 1) > MAX_NESTED_DEPTH:
            raise InputError(
                f"Tree {tree + 1} is {depth} splits deep, and search engines read trees of "
                f"up to {MAX_NESTED_DEPTH}. Train with fewer leaves."
            )


def solr_body(scorer: Forest | FeedForward, names: list[str], model_name: str, store: str | None) -> str:
    params: dict[str, Any]
    if isinstance(scorer, Forest):
        kind, params = "MultipleAdditiveTreesModel", _solr_trees(scorer, names)
        # Solr refuses a model without features, even one that only adds a constant.
        used = [names[column] for column in np.unique(scorer.feature) if column != LEAF] or names[:1]
    else:
        used, first = _first_layer(scorer, names)
        matrices = [first, *(layer.weights for layer in scorer.layers[1:])]
        layers = [
            {"matrix": matrix.T.tolist(), "bias": layer.bias.tolist(), "activation": layer.activation}
            for matrix, layer in zip(matrices, scorer.layers, strict=True)
        ]
        kind, params = "NeuralNetworkModel", {"layers": layers}
    header = {"class": _SOLR_MODELS + kind, "name": model_name} | ({"store": store} if store else {})
    body = {**header, "features": [{"name": name} for name in used], "params": params}
    if (stored := len(json.dumps(body, indent=2))) > _ZOOKEEPER_BYTES:  # Older Solrs store it indented.
        notice(
            f"Solr may store this model as {stored / 1e6:.1f} MB, and SolrCloud's ZooKeeper holds 1 MB for "
            "all models together. Train a smaller one, raise jute.maxbuffer, or load the file through a "
            "DefaultWrapperModel."
        )
    return json.dumps(body) + "\n"


def _first_layer(network: FeedForward, names: list[str]) -> tuple[list[str], np.ndarray]:
    """The features in use and their weights, with those of a repeated feature added up."""
    columns, place = np.unique(network.columns, return_inverse=True)
    weights = np.zeros((len(columns), len(network.layers[0].bias)))
    np.add.at(weights, place, network.layers[0].weights)
    return [names[column] for column in columns], weights


def _nested(
    forest: Forest, leaf: Callable[[int], _Node], split: Callable[[int, int, _Node, _Node], _Node]
) -> list[_Node]:
    """Each tree built from its leaves up, by `leaf(node)` and `split(node, depth, left, right)`."""
    roots = []
    for tree in range(forest.n_trees):
        by_depth = levels(forest, tree)
        built: dict[int, _Node] = {}
        for depth, level in reversed(list(enumerate(by_depth))):
            for node in level.tolist():
                if forest.feature[node] == LEAF:
                    built[node] = leaf(node)
                else:
                    built[node] = split(node, depth, built[forest.left[node]], built[forest.right[node]])
        roots.append(built[by_depth[0][0]])
    return roots


def _xgboost_dump(forest: Forest, names: list[str]) -> list[_Node]:
    conditions = strict_thresholds(forest).tolist()
    roots = np.repeat(forest.tree_offsets[:-1], np.diff(forest.tree_offsets))
    node_ids = (np.arange(len(roots)) - roots).tolist()

    def split(node: int, depth: int, left: _Node, right: _Node) -> _Node:
        return {
            "nodeid": node_ids[node],
            "depth": depth,
            "split": names[forest.feature[node]],
            "split_condition": conditions[node],
            "yes": left["nodeid"],
            "no": right["nodeid"],
            "missing": (left if forest.missing_left[node] else right)["nodeid"],
            "children": [left, right],
        }

    return _nested(forest, lambda node: {"nodeid": node_ids[node], "leaf": float(forest.value[node])}, split)


def _solr_trees(forest: Forest, names: list[str]) -> dict[str, Any]:
    thresholds = _thresholds_before_slack(forest, names)
    routes_missing = len(missing_unlike_zero(forest)) > 0

    def split(node: int, depth: int, left: _Node, right: _Node) -> _Node:
        test = {"feature": names[forest.feature[node]], "threshold": java_number(thresholds[node])}
        if routes_missing:
            test["missing"] = "left" if forest.missing_left[node] else "right"
        return {**test, "left": left, "right": right}

    roots = _nested(forest, lambda node: {"value": java_number(forest.value[node])}, split)
    trees = {"trees": [{"weight": "1.0", "root": root} for root in roots]}
    return {"isNullSameAsZero": False, **trees} if routes_missing else trees


def _thresholds_before_slack(forest: Forest, names: list[str]) -> np.ndarray:
    """Solr adds 1e-6 to each threshold as it loads, in float32. These become ours when it does."""
    wanted = np.clip(forest.threshold, np.finfo(np.float32).min, np.finfo(np.float32).max)
    nearest = wanted - _SOLR_SLACK
    with np.errstate(over="ignore"):
        candidates = np.stack(
            [nearest, *(np.nextafter(nearest, np.float32(end)) for end in (-np.inf, np.inf))]
        )
    exact = candidates + _SOLR_SLACK == wanted
    if (unreachable := np.flatnonzero(~exact.any(axis=0))).size:
        node = unreachable[0]
        raise InputError(
            f"Solr adds 1e-6 to every threshold, so it cannot split `{names[forest.feature[node]]}` at "
            f"exactly {forest.threshold[node]!s}. Multiply that feature by 1,000 or more, in Solr too, "
            "and train again."
        )
    return candidates[exact.argmax(axis=0), np.arange(len(wanted))]
