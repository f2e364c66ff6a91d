"""Search a table of queries, and write the results as CSV or as a TREC run."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from rankloom._console import progress
from rankloom._errors import InputError
from rankloom._storage import replacing
from rankloom.clicks.labels import distinct_searches
from rankloom.engine.pipeline import Pipeline
from rankloom.engine.requests import MAX_QUERY_CHARACTERS, check_k, read_expression
from rankloom.index.expressions import nn_clauses
from rankloom.tables import Table
from rankloom.tables.table import first_true

_FORMULA = re.compile(r"\s*(=|[-+@].*[(|!])", re.DOTALL)


def filtered(pipeline: Pipeline, where: str | None) -> Pipeline:
    """One filter serves every query of the table, so it cannot depend on the query."""
    if where is None:
        return pipeline
    expression = read_expression(where, pipeline.models)
    if any(nn_clauses(expression)):
        raise InputError(
            "With --queries, --where cannot hold `nn`. Use --stage embedding, or search one text."
        )
    return Pipeline(pipeline.snapshot.narrowed(expression, {}), pipeline.models)


def read_searches(pipeline: Pipeline, path: Path, encoding: str | None) -> tuple[Table, list[str]]:
    """Each distinct query and context, and its id: the table's own if it has one per search, or a number."""
    models = pipeline.models
    table = models.settings.read(path, ["query"], "the queries", encoding)
    if (
        row := first_true(table.text("query").str.len_chars().fill_null(0) > MAX_QUERY_CHARACTERS)
    ) is not None:
        raise table.error(row, f"the query is longer than the limit of {MAX_QUERY_CHARACTERS:,} characters.")
    models.notice_missing_context(table)
    searches, search_of_row = distinct_searches(table, models.context, verbatim=True)
    for name in (each for each in ("query_id", "qid") if each in table.columns):
        given = dict(zip(search_of_row[::-1].tolist(), table.text(name).reverse(), strict=True))
        if len(set(given.values()) - {None}) == len(searches):
            return searches, [given[search] for search in range(len(searches))]
    return searches, [str(number) for number in range(1, len(searches) + 1)]


def write_run(
    pipeline: Pipeline, searches: Table, query_ids: list[str], k: int, stage: str, path: Path
) -> None:
    """The file appears whole or not at all."""
    check_k(k)
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    context = [name for name in searches.columns if name != "query"]
    rows = _rows(pipeline, searches, query_ids, context, k, stage)
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".trec":
            _write_trec(file, rows)
        else:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["query_id", "query", "doc_id", "rank", "score", *context])
            writer.writerows(map(_inert, row) for row in rows)


def _rows(
    pipeline: Pipeline, searches: Table, query_ids: list[str], context: list[str], k: int, stage: str
) -> Iterator[tuple[Any, ...]]:
    texts = searches.text("query").fill_null("").to_list()
    # The query goes out as it came in, spaces and all, so that a run joins with its labels.
    verbatim = [
        text if raw is None else raw for text, raw in zip(texts, searches.verbatim("query"), strict=True)
    ]
    described = [searches.text(name).to_list() for name in context]
    with progress("Searching", len(texts)) as advance:
        for batch, queries in pipeline.batches(pipeline.models.read_queries(texts, searches)):
            docs, scores = pipeline.search(queries, k, stage)
            hits = zip(
                batch[docs.owners].tolist(),
                pipeline.snapshot.ids(docs.values),
                (docs.positions + 1).tolist(),
                scores.tolist(),
                strict=True,
            )
            for at, doc_id, rank, score in hits:
                yield (
                    query_ids[at],
                    verbatim[at],
                    doc_id,
                    rank,
                    f"{score:.8g}",
                    *(each[at] for each in described),
                )
            advance(len(batch))


def _inert(cell: Any) -> Any:
    """Mark as text what a spreadsheet would run as a formula. `-x` and `-1.5` stay as they are."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _write_trec(file: IO[str], rows: Iterable[tuple[Any, ...]]) -> None:
    for query_id, _, doc_id, rank, score, *_ in rows:
        if re.search(r"\s", query_id + doc_id):
            raise InputError(
                f"A TREC run cannot hold the ids {query_id!r}, {doc_id!r}: one has a space. Write CSV."
            )
        file.write(f"{query_id} Q0 {doc_id} {rank} {score} rankloom\n")
