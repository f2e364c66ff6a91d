"""Train the relevance filter on ratings, without leaking labels into its features.

Towers, votes and the ranker score the queries that they were trained on much better than new ones.
So up to three filters are trained, and the one that removes most is kept:

- from the ranker's score and all features, on the rated queries that the fit never saw;
- from all features, on those and, in a refit, on each query that one of its folds never saw;
- from the features that no label affects, on all rated queries.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom.labels.labels import distinct_searches
from rankloom.ratings.recall_bound import choose_threshold, fewest_queries
from rankloom.ratings.relevance_model import fit_relevance_model
from rankloom.search.features.feature import Feature
from rankloom.search.models import KEYWORD, Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.relevance_filter import Measured, RelevanceFilter, RelevanceModel
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.folder.swapping import require_same_models
from rankloom.stores.folder.writer import refuse_during
from rankloom.tables import Table
from rankloom.text import hash_texts
from rankloom.text.hashing import salted

NEEDS_A_FOLDER = (
    "A cluster's filter is changed in its folder: run `rankloom cluster pull`, "
    "`rankloom ratings filter` on the folder, and `rankloom cluster publish`."
)
_FOLDS = 5
_FEWEST_OF_A_KIND = 50  # rated results
_FEWEST_IRRELEVANT = 20
_SPARED = "Results that keywords {} are not removed from the first page, since too few of them are rated."


@dataclass(frozen=True)
class _Rows:
    """Rated results that a pipeline retrieved."""

    matrix: np.ndarray
    ranker_scores: np.ndarray  # 0 without a ranker
    is_relevant: np.ndarray
    by_keyword: np.ndarray
    queries: np.ndarray  # the hash of each one's words

    @classmethod
    def concatenate(cls, parts: Sequence["_Rows"]) -> "_Rows":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def keep(self, mask: np.ndarray) -> "_Rows":
        return _Rows(*(column[mask] for column in vars(self).values()))

    def with_columns(self, held: list[Feature], wanted: list[Feature]) -> "_Rows":
        """A fold has every source's features, and the final models only those of the useful sources."""
        names = [each.name for each in held]
        return replace(self, matrix=self.matrix[:, [names.index(each.name) for each in wanted]])


