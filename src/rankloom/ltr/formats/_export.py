"""Write a ranker in another program's format, or say why that format cannot hold it."""

import difflib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.ltr._boosting import MART, TreeRanker
from rankloom.ltr._forest import LEAF, Forest
from rankloom.ltr._neural import NetworkRanker
from rankloom.ltr._ranker import Ranker
from rankloom.ltr.formats import _trees
from rankloom.ltr.formats._feed_forward import FeedForward
from rankloom.ltr.formats._files import content_lines, write_text
from rankloom.ltr.formats._lightgbm import lightgbm_text
from rankloom.ltr.formats._ranklib_read import RankLibModel
from rankloom.ltr.formats._ranklib_write import linear_text, network_text, trees_text
from rankloom.ltr.formats._search_engines import plugin_body, require_shallow_trees, solr_body
from rankloom.ltr.formats._sources import Features, load_model
from rankloom.ltr.formats._xgboost import xgboost_json

_SEARCH_ENGINES = ("elasticsearch", "opensearch", "solr")
_TARGETS = ("ranklib", "lightgbm", "xgboost", *_SEARCH_ENGINES)


def export(
    model: Ranker | str | os.PathLike[str],
    to: str,
    path: str | os.PathLike[str] | None = None,
    *,
    features: Sequence[str] | None = None,
    name: str = "rankloom",
    store: str | None = None,
    non_negative: bool = False,
) -> str:
    """Return `model` as the text that `to` loads, and write it to `path` if given.

    model: a fitted ranker, or the path of a saved one or of a RankLib model.
    to: ranklib, lightgbm, xgboost, elasticsearch, opensearch or solr.
    features: the target's feature names, in its order. A model that knows its features' names is matched
        to them by name; any other, by position.
    name, store: the model's name in a search engine, and Solr's feature store.
    non_negative: keep the order but raise every score to 0 or more, as Lucene demands.
    """
    target = str(to).lower()
    if target not in _TARGETS:
        raise InputError(f"Cannot export to {to!r}. Choose from {', '.join(_TARGETS)}.")
    source = load_model(Path(model)) if isinstance(model, str | os.PathLike) else model
    scorer, names = _line_up(_scorer(source), Features.of_model(source), features)
    if non_negative:
        scorer = _non_negative(scorer)
    if isinstance(scorer, FeedForward) and target in ("ranklib", "elasticsearch", "opensearch"):
        _require_logistic(scorer, target)

    if target in _SEARCH_ENGINES:
        text = _upload_body(scorer, names, target, name, store, features is not None)
    elif target == "ranklib":
        text = _ranklib_text(scorer, names, source)
    elif isinstance(scorer, Forest):
        text = (lightgbm_text if target == "lightgbm" else xgboost_json)(scorer, names)
    else:
        raise InputError(f"The {target} format holds trees, and this model has none. Export it to solr.")
    if isinstance(source, NetworkRanker):
        notice(
            f"{target} reads a missing value as 0, and this network as the feature's mean. Leave none out."
        )
    if path is not None:
        write_text(Path(path), text)
    return text


def read_feature_names(path: Path) -> list[str]:
    """One name a line, or the JSON of a feature set as the search engines take and return it."""
    lines = [line for _, line in content_lines(path)]
    if not lines or not lines[0].startswith(("{", "[")):
        return lines
    try:
        found = json.loads("\n".join(lines))
        for wrapper in ("_source", "featureset", "features"):
            if isinstance(found, dict):
                found = found.get(wrapper, found)
        return [feature if isinstance(feature, str) else feature["name"] for feature in found[:]]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = (
            f"line {error.lineno}: {error.msg}"
            if isinstance(error, json.JSONDecodeError)
            else "no named features"
        )
        raise InputError(f"{path} is not a feature set ({cause}). List the names, one a line.") from None


def _scorer(model: object) -> Forest | FeedForward:
    if isinstance(model, RankLibModel):
        scorer = model.scorer
    elif isinstance(model, TreeRanker):
        model._require_fitted()
        scorer = model._forest
    elif isinstance(model, NetworkRanker):
        model._require_fitted()
        scorer = FeedForward.of_network(model._network)
    else:
        raise InputError(
            f"A {type(model).__name__} cannot be exported. Give a fitted ranker or a model file."
        )
    return _trees.without_base_score(scorer) if isinstance(scorer, Forest) else scorer


