"""The ranker's features. Each family declares those that suit an engine, and says how to compute each.

A saved ranker takes its columns by name. So a feature may be added, but none may be dropped, be moved past
another or change its meaning.
"""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rankloom._jit import kernel
from rankloom.search.features import (
    attributes,
    caller,
    context,
    embeddings,
    history,
    retrieval,
    session,
    spelling,
    words,
)
from rankloom.search.features.feature import GAP, RATIO, Feature, Inputs, Part
from rankloom.search.models import Models

FAMILIES: list[Callable[[Models], Iterable[Feature]]] = [
    retrieval.features,
    words.features,
    spelling.features,
    embeddings.features,
    attributes.features,
    context.features,
    history.features,
    words.exactness,
    caller.features,
    session.features,
]


class Features(NamedTuple):
    declared: list[Feature]
    names: list[str]
    matrix: np.ndarray  # (candidates, features) float32; NaN is missing


class _Plan:
    """The named features; or else those that the engine's ranker reads, or all if it has none yet."""

    def __init__(self, models: Models, names: tuple[str, ...] | None) -> None:
        # A searcher who could move such a feature could narrow a private value down, search by search.
        private = {field.name for field in models.schema.fields if field.private}
        self.declared = [
            feature._replace(compute=_missing) if feature.probes in private else feature
            for family in FAMILIES
            for feature in family(models)
        ]
        if (known := names or getattr(models.ranker, "feature_names_in_", None)) is not None:
            wanted = set(known)
            self.declared = [feature for feature in self.declared if feature.name in wanted]
        self.names = [feature.name for feature in self.declared]
        # Features that are rows of one block, or differ only in `versus_best`, share a computation.
        self.blocks: dict[tuple[Callable[..., Any], tuple[Any, ...]], int] = {}
        computed = (each.compute for each in self.declared)
        parts = [each if isinstance(each, Part) else Part(_one_row, 0, (each,)) for each in computed]
        self.places = np.array(
            [
                (self.blocks.setdefault((each.function, each.arguments), len(self.blocks)), each.row)
                for each in parts
            ]
        )
        self.versus_best = np.array([each.versus_best for each in self.declared])
        self.rows: np.ndarray | None = None  # of the features in all the blocks, once their heights are known


def _one_row(inputs: Inputs, compute: Callable[[Inputs], np.ndarray]) -> np.ndarray:
    return compute(inputs)[None]


def _missing(inputs: Inputs) -> np.ndarray:
    return np.full(len(inputs.owners), np.nan)


_PLANS: WeakKeyDictionary[Models, dict[tuple[str, ...] | None, _Plan]] = WeakKeyDictionary()


def compute_features(inputs: Inputs, names: tuple[str, ...] | None = None) -> Features:
    plans = _PLANS.setdefault(inputs.models, {})
    plan = plans.get(names) or plans.setdefault(names, _Plan(inputs.models, names))
    with np.errstate(over="ignore"):
        blocks = [function(inputs, *arguments) for function, arguments in plan.blocks]
        values = np.concatenate(blocks, dtype=np.float32)
    if plan.rows is None:
        plan.rows = np.array([0, *accumulate(map(len, blocks))])[plan.places[:, 0]] + plan.places[:, 1]
    matrix = _assemble(values, plan.rows, plan.versus_best, inputs.rows.offsets)
    return Features(plan.declared, plan.names, matrix)


@kernel
def _assemble(
    values: np.ndarray, rows: np.ndarray, versus_best: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """values (computations, n), rows and versus_best (features,), offsets (queries + 1,) -> (n, features).

    A value that float32 cannot hold, such as the difference of two huge numbers, becomes missing.
    """
    matrix, column = np.empty((values.shape[1], len(rows)), np.float32), np.empty(values.shape[1], np.float32)
    for query in range(len(offsets) - 1):
        candidates = range(np.uint64(offsets[query]), np.uint64(offsets[query + 1]))
        for feature in range(np.uint64(len(rows))):
            row, comparison, best = np.uint64(rows[feature]), versus_best[feature], np.float32(-np.inf)
            if comparison:
                for at in candidates:
                    best = values[row, at] if values[row, at] > best else best  # What is missing never is.
            divisor = best + np.float32(1e-9) if comparison == RATIO else np.float32(1)
            shift = best if comparison == GAP else np.float32(0)
            for at in candidates:  # Apart, so that it is vectorised.
                value = (values[row, at] - shift) / divisor
                column[at] = value if abs(value) < np.float32(np.inf) else np.float32(np.nan)
            for at in candidates:
                matrix[at, feature] = column[at]
    return matrix
