"""Offline hard negatives: documents that a model ranks fairly high, but not at the top."""

import numpy as np

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom.index.vectors import build_vector_index
from rankloom.settings.index import IndexSettings

_KEPT_PER_QUERY = 8
_BATCH_QUERIES = 1024
_EXACT_UP_TO = 20_000


def fit_window(window: tuple[int, int], documents: int) -> tuple[int, int]:
    """A window past the catalogue's end is scaled down to its upper half."""
    if window[1] <= documents:
        return window
    last = max(1, documents // 2)
    fitted = max(1, round(window[0] * last / window[1])), last
    notice(
        f"offline_window {window[0]}-{window[1]} reaches past the {documents:,} documents; "
        f"mining ranks {fitted[0]}-{fitted[1]} instead."
    )
    return fitted


def mine_negatives(
    queries: np.ndarray, documents: np.ndarray, known: Ragged, window: tuple[int, int], seed: int
) -> Ragged:
    """For each query vector, a few random documents from those ranks (from 1), never one of its `known`."""
    first, last = window
    draws = np.random.default_rng(seed).random(len(queries))
    clusters = round(2 * len(documents) ** 0.5)
    # Enough clusters that the scan goes well past the window's last rank.
    nprobe = max(8, -(-6 * last * clusters // len(documents)))
    settings = IndexSettings(kind="exact" if len(documents) <= _EXACT_UP_TO else "opq", nprobe=nprobe)
    index = build_vector_index(documents, queries, settings, seed, throwaway=True)
    mined = []
    with progress("Mining hard negatives", len(queries)) as advance:
        for start in range(0, len(queries), _BATCH_QUERIES):
            rows = np.arange(start, min(start + _BATCH_QUERIES, len(queries)))
            ranked = index.shortlist(queries[rows], last)[:, first - 1 :]
            found = Ragged.from_matrix(ranked, ranked >= 0)
            mined.append(found.keep(pick_negatives(found, known.take(rows), draws[rows])))
            advance(len(rows))
    return Ragged.concatenate(mined)


def pick_negatives(found: Ragged, known: Ragged, draws: np.ndarray) -> np.ndarray:
    """A mask of a few of each query's `found`, none of them `known`. `draws` (queries,) are from 0 to 1."""
    picked = known.find(found) < 0
    rest = found.keep(picked)
    # Evenly spaced from a random start: a fair sample without a sort.
    strides, owners = np.maximum(rest.lengths // _KEPT_PER_QUERY, 1), rest.owners
    picked[picked.copy()] = rest.positions % strides[owners] == (draws * strides).astype(np.int64)[owners]
    return picked
