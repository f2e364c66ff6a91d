"""A run is another system's results for some queries: TREC's six columns, or a table with a header."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._text_files import STRUCTURED_SUFFIXES, opened_text, suffix_of
from rankloom.evaluation.rankings import DEPTH
from rankloom.evaluation.runs import TAG, read_searches
from rankloom.labels.searches import search_keys
from rankloom.search.pipeline import Pipeline, Ranking
from rankloom.settings import Settings
from rankloom.tables import Table, read_table
from rankloom.tables.ids import KnownIds, rounding_advice
from rankloom.tables.spreadsheets import unmarked
from rankloom.tables.table import first_true

_QUERY_IDS, _DOC_IDS, _RANKS = ("query_id", "qid"), ("doc_id", "docid", "docno", "id"), ("rank", "position")
_TREC = "query_id", "iteration", "doc_id", "rank", "score", "tag"
_TREC_LINE = re.compile(r"\s*[^\s,;]+\s+(Q?0|q0)\s+\S+\s+\d+\s+\S+\s+\S+\s*")


@dataclass(frozen=True)
class Run:
    searches: Table  # one row for each list of results
    docs: Ragged  # places in `ids`, best first
    ids: list[str]  # the engine's, and then any others that the run names

    def ranking(self, wanted: Table) -> Ranking:
        """Each wanted search's results, found by its words and by the context that both tables have."""
        columns = [name for name in wanted.columns if name in self.searches.columns]
        keys = search_keys(self.searches, columns).to_frame("key").with_row_index("list")
        lists = (
            search_keys(wanted, columns)
            .to_frame("key")
            .join(keys.unique("key", keep="first"), "key", "left", maintain_order="left")["list"]
        )
        if (row := first_true(lists.is_null())) is not None:
            lacks = (
                f"{self.searches.name} has no results for {lists.null_count():,} of the {len(lists):,} "
                f"labelled searches, such as {wanted.excerpt('query', row)}"
            )
            if not lists.count():
                raise InputError(f"{lacks}. Make the run from the labels' queries.")
            notice(f"{lacks}. It scores 0 on those.")
        padded = Ragged.from_lengths(self.docs.values, np.append(self.docs.lengths, 0))
        docs = padded.take(lists.fill_null(self.docs.rows).to_numpy())
        return Ranking(docs, -docs.positions.astype(float))


def read_run(path: Path, labels: Path, pipeline: Pipeline, ids: list[str], encoding: str | None) -> Run:
    """A run without its queries' texts takes them from `labels`, by id."""
    settings = pipeline.models.settings.with_encoding(encoding)
    table = _read_trec(path, settings.tables.encoding) or _read_table(path, settings)
    # A row with no document is how a table says that a search found nothing.
    table = table.filter(table.text("doc_id").is_not_null().to_numpy())
    if not len(table):
        raise InputError(f"{path} names no document. Fill in its `doc_id` column.")
    order = _order(table)
    if "query" not in table.columns:
        kept, table = _with_queries(table, labels, pipeline, encoding)
        order = order[kept]
    table.filled_text("query")
    docs, ids = _documents(table, ids)
    context = [name for field in pipeline.models.context for name in field.columns]
    names = [name for name in ("query", "query_id", "where", *context) if name in table.columns]
    rows = _in_lists(table, names, docs)
    if (row := first_true(~rows.is_first_distinct())) is not None:
        raise table.error(
            row,
            f"{table.excerpt('doc_id', row)} is listed twice for the query {table.excerpt('query', row)}. "
            "Keep one list of results for each query, with each document once.",
        )
    lists = (
        rows.struct.unnest()
        .with_columns(order=order)
        .with_row_index("row")
        .group_by("list", maintain_order=True)
        .agg(pl.first("row"), pl.col("doc").sort_by("order", "row").head(DEPTH))
    )
    results = Ragged.from_lengths(
        lists["doc"].explode(empty_as_null=False).to_numpy(), lists["doc"].list.len().to_numpy()
    )
    return Run(table.select(names).take(lists["row"].to_numpy()), results, ids)


def _in_lists(table: Table, names: list[str], docs: np.ndarray) -> pl.Series:
    """Each row's `list` and `doc`. Case and spacing part two lists only if they share a document."""
    spelt = pl.DataFrame(map(table.verbatim, names)).hash_rows()
    rows = pl.DataFrame({"list": table.row_hashes(names), "spelt": spelt, "doc": docs})
    has_repeat = (pl.n_unique("doc") < pl.len()).over("list")
    return rows.select(
        pl.struct(list=pl.when(has_repeat).then("spelt").otherwise("list"), doc="doc")
    ).to_series()


