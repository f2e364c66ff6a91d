"""Parsing numbers, dates and lists from text. The format is chosen per column, not per cell."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import polars as pl
import regex

from rankloom.tables.conventions import Precedent

# Excel saves TRUE and FALSE in the language that it runs in.
_YES = "true t yes y 是 wahr ja vrai oui verdadero sí vero sì verdadeiro sim waar prawda tak sant истина да"
_NO = "false f no n 否 falsch nein faux non falso não onwaar nee fałsz nie falskt nej ложь нет"
FLAG_WORDS = dict.fromkeys(_YES.split(), "1") | dict.fromkeys(_NO.split(), "0")
FLAGS = {word: float(flag) for word, flag in (FLAG_WORDS | {"1": "1", "0": "0"}).items()}
PLACEHOLDERS = ["na", "n/a", "#n/a", "#nv", "nan", "nat", "null", "none", "-", "–", "—", "\\n"]

_CURRENCY = r"\p{Sc}|元|EUR|USD|GBP|CHF|CNY|RMB|PLN|SEK|NOK|DKK|zł|Kč|kr\.?|Ft|lei"
NUMBER_SHAPE = rf"^([\d\WeE]|{_CURRENCY})+$"
PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,}))?")  # It cannot be read in two ways.
EXACT_DIGITS = 15  # of a float64
ITEM_NUMBER = r"^-?(0|[1-9][0-9]{0,30})(\.[0-9]+|,[0-9]{1,2})?$"
_POINT_DECIMAL = r"^[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][+-]?\d+)?$"
_COMMA_DECIMAL = r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?$"

_YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日"]
_NAMED_MONTH = ["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"]
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y"]
_TIMES = ["", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
SERIAL_DAYS = 10_000, 73_050  # from 1927 to 2099; smaller numbers are more likely years or counts
_SERIAL_OF_1970 = 25_569
_ISO_WITH_ZONE = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)$"
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? "
COMPACT_DATE = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:(\d\d)(\d\d)(\d\d))?$"  # 20240131093000
DATE_SHAPE = (
    rf"^({_WEEKDAY})?(\d{{4}}[-/.年] ?\d\d?[-/.月] ?\d\d?\.?"
    r"|\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d\b)"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4})([日 T,]|$)"
)

# A backslash keeps a comma within an item, and the semicolon of an entity parts nothing.
SEPARATORS = {"|": r"\|", ",": r"(?<!\\),|[，、]", ";": r"(?<!&#?\w{1,31});|；"}
LEVELS = {">": r"-?>+|[›»＞→]|&gt;", "/": r"[/>]"}
_SEPARATORS = {mark: regex.compile(pattern) for mark, pattern in SEPARATORS.items()}

Texts = TypeVar("Texts", pl.Series, pl.Expr)


class Ambiguous(Exception):
    """A column can be read in two ways."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def as_text(column: pl.Series) -> pl.Series:
    """A whole number reads the same stored as 7, 7.0 or "7"."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join(", ")
    return column.cast(pl.String)


def folded_text(text: Texts) -> Texts:
    """The form in which two queries are one: whatever their case, spacing or Unicode form."""
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")


def without_placeholders(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(PLACEHOLDERS).fill_null(False), None)


class DecimalHint(NamedTuple):
    """What the rest of a file says about an ambiguous number such as `1.234`."""

    marks: str = ""  # the decimal marks that other cells show beyond doubt, as `12,5` does
    separator: str | None = None

    @property
    def mark(self) -> str | None:
        """The one mark shown, if it is also the one that usually goes with the file's separator."""
        return self.marks if (self.marks, self.separator) in ((",", ";"), (".", ",")) else None

    @property
    def allows_comma(self) -> bool:
        return "," in self.marks or (self.separator == ";" and not self.marks)


NO_HINT = DecimalHint()


