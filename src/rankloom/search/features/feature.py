"""What a feature declares, and what it is computed from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._lazy import lazy
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates

RATIO, GAP = 1, 2
_TOP_CANDIDATES = 5


class Inputs:
    """A batch's candidates with their analysed documents."""

    def __init__(self, batch: Batch, candidates: Candidates) -> None:
        self.queries, self.snapshot, self.models = batch.queries, batch.snapshot, batch.models
        self.candidates = candidates
        self.documents, rows = batch.snapshot.records(candidates.docs.values)
        self.rows = Ragged(rows, candidates.docs.offsets)  # of each candidate in `documents`

    @lazy
    def owners(self) -> np.ndarray:
        """Each candidate's query."""
        return self.rows.owners

    @lazy
    def top(self) -> Ragged:
        """The rows of the top candidates. Relevant documents are alike, even with no word of the query."""
        return self.candidates.top(_TOP_CANDIDATES, self.rows.values)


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
