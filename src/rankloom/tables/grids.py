"""The rows under the header of a delimited file or a sheet, as blocks of columns."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom.tables.columns import column_from_values

MAX_CELL_CHARACTERS = 1 << 24
_BLOCK_CHARACTERS = 1 << 22
_WIDEST_FAST_PATH = 64  # columns; checking wider rows with a regex costs more than Polars saves

Row: TypeAlias = tuple[int, list[Any]]  # a line number and its cells


class Block(NamedTuple):
    columns: list[pl.Series]
    lines: np.ndarray


@dataclass(frozen=True)
class Grid:
    name: str
    header: list[Any]
    unit: str

    @cached_property
    def names(self) -> list[str]:
        """The column names, without the empty ones that trailing separators leave."""
        names = [str(cell) for cell in self.header]
        return names[: max(at for at, name in enumerate(names) if name.strip()) + 1]

    @cached_property
    def _repeated_headers(self) -> list[list[Any]]:
        """The header as concatenated files repeat it: with a byte-order mark before its first cell."""
        return [[form.format(self.header[0]), *self.header[1:]] for form in ("\ufeff{}", '\ufeff"{}"')]

    def block(self, rows: Iterable[Row]) -> Block:
        """Blank rows and repeats of the header are left out."""
        width, headers = len(self.names), (self.header, *self._repeated_headers)
        rows = [row for row in rows if has_content(row[1]) and row[1] not in headers]
        for line, row in rows:
            if len(row) < width or (len(row) > width and has_content(row[width:])):
                raise InputError(
                    f"{self.name}, {self.unit} {line}: {len(row)} cells under a header of {width}. "
                    "Quote any cell that holds the separator, and remove notes below the table."
                )
        values = list(zip(*(row for _, row in rows), strict=False))[:width]
        if self.unit == "row":  # A sheet's cells are typed.
            columns = [column_from_values([None if cell == "" else cell for cell in each]) for each in values]
        else:
            columns = [pl.Series(each, dtype=pl.String) for each in values]
        return Block(columns, np.array([line for line, _ in rows], np.int64))

    def delimited(self, start: str, text: IO[str], separator: str, line: int) -> Iterator[Block]:
        """`start` holds whole lines that were already taken from `text`; the first of them is `line`.

        Python's `csv` module is the reference. Polars, which is faster, parses the blocks that are
        simple enough for both to give the same result.
        """
        while content := start + text.read(_BLOCK_CHARACTERS) + text.readline():
            if (columns := self._parse_with_polars(content, separator)) is not None:
                count = len(columns[0])
                yield Block(columns, np.arange(line, line + count))
            else:
                rows, count = self._parse_with_csv(content, text, separator, line)
                yield self.block(rows)
            start, line = "", line + count

    def _parse_with_csv(
        self, content: str, rest: IO[str], separator: str, line: int
    ) -> tuple[list[Row], int]:
        """The rows that begin in `content`, and how many lines they took. The last may run on into `rest`."""
        lines, rows, taken = list(io.StringIO(content, newline="")), [], 0
        parser = csv.reader(chain(lines, rest), delimiter=separator, strict=True, skipinitialspace=True)
        try:
            while taken < len(lines):
                rows.append((line + taken, next(parser)))
                taken = parser.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {line + taken}: {error}. A cell that starts with a quotation mark must "
                'end with one, and hold any other as "".'
            ) from None
        return rows, taken

    def _parse_with_polars(self, content: str, separator: str) -> list[pl.Series] | None:
        """The fast path. None unless each line is one full row whose cells are unquoted or wholly quoted."""
        width = len(self.header)
        if (
            not 1 < width <= _WIDEST_FAST_PATH
            or width > len(self.names)
            or len(content) > MAX_CELL_CHARACTERS
        ):
            return None
        mark = re.escape(separator) if separator == "|" else separator
        cell = rf'(?:[^"{mark}\r\n ][^"{mark}\r\n]*|"(?:[^"\r\n]|"")*")?'
        if not pl.Series([content]).str.contains(rf"\A(?:{cell}(?:{mark}{cell}){{{width - 1}}}\r?\n)*\z")[0]:
            return None
        # A dummy header keeps Polars from taking the first row's bytes for a byte-order mark or a zip file.
        headed = f"{separator.join(map(str, range(width)))}\n{content}".encode()
        frame = pl.read_csv(headed, separator=separator, infer_schema=False).fill_null("")
        first = frame.to_series()
        if (first.str.strip_chars() == "").any() or first.is_in(
            [self.header[0], self._repeated_headers[0][0]]
        ).any():
            return None  # perhaps a blank row, or the header again
        return frame.get_columns()


def has_content(row: Sequence[Any]) -> bool:
    return bool(row and (str(row[0]).strip() or "".join(map(str, row)).strip()))