def decimal_hint(sample: Sequence[str], separator: str | None) -> DecimalHint:
    """From a sample of a file's text cells."""

    def shows(mark: str, thousands: str) -> bool:
        certain = re.compile(rf"[^\w.,]*[\d{thousands}]*\d[{mark}](\d\d?|\d{{4,}})[^\w.,]*")
        return any(len(cell) < 40 and certain.fullmatch(cell) for cell in sample)

    return DecimalHint("." * shows(".", ",") + "," * shows(",", "."), separator)


def parse_numbers(
    text: pl.Series, decimal: str | None, hint: DecimalHint = NO_HINT, usual: Precedent[str] | None = None
) -> tuple[pl.Series, str | None]:
    """Floats, null where a cell is no number; and the decimal mark, if the reading depends on it.

    The mark is the `decimal` setting, or else the one that reads more cells, or else the catalogue's
    `usual` one, or else the one that the rest of the file shows.
    """
    if decimal != "," and not hint.allows_comma and not (usual and usual.choice == ","):
        plain = text.cast(pl.Float64, strict=False)
        if plain.is_finite().sum() == text.count():
            return plain, "." if text.str.contains(".", literal=True).any() else None
    bare = (
        text.str.normalize("NFKC")
        .str.replace_all(rf"^({_CURRENCY})\s*|\s*({_CURRENCY}|%)$", "")
        .str.replace(r"(\d)[.,][-–]$", "$1")
        .str.replace(r"^−", "-")
        .str.replace(r"^-\p{Sc}?\s*", "-")
        .str.replace(r"^([\d.,]+)-$", "-$1")
        .str.replace(r"^\(\p{Sc}?([\d.,]+)\)$", "-$1")
    )
    spaced = bare.str.contains(r"^[+-]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?$").fill_null(False)
    bare = bare.str.replace_all(r"[\s'’]", "").zip_with(spaced, bare)

    def read(pattern: str, thousands: str) -> pl.Series:
        matching = bare.set(~bare.str.contains(pattern).fill_null(False), None)
        plain = matching.str.replace_all(thousands, "", literal=True).str.replace(",", ".", literal=True)
        values = plain.cast(pl.Float64, strict=False)
        return values.set(values.is_infinite().fill_null(False), None)

    point, comma = read(_POINT_DECIMAL, ","), read(_COMMA_DECIMAL, ".")
    readings = {".": point, ",": comma}
    if decimal:
        return readings[decimal], decimal
    voted = None if point.count() == comma.count() else "." if point.count() > comma.count() else ","
    if not len(differing := (point != comma).arg_true()):
        return readings[voted or "."], voted
    row = differing[0]
    doubt = f"{text[row]!r} can mean {point[row]:g} or {comma[row]:g}."
    mark = voted or hint.mark
    if usual:
        # The file's other columns are evidence only if all of the catalogue's columns used one mark.
        shown = voted or (hint.marks if usual.is_unanimous and len(hint.marks) == 1 else usual.choice)
        if shown == usual.choice:
            mark = shown
        elif usual.is_binding:
            raise Ambiguous(
                row,
                f'{doubt} The engine\'s catalogue had the decimal mark "{usual.choice}", but other cells '
                f'here have "{shown}". Write the numbers as the catalogue did, or give them as JSON numbers.',
            )
    if mark is None and (hint.allows_comma or "," in text[row]):
        raise Ambiguous(
            row, f'{doubt} Set decimal = "." or "," under [tables] in rankloom.toml, or save plain numbers.'
        )
    return readings[mark or "."], mark or "."


