"""Converting Python values and Polars columns of any type to the few types that a `Table` holds."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

MIXED = "\0mixed"  # names a new column of text with real fractions in it, or of lists with bare text
_SPARSE = 50  # rows for each value, from which a view costs less than the gap that it stands for


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    if len({part.dtype for part in parts}) == 1:
        return pl.concat(parts)
    return column_from_values([value for part in parts for value in part.to_list()])


def column_from_values(values: Sequence[Any]) -> pl.Series:
    """A column from Python values. Values of mixed types become text, so that none is lost."""
    values = [_builtin_value(value) for value in values]
    kinds = {type(value) for value in values} - {type(None)}
    if list in kinds:
        name = MIXED if str in kinds else ""
        values = [value if isinstance(value, list | None) else [value] for value in values]
        if {type(item) for value in values for item in value or ()} in ({float}, {int, float}, {int}):
            return _numbers_or_text(values, pl.List(pl.Float64 if _has_floats(values) else pl.Int64))
        lists = [None if value is None else [_as_text(item) for item in value] for value in values]
        return pl.Series(name, lists, pl.List(pl.String))
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if kinds and kinds <= {int, float}:
        return _numbers_or_text(values, pl.Float64() if float in kinds else pl.Int64())
    texts = values if kinds <= {str} else [_as_text(value) for value in values]
    return pl.Series(MIXED if float in kinds else "", texts, pl.String)


def scattered_column(values: Mapping[int, Any], height: int) -> pl.Series:
    """A column that is empty but for the rows that `values` names, in ascending order."""
    if len(values) * _SPARSE > height:
        return column_from_values(list(map(values.get, range(height))))
    column = column_from_values(list(values.values()))
    # Every gap is a view of one shared run of nulls, so the column costs only its values.
    nulls, end = _nulls(column.dtype, height), 0
    whole = column.clear()
    for at, row in enumerate(values):
        whole.append(nulls.slice(0, row - end)).append(column.slice(at, 1))
        end = row + 1
    return whole.append(nulls.slice(0, height - end))


@lru_cache(8)
def _nulls(dtype: pl.DataType, height: int) -> pl.Series:
    return pl.Series(dtype=dtype).clear(height)


def plain_columns(column: pl.Series) -> list[tuple[str, pl.Series]]:
    """The column in a supported type, as (name, values) pairs. A struct gives one pair per field."""
    name, column = column.name, column.alias("")  # Polars could take the user's name for a pattern.
    if column.dtype == pl.Struct:
        names = column.struct.fields
        parts = column.struct.rename_fields([str(at) for at in range(len(names))]).struct.unnest()
        return [
            (f"{name}.{inner}", column_from_values(part.to_list()))
            for inner, part in zip(names, parts, strict=True)
        ]
    if column.dtype == pl.Array:
        column = column.arr.to_list()
    if column.dtype == pl.Decimal:
        column = column.cast(pl.String)
    inner_type = getattr(column.dtype, "inner", column.dtype)
    if not (inner_type.is_numeric() or inner_type in (pl.String, pl.Boolean, pl.Date, pl.Datetime)):
        return [(name, column_from_values(column.to_list()))]
    return [(name, column)]


def _builtin_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, list | tuple | set | frozenset):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return None if isinstance(value, float) and value != value else value


def _has_floats(lists: Sequence[list[Any] | None]) -> bool:
    return any(isinstance(item, float) for value in lists for item in value or ())


def _numbers_or_text(values: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    try:
        return pl.Series(values, dtype=dtype)
    except (OverflowError, TypeError):  # An id too long for 64 bits.
        return pl.Series([_as_text(value) for value in values], dtype=pl.String)


def _as_text(value: Any) -> str | None:
    if isinstance(value, str | None):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
