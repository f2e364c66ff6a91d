"""Read CSV, TSV, JSON Lines, Parquet, xlsx, XML, a list of dicts or a data frame into a `Table`."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom._text_files import (
    JSON_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    XML_SUFFIXES,
    opened,
    opened_text,
    suffix_of,
)
from rankloom.tables.columns import column_from_values, plain_columns
from rankloom.tables.feeds import MAX_FILE_BYTES, XML_START, feed_records
from rankloom.tables.headers import HeaderRules, Required
from rankloom.tables.objects import json_records, object_tables
from rankloom.tables.qrels import beir_file, read_qrels
from rankloom.tables.sheets import delimited_tables, workbook_table
from rankloom.tables.table import Table

TableSource: TypeAlias = Any  # a path, a list of dicts, a dict of columns, or a data frame


def read_table(
    source: TableSource,
    required: Required = (),
    encoding: str | None = None,
    *,
    renames: Mapping[str, str] | None = None,
    name: str = "the table",
    id_names: re.Pattern[str] | None = None,
) -> Table:
    """Read `source`, whose header is the first row that holds all of the `required` columns.

    `renames` maps our name for a column to the user's. `name` stands for an in-memory source in errors.
    A table may lack a required `id` if it has a column that matches `id_names`.
    """
    (table,) = read_batches(
        source, required, encoding, renames=renames, name=name, id_names=id_names, rows=sys.maxsize
    )
    return table


def read_batches(
    source: TableSource,
    required: Required = (),
    encoding: str | None = None,
    *,
    renames: Mapping[str, str] | None = None,
    name: str = "the table",
    id_names: re.Pattern[str] | None = None,
    rows: int,
) -> Iterator[Table]:
    """As `read_table`, about `rows` at a time. Only a workbook or a JSON array is held whole.

    Batches of JSON objects have the columns that their own objects name, and each its own types.
    """
    is_file = isinstance(source, str | os.PathLike)
    if is_file and Path(source).is_dir():
        source = beir_file(Path(source), "test" if "query" in required else "corpus")
    rules = HeaderRules(os.fspath(source) if is_file else name, required, renames or {}, id_names)
    try:
        yield from (
            _read_file(Path(source), encoding, rules, rows)
            if is_file
            else _read_in_memory(source, rules, rows)
        )
    except UnicodeEncodeError as error:
        raise InputError(
            f"In {rules.name}, {error.object[:60]!a} is not valid Unicode. Correct it."
        ) from None


def _read_file(path: Path, encoding: str | None, rules: HeaderRules, rows: int) -> Iterator[Table]:
    suffix = suffix_of(path)
    if "query" in rules.required and (qrels := read_qrels(path, encoding)) is not None:
        yield qrels
    elif suffix in PARQUET_SUFFIXES:
        with opened(path) as binary:
            source = binary.read() if path.suffix.lower() == ".gz" or not path.is_file() else path
        try:
            yield from _read_frame(pl.scan_parquet(source, glob=False), rules, rows)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{path} is damaged, or is not Parquet ({error}). Write it again.") from None
    elif suffix in WORKBOOK_SUFFIXES:
        with opened(path) as binary:
            yield workbook_table(binary.read(), rules)
    else:
        with opened_text(path, encoding, newline="") as text:
            undecoded = cast(io.BufferedReader, text.buffer)
            if suffix in JSON_SUFFIXES:
                yield from object_tables(*json_records(text, rules.name), rules, rows)
            elif suffix in XML_SUFFIXES or XML_START.match(undecoded.peek()):
                if path.stat().st_size > MAX_FILE_BYTES:
                    raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it.")
                records = feed_records(text if encoding else undecoded, rules.name)
                yield from object_tables(records, "line", rules, rows)
            else:
                yield from delimited_tables(text, rules, rows)


def _read_in_memory(source: Any, rules: HeaderRules, rows: int) -> Iterator[Table]:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return _read_frame(source.collect() if isinstance(source, pl.LazyFrame) else source, rules, rows)
    if hasattr(source, "notna"):  # pandas, without importing it or needing Arrow
        pairs = [
            (name, column_from_values(column.astype(object).where(column.notna(), None).tolist()))
            for name, column in source.items()
        ]
    elif isinstance(source, Mapping):
        pairs = [(name, column_from_values(values)) for name, values in source.items()]
        if len({len(column) for _, column in pairs}) > 1:
            raise InputError(f"The columns of {rules.name} differ in length. Pass a list of dicts.")
    elif isinstance(source, Iterable):
        return object_tables(enumerate(source, 1), "row", rules, rows)
    else:
        raise InputError(f"Give {rules.name} as a path, a list of dicts or a data frame.")
    return iter([rules.table(pairs, np.arange(len(pairs[0][1]) if pairs else 0) + 1, "row")])


def _read_frame(frame: pl.DataFrame | pl.LazyFrame, rules: HeaderRules, rows: int) -> Iterator[Table]:
    height = frame.select(pl.len()).collect().item() if isinstance(frame, pl.LazyFrame) else len(frame)
    for start in range(0, max(height, 1), rows):
        part = frame.slice(start, min(rows, height))
        part = part.collect() if isinstance(part, pl.LazyFrame) else part
        pairs = [pair for column in part for pair in plain_columns(column)]
        yield rules.table(pairs, np.arange(len(part)) + start + 1, "row")
