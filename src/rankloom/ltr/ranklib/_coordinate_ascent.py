"""Coordinate Ascent (Metzler and Croft, 2007): a linear model tuned on the metric, one weight at a time."""

from collections.abc import Callable

import numpy as np

from rankloom.ltr.ranklib._flags import Flags
from rankloom.ltr.ranklib._lists import RankLists
from rankloom.ltr.ranklib._measure import Measure
from rankloom.ltr.ranklib._report import Progress, rounded

STEP_BASE, STEP_SCALE = 0.05, 2.0
_FIRST_STEP = 0.001
_ROUNDING = 1e-12  # A smaller gain comes from the order of summing, not from a better ranking.


def coordinate_ascent(
    train: RankLists,
    valid: RankLists | None,
    feature_ids: np.ndarray,
    measure: Measure,
    flags: Flags,
    progress: Progress,
) -> np.ndarray:
    """The best weights of all restarts, by validation data if there is any. Their L1 norm is 1."""
    random = np.random.default_rng(flags.seed)
    search = _LineSearch(train, measure.on(train), flags)
    judged = valid or train
    progress.start((7, 8, 7))
    results = []
    for restart in range(1, flags.r + 1):
        progress.say(f"[+] Random restart #{restart}/{flags.r}...")
        search.restart()
        gained = np.inf
        while gained > 0 and gained >= flags.tolerance:
            progress.rule()
            progress.row("Feature", "weight", measure)
            progress.rule()
            before = search.best
            for column in random.permutation(len(feature_ids)):
                if search.improve(column):
                    weight = search.weights[column]
                    progress.row(feature_ids[column], "+" * int(weight > 0) + rounded(weight), search.best)
            gained = search.best - before
        results.append(search.weights)
    return max(results, key=lambda weights: measure.mean(judged, _weighted_sum(judged.data.X.T, weights)))


def _weighted_sum(by_feature: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scores = np.zeros(by_feature.shape[1])
    for values, weight in zip(by_feature, weights, strict=True):
        scores += weight * values.astype(np.float64)
    return scores


class _LineSearch:
    def __init__(self, train: RankLists, per_list: Callable[[np.ndarray], np.ndarray], flags: Flags) -> None:
        self._by_feature = np.ascontiguousarray(train.data.X.T)
        self._per_list = per_list
        self._penalty = flags.reg or 0.0
        self._reach = np.cumsum(STEP_SCALE ** np.arange(flags.i))
        self._equal = np.full(len(self._by_feature), 1 / len(self._by_feature))
        # A feature that is constant within every list cannot change any order.
        self._varies = np.flatnonzero(train.varies(train.data.X).any(axis=0))

    def restart(self) -> None:
        self.weights = self._equal
        self._scores = _weighted_sum(self._by_feature, self.weights)
        self.best = self._merit(self.weights, self._scores)

    def improve(self, column: int) -> bool:
        """Try growing steps up, then down, then dropping the feature; keep the best if it gains."""
        if column not in self._varies:
            return False
        values, weight = self._by_feature[column].astype(np.float64), self.weights[column]
        step = STEP_BASE * abs(weight) if 0 < abs(weight) < 2 * _FIRST_STEP else _FIRST_STEP
        direction = np.arange(len(self.weights)) == column
        found = None
        for change in [*(step * self._reach), *(-step * self._reach), -weight]:
            weights = self.weights + change * direction
            if weights.any():
                merit = self._merit(weights, self._scores + change * values)
                if merit > self.best + _ROUNDING:
                    self.best, found = merit, change
        if found is None:
            return False
        weights = self.weights + found * direction
        size = np.abs(weights).sum()
        self.weights, self._scores = weights / size, (self._scores + found * values) / size
        return True

    def _merit(self, weights: np.ndarray, scores: np.ndarray) -> float:
        distance = np.linalg.norm(weights / np.abs(weights).sum() - self._equal) if self._penalty else 0
        return float(self._per_list(scores).mean() - self._penalty * distance)
