"""What the four rankers share: scikit-learn's conventions, checking input, the training log and saving."""

import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from rankloom._errors import InputError
from rankloom.ltr._inputs import BLOCK_VALUES, Dataset, Matrix
from rankloom.ltr._model_file import write_model
from rankloom.ltr._positions import examination_curve
from rankloom.ltr._threads import Threads, count_threads
from rankloom.ltr._training_log import Meter, TrainingLog, meter_for
from rankloom.metrics._evaluate import Evaluator
from rankloom.metrics._metric import Metric


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on fitted attributes."""


@dataclass(frozen=True)
class Job:
    """What one fit works with. `parts` and `meters` hold "train", and "valid" if there is such a set."""

    metric: Metric
    parts: dict[str, Dataset]
    meters: dict[str, Meter]
    init_model: "Ranker | None"
    threads: Threads

    @property
    def train(self) -> Dataset:
        return self.parts["train"]


class Ranker(ABC):
    metric: str
    gain: str
    early_stopping_rounds: int | str | None
    n_jobs: int | None
    random_state: int | None

    n_features_in_: int
    feature_names_in_: np.ndarray
    history_: dict[str, list[float]]
    best_iteration_: int

    def fit(
        self,
        X: Any,
        y: Any,
        qid: Any = None,
        *,
        eval_set: Any = None,
        query_weight: Any = None,
        position: Any = None,
        feature_names: Sequence[str] | None = None,
        init_model: "Ranker | None" = None,
        callback: Callable[[int], object] | None = None,
    ) -> Self:
        """Learn to order the rows of each query by their grades `y`. Rows may come in any order.

        eval_set: `(X, y, qid)`. The model keeps the round that did best on it, unless
            `early_stopping_rounds` is None.
        query_weight: one weight for each row (equal within a query), for each query in order of first
            appearance, or a dict by query id.
        position: where each row was shown, if `y` is clicks. Its effect is learned apart from the features'.
        init_model: a fitted ranker of the same family to go on from. It is not changed.
        callback: called after each round with its number, from 1.
        """
        metric = Metric.parse(self.metric, self.gain)
        self._check_settings()
        if init_model is not None:
            if not isinstance(init_model, Ranker):
                raise InputError("init_model must be a fitted ranker. Open a file with rankloom.ltr.load.")
            init_model._require_fitted()
        matrix = Matrix(X) if init_model is None else init_model._matrix(X)
        names = matrix.names or (init_model._feature_names if init_model else None)
        if feature_names is not None:
            names = _checked_names(feature_names, matrix.n_features)
        train = Dataset.read(matrix, y, qid, query_weight, position)
        parts = {"train": train}
        require_an_order(train.grades.min(), train.grades.max())
        if eval_set is not None:
            parts["valid"] = _read_eval_set(eval_set, matrix)
        log = TrainingLog(callback, self.early_stopping_rounds == "auto")
        with Threads(count_threads(self.n_jobs)) as threads:
            meters = {name: meter_for(metric, data, threads) for name, data in parts.items()}
            self._train(Job(metric, parts, meters, init_model, threads), log)
        self.history_ = log.history
        self._remember_features(matrix.n_features, names)
        self._remember_examination(
            None if position is None else examination_curve(train, self._predict_grouped(train))
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Scores in the order of the rows; higher is better. Serial, and safe from many threads."""
        return self._apply(self._predict_block, X)

    def contributions(self, X: Any) -> np.ndarray:
        """Each feature's share of each score, then the bias: (rows, features + 1), summing to the score."""
        return self._apply(self._explain_block, X)

    def score(self, X: Any, y: Any, qid: Any = None) -> float:
        """The mean of this ranker's metric over the queries."""
        self._require_fitted()
        data = Dataset.read(self._matrix(X), y, qid)
        evaluator = Evaluator(Metric.parse(self.metric, self.gain), data.grades, data.queries.offsets)
        return float(evaluator.per_query(self._predict_grouped(data)).mean())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `rankloom.ltr.load`, replacing any old one in a single step."""
        self._require_fitted()
        curve = getattr(self, "examination_", None)
        content = {
            "kind": next(
                kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("rankloom.")
            ),
            "settings": self.get_params(),
            "n_features": self.n_features_in_,
            "feature_names": self._feature_names,
            "best_iteration": self.best_iteration_,
            "history": self.history_,
            "examination": None if curve is None else [None if np.isnan(each) else each for each in curve],
        }
        write_model(path, content | self._model_content())

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        settings = {name: tuple(v) if isinstance(v, list) else v for name, v in content["settings"].items()}
        ranker = cls().set_params(**settings)
        ranker._restore_model(content)
        names, n_features = content["feature_names"], content["n_features"]
        ranker._remember_features(n_features, None if names is None else _checked_names(names, n_features))
        ranker.best_iteration_ = int(content["best_iteration"])
        ranker.history_ = {name: list(map(float, values)) for name, values in content["history"].items()}
        if content["examination"] is not None:
            ranker._remember_examination(np.array(content["examination"], np.float64))
        return ranker

    @abstractmethod
    def _train(self, job: Job, log: TrainingLog) -> None: ...

    @abstractmethod
    def _predict_block(self, X: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _explain_block(self, X: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _model_content(self) -> dict[str, Any]: ...

    @abstractmethod
    def _restore_model(self, content: dict[str, Any]) -> None: ...

    def _apply(self, function: Callable[[np.ndarray], np.ndarray], X: Any) -> np.ndarray:
        self._require_fitted()
        # A search's candidates need no conversion, and every microsecond of Python here holds the GIL.
        is_ready = type(X) is np.ndarray and X.dtype == np.float32 and X.shape[1:] == (self.n_features_in_,)
        if is_ready and X.size <= BLOCK_VALUES and X.flags.c_contiguous and not np.count_nonzero(np.isinf(X)):
            return function(X)
        matrix = self._matrix(X)
        blocks = list(matrix.blocks()) or [slice(0, 0)]
        return np.concatenate([function(matrix.read(block)) for block in blocks])

    def _predict_grouped(self, data: Dataset) -> np.ndarray:
        scores = [self._predict_block(data.matrix.read(block)) for block in data.matrix.blocks()]
        return np.concatenate(scores)[data.queries.rows]

    def _matrix(self, X: Any) -> Matrix:
        matrix = Matrix(X, expected_names=self._feature_names)
        matrix.require_features(self.n_features_in_)
        return matrix

    def _remember_features(self, n_features: int, names: list[str] | None) -> None:
        self.n_features_in_, self._feature_names = n_features, names
        vars(self).pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _remember_examination(self, curve: np.ndarray | None) -> None:
        vars(self).pop("examination_", None)
        if curve is not None:
            self.examination_ = curve

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _check_settings(self) -> None:
        if self.early_stopping_rounds != "auto":
            self._check_whole("early_stopping_rounds", 1, optional=True)
        self._check_whole("random_state", 0, optional=True)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise InputError(f"n_jobs={self.n_jobs!r} cannot be used. Give a thread count, or -1 for all.")

    def _check_whole(self, name: str, lowest: int, highest: float = math.inf, optional: bool = False) -> None:
        value = getattr(self, name)
        if not (
            optional if value is None else isinstance(value, Integral) and lowest <= int(value) <= highest
        ):
            span = f"of {lowest} or more" if highest == math.inf else f"from {lowest} to {highest:,}"
            raise InputError(f"{name}={value!r} cannot be used. Give a whole number {span}.")

    def _check_real(self, name: str, highest: float, zero: bool = False, optional: bool = False) -> None:
        value = getattr(self, name)
        in_range = isinstance(value, Real) and 0 <= float(value) <= highest and (zero or value != 0)
        if not (optional if value is None else in_range):
            span = "from 0" if zero else "above 0 and up"
            raise InputError(f"{name}={value!r} cannot be used. Give a number {span} to {highest:g}.")

    # scikit-learn's protocol. Only scikit-learn calls the methods that import it.

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        known = self._defaults()
        if unknown := [name for name in params if name not in known]:
            raise InputError(
                f"{type(self).__name__} has no setting {unknown[0]!r}. It has {', '.join(known)}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(sparse=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=True), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        """Ask for `qid` in both fitting and scoring, so that a search needs no `set_fit_request`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for name in ("qid", "eval_set", "query_weight", "position"):
            request.fit.add_request(param=name, alias=True)
        request.score.add_request(param="qid", alias=True)
        request.score.add_request(param="sample_weight", alias=None)  # Pipeline.score always offers it.
        return request


