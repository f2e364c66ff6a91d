"""The order of learning: split, cross-fit towers and votes, train the ranker, measure, learn from all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rankloom._console import progress, stderr
from rankloom.evaluation.filtered_searches import notice_unusable_filters
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.report import Report, measure_stages
from rankloom.index.families.faiss_index import from_factory
from rankloom.index.indexer import CASCADE, MAIN, PRETRAINED
from rankloom.index.segment import Segment
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.index.vectors import VectorIndex, build_vector_index
from rankloom.labels.caller_lists import lists_of
from rankloom.search.footing import nonsense_cosine
from rankloom.search.models import Models
from rankloom.search.past_searches import PastSearches
from rankloom.search.pipeline import Pipeline
from rankloom.search.sources.votes import VOTES
from rankloom.training.close_margin import choose_margin, describe_edge
from rankloom.training.dataset import Dataset
from rankloom.training.ranker import Collected, collect, train_ranker
from rankloom.training.sessions import SessionStudy
from rankloom.training.splits import Split, choose_split
from rankloom.training.tuning import answer_distances, spread, title_queries, tuning_for

_NEARLY_ALL = 0.9
_HIDDEN_SHARE = 0.2

OnFold = Callable[[Pipeline], None]


@dataclass(frozen=True)
class Trained:
    segment: Segment
    models: Models

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(SegmentSnapshot(self.segment), self.models)


class Fitter:
    def __init__(
        self, dataset: Dataset, seed: int, checkpoints: Path | None = None, on_fold: OnFold | None = None
    ) -> None:
        self.dataset, self.seed, self.checkpoints, self.on_fold = dataset, seed, checkpoints, on_fold
        self.settings = dataset.models.settings
        self.curves: dict[str, list[float]] = {}
        self._base: Segment | None = None
        self._sessions: SessionStudy | None = None
        self._unshown_folds: list[Pipeline] = []  # They wait until it is known which features are served.
        self._distances: dict[str, np.ndarray] = {}
        # Check [index] first, so that a mistake in it is reported before the towers train.
        self._selected = dataset.models.selected_rows(dataset.segment)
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

    def train(self, searches: LabelledSearches) -> tuple[Trained, Report]:
        notice_unusable_filters(searches.labels, self.dataset.models)
        parts, split = choose_split(searches, self.settings.ranker, self.seed)
        if not self.dataset.models.has_own_recent:
            self._sessions = SessionStudy.of(searches, parts, split, self.seed)
        first, train, validation = self.cross_fit(parts, split)
        judgments = parts.judgments(validation.searches)
        logged = _only_logged(parts, searches)
        ranking = train_ranker(train, validation, judgments, self.settings.ranker, self.seed, logged)
        remarks, recent_weight = [], None
        if self._sessions is not None:
            if logged is not None and ranking.is_shown_only:
                train, validation = train.as_shown(logged), validation.as_shown(logged)
            in_sessions, verdict = self._sessions.decide(train, validation, ranking, self.settings.ranker)
            stderr.print(verdict, markup=False)
            remarks.append(verdict)
            if in_sessions is not None:
                ranking, recent_weight = in_sessions, self._sessions.weight
        while self.on_fold and self._unshown_folds:
            fold = self._unshown_folds.pop(0)
            self.on_fold(Pipeline(fold.snapshot, replace(fold.models, recent_weight=recent_weight)))
        self._sessions = None
        del train, validation

        def with_ranker(trained: Trained, close_margin: float | None) -> Trained:
            models = replace(
                trained.models,
                ranker=ranking.ranker,
                fused=ranking.fused,
                settings=self.settings,
                recent_weight=recent_weight,
            )
            left_out = [name for name in (*models.embeddings, VOTES) if name not in ranking.fused]
            return replace(
                trained,
                models=replace(
                    models,
                    close_margin=close_margin,
                    useless=tuple(left_out) if ranking.ranker is None else (),
                ),
            )

        is_whole = lists_of(parts.labels.searches).is_null().to_numpy()  # A caller's list has no edge.
        for_margin, for_edge = (rows[is_whole[rows]] for rows in (split.validation, split.report))
        margin = choose_margin(with_ranker(first, None).pipeline, parts, for_margin)
        report = measure_stages(with_ranker(first, margin).pipeline, parts, split.report)
        if len(for_edge):
            remarks.insert(0, describe_edge(with_ranker(first, margin).pipeline, parts, for_edge))
        self._distances = answer_distances(first.pipeline, parts, split.validation)
        seen = split.seen_share
        # If the first fold's towers saw nearly all labels, retraining them is not worth the time.
        kept = first if first.models.towers and seen >= _NEARLY_ALL else None
        del first
        remark = (
            f"{split.remark} They were measured with "
            f"towers and votes from {seen:.0%} of the labels; the saved engine's "
            f"{'votes' if kept else 'towers and votes'} come from all of them."
        )
        report = replace(
            report,
            tower_curves=self.curves,
            ranker_curve=ranking.curve,
            remarks=(remark, *report.remarks, *remarks),
        )
        return with_ranker(
            self.learn(searches, np.arange(len(searches.records)), "final", kept=kept), margin
        ), report

    def cross_fit(self, searches: LabelledSearches, split: Split) -> tuple[Trained, Collected, Collected]:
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
                known = _without_labels_of(searches, random.random(documents) < _HIDDEN_SHARE, fold.seen)
            trained = self.learn(
                known, fold.seen, name, split.validation if number == 1 else None, number > 1
            )
            if self.on_fold and self._sessions is not None:
                self._unshown_folds.append(trained.pipeline)
            elif self.on_fold:
                self.on_fold(trained.pipeline)
            if number == 1:
                first = trained
                validation = Collected.concatenate(collect(trained.pipeline, searches, split.validation))
            rows = np.setdiff1d(fold.unseen, split.validation)
            parts += collect(trained.pipeline, searches, rows, labelled=labelled)
            if self._sessions is not None:
                self._sessions.add_fold(trained.pipeline, rows, labelled, number == 1)
        return first, Collected.concatenate(parts), validation

    def learn(
        self,
        searches: LabelledSearches,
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
            from rankloom.training.towers import TowerJob  # imports PyTorch

            checkpoints = self.checkpoints and self.checkpoints / name
            job = TowerJob(
                self.dataset, searches, rows, self.seed, f"Training towers, {name}", validation, checkpoints
            )
            towers = job.run(self.settings.towers)
            if validation is not None:
                self.settings, self.curves = self.settings.but(towers=towers.settings), towers.curves
            models = replace(models, towers=towers.towers)
        answers, grades = searches.answers(self.settings.towers.hard_positives)
        rows = rows[answers.lengths[rows] > 0]
        with progress("Embedding documents and past queries"):
            queries = Pipeline(SegmentSnapshot(segment), models).prepare(searches.records.take(rows))
            embedded = {} if kept else models.embed(segment.records, "document")
        segment = replace(segment, records=segment.records.with_embeddings(embedded))
        if MAIN in embedded:
            index = self._index(embedded[MAIN], queries.records.embeddings[MAIN], throwaway)
            segment = segment.with_indexes({MAIN: index})
        with progress("Indexing past queries"):
            voting = [each for each in queries.records.embeddings if each != CASCADE]
            judged = answers.take(rows), answers.holding(grades).take(rows).values
            past = PastSearches.build(
                queries, voting, *judged, segment.records, models.schema.title, self.seed
            )
        return Trained(segment, replace(models, past_searches=past))

    def with_tuning(self, trained: Trained) -> Trained:
        """Keep what later segments need to tune their own indexes, and index the user's vector fields."""
        segment, models, searches = trained.segment, trained.models, self.dataset.searches
        if searches is None:
            samples = {name: title_queries(self.dataset, name) for name in models.embeddings}
        else:
            rows = spread(np.arange(len(searches.records)))
            embedded = models.embedded(searches.records.take(rows)).embeddings
            samples = {name: embedded[name] for name in models.embeddings}
        for name in [name for name in segment.records.vectors if name not in samples]:
            vectors = models.searchable_vectors(segment.records, name)
            samples[name] = vectors[spread(np.flatnonzero(vectors.any(axis=1)))]
        tuning = {
            name: tuning_for(segment, models, name, queries, self._distances.get(name))
            for name, queries in samples.items()
        }
        models = replace(models, tuning=tuning, nonsense_cosine=nonsense_cosine(segment, models))
        return Trained(models.with_vector_indexes(segment, len(segment)), models)

    def _index(self, vectors: np.ndarray, queries: np.ndarray, throwaway: bool) -> VectorIndex:
        settings, selected = self.settings.index, self._selected
        return build_vector_index(
            vectors, spread(queries), settings, self.seed, throwaway=throwaway, selected=selected
        )


def _only_logged(parts: LabelledSearches, whole: LabelledSearches) -> np.ndarray | None:
    """Marks the `parts` that are labelled by clicks alone. None unless the log lists unclicked results."""
    return ~np.isin(parts.records.keys, whole.judged_keys) if whole.labels.logs_unclicked else None


def _without_labels_of(searches: LabelledSearches, hidden: np.ndarray, rows: np.ndarray) -> LabelledSearches:
    """Drop all labels of the `hidden` documents, unless `rows` would then have no positive left."""
    if hidden[searches.relevant.take(rows).values].all():
        return searches
    labels, hard_positives = searches.labels, searches.labels.hard_positives
    kept = ~hidden[labels.docs.values]
    labels = replace(
        labels,
        docs=labels.docs.keep(kept),
        grades=labels.grades[kept],
        hard_positives=hard_positives.keep(~hidden[hard_positives.values]),
    )
    return replace(searches, labels=labels)
