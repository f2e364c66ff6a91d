"""Everything that boosting keeps for each row: its bins, its gradient, its node and its score."""

from typing import Protocol

import numpy as np

from rankloom.ltr._binning import Bins, empty_by_row
from rankloom.ltr._histogram import Histograms, Pool, Scale, pack
from rankloom.ltr._node_rows import Cut, NodeRows, Span
from rankloom.ltr._objectives import Objective
from rankloom.ltr._ranker import Job
from rankloom.ltr._split_finding import SPLIT, SplitContext, find_splits, scratch_for
from rankloom.ltr._tree import Tree


class Rows(Protocol):
    """What boosting asks of its data, whether that is here or spread over a cluster."""

    bins: Bins
    n_rows: int

    @property
    def histograms(self) -> Pool: ...

    def start_tree(self, sampled: np.ndarray | None) -> tuple[float, float]:
        """Put the `sampled` rows in the root. Gives the sums of all absolute gradients and all Hessians."""

    def sum_root(self, scale: Scale) -> tuple[int, int]:
        """Round the gradients to `scale`. Gives the root's number of rows and its histogram's slot."""

    def split(self, cuts: list[Cut]) -> list[int]: ...

    def sum_nodes(self, spans: list[Span]) -> list[int]:
        """The slots of these nodes' histograms."""

    def best_splits(self, requests: np.ndarray, context: SplitContext) -> np.ndarray:
        """One SPLIT for each REQUEST."""

    def add_tree(self, tree: Tree, leaves: list[Span]) -> dict[str, np.ndarray]:
        """Add the tree to every score, and give each query's value of the metric for the training log."""


class LocalRows:
    """The scores always equal the predictions of the trees so far."""

    def __init__(self, job: Job, objective: Objective, bins: Bins, n_histograms: int) -> None:
        self.bins, self.n_rows = bins, job.train.matrix.n_rows
        self._objective, self._meters, self._threads = objective, job.meters, job.threads
        by_row = empty_by_row(self.n_rows, job.train.matrix.n_features)
        self._node_rows, self._scores = {}, {}
        for name, data in job.parts.items():
            binned = bins.apply(
                data.matrix, data.queries.rows, job.threads, by_row if name == "train" else None
            )
            self._node_rows[name] = NodeRows(binned, job.threads)
            self._scores[name] = (
                np.full(data.matrix.n_rows, objective.base_score)
                if job.init_model is None
                else job.init_model._predict_grouped(data)
            )
        self.train = self._node_rows["train"]
        self.histograms = Histograms(by_row, n_histograms, job.threads)
        self._gradients, self._hessians = np.empty((2, self.n_rows), np.float32)
        self._packed = np.empty(self.n_rows, np.int64)

    def start_tree(self, sampled: np.ndarray | None) -> tuple[float, float]:
        self._sampled = sampled
        self.train.reset(None if sampled is None else np.flatnonzero(sampled))
        with np.errstate(over="ignore", invalid="ignore"):
            self._objective.compute(self._scores["train"], self._gradients, self._hessians)
            return float(np.abs(self._gradients).sum()), float(self._hessians.sum())

    def sum_root(self, scale: Scale) -> tuple[int, int]:
        pack(self._gradients, self._hessians, scale.gradient, scale.hessian, self._packed)
        self.histograms.release_all()
        return len(self.train.rows), self.sum_nodes([(0, len(self.train.rows))])[0]

    def split(self, cuts: list[Cut]) -> list[int]:
        return self.train.split(cuts)

    def sum_nodes(self, spans: list[Span]) -> list[int]:
        return self.histograms.build(spans, self.train.rows, self._packed)

    def best_splits(self, requests: np.ndarray, context: SplitContext) -> np.ndarray:
        splits, n_features = np.empty(len(requests), SPLIT), len(context.features)
        self._threads.map(
            lambda part: find_splits(
                requests[part], context, self.train.by_feature, self.train.rows, splits[part],
                *scratch_for(n_features),
            ),
            self._threads.spans(len(requests), 1500 * n_features),
        )  # fmt: skip
        return splits

    def add_tree(self, tree: Tree, leaves: list[Span]) -> dict[str, np.ndarray]:
        self.train.add_values(leaves, tree.values, self._scores["train"])
        if self._sampled is not None:
            self.train.reset(np.flatnonzero(~self._sampled))
            tree.add_to_scores(self.train, self._scores["train"])
        if valid := self._node_rows.get("valid"):
            valid.reset()
            tree.add_to_scores(valid, self._scores["valid"])
        return {name: meter(self._scores[name]) for name, meter in self._meters.items()}
