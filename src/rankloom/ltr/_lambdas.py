"""The lambda gradients, for trees and networks alike.

For two documents of a query, rho = 1 / (1 + e^(better's score - worse's score)). The pair adds
rho * |delta| to the worse one's gradient and takes it from the better one's, and adds
rho * (1 - rho) * |delta| to both Hessians. Delta is the change in the metric if the two swapped places,
or 1 for the plain RankNet loss.
"""

import math

import numpy as np

from rankloom._errors import InputError
from rankloom._jit import kernel
from rankloom.metrics._evaluate import Evaluator
from rankloom.metrics._kernels import NO_ALLOCATION, sort_top
from rankloom.metrics._metric import AVERAGE_PRECISION, CASCADE, WEIGHTED_SUM, Metric

PAIRWISE = 3  # The RankNet loss, numbered after the metrics' forms.
LARGEST_WORTH = 1024


class NoPairs(InputError):
    """No query has two documents that the metric tells apart."""


class Lambdas:
    """Gradients for fixed grades, grouped by query. A `metric` of None means the plain RankNet loss.

    `damped` scales a query's lambdas by log2(1 + S) / S, where S is twice their sum over its pairs, so that
    queries with many pairs do not drown the rest. It also divides each delta by 0.01 plus the pair's score
    gap, which turns attention to the pairs that one tree can still reorder.
    """

    def __init__(
        self,
        metric: Metric | None,
        grades: np.ndarray,
        offsets: np.ndarray,
        query_weights: np.ndarray,
        damped: bool = False,
    ) -> None:
        sizes = np.diff(offsets)
        self.offsets = offsets
        self._longest = int(sizes.max())
        self._damped = damped
        self._order = np.arange(len(grades), dtype=np.int32)
        if metric is None:
            self._form, self._weights, self._units = PAIRWISE, np.ones(self._longest), np.ones(len(sizes))
            worths = np.unique(grades, return_inverse=True)[1].astype(np.float64)
        else:
            prepared = Evaluator(metric, grades, offsets)
            self._form, self._weights, self._units = metric.form, prepared.weights, 1 / prepared.divisors
            worths = prepared.worths
        if self._form == WEIGHTED_SUM:
            # Gains can be far beyond float32. Their shares of the ideal DCG cannot.
            worths, self._units = worths * np.repeat(self._units, sizes), np.ones(len(sizes))
            worths /= max(1.0, worths.max() / LARGEST_WORTH)
        self.worths = np.where(worths > 1e-20, worths, 0).astype(np.float32)
        starts = offsets[:-1]
        has_pairs = np.maximum.reduceat(self.worths, starts) > np.minimum.reduceat(self.worths, starts)
        self.query_weights = query_weights * has_pairs
        if not self.query_weights.any():
            binary = metric is not None and metric.kind not in ("ndcg", "dcg", "err")
            raise NoPairs(
                f"No query has both a grade of 0 and a grade above 0, which {metric} needs to learn from. "
                "Add rows that are not relevant, or train for ndcg."
                if binary
                else "No query has two different grades, so there is no order to learn. Check y and qid."
            )
        self.steps = sizes * (30 + np.minimum(sizes, len(self._weights)) * has_pairs)

    def compute(
        self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, queries: slice = slice(0, None)
    ) -> None:
        """Fill the rows of `queries`. Threads may take disjoint ranges."""
        query_weights = self.query_weights[queries]
        offsets = self.offsets[queries.start : queries.start + len(query_weights) + 1]
        if self._form != PAIRWISE:
            sort_top(scores, offsets, len(self._weights), self._order)
        _add_pairs(
            self._form, self.worths, self._weights, self._units[queries], query_weights, self._damped,
            scores, offsets, self._order, np.empty((8, self._longest + _LANES), np.float32),
            gradients, hessians,
        )  # fmt: skip


_LANES = 16  # Lists are padded to whole vectors, so that the pair loop needs no scalar tail.


