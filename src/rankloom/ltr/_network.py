"""A trained feed-forward scorer, in NumPy alone."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from rankloom._errors import InputError
from rankloom.metrics._metric import check_choice

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
}
_SAVED_FIELDS = "activation", "mean", "scale", "weights", "biases"


class Network:
    """A row enters as (x - mean) / scale, with NaN as the mean. Layer k computes x @ weights[k] + biases[k].

    `activation` follows every layer but the last, which has one output. All arrays are float64.
    """

    def __init__(
        self, *, mean: Any, scale: Any, weights: Sequence[Any], biases: Sequence[Any], activation: str
    ) -> None:
        check_choice("activation", activation, tuple(ACTIVATIONS))
        self.activation = activation
        self.mean, self.scale = np.array(mean, np.float64), np.array(scale, np.float64)
        self.weights = [np.array(layer, np.float64) for layer in weights]
        self.biases = [np.array(layer, np.float64) for layer in biases]
        widths = [self.mean.shape, *(bias.shape for bias in self.biases)]
        expected = [a + b for a, b in pairwise(widths)]
        if (
            any(len(width) != 1 for width in widths)
            or self.scale.shape != self.mean.shape
            or [layer.shape for layer in self.weights] != expected
            or not self.weights
            or widths[-1] != (1,)
        ):
            raise InputError("The network is not valid: its layers do not fit together. Train it again.")
        arrays = (self.mean, self.scale, *self.weights, *self.biases)
        if not all(np.isfinite(array).all() for array in arrays) or (self.scale <= 0).any():
            raise InputError("The network is not valid: a weight or scale is out of range. Train it again.")

    def to_tree(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED_FIELDS}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Network":
        return cls(**{name: tree[name] for name in _SAVED_FIELDS})

    def standardize(self, X: np.ndarray) -> np.ndarray:
        inputs = (X - self.mean) / self.scale
        inputs[np.isnan(inputs)] = 0
        return inputs

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._forward(self.standardize(X))[-1][:, 0]

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Each feature's share of the difference from the mean row's score, then that score.

        Each unit is replaced by the straight line between its values for the mean row and for this row.
        The network is then linear, and the shares add up exactly.
        """
        inputs = self.standardize(X)
        sums, baselines = self._forward(inputs), self._forward(np.zeros((1, len(self.mean))))
        activate = ACTIVATIONS[self.activation]
        slopes = self.weights[-1].T
        for layer in reversed(range(len(self.weights) - 1)):
            run = sums[layer] - baselines[layer]
            run = np.where(np.abs(run) < 1e-9, 1e-9, run)
            rise = activate(baselines[layer] + run) - activate(baselines[layer])
            slopes = (slopes * rise / run) @ self.weights[layer].T
        return np.column_stack([inputs * slopes, np.full(len(X), baselines[-1][0, 0])])

    def _forward(self, inputs: np.ndarray) -> list[np.ndarray]:
        """Each layer's output before its activation."""
        sums: list[np.ndarray] = []
        for weights, biases in zip(self.weights, self.biases, strict=True):
            below = ACTIVATIONS[self.activation](sums[-1]) if sums else inputs
            # Not BLAS: it starts threads, and can give equal rows different scores by rounding.
            sums.append(np.einsum("ri,io->ro", below, weights) + biases)
        return sums
