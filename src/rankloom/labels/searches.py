"""A search is a distinct query and context. Here each gets its number."""

from collections.abc import Sequence

import numpy as np

from rankloom.tables import Table
from rankloom.tables.schema import Field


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


class SearchBook:
    """The searches of any number of tables. Queries that differ only in case or spacing are one."""

    def __init__(self, context: Sequence[Field], available: Sequence[str]) -> None:
        self.columns = ["query", *(name for field in context for name in field.columns if name in available)]
        self._numbering = Numbering()
        self._first_rows: list[Table] = []

    def __len__(self) -> int:
        return len(self._numbering)

    def number(self, table: Table) -> np.ndarray:
        table = table.select(self.columns)
        numbers, new = self._numbering.assign(table.row_hashes(self.columns).to_numpy())
        self._first_rows.append(table.take(new).detached())
        return numbers

    def table(self) -> Table:
        """The first row of each search."""
        return Table.concatenate(self._first_rows)
