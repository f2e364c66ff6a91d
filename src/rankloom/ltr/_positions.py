"""Learning from clicks that depend on where a document was shown."""

import numpy as np

from rankloom._console import notice
from rankloom.ltr._inputs import Dataset

_SCORE_BANDS = 32


class PositionOffsets:
    """One learned number for each position, added to the scores in training only.

    It absorbs position bias, so that the features only have to explain relevance.
    """

    def __init__(self, positions: np.ndarray) -> None:
        self._positions = positions
        self._offsets = np.zeros(positions.max() + 1)

    def of_rows(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self._offsets[self._positions[rows]]

    def update(
        self,
        gradients: np.ndarray,
        hessians: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        rate: float = 0.5,
    ) -> None:
        """Part of a Newton step: at most half, since both positions of a pair move at once."""
        positions, size = self._positions[rows], len(self._offsets)
        gradient, hessian = (np.bincount(positions, values[rows], size) for values in (gradients, hessians))
        self._offsets -= np.clip(rate * gradient / (hessian + 1), -1, 1)


def examination_curve(train: Dataset, scores: np.ndarray) -> np.ndarray:
    """The chance that each position is looked at, relative to the first; NaN for positions never seen.

    The offsets are on the ranker's own scale, so they are not chances. This fits
    clicks = examination[position] * attraction[band of scores] by maximum likelihood instead.
    """
    assert train.positions is not None
    edges = np.unique(np.quantile(scores, np.arange(1, _SCORE_BANDS) / _SCORE_BANDS))
    shape = int(train.positions.max()) + 1, len(edges) + 1
    cell = train.positions * shape[1] + np.searchsorted(edges, scores)
    shown, clicks = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape) for weights in (None, train.grades)
    )
    seen = shown.any(axis=1)
    shown, clicks = shown[seen], clicks[seen]
    if shown.max(axis=0).sum() > 0.9 * shown.sum():
        notice("similar documents nearly always had one position, so position cannot be told from relevance.")
    examination = np.ones(len(shown))
    for _ in range(200):
        attraction = clicks.sum(axis=0) / np.maximum(examination @ shown, 1e-12)
        examination = clicks.sum(axis=1) / np.maximum(shown @ attraction, 1e-12)
    curve = np.full(shape[0], np.nan)
    curve[seen] = examination / (examination[0] or examination.max())
    return curve
