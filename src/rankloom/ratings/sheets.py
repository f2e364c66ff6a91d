"""Ratings as a table: the sheet that goes out to a rater, and the one that comes back."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.labels.labels import TOP_GRADE
from rankloom.ratings.recording import check_context, rated_result, spelled, used_context
from rankloom.search.models import Models
from rankloom.search.request import MAX_QUERY_CHARACTERS
from rankloom.stores.journal import Rating
from rankloom.stores.protocol import Store
from rankloom.tables import Table
from rankloom.tables.ids import KnownIds
from rankloom.tables.spreadsheets import as_csv, unmarked
from rankloom.tables.table import first_true
from rankloom.text import hash_texts


def import_ratings(store: Store[Models], path: Path, encoding: str | None) -> int:
    """Returns how many were recorded. One bad row records none."""
    commit = store.latest()
    models = commit.models
    table = models.settings.read(path, ["query", "doc_id", "grade"], "the ratings", encoding)
    if table.separator or "retrieved_by" in table.columns:  # The queue's sheet may come back as xlsx.
        columns = (unmarked(each) if each.dtype == pl.String else each for each in table.frame)
        table = replace(table, frame=pl.DataFrame(columns))
    is_rated = table.text("grade").is_not_null().to_numpy()
    if not is_rated.any():
        raise InputError(f"{table.name} has no `grade` filled in. Give 0 (not relevant) to {TOP_GRADE}.")
    table, unrated = table.filter(is_rated), int((~is_rated).sum())
    grades, queries, ids = _grades(table), table.filled_text("query"), table.filled_text("doc_id").to_list()
    if (row := first_true(queries.str.len_chars() > MAX_QUERY_CHARACTERS)) is not None:
        raise table.error(row, f"the query has more than {MAX_QUERY_CHARACTERS:,} characters.")
    is_held = commit.snapshot.locate(hash_texts(ids)) >= 0
    if not is_held.all():  # A spreadsheet may have saved `007` as `7`.
        known = commit.snapshot.ids(commit.snapshot.docs())
        places = KnownIds(known).places(table)
        ids = [known[at] if at >= 0 else each for at, each in zip(places, ids, strict=True)]
        is_held = places >= 0
    if not is_held.any():
        raise table.error(0, f"no `doc_id` in this table is one of the engine's; this one is {ids[0]!r}.")
    contexts, now = _contexts(table, models), time.time()
    rows = zip(queries, contexts, ids, grades.tolist(), is_held, strict=True)
    ratings = [
        Rating(query, context, doc_id, grade, now) for query, context, doc_id, grade, held in rows if held
    ]
    distinct = {rated_result(each): each for each in ratings}
    store.journal.record_ratings(list(distinct.values()))
    if unrated:
        notice(f"skipped {unrated:,} row(s) with no grade.")
    if (row := first_true(~is_held)) is not None:
        notice(
            f"skipped {(~is_held).sum():,} row(s) that name an unknown document, first {table.place(row)}."
        )
    if repeats := len(ratings) - len(distinct):
        notice(f"{repeats:,} row(s) rate a result again; the last rating counts.")
    return len(distinct)


def _grades(table: Table) -> np.ndarray:
    if table.is_yes_or_no("grade"):
        return table.flags("grade") * float(TOP_GRADE)
    grades, words = table.numbers("grade"), table.text("grade")
    if (row := first_true(~((grades >= 0) & (grades <= TOP_GRADE)))) is not None:
        raise table.error(
            row, f"`grade` holds {words[row][:60]!r}. It must be from 0 (not relevant) to {TOP_GRADE}."
        )
    return grades


def _contexts(table: Table, models: Models) -> list[str | None]:
    check_context(table, models)
    models.notice_missing_context(table)
    columns: dict[str, list[Any]] = {}
    for field in models.context:
        if set(field.columns) <= set(table.columns):
            for name in field.columns:
                if field.kind in ("number", "location"):
                    columns[name] = table.numbers(name).tolist()
                else:
                    columns[name] = (
                        table.text(name) if field.kind == "category" else table.lists(name)
                    ).to_list()
    if not columns:
        return [None] * len(table)
    return [
        used_context(dict(zip(columns, row, strict=True)), models)
        for row in zip(*columns.values(), strict=True)
    ]


def write_sheet(rows: Sequence[Mapping[str, Any]], first: Sequence[str], path: Path) -> None:
    """A CSV file whose columns start with `first`. It must be new: an old one may hold somebody's work."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"Cannot write {path}: this command writes CSV. Give a name that ends in .csv.")
    if path.exists():
        raise InputError(f"{path} already exists, and may hold grades. Choose another name, or remove it.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    columns = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    frame = pl.DataFrame(
        [pl.Series(name, [_cell(row.get(name)) for row in rows], pl.String) for name in columns]
    )
    with path.open("xb") as file:
        file.writelines(as_csv([frame]))


def _cell(value: Any) -> str | None:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return value if isinstance(value, str | None) else spelled(value)
