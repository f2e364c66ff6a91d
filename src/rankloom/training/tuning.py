"""Measure recall and cost for settings of an ANN index, and keep the cheapest that meets the target."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rankloom._console import notice, progress
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.index.families.faiss_index import usual_clusters, usual_code_bytes
from rankloom.index.indexer import Tuning
from rankloom.index.segment import Segment
from rankloom.index.vectors import (
    FEWEST_TO_APPROXIMATE,
    TUNED_K,
    Truth,
    VectorIndex,
    build_vector_index,
    cosines,
    overall_recall,
)
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.settings.index import IndexSettings
from rankloom.training.dataset import Dataset

_QUERIES = 300
_TIMED_QUERIES = 40
_NEIGHBOURS_IN_RADIUS = 10  # Without labels, these stand in for a query's relevant documents.


class Point(NamedTuple):
    """One index, measured at one `nprobe`."""

    nprobe: int
    scanned: float  # documents a query
    nearest_found: float  # 1-recall@10
    recall_at_10: float
    recall_at_100: float
    milliseconds: float

    @property
    def recall(self) -> float:
        return overall_recall(self.recall_at_10, self.recall_at_100)


@dataclass(frozen=True)
class Trial:
    settings: IndexSettings
    description: str
    bytes_per_document: float  # beside the vector itself
    cost: float  # bytes read by a query
    tuned: Point  # the smallest `nprobe` that meets the target, or else the largest
    curve: list[Point]

    @property
    def suffices(self) -> bool:
        return self.tuned.recall >= self.settings.recall


@dataclass(frozen=True)
class Frontier:
    trials: list[Trial]
    chosen: Trial
    queries: int
    radius: float


def spread(rows: np.ndarray) -> np.ndarray:
    """At most as many as tuning needs, evenly spaced."""
    return rows[:: (len(rows) - 1) // _QUERIES + 1] if len(rows) else rows


def title_queries(dataset: Dataset, name: str) -> np.ndarray:
    """Where there are no labels, titles stand in for queries."""
    titles = dataset.table.text(dataset.models.schema.title).gather(spread(np.arange(len(dataset.ids))))
    return dataset.models.read_queries(titles.fill_null("").to_list(), None).embeddings[name]


def answer_distances(
    pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Under each embedding, how far each of these searches is from its nearest relevant document."""
    relevant, _ = searches.judgments(rows)
    queries, (documents, places) = (
        pipeline.models.embedded(searches.records.take(rows)),
        pipeline.snapshot.records(relevant.values),
    )
    distances = {}
    for name in pipeline.models.embeddings if len(rows) else ():
        products = cosines(queries.embeddings[name], documents.embeddings[name], places, relevant.offsets)
        distances[name] = 1 - products[relevant.best(products, 1).values]
    return distances


def tuning_for(
    segment: Segment, models: Models, name: str, queries: np.ndarray, distances: np.ndarray | None
) -> Tuning:
    if distances is None:
        found, scores = VectorIndex(models.searchable_vectors(segment.records, name)).scan(
            queries, _NEIGHBOURS_IN_RADIUS
        )
        distances = 1 - scores[found.offsets[1:][found.lengths > 0] - 1]
    return Tuning(np.ascontiguousarray(queries), distances, models.settings.index)


def tune_indexes(
    segment: Segment, models: Models, recall: float | None
) -> tuple[Segment, Models, dict[str, Frontier]]:
    """`segment` with each embedding's best index, `models` with its settings, and the measurements."""
    selected, indexes, tunings, frontiers = models.selected_rows(segment), {}, {}, {}
    for name, tuning in models.tuning.items():
        settings = models.settings.index.but(recall=recall or tuning.settings.recall)
        vectors = models.searchable_vectors(segment.records, name)
        exact = build_vector_index(vectors, tuning.queries, IndexSettings(kind="exact"), 0, selected=selected)
        if not len(exact):
            notice(f"no document is in the index of `{name}`, so it is not tuned.")
            indexes[name], tunings[name] = exact, tuning
            continue
        tuner = _Tuner(exact, tuning.queries)
        tuner.run(settings)
        chosen, indexes[name] = tuner.best
        tunings[name] = replace(tuning, settings=chosen.settings)
        frontiers[name] = Frontier(tuner.trials, chosen, tuner.queries, tunings[name].radius)
    return replace(segment, indexes=indexes), replace(models, tuning=tunings), frontiers


