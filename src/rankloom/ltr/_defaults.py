"""Tree settings that suit the amount of data.

A few thousand judged rows are mostly noise: small, randomised trees and a low rate do best on them.
Hundreds of thousands support plain boosting. In between, each setting moves geometrically.
"""

import math

from rankloom.metrics._metric import Metric

_FEW_ROWS, _MANY_ROWS = 10_000, 200_000
_WIDE_CUTOFF = 30


def _between(n_rows: int, few: float, many: float) -> float:
    progress = min(max(math.log(n_rows / _FEW_ROWS, _MANY_ROWS / _FEW_ROWS), 0), 1)
    return round(few * (many / few) ** progress, 3)


def tree_defaults(n_rows: int, n_estimators: int | None, leaves_are_given: bool) -> dict[str, float]:
    # A user who sets the tree size expects plain boosting, as in other libraries: no sampling.
    size = _MANY_ROWS if leaves_are_given else n_rows
    n_estimators = n_estimators or round(_between(size, 1500, 500))
    return {
        "n_estimators": n_estimators,
        "max_leaves": round(_between(size, 8, 31)),
        # A short run has no time for small steps.
        "learning_rate": max(_between(size, 0.008, 0.1), min(0.1, 12.5 / n_estimators)),
        "min_samples_leaf": max(1, min(20, n_rows // 50)),
        # An L2 of 1 would outweigh the Hessians of a handful of rows.
        "l2": min(1.0, n_rows / 1000),
        "subsample": _between(size, 0.5, 1),
        "colsample": _between(size, 0.3, 1),
        "max_thresholds": round(_between(size, 2, 255)),
    }


def default_lambda_cutoff(n_rows: int, metric: Metric) -> int | None:
    """With few rows, the pairs below the metric's cut-off are too useful to throw away."""
    if metric.cutoff is None or metric.kind in ("precision", "recall"):  # These ignore order above it.
        return metric.cutoff
    return max(metric.cutoff, round(_between(n_rows, _WIDE_CUTOFF, 10)))