def parse_dates(
    text: pl.Series, day_first: bool | None, usual: Precedent[bool] | None = None
) -> tuple[pl.Series, bool | None]:
    """Seconds since 1970, null where a cell is no date; and whether days come first, if that matters.

    A time without a zone is taken as UTC. The order is chosen as `parse_numbers` chooses a decimal mark.
    """
    if text.str.contains(_ISO_WITH_ZONE).all():  # a fast path for large click logs
        return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False).dt.epoch("ms") / 1000, None
    serials = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    serials = serials.set(~serials.is_between(*SERIAL_DAYS).fill_null(False), None)
    clean = _normalized_dates(text)
    year_first = clean.str.contains(r"^\d{4}").fill_null(False)
    certain = _read_dates(clean.set(~year_first, None), _YEAR_FIRST)
    clean = clean.set(year_first, None)
    certain = certain.fill_null(_read_dates(clean, [*_NAMED_MONTH, "%d.%m.%Y"]))
    days, months = _read_dates(clean, _DAY_FIRST), _read_dates(clean, _MONTH_FIRST)
    if day_first is None:
        day_first = _date_order(text, days, months, usual)
    seconds = certain.fill_null(months if day_first is False else days).fill_null(serial_seconds(serials))
    return seconds, day_first


def _date_order(
    text: pl.Series, days: pl.Series, months: pl.Series, usual: Precedent[bool] | None
) -> bool | None:
    """Whether days come first, given the column as read in each order."""
    voted = None if days.count() == months.count() else days.count() > months.count()
    if not len(differing := (days != months).arg_true()):
        return voted
    doubt = f"{text[differing[0]]!r} can be day first or month first."
    if voted is None and usual is None:
        raise Ambiguous(
            differing[0],
            f"{doubt} Set day_first = true or false under [tables] in rankloom.toml, or write 2024-01-31.",
        )
    if usual and voted is None:
        return usual.choice
    if usual and usual.is_binding and voted != usual.choice:
        raise Ambiguous(
            differing[0],
            f"{doubt} The engine's catalogue had the {'day' if usual.choice else 'month'} first, but other "
            "cells here do not. Write the dates as 2024-01-31.",
        )
    return voted


def _normalized_dates(text: pl.Series) -> pl.Series:
    """Rewrites dates into the few formats that `_read_dates` tries; null where a cell is not date-like."""
    text = text.str.replace(COMPACT_DATE, "$1-$2-$3 $4:$5:$6").str.strip_suffix(" ::")
    text = text.set(~text.str.contains(DATE_SHAPE).fill_null(False), None)
    short_year = r"^(\d\d?[-/.](?:\d\d?|[A-Za-z]{3})[-/.])"
    for pattern, replacement in (
        (f"^{_WEEKDAY}", ""),
        (r"^(\d+)\. (\d+)\. (\d+)\.?", "$1.$2.$3"),
        (r"(\d)(?:T|, )(\d\d?:)", "$1 $2"),
        (r" ?(Z|UTC|GMT)$", "+00:00"),
        (r" ?上午 ?([\d:]+)$", " $1 AM"),
        (r" ?下午 ?([\d:]+)$", " $1 PM"),
        (short_year + r"([0-6]\d)\b", "${1}20${2}"),
        (short_year + r"([7-9]\d)\b", "${1}19${2}"),
    ):
        text = text.str.replace(pattern, replacement)
    return text


def serial_seconds(days: Any) -> Any:
    """Seconds since 1970, from the day numbers that a spreadsheet holds its dates as."""
    return ((days - _SERIAL_OF_1970) * 86400).round()


def _read_dates(text: pl.Series, layouts: list[str]) -> pl.Series:
    seconds = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for layout in (day + time for time in _TIMES for day in layouts):
        if seconds.count() == text.count():
            break
        seconds = seconds.fill_null(text.str.to_datetime(layout, strict=False).dt.epoch("ms") / 1000)
    return seconds


def split_path(path: str, mark: str) -> list[str]:
    return [level.strip() for level in re.split(LEVELS[mark], path) if level.strip()] or [path]


def split_list(cell: str | None, separator: str = "|") -> list[str]:
    if cell is None:
        return []
    if not (cell.startswith("[") and cell.endswith("]")):
        if separator == "|":
            return cell.split("|")
        return [item.replace("\\,", ",") for item in _SEPARATORS[separator].split(cell)]
    for parse in json.loads, ast.literal_eval:  # The second is how pandas writes a list to CSV.
        try:
            return [str(item) for item in parse(cell) if item is not None]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell[1:-1].split("," if "," in cell else None)
