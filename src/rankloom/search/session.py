"""The session as context: what the documents that a searcher has just clicked have in common."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rankloom._arrays import Ragged, unit_rows
from rankloom.records import Records
from rankloom.search.models import RECENT, Models
from rankloom.search.request import Request, read_id
from rankloom.stores.protocol import Snapshot
from rankloom.tables.schema import VALUED
from rankloom.text import hash_texts

MOST_RECENT = 10


def recent_ids(given: object) -> list[str] | None:
    """The first few of a list, or of text such as `p3,p8`. None for anything else, which is no session."""
    if isinstance(given, str):
        text, given = given, given.split(",")
        with suppress(ValueError, RecursionError):
            given = json.loads(text) if text.lstrip().startswith("[") else given
    if not isinstance(given, Iterable) or isinstance(given, Mapping | bytes):
        return None
    return [each for each in dict.fromkeys(map(read_id, given)) if each][:MOST_RECENT]


def split_context(
    context: Mapping[str, Any] | None, models: Models
) -> tuple[dict[str, Any], list[str] | None]:
    """The rest of the context, and its recent ids."""
    rest = dict(context or {})
    if models.has_own_recent:
        return rest, None
    if (ids := recent_ids(rest.get(RECENT))) is not None:
        del rest[RECENT]
    return rest, ids


def with_recent(request: Request, ids: Sequence[str], models: Models) -> Request:
    """The request as these models should get it, where the server knows the session."""
    if not ids or models.recent_weight is None:
        return request
    return replace(request, context={**(request.context or {}), RECENT: ids})


def in_session(query: Records, request: Request, snapshot: Snapshot, models: Models) -> Records:
    """A single search's query, with the session that its context names."""
    if models.recent_weight is None or not (ids := split_context(request.context, models)[1]):
        return query
    return with_sessions(query, [ids], snapshot, models)


def with_sessions(
    queries: Records, sessions: Sequence[Sequence[str]], snapshot: Snapshot, models: Models
) -> Records:
    """`snapshot` is not narrowed: a click counts though its document fails this search's filter."""
    keys = Ragged.from_lengths(
        hash_texts([each for ids in sessions for each in ids]), list(map(len, sessions))
    )
    docs = snapshot.locate(keys.values)
    keys = keys.keep(docs >= 0)
    if not len(keys.values):
        return queries
    records, rows = snapshot.records(docs[docs >= 0])
    extras: dict[Any, Any] = {RECENT: keys}
    for name, vectors in records.embeddings.items():
        sums = np.zeros((keys.rows, vectors.shape[1]), np.float32)
        np.add.at(sums, keys.owners, vectors[rows])
        extras[RECENT, "embedding", name] = unit_rows(sums)
    for name in models.schema.names(*VALUED):
        held = records.values[name].take(rows)
        extras[RECENT, "values", name] = Ragged(held.values, held.offsets[keys.offsets])
    for name in models.schema.names("number"):
        numbers = records.numbers[name][rows]
        counts = keys.sums(~np.isnan(numbers))
        extras[RECENT, "number", name] = keys.sums(np.nan_to_num(numbers)) / np.where(counts, counts, np.nan)
    return queries.with_extras(extras)
