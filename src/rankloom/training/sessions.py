"""Learning from the session, and deciding whether it helps.

Towers, votes and the first ranker learn from clicks pooled by search. A visit is one showing of results to
someone who had clicked before. A second ranker learns from visits too, each with the `recent` of its time.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rankloom.evaluation.filtered_searches import filtered_batches
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.scoring import per_search
from rankloom.labels.labels import TOP_GRADE, Labels
from rankloom.metrics import compare
from rankloom.search.pipeline import Pipeline
from rankloom.search.session import recent_ids, with_sessions
from rankloom.settings import RankerSettings
from rankloom.training.ranker import Collected, TrainedRanker, collect, learner, with_validation
from rankloom.training.splits import Split

FEWEST_VISITS = 50  # for validation
_MOST_VISITS = 8_000  # for training, over all folds
_MOST_FOR_A_CHOICE = 1_500
_WEIGHTS = 0.0, 0.25, 0.5, 1.0


@dataclass(frozen=True)
class _Visits:
    searches: LabelledSearches  # one for each visit
    sessions: list[list[str]]
    rows: np.ndarray  # of the pooled search that each belongs to

    @property
    def all(self) -> np.ndarray:
        return np.arange(len(self.rows))

    def seen_by(self, pipeline: Pipeline) -> LabelledSearches:
        records = with_sessions(self.searches.records, self.sessions, pipeline.snapshot, pipeline.models)
        return replace(self.searches, records=records)

    def collected(self, pipeline: Pipeline, labelled: np.ndarray | None = None) -> Collected:
        return Collected.concatenate(collect(pipeline, self.seen_by(pipeline), self.all, labelled=labelled))


class SessionStudy:
    """It is shown each fold's models, and then decides."""

    def __init__(self, parts: LabelledSearches, split: Split, shown: pl.DataFrame, seed: int) -> None:
        assert split.spans is not None
        within = pl.col("period").is_between("first", "last")
        self._shown = shown.join(split.spans, "search").filter(within)
        self._parts, self._split, self._seed = parts, split, seed
        self._validation = self._visits(split.validation, _MOST_FOR_A_CHOICE)
        self._train: list[Collected] = []
        self.weight = 0.0

    @classmethod
    def of(
        cls, whole: LabelledSearches, parts: LabelledSearches, split: Split, seed: int
    ) -> "SessionStudy | None":
        shown = whole.labels.history.tally.visits if whole.labels.history else None
        return cls(parts, split, shown, seed) if shown is not None and len(shown) else None

    @property
    def _can_decide(self) -> bool:
        return len(self._validation.rows) >= FEWEST_VISITS

    def add_fold(self, pipeline: Pipeline, rows: np.ndarray, labelled: np.ndarray, is_first: bool) -> None:
        """`pipeline` never saw the clicks of `rows`, nor if it `is_first`, those of the validation."""
        if not self._can_decide:
            return
        visits = self._visits(rows, _MOST_VISITS // len(self._split.folds))
        if is_first and pipeline.models.towers and len(visits.rows):
            self.weight = _best_weight(pipeline, self._visits(rows, _MOST_FOR_A_CHOICE))
        pipeline = _weighted(pipeline, self.weight)
        if is_first:
            own = self._validation
            order = np.random.default_rng(self._seed).permutation(own.all)
            swapped = replace(own, sessions=[own.sessions[at] for at in order])
            self._own, self._swapped = own.collected(pipeline), swapped.collected(pipeline)
            self._plain = replace(own, sessions=[[]] * len(order)).collected(pipeline)
        if len(visits.rows):
            self._train.append(visits.collected(pipeline, labelled))

    def decide(
        self, pooled: Collected, validation: Collected, plain: TrainedRanker, settings: RankerSettings
    ) -> tuple[TrainedRanker | None, str]:
        """The ranker that reads the session, if it is to be kept, and why or why not.

        A visit's clicks also reflect their positions, which a ranker could learn in place of any taste. So
        it must beat itself given other searchers' sessions, as well as the ranker that has none.
        """
        count = len(self._validation.rows)
        if settings.kind == "none" or not self._train:
            cause = f"only {count} clicked validation searches have one, and it takes {FEWEST_VISITS}"
            cause = cause if not self._can_decide else "there is no ranker to learn it"
            return None, f"The session (`recent`) is left out: {cause}."
        judged, like = self._validation.searches.judgments, self._own
        train = Collected.concatenate([*self._train, _padded(pooled, like)])
        ranker, curve = learner(settings)(train, like, judged(like.searches), settings, self._seed)
        own, swapped = (
            each.measure(ranker.predict(each.matrix), judged(each.searches)) for each in (like, self._swapped)
        )
        without = self._plain.fusions[plain.fused]
        if plain.ranker is not None:
            without = plain.unvalidated.predict(self._plain.matrix[:, : len(pooled.names)])
        without = self._plain.measure(without, judged(self._plain.searches))
        is_kept = all(compare(own, other).interval[0] > 0 for other in (swapped, without))
        remark = (
            f"The session (`recent`) is {'used' if is_kept else 'left out'}: on {count:,} validation "
            f"searches that have one, nDCG@10 is {own.mean():.3f} with it, {swapped.mean():.3f} with "
            f"someone else's and {without.mean():.3f} without."
        )
        if not is_kept:
            return None, remark
        ranker = with_validation(ranker, train, _padded(validation, like))
        return TrainedRanker(ranker, plain.fused, curve), remark

    def _visits(self, rows: np.ndarray, most: int) -> _Visits:
        shown = self._shown.filter(pl.col("row").is_in(rows.tolist()))
        shown = shown.with_columns(search=pl.col("visit").rank("dense") - 1).filter(pl.col("search") < most)
        visits = shown.unique("search").sort("search")
        pooled = visits["row"].to_numpy().astype(np.int64)
        grade = TOP_GRADE * pl.col("worth") / pl.max("worth").over("search")
        graded = shown.group_by("search", "doc").agg(pl.max("worth")).select("search", "doc", grade=grade)
        labels = Labels.of("click log", self._parts.labels.searches.take(pooled), [graded])
        sessions = [recent_ids(each) or [] for each in visits["recent"].to_list()]
        return _Visits(LabelledSearches(labels, self._parts.records.take(pooled)), sessions, pooled)


def _weighted(pipeline: Pipeline, weight: float) -> Pipeline:
    return Pipeline(pipeline.snapshot, replace(pipeline.models, recent_weight=weight))


def _best_weight(pipeline: Pipeline, visits: _Visits) -> float:
    """The session's weight in the query tower with which the embedding alone finds the clicks best."""
    searches, name = visits.seen_by(pipeline), pipeline.models.embeddings[0]
    totals = np.zeros(len(_WEIGHTS))
    for rows, queries, narrowed in filtered_batches(pipeline, searches.labels, visits.all, searches.records):
        for at, weight in enumerate(_WEIGHTS):
            vectors = _weighted(pipeline, weight).models.embedded(queries.records).embeddings[name]
            found = narrowed.snapshot.nearest(name, vectors, 10)
            totals[at] += per_search(*found, searches.judgments(rows)).sum()
    return _WEIGHTS[int(totals.argmax())]


def _padded(pooled: Collected, like: Collected) -> Collected:
    """With the session's features, which come last, as missing."""
    assert like.names[: len(pooled.names)] == pooled.names
    missing = np.full((len(pooled.matrix), len(like.names) - len(pooled.names)), np.nan, np.float32)
    return replace(
        pooled, matrix=np.hstack([pooled.matrix, missing]), names=like.names, monotone=like.monotone
    )
