"""The tree rankers, MART and LambdaMART."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankloom._errors import InputError
from rankloom.ltr._binning import Bins
from rankloom.ltr._defaults import default_lambda_cutoff, tree_defaults
from rankloom.ltr._forest import LEAF, NODE_ARRAYS, Forest
from rankloom.ltr._grower import Grower, TreeSettings
from rankloom.ltr._histogram import require_room
from rankloom.ltr._lambdas import Lambdas
from rankloom.ltr._objectives import Objective, SquaredError, ThreadedLambdas, WithPositions
from rankloom.ltr._ranker import Job, Ranker
from rankloom.ltr._rows import LocalRows, Rows
from rankloom.ltr._sampling import Sampler
from rankloom.ltr._training_log import TrainingLog
from rankloom.metrics._metric import Metric, check_choice


@dataclass(kw_only=True, eq=False, repr=False)
class TreeRanker(Ranker):
    n_estimators: int | None = None
    max_leaves: int | None = None
    learning_rate: float | None = None
    metric: str = "ndcg@10"
    gain: str = "exponential"
    min_samples_leaf: int | None = None
    l2: float | None = None
    subsample: float | None = None
    colsample: float | None = None
    max_thresholds: int | None = None
    max_depth: int | None = None
    max_bins: int = 255
    monotone_constraints: Sequence[int] | None = None
    early_stopping_rounds: int | str | None = "auto"
    n_jobs: int | None = None
    random_state: int | None = 0

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the loss that all splits saved in training."""
        self._require_fitted()
        splits = self._forest.feature != LEAF
        gains = np.bincount(self._forest.feature[splits], self._forest.gain[splits], self.n_features_in_)
        return gains / (gains.sum() or 1.0)

    @abstractmethod
    def _objective(self, job: Job, chosen: dict[str, Any]) -> Objective: ...

    def _check_settings(self) -> None:
        super()._check_settings()
        self._check_whole("n_estimators", 1, optional=True)
        self._check_whole("max_leaves", 2, optional=True)
        self._check_whole("min_samples_leaf", 1, 1 << 30, optional=True)
        self._check_whole("max_depth", 1, optional=True)
        self._check_whole("max_thresholds", 1, optional=True)
        self._check_whole("max_bins", 2, 255)
        self._check_real("learning_rate", 100, optional=True)
        self._check_real("l2", 1e12, zero=True, optional=True)
        self._check_real("subsample", 1, optional=True)
        self._check_real("colsample", 1, optional=True)

    def _choose_settings(self, metric: Metric, n_rows: int) -> dict[str, Any]:
        """The user's settings, with each None replaced by a default that suits the size of the data."""
        defaults = tree_defaults(n_rows, self.n_estimators, self.max_leaves is not None)
        return {
            name: value if (given := getattr(self, name)) is None else given
            for name, value in defaults.items()
        }

    def _tree_settings(self, chosen: dict[str, Any], n_rows: int, n_features: int) -> TreeSettings:
        settings = TreeSettings(
            max_leaves=max(1, int(min(chosen["max_leaves"], n_rows // chosen["min_samples_leaf"]))),
            max_depth=int(self.max_depth or chosen["max_leaves"]),
            min_samples_leaf=int(chosen["min_samples_leaf"]),
            l2=float(chosen["l2"]),
            monotone=_directions(self.monotone_constraints, n_features),
        )
        require_room(settings.n_histograms, n_features)
        return settings

    def _train(self, job: Job, log: TrainingLog) -> None:
        train, matrix = job.train, job.train.matrix
        if job.init_model is not None and not isinstance(job.init_model, TreeRanker):
            raise InputError("init_model is a network. Trees can only go on from MART or LambdaMART.")
        chosen = self._choose_settings(job.metric, matrix.n_rows)
        settings = self._tree_settings(chosen, matrix.n_rows, matrix.n_features)
        objective = self._objective(job, chosen)
        if train.positions is not None:
            objective = WithPositions(objective, train.positions)
        bins = Bins.learn(matrix, train.queries.rows, self.max_bins, job.threads)
        rows = LocalRows(job, objective, bins, settings.n_histograms)
        start = (
            job.init_model._forest if job.init_model else treeless(matrix.n_features, objective.base_score)
        )
        self._boost(rows, start, chosen, settings, log)

    def _boost(
        self, rows: Rows, start: Forest, chosen: dict[str, Any], settings: TreeSettings, log: TrainingLog
    ) -> None:
        """Add trees to `start`, whose predictions are the scores of `rows`."""
        grower, n_bins = Grower(rows, settings), rows.bins.n_bins
        # Continued training must not draw the samples of its first rounds again.
        seed = None if self.random_state is None else [self.random_state, start.n_trees]
        random = np.random.default_rng(seed)
        sampler = Sampler(chosen["subsample"], chosen["colsample"], chosen["max_thresholds"], random)
        trees: list[dict[str, np.ndarray]] = []
        patience = self.early_stopping_rounds
        if patience == "auto":  # Smaller steps take longer to show a gain.
            patience = max(100, round(2.5 / chosen["learning_rate"]))
        while len(trees) < chosen["n_estimators"] and not log.has_stalled(patience):
            sampled = sampler.rows(rows.n_rows)
            tree = grower.grow(sampled, sampler.features(len(n_bins)), sampler.thresholds(n_bins))
            tree.values *= chosen["learning_rate"]
            trees.append(tree.node_arrays(rows.bins))
            log.record(rows.add_tree(tree, [(leaf.start, leaf.stop) for leaf in tree.leaves]))
        if self.early_stopping_rounds is not None:
            del trees[log.best_round :]
        self._forest: Forest = Forest.concatenate([start, Forest.of_trees(trees, len(n_bins))])
        self.best_iteration_ = start.n_trees + log.best_round
        self.settings_ = chosen

    def _predict_block(self, X: np.ndarray) -> np.ndarray:
        return self._forest.predict(X)

    def _explain_block(self, X: np.ndarray) -> np.ndarray:
        return self._forest.contributions(X)

    def _model_content(self) -> dict[str, Any]:
        return {"forest": self._forest.to_tree()}

    def _restore_model(self, content: dict[str, Any]) -> None:
        self._forest = Forest.from_tree(content["forest"], content["n_features"])


@dataclass(kw_only=True, eq=False, repr=False)
class MART(TreeRanker):
    """Boosted regression trees on the squared error to the grade.

    The settings are those of `LambdaMART`; `metric` only drives the training log and early stopping.
    """

    def _objective(self, job: Job, chosen: dict[str, Any]) -> Objective:
        return SquaredError(job.train)


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaMART(TreeRanker):
    """Boosted trees that optimise a ranking metric.

    A setting left at None is chosen from the size of the data; `settings_` shows the choices.

    n_estimators, learning_rate: the most trees to add, and the share of each Newton step that is taken.
    max_leaves, max_depth, min_samples_leaf: a tree's limits. Giving `max_leaves` also turns the sampling
        defaults off.
    metric, gain: as in `rankloom.metrics.evaluate`; they set the lambdas, the log and early stopping.
    l2: added to each leaf's Hessian.
    subsample, colsample, max_thresholds: the share of rows, the share of features, and the number of each
        feature's thresholds that are drawn for each tree.
    max_bins: the most bins that a feature's values are put in, up to 255.
    monotone_constraints: for each feature, 1 if the score may never fall as it rises, -1 for the reverse,
        or 0.
    early_stopping_rounds: stop after this many rounds with no gain on `eval_set`. None keeps every tree.
        "auto" waits at least 100 rounds, and on a small `eval_set` ignores differences within the noise.
    n_jobs: threads; None means all cores. The model does not depend on it.
    loss: "metric" weights each pair by its swap delta; "ranknet" weights all pairs alike.
    lambda_cutoff: the cut-off of the swap deltas, which may be deeper than the metric's.
    normalize: damp queries with many pairs, and pairs whose scores are far apart.
    """

    loss: str = "metric"
    lambda_cutoff: int | None = None
    normalize: bool = True

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("loss", self.loss, ("metric", "ranknet"))
        self._check_whole("lambda_cutoff", 1, optional=True)

    def _choose_settings(self, metric: Metric, n_rows: int) -> dict[str, Any]:
        cutoff = self.lambda_cutoff or default_lambda_cutoff(n_rows, metric)
        return super()._choose_settings(metric, n_rows) | {"lambda_cutoff": cutoff}

    def _objective(self, job: Job, chosen: dict[str, Any]) -> Objective:
        train = job.train
        lambdas = Lambdas(
            replace(job.metric, cutoff=chosen["lambda_cutoff"]) if self.loss == "metric" else None,
            train.grades,
            train.queries.offsets,
            train.query_weights,
            damped=bool(self.normalize),
        )
        return ThreadedLambdas(lambdas, job.threads)


def treeless(n_features: int, score: float) -> Forest:
    nodes: dict[str, Any] = dict.fromkeys(NODE_ARRAYS, ())
    return Forest(n_features=n_features, base_score=score, tree_offsets=[0], **nodes)


def _directions(constraints: Sequence[int] | None, n_features: int) -> np.ndarray:
    directions = np.zeros(n_features) if constraints is None else np.asarray(constraints, dtype=object)
    if directions.shape != (n_features,) or not all(value in (-1, 0, 1) for value in directions):
        raise InputError(f"monotone_constraints must give -1, 0 or 1 for each of the {n_features} features.")
    return directions.astype(np.int64)
