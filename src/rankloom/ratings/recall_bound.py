"""The highest threshold whose loss of recall on new queries is, with confidence, within a limit."""

import math

import numpy as np
from scipy.special import betaincinv

CONFIDENCE = 0.95
_MOST_THRESHOLDS = 400


def fewest_queries(allowed_loss: float) -> int:
    """With fewer queries, even an observed loss of 0 would not show that the loss is within the limit."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - allowed_loss))


def choose_threshold(scores: np.ndarray, queries: np.ndarray, allowed_loss: float) -> float | None:
    """`scores` are out-of-fold, of relevant results, and `queries` names the query of each.

    A result is lost if it scores below the threshold. The limit holds both for the share of all relevant
    results that is lost and for the mean of each query's share. Thresholds are tried upwards and the first
    failure ends the search, so trying many costs no confidence.
    """
    _, query, sizes = np.unique(queries, return_inverse=True, return_counts=True)
    shares = np.linspace(0, allowed_loss, _MOST_THRESHOLDS)
    chosen = None
    for threshold in np.unique(np.quantile(scores, shares, method="lower")):
        lost = np.bincount(query, scores < threshold)
        pooled = _upper_bound(lost, sizes, len(scores))
        averaged = _upper_bound(lost / sizes, np.ones(len(sizes)), len(scores))
        if max(pooled, averaged) > allowed_loss:
            break
        chosen = float(threshold)
    return chosen


def _upper_bound(lost: np.ndarray, sizes: np.ndarray, results: int) -> float:
    """Clopper-Pearson for `lost.sum() / sizes.sum()`, at the effective size of the sample.

    One query's results tend to be lost together, so they count for less than as many independent ones.
    With few losses the variance is underestimated, so one query that lost everything is added to it.
    """
    total = sizes.sum()
    share = lost.sum() / total
    mean_size = total / len(sizes)
    variance = (((lost - share * sizes) ** 2).sum() + mean_size**2) / total**2
    padded = (lost.sum() + mean_size) / (total + mean_size)
    effective = np.clip(padded * (1 - padded) / variance, 1, results) if share else len(sizes)
    return float(betaincinv(share * effective + 1, (1 - share) * effective, CONFIDENCE))