class FilterTraining:
    """`observe` collects out-of-fold features: those of the rated searches that a fold never saw."""

    def __init__(self, ratings: Table, models: Models, allowed_loss: float, seed: int) -> None:
        """`ratings` has `query`, `doc_id`, `grade` and context."""
        self._allowed_loss, self._seed = allowed_loss, seed
        searches, search_of_row = distinct_searches(ratings, models.context)
        self._records = models.read_queries(searches.text("query").fill_null("").to_list(), searches)
        order = np.argsort(search_of_row, kind="stable")
        keys = hash_texts(ratings.text("doc_id").to_list())[order]
        # Where two ratings of one result disagree, the one above 0 protects it.
        self._rated, places = Ragged.from_lengths(keys, np.bincount(search_of_row)).distinct()
        self._is_relevant = np.bincount(places, ratings.numbers("grade")[order] > 0) > 0
        self._is_pending = np.ones(len(searches), bool)
        self._out_of_fold: list[tuple[_Rows, list[Feature]]] = []
        self._features: list[Feature] = []

    def observe(self, fold: Pipeline) -> None:
        is_taken = self._is_pending & ~_has_seen(fold, self._records.keys)
        parts = self._collect(fold, np.flatnonzero(is_taken))
        self._out_of_fold += [(part, self._features) for part in parts]
        self._is_pending &= ~is_taken

    def finish(self, pipeline: Pipeline) -> RelevanceFilter:
        """`pipeline` has the models that the filter will be served with."""
        served = _Rows.concatenate(self._collect(pipeline, np.arange(len(self._records))))
        if shortfall := _shortfall(served, self._allowed_loss):
            raise InputError(shortfall)
        is_seen = _has_seen(pipeline, served.queries)
        seen, new = served.keep(is_seen), served.keep(~is_seen)
        folds = [rows.with_columns(features, self._features) for rows, features in self._out_of_fold]
        unseen = _Rows.concatenate([new, *(each.keep(_has_seen(pipeline, each.queries)) for each in folds)])
        options = [self._train(unseen, self._features, seen)]
        if pipeline.models.ranker is not None:
            options.append(self._train(new, self._features, seen, from_ranker=True))
        if (self._is_pending & _has_seen(pipeline, self._records.keys)).any():
            options.append(self._train(served, [each for each in self._features if not each.uses_labels]))
        useful = [each for each in options if each]
        if not useful:
            raise InputError(
                f"No filter raises precision on these ratings within a {self._allowed_loss:.1%} loss of "
                "recall. Rate the results of more queries, or allow a larger loss."
            )
        best = max(useful, key=lambda each: each.measured.irrelevant_removed)
        return replace(best, remarks=self._remarks(best, served, pipeline.models))

    def _collect(self, pipeline: Pipeline, rows: np.ndarray) -> list[_Rows]:
        parts, ranker = [], pipeline.models.ranker
        with progress("Collecting the features of rated results", len(rows)) as advance:
            for batch, queries in pipeline.batches(self._records.take(rows)):
                tier = pipeline.retrieve(queries)
                candidates, features = tier.candidates, tier.features
                self._features = features.declared
                retrieved = candidates.docs.holding(pipeline.snapshot.keys(candidates.docs.values))
                rated = self._rated.take(rows[batch])
                places = retrieved.find(rated)
                is_found, found = places >= 0, places[places >= 0]
                matrix = features.matrix[found]
                parts.append(
                    _Rows(
                        matrix,
                        ranker.predict(matrix) if ranker is not None and len(found) else np.zeros(len(found)),
                        self._rated.holding(self._is_relevant).take(rows[batch]).values[is_found],
                        np.isfinite(candidates.ranks[KEYWORD][found]),
                        queries.records.keys[rated.owners[is_found]],
                    )
                )
                advance(len(batch))
        return parts

    def _train(
        self, rows: _Rows, features: list[Feature], seen: _Rows | None = None, from_ranker: bool = False
    ) -> RelevanceFilter | None:
        """None if these rows give no filter that raises precision. The limit must hold on `seen` too."""
        if _shortfall(rows, self._allowed_loss):
            return None
        names, monotone = (
            [each.name for each in self._features],
            {each.name: int(each.rising) for each in features},
        )
        columns = [names.index(name) for name in monotone]

        def fitted(part: _Rows) -> RelevanceModel:
            start = part.ranker_scores if from_ranker else None
            return fit_relevance_model(part.matrix[:, columns], part.is_relevant, monotone, start, self._seed)

        def chances(model: RelevanceModel, part: _Rows) -> np.ndarray:
            return model.chances(names, part.matrix, part.ranker_scores)

        query = np.unique(salted(rows.queries, np.uint64(self._seed + 1)), return_inverse=True)[1]
        if len(np.unique(query[~rows.is_relevant] % _FOLDS)) < 2:
            return None  # The model of that fold would have seen nothing irrelevant.
        scores = np.empty(len(query))
        with progress("Training a relevance model", _FOLDS + 1) as advance:
            for fold in range(_FOLDS):
                is_held = query % _FOLDS == fold
                scores[is_held] = chances(fitted(rows.keep(~is_held)), rows.keep(is_held))
                advance(1)
            model = fitted(rows)
        threshold = choose_threshold(scores[rows.is_relevant], query[rows.is_relevant], self._allowed_loss)
        if threshold is None:
            return None
        if seen is not None and seen.is_relevant.any():
            # On a training query, labelled documents push down relevant ones that had no label.
            seen_chances = chances(model, seen.keep(seen.is_relevant))
            threshold = min(threshold, float(np.quantile(seen_chances, self._allowed_loss, method="lower")))
        keyword, other = (
            bool(kind.sum() >= _FEWEST_OF_A_KIND) for kind in (rows.by_keyword, ~rows.by_keyword)
        )
        kept = (scores >= threshold) | ~np.where(rows.by_keyword, keyword, other)
        measured = Measured(
            queries=int(query.max()) + 1,
            ratings=len(kept),
            recall_loss=float((~kept[rows.is_relevant]).mean()),
            irrelevant_removed=float((~kept[~rows.is_relevant]).mean()),
            precision_before=float(rows.is_relevant.mean()),
            precision_after=float(rows.is_relevant[kept].mean()),
        )
        if measured.precision_after <= measured.precision_before:
            return None
        return RelevanceFilter(model, threshold, self._allowed_loss, keyword, other, measured, [])

    def _remarks(self, chosen: RelevanceFilter, served: _Rows, models: Models) -> list[str]:
        remarks = []
        if len(chosen.model.features) < len(self._features):
            remarks.append(
                "The filter does without towers and votes, since they had learned from the rated queries. "
                "A refit trains it with them."
            )
        elif (unused := len(np.unique(served.queries)) - chosen.measured.queries) > 0:
            remarks.append(
                f"{unused:,} rated queries only checked the filter, since the fit had learned from them."
            )
        if absent := len(self._is_relevant) - len(served.queries):
            remarks.append(
                f"{absent:,} ratings were left out, since the engine does not retrieve their documents."
            )
        if not chosen.judges_keyword_results:
            remarks.append(_SPARED.format("find"))
        if not chosen.judges_other_results and (models.embeddings or models.past_searches):
            remarks.append(_SPARED.format("miss"))
        return remarks


