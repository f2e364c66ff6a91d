"""A field's cells as words, whole values and numbers. A fit, an `add` and a filter all read them here."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom.tables import cells
from rankloom.tables.markup import plain_text, plain_texts
from rankloom.tables.schema import Field
from rankloom.tables.table import Table


class Items(NamedTuple):
    texts: pl.Series
    rows: np.ndarray  # (items,) ascending


def lists_of(table: Table, field: Field) -> pl.Series:
    lists = table.lists(field.name, field.separator)
    if field.format > 1 and field.name in table.mixed_columns and table.frame[field.name].dtype == pl.List:
        # Among real lists, a bare text has become a list of one.
        lone = table.with_column(field.name, lists.list.first()).lists(field.name, field.separator)
        return lone.zip_with(lists.list.len() == 1, lists)
    return lists


def items_of(table: Table, field: Field) -> Items:
    """The items of each list, or else each filled cell, as a reader sees them."""
    if field.kind in ("list", "path"):
        lists = lists_of(table, field)
        texts, lengths = lists.explode().drop_nulls(), lists.list.len()
    else:
        column = table.text(field.name)
        texts, lengths = column.drop_nulls(), column.is_not_null()
    if field.format > 1:
        texts = texts.str.strip_prefix("'") if field.kind == "code" else plain_texts(texts)
    if field.numeric and field.kind == "list":
        texts = texts.str.strip_suffix(".0")
    return Items(texts, np.arange(len(table)).repeat(lengths.to_numpy().astype(np.int64)))


def values_of(items: Items, field: Field) -> Items:
    """What `term` finds a document by. A path is found by each of its ancestors too."""
    if field.kind != "path":
        return items
    paths = items.texts.unique().sort()
    lineages = [list(accumulate(cells.split_path(path, field.levels), "{} > {}".format)) for path in paths]
    ancestors = pl.Series(lineages, dtype=pl.List(pl.String)).gather(paths.search_sorted(items.texts))
    frame = pl.DataFrame({"text": ancestors, "row": items.rows}).explode("text").unique(maintain_order=True)
    return Items(frame["text"], frame["row"].to_numpy())


def value_asked(text: str, field: Field) -> str:
    """A filter's value, in the form that `values_of` gives."""
    if field.format > 1:
        text = text.strip().removeprefix("'") if field.kind == "code" else plain_text(text)
    return " > ".join(cells.split_path(text, field.levels)) if field.kind == "path" else text


def numbers_of(table: Table, field: Field) -> np.ndarray:
    """(rows,) float64 of a number, date or boolean field; NaN where missing."""
    if field.kind == "boolean":
        words = table.text(field.name).str.to_lowercase()
        return words.replace_strict(cells.FLAGS, default=None, return_dtype=pl.Float64).to_numpy()
    return (table.lenient_dates if field.kind == "date" else table.lenient_numbers)(field.name)[0]


def item_numbers(items: Items) -> np.ndarray:
    """(items,) float64; NaN where an item is no number."""
    numbers = items.texts.str.replace(r",(\d\d?)$", ".$1").cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isinf(numbers), np.nan, numbers)
