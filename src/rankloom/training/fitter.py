"""The order of learning: split, cross-fit towers and memory, train the ranker, measure, learn from all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rankloom._console import progress
from rankloom.engine.indexing import searchable_vectors, selected_rows, with_vector_indexes
from rankloom.engine.memory import Memory
from rankloom.engine.models import CASCADE, MAIN, PRETRAINED, Models
from rankloom.engine.pipeline import Pipeline
from rankloom.fitting.dataset import Dataset, Searches
from rankloom.fitting.evaluation import Report, measure_stages
from rankloom.fitting.ranking import Collected, collect, train_ranker
from rankloom.fitting.splits import Split, choose_split
from rankloom.fitting.tuning import answer_distances, spread, title_queries, tuning_for
from rankloom.index.families.faiss_index import from_factory
from rankloom.index.segment import Segment
from rankloom.index.vectors import VectorIndex, build_vector_index
from rankloom.stores.snapshot import EmbeddedSnapshot

_NEARLY_ALL = 0.9
_HIDDEN_SHARE = 0.2

OnFold = Callable[[Pipeline], None]


@dataclass(frozen=True)
class Trained:
    segment: Segment
    models: Models

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(EmbeddedSnapshot(self.segment), self.models)


class Fitter:
    def __init__(
        self, dataset: Dataset, seed: int, checkpoints: Path | None = None, on_fold: OnFold | None = None
    ) -> None:
        self.dataset, self.seed, self.checkpoints, self.on_fold = dataset, seed, checkpoints, on_fold
        self.settings = dataset.models.settings
        self.curves: dict[str, list[float]] = {}
        self._base: Segment | None = None
        self._distances: dict[str, np.ndarray] = {}
        # A mistake in [index] shows now, not after the towers have trained.
        self._selected = selected_rows(dataset.segment, dataset.models)
        if (
            self.settings.index.factory
            and not self.settings.pretrained.model
            and not self.settings.towers.partners
        ):
            from_factory(self.settings.towers.dimension, self.settings.index.factory)

    def base_segment(self) -> Segment:
        """The segment with the index that no label affects."""
        if self._base is None:
            self._base, searches = self.dataset.segment, self.dataset.searches
            if (vectors := self._base.records.embeddings.get(PRETRAINED)) is not None:
                queries = (
                    searches.records.embeddings[PRETRAINED]
                    if searches
                    else title_queries(self.dataset, PRETRAINED)
                )
                self._base = self._base.with_indexes({PRETRAINED: self._index(vectors, queries, False)})
        return self._base

    def train(self, searches: Searches) -> tuple[Trained, Report]:
        parts, split = choose_split(searches, self.settings.ranker, self.seed)
        first, train, validation = self.cross_fit(parts, split)
        judgments = parts.judgments(validation.searches)
        logged = _only_logged(parts, searches)
        ranking = train_ranker(train, validation, judgments, self.settings.ranker, self.seed, logged)
        del train, validation

        def with_ranker(trained: Trained) -> Trained:
            models = replace(
                trained.models, ranker=ranking.ranker, fused=ranking.fused, settings=self.settings
            )
            return replace(trained, models=models)

        report = measure_stages(with_ranker(first).pipeline, parts, split.report)
        self._distances = answer_distances(first.pipeline, parts, split.validation)
        seen = split.seen_share
        # The last few labels are not worth training the towers again.
        kept = first if first.models.towers and seen >= _NEARLY_ALL else None
        del first
        remark = (
            f"{split.remark} They were measured with "
            f"towers and votes from {seen:.0%} of the labels; the saved engine's "
            f"{'votes' if kept else 'towers and votes'} come from all of them."
        )
        report = replace(report, tower_curves=self.curves, ranker_curve=ranking.curve, remarks=(remark,))
        return with_ranker(self.learn(searches, np.arange(len(searches.records)), "final", kept=kept)), report

    def cross_fit(self, searches: Searches, split: Split) -> tuple[Trained, Collected, Collected]:
        """Each search's features come from models that never saw its labels, as a new query's will.

        Every second fold also never sees a share of the documents, so that the ranker meets relevant ones
        that have no history. Returns the first fold's models, and the features for training and validation.
        """
        parts: list[Collected] = []
        random, documents = np.random.default_rng(self.seed), len(self.dataset.ids)
        taught = np.append(split.folds[0].seen, split.folds[0].unseen)
        labelled = np.bincount(searches.labels.docs.take(taught).values, minlength=documents) > 0
        for number, fold in enumerate(split.folds, 1):
            name = f"fold {number} of {len(split.folds)}"
            known = searches
            if number % 2 == 0:
                known = _without(searches, random.random(documents) < _HIDDEN_SHARE, fold.seen)
            trained = self.learn(
                known, fold.seen, name, split.validation if number == 1 else None, number > 1
            )
            if self.on_fold:
                self.on_fold(trained.pipeline)
            if number == 1:
                first = trained
                validation = Collected.concatenate(collect(trained.pipeline, searches, split.validation))
            rows = np.setdiff1d(fold.unseen, split.validation)
            parts += collect(trained.pipeline, searches, rows, labelled=labelled)
        return first, Collected.concatenate(parts), validation

    def learn(
        self,
        searches: Searches,
        rows: np.ndarray,
        name: str,
        validation: np.ndarray | None = None,
        throwaway: bool = False,
        kept: Trained | None = None,
    ) -> Trained:
        """Everything but the ranker, from the labels of `rows` alone."""
        segment, models = self.base_segment(), self.dataset.models
        if kept:
            segment, models = kept.segment, replace(models, towers=kept.models.towers)
        elif self.settings.towers.enabled:
            from rankloom.fitting.embedding import TowerJob  # imports PyTorch

            checkpoints = self.checkpoints and self.checkpoints / name
            job = TowerJob(
                self.dataset, searches, rows, self.seed, f"Training towers, {name}", validation, checkpoints
            )
            towers = job.run(self.settings.towers)
            if validation is not None:
                self.settings, self.curves = self.settings.but(towers=towers.settings), towers.curves
            models = replace(models, towers=towers.towers)
        rows = rows[searches.answerable[rows]]
        with progress("Embedding documents and past queries"):
            queries = Pipeline(EmbeddedSnapshot(segment), models).prepare(searches.records.take(rows))
            embedded = {} if kept else models.embed(segment.records, "document")
        segment = replace(segment, records=segment.records.with_embeddings(embedded))
        if MAIN in embedded:
            index = self._index(embedded[MAIN], queries.records.embeddings[MAIN], throwaway)
            segment = segment.with_indexes({MAIN: index})
        with progress("Indexing past queries"):
            voting = [each for each in queries.records.embeddings if each != CASCADE]
            judged = searches.judgments(rows)
            memory = Memory.build(queries, voting, *judged, segment.records, models.schema.title, self.seed)
        return Trained(segment, replace(models, memory=memory))

    def with_tuning(self, trained: Trained) -> Trained:
        """Keep what later segments need to tune their own indexes, and index the user's vector fields."""
        segment, models, searches = trained.segment, trained.models, self.dataset.searches
        if searches is None:
            samples = {name: title_queries(self.dataset, name) for name in models.embeddings}
        else:
            rows = spread(np.arange(len(searches.records)))
            embedded = trained.pipeline.prepare(searches.records.take(rows)).records.embeddings
            samples = {name: embedded[name] for name in models.embeddings}
        for name in [name for name in segment.records.vectors if name not in samples]:
            vectors = searchable_vectors(segment.records, name, models)
            samples[name] = vectors[spread(np.flatnonzero(vectors.any(axis=1)))]
        tuning = {
            name: tuning_for(segment, models, name, queries, self._distances.get(name))
            for name, queries in samples.items()
        }
        models = replace(models, tuning=tuning)
        return Trained(with_vector_indexes(segment, models, len(segment)), models)

    def _index(self, vectors: np.ndarray, queries: np.ndarray, throwaway: bool) -> VectorIndex:
        settings, selected = self.settings.index, self._selected
        return build_vector_index(
            vectors, spread(queries), settings, self.seed, throwaway=throwaway, selected=selected
        )


def _only_logged(parts: Searches, whole: Searches) -> np.ndarray | None:
    """Marks the `parts` of a click log whose query has no judgment. None if no unclicked result is known."""
    return ~np.isin(parts.records.keys, whole.judged_keys) if whole.labels.logs_unclicked else None


def _without(searches: Searches, hidden: np.ndarray, rows: np.ndarray) -> Searches:
    """As if no label named a `hidden` document, unless that leaves `rows` nothing to learn from."""
    if hidden[searches.relevant.take(rows).values].all():
        return searches
    labels, rescued = searches.labels, searches.labels.hard_positives
    kept = ~hidden[labels.docs.values]
    labels = replace(
        labels,
        docs=labels.docs.keep(kept),
        grades=labels.grades[kept],
        hard_positives=rescued.keep(~hidden[rescued.values]),
    )
    return replace(searches, labels=labels)
