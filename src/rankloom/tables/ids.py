"""Finding documents by id, whatever a spreadsheet or a data frame did to ids that look like numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom.tables.table import Table, first_true

ROUNDED = r"^\d([.,]\d{1,5})?E\+\d\d$"
_WHOLE_NUMBER = r"^0*(\d+)(?:[.,]0+)?$"


def with_ids(table: Table, ids: pl.Series) -> Table:
    """The table with `ids` for the rows that have no id of their own."""
    ids = table.text("id").fill_null(ids) if "id" in table.columns else ids
    return replace(table.with_column("id", ids), spellings={"id": "id"} | table.spellings)


def rounding_advice(doc_id: str | None) -> str:
    """Empty unless the id looks like `4.00638E+12`."""
    if not re.match(ROUNDED, doc_id or ""):
        return ""
    return "A spreadsheet seems to have rounded it: format the column as text, and export it again."


class KnownIds:
    """The ids of a catalogue, for finding the documents that another table names."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = pl.Series("id", ids, pl.String)
        hashes = self._ids.hash().to_numpy()
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]
        self._has_noticed = False

    @property
    def example(self) -> str:
        return self._ids[0] if len(self._ids) else ""

    def places(self, table: Table) -> np.ndarray:
        """The catalogue position of each row's `doc_id`, or -1 if it is unknown.

        `7`, `7.0` and `007` match each other if exactly one of them is in the catalogue.
        """
        named = table.text("doc_id")
        if not len(self._ids):
            return np.full(len(named), -1, np.int32)
        hashes = named.hash().to_numpy()
        at = np.minimum(self._hashes.searchsorted(hashes), len(self._hashes) - 1)
        places = np.where(self._hashes[at] == hashes, self._order[at], -1).astype(np.int32)
        unknown = np.flatnonzero(places < 0)
        numbers = named.gather(unknown).str.extract(_WHOLE_NUMBER).to_frame("number")
        if numbers["number"].count():
            found = numbers.join(self._by_number, "number", "left", maintain_order="left")["place"]
            places[unknown] = found.cast(pl.Int32).fill_null(-1).to_numpy()
        if not self._has_noticed and (first := first_true(places[unknown] >= 0)) is not None:
            row, self._has_noticed = int(unknown[first]), True
            notice(
                f"{table.place(row)}: doc_id {named[row]!r} is read as {self._ids[int(places[row])]!r}, "
                "the one id with that number, and others likewise."
            )
        return places

    @cached_property
    def _by_number(self) -> pl.DataFrame:
        numbers = self._ids.str.extract(_WHOLE_NUMBER).to_frame("number").with_row_index("place")
        return numbers.drop_nulls().filter(pl.col("number").is_unique())
