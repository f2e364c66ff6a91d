"""Search a table of queries, and write the results as CSV or as a TREC run."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from rankloom._console import progress
from rankloom._errors import InputError
from rankloom._storage import replacing
from rankloom.labels.labels import distinct_searches
from rankloom.query.expressions import nn_clauses
from rankloom.search.conditions import read_expression
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import MAX_QUERY_CHARACTERS, Request
from rankloom.tables import Table
from rankloom.tables.spreadsheets import as_csv
from rankloom.tables.table import first_true

TAG = "rankloom"  # the last column of our TREC runs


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
    pipeline: Pipeline, searches: Table, query_ids: list[str], request: Request, path: Path
) -> None:
    """The file appears whole or not at all."""
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    frames, is_trec = _hits(pipeline, searches, query_ids, request), path.suffix.lower() == ".trec"
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(_as_trec(frames) if is_trec else as_csv(frames, for_programs=True))


def _hits(
    pipeline: Pipeline, searches: Table, query_ids: list[str], request: Request
) -> Iterator[pl.DataFrame]:
    """A frame for each batch of searches, with a row for each hit."""
    texts = searches.text("query").fill_null("").to_list()
    # The query goes out as it came in, spaces and all, so that a run joins with its labels.
    names = [pl.Series("query_id", query_ids), searches.verbatim("query")]
    context = [searches.text(name) for name in searches.columns if name != "query"]
    with progress("Searching", len(texts)) as advance:
        for batch, queries in pipeline.batches(pipeline.models.read_queries(texts, searches), request):
            docs, scores = pipeline.search(queries, request)
            rows = batch[docs.owners]
            columns = [
                *(column.gather(rows) for column in names),
                pl.Series("doc_id", pipeline.snapshot.ids(docs.values), pl.String),
                pl.Series("rank", docs.positions + 1),
                pl.Series("score", [f"{score:.8g}" for score in scores.tolist()], pl.String),
            ]
            taken = {column.name for column in columns}
            for column in context:
                name = f"context.{column.name}" if column.name in taken else column.name
                columns.append(column.gather(rows).alias(name))
            yield pl.DataFrame(columns)
            advance(len(batch))


def _as_trec(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for frame in frames:
        for query_id, _, doc_id, rank, score, *_ in frame.iter_rows():
            if any(map(str.isspace, query_id + doc_id)):
                raise InputError(
                    f"A TREC run cannot hold the ids {query_id!r}, {doc_id!r}: one has a space. Write CSV."
                )
            yield f"{query_id} Q0 {doc_id} {rank} {score} {TAG}\n".encode()