def _read_trec(path: Path, encoding: str | None) -> Table | None:
    """None if its first line is not TREC's."""
    if suffix_of(path) in STRUCTURED_SUFFIXES:
        return None
    with opened_text(path, encoding) as text:
        lines = ((at, line) for at, line in enumerate(text, 1) if line.strip() and line[0] != "#")
        head = list(islice(lines, 1))
        if not (head and (suffix_of(path) == ".trec" or _TREC_LINE.fullmatch(head[0][1]))):
            return None
        numbers, texts = zip(*head, *lines, strict=True)
    cells = pl.Series(texts).str.extract_all(r"\S+")
    frame = pl.DataFrame({name: cells.list.get(at, null_on_oob=True) for at, name in enumerate(_TREC)})
    table = Table(frame, str(path), np.array(numbers), decimal=".")
    if (row := first_true(cells.list.len() != len(_TREC))) is not None:
        raise table.error(
            row, f"{len(cells[row])} cells, where a TREC run has 6: query Q0 document rank score tag."
        )
    return table


def _read_table(path: Path, settings: Settings) -> Table:
    """Its columns have our names, or those that the labels have."""
    required = [("query", *_QUERY_IDS, "queryid"), _DOC_IDS]
    renames = {ours: theirs for ours, theirs in settings.columns.items() if ours != "id"}
    table = read_table(path, required, settings.tables.encoding, renames=renames)
    for names in (*_QUERY_IDS, "queryid"), _DOC_IDS, _RANKS:
        if found := [name for name in names if name in table.columns]:
            table = table.with_column(names[0], table.frame[found[0]])
    for name in {"query", "query_id", "doc_id"} & set(table.columns) if table.separator else ():
        table = table.with_column(name, unmarked(table.frame[name]))
    return table.select([name for name in table.columns if name != "iteration"])


def _order(table: Table) -> np.ndarray:
    """Lower is better. A TREC run goes by its scores, as in trec_eval, and a table by its ranks."""
    given = [name for name in ("rank", "score") if name in table.columns]
    if not given:
        notice(f"{table.name} has no `rank` or `score` column, so its rows are taken to be best first.")
        return np.arange(len(table))
    used = given if "iteration" in table.columns else given[:1]
    keys = []
    for name in used:  # The last sorts first.
        values = table.numbers(name)
        if (row := first_true(np.isnan(values))) is not None:
            raise table.error(row, f"`{name}` is empty. Fill it in or remove the row.")
        keys.append(-values if name == "score" else values)
    return np.lexsort(keys).argsort()


def _with_queries(
    run: Table, labels: Path, pipeline: Pipeline, encoding: str | None
) -> tuple[np.ndarray, Table]:
    """Marks the rows whose query is labelled, and gives those rows its text and context."""
    models = pipeline.models
    table = models.settings.read(labels, ["query"], "the labels", encoding)
    if name := next((each for each in _QUERY_IDS if each in table.columns), None):
        known = table.text(name)
        pairs = pl.DataFrame({"id": known, "query": search_keys(table, ["query"])})
        is_second = pairs.select(pl.col("query") != pl.first("query").over("id")).to_series()
        if (row := first_true(is_second & known.is_not_null())) is not None:
            raise table.error(
                row, f"`{name}` {table.excerpt(name, row)} names two queries. Give each its own."
            )
    elif "tag" in run.columns and (run.text("tag") == TAG).all():
        notice(f"{labels} has no `query_id`, so {run.name} is taken to be from `search --queries {labels}`.")
        table, numbers = read_searches(pipeline, labels, encoding)
        known = pl.Series(numbers)
    else:
        raise InputError(
            f"{run.name} names queries by id, and {labels} has no `query_id` column. Add one, or give the "
            "run as a table with a `query` column."
        )
    firsts = np.flatnonzero((known.is_first_distinct() & known.is_not_null()).to_numpy())
    rows = run.filled_text("query_id").replace_strict(known.gather(firsts), firsts, default=-1).to_numpy()
    if not (kept := rows >= 0).any():
        raise run.error(
            0, f"the query id {run.excerpt('query_id', 0)} is not in {labels}, nor is any other. Use its ids."
        )
    run, named = run.filter(kept), table.take(rows[kept])
    context = [column for field in models.context for column in field.columns]
    for column in ("query", *(each for each in context if each in named.columns)):
        run = run.with_column(column, named.frame[column])
    return kept, run


def _documents(table: Table, ids: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's place in the ids, which gain those that only the run has."""
    places, named = KnownIds(ids).places(table).astype(np.int64), table.text("doc_id")
    if (row := first_true(unknown := places < 0)) is None:
        return places, ids
    example = f"{table.excerpt('doc_id', row)}. {rounding_advice(named[row])}".rstrip()
    if unknown.all():
        raise table.error(row, f"no document of this run is in the engine. Check its ids, such as {example}")
    notice(
        f"{unknown.sum():,} results name documents that the engine lacks; {table.place(row)} has {example}"
    )
    others = named.filter(unknown)
    places[unknown] = len(ids) + others.rank("dense").to_numpy() - 1
    return places, [*ids, *others.unique().sort()]
