"""What a caller asks for, checked and put in the form that the pipeline takes."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._errors import InputError
from rankloom.engine.models import Models
from rankloom.engine.queries import Queries
from rankloom.index.expressions import MAX_K, Expression, nn_clauses, parse
from rankloom.index.where import Where
from rankloom.tables import Table, canonical, read_table

MAX_QUERY_CHARACTERS = 10_000


class Context(NamedTuple):
    table: Table | None  # one row, read as the label table was
    notices: tuple[str, ...]


def check_k(k: int, offset: int = 0) -> None:
    if not isinstance(k, Integral) or not 1 <= k <= MAX_K:
        raise InputError(f"k is {k!r}. It must be a whole number from 1 to {MAX_K:,}.")
    if not isinstance(offset, Integral) or not 0 <= offset <= MAX_K - k:
        raise InputError(f"The offset is {offset!r}. It must be a whole number from 0 to {MAX_K:,} minus k.")


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"The query must be a string, not {type(text).__name__}.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query has {len(text):,} characters; the limit is {MAX_QUERY_CHARACTERS:,}.")


def read_id(doc_id: object) -> str:
    """An id as a table's reader spells it."""
    if not isinstance(doc_id, str | float | Integral):
        raise InputError(f"An id must be a string or a number, not {type(doc_id).__name__}.")
    return str(doc_id).removesuffix(".0") if isinstance(doc_id, float) else str(doc_id).strip()


def read_expression(source: str | Where, models: Models) -> Expression:
    if not isinstance(source, str | Where):
        kind = type(source).__name__
        raise InputError(
            f'An expression is text such as "(term brand:acme)" or a rankloom.Where, not {kind}.'
        )
    return parse(str(source), models.schema, models.analyzer, models.radii)


def read_context(context: Mapping[str, Any] | None, models: Models, expression: Expression | None) -> Context:
    if context is not None and not isinstance(context, Mapping):
        raise InputError('The context must be a dict, such as {"country": "GB"}.')
    if not context:
        return Context(None, ())
    table = read_table([context], renames=models.settings.columns, name="the context")
    known = [column for field in models.context for column in field.columns]
    for field in models.context:
        given = [column for column in field.columns if column in table.columns]
        if given and len(given) < len(field.columns):
            raise InputError(f"The context needs both {' and '.join(field.columns)}, or neither.")
        if given and field.kind == "number":
            table.numbers(field.name)
    used = {*known, *(clause.embedding for clause in (nn_clauses(expression) if expression else ()))}
    uses = f"it uses {', '.join(known)}" if known else "its labels had no context"
    ignored = (name for name in table.columns if name not in used)
    return Context(table, tuple(f"the engine ignores the context `{name}`: {uses}." for name in ignored))


def query_vectors(
    expression: Expression, models: Models, queries: Queries | None, context: Table | None
) -> dict[str, np.ndarray]:
    """The query under each embedding that `expression` names. A vector field's comes from the context."""
    vectors = {}
    for name in {clause.embedding for clause in nn_clauses(expression)}:
        if name in models.embeddings:
            if queries is None:
                raise InputError(f"(nn {name}) needs a text to be near. Pass one as `text`.")
            vectors[name] = queries.records.embeddings[name]
        elif context is not None and name in context.columns:
            vectors[name] = unit_rows(context.vectors(name, models.tuning[name].queries.shape[1]))
        else:
            raise InputError(f"(nn {name}) needs a vector to be near. Pass one in the context, as `{name}`.")
    return vectors


def read_field_names(fields: Iterable[str] | None) -> set[str] | None:
    if fields is None:
        return None
    if not isinstance(fields, Iterable):
        raise InputError('`fields` must be a list of names, such as ["title", "price"].')
    return {canonical(name) for name in ([fields] if isinstance(fields, str) else fields)} - {"id"}


def choose_fields(
    documents: list[dict[str, Any]], wanted: set[str], models: Models
) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    """Only the `wanted` fields, and notices. An unknown one is no error, since `add` may bring any field."""
    ours = models.settings.our_name
    known = [column for field in models.schema.fields for column in field.columns]
    wanted = {name if name in known else ours(name) for name in wanted}
    held = {name: ours(name) for name in set().union(*documents)}
    chosen = [{name: value for name, value in each.items() if held[name] in wanted} for each in documents]
    unknown = sorted(wanted - {*known, *held.values()})
    return chosen, tuple(f"there is no field `{name}`. The fields: {', '.join(known)}." for name in unknown)
