"""The relevance model: boosted trees on the logistic loss, which may start from the ranker's score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from rankloom import ltr
from rankloom.search.relevance_filter import RelevanceModel, sigmoid


def fit_relevance_model(
    matrix: np.ndarray,
    is_relevant: np.ndarray,
    monotone: dict[str, int],
    ranker_scores: np.ndarray | None,
    seed: int,
) -> RelevanceModel:
    """`monotone` names the columns of `matrix`.

    A ranker has learned from far more labels than there are ratings, so trees only correct it a little.
    """
    from_ranker = ranker_scores is not None
    scores = np.zeros(len(matrix)) if ranker_scores is None else ranker_scores
    weight, intercept = _calibrate(scores, is_relevant)
    trees = _LogisticTrees(
        n_estimators=30 if from_ranker else 80,
        learning_rate=0.03 if from_ranker else 0.1,
        max_leaves=15 if len(matrix) >= 20_000 else 7,
        min_samples_leaf=int(np.clip(len(matrix) // 100, 5, 30)),
        l2=5.0,
        colsample=0.3,
        monotone_constraints=list(monotone.values()),
        early_stopping_rounds=None,
        random_state=seed,
    )
    trees.loss = _LogisticLoss(is_relevant, weight * scores, intercept)
    # Each row is a query of its own, so the loss sees the rows in this order.
    trees.fit(matrix, is_relevant.astype(float), qid=np.arange(len(matrix)))
    return RelevanceModel(trees._forest, list(monotone), weight)


@dataclass
class _LogisticLoss:
    targets: np.ndarray
    offsets: np.ndarray
    base_score: float

    def compute(self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> None:
        chances = sigmoid(scores + self.offsets)
        gradients[:] = chances - self.targets
        hessians[:] = chances * (1 - chances)


class _LogisticTrees(ltr.MART):
    loss: _LogisticLoss

    def _objective(self, *_: Any) -> _LogisticLoss:
        return self.loss


def _calibrate(scores: np.ndarray, is_relevant: np.ndarray) -> tuple[float, float]:
    """Platt scaling: the weight, never negative, and the intercept that turn scores into log-odds."""
    spread = float(scores.std()) or 1.0
    inputs = np.column_stack([scores / spread, np.ones(len(scores))])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = inputs @ parameters
        # The penalty keeps the answer finite where the scores separate the ratings perfectly.
        value = (np.logaddexp(0, log_odds) - is_relevant * log_odds).sum() + 0.05 * parameters @ parameters
        return value, (sigmoid(log_odds) - is_relevant) @ inputs + 0.1 * parameters

    weight, intercept = minimize(loss, np.zeros(2), jac=True, bounds=[(0, None), (None, None)]).x
    return float(weight / spread), float(intercept)