def _has_seen(pipeline: Pipeline, queries: np.ndarray) -> np.ndarray:
    past = pipeline.models.past_searches
    return np.zeros(len(queries), bool) if past is None else past.knows(queries)


def _shortfall(rows: _Rows, allowed_loss: float) -> str | None:
    queries, needed = len(np.unique(rows.queries[rows.is_relevant])), fewest_queries(allowed_loss)
    if queries < max(needed, 2 * _FOLDS):
        return (
            f"To keep the loss of recall within {allowed_loss:.1%}, the filter needs "
            f"{max(needed, 2 * _FOLDS):,} distinct queries with a result rated relevant, and there are "
            f"{queries:,}. Rate more, or allow a larger loss."
        )
    if (irrelevant := int((~rows.is_relevant).sum())) < _FEWEST_IRRELEVANT:
        return (
            f"The filter needs {_FEWEST_IRRELEVANT} results rated 0, not relevant, and there are "
            f"{irrelevant}. Rate more."
        )
    return None


def train_filter(
    store: FolderStore[Models], ratings: Table | None, allowed_loss: float, seed: int = 0
) -> RelevanceFilter:
    """Train a filter for a live engine and swap it in. Searches and writes go on meanwhile."""
    if not 0 < allowed_loss <= 0.5:
        raise InputError(
            f"The loss of recall is {allowed_loss:g}. It must be above 0 and at most 0.5; 0.05 is 5%."
        )
    if ratings is None:
        raise InputError(
            "There are no ratings. Rate results in the console, or run `rankloom ratings import`."
        )
    since = store.latest()
    refuse_during(since.manifest.experiment)
    pipeline = Pipeline(since.snapshot, since.models)
    relevance = FilterTraining(ratings, since.models, allowed_loss, seed).finish(pipeline)
    with store.writing() as (reader, writer):
        require_same_models(reader, since)
        writer.replace_models(replace(since.models, relevance=relevance).save)
    return relevance


def remove_filter(store: FolderStore[Models]) -> bool:
    """Returns whether there was one."""
    with store.writing() as (reader, writer):
        if (models := reader.commit.models).relevance is not None:
            writer.replace_models(replace(models, relevance=None).save)
    return models.relevance is not None


class FilterRenewal:
    """New models change the features, so a refit trains the engine's filter again, if it has one."""

    def __init__(self, old: RelevanceFilter | None, ratings: Table | None, seed: int) -> None:
        self._old, self._ratings, self._seed = old, ratings, seed
        self._training: FilterTraining | None = None

    def observe(self, fold: Pipeline) -> None:
        with suppress(InputError):  # Ratings that the new models cannot read: `finish` says so.
            if training := self._started(fold.models):
                training.observe(fold)

    def finish(self, pipeline: Pipeline) -> Models:
        """The pipeline's models, with the new filter."""
        cause: object = "There are no ratings."
        try:
            if training := self._started(pipeline.models):
                return replace(pipeline.models, relevance=training.finish(pipeline))
        except InputError as error:
            cause = error
        if self._old is not None:
            notice(f"the relevance filter is now off, since it could not be trained again. {cause}")
        return pipeline.models

    def _started(self, models: Models) -> FilterTraining | None:
        if self._training is None and self._old is not None and self._ratings is not None:
            self._training = FilterTraining(self._ratings, models, self._old.allowed_loss, self._seed)
        return self._training
