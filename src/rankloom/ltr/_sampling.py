"""The random part of the data that each tree sees."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampler:
    subsample: float
    colsample: float
    max_thresholds: int
    random: np.random.Generator

    def rows(self, n_rows: int) -> np.ndarray | None:
        """A mask with at least one row, or None for all."""
        if self.subsample == 1:
            return None
        chosen = self.random.random(n_rows, np.float32) < self.subsample
        chosen[self.random.integers(n_rows)] = True
        return chosen

    def features(self, n_features: int) -> np.ndarray:
        count = max(1, round(self.colsample * n_features))
        if count == n_features:
            return np.arange(n_features)
        return np.sort(self.random.choice(n_features, count, replace=False))

    def thresholds(self, n_bins: np.ndarray) -> np.ndarray:
        """Which edges a tree may cut at, as bool (features, 256): evenly spaced, from a random start.

        One tree cannot chase noise among them, yet the forest keeps every edge and becomes smoother.
        """
        n_edges = n_bins[:, None] - 1
        if self.max_thresholds >= n_edges.max():
            return np.ones((len(n_bins), 256), np.bool_)
        places = (np.arange(self.max_thresholds) + self.random.random(n_edges.shape)) / self.max_thresholds
        usable = np.zeros((len(n_bins), 256), np.bool_)
        np.put_along_axis(usable, (places * n_edges).astype(np.int64), True, axis=1)
        np.put_along_axis(usable, n_edges, True, axis=1)  # This cut separates NaN from the numbers.
        return usable
