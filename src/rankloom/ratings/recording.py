"""Ratings in the journal: recording them, and reading them as labels."""

import json
import time
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rankloom._errors import InputError
from rankloom.search.conditions import read_context
from rankloom.search.models import Models
from rankloom.search.request import check_text, read_id
from rankloom.stores.journal import Journal, Rating, context_text, flat_context
from rankloom.stores.protocol import Store
from rankloom.tables import Table, cells, read_table
from rankloom.text import hash_texts

Result = tuple[str, str | None, str]  # what is rated: a folded query, its used context, and a document


def folded(query: str) -> str:
    """Queries that differ only in case, spacing or Unicode form are one, as in a label table."""
    return " ".join(unicodedata.normalize("NFKC", query).lower().split())


def used_context(context: Mapping[str, Any] | None, models: Models) -> str | None:
    """The part of a context that affects results, in one spelling whether it came as JSON or from a table."""
    if not context or not models.context:
        return None
    given = {models.settings.our_name(name): value for name, value in flat_context(context).items()}
    used: dict[str, Any] = {}
    for field in models.context:
        for column in field.columns:
            if (value := given.get(column)) is None or value != value:
                continue
            if field.kind in ("list", "vector"):
                items = value if isinstance(value, list) else cells.split_list(spelled(value)) or []
                used[column] = [spelled(item) for item in items] or None
            else:
                used[column] = spelled(value) or None
    return context_text(used)


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()


def rated_result(rating: Rating) -> Result:
    return folded(rating.query), rating.context, rating.doc_id


def current_ratings(journal: Journal) -> list[Rating]:
    """Of several spellings of one query, the latest rating counts."""
    return list({rated_result(each): each for each in journal.ratings()}.values())


def current_grades(journal: Journal) -> dict[Result, float | None]:
    return {rated_result(each): each.grade for each in journal.ratings()}


def as_rows(ratings: Iterable[Rating]) -> list[dict[str, Any]]:
    """A label table of judgments."""
    return [
        {"query": each.query, "doc_id": each.doc_id, "grade": each.grade} | json.loads(each.context or "{}")
        for each in ratings
    ]


def ratings_table(journal: Journal) -> Table | None:
    rows = as_rows(current_ratings(journal))
    return read_table(rows, name="the ratings") if rows else None


def record_ratings(
    store: Store[Models], given: Sequence[tuple[str, Mapping[str, Any] | None, str, float | None]]
) -> None:
    """Each is (query, context, doc_id, grade), and a grade of None withdraws. One bad rating records none."""
    commit = store.latest()
    ids = [read_id(doc_id) for _, _, doc_id, _ in given]
    is_held = commit.snapshot.locate(hash_texts(ids)) >= 0
    ratings = []
    for (query, context, _, grade), doc_id, held in zip(given, ids, is_held, strict=True):
        check_text(query)
        if not query.strip():
            raise InputError("A rating needs the query that its document was found for.")
        if grade is not None and not held:
            raise InputError(f"The engine holds no document {doc_id[:100]!r} to rate.")
        # An invalid context, once stored, would make every later refit fail.
        table = read_context(context, commit.models, None).table
        if table is not None:
            check_context(table, commit.models)
        ratings.append(
            Rating(query.strip(), used_context(context, commit.models), doc_id, grade, time.time())
        )
    store.journal.record_ratings(_in_every_spelling(ratings, store.journal))


def _in_every_spelling(ratings: list[Rating], journal: Journal) -> list[Rating]:
    """The journal matches queries exactly, so a withdrawal is repeated for each spelling that was rated."""
    withdrawn = {rated_result(each): each for each in ratings if each.grade is None}
    earlier = [each for each in journal.ratings() if rated_result(each) in withdrawn] if withdrawn else []
    return [withdrawn[rated_result(each)]._replace(query=each.query) for each in earlier] + ratings


def check_context(table: Table, models: Models) -> None:
    for field in models.context:
        if set(field.columns) <= set(table.columns):
            if field.kind == "location":
                table.locations(*field.columns)
            elif field.kind == "vector":
                table.vectors(field.name, field.dimension)


def title_of(fields: Mapping[str, Any], models: Models) -> str:
    """A stored document keeps the user's own spelling of each column."""
    ours, title = models.settings.our_name, models.schema.title
    value = next((value for name, value in fields.items() if ours(name) == title), "")
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