@kernel(**NO_ALLOCATION)
def swap_deltas(form: int, worth: np.ndarray, weight: np.ndarray, i: int, n: int, delta: np.ndarray) -> None:
    """Fill delta[j], for i < j < n, with |change in the metric's total| if ranks i and j swapped.

    `worth` and `weight` are float32, by rank; `weight` is 0 past the cut-off.
    """
    mine, my_weight = worth[i], weight[i]
    later = range(np.uint64(i + 1), np.uint64(n))
    if form == WEIGHTED_SUM:
        for j in later:
            delta[j] = abs((mine - worth[j]) * (my_weight - weight[j]))
    elif form == CASCADE:
        reach = 1.0
        for above in range(i):
            reach *= 1.0 - worth[above]
        # Of searchers who pass rank i: `passing` reach j, and those who stop between earn `between`.
        passing, between = 1.0, 0.0
        for j in later:
            delta[j] = abs(reach * (mine - worth[j]) * (my_weight - between - weight[j] * passing))
            if weight[j] > 0 and passing > 1e-30:
                between += weight[j] * worth[j] * passing
                passing *= 1.0 - worth[j]
    elif form == AVERAGE_PRECISION:
        hits = 1.0
        for above in range(i):
            hits += worth[above]
        # At rank i a relevant document earns `at_top`, with what it adds to the precision of those between.
        at_top = hits * my_weight
        for j in later:
            delta[j] = abs((mine - worth[j]) * (at_top - hits * weight[j]))
            at_top += worth[j] * weight[j]
            hits += worth[j]
    else:
        for j in later:
            delta[j] = mine != worth[j]


@kernel(fastmath={"reassoc", "nsz", "nnan", "ninf"}, **NO_ALLOCATION)
def _add_pairs(
    form: int,
    worths: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    query_weights: np.ndarray,
    damped: bool,
    scores: np.ndarray,
    offsets: np.ndarray,
    order: np.ndarray,
    scratch: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """worths, gradients, hessians: float32 (rows,); units, query_weights: float64 (queries,);
    scratch: float32 (8, longest query + _LANES). The rest are as in `rankloom.metrics._kernels`.
    """
    worth, weight, score, odds = scratch[0], scratch[1], scratch[2], scratch[3]
    delta, gradient, hessian = scratch[4], scratch[5], scratch[6]
    for rank in range(len(weight)):
        weight[rank] = weights[rank] if rank < len(weights) else 0
    for query in range(len(offsets) - 1):
        rows = order[offsets[query] : offsets[query + 1]]
        n = len(rows)
        padded = -(-n // _LANES) * _LANES
        for rank in range(padded):
            worth[rank] = score[rank] = delta[rank] = gradient[rank] = hessian[rank] = 0
        factor = query_weights[query] * units[query]
        if factor > 0:
            highest = lowest = scores[rows[0]]
            for rank in range(n):
                highest = max(highest, scores[np.uint32(rows[rank])])
                lowest = min(lowest, scores[np.uint32(rows[rank])])
            for rank in range(n):
                worth[rank] = worths[np.uint32(rows[rank])]
                score[rank] = max(scores[np.uint32(rows[rank])] - highest, -160.0)
            # One exponential a document instead of one a pair; the shift keeps it within float32.
            for rank in range(padded):
                odds[rank] = _exp(score[rank] + 80.0)
            gap_floor, gap_slope = np.float32(1), np.float32(0)
            if damped and highest > lowest:
                gap_floor, gap_slope = np.float32(0.01), np.float32(1)
            total = np.float32(0)
            for i in range(min(len(weights), n - 1)):
                delta[i] = 0
                swap_deltas(form, worth, weight, i, n, delta)
                my_worth, my_score, my_odds = worth[i], score[i], odds[i]
                my_gradient = my_hessian = np.float32(0)
                for j in range(np.uint64(i - i % _LANES), np.uint64(padded)):
                    share = np.float32(1) / (my_odds + odds[j])
                    i_wins, j_wins = my_odds * share, odds[j] * share
                    size = delta[j] / (gap_floor + gap_slope * abs(my_score - score[j]))
                    push = size * (j_wins if my_worth > worth[j] else -i_wins)
                    curvature = size * i_wins * j_wins
                    gradient[j] += push
                    hessian[j] += curvature
                    my_gradient -= push
                    my_hessian += curvature
                    total += abs(push)
                gradient[i] += my_gradient
                hessian[i] += my_hessian
            strength = 2.0 * total * units[query]
            if damped and strength > 1e-12:
                factor *= math.log2(1 + strength) / strength
        for rank in range(n):
            gradients[np.uint32(rows[rank])] = gradient[rank] * factor
            hessians[np.uint32(rows[rank])] = hessian[rank] * factor


@kernel(inline="always")
def _exp(x: float) -> float:
    """e^x to float32's precision for |x| <= 80, in arithmetic that vectorises: a short series, squared."""
    x *= 1 / 1024
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(10):
        y *= y
    return y
