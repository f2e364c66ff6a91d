"""A request's `filters`, which are plain JSON, and its `where`, as expressions."""

from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from rankloom._errors import InputError
from rankloom.query.expressions import Expression
from rankloom.query.where import Where
from rankloom.search.conditions import read_expression
from rankloom.search.models import Models
from rankloom.search.named_fields import named_field, shown
from rankloom.search.request import Request
from rankloom.tables.schema import Field

MAX_FILTER_VALUES = 5_000  # in all
_BOUNDS = {"gt", "gte", "lt", "lte"}
_RANGED = "number", "date"


class Filter(NamedTuple):
    where: Where  # as the log spells it
    expression: Expression


def read_conditions(request: Request, models: Models) -> dict[str | None, Expression]:
    """As `Conditions.by_field` holds them."""
    filters = read_filters(request.filters, models) if request.filters else {}
    read: dict[str | None, Expression] = {}
    if request.where is not None:
        read[None] = read_expression(request.where, models)
    read.update((name, each.expression) for name, each in filters.items())
    return read


def read_filters(filters: Mapping[str, Any], models: Models) -> dict[str, Filter]:
    """By our name for each field. One that asks for nothing, such as an empty list, is left out."""
    if (count := sum(len(listed_values(each)) for each in filters.values())) > MAX_FILTER_VALUES:
        raise InputError(f"`filters` has {count:,} values; the limit is {MAX_FILTER_VALUES:,}.")
    read: dict[str, Filter] = {}
    for name, wanted in filters.items():
        field = named_field(str(name), models, "filters")
        if (where := _any_of(field, listed_values(wanted))) is not None:
            where = read[field.name].where & where if field.name in read else where
            read[field.name] = Filter(where, _parsed(where, field, models))
    return read


def listed_values(wanted: Any) -> list[Any]:
    """What one field's filter allows: values, ranges and the like."""
    is_list = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes | Mapping)
    return list(wanted) if is_list else [wanted]


def is_plain(value: Any) -> bool:
    return isinstance(value, str | Number | date | np.bool_)


def _any_of(field: Field, choices: list[Any]) -> Where | None:
    clauses = [clause for each in choices if (clause := _clause(field, each)) is not None]
    if len(clauses) < 2:
        return clauses[0] if clauses else None
    return Where("or", tuple(map(str, clauses)))


def _clause(field: Field, wanted: Any) -> Where | None:
    if wanted is None:
        return ~Where.has(field.name)
    if is_plain(wanted) and field.kind not in ("location", "vector", "stored"):
        return Where.term(field.name, wanted)
    if isinstance(wanted, Mapping):
        given = {name: value for name, value in wanted.items() if value is not None}
        if set(wanted) == {"exists"} and isinstance(wanted["exists"], bool):
            return Where.has(field.name) if wanted["exists"] else ~Where.has(field.name)
        if not wanted:
            return None
        if all(map(is_plain, given.values())):
            if set(wanted) <= _BOUNDS and (field.numeric or field.kind in _RANGED):
                return Where.range(field.name, **given) if given else None
            if set(given) == {"lat", "lon", "km"} and field.kind == "location":
                return Where.near(field.name, **given)
    raise InputError(
        f"In `filters`, `{field.name}` is a {field.kind} field, and cannot take {shown(wanted)}. "
        f'Give {_examples(field)}null or {{"exists": true}}.'
    )


def _examples(field: Field) -> str:
    if field.kind == "location":
        return '{"lat": 53.8, "lon": -1.5, "km": 10}, '
    if field.kind in ("vector", "stored"):
        return ""
    bound = '"2024-01-31"' if field.kind == "date" else "20"
    ranged = f'a range with gt, gte, lt or lte, such as {{"gte": {bound}}}, '
    return "a value, a list of values, " + ranged * (field.numeric or field.kind in _RANGED)


def _parsed(where: Where, field: Field, models: Models) -> Expression:
    """The caller wrote no expression, so an error must not point into one."""
    try:
        return read_expression(str(where), models)
    except InputError as error:
        cause = str(error).splitlines()[0]
        cause = cause.partition(": ")[2] if cause.startswith("In the expression") else cause
        raise InputError(f"In `filters`, for `{field.name}`: {cause}") from None
