"""The relevance filter: a model, learned from ratings, of which candidates are irrelevant."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from rankloom.ltr._forest import Forest

FIRST_PAGE = 10
_SAVED_MEASURES = (
    "queries",
    "ratings",
    "recall_loss",
    "irrelevant_removed",
    "precision_before",
    "precision_after",
)


@dataclass(frozen=True)
class RelevanceModel:
    """The log-odds of relevance are the trees' sum plus a multiple of the ranker's score."""

    forest: Forest
    features: list[str]  # those of the ranker's that the trees read, in their order
    ranker_weight: float

    def chances(self, names: Sequence[str], matrix: np.ndarray, ranker_scores: np.ndarray) -> np.ndarray:
        column = {name: at for at, name in enumerate(names)}
        trees = self.forest.predict(matrix.take([column[name] for name in self.features], axis=1))
        return sigmoid(trees + self.ranker_weight * ranker_scores)

    def to_tree(self) -> dict[str, Any]:
        forest = self.forest.to_tree() | {"n_features": self.forest.n_features}
        return {"forest": forest, "features": self.features, "ranker_weight": self.ranker_weight}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "RelevanceModel":
        return cls(
            Forest.from_tree(tree["forest"], tree["forest"]["n_features"]),
            tree["features"],
            tree["ranker_weight"],
        )


@dataclass(frozen=True)
class Measured:
    """What a filter did to rated results whose queries it had not been trained on."""

    queries: int
    ratings: int
    recall_loss: float
    irrelevant_removed: float
    precision_before: float
    precision_after: float


@dataclass(frozen=True)
class RelevanceFilter:
    model: RelevanceModel
    threshold: float
    allowed_loss: float  # of recall, as the user stated it
    # A kind of result that was hardly rated keeps its place on the first page. Further down it is judged
    # like any other, or it would fill every gap that the filter makes.
    judges_keyword_results: bool
    judges_other_results: bool
    measured: Measured
    remarks: list[str]

    def keeps(self, chances: np.ndarray, by_keyword: np.ndarray, on_first_page: np.ndarray) -> np.ndarray:
        is_judged = np.where(by_keyword, self.judges_keyword_results, self.judges_other_results)
        return (chances >= self.threshold) | (on_first_page & ~is_judged)

    def to_tree(self) -> dict[str, Any]:
        return {
            "model": self.model.to_tree(),
            "threshold": self.threshold,
            "allowed_loss": self.allowed_loss,
            "judges_keyword_results": self.judges_keyword_results,
            "judges_other_results": self.judges_other_results,
            "measured": dict(zip(_SAVED_MEASURES, astuple(self.measured), strict=True)),
            "remarks": self.remarks,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "RelevanceFilter":
        return cls(
            RelevanceModel.from_tree(tree["model"]),
            tree["threshold"],
            tree["allowed_loss"],
            tree["judges_keyword_results"],
            tree["judges_other_results"],
            Measured(*(tree["measured"][name] for name in _SAVED_MEASURES)),
            tree["remarks"],
        )


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))
