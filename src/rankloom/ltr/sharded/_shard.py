"""One worker's share of the queries. The driver calls these methods; only a sample of rows reaches it."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rankloom.ltr._binning import Bins, read_columns, require_few_cells
from rankloom.ltr._boosting import TreeRanker
from rankloom.ltr._histogram import Scale
from rankloom.ltr._inputs import Dataset, Matrix
from rankloom.ltr._lambdas import NoPairs
from rankloom.ltr._node_rows import Cut, Span
from rankloom.ltr._objectives import Objective
from rankloom.ltr._ranker import Job
from rankloom.ltr._rows import LocalRows
from rankloom.ltr._split_finding import sides_are_large
from rankloom.ltr._threads import Threads
from rankloom.ltr._training_log import meter_for
from rankloom.ltr._tree import Node, Tree
from rankloom.metrics._metric import Metric


class Block(NamedTuple):
    X: np.ndarray  # float32 (rows, features)
    y: np.ndarray
    qid: np.ndarray  # object (rows,), strings

    def take(self, rows: np.ndarray) -> "Block":
        return Block(*(column[rows] for column in self))


Source = Callable[[], Block]


class Summary(NamedTuple):
    n_rows: int = 0
    grade_sum: float = 0
    lowest_grade: float = np.inf
    highest_grade: float = 0


class Shard:
    """A `part` is "train" or "valid"."""

    def __init__(self, n_threads: int) -> None:
        self._threads = Threads(n_threads)
        self._blocks: dict[str, list[Block]] = {}
        self._parts: dict[str, Dataset] = {}

    def read(self, part: str, sources: Sequence[Source]) -> Counter[str]:
        """Gives each query's number of rows."""
        self._blocks[part] = [source() for source in sources]
        return Counter(chain.from_iterable(block.qid for block in self._blocks[part]))

    def hand_over(self, part: str, queries: set[str]) -> list[Block]:
        """Give up the rows of these queries."""
        blocks, given = self._blocks[part], []
        for at, block in enumerate(blocks if queries else []):
            if (leaving := np.fromiter(map(queries.__contains__, block.qid), bool)).any():
                given.append(block.take(leaving))
                blocks[at] = block.take(~leaving)
        return given

    def settle(self, part: str, received: list[Block]) -> Summary:
        blocks = self._blocks.pop(part) + received
        if not (n_rows := sum(len(block.y) for block in blocks)):
            return Summary()
        y, qid = (
            np.concatenate([block.y for block in blocks]),
            np.concatenate([block.qid for block in blocks]),
        )
        X = np.empty((n_rows, blocks[0].X.shape[1]), np.float32)
        while blocks:  # Each block is freed as it is copied, so the rows are never held twice.
            values = blocks.pop().X
            X[n_rows - len(values) : n_rows] = values
            n_rows -= len(values)
        self._parts[part] = Dataset.read(Matrix(X, "One worker"), y, qid)
        return Summary(len(y), y.sum(), y.min(), y.max())

    def sample(self, rows: np.ndarray) -> np.ndarray:
        train = self._parts["train"]
        require_few_cells(train.matrix)
        return read_columns(train.matrix, train.queries.rows[rows], self._threads)

    def prepare(
        self,
        ranker: TreeRanker,
        chosen: dict[str, Any],
        metrics: dict[str, Metric],
        bins: Bins,
        base_score: float,
        n_histograms: int,
    ) -> NoPairs | None:
        """Bin the rows and drop their values. A shard may lack pairs, as long as another has some."""
        parts, self._parts = self._parts, {}
        meters = {name: meter_for(metrics[name], data, self._threads) for name, data in parts.items()}
        job, fault = Job(metrics["train"], parts, meters, None, self._threads), None
        try:
            objective: Objective = ranker._objective(job, chosen)
        except NoPairs as error:
            objective, fault = _ZeroGradients(), error
        objective.base_score = base_score
        self._rows = LocalRows(job, objective, bins, n_histograms)
        return fault

    def start_tree(self, sampled_bits: np.ndarray | None) -> tuple[float, float]:
        if sampled_bits is None:
            return self._rows.start_tree(None)
        return self._rows.start_tree(np.unpackbits(sampled_bits, count=self._rows.n_rows).view(np.bool_))

    def sum_root(self, scale: Scale) -> tuple[int, np.ndarray]:
        n_rows, slot = self._rows.sum_root(scale)
        return n_rows, self._histograms([slot])

    def split(self, cuts: list[Cut]) -> list[int]:
        return self._rows.split(cuts)

    def sum_nodes(self, spans: list[Span]) -> np.ndarray:
        return self._histograms(self._rows.sum_nodes(spans))

    def count_bins(self, cuts: list[Cut], min_rows: int) -> np.ndarray:
        """int64 (cuts, 256), each bin's rows. Counting stops once both sides have `min_rows`."""
        counts, train = np.empty((len(cuts), 256), np.int64), self._rows.train
        for (start, stop, feature, last_bin, missing_left), out in zip(cuts, counts, strict=True):
            column, rows = train.by_feature[feature], train.rows[start:stop]
            sides_are_large(column, rows, np.int16(last_bin), bool(missing_left), np.int32(min_rows), out)
        return counts

    def add_tree(self, nodes: list[Node], values: np.ndarray, leaves: list[Span]) -> dict[str, np.ndarray]:
        """`nodes` come children first, which lets a deep tree be sent without recursion."""
        tree = Tree(nodes[-1])
        tree.values = values
        return self._rows.add_tree(tree, leaves)

    def _histograms(self, slots: list[int]) -> np.ndarray:
        sums = self._rows.histograms.sums[slots, : len(self._rows.bins.n_bins)]
        self._rows.histograms.release_all()
        return sums


class _ZeroGradients:
    base_score = 0.0

    def compute(self, scores: np.ndarray, gradients: np.ndarray, hessians: np.ndarray) -> None:
        gradients[:] = hessians[:] = 0
