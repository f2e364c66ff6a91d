"""A search's `where` and `context`, read against an engine's own fields."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CALLER_HITS
from rankloom.query.expressions import And, Expression, nn_clauses, parse
from rankloom.search.models import Models
from rankloom.search.queries import Queries
from rankloom.search.session import split_context
from rankloom.stores.protocol import Snapshot
from rankloom.tables import Table, read_table

_UNUSED_SESSION = "the engine ignores the context `recent`: no fit has found that sessions help."


class Context(NamedTuple):
    table: Table | None  # one row, read as the label table was
    notices: tuple[str, ...]


def read_expression(source: str, models: Models) -> Expression:
    return parse(source, models.schema, models.analyzer, models.radii)


def read_context(context: Mapping[str, Any] | None, models: Models, expression: Expression | None) -> Context:
    context, recent = split_context(context, models)
    unused = (_UNUSED_SESSION,) if recent and models.recent_weight is None else ()
    if not context:
        return Context(None, unused)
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
    notices = tuple(f"the engine ignores the context `{name}`: {uses}." for name in ignored)
    return Context(table.select([name for name in table.columns if name != CALLER_HITS]), notices + unused)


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


class Conditions(NamedTuple):
    """What every hit must match."""

    by_field: dict[str | None, Expression]  # each of `filters`, and under None the `where`
    vectors: dict[str, np.ndarray]  # as `query_vectors` gives them

    def narrow(self, snapshot: Snapshot) -> Snapshot:
        clauses = tuple(self.by_field.values())
        return (
            snapshot.narrowed(And(clauses) if clauses[1:] else clauses[0], self.vectors)
            if clauses
            else snapshot
        )

    def without(self, field: str) -> "Conditions":
        return self._replace(by_field={name: each for name, each in self.by_field.items() if name != field})
