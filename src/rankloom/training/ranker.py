"""Train the ranker on what retrieval returns, and keep only what helps end to end."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankloom import ltr
from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom.evaluation.filtered_searches import filtered_batches
from rankloom.evaluation.labelled import PINS, LabelledSearches
from rankloom.evaluation.scoring import Judgments, grades_of, per_search
from rankloom.labels.caller_lists import CALLER
from rankloom.metrics import compare
from rankloom.search.candidates import Candidates
from rankloom.search.features.caller import CALLERS_RANK
from rankloom.search.models import KEYWORD
from rankloom.search.pipeline import Pipeline
from rankloom.search.sources.exact import EXACT
from rankloom.search.stages.exact_first import exact_first
from rankloom.search.stages.formula import formula_scores, is_formula
from rankloom.search.tier import Tier
from rankloom.settings import RankerSettings

_MOST_TREES = 200
_ENOUGH_TO_STOP_EARLY = 500  # validation searches
_CURVE_POINTS = 20
_RETRAIN_UP_TO_ROWS = 600_000
_ALWAYS_KEPT_RANKS = 30
_DEEP_SHARE_KEPT = 0.3
_CONTEXT_DROPOUT = 0.2
_NETWORK_EPOCHS = 30
_MOST_LOST_ON_CLICKS = 0.04  # nDCG@10, at the far end of a 95% interval


@dataclass(frozen=True)
class Collected:
    """Candidates and features of labelled searches, from a pipeline that was not trained on them."""

    searches: np.ndarray
    docs: Ragged
    matrix: np.ndarray  # (candidates, features)
    grades: np.ndarray
    listed: np.ndarray  # marks the candidates that were shown to their search, or judged for it
    names: list[str]
    monotone: list[int]
    fusions: dict[tuple[str, ...], np.ndarray]  # sources -> each candidate's score without a ranker
    exact: np.ndarray  # each candidate's score in the source of exact matches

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
            np.concatenate([part.exact for part in parts]),
        )

    def keep(self, kept: np.ndarray) -> "Collected":
        return replace(
            self,
            docs=self.docs.keep(kept),
            matrix=self.matrix[kept],
            grades=self.grades[kept],
            listed=self.listed[kept],
            fusions={sources: scores[kept] for sources, scores in self.fusions.items()},
            exact=self.exact[kept],
        )

    def measure(self, scores: np.ndarray, judgments: Judgments) -> np.ndarray:
        """Of each search, with exact matches first, as they are served."""
        return per_search(self.docs, exact_first(self.docs, scores, self.exact), judgments)

    @property
    def is_from_a_caller(self) -> bool:
        """Whether most candidates came in the lists that `rank` was given."""
        if CALLERS_RANK not in self.names:
            return False
        return bool(np.isfinite(self.matrix[:, self.names.index(CALLERS_RANK)]).mean() > 0.5)

    def as_shown(self, logged: np.ndarray) -> "Collected":
        """Without the candidates that a `logged` search never showed."""
        return self.keep(self.listed | ~logged[self.searches][self.docs.owners])


def collect(
    pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray, *, labelled: np.ndarray | None = None
) -> list[Collected]:
    """One part per batch.

    Passing `labelled`, a mask of the documents that any label names, asks for training rows. Context is then
    dropped at random, since some real searches lack it, and irrelevant candidates are subsampled.
    """
    training = labelled is not None
    parts = []
    random = np.random.default_rng(len(rows))
    records = searches.records.take(rows)
    records = records.forgetting(_CONTEXT_DROPOUT, random) if training else records
    with progress("Collecting ranking features", len(rows)) as advance:
        for batch, queries, narrowed in filtered_batches(pipeline, searches.labels, rows, records):
            tier = narrowed.retrieve(queries)
            candidates, (declared, names, matrix) = tier.candidates, tier.features
            monotone = [int(feature.rising) for feature in declared]
            grades = grades_of(candidates.docs, searches.judgments(rows[batch]))
            listed = searches.labels.docs.take(rows[batch]).find(candidates.docs) >= 0
            fusions = {} if training else _without_a_ranker(tier)
            exact = candidates.scores.get(EXACT, np.zeros(len(grades)))
            part = Collected(
                rows[batch], candidates.docs, matrix, grades, listed, names, monotone, fusions, exact
            )
            if labelled is not None:
                chances = _chances_as_negatives(candidates, labelled)
                if (pins := queries.records.extras.get(PINS)) is not None:  # Their worth is unknown.
                    chances[(pins.find(candidates.docs) >= 0) & ~listed] = 0
                part = part.keep((grades > 0) | (random.random(len(grades)) < chances))
            parts.append(part)
            advance(len(batch))
    return parts


def _without_a_ranker(tier: Tier) -> dict[tuple[str, ...], np.ndarray]:
    """The scores that each choice of sources would give, the fewest sources first."""
    models, candidates = tier.batch.models, tier.candidates
    label_free = KEYWORD, *(name for name in models.embeddings if name not in models.towers)
    every = tuple(name for name in candidates.ranks if name != EXACT)
    choices = [(KEYWORD,), label_free, (KEYWORD, *models.embeddings), every]
    if CALLER in candidates.scores:
        return dict.fromkeys(choices, candidates.scores[CALLER])
    return {
        sources: formula_scores(tier, sources) if is_formula(models, sources) else candidates.fusion(sources)
        for sources in choices
    }


def _chances_as_negatives(candidates: Candidates, labelled: np.ndarray) -> np.ndarray:
    """The probability of keeping each irrelevant candidate for training.

    A document that no label names may be newer than the labels, and so unknown rather than irrelevant. Such
    candidates are mostly dropped where they are rare, and kept where they are the majority.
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
    is_shown_only: bool = False  # whether it was trained without the candidates that a log never showed
    unvalidated: Any = None  # the ranker as it was before it learned from the validation searches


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
        return validation.measure(scores, judgments)

    fused = max(validation.fusions, key=lambda sources: measure(validation.fusions[sources]).mean())
    if settings.kind == "none":
        return TrainedRanker(None, fused)
    if not _is_trainable(train, validation):
        notice("no ranker was trained: retrieval found no mix of relevant and other documents to learn from.")
        return TrainedRanker(None, fused)

    learn = learner(settings)
    if learn is _train_network:
        notice(
            f"{settings.kind} has no monotone constraints, so it may learn to demote often-clicked documents."
        )
    shown = None if logged is None else (train.as_shown(logged), validation.as_shown(logged))
    if shown and not _is_trainable(*shown):
        shown = None
    # Using unshown candidates as negatives teaches a ranker to copy the logged engine, but without them it
    # may never see a bad result. Validation clicks favour the copy, so it wins only if it beats the plain
    # order and the other ranker may be far behind it. Behind another engine it is not tried: the caller's
    # rank is a feature there, so it would learn little more than where the page ended.
    ranker, curve = learn(*(shown or (train, validation)), judgments, settings, seed)
    if shown and not train.is_from_a_caller:
        copy, copy_curve = learn(train, validation, judgments, settings, seed)
        copied = measure(copy.predict(validation.matrix))
        lead = compare(measure(ranker.predict(validation.matrix)), copied)
        beats_plain = copied.mean() > measure(validation.fusions[fused]).mean()
        if beats_plain and not lead.interval[0] > -_MOST_LOST_ON_CLICKS:
            shown, ranker, curve = None, copy, copy_curve
    train, validation = shown or (train, validation)
    ranked, plain = measure(ranker.predict(validation.matrix)), measure(validation.fusions[fused])
    gain = compare(ranked, plain)
    # With few validation searches, only a loss that is clear of the noise counts against the ranker.
    is_behind = gain.difference < 0 and (gain.p_value < 0.2 or len(ranked) < 30)
    if shown:  # Clicks favour the order that was logged, which on a first refit is the plain one.
        is_behind = is_behind and not gain.interval[1] > -_MOST_LOST_ON_CLICKS
    if is_behind:
        notice(
            f"the ranker is left out: on validation searches it scored {ranked.mean():.3f}, below "
            f"{plain.mean():.3f} for {' + '.join(fused)} alone. More labels should change that."
        )
        return TrainedRanker(None, fused, curve)
    return TrainedRanker(with_validation(ranker, train, validation), fused, curve, bool(shown), ranker)


def learner(settings: RankerSettings) -> Callable[..., tuple[Any, dict[int, float]]]:
    return _train_trees if settings.kind in ("lambdamart", "mart") else _train_network


def with_validation(ranker: Any, train: Collected, validation: Collected) -> Any:
    """Once every choice is made, trees learn from the validation searches too."""
    if not isinstance(ranker, ltr.LambdaMART | ltr.MART) or len(train.grades) > _RETRAIN_UP_TO_ROWS:
        return ranker
    everything = Collected.concatenate([train, validation])
    return _fit(
        deepcopy(ranker).set_params(early_stopping_rounds=None),
        everything,
        None,
        "Training the ranker on all",
    )


def _is_trainable(train: Collected, validation: Collected) -> bool:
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
        validation.measure(forest.first(n).predict(validation.matrix), judgments).mean() for n in counts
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
