"""Train the ranker on what retrieval returns, and keep only what helps end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankloom import ltr
from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom.engine.pipeline import Pipeline
from rankloom.engine.retrieval import KEYWORD, Candidates
from rankloom.fitting.dataset import Searches
from rankloom.fitting.scoring import Judgments, grades_of, per_search
from rankloom.metrics import compare
from rankloom.settings import RankerSettings

_MOST_TREES = 200
_ENOUGH_TO_STOP_EARLY = 500  # validation searches
_CURVE_POINTS = 20
_RETRAIN_UP_TO_ROWS = 600_000
_ALWAYS_KEPT_RANKS = 30
_DEEP_SHARE_KEPT = 0.3
_CONTEXT_FORGOTTEN = 0.2
_NETWORK_EPOCHS = 30
_MOST_LOST_ON_CLICKS = 0.04  # nDCG@10, at the far end of a 95% interval


@dataclass(frozen=True)
class Collected:
    """The candidates of some labelled searches, as a pipeline that never saw them serves them."""

    searches: np.ndarray
    docs: Ragged
    matrix: np.ndarray  # (candidates, features)
    grades: np.ndarray
    listed: np.ndarray  # marks the candidates that were shown to their search, or judged for it
    names: list[str]
    monotone: list[int]
    fusions: dict[tuple[str, ...], np.ndarray]  # sources -> each candidate's score without a ranker

    @classmethod
    def concatenate(cls, parts: Sequence["Collected"]) -> "Collected":
        return cls(
            np.concatenate([part.searches for part in parts]),
            Ragged.concatenate([part.docs for part in parts]),
            np.concatenate([part.matrix for part in parts]),
            np.concatenate([part.grades for part in parts]),
            np.concatenate([part.listed for part in parts]),
            parts[0].names,
            parts[0].monotone,
            {key: np.concatenate([part.fusions[key] for part in parts]) for key in parts[0].fusions},
        )

    def keep(self, kept: np.ndarray) -> "Collected":
        return replace(
            self,
            docs=self.docs.keep(kept),
            matrix=self.matrix[kept],
            grades=self.grades[kept],
            listed=self.listed[kept],
            fusions={sources: scores[kept] for sources, scores in self.fusions.items()},
        )

    def as_shown(self, logged: np.ndarray) -> "Collected":
        """Without the candidates that a `logged` search never showed."""
        return self.keep(self.listed | ~logged[self.searches][self.docs.owners])


def collect(
    pipeline: Pipeline, searches: Searches, rows: np.ndarray, *, labelled: np.ndarray | None = None
) -> list[Collected]:
    """One part per batch.

    `labelled` marks the documents that some label names, and asks for rows to train on. Some searches then
    lose their context, as some will when served, and only some irrelevant candidates are kept.
    """
    training = labelled is not None
    parts = []
    random = np.random.default_rng(len(rows))
    records = searches.records.take(rows)
    records = records.forgetting(_CONTEXT_FORGOTTEN, random) if training else records
    with progress("Collecting ranking features", len(rows)) as advance:
        for batch, queries in pipeline.batches(records):
            candidates = pipeline.candidates(queries)
            names, matrix, monotone = pipeline.features(queries, candidates)
            grades = grades_of(candidates.docs, searches.judgments(rows[batch]))
            listed = searches.labels.docs.take(rows[batch]).find(candidates.docs) >= 0
            options = {(KEYWORD,), (KEYWORD, *pipeline.models.embeddings), tuple(candidates.ranks)}
            fusions = {} if training else {each: candidates.fusion(each) for each in sorted(options, key=len)}
            part = Collected(rows[batch], candidates.docs, matrix, grades, listed, names, monotone, fusions)
            if labelled is not None:
                chances = _chances_as_negatives(candidates, labelled)
                part = part.keep((grades > 0) | (random.random(len(grades)) < chances))
            parts.append(part)
            advance(len(batch))
    return parts


def _chances_as_negatives(candidates: Candidates, labelled: np.ndarray) -> np.ndarray:
    """A document that no label names may be newer than the labels, and so unknown rather than irrelevant.

    That is likely where such candidates are rare. Where they are the rule, they are the negatives.
    """
    is_deep = np.min(list(candidates.ranks.values()), axis=0) > _ALWAYS_KEPT_RANKS
    is_unlabelled = ~labelled[candidates.docs.values]
    unlabelled_share = is_unlabelled.sum() / max(len(is_unlabelled), 1)
    return np.where(is_deep, _DEEP_SHARE_KEPT, 1) * np.where(is_unlabelled, unlabelled_share**2, 1)


@dataclass(frozen=True)
class TrainedRanker:
    ranker: Any  # None where plain rank fusion does better
    fused: tuple[str, ...]
    curve: dict[int, float] = field(default_factory=dict)  # trees or epochs -> end-to-end validation score


def train_ranker(
    train: Collected,
    validation: Collected,
    judgments: Judgments,
    settings: RankerSettings,
    seed: int,
    logged: np.ndarray | None = None,
) -> TrainedRanker:
    """`logged` marks the searches whose labels are only a log of what was shown and clicked."""

    def measure(scores: np.ndarray) -> np.ndarray:
        return per_search(validation.docs, scores, judgments)

    fused = max(validation.fusions, key=lambda sources: measure(validation.fusions[sources]).mean())
    if settings.kind == "none":
        return TrainedRanker(None, fused)
    if not _can_teach(train, validation):
        notice("no ranker was trained: retrieval found no mix of relevant and other documents to learn from.")
        return TrainedRanker(None, fused)

    learn = _train_trees if settings.kind in ("lambdamart", "mart") else _train_network
    if learn is _train_network:
        notice(
            f"{settings.kind} has no monotone constraints, so it may learn to demote often-clicked documents."
        )
    ranker, curve = learn(train, validation, judgments, settings, seed)
    if logged is not None and _can_teach(*(shown := (train.as_shown(logged), validation.as_shown(logged)))):
        # Unshown candidates, as negatives, teach a ranker to copy the engine that was logged. Without them
        # it may never meet a bad result. Clicks favour the copy, so only a large loss on them counts.
        rival, rival_curve = learn(*shown, judgments, settings, seed)
        best = max(
            measure(ranker.predict(validation.matrix)), measure(validation.fusions[fused]), key=np.mean
        )
        if compare(measure(rival.predict(validation.matrix)), best).interval[0] > -_MOST_LOST_ON_CLICKS:
            (train, validation), ranker, curve = shown, rival, rival_curve
    ranked, plain = measure(ranker.predict(validation.matrix)), measure(validation.fusions[fused])
    gain = compare(ranked, plain)
    # With few validation searches, only a loss that is clear of the noise counts against the ranker.
    if gain.difference < 0 and (gain.p_value < 0.2 or len(ranked) < 30):
        notice(
            f"the ranker is left out: on validation searches it scored {ranked.mean():.3f}, below "
            f"{plain.mean():.3f} for {' + '.join(fused)} alone. More labels should change that."
        )
        return TrainedRanker(None, fused, curve)
    if learn is _train_trees and len(train.grades) <= _RETRAIN_UP_TO_ROWS:
        everything = Collected.concatenate([train, validation])
        ranker = _fit(
            ranker.set_params(early_stopping_rounds=None), everything, None, "Training the ranker on all"
        )
    return TrainedRanker(ranker, fused, curve)


def _can_teach(train: Collected, validation: Collected) -> bool:
    return bool(train.grades.any() and train.grades.min() < train.grades.max() and validation.grades.any())


def _train_trees(
    train: Collected, validation: Collected, judgments: Judgments, settings: RankerSettings, seed: int
) -> tuple[Any, dict[int, float]]:
    searches = len(train.searches)
    can_stop = settings.trees is None and len(validation.searches) >= _ENOUGH_TO_STOP_EARLY
    ranker = (ltr.LambdaMART if settings.kind == "lambdamart" else ltr.MART)(
        n_estimators=settings.trees or _MOST_TREES,
        max_leaves=settings.leaves or (31 if searches >= 4000 else 15 if searches >= 500 else 7),
        learning_rate=settings.learning_rate or (0.1 if can_stop else 0.05),
        min_samples_leaf=int(np.clip(len(train.grades) // 2000, 5, 100)),
        l2=1.0,
        colsample=0.5,
        gain="linear",
        monotone_constraints=train.monotone,
        early_stopping_rounds=None,
        random_state=seed,
    )
    _fit(ranker, train, None, "Training the ranker")
    forest = ranker._forest
    counts = np.unique(np.linspace(0, forest.n_trees, _CURVE_POINTS + 1)[1:].clip(min=1).astype(int)).tolist()
    values = [
        per_search(validation.docs, forest.first(n).predict(validation.matrix), judgments).mean()
        for n in counts
    ]
    if can_stop:
        smoothed = np.convolve(np.pad(values, 2, mode="edge"), np.ones(5) / 5, mode="valid")
        trees = counts[int(smoothed.argmax())]
        ranker._forest, ranker.best_iteration_ = forest.first(trees), trees
        ranker.set_params(n_estimators=trees)
    return ranker, dict(zip(counts, map(float, values), strict=True))


def _train_network(
    train: Collected, validation: Collected, _: Judgments, settings: RankerSettings, seed: int
) -> tuple[Any, dict[int, float]]:
    ranker = (ltr.RankNet if settings.kind == "ranknet" else ltr.LambdaRank)(
        n_epochs=_NETWORK_EPOCHS, early_stopping_rounds=5, gain="linear", random_state=seed
    )
    if settings.learning_rate:
        ranker.set_params(learning_rate=settings.learning_rate)
    return _fit(ranker, train, validation, "Training the ranker"), {}


def _fit(ranker: Any, train: Collected, validation: Collected | None, label: str) -> Any:
    parameters = ranker.get_params()
    with progress(label, parameters.get("n_estimators") or parameters["n_epochs"]) as advance:
        return ranker.fit(
            train.matrix,
            train.grades,
            qid=train.docs.owners,
            eval_set=validation and (validation.matrix, validation.grades, validation.docs.owners),
            feature_names=train.names,
            callback=lambda _: advance(1),
        )
