"""Guessing what a column is, from its name and a sample of its cells."""

from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from statistics import fmean, median
from typing import Literal, TypeAlias

import numpy as np
import polars as pl
import regex

from rankloom._console import notice
from rankloom.tables import cells
from rankloom.tables.markup import OBJECTS, is_links, plain_text
from rankloom.tables.table import Table, first_true

Kind: TypeAlias = Literal[
    "text", "category", "code", "boolean", "list", "path", "number", "date", "location", "vector", "stored"
]

_ID_NAME = r"(.*_)?(id|sku|ean|upc|isbn|gtin|zip|postcode|phone|code)"
_CODE_NAME = (
    rf"{_ID_NAME}|(.*[_.:])?(sku|(ean|upc|isbn|gtin)_?(\d\d?|[ae])?|issn|asin|mpn|barcode|artikelnummer"
    r"|(model|part|item|article|serial|catalog|catalogue)_?(number|num|no|nr)\.?)"
    r"|gtin,.*|.*(编码|编号|条码|条形码|货号|型号)"
)
_DATE_NAME = (
    r"(.*_)?(date|added|created|updated|modified|published|released|datum|fecha)(_at|_on)?|date_.*|.*日期"
)
_AMOUNT_NAME = r".*(time|_at|_ms|_ts|price|revenue|budget|bytes|count|views).*"
_FLAG_NAME = (
    r"(.*[_.])?((is|has|can)_.*|in_?stock|active|available|enabled|featured|published|visible|on_sale)"
    r"|.*\?|是否.*"
)
_PROSE_NAME = r"(.*[_.])?(description|desc|body|summary|beschreibung)(_.?html.?)?|.*(描述|简介|详情|介绍)"
OPTIONS_NAME = (
    r"(.*[_.])?(tags?|keywords|labels|colou?rs?|sizes?|materials?|options?|values|value\(s\)|categories"
    r"|genres?|features|flavou?rs?|styles|collections|skus|farben?|couleurs?)|.*(标签|颜色|尺码|关键词)"
)
_WHOLE_NAME = (
    r"(.*[_.])?(name|author|artist|director|editor|owner|contact|address|city|place|location|brand|vendor"
    r"|manufacturer|publisher|company|supplier)"
)
_PATH_NAME = r".*(categor|kategor|breadcrumb|taxonomy|department|product_type|分类|类目).*|(.*_)?path"
_VECTOR_NAME = r".*(vector|embedding).*|(.*_)?(vec|emb)"
_SENTENCE = r"^(\S+\s+){2,}\S*\p{Ll}{3}[.!?](\s|$)|^(\S+\s+){6}|[。！？]"
_PLAIN_FLAGS = {"true", "false", "yes", "no", "是", "否"}  # Others, such as `F` or `ja`, need their opposite.
_MIN_SHARE = 0.9
_COUNTED_ROWS, _SAMPLE_ROWS = 20_000, 1000
_SHORT = 40  # bytes of a category or an option

_compiled = cache(regex.compile)


