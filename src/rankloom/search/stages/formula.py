"""Without a ranker: a short weighted sum of features. benchmarks/formula_weights.py chose the weights."""

from typing import Any

import numpy as np

from rankloom.index.indexer import PRETRAINED
from rankloom.search.features import compute_features
from rankloom.search.models import KEYWORD, Models
from rankloom.search.request import Request
from rankloom.search.stages.stage import Stage, drivers
from rankloom.search.tier import Tier

OF_ALL_FIELDS = {
    "bm25/best": 4.5,
    "closeness": 1.5,
    "as_typed": 0.6,
    "phrase": 0.4,
    f"cosine:{PRETRAINED}-best": 12.0,
}
OF_THE_TITLE = {
    "closeness:title": 0.5,
    "filled:{title}": 1.5,
    "trigrams_of_query": 1.5,
    "trigrams_of_title": 0.7,
}
_USUAL_WEIGHT, _TITLE_WEIGHT = 1.0, 2.0  # of a field that `[text] weights` does not name


class Formula(Stage):
    name = "rank"

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return request.is_ranked and models.ranker is None and is_formula(models, models.fused)

    def apply(self, tier: Tier) -> None:
        tier.scores = formula_scores(tier, tier.batch.models.fused)

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        names, values, weights = _terms(tier, tier.batch.models.fused)
        values = values[tier.places.values]
        return drivers(names, values, values * weights, len(names))


def is_formula(models: Models, sources: tuple[str, ...]) -> bool:
    """Whether the candidates of these sources are ordered by the formula, and not by fusing their ranks."""
    return set(sources) <= {KEYWORD, PRETRAINED} and not models.analyzer.is_format_1


def formula_scores(tier: Tier, sources: tuple[str, ...]) -> np.ndarray:
    _, values, weights = _terms(tier, sources)
    return (values * weights).sum(axis=1)


def formula_for(models: Models, sources: tuple[str, ...]) -> dict[str, float]:
    """A field that outweighs the title takes over that share of the title's part of the sum."""
    title, given = models.schema.title, models.settings.text.weights
    of_title = given.get(title, _TITLE_WEIGHT)
    scale = max(of_title, _USUAL_WEIGHT, *given.values())
    formula = OF_ALL_FIELDS | {
        name.format(title=title): each * of_title / scale for name, each in OF_THE_TITLE.items()
    }
    if len(models.schema.searched()) == 1:  # The title's features stand for all fields.
        formula[f"phrase:{title}"] = formula.pop("phrase")
    for field in given.keys() - {title}:
        formula[f"coverage:{field}"] = sum(OF_THE_TITLE.values()) * (given[field] - _USUAL_WEIGHT) / scale
    if PRETRAINED not in sources:
        del formula[f"cosine:{PRETRAINED}-best"]
    return formula


def _terms(tier: Tier, sources: tuple[str, ...]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The formula's features, their values (candidates, features), with 0 for missing, and their weights."""
    formula = formula_for(tier.batch.models, sources)
    _, names, matrix = compute_features(tier.inputs, tuple(formula))
    return (
        names,
        np.where(np.isnan(matrix), 0, matrix),
        np.array([formula[name] for name in names], np.float32),
    )