class _Tuner:
    """Varies one setting at a time from the best so far: a full grid would build three times as many."""

    def __init__(self, exact: VectorIndex, queries: np.ndarray) -> None:
        self._exact = exact
        self._truth = Truth(self._exact, queries)
        self.queries = len(self._truth.queries)
        self.trials: list[Trial] = []
        self._best: tuple[Trial, VectorIndex] | None = None

    @property
    def best(self) -> tuple[Trial, VectorIndex]:
        assert self._best is not None
        return self._best

    def run(self, asked: IndexSettings) -> None:
        """Whatever the user has set stays as it is."""
        size, dimension = len(self._exact), self._exact.vectors.shape[1]
        exact = asked.but(kind="exact", factory=None)
        if size < FEWEST_TO_APPROXIMATE or asked.kind == "exact":
            cause = '[index] kind is "exact"' if asked.kind == "exact" else f"{size:,} vectors are too few"
            notice(f"{cause}, so there is nothing to approximate.")
            # The settings stay as asked, so that an engine that grows is approximated when it can be.
            self._keep(replace(self._measure(self._exact, exact), settings=asked), self._exact)
            return
        is_free = asked.kind == "auto" and not asked.factory
        self._try(asked.but(kind="opq") if is_free else asked)
        if self.best[0].settings.kind in ("opq", "pq"):
            for change in _variations(asked, usual_clusters(size), usual_code_bytes(dimension)):
                self._try(self.best[0].settings.but(**change))
        self.trials.append(scan := self._measure(self._exact, exact))
        if is_free and (scan.cost <= self.best[0].cost or not self.best[0].suffices):
            self._best = (
                replace(scan, settings=asked) if asked.for_catalogue(size) == exact else scan,
                self._exact,
            )
            self.trials[-1] = self._best[0]

    def _try(self, settings: IndexSettings) -> None:
        index = build_vector_index(
            self._exact.vectors, self._truth.queries, settings, 0, selected=self._exact.members
        )
        with progress(f"Measuring {index.describe()}"):
            self._keep(self._measure(index, settings), index)

    def _keep(self, trial: Trial, index: VectorIndex) -> None:
        def merit(each: Trial) -> tuple[float, float]:
            return min(each.tuned.recall, each.settings.recall), -each.cost

        self.trials.append(trial)
        if self._best is None or merit(trial) > merit(self._best[0]):
            self._best = trial, index

    def _measure(self, index: VectorIndex, settings: IndexSettings) -> Trial:
        most = index.ann.most_probes if index.ann else 1
        efforts = {min(max(round(index.nprobe * 2.0**step), 1), most) for step in range(-5, 3)}
        points = {each: self._point(replace(index, nprobe=each)) for each in sorted(efforts)}
        parts = index.ann.to_tree().values() if index.ann else ()
        stored = sum(part.nbytes for part in parts if isinstance(part, np.ndarray)) / max(len(index), 1)
        description = index.ann.describe(index.nprobe) if index.ann else "exact"
        return Trial(settings, description, stored, index.cost(), points[index.nprobe], list(points.values()))

    def _point(self, index: VectorIndex) -> Point:
        queries, seconds = self._truth.queries, []
        nearest_found, at_10, at_100 = self._truth.recalls(index, (1, 10, TUNED_K))
        for query in queries[:_TIMED_QUERIES]:
            started = time.perf_counter()
            index.nearest(query[None], TUNED_K)
            seconds.append(time.perf_counter() - started)
        return Point(
            index.nprobe,
            index.scanned(queries),
            nearest_found,
            at_10,
            at_100,
            1000 * float(np.median(seconds)),
        )


def _variations(asked: IndexSettings, clusters: int, code_bytes: int) -> Iterator[Mapping[str, object]]:
    if asked.clusters is None:
        yield from ({"clusters": each} for each in (clusters // 2, clusters * 2))
    if asked.code_bytes is None:
        yield from (
            {"code_bytes": each} for each in sorted({max(code_bytes // 2, 1), code_bytes * 2} - {code_bytes})
        )
    if asked.kind == "auto":
        yield {"kind": "pq"}
