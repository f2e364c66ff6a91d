"""The candidates of one retrieval, as the stages work on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom._lazy import lazy
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates
from rankloom.search.features import Features, compute_features
from rankloom.search.features.feature import Inputs
from rankloom.search.sources import Source


@dataclass
class Tier:
    """A search has one tier, and more if its page lies deeper than the ranker's usual candidates."""

    batch: Batch
    candidates: Candidates
    sources: Sequence[Source] = ()
    stages: Sequence[Any] = ()  # each a `Stage`, whose module imports this one
    scores: np.ndarray = field(init=False)  # (candidates,), set by the first stage
    kept: np.ndarray | None = None  # (candidates,) bool, once a stage has removed some
    evidence: dict[str, Any] = field(default_factory=dict)  # by stage, for its explanations
    cause: str | None = None  # the action of the rules that moved its results
    places: Ragged = field(init=False)  # of the candidates that became results, best first

    @lazy
    def inputs(self) -> Inputs:
        return Inputs(self.batch, self.candidates)

    @lazy
    def features(self) -> Features:
        features = compute_features(self.inputs)
        self.batch.stopwatch.lap("features")
        return features

    def copy(self) -> "Tier":
        vars(other := object.__new__(Tier)).update(vars(self))
        return other

    def keep(self, mask: np.ndarray) -> None:
        self.kept = mask if self.kept is None else self.kept & mask
