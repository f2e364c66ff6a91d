"""How often is each position looked at? The position-based model: click = examination * attraction.

Good documents stand high, so click rates fall faster than attention does. The two are told apart by one
document shown for one search at several positions: its clicks divide among them in proportion to
impressions * examination, whatever its attraction is. The curve maximises that conditional likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

STRETCHES = 64  # time slices of a log, each with an equal number of searches
LAST_POSITION = 2**16 - 1
TOO_LITTLE_VARIATION = (
    "this log has too little variation to tell position from relevance: few clicked documents were shown "
    "at several positions for one search. The curve mostly assumes that position explains half of the "
    "fall in click rate. To measure it, swap results at random in some searches (`serve --explore 0.1`)."
)

# The first position of each band. Deep positions are too rare to be estimated one by one.
_BANDS = np.unique(np.append(np.arange(1, 21), np.geomspace(20, LAST_POSITION, 40).round())).astype(np.int64)
_SLOPE_PRIOR_STD = 0.5  # of s in examination = position ** -s
_BEND_PRIOR_STD = 0.25  # of the curve's log departure from that power law, per unit of log position
_TARGET_ERROR = 0.1  # standard errors of the mean log examination
_MAX_ERROR = 0.3
_MAX_NEWTON_STEPS = 50


@dataclass(frozen=True)
class Examination:
    positions: np.ndarray  # the first of each band that the log holds
    chances: np.ndarray  # relative to the first position
    errors: np.ndarray  # the standard error of each chance's logarithm
    click_rates: np.ndarray
    is_measured: bool  # If not, the curve is mostly the prior's.
    is_applied: bool = True

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self.chances[np.maximum(np.searchsorted(self.positions, positions, "right") - 1, 0)]


class _Estimate(NamedTuple):
    logs: np.ndarray
    covariance: np.ndarray


def estimate_examination(rows: pl.DataFrame) -> Examination | None:
    """`rows` has `search`, `doc`, `position` from 1, `clicked` and `stretch`. None if it has no curve."""
    bands = np.searchsorted(_BANDS, rows["position"].to_numpy(), "right") - 1
    shown, clicks = np.bincount(bands), np.bincount(bands, rows["clicked"].to_numpy())
    held = np.flatnonzero(shown)
    if len(held) < 2 or not 0 < clicks.sum() < shown.sum():
        return None
    rows = rows.with_columns(band=np.searchsorted(held, bands))
    positions, shown, clicks = _BANDS[held], shown[held], clicks[held]
    cells = rows.group_by("search", "doc", "stretch", "band").agg(shown=pl.len(), clicks=pl.sum("clicked"))
    cells = cells.filter(pl.sum("clicks").over("search", "doc") > 0)
    prior, shares = _prior(positions, shown, clicks), shown[1:] / shown[1:].sum()

    # A retrained engine promotes documents that were clicked by luck, whose click rates then fall back.
    # That makes the curve look flat, so positions are compared within the shortest time window that gives
    # a precise estimate.
    for length in (1, 4, 16, STRETCHES) if cells["stretch"].n_unique() > 1 else (STRETCHES,):
        logs, covariance = _maximise(*_comparisons(cells, length, len(held)), prior)
        if (error := np.sqrt(shares @ covariance @ shares)) <= _TARGET_ERROR:
            break
    is_measured = error <= min(_MAX_ERROR, np.sqrt(shares @ prior.covariance @ shares) / 2)
    errors = np.sqrt(np.append(0, covariance.diagonal()))
    return Examination(positions, np.exp(np.append(0, logs)), errors, clicks / shown, bool(is_measured))


def _prior(positions: np.ndarray, shown: np.ndarray, clicks: np.ndarray) -> _Estimate:
    """A Gaussian prior for every band but the first: a power law half as steep as the click rate's."""
    depths = np.log(positions / positions[0])
    slopes = np.linspace(0, 4, 401)
    expected = shown * np.exp(-np.outer(slopes, depths))
    slope = slopes[(np.log(expected / expected.sum(axis=1, keepdims=True)) @ clicks).argmax()]
    depths = depths[1:]
    bends = _BEND_PRIOR_STD**2 * np.minimum.outer(depths, depths)
    return _Estimate(-slope / 2 * depths, _SLOPE_PRIOR_STD**2 * np.outer(depths, depths) + bends)


def _comparisons(cells: pl.DataFrame, length: int, bands: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Impressions and clicks by band, for each (search, doc) that moved within `length` time slices."""
    group = "search", "doc", "stretch"
    cells = (
        cells.with_columns(pl.col("stretch") // length)
        .filter(
            (pl.min("band").over(group) < pl.max("band").over(group)) & (pl.sum("clicks").over(group) > 0)
        )
        .sort(*group, "band")
    )
    groups = cells.select(pl.struct(group).rle_id()).to_series().to_numpy().astype(np.int64)
    places, shape = (groups, cells["band"].to_numpy()), (groups.max(initial=0) + 1, bands)
    shown, clicks = (cells[name].to_numpy().astype(float) for name in ("shown", "clicks"))
    return sparse.csr_array((shown, places), shape), sparse.csr_array((clicks, places), shape)


def _maximise(shown: sparse.csr_array, clicks: sparse.csr_array, prior: _Estimate) -> _Estimate:
    """Newton's method on the posterior, which is log-concave."""
    by_pair, by_band = clicks.sum(axis=1), clicks.sum(axis=0)
    logs, precision = prior.logs, np.linalg.inv(prior.covariance)
    for _ in range(_MAX_NEWTON_STEPS):
        looks = shown @ sparse.diags_array(np.exp(np.append(0, logs)))
        shares = sparse.diags_array(1 / np.maximum(looks.sum(axis=1), 1e-300)) @ looks
        expected = sparse.diags_array(by_pair) @ shares
        gradient = (by_band - expected.sum(axis=0))[1:] - precision @ (logs - prior.logs)
        curvature = (np.diag(expected.sum(axis=0)) - (shares.T @ expected).toarray())[1:, 1:] + precision
        step = np.linalg.solve(curvature, gradient)
        logs = logs + step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return _Estimate(logs, np.linalg.inv(curvature))
