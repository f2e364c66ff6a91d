"""What a feature declares, and what it is computed from."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from rankloom._arrays import Ragged
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates

RATIO, GAP = 1, 2
_TOP_CANDIDATES = 5

P = ParamSpec("P")
T = TypeVar("T")


class Inputs:
    """A batch's candidates with their analysed documents."""

    def __init__(self, batch: Batch, candidates: Candidates) -> None:
        self.queries, self.snapshot, self.models = batch.queries, batch.snapshot, batch.models
        self.candidates = candidates
        self.documents, rows = batch.snapshot.records(candidates.docs.values)
        self.rows = candidates.docs.holding(rows)  # of each candidate in `documents`
        self.owners = self.rows.owners  # each candidate's query
        self.computed: dict[Hashable, Any] = {}


class Feature(NamedTuple):
    name: str
    compute: Callable[[Inputs], np.ndarray]  # a value for each candidate
    rising: bool = False  # More of it may only raise a document.
    uses_labels: bool = False  # It is too good on the queries that the engine has learned from.
    versus_best: int = 0  # RATIO or GAP: the value is compared with the query's highest
    probes: str | None = None  # the field that it compares with something that a searcher chooses

    def with_ratio(self) -> tuple["Feature", "Feature"]:
        return self, self._replace(name=f"{self.name}/best", versus_best=RATIO)

    def as_gap(self, name: str) -> "Feature":
        return self._replace(name=f"{name}-best", versus_best=GAP)


def once(function: Callable[Concatenate[Inputs, P], T]) -> Callable[Concatenate[Inputs, P], T]:
    """For work that several features share: it is done once for each batch."""

    def remembered(inputs: Inputs, /, *arguments: P.args, **_: P.kwargs) -> T:
        if (result := inputs.computed.get(key := (function, *arguments))) is None:
            result = inputs.computed[key] = function(inputs, *arguments, **_)
        return result

    return remembered


@dataclass(frozen=True)
class Part:
    """The computation of one feature: a row of `function(inputs, *arguments)`, which is called only once."""

    function: Callable[..., Any]
    row: int
    arguments: tuple[Any, ...]

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self.function(inputs, *self.arguments)[self.row]


def part(function: Callable[..., Any], row: int, *arguments: Any) -> Part:
    return Part(function, row, arguments)


@once
def top_candidates(inputs: Inputs) -> Ragged:
    """Their rows. Relevant documents resemble each other, even those that share no word with the query."""
    best = inputs.candidates.top(_TOP_CANDIDATES)
    return best.holding(inputs.rows.values[best.values])
