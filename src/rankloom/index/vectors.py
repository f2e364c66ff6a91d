"""Nearest neighbours by cosine: an exact scan, or an ANN family's proposals scored exactly."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom._jit import kernel
from rankloom.index.batch_scan import nearest_rows
from rankloom.index.codes import Codes, best_by_codes
from rankloom.index.exact import best_among, dot, prefetch_row
from rankloom.index.families import AnnIndex, build_ann, load_ann
from rankloom.index.families.faiss_index import FaissIndex
from rankloom.index.partition import FEWEST_TO_PROBE, WIDENING, Partition
from rankloom.index.subset import Subset, common, mask_of
from rankloom.settings.index import IndexSettings

FEWEST_TO_APPROXIMATE = 1_000
TUNED_K = 100  # Effort is tuned for this many results, and a search for fewer makes the same effort.
RADIUS_TOLERANCE = 1e-6  # A document on the radius is inside it, whatever float32 makes of its cosine.
_RECALL_AT = 10
_MISS_FACTOR_AT_100 = 5  # Recall@100 may fall this many times as far below 1 as recall@10.
_TUNING_QUERIES = 300
_RESCORED = 2, 3, 4, 6, 8, 12, 16, 24, 32
_BATCH_FOR_BLAS = 8
_FEWEST_TO_CODE = 1_500
_BYTES_ALWAYS_WORTH_READING = 1 << 26  # Past this and the cost of an exact scan, tuning gives up.

Found = tuple[Ragged, np.ndarray]  # each query's rows, best first, and their cosines


@dataclass(frozen=True)
class VectorIndex:
    vectors: np.ndarray  # (documents, d) float32 unit rows
    ann: AnnIndex | None = None  # None for an exact scan
    nprobe: int = 1
    rescored: int = 1  # candidates scored exactly for each result
    members: np.ndarray | None = None  # (documents,) bool, where only some are in the index

    def nearest(
        self, queries: np.ndarray, k: int, allowed: Subset | None = None, nprobe: int | None = None
    ) -> Found:
        """The `k` nearest allowed rows to each of queries (q, d): fewer only if fewer exist."""
        allowed = allowed and common(allowed, self._members)
        return self._probe(queries, k, allowed, self.plan(k, allowed, nprobe))

    def plan(self, k: int, allowed: Subset | None, nprobe: int | None = None) -> int | None:
        """How many probes a search makes, or None for an exact scan."""
        if self.ann is None:
            return None
        if nprobe is None:
            # A filter thins every cluster, so the same number of neighbours lies further out.
            thinning = 1 if allowed is None else len(self) / max(allowed.count, 1)
            nprobe = round(self.nprobe * thinning * math.sqrt(max(k / TUNED_K, 1)))
        return nprobe if allowed is None else self._unless_scan_is_cheaper(k, allowed, nprobe)

    def scan(self, queries: np.ndarray, k: int, allowed: Subset | None = None) -> Found:
        """The exact answer."""
        among = common(allowed, self._members)
        rows = self._all_rows if among is None else among.rows
        k = max(1, min(k, len(rows)))
        if len(queries) < _BATCH_FOR_BLAS and self.ann is None and len(rows) >= max(8 * k, _FEWEST_TO_CODE):
            best, offsets, scores = best_by_codes(queries, self.vectors, *self._codes, rows, k)
            return Ragged(best, offsets), scores
        if len(queries) < _BATCH_FOR_BLAS or len(rows) <= 2 * k:
            proposed = rows[None]
        else:
            # A few spare rows, since BLAS rounds in its own way.
            vectors = self.vectors if among is None else self.vectors[rows]
            spare = min(k + _RECALL_AT, len(rows))
            proposed = rows[nearest_rows(queries, vectors, spare)]
        best, offsets, scores, _ = best_among(queries, self.vectors, proposed, mask_of(None), k)
        return Ragged(best, offsets), scores

    def within(
        self, query: np.ndarray, radius: float, allowed: Subset | None, nprobe: int | None, exactly: bool
    ) -> np.ndarray:
        """The allowed rows whose cosine distance from query (1, d) is at most `radius`."""
        lowest, among, k = 1 - radius - RADIUS_TOLERANCE, common(allowed, self._members), TUNED_K
        rows = self._all_rows if among is None else among.rows
        while self.ann is not None and not exactly and 4 * self._proposals(k) <= len(rows):
            found, scores = self.nearest(query, k, allowed, nprobe)
            # Recall falls towards the end of a list, so the radius must be reached well before it.
            if 4 * np.count_nonzero(scores >= lowest) <= k:
                return found.values[scores >= lowest]
            k *= 4
        rows = rows if query.any() else rows[:0]
        return rows[cosines(query, self.vectors, rows, np.array([0, len(rows)])) >= lowest]

    @property
    def partition(self) -> Partition | None:
        """None unless the index has clusters."""
        if isinstance(self.ann, FaissIndex) and self.ann.centroids is not None:
            return Partition(self.ann.centroids, self.nprobe)
        return None

    def probed(self, query: np.ndarray, nprobe: int, allowed: Subset | None, k: int) -> np.ndarray:
        """A mask of the allowed rows in the clusters nearest to query (d,): more, if they hold under `k`."""
        among, partition = common(allowed, self._members), self.partition
        mask = np.ones(len(self.vectors), bool) if among is None else among.mask
        while partition and nprobe < partition.clusters and np.count_nonzero(mask) > FEWEST_TO_PROBE:
            is_probed = np.zeros(partition.clusters, bool)
            is_probed[partition.nearest(query, nprobe)] = True
            if np.count_nonzero(inside := mask & is_probed[self._clusters]) >= k:
                return inside
            nprobe *= WIDENING
        return mask

    def shortlist(self, queries: np.ndarray, k: int) -> np.ndarray:
        """(q, at most k) rows in the index's own order, not re-scored, with -1 where it found too few."""
        k = max(1, min(k, len(self.vectors)))
        if self.ann is None:
            return nearest_rows(queries, self.vectors, k)
        return self.ann.find(queries, k, self.nprobe, None)

    def scanned(self, queries: np.ndarray) -> float:
        """How many documents a search for `TUNED_K` compares itself with, on average."""
        if self.ann is None:
            return len(self)
        return self.ann.scanned(queries, self._proposals(TUNED_K), self.nprobe)

    def cost(self) -> float:
        """An estimate of the bytes that a search for `TUNED_K` reads."""
        if self.ann is None:
            return len(self) * 4 * self.vectors.shape[1]
        return self.ann.cost(self._proposals(TUNED_K), self.nprobe)

    def describe(self, k: int = TUNED_K, allowed: Subset | None = None) -> str:
        allowed = allowed and common(allowed, self._members)
        if self.ann is None or (nprobe := self.plan(k, allowed)) is None:
            return f"exact scan of {len(self) if allowed is None else allowed.count:,} vectors"
        return f"{self.ann.describe(nprobe)}, over {len(self):,} vectors"

    def __len__(self) -> int:
        return len(self.vectors) if self._members is None else self._members.count

    def to_tree(self) -> dict[str, Any]:
        """Without the vectors."""
        ann = self.ann and {"family": self.ann.family, "tree": self.ann.to_tree()}
        return {"finder": ann, "nprobe": self.nprobe, "rescored": self.rescored, "members": self.members}

    @classmethod
    def from_tree(cls, vectors: np.ndarray, tree: dict[str, Any]) -> "VectorIndex":
        saved = tree["finder"]
        ann = saved and load_ann(saved["family"], saved["tree"])
        return cls(vectors, ann, tree["nprobe"], tree["rescored"], tree["members"])

    @cached_property
    def _members(self) -> Subset | None:
        return None if self.members is None else Subset(self.members)

    @cached_property
    def _clusters(self) -> np.ndarray:
        assert isinstance(self.ann, FaissIndex)
        return self.ann.clusters_of(len(self.vectors))

    @cached_property
    def _codes(self) -> Codes:
        return Codes.of(self.vectors)

    @cached_property
    def _all_rows(self) -> np.ndarray:
        return np.arange(len(self.vectors))

    def _proposals(self, k: int) -> int:
        return self.rescored * max(k, TUNED_K)

    def _unless_scan_is_cheaper(self, k: int, allowed: Subset | None, nprobe: int) -> int | None:
        scan_cost = (len(self) if allowed is None else allowed.count) * 4 * self.vectors.shape[1]
        return nprobe if self.ann and self.ann.cost(self._proposals(k), nprobe) < scan_cost else None

    def _probe(self, queries: np.ndarray, k: int, allowed: Subset | None, nprobe: int | None) -> Found:
        """Queries for which the probes found too little are tried again with more, and at last exactly."""
        if self.ann is None or nprobe is None:
            return self.scan(queries, k, allowed)
        population = len(self) if allowed is None else allowed.count
        k, count = max(1, min(k, population)), self._proposals(k)
        proposed = self.ann.find(queries, count, nprobe, allowed)
        rows, offsets, scores, usable = best_among(queries, self.vectors, proposed, mask_of(allowed), k)
        # Under a filter, few proposals mean that the allowed documents lie elsewhere.
        enough = k if allowed is None else min(count, population)
        if min(usable.tolist(), default=enough) >= enough:
            return Ragged(rows, offsets), scores
        (short,) = (usable < enough).nonzero()
        wider = (
            None if nprobe >= self.ann.most_probes else self._unless_scan_is_cheaper(k, allowed, 4 * nprobe)
        )
        retried, rescored = self._probe(queries[short], k, allowed, wider)
        picks = np.arange(len(queries))
        picks[short] = len(queries) + np.arange(len(short))
        both = Ragged.concatenate([Ragged(rows, offsets), retried])
        return both.take(picks), both.holding(np.concatenate([scores, rescored])).take(picks).values


