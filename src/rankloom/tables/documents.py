"""A catalogue's ids, and its rows in the form that a search returns."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom.tables.ids import ROUNDED, rounding_advice
from rankloom.tables.schema import Field, Schema
from rankloom.tables.sparse import stacks
from rankloom.tables.table import Table, first_true
from rankloom.tables.values import lists_of

_CHUNK_ROWS = 20_000

as_stored = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda moment: moment.isoformat()
).encode


def document_ids(table: Table) -> list[str]:
    ids = table.filled_text("id")
    if (row := first_true(~ids.is_first_distinct())) is not None:
        first, repeats = table.lines[(ids == ids[row]).arg_max()], len(ids) - ids.n_unique()
        raise table.error(
            row,
            f"duplicate id {ids[row]!r}, first used on {table.unit} {first} ({repeats:,} in all). "
            + (rounding_advice(ids[row]) or "Give each document its own id, or remove the repeats."),
        )
    if table.separator and (row := first_true(ids.str.contains(ROUNDED))) is not None:
        notice(f"{table.place(row)}: the id is {ids[row]!r}. {rounding_advice(ids[row])}")
    if table.separator and ids.str.contains(r"^\d+\.0$").all():
        notice(f"{table.name}: ids are text, so {ids[0]!r} keeps its .0. Save the column as whole numbers.")
    return ids.to_list()


def stored_fields(table: Table, schema: Schema) -> Iterator[str]:
    """Each row as JSON under the user's column names. Numbers and lists are typed, even from CSV."""
    fields = {column: field for field in schema.fields for column in field.columns}
    names = [name for name in table.columns if name != "id" and not (name in fields and fields[name].pooled)]
    rare = _pooled_fields(table, schema)
    columns = [_typed_column(table, name, fields.get(name)) for name in names]
    spellings = [table.spellings[name] for name in names]
    for start in range(0, len(table), _CHUNK_ROWS):
        chunk = [_json_values(*(part.slice(start, _CHUNK_ROWS) for part in column)) for column in columns]
        rows = zip(*chunk, strict=True) if chunk else [()] * min(_CHUNK_ROWS, len(table) - start)
        for row, values in enumerate(rows, start):
            own = {name: value for name, value in zip(spellings, values, strict=True) if value is not None}
            yield as_stored(own | rare.get(row, {}))


def _pooled_fields(table: Table, schema: Schema) -> dict[int, dict[str, Any]]:
    by_row: dict[int, dict[str, Any]] = defaultdict(dict)
    for stack in stacks(table, schema.pooled):
        values = _json_values(*_typed_column(stack.table, stack.field.name, stack.field))
        for row, source, value in zip(stack.rows.tolist(), stack.sources.tolist(), values, strict=True):
            if value is not None:
                by_row[row][table.spellings[stack.names[source]]] = value
    return by_row


def _typed_column(table: Table, name: str, field: Field | None) -> tuple[pl.Series, ...]:
    """The column's typed values. A number column also gives the text of the cells that are not numbers."""
    column = table.frame[name]
    if field and field.kind == "date" and not column.dtype.is_temporal():
        return (_iso_dates(table, name),)
    if column.dtype.is_float() or (
        column.dtype in (pl.String, pl.List) and field and field.kind in ("number", "location")
    ):
        numbers, stray = table.parsed_numbers(name)
        typed = pl.Series(numbers).fill_nan(None)
        is_whole = np.nansum(numbers % 1) == 0 and np.nanmax(np.abs(numbers), initial=0) < 2**53
        return typed.cast(pl.Int64) if is_whole else typed, table.text(name).set(pl.Series(~stray), None)
    if field and field.format > 1 and column.dtype == pl.List(pl.String):
        if column.list.first().str.starts_with('{"').any():
            return (
                pl.Series(
                    [items and list(map(_as_object, items)) for items in column.to_list()], dtype=pl.Object
                ),
            )
        if field.kind in ("list", "path") and name in table.mixed_columns:
            return (lists_of(table, field).zip_with(column.is_not_null(), column),)
    if column.dtype != pl.String:
        return (column,)
    text = table.text(name)
    if field and field.kind == "boolean" and text.drop_nulls().is_in(["0", "1"]).all():
        return (text.cast(pl.Int64),)
    if field and field.kind in ("list", "vector"):
        lists = lists_of(table, field)
        if field.kind == "vector":
            return (lists.cast(pl.List(pl.Float64)),)
        if field.numeric and text.str.contains(r"^\[( ?-?\d{1,15}(\.\d+)?(,|\]$))*\]?$").all():
            has_fractions = text.str.contains(".", literal=True).any()
            return (lists.cast(pl.List(pl.Float64 if has_fractions else pl.Int64)),)
        return (lists,)
    return (text,)


def _as_object(item: str | None) -> Any:
    """A table holds the objects of a list as JSON text."""
    with suppress(ValueError, RecursionError):
        return json.loads(item) if item and item.startswith("{") else item
    return item


def _iso_dates(table: Table, name: str) -> pl.Series:
    """Dates are stored as ISO text, since `01/02/2024` is ambiguous once it is apart from its column."""
    text = table.text(name)
    is_iso = text.str.contains(r"^\d{4}-\d\d-\d\d").fill_null(True)
    if is_iso.all():
        return text
    moments = (pl.Series(table.lenient_dates(name)[0]).fill_nan(None) * 1000).round().cast(pl.Int64)
    written = (
        moments.cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    )
    return text.zip_with(is_iso | written.is_null(), written)


def _json_values(typed: pl.Series, text: pl.Series | None = None) -> list[Any]:
    if text is None or not text.count():
        return typed.to_list()
    return [value if stray is None else stray for value, stray in zip(typed, text, strict=True)]
