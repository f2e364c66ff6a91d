"""A search is a distinct query, context, filter and caller's list. This module numbers a table's searches."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import polars as pl

from rankloom.labels.caller_lists import CALLER_LIST
from rankloom.tables import Table
from rankloom.tables.cells import folded_text
from rankloom.tables.schema import Field

WHERE = "where"


class Numbering:
    """Numbers hashes from 0 in order of first appearance, over any number of batches."""

    def __init__(self) -> None:
        self._hashes = np.zeros(0, np.uint64)  # ascending
        self._numbers = np.zeros(0, np.int32)

    def __len__(self) -> int:
        return len(self._hashes)

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Each hash's number, or -1."""
        if not len(self):
            return np.full(len(hashes), -1, np.int32)
        places = np.minimum(self._hashes.searchsorted(hashes), len(self) - 1)
        return np.where(self._hashes[places] == hashes, self._numbers[places], -1)

    def assign(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each hash's number, and the row at which each new one first stands."""
        distinct, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        numbers = self.find(distinct)
        is_new = numbers < 0
        new_rows, places = np.sort(first_rows[is_new]), self._hashes.searchsorted(distinct[is_new])
        numbers[is_new] = len(self) + new_rows.searchsorted(first_rows[is_new])
        self._hashes = np.insert(self._hashes, places, distinct[is_new])
        self._numbers = np.insert(self._numbers, places, numbers[is_new])
        return numbers[inverse], new_rows


def search_columns(context: Sequence[Field], available: Sequence[str]) -> list[str]:
    return ["query", *(name for field in context for name in field.columns if name in available)]


def filters_of(table: Table) -> pl.Series:
    """Each row's filter, or null. A filter starts with a bracket; other text under `where` is context."""
    cells = table.select([WHERE]).text(WHERE)
    return cells.set(~cells.str.starts_with("(").fill_null(False), None)


def search_keys(table: Table, columns: Sequence[str]) -> pl.Series:
    """Text that is equal for the rows of one search, and by which searches are sorted.

    Case, spacing and Unicode form make no difference, except in a filter, where an id may depend on them.
    """

    def key(name: str) -> pl.Series:
        text = table.text(name).fill_null("")
        return text if name == WHERE else folded_text(text)

    return _joined([key(name) for name in columns])


class SearchCollector:
    """Collects the searches of any number of batches, and numbers them whatever the order of the rows."""

    def __init__(self, context: Sequence[Field], available: Sequence[str]) -> None:
        columns = search_columns(context, available)
        self._has_filters = WHERE in available and WHERE not in columns
        self.columns = [*columns, WHERE] if self._has_filters else columns
        self.columns += [CALLER_LIST] * (CALLER_LIST in available)
        self._numbering = Numbering()
        self._spellings: list[Table] = []

    def add(self, table: Table) -> np.ndarray:
        """The number of each row's spelling of its search. `finish` maps those to searches."""
        table = table.select(self.columns)
        numbers, new = self._numbering.assign(table.frame.hash_rows().to_numpy())
        self._spellings.append(table.take(new).detached())
        return numbers

    def spellings(self) -> Table:
        table = Table.concatenate(self._spellings)
        return table.with_column(WHERE, filters_of(table)) if self._has_filters else table

    def finish(self, spellings: Table) -> tuple[Table, np.ndarray]:
        """One row for each search, in sorted order, and the search of each of the `spellings`."""
        searches = (search_keys(spellings, self.columns).rank("dense") - 1).to_numpy().astype(np.int32)
        # The spelling that sorts last, which is the one in lower case, stands for the others.
        order = (
            _joined([spellings.verbatim(name).fill_null("") for name in self.columns])
            .arg_sort(descending=True)
            .to_numpy()
        )
        return spellings.take(order[np.unique(searches[order], return_index=True)[1]]), searches


def _joined(columns: Sequence[pl.Series]) -> pl.Series:
    return reduce(lambda left, right: left + "\0" + right, columns)
