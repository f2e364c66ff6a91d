"""Reading delimited files and workbooks, whose header may sit below a title or blank rows."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import python_calamine

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.tables.cells import decimal_hint
from rankloom.tables.columns import joined
from rankloom.tables.grids import MAX_CELL_CHARACTERS, Block, Grid, has_content
from rankloom.tables.headers import HeaderRules
from rankloom.tables.spreadsheets import without_quoting_formulas
from rankloom.tables.table import Table
from rankloom.tables.totals import refuse_totals
from rankloom.tables.workbook_limits import check_workbook

_HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


class _HeaderCandidate(NamedTuple):
    """A candidate header: one of the file's first lines, split by one of the separators."""

    line: int
    cells: list[str]
    last_line: int  # A quoted cell may hold a line break.
    separator: str


def workbook_table(content: bytes, rules: HeaderRules) -> Table:
    """The first sheet that has the required columns."""
    check_workbook(content, rules.name)
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [
            (name, list(enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1)))
            for name in book.sheet_names
        ]
    except python_calamine.CalamineError as error:
        raise InputError(
            f"{rules.name} is not a readable workbook ({error}). Save it again as xlsx."
        ) from None
    tops = {
        name: [row for row in rows[:_HEADER_WITHIN_LINES] if has_content(row[1])] for name, rows in sheets
    }
    usable = [name for name, top in tops.items() if any(rules.is_header(cells) for _, cells in top)]
    usable = usable or [name for name, top in tops.items() if any(rules.may_be_header(row) for _, row in top)]
    top = tops[usable[0]] if usable else [row for top in tops.values() for row in top]
    above, header = top[rules.find_header(top)]
    if len(usable) > 1:
        notice(
            f"{rules.name}: only the sheet {usable[0]!r} is read, not {', '.join(map(repr, usable[1:6]))}. "
            "Put all the rows that belong in this table on that sheet."
        )
    grid = Grid(rules.name, header, "row")
    (table,) = _tables(grid, [grid.block(dict(sheets)[usable[0]][above:])], rules, sys.maxsize)
    texts = [cell for line, cells in top if line > above for cell in cells if isinstance(cell, str)]
    return replace(table, decimal_hint=decimal_hint(texts, None))


def delimited_tables(text: IO[str], rules: HeaderRules, rows: int) -> Iterator[Table]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    head = list(islice(text, _HEADER_WITHIN_LINES))
    if any("\0" in line for line in head[:1]):  # UTF-16 without a byte-order mark
        raise UnicodeError
    head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
    if head and len(head[0]) > MAX_CELL_CHARACTERS:
        raise InputError(f"{rules.name}, line 1 is over the limit of {MAX_CELL_CHARACTERS:,} characters.")
    records = [record for separator in _SEPARATORS for record in _header_candidates(head, separator)]
    header = records[rules.find_header([(record.line, record.cells) for record in records])]
    below = (each for each in records if each.separator == header.separator and each.line > header.last_line)
    hint = decimal_hint([cell for record in below for cell in record.cells], header.separator)
    # In a plain list of queries, a comma is part of the query.
    separator = _NO_SEPARATOR if len(header.cells) == 1 and "query" in rules.required else header.separator
    grid = Grid(rules.name, header.cells, "line")
    blocks = grid.delimited("".join(head[header.last_line :]), text, separator, header.last_line + 1)
    for table in _tables(grid, blocks, rules, rows):
        frame = pl.DataFrame(map(without_quoting_formulas, table.frame))
        yield replace(table, frame=frame, separator=separator, decimal_hint=hint)


def _header_candidates(head: list[str], separator: str) -> Iterator[_HeaderCandidate]:
    """Parses from each line in turn, so that a stray quotation mark in a title cannot hide the header."""
    for at in range(len(head)):
        parser = csv.reader(head[at:], delimiter=separator, skipinitialspace=True)
        try:
            cells = next(parser)
        except csv.Error:  # A cell is over the limit, which is reported when the rows are read.
            continue
        if has_content(cells):
            yield _HeaderCandidate(at + 1, cells, at + parser.line_num, separator)


def _tables(grid: Grid, blocks: Iterable[Block], rules: HeaderRules, rows: int) -> Iterator[Table]:
    def table_of(blocks: list[Block], is_last: bool) -> Table:
        columns = map(joined, zip(*(block.columns for block in blocks), strict=True))
        pairs = list(zip(grid.names, columns, strict=False))
        lines = np.concatenate([np.zeros(0, np.int64), *(block.lines for block in blocks)])
        table = rules.table(pairs, lines, grid.unit)
        refuse_totals(table, is_last, rules.id_column(table.columns))
        for at, (name, column) in enumerate(pairs if is_last else ()):
            if not name.strip() and column.cast(pl.String).str.contains(r"\p{L}").any():
                notice(f"{rules.name}: column {at + 1} has no name, so it is left out. Name it to use it.")
        return table

    waiting: list[Block] = []
    for block in (block for block in blocks if len(block.lines)):
        if sum(len(each.lines) for each in waiting) >= rows:
            yield table_of(waiting, is_last=False)
            waiting = []
        waiting.append(block)
    yield table_of(waiting, is_last=True)
