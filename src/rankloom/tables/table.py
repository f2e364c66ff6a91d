"""A table that remembers where each row came from, so that an error can point at it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom.tables import cells
from rankloom.tables.columns import joined
from rankloom.tables.conventions import Conventions, precedent

MAX_NUMBER = float(np.finfo(np.float32).max)  # A ranker's features are float32.
MAX_VECTOR_ENTRY = 1e15  # A vector's squared length must fit a float32 too.
MAX_DEGREES = 90, 180  # of a latitude and a longitude
_YEAR_1, _YEAR_10000 = -62_135_596_800_000, 253_402_300_800_000  # in milliseconds since 1970


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame  # under canonical column names
    name: str
    lines: np.ndarray  # (rows,) each row's line or row number, from 1; or a stored document's id
    unit: str = "line"
    spellings: dict[str, str] = field(default_factory=dict)  # canonical name -> the user's
    decimal: str | None = None  # "." or ",", where the user said which
    separator: str | None = None  # of a delimited file
    decimal_hint: cells.DecimalHint = cells.NO_HINT
    day_first: bool | None = None
    conventions: Conventions = field(default_factory=Conventions)  # of the engine's catalogue
    follows_catalogue: bool = False  # whether contradicting those conventions is an error
    mixed_columns: frozenset[str] = frozenset()  # text with real numbers in it, or lists with bare text
    separators: dict[str, str] = field(default_factory=dict)  # of stored lists, as their catalogue wrote them

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def filled(self, name: str) -> tuple[np.ndarray, pl.Series]:
        """The rows that have a value in this column, and those values."""
        if (found := self._rarely_filled.get(name)) is None:
            column = self.frame[name]
            found = np.flatnonzero(column.is_not_null().to_numpy()), column.drop_nulls().rechunk()
            if 2 * len(found[0]) < len(self):
                self._rarely_filled[name] = found
        return found

    @cached_property
    def _rarely_filled(self) -> dict[str, tuple[np.ndarray, pl.Series]]:
        return {}

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.place(row)}: {message}")

    def excerpt(self, name: str, row: int) -> str:
        """A cell, quoted for a message."""
        return repr(str(self.take(np.array([row])).text(name)[0])[:60])

    def with_column(self, name: str, column: pl.Series) -> "Table":
        return replace(self, frame=self.frame.with_columns(column.alias(name)))

    def filter(self, keep: np.ndarray) -> "Table":
        return replace(self, frame=self.frame.filter(keep), lines=self.lines[keep])

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, frame=self.frame[rows], lines=self.lines[rows])

    def select(self, names: Sequence[str]) -> "Table":
        """These columns, in this order. One that the table lacks is empty."""
        empty = pl.repeat(None, len(self), dtype=pl.String, eager=True)
        columns = [self.frame[name] if name in self.columns else empty.alias(name) for name in names]
        return replace(self, frame=pl.DataFrame(columns))

    def detached(self) -> "Table":
        """A copy with its own text. A few rows of a large table otherwise keep all of its text in memory."""
        return replace(self, frame=self.frame.with_columns(pl.col(pl.String) + ""))

    @staticmethod
    def concatenate(parts: Sequence["Table"]) -> "Table":
        """All the parts' rows, with the first part's columns and name."""
        frames = [part.select(parts[0].columns).frame for part in parts]
        columns = [joined([frame[name] for frame in frames]).alias(name) for name in parts[0].columns]
        lines = np.concatenate([part.lines for part in parts])
        return replace(parts[0], frame=pl.DataFrame(columns), lines=lines)

    def text(self, name: str) -> pl.Series:
        """Trimmed strings, null where empty. A whole number reads the same stored as 7, 7.0 or "7"."""
        return cells.as_text(self.frame[name]).str.strip_chars().replace("", None)

    def verbatim(self, name: str) -> pl.Series:
        """The same as `text`, but without trimming spaces."""
        return self.frame[name] if self.frame[name].dtype == pl.String else self.text(name)

    def row_hashes(self, names: Sequence[str]) -> pl.Series:
        """A hash of each row's values in these columns, ignoring type, case, spacing and Unicode form."""
        columns = [
            self.frame[name] if self.frame[name].dtype == pl.List else cells.folded_text(self.text(name))
            for name in names
        ]
        return pl.DataFrame(columns).hash_rows()

    def filled_text(self, name: str) -> pl.Series:
        column = self.text(name)
        if (row := first_true(column.is_null())) is not None:
            raise self.error(row, f"`{name}` is empty. Fill it in or remove the row.")
        return column

    def numbers(self, name: str) -> np.ndarray:
        """(rows,) float64, NaN where empty. A value that is no number, or is out of range, is an error."""
        values, stray = self.parsed_numbers(name)
        mark = f' with the decimal mark "{self.decimal}", which is set under [tables]' if self.decimal else ""
        self._refuse(name, stray, f"a number{mark}")
        self.refuse_huge_numbers(name, values)
        return values

    def refuse_huge_numbers(self, name: str, values: np.ndarray) -> None:
        if (row := first_true(np.abs(values) > MAX_NUMBER)) is not None:
            value = self.excerpt(name, row)
            raise self.error(row, f"`{name}` is too large: {value}. It must be from -3.4e38 to 3.4e38.")

    def lenient_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and a mask of the cells that hold something else or a number out of range."""
        values, stray = self.parsed_numbers(name)
        huge = np.abs(values) > MAX_NUMBER
        return np.where(huge, np.nan, values), stray | huge

    def parsed_numbers(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The same as `lenient_numbers`, but without the range check."""
        column = self.frame[name]
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            values = column.cast(pl.Float64).to_numpy()
            return np.where(np.isinf(values), np.nan, values), np.isinf(values)
        return self._parse_text(name, self._parse_numbers)[:2]

    def has_plain_numbers(self, name: str) -> bool:
        """Whether the column is all numbers, by any convention."""
        values = self.filled(name)[1]
        if values.dtype == pl.String:
            return self.decimal != "," and all(map(cells.PLAIN_NUMBER.fullmatch, values))
        return values.dtype.is_numeric() and not np.isinf(values.to_numpy()).any()

    def decimal_mark(self, name: str) -> str | None:
        """The decimal mark that a text column is read with; None if either gives the same numbers."""
        is_text = self.frame[name].dtype == pl.String and name not in self.mixed_columns
        return self._parse_text(name, self._parse_numbers)[2] if is_text else None

    def is_day_first(self, name: str) -> bool | None:
        """The order that this column's dates are read in, if it is text and the order matters."""
        return self._parse_text(name, self._parse_dates)[2] if self.frame[name].dtype == pl.String else None

    def _parse_numbers(self, name: str, text: pl.Series) -> tuple[pl.Series, str | None]:
        usual = precedent(self.conventions.decimal, name, self.follows_catalogue)
        return cells.parse_numbers(
            text, self.decimal, self.decimal_hint, None if name in self.mixed_columns else usual
        )

    def _parse_dates(self, name: str, text: pl.Series) -> tuple[pl.Series, bool | None]:
        usual = precedent(self.conventions.day_first, name, self.follows_catalogue)
        return cells.parse_dates(text, self.day_first, usual)

    def _parse_text(
        self, name: str, parse: Callable[[str, pl.Series], tuple[pl.Series, Any]]
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The values, a mask of the cells that `parse` could not read, and the convention that it chose."""
        text = cells.without_placeholders(self.text(name))
        try:
            parsed, convention = parse(name, text)
        except cells.Ambiguous as doubt:
            raise self.error(doubt.row, f"in `{name}`, {doubt}") from None
        return parsed.to_numpy(), (parsed.is_null() & text.is_not_null()).to_numpy(), convention

    def dates(self, name: str) -> np.ndarray:
        """(rows,) float64 seconds since 1970 in UTC, NaN where empty."""
        values, stray = self.lenient_dates(name)
        self._refuse(name, stray, "a date such as 2024-01-31")
        return values

    def lenient_dates(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        column = self.frame[name]
        if column.dtype in (pl.Date, pl.Datetime):
            return column.dt.epoch("ms").to_numpy() / 1000, np.zeros(len(self), bool)
        return self._parse_text(name, self._parse_dates)[:2]

    def refuse_distant_dates(self) -> None:
        """Parquet and data frames can hold dates that Python cannot."""
        for column in self.frame:
            if column.dtype in (pl.Date, pl.Datetime):
                moments = column.dt.epoch("ms").to_numpy()
                if (row := first_true((moments < _YEAR_1) | (moments >= _YEAR_10000))) is not None:
                    raise self.error(row, f"`{column.name}` must be a date in the years 1 to 9999.")

    def is_yes_or_no(self, name: str) -> bool:
        """Whether every cell holds a word for true or for false."""
        return self.text(name).str.to_lowercase().is_in(list(cells.FLAG_WORDS)).fill_null(False).all()

    def flags(self, name: str) -> np.ndarray:
        """(rows,) bool from 1, TRUE, yes and the like. Empty is false; a count above zero is true."""
        if self.frame[name].dtype == pl.Boolean:
            return self.frame[name].fill_null(False).to_numpy()
        text = self.text(name).fill_null("0")
        if text.is_in(["0", "1"]).all():
            return (text == "1").to_numpy()
        text = cells.without_placeholders(text).fill_null("0").str.to_lowercase()
        values = text.replace(cells.FLAG_WORDS).str.replace(",", ".").cast(pl.Float64, strict=False)
        self._refuse(name, ~(values.to_numpy() >= 0), "1 or 0, true or false, or yes or no")
        return values.to_numpy() > 0

    def lists(self, name: str, separator: str = "|") -> pl.Series:
        """Lists of trimmed strings, from real lists, `["a", "b"]` or `a|b`."""
        column = self.frame[name]
        if column.dtype != pl.List:
            lists = [cells.split_list(cell, separator) for cell in self.text(name)]
            column = pl.Series(lists, dtype=pl.List(pl.String))
        item = pl.element().str.strip_chars()
        return column.cast(pl.List(pl.String)).list.eval(item.filter(item != "")).fill_null([])

    def vectors(self, name: str, dimension: int | None = None) -> np.ndarray:
        """(rows, dimension) float32; a missing vector is all zeros. The default is the commonest length."""
        vectors, stray = self.lenient_vectors(name, dimension)
        if (row := first_true(stray)) is not None:
            length, wanted = len(self.take(np.array([row]))._number_lists(name)[0]), vectors.shape[1]
            if length != wanted:
                raise self.error(
                    row, f"`{name}` has {length} numbers, not {wanted}. Give every vector one length."
                )
        self._refuse(name, stray, "a list of finite numbers, each from -1e15 to 1e15")
        return vectors

    def lenient_vectors(self, name: str, dimension: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The vectors, and a mask of the cells that hold something else, which count as missing."""
        column = self._number_lists(name)
        lengths = column.list.len().fill_null(0).to_numpy()
        if not dimension:
            given = lengths[lengths > 0]
            dimension = int(given[np.bincount(given)[given].argmax()]) if len(given) else 0
        fits = (lengths == dimension) & (lengths > 0)
        vectors = np.zeros((len(self), dimension), np.float32)
        if fits.any():
            vectors[fits] = column.filter(fits).explode().to_numpy().reshape(-1, dimension)
        stray = ((lengths > 0) & ~fits) | ~(np.abs(vectors) <= MAX_VECTOR_ENTRY).all(axis=1)
        vectors[stray] = 0
        return vectors, stray

    def _number_lists(self, name: str) -> pl.Series:
        column = self.frame[name]
        if not (column.dtype == pl.List and column.explode().dtype.is_numeric()):
            column = self.lists(name)
        return column.cast(pl.List(pl.Float32), strict=False)

    def locations(self, latitude: str, longitude: str) -> np.ndarray:
        """(rows, 2) float64 degrees, NaN where either is empty."""
        points = np.column_stack([self.degrees(latitude, 0), self.degrees(longitude, 1)])
        points[np.isnan(points).any(axis=1)] = np.nan
        return points

    def degrees(self, name: str, axis: int) -> np.ndarray:
        """(rows,) latitudes for axis 0, longitudes for axis 1."""
        values, limit = self.numbers(name), MAX_DEGREES[axis]
        expected = f"a {('latitude', 'longitude')[axis]} from -{limit} to {limit}"
        self._refuse(name, np.abs(values) > limit, expected)
        return values

    def _refuse(self, name: str, wrong: np.ndarray, expected: str) -> None:
        if (row := first_true(wrong)) is not None:
            raise self.error(row, f"`{name}` holds {self.excerpt(name, row)}. It must be {expected}.")


def first_true(mask: np.ndarray | pl.Series) -> int | None:
    rows = np.flatnonzero(np.asarray(mask))
    return int(rows[0]) if len(rows) else None