def require_an_order(lowest_grade: float, highest_grade: float) -> None:
    if lowest_grade == highest_grade:
        raise InputError(f"Every grade in y is {lowest_grade:g}, so there is no order to learn. Check y.")


def _checked_names(feature_names: Sequence[str], n_features: int) -> list[str]:
    names = [str(name) for name in feature_names]
    if len(names) != n_features or len(set(names)) != n_features:
        raise InputError(
            f"feature_names has {len(set(names))} distinct names for {n_features} features. Name each once."
        )
    return names


def _read_eval_set(eval_set: Any, train: Matrix) -> Dataset:
    if isinstance(eval_set, list) and len(eval_set) == 1:
        eval_set = eval_set[0]
    if (
        not isinstance(eval_set, tuple | list)
        or len(eval_set) not in (2, 3)
        or isinstance(eval_set[0], tuple)
    ):
        raise InputError("eval_set must be one tuple: (X, y, qid).")
    matrix = Matrix(eval_set[0], "eval_set's X", train.names)
    matrix.require_features(train.n_features)
    valid = Dataset.read(
        matrix, eval_set[1], eval_set[2] if len(eval_set) == 3 else None, owner="eval_set's "
    )
    if not valid.grades.any():
        raise InputError("eval_set has no grade above 0, so it cannot choose a round. Add some, or omit it.")
    return valid
