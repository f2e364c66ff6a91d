"""Reading many rare columns at the cost of their values: those that read alike are stacked into one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom.tables.schema import Field
from rankloom.tables.table import Table


class Stack(NamedTuple):
    table: Table  # one column, with a row for each filled cell
    field: Field  # that column
    names: list[str]  # of the columns in the stack
    sources: np.ndarray  # (cells,) each cell's column, as an index into `names`
    rows: np.ndarray  # (cells,) each cell's row in the whole table


def stacks(table: Table, fields: Iterable[Field]) -> Iterator[Stack]:
    present = set(table.columns)
    alike: dict[Hashable, list[Field]] = defaultdict(list)
    for field in fields:
        if field.name in present and len(values := table.filled(field.name)[1]):
            # A decimal mark or a date order is chosen by the whole of one column.
            is_alone = field.kind in ("number", "date") and not table.has_plain_numbers(field.name)
            reading = field.kind, field.separator, field.levels, field.numeric
            alike[reading, values.dtype, field.name in table.mixed_columns, is_alone and field.name].append(
                field
            )
    for group in alike.values():
        names = [field.name for field in group]
        places, columns = zip(*map(table.filled, names), strict=True)
        rows, cells = np.concatenate(places), pl.concat(columns, rechunk=True).alias(names[0])
        sources = np.repeat(np.arange(len(names)), list(map(len, places)))
        yield Stack(
            replace(table, frame=cells.to_frame(), lines=table.lines[rows]), group[0], names, sources, rows
        )
