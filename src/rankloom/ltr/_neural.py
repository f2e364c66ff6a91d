"""The network rankers, RankNet and LambdaRank."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from rankloom._errors import InputError, require_extra
from rankloom.ltr._inputs import Dataset, Matrix
from rankloom.ltr._lambdas import Lambdas
from rankloom.ltr._network import ACTIVATIONS, Network
from rankloom.ltr._positions import PositionOffsets
from rankloom.ltr._ranker import Job, Ranker
from rankloom.ltr._threads import Threads
from rankloom.ltr._training_log import TrainingLog
from rankloom.metrics._metric import Metric, check_choice

_MAX_WEIGHTS = 1 << 26
_MAX_INPUT_VALUES = 1 << 32
_IMPORTANCE_VALUES = 1 << 20


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkRanker(Ranker):
    hidden_layers: Sequence[int] = (32,)
    activation: str = "relu"
    n_epochs: int = 100
    learning_rate: float = 0.001
    batch_queries: int | None = None
    l2: float = 0.0
    metric: str = "ndcg@10"
    gain: str = "exponential"
    early_stopping_rounds: int | str | None = 20
    n_jobs: int | None = None
    random_state: int | None = 0

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the absolute contributions, on a sample of the training rows."""
        self._require_fitted()
        return self._importances

    @abstractmethod
    def _lambdas(self, metric: Metric, train: Dataset) -> Lambdas: ...

    def _updates_per_pair(self) -> bool:
        return False

    def _check_settings(self) -> None:
        super()._check_settings()
        self._check_whole("n_epochs", 1)
        self._check_whole("batch_queries", 1, optional=True)
        self._check_real("learning_rate", 100)
        self._check_real("l2", 1e12, zero=True)
        check_choice("activation", self.activation, tuple(ACTIVATIONS))
        layers = self.hidden_layers
        if not isinstance(layers, tuple | list) or not all(
            isinstance(n, Integral) and int(n) > 0 for n in layers
        ):
            raise InputError(
                f"hidden_layers={layers!r} cannot be used. Give a tuple of widths, such as (32,)."
            )

    def _train(self, job: Job, log: TrainingLog) -> None:
        require_extra("torch", "train", f"Training {type(self).__name__}")
        from rankloom.ltr._backprop import Trainer, one_thread

        train, init_model = job.train, job.init_model
        if init_model is not None and not isinstance(init_model, NetworkRanker):
            raise InputError("init_model holds trees. A network can only go on from RankNet or LambdaRank.")
        if self._updates_per_pair() and train.positions is not None:
            raise InputError("position= needs the factorised update. Set update='factorised'.")
        if train.matrix.n_rows * train.matrix.n_features > _MAX_INPUT_VALUES:
            raise InputError(
                f"A network trains on at most {_MAX_INPUT_VALUES:,} values. Drop features or rows."
            )
        random = np.random.default_rng(self.random_state)
        lambdas = self._lambdas(job.metric, train)
        network = best = self._untrained(train.matrix, random) if init_model is None else init_model._network
        inputs = np.empty((train.matrix.n_rows, train.matrix.n_features), np.float32)
        for block in train.matrix.blocks():
            inputs[block] = network.standardize(train.matrix.read(train.queries.rows[block]))
        offsets = None if train.positions is None else PositionOffsets(train.positions)
        trainer = Trainer(network, inputs, lambdas, offsets, self.learning_rate, self.l2)

        useful = np.flatnonzero(lambdas.query_weights)
        # Small sets get small batches, so that an epoch still takes some dozens of steps.
        batch_size = self.batch_queries or min(32, max(1, len(useful) // 40))
        while log.rounds < self.n_epochs and not log.has_stalled(self.early_stopping_rounds):
            batches = np.array_split(random.permutation(useful), -(-len(useful) // batch_size))
            with one_thread():
                network = trainer.run_epoch(batches, self._updates_per_pair())
            scores = {name: _score(network, data, job.threads) for name, data in job.parts.items()}
            log.record({name: meter(scores[name]) for name, meter in job.meters.items()})
            if log.best_round == log.rounds or self.early_stopping_rounds is None:
                best = network
        self._network: Network = best
        self.best_iteration_ = log.best_round
        sample = np.sort(random.permutation(len(inputs))[: max(1, _IMPORTANCE_VALUES // inputs.shape[1])])
        sizes = np.abs(best.contributions(train.matrix.read(sample))[:, :-1]).mean(axis=0)
        self._importances = sizes / (sizes.sum() or 1.0)

    def _untrained(self, matrix: Matrix, random: np.random.Generator) -> Network:
        shapes = list(itertools.pairwise([matrix.n_features, *map(int, self.hidden_layers), 1]))
        if sum(a * b for a, b in shapes) > _MAX_WEIGHTS:
            raise InputError(f"The network would have over {_MAX_WEIGHTS:,} weights. Narrow hidden_layers.")
        weights = [random.normal(0, 1 / np.sqrt(shape[0]), shape) for shape in shapes]
        weights[-1] *= 0.1  # Start near a tie, not from a confident random order.
        mean, scale = _mean_and_spread(matrix)
        weights[0][scale == 0] = 0  # Training never corrects the weights of a feature that never varies.
        return Network(
            mean=mean,
            scale=np.where(scale > 0, scale, 1),
            weights=weights,
            biases=[np.zeros(width) for _, width in shapes],
            activation=self.activation,
        )

    def _predict_block(self, X: np.ndarray) -> np.ndarray:
        return self._network.predict(X)

    def _explain_block(self, X: np.ndarray) -> np.ndarray:
        return self._network.contributions(X)

    def _model_content(self) -> dict[str, Any]:
        return {"network": self._network.to_tree(), "importances": self._importances}

    def _restore_model(self, content: dict[str, Any]) -> None:
        self._network = Network.from_tree(content["network"])
        self._importances = np.array(content["importances"], np.float64)
        if not self._importances.shape == self._network.mean.shape == (content["n_features"],):
            raise ValueError("its feature counts disagree")


@dataclass(kw_only=True, eq=False, repr=False)
class RankNet(NetworkRanker):
    """A network trained on the cross entropy of every pair of differently graded documents.

    hidden_layers: the width of each; `()` gives a linear model.
    activation: "relu", "tanh" or "sigmoid".
    n_epochs, learning_rate, l2: for Adam. Features are standardised first, and NaN counts as the mean.
    batch_queries: queries in each step; None chooses from their number.
    metric, gain: drive the training log and early stopping only.
    update: "factorised" passes each document through the network once. "per-pair" passes it once for
        each of its pairs, which gives the same gradient far more slowly.
    """

    update: str = "factorised"

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("update", self.update, ("factorised", "per-pair"))

    def _updates_per_pair(self) -> bool:
        return self.update == "per-pair"

    def _lambdas(self, metric: Metric, train: Dataset) -> Lambdas:
        return Lambdas(None, train.grades, train.queries.offsets, train.query_weights)


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaRank(NetworkRanker):
    """`RankNet`'s network and settings, with each pair weighted by how much swapping it changes `metric`."""

    def _lambdas(self, metric: Metric, train: Dataset) -> Lambdas:
        return Lambdas(metric, train.grades, train.queries.offsets, train.query_weights)


def _score(network: Network, data: Dataset, threads: Threads) -> np.ndarray:
    scores = threads.map(lambda block: network.predict(data.matrix.read(block)), list(data.matrix.blocks()))
    return np.concatenate(scores)[data.queries.rows]


def _mean_and_spread(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    counts, sums, squares = np.zeros((3, matrix.n_features))
    for block in matrix.blocks():
        values = matrix.read(block)
        counts += (~np.isnan(values)).sum(axis=0)
        sums += np.nansum(values, axis=0, dtype=np.float64)
    mean = sums / np.maximum(counts, 1)
    for block in matrix.blocks():
        squares += np.nansum((matrix.read(block) - mean) ** 2, axis=0)
    spread = np.sqrt(squares / np.maximum(counts, 1))
    return mean, np.where(spread > 1e-9 * np.abs(mean), spread, 0)
