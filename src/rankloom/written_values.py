"""Fields' values as the catalogue writes them, which facets show and which sorting and grouping compare.

A row of `Records.written` is UTF-8 with a zero byte after each value. Pooled fields share the column `POOL`,
where each value follows its field's `pool_prefix`. Vectors and stored fields leave only a mark there.
"""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.tables import Table
from rankloom.tables.cells import EXACT_DIGITS, ITEM_NUMBER
from rankloom.tables.schema import POOL, WORDED, Field, Schema
from rankloom.tables.sparse import stacks
from rankloom.tables.values import Items, items_of, values_of
from rankloom.text import Analyzer, fold, hash_text

ID = Field(name="id", kind="code", columns=("id",), format=2)
PREFIX_LENGTH = 16
_LONGEST_VALUE = 1_000  # characters, of a title too
_LONGEST_TEXT = 100
_LONGEST_KEY = 8_000  # Folding can lengthen a text, and a term of Lucene has at most 32,766 bytes.
_MARKED = "vector", "stored"


def written_values(table: Table, schema: Schema) -> dict[str, Ragged]:
    present, parts = (
        set(table.columns),
        {"id": [Items(table.filled_text("id").str.slice(0, _LONGEST_VALUE), np.arange(len(table)))]},
    )
    for name in schema.names(*WORDED):
        parts[name] = [_items(table, schema.by_name[name], name == schema.title)] if name in present else []
    parts[POOL] = list(_pooled_items(table, schema))
    return {name: _packed(items, len(table)) for name, items in parts.items()}


def unpacked(column: Ragged) -> Items:
    """The values of a column of `Records.written`, and the row of each."""
    ends = np.flatnonzero(column.values == 0)
    texts = pl.Series([column.values.tobytes().decode()]).str.split("\0").explode().head(len(ends))
    return Items(texts, np.arange(column.rows).repeat(np.diff(ends.searchsorted(column.offsets))))


def is_in_pool(field: Field) -> bool:
    return field.pooled or field.kind in _MARKED


def pool_prefix(name: str) -> str:
    return f"{hash_text(name):0{PREFIX_LENGTH}x}"


def value_key(text: str) -> str:
    """The form in which values are equal and are ordered: without case, accents or extra spaces."""
    return " ".join(fold(text).split())


def value_keys(texts: pl.Series) -> pl.Series:
    """As `value_key`. Only what is not plain ASCII goes through Python."""
    (others,) = texts.str.contains(r"[^ -~]|  |^ | $").to_numpy().nonzero()
    keys = pl.Series(list(map(value_key, texts.gather(others))), dtype=pl.String)
    return texts.str.to_lowercase().scatter(others, keys).str.slice(0, _LONGEST_KEY)


def as_listed(text: str, field: Field) -> str:
    """A list of numbers is filtered by number, so `8,50` and `8.5` must be one value."""
    if field.kind == "list" and field.numeric and len(text) <= EXACT_DIGITS and re.match(ITEM_NUMBER, text):
        return np.format_float_positional(float(text.replace(",", ".")) + 0.0, trim="-")
    return text


def require_written(analyzer: Analyzer, purpose: str) -> None:
    if analyzer.is_format_1:
        raise InputError(f"{purpose} needs what an engine of format 1 does not store. Run `rankloom refit`.")


def _items(table: Table, field: Field, is_title: bool = False) -> Items:
    texts, rows = values_of(items_of(table, field), field)
    if field.kind == "list" and field.numeric:
        texts = texts.replace({text: as_listed(text, field) for text in texts.unique()})
    longest = _LONGEST_TEXT if field.kind == "text" and not is_title else _LONGEST_VALUE
    texts = texts.cast(pl.String).str.strip_chars().str.slice(0, longest)
    is_filled = (texts != "").fill_null(False)
    return Items(texts.filter(is_filled), rows[is_filled.to_numpy()])


def _pooled_items(table: Table, schema: Schema) -> Iterator[Items]:
    for stack in stacks(table, [each for each in schema.pooled if each.kind in WORDED]):
        texts, cells = _items(stack.table, stack.field)
        prefixes = pl.Series(list(map(pool_prefix, stack.names)))
        yield Items(prefixes.gather(stack.sources[cells]) + texts, stack.rows[cells])
    present = set(table.columns)
    for field in (each for each in schema.fields if each.kind in _MARKED and each.name in present):
        if field.kind == "vector":
            is_filled = table.vectors(field.name, field.dimension).any(axis=1)
        elif (column := table.frame[field.name]).dtype == pl.List:
            is_filled = column.list.len().fill_null(0).to_numpy() > 0
        else:
            is_filled = table.text(field.name).is_not_null().to_numpy()
        rows = np.flatnonzero(is_filled)
        yield Items(pl.repeat(pool_prefix(field.name), len(rows), eager=True), rows)


def _packed(parts: list[Items], count: int) -> Ragged:
    if not parts:
        return Ragged(np.zeros(0, np.uint8), np.zeros(count + 1, np.int64))
    rows = np.concatenate([part.rows for part in parts]).astype(np.int64)
    texts = pl.concat([part.texts for part in parts]).gather(rows.argsort(kind="stable"))
    joined = "\0".join([*texts.str.replace_all("\0", " ", literal=True).to_list(), ""])
    content = np.frombuffer(bytearray(joined, "utf-8"), np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(content == 0) + 1])
    return Ragged(content, starts[np.sort(rows).searchsorted(np.arange(count + 1))])
