"""An engine's stored documents as a table. Nothing that they hold is an error, since it is already in."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.tables.headers import MAX_COLUMNS
from rankloom.tables.schema import Field, Schema
from rankloom.tables.table import MAX_DEGREES, MAX_NUMBER, Table, first_true


def read_stored(
    documents: Iterable[tuple[str, Mapping[str, Any]]],
    schema: Schema,
    id_column: str,
    our_name: Callable[[str], str],
    read: Callable[[Iterator[dict[str, Any]]], Table],
) -> Table:
    """`read` makes a table of dicts, whose keys `our_name` turns into columns. Rows are named by id."""
    known = schema.columns
    numeric = {name for each in schema.fields if each.kind in ("number", "location") for name in each.columns}
    spellings: dict[str, str] = {}
    new_columns: set[str] = set()
    left_out: dict[str, str] = {}  # a column past the limit -> the first document that has it
    # A field that was added before a refit made it a number is stored as text: column -> row -> text.
    unparsed: dict[str, dict[int, str]] = defaultdict(dict)

    @cache
    def named(key: str) -> tuple[str, str | None]:
        """The column, and one spelling for it, since two adds may differ. None past the limit on columns."""
        column = our_name(key)
        if column not in known and column not in new_columns:
            if len(known) + len(new_columns) >= MAX_COLUMNS:
                return column, None
            new_columns.add(column)
        return column, spellings.setdefault(column, key)

    def rows() -> Iterator[dict[str, Any]]:
        for number, (doc_id, fields) in enumerate(documents):
            row: dict[str, Any] = {}
            for key, value in [*fields.items(), (id_column, doc_id)]:
                column, spelling = named(key)
                if spelling is None:
                    left_out.setdefault(column, doc_id)
                elif column in numeric and not isinstance(value, int | float):
                    row[spelling] = None
                    unparsed[column][number] = ", ".join(map(str, value)) if type(value) is list else value
                else:
                    row[spelling] = value
            yield row

    named(id_column)
    table = read(rows())
    table = replace(table, unit="id", lines=table.text("id").to_numpy(), follows_catalogue=False)
    for column, doc_id in list(left_out.items())[:1]:
        notice(
            f"{len(left_out):,} fields past the limit of {MAX_COLUMNS:,} are skipped, "
            f"such as `{column}` of the document {doc_id!r}."
        )
    for column in sorted(numeric.intersection(table.columns)):
        table = table.with_column(column, _numbers(table, column, unparsed[column]))
    return without_unusable_values(table, schema.fields)


def _numbers(table: Table, column: str, unparsed: dict[int, str]) -> pl.Series:
    numbers = table.frame[column]
    if numbers.dtype.is_numeric() and not unparsed:
        return numbers
    if numbers.dtype == pl.String:  # a mix of types, such as true beside 2
        numbers = numbers.replace({"true": "1", "false": "0"})
    values = numbers.cast(pl.Float64, strict=False).to_numpy().copy()
    if unparsed:
        rows = np.array(list(unparsed))
        texts = table.take(rows).with_column(column, pl.Series(list(map(str, unparsed.values()))))
        try:
            values[rows] = texts.parsed_numbers(column)[0]
        except InputError as error:
            notice(f"{error} Until then such values count as missing.")
    return pl.Series(values).fill_nan(None)


def without_unusable_values(table: Table, fields: Iterable[Field]) -> Table:
    """Empties each cell that an `add` would refuse for its size or shape, and names the first document."""
    for field in fields:
        for at, column in enumerate(field.columns):
            if column not in table.columns:
                continue
            if field.kind in ("number", "location"):
                limit = MAX_NUMBER if field.kind == "number" else MAX_DEGREES[at]
                unusable = np.abs(table.parsed_numbers(column)[0]) > limit
            elif field.kind == "vector":
                unusable = table.lenient_vectors(column, field.dimension)[1]
            else:
                continue
            if (row := first_true(unusable)) is not None:
                notice(
                    f"{table.place(row)}: `{column}` holds {table.excerpt(column, row)}, which is out of "
                    f"range for this {field.kind}. {unusable.sum():,} such value(s) count as missing. "
                    "Add the document again to correct it."
                )
                rows = pl.Series(np.arange(len(table))).set(pl.Series(unusable), None)
                table = table.with_column(column, table.frame[column].gather(rows))
    return table
