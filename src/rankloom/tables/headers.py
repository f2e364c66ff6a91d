"""Which row is the header, and what we call each of its columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom.tables.columns import MIXED
from rankloom.tables.table import Table

Required: TypeAlias = Sequence[str | tuple[str, ...]]  # a tuple means any one of its names

MAX_COLUMNS = 10_000
_BEIR_NAMES = {"id": {"_id": "id"}, "query": {"_id": "query_id", "text": "query"}}
_CAMEL_CASE = {f"{of}id": f"{of}_id" for of in ("doc", "query", "search", "session")}


def canonical(name: object) -> str:
    """The name under which a column is known: `Doc ID`, `doc-id` and `doc_id` are one."""
    plain = re.sub(r"[\s\-]+", "_", str(name).strip().lower())
    # Polars takes a name of the form ^...$ for a regular expression, even in the methods of one column.
    return f"{plain}_" if plain.startswith("^") and plain.endswith("$") else plain


class MissingColumn(InputError):
    """No row of the table is a header with the required columns. `found` is the likeliest one."""

    def __init__(self, message: str, found: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.found = found


class HeaderRules:
    """The columns that a table must have. `renames` maps our name for a column to the user's.

    A column that matches `id_names` does in place of `id`; the caller then makes the ids.
    """

    def __init__(
        self,
        name: str,
        required: Required,
        renames: Mapping[str, str],
        id_names: re.Pattern[str] | None = None,
    ) -> None:
        self.name, self.required, self._id_names = name, required, id_names
        self._ours = {canonical(theirs): our for our, theirs in renames.items()}
        if "query" in required:
            self._ours = {
                theirs: our for theirs, our in _CAMEL_CASE.items() if our not in renames
            } | self._ours

    def is_header(self, row: Sequence[Any]) -> bool:
        return not self._missing(self._names(row))

    def id_column(self, names: Sequence[str]) -> str | None:
        """`id`, or else the first column that may do in its place."""
        if "id" in names:
            return "id"
        return next(filter(self._id_names.fullmatch, names), None) if self._id_names else None

    def may_be_header(self, row: Sequence[Any]) -> bool:
        """Whether the row has a column that does in place of `id`. A lone cell is more likely a title."""
        names = self._names(row)
        return len(names) > 1 and self.id_column(names) not in ("id", None)

    def find_header(self, rows: Sequence[tuple[int, Sequence[Any]]]) -> int:
        """The header's index among (line, cells) rows. For one line, the split with most cells wins."""

        def header_score(at: int) -> tuple[int, bool, int, int]:
            line, names = rows[at][0], self._names(rows[at][1])
            missing = len(self._missing(names))
            # A message about a missing column should list the header, not the title above it.
            return -missing, missing > 0 and len(names) > 1, -line, len(names)

        if not rows:
            raise InputError(f"{self.name} is empty. It needs a header and at least one row.")
        best = max(range(len(rows)), key=header_score)
        if others := [at for at, (_, cells) in enumerate(rows) if self.may_be_header(cells)]:
            widths = {at: len(self._names(rows[at][1])) for at in (best, *others)}
            # Two cells above a table are often a label and its value, such as "Store ID" and 12.
            other = max(others, key=lambda at: (widths[at] > 2, -rows[at][0], widths[at]))
            # A cell "ID" below a header that is as wide is data, such as the code of Idaho.
            is_above = rows[other][0] < rows[best][0] and widths[other] >= widths[best]
            best = other if is_above or not self.is_header(rows[best][1]) else best
        self._check_required(self._names(rows[best][1]))
        self.check_width(len(rows[best][1]))
        return best

    def table(self, pairs: Sequence[tuple[Any, pl.Series]], lines: np.ndarray, unit: str) -> Table:
        """Builds a table from (name, values) pairs, with the names as the user spells them."""
        if not len(lines):
            raise InputError(f"{self.name} is empty: there are no rows.")
        # A column without a name is a data frame's index, or comes from a trailing separator.
        pairs = [(str(name).strip(), column) for name, column in pairs if str(name).strip()]
        names = self._names([name for name, _ in pairs])
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{self.name} has two columns named `{repeated[0]}`. Rename one.")
        self._check_required(names)
        frame = pl.DataFrame([column.alias(name) for name, (_, column) in zip(names, pairs, strict=True)])
        spellings = {name: spelling for name, (spelling, _) in zip(names, pairs, strict=True)}
        mixed = frozenset(name for name, (_, each) in zip(names, pairs, strict=True) if each.name == MIXED)
        table = Table(frame, self.name, lines, unit, spellings, mixed_columns=mixed)
        table.refuse_distant_dates()
        return table

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(f"{self.name} has more than {MAX_COLUMNS:,} columns, which is the limit.")

    def _names(self, row: Sequence[Any]) -> list[str]:
        names = [self._ours.get(name, name) for name in map(canonical, row) if name]
        for wanted, aliases in _BEIR_NAMES.items():
            if wanted in self.required and wanted not in names and aliases.keys() <= set(names):
                names = [aliases.get(name, name) for name in names]
        return names

    def _missing(self, names: list[str]) -> list[tuple[str, ...]]:
        choices = ((each,) if isinstance(each, str) else each for each in self.required)
        return [choice for choice in choices if not any(name in names for name in choice)]

    def _check_required(self, names: list[str]) -> None:
        if missing := self._missing([*names, "id"] if self.id_column(names) else names):
            raise MissingColumn(
                f"{lacks_column(self.name, missing[0], names)} Rename the column, "
                f'or set {missing[0][0]} = "its name" under [columns] in rankloom.toml.',
                names,
            )


def lacks_column(table_name: str, any_of: Sequence[str], found: Sequence[str]) -> str:
    wanted = " or ".join(f"`{name}`" for name in any_of)
    return f"{table_name} has no {wanted} column (found: {', '.join(name[:40] for name in found[:20])})."