class Column:
    """Rules look at a sample in Python, so that each of a thousand rare columns costs only its values."""

    def __init__(self, table: Table, name: str) -> None:
        self.doubts: list[str] = []  # about the guesses made of it, for the fit to print
        self.table, self.name, self.dtype = table, name, table.frame[name].dtype
        filled = table.filled(name)[1]
        filled = filled.gather_every(len(filled) // _COUNTED_ROWS + 1)
        self._lists = filled.head(_SAMPLE_ROWS) if self.dtype == pl.List else None
        written = (each.strip() for each in cells.as_text(filled).to_list() if each)
        self._counted = [each for each in written if each and each.lower() not in cells.PLACEHOLDERS]
        self.sample = self._counted[:: len(self._counted) // _SAMPLE_ROWS + 1]

    def is_named(self, pattern: str) -> bool:
        return _compiled(pattern).fullmatch(self.name) is not None

    def share(self, test: str | Callable[[str], object]) -> float:
        passes = _compiled(test).search if isinstance(test, str) else test
        return sum(1 for cell in self.sample if passes(cell)) / max(len(self.sample), 1)

    @cached_property
    def repeats(self) -> bool:
        return len(set(self._counted)) <= 0.7 * len(self._counted)

    @cached_property
    def length(self) -> float:
        return fmean(len(cell.encode()) for cell in self.sample)

    @cached_property
    def is_bracketed(self) -> bool:
        return self._lists is not None or self.share(r"(?s)^\[.*\]$") > _MIN_SHARE

    def lists(self, separator: str = "|") -> list[list[str]]:
        if self._lists is None:
            lists = [cells.split_list(cell, separator) for cell in self.sample]
        else:
            lists = self._lists.cast(pl.List(pl.String)).to_list()
        trimmed = ([item.strip() for item in items if item and item.strip()] for items in lists)
        return [items for items in trimmed if items]

    def holds_numbers(self, separator: str | None) -> bool:
        """Whether nearly all of its cells are numbers, or with a `separator`, all of their items."""
        items = [item for items in self.lists(separator) for item in items] if separator else self.sample
        return sum(map(bool, map(_compiled(cells.ITEM_NUMBER).match, items))) > _MIN_SHARE * len(items)

    def advise(self, reading: str, doubt: str, kind: Kind) -> None:
        key = self.name if regex.fullmatch(r"[a-z0-9_]+", self.name) else f'"{self.name}"'
        self.doubts.append(
            f"{self.table.name}: `{self.name}` is read as {reading}. If {self.sample[0][:60]!r} is {doubt}, "
            f'set {key} = "{kind}" under [fields] in rankloom.toml.'
        )


def catalogue_kind(column: Column) -> Kind | None:
    """What only a catalogue's column can be. None leaves the choice to `general_kind`."""
    if not column.sample:
        return None
    if column.share(OBJECTS) > 0.5 and column.is_bracketed:
        return "text"
    if column.share(lambda cell: is_links(cell) or cell == "no_selection") > 0.5:
        return "stored"
    if _is_boolean(column):
        return "boolean"
    if _is_code(column):
        return "category" if column.repeats else "code"
    if column.is_named(_PROSE_NAME) and not column.is_bracketed and column.share(r"\p{L}") > 0.5:
        return "text"
    if level_separator(column):
        return "path"
    if column.is_bracketed:
        return None
    number = r"\d+(\.\d+)?"
    several = rf"^{number}(\s*(\||;|,\s)\s*{number})+$|^\d\d(,\d\d){{2,}}$"
    if column.share(several) and column.share(rf"{several}|^{number}$|^\d\d,\d\d$") > _MIN_SHARE:
        return "list"
    if column.share(r"\S\|\S") > 0.1:
        return None
    if _has_options(column):
        return "list"
    return "text" if column.share(lambda cell: _is_sentence(plain_text(cell[:1000]))) > 0.5 else None


def general_kind(column: Column) -> Kind:
    """The kind of a column of any table, a searcher's context included."""
    table, name, share = column.table, column.name, column.share
    if column.dtype == pl.List:
        return list_kind(column)
    if not column.sample:
        return "stored"
    if column.dtype == pl.Boolean or column.is_named(_ID_NAME) or share(r"^0\d+$") > 0.01:
        return "category"
    if share(cells.DATE_SHAPE) > 0.5 and _is_mostly(table, name, "date", *table.lenient_dates(name)):
        return "date"
    if column.is_named(_DATE_NAME):
        if share(r"^(\d{5}([.,]\d+)?|\d{8})$") >= 0.5 and _are_dates(table, name):
            return "date"
        if share(r"^\P{L}*\p{L}.*\b\d{4}\b") > _MIN_SHARE:
            example = column.sample[0][:60]
            notice(f"{table.name}: `{name}` is read as words. If {example!r} is a date, write 2024-01-31.")
    if share(cells.NUMBER_SHAPE) > 0.5 and (
        table.has_plain_numbers(name) or _is_mostly(table, name, "number", *table.parsed_numbers(name))
    ):
        return "number"
    if share(r"^(https?://\S+|\{.*\})$") > _MIN_SHARE:
        return "stored"
    if column.is_bracketed:
        return list_kind(column)
    if share(r"\S\|\S") > 0.1 and column.length < 400:
        return "list"
    return "category" if column.length <= _SHORT and (column.repeats or share(r"\s") < 0.5) else "text"


def list_kind(column: Column) -> Kind:
    """Sizes, prices and ids are positive and round, and a document has few. A vector's entries are not."""
    lists = column.lists()
    items = pl.Series([item for items in lists for item in items], dtype=pl.String)
    numbers = items.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    if not len(numbers) or len(numbers) < _MIN_SHARE * len(items):
        return "list"
    if column.is_named(_VECTOR_NAME):
        return "vector"
    ((length, count),) = Counter(map(len, lists)).most_common(1)
    is_whole = not items.str.contains(r"[.eE]").any()
    if count < (1 if is_whole else 0.7) * len(lists) or (is_whole and length < 8):
        return "list"
    is_round = numbers.min() > 0 and median(numbers) > 1 and np.allclose(numbers, numbers.round(2), 1e-7, 0)
    if length < 32 and (is_round or column.is_named(OPTIONS_NAME)):
        if count == len(lists):
            column.advise("lists of numbers", "a vector", "vector")
        return "list"
    return "vector"


def item_separator(column: Column, levels: str) -> str:
    """What parts the items of a list, or the paths of a cell."""
    if column.is_bracketed or column.share(r"\|"):
        return "|"
    separator = max(",;", key=lambda mark: column.share(cells.SEPARATORS[mark]))
    several = [items for items in column.lists(separator) if len(items) > 1]
    if not several:
        return "," if column.name == "categories" else "|"
    if not levels:
        return separator
    roots = {cells.split_path(items[0], levels)[0] for items in column.lists(separator)}
    later = [cells.split_path(plain_text(items[-1]), levels)[0] for items in several]
    if column.name == "categories" or fmean(each in roots for each in later) >= 0.5:
        return separator
    is_name = fmean(bool(regex.search(r"&| and ", ",".join(items[1:]))) for items in several) >= 0.5
    column.doubts.append(
        f"{column.table.name}: in `{column.name}`, {f'{separator} '.join(several[0])[:80]!r} is read as "
        f"{'one path' if is_name else 'several paths'}. To be sure, write each cell as a JSON list of paths."
    )
    return "|" if is_name else separator  # "Food, Beverages & Tobacco"


def level_separator(column: Column) -> str:
    """What parts the levels of a path; empty if the column shows no paths."""

    def shows(mark: str) -> float:
        def is_path(cell: str) -> bool:
            levels = cells.split_path(plain_text(cell), mark) if len(cell) < 2000 else []
            return len(levels) > 1 and all(
                map(_compiled(r"^(?=.*\p{L})[^<.!?]{1,100}\.?$").match, levels[:2])
            )

        return column.share(is_path) if column.share(cells.LEVELS[mark]) else 0

    is_named = column.is_named(_PATH_NAME)
    if shows(">") > (0 if is_named else 0.3):
        return ">"
    return "/" if (is_named or column.share("^Default Category/") > 0.5) and shows("/") > 0.3 else ""


def _is_boolean(column: Column) -> bool:
    words = {cell.lower() for cell in column.sample}
    if not words <= cells.FLAGS.keys():
        return False
    if words <= {"0", "1"}:
        return column.is_named(_FLAG_NAME)
    return bool(words & _PLAIN_FLAGS) or len({cells.FLAGS[word] for word in words}) == 2


def _is_code(column: Column) -> bool:
    if column.is_bracketed or column.share(r"\||,\s") > 0.1:
        return False
    if column.is_named(_CODE_NAME) or column.share(r"^0\d+$") > 0.01:
        return True
    if column.share(r"^-?\d+$") > _MIN_SHARE:
        lengths = {len(cell.lstrip("-")) for cell in column.sample}
        is_barcode = len(lengths) == 1 and min(lengths) >= 12 and not column.is_named(_AMOUNT_NAME)
        if is_long := (is_barcode or max(lengths) > cells.EXACT_DIGITS) and not column.is_named(_DATE_NAME):
            column.advise("codes, digit for digit", "an amount", "number")
        return is_long
    return (
        not column.repeats
        and column.share(r"^(?=.*\d)(?!EUR|USD|GBP|CHF)[A-Z][A-Z\d_/-]{3,39}$") > _MIN_SHARE
    )


def _is_sentence(text: str) -> bool:
    return _compiled(_SENTENCE).search(text[:200]) is not None


def _has_options(column: Column) -> bool:
    """Options change places from cell to cell. The parts of `Smith, John` and `Leeds, UK` do not."""
    separator = max(",;", key=lambda mark: column.share(cells.SEPARATORS[mark]))
    if not column.share(cells.SEPARATORS[separator]) or column.is_named(_WHOLE_NAME):
        return False
    if column.share(r"\p{L}") < 0.5 or column.share(r"\d,\d") > 0.5 or column.share(cells.DATE_SHAPE) > 0.5:
        return False
    lists = column.lists(separator)
    several = [items for items in lists if len(items) > 1]
    items = [item for items in several for item in items]
    if not items or fmean(len(item.encode()) <= _SHORT and not _is_sentence(item) for item in items) < 0.9:
        return False
    if column.is_named(OPTIONS_NAME):
        return True
    if column.share(r"[.!?。！？]$") > 0.5 or fmean(len(item.split()) for item in items) > 3:
        return False
    moving = {items[0] for items in lists} & {item for items in several for item in items[1:]}
    if fmean(item in moving for item in items) >= 0.3:
        return True
    if len(several) > 0.5 * len(lists):
        column.advise("one value a cell", "several", "list")
    return False


def _are_dates(table: Table, name: str) -> bool:
    """Bare numbers are dates only if the column's name says so and all of them can be."""
    if table.lenient_dates(name)[1].any():
        return False
    notice(
        f"{table.name}: `{name}` is read as dates, written as a spreadsheet's day numbers or as 20240131. "
        f'If it is not, set {name} = "number" under [fields] in rankloom.toml.'
    )
    return True


def _is_mostly(table: Table, name: str, kind: str, values: np.ndarray, stray: np.ndarray) -> bool:
    """Whether nearly all cells parse as `kind`. A notice points out those that do not."""
    good, bad = int((~np.isnan(values)).sum()), int(stray.sum())
    if good < _MIN_SHARE * (good + bad) and not (bad == 1 and good >= 2):
        if good > bad:
            first = int(stray.argmax())
            notice(
                f"{table.place(first)}: `{name}` is read as words, since {bad:,} cells such as "
                f"{table.text(name)[first][:60]!r} are not a {kind}. Empty those, or set {name} = "
                f'"{kind}" under [fields] in rankloom.toml.'
            )
        return False
    if (row := first_true(stray)) is not None:
        notice(
            f"{table.place(row)}: `{name}` holds {table.text(name)[row]!r}, which is not a {kind}. "
            f"{bad:,} such cell(s) count as missing. To read the column as words instead, "
            f'set {name} = "category" under [fields] in rankloom.toml.'
        )
    return True
