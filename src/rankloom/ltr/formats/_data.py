"""Rows of features with their grades and queries, whichever kind of file they came from."""

from dataclasses import dataclass, replace

import numpy as np

from rankloom._errors import InputError


@dataclass(frozen=True, eq=False)
class RankingData:
    """The rows of a ranking file, in the file's order."""

    X: np.ndarray
    """float32 [n_rows, n_features]. NaN marks a missing value."""
    y: np.ndarray
    """float64 [n_rows]: the grades."""
    qid: np.ndarray
    """str [n_rows]"""
    comments: np.ndarray
    """object [n_rows]: the text after a row's `#`, or a table's document id."""
    feature_names: list[str]
    """A table's column names, or a LETOR file's feature ids."""


def take_rows(data: RankingData, rows: np.ndarray | slice) -> RankingData:
    return replace(data, X=data.X[rows], y=data.y[rows], qid=data.qid[rows], comments=data.comments[rows])


def query_folds(qid: np.ndarray, n_folds: int, seed: int) -> tuple[np.ndarray, list[int]]:
    """Assign queries to folds at random. Returns each row's fold, and each fold's number of queries."""
    queries, query_of_row = np.unique(qid, return_inverse=True)
    if len(queries) < n_folds:
        raise InputError(f"There are {len(queries)} queries, too few for {n_folds} folds. Use fewer folds.")
    fold_of_query = np.random.default_rng(seed).permutation(len(queries)) % n_folds
    return fold_of_query[query_of_row], np.bincount(fold_of_query).tolist()