def indexes_to_tree(indexes: Mapping[str, VectorIndex]) -> dict[str, Any]:
    return {name: {"vectors": index.vectors, "tree": index.to_tree()} for name, index in indexes.items()}


def indexes_from_tree(tree: Mapping[str, Any]) -> dict[str, VectorIndex]:
    return {name: VectorIndex.from_tree(each["vectors"], each["tree"]) for name, each in tree.items()}


def build_vector_index(
    vectors: np.ndarray,
    queries: np.ndarray,
    settings: IndexSettings,
    seed: int,
    *,
    throwaway: bool = False,
    selected: np.ndarray | None = None,
) -> VectorIndex:
    """Index the `selected` vectors, with the least effort that meets the recall target on sample `queries`.

    A `throwaway` index trades size for build time: 8 bits per dimension, and no rotation to learn.
    """
    members = np.asarray(vectors.any(axis=1)) & (True if selected is None else selected)
    index = VectorIndex(vectors, members=None if members.all() else members)
    settings = settings.for_catalogue(len(index))
    if settings.kind == "exact":
        return index
    if len(index) < FEWEST_TO_APPROXIMATE:
        if not throwaway:
            notice(f"{len(index):,} vectors are too few to approximate, so search stays exact.")
        return index
    ann = build_ann(vectors, np.flatnonzero(members), settings, seed, throwaway)
    rescored = settings.rescored or (_RESCORED[2] if ann.is_lossy else 1)
    nprobe = min(settings.nprobe or ann.most_probes, ann.most_probes)
    index = replace(index, ann=ann, nprobe=nprobe, rescored=rescored)
    if settings.nprobe:
        return index
    with progress("Tuning the index"):
        return calibrate(index, Truth(index, queries[:: len(queries) // (_TUNING_QUERIES + 1) + 1]), settings)


class Truth:
    """The exact neighbours of some queries, against which recall is measured."""

    def __init__(self, index: VectorIndex, queries: np.ndarray) -> None:
        self.queries = queries[queries.any(axis=1)]
        if not len(self.queries):  # Documents stand in for them.
            rows = np.flatnonzero(index.vectors.any(axis=1))
            self.queries = index.vectors[rows[:: len(rows) // _TUNING_QUERIES + 1]]
        self._cosines = self._cosines_of(index.scan(self.queries, TUNED_K))

    def recalls(self, index: VectorIndex, depths: tuple[int, ...]) -> list[float]:
        """For each depth, the share of that many nearest that `index` finds. An equally near one counts."""
        found = self._cosines_of(index.nearest(self.queries, TUNED_K))
        return [
            float((found[:, :depth] >= self._cosines[:, :depth][:, -1:] - RADIUS_TOLERANCE).mean())
            for depth in depths
        ]

    def recall(self, index: VectorIndex) -> float:
        return overall_recall(*self.recalls(index, (_RECALL_AT, TUNED_K)))

    def _cosines_of(self, found: Found) -> np.ndarray:
        return found[1].reshape(len(self.queries), -1)


def overall_recall(at_10: float, at_100: float) -> float:
    """The figure that a recall target applies to: 0.98 means 0.98 of the nearest 10 and 0.9 of 100."""
    return min(at_10, 1 - (1 - at_100) / _MISS_FACTOR_AT_100)


def calibrate(index: VectorIndex, truth: Truth, settings: IndexSettings) -> VectorIndex:
    """Choose the fewest candidates to re-score, then the fewest probes, that meet the recall target."""
    if index.ann is None:
        return index
    most = index.ann.most_probes
    if index.ann.is_lossy and not settings.rescored:
        # Two thirds of the misses that the target allows are left for the probes to spend.
        wanted = 1 - (1 - settings.recall) / 3
        trials = [replace(index, nprobe=most, rescored=each) for each in _RESCORED]
        index = next((trial for trial in trials if truth.recall(trial) >= wanted), trials[-1])

    def suffices(nprobe: int) -> bool:
        trial = replace(index, nprobe=nprobe)
        is_hopeless = nprobe >= most or trial.cost() > max(index.vectors.nbytes, _BYTES_ALWAYS_WORTH_READING)
        return is_hopeless or truth.recall(trial) >= settings.recall

    low, high = 0, 1
    while not suffices(high):
        low, high = high, min(2 * high, most)
    while high - low > max(1, high // 16):
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return replace(index, nprobe=high)


@kernel
def cosines(queries: np.ndarray, vectors: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """queries (q, d), vectors (all, d), rows (n,), offsets (q + 1,) -> (n,) each query times its rows."""
    products = np.empty(len(rows), np.float32)
    for query in range(len(queries)):
        for at in range(offsets[query], offsets[query + 1]):
            prefetch_row(vectors, rows[min(at + 4, len(rows) - 1)])
            products[at] = dot(queries, query, vectors, rows[at])
    return products