def _line_up(
    scorer: Forest | FeedForward, own: Features, given: Sequence[str] | None
) -> tuple[Forest | FeedForward, list[str] | None]:
    """The scorer on the target's columns, and their names."""
    own_names = None if own.zero_based else own.names
    if given is None:
        return scorer, own_names
    names = list(given)
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in names):
        raise InputError("The features must be a list of names. Give each as text.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The feature list has `{repeated[0]}` twice. Name each feature once.")

    if own_names is None:
        if len(names) < own.count or (len(names) > own.count and own.count_is_exact):
            raise InputError(
                f"The model takes features 1 to {own.count}, but the feature list has {len(names)} names. "
                "List the features that it was trained on, in the same order."
            )
        columns = np.arange(own.count)
    else:
        places = {name: place for place, name in enumerate(names)}
        columns = np.array([places.get(name, LEAF) for name in own_names])
        used = scorer.feature[scorer.feature != LEAF] if isinstance(scorer, Forest) else scorer.columns
        if absent := [own_names[column] for column in np.unique(used) if columns[column] == LEAF]:
            close = difflib.get_close_matches(absent[0], names, n=1)
            raise InputError(
                f"The model uses `{'`, `'.join(absent[:10])}`, which the feature list lacks"
                f"{f' (it has `{close[0]}`)' if close else ''}. Add or rename them."
            )
    if isinstance(scorer, Forest):
        return _trees.on_columns(scorer, columns, len(names)), names
    return scorer.on_columns(columns, len(names)), names


def _non_negative(scorer: Forest | FeedForward) -> Forest | FeedForward:
    if isinstance(scorer, Forest):
        return _trees.with_non_negative_leaves(scorer)
    if scorer.activations[-1] == "sigmoid":
        return scorer
    if scorer.activations[-2:] != ["sigmoid", "identity"]:
        raise InputError(
            "This model's scores have no bounds, so they cannot all be made non-negative in the same order. "
            "Train trees, or a network with activation='tanh' or 'sigmoid'."
        )
    weights, bias = scorer.layers[-1].weights, scorer.layers[-1].bias[0]
    return scorer.with_logistic_output(bias + weights[weights < 0].sum(), bias + weights[weights > 0].sum())


def _require_logistic(network: FeedForward, target: str) -> None:
    """RankLib's networks, the only ones that the Elasticsearch plugin runs too, are logistic throughout."""
    if "relu" in network.activations:
        raise InputError(
            f"The {target} format has no relu units. "
            "Train with activation='tanh' or 'sigmoid', or export to solr."
        )
    if not network.is_linear and network.activations[-1] != "sigmoid":
        raise InputError(
            f"In the {target} format a network ends in a logistic function, which would change the scores "
            "but not their order. Accept that with --non-negative (from Python, non_negative=True)."
        )


def _upload_body(
    scorer: Forest | FeedForward,
    names: list[str] | None,
    engine: str,
    name: str,
    store: str | None,
    is_order_known: bool,
) -> str:
    if names is None:
        raise InputError(
            "A search engine finds features by name, and this model's have none. "
            "List them in order with --features FILE (from Python, features=[...])."
        )
    if isinstance(scorer, Forest):
        require_shallow_trees(scorer)
    if engine == "solr":
        return solr_body(scorer, names, name, store)
    if isinstance(scorer, Forest) and _trees.lowest_leaves(scorer).sum() < 0:
        notice("this model may give negative scores, which Lucene rejects. --non-negative prevents that.")
    return plugin_body(scorer, names, name, engine, is_order_known)


def _ranklib_text(scorer: Forest | FeedForward, names: list[str] | None, source: object) -> str:
    if isinstance(scorer, FeedForward):
        return linear_text({}, scorer) if scorer.is_linear else network_text("RankNet", {}, scorer)
    if (nodes := _trees.missing_unlike_zero(scorer)).size:
        column = scorer.feature[nodes[0]]
        raise InputError(
            f"RankLib reads a missing value as 0, but this model tells them apart for feature "
            f"{f'`{names[column]}`' if names else column + 1}. Train with 0 in place of missing values, "
            "or export to another format."
        )
    kind = "MART" if isinstance(source, MART) else "LambdaMART"
    return trees_text(kind, {"No. of trees": scorer.n_trees}, [scorer], weight=1.0)
