"""Ranking data in a table: a query column, a grade column, and a column for each feature."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.ltr.formats._data import RankingData
from rankloom.tables import MissingColumn, Table, canonical, read_table
from rankloom.tables.headers import lacks_column

_QUERY_COLUMNS = ("qid", "query_id", "queryid", "query")
_GRADE_COLUMNS = ("grade", "label", "relevance")
_DOCUMENT_COLUMNS = ("doc_id", "docid", "document_id", "id")
# What pandas and Dask call an index that they wrote.
_SAVED_INDEXES = ("unnamed:_0", "__index_level_0__", "__null_dask_index__")


class _RequiredColumn(NamedTuple):
    any_of: list[str]  # of these columns
    remedy: str


def read_ranking_table(
    source: Path | Table,
    query_column: str | None,
    grade_column: str | None,
    ignored: Sequence[str],
    features: Sequence[str] | None,
    encoding: str | None,
    graded: bool,
) -> RankingData:
    """Take the named `features`, or every numeric column. Unless `graded`, only features are needed."""
    query_names = [canonical(query_column)] if query_column else list(_QUERY_COLUMNS)
    grade_names = [canonical(grade_column)] if grade_column else list(_GRADE_COLUMNS)
    ignored = [canonical(name) for name in ignored]
    required = [_RequiredColumn([name], "Correct the name after --ignore.") for name in ignored]
    if graded or query_column:
        required.append(_RequiredColumn(query_names, "Name the column of query ids with --query-column."))
    if graded or grade_column:
        required.append(_RequiredColumn(grade_names, "Name the column of grades with --grade-column."))
    required += [
        _RequiredColumn([canonical(name)], "The model was trained on it, so add it.")
        for name in features or ()
    ]
    table = source if isinstance(source, Table) else _read(source, required, query_names, encoding)
    _require(required, table.name, table.columns)
    query, grade, document = (
        [name for name in names if name in table.columns and name not in ignored]
        for names in (query_names, grade_names, _DOCUMENT_COLUMNS)
    )
    if graded and (len(grade) != 1 or not query):
        raise InputError(
            f"{table.name}: it is not clear which columns hold the query and the grade. "
            "Name them with --query-column and --grade-column, and leave others out with --ignore."
        )

    if features is None:
        reserved = {*_QUERY_COLUMNS, *query, *grade, *document, *ignored, *_SAVED_INDEXES}
        values = _numeric_columns(table, [name for name in table.columns if name not in reserved])
        features = [table.spellings[name] for name in values]
    else:
        values = {name: _numbers(table, name) for name in map(canonical, features)}
    nothing = np.full(len(table), "")
    return RankingData(
        X=_matrix(table, values),
        y=_grades(table, grade[0]) if graded else np.zeros(len(table)),
        qid=table.filled_text(query[0]).to_numpy() if query else nothing,
        comments=table.text(document[0]).fill_null("").to_numpy() if document else nothing,
        feature_names=list(features),
    )


def _read(path: Path, required: list[_RequiredColumn], query_names: list[str], encoding: str | None) -> Table:
    """The header is the first line with a column that we know, which skips any title above it."""
    landmarks = (*query_names, *(name for need in required for name in need.any_of))
    try:
        return read_table(path, [landmarks], encoding)
    except MissingColumn as error:
        _require(required, str(path), error.found)
        return read_table(path, [], encoding)


def _require(required: list[_RequiredColumn], table_name: str, columns: Sequence[str]) -> None:
    present = set(columns)
    for any_of, remedy in required:
        if present.isdisjoint(any_of):
            raise InputError(f"{lacks_column(table_name, any_of, columns)} {remedy}")


def _numeric_columns(table: Table, names: list[str]) -> dict[str, np.ndarray]:
    """A column that is mostly words is text. One that is mostly numbers may hold nothing else."""
    values, texts = {}, []
    for name in names:
        numbers, stray = table.parsed_numbers(name)
        if stray.sum() > np.isfinite(numbers).sum() and not table.is_yes_or_no(name):
            texts.append(table.spellings[name])
        else:
            values[name] = _numbers(table, name) if stray.any() else numbers
    if not values:
        raise InputError(f"{table.name} has no numeric feature. Add a column of numbers for each feature.")
    if texts:
        notice(f"{table.name}: not used as features, since they hold text: {', '.join(texts)}.")
    return values


def _numbers(table: Table, name: str) -> np.ndarray:
    """TRUE and FALSE are 1 and 0, as they are in a format that has types."""
    numbers, stray = table.parsed_numbers(name)
    if stray.all() and table.is_yes_or_no(name):
        return table.flags(name).astype(np.float64)
    return table.numbers(name) if stray.any() else numbers


def _matrix(table: Table, values: dict[str, np.ndarray]) -> np.ndarray:
    X = np.empty((len(table), len(values)), np.float32)
    for column, (name, numbers) in enumerate(values.items()):
        table.refuse_huge_numbers(name, numbers)
        X[:, column] = numbers
    return X


def _grades(table: Table, name: str) -> np.ndarray:
    grades = _numbers(table, name)
    if (wrong := ~(grades >= 0)).any():
        raise table.error(int(wrong.argmax()), f"`{name}` is empty or negative. Give a grade of 0 or more.")
    return grades
