"""A platform's export, whose columns are asked for by the platform's names."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rankloom.catalogue.platforms import Platform, header_of
from rankloom.tables import Table, canonical


@dataclass(frozen=True)
class Export:
    table: Table
    platform: Platform

    def column(self, name: str | None) -> str | None:
        return self.platform.column(self.table, name)

    def columns(self, names: Iterable[str]) -> list[str]:
        return [column for name in names if (column := self.column(name))]

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.table.columns if re.fullmatch(pattern, header_of(self.table, name))]

    def text(self, name: str | None) -> pl.Series:
        """A column that the export lacks is empty."""
        column = self.column(name)
        return self.table.text(column) if column else pl.Series(dtype=pl.String).clear(len(self.table))

    def with_columns(self, columns: dict[str, pl.Series]) -> "Export":
        """Replaces or adds columns. A new one is stored under the name as it is spelt here."""
        frame = pl.DataFrame(
            self.table.frame.to_dict() | {canonical(name): columns[name] for name in columns}
        )
        spellings = {canonical(name): name for name in columns} | self.table.spellings
        return replace(self, table=replace(self.table, frame=frame, spellings=spellings))

    def without(self, columns: Collection[str]) -> "Export":
        spellings = {name: each for name, each in self.table.spellings.items() if name not in columns}
        table = self.table.select([name for name in self.table.columns if name not in columns])
        return replace(self, table=replace(table, spellings=spellings))

    def filter(self, keep: np.ndarray) -> "Export":
        return self if keep.all() else replace(self, table=self.table.filter(keep))


def comma_lists(text: pl.Series) -> pl.Series:
    r"""`a, b\, c` has the items `a` and `b, c`."""
    item = pl.element().str.replace_all("\x1f", ",").str.strip_chars()
    items = text.str.replace_all(r"\,", "\x1f", literal=True).str.split(",")
    return items.list.eval(item.filter(item != ""))


def rows_of(wanted: pl.Series, keys: pl.Series) -> np.ndarray:
    """(wanted,) the first row of `keys` that holds each value, or -1."""
    first = keys.to_frame("key").with_row_index("row").drop_nulls().unique("key", keep="first")
    found = wanted.to_frame("key").join(first, "key", "left", maintain_order="left")["row"]
    return found.cast(pl.Int64).fill_null(-1).to_numpy()
