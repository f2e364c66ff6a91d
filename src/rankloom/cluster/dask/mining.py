"""Offline hard negatives on Dask, by exact search.

Each step leaves files for the next, so a task holds one batch of documents at a time and can be repeated.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.cluster.dask.embedding import Encoder, write_documents
from rankloom.cluster.dask.jobs import Draft, drafting, run_tasks
from rankloom.cluster.dask.parquet_files import FileSlice, Location, find_batches
from rankloom.index.vectors import VectorIndex
from rankloom.labels.reading import read_grades, shape_of
from rankloom.labels.searches import search_columns, search_keys
from rankloom.tables import Table
from rankloom.training.mining import fit_window, pick_negatives

if TYPE_CHECKING:
    from distributed import Client

_DEEPEST_RANK = 10_000
_RANKED_PER_TASK = 1 << 20  # searches times the window's last rank
_DOCUMENTS, _LABELS, _SEARCHES = "documents", "labels", "searches"


def mine(
    client: "Client",
    engine: Location,
    docs: Location,
    labels: Location,
    output: Location,
    *,
    window: tuple[int, int] = (101, 500),
    embedding: str | None = None,
    seed: int = 0,
) -> int:
    """For each search in `labels`, write a few of the `docs` that the engine ranks within `window`.

    None is one of that search's positives. The new folder `output` gets the columns `query`, the context,
    `doc_id`, `grade` (0), `rank` and `score` (the cosine). Returns the number of rows.
    """
    if not 1 <= window[0] <= window[1] <= _DEEPEST_RANK:
        raise InputError(
            f"The window {window[0]}-{window[1]} cannot be used. Give two ranks from 1 to {_DEEPEST_RANK:,}, "
            "the better one first."
        )
    encoder, catalogue, labelled = Encoder.of(engine, embedding), find_batches(docs), find_batches(labels)
    encoder.check(catalogue[0], queries=False)
    encoder.check(labelled[0], queries=True)
    window = fit_window(window, sum(map(len, catalogue)))
    with drafting(Path(output)) as draft:
        job = _Mining(encoder, draft, len(catalogue), len(labelled), window, seed)
        batches = list(enumerate(labelled))
        run_tasks(client, "Reading the labels", job.list_positives, batches)
        tasks = [(encoder, batch, draft, _DOCUMENTS, at) for at, batch in enumerate(catalogue)]
        run_tasks(client, "Embedding documents", write_documents, tasks)
        counts, named, unknown = np.array(
            run_tasks(client, "Embedding queries", job.gather_searches, batches)
        ).T
        if unknown.sum() == named.sum():
            raise InputError(
                f"No positive label in {labels} names an id in {docs}, so positives could be mined as "
                "negatives. Check that there are some, and that both spell ids alike."
            )
        if unknown.any():
            notice(f"{unknown.sum():,} of {named.sum():,} positives name a document that is not in {docs}.")
        size, filled = _RANKED_PER_TASK // window[1], np.flatnonzero(counts).tolist()
        blocks = [(filled, start, size) for start in range(0, counts.sum(), size)]
        return sum(run_tasks(client, "Mining", job.mine_block, [(at, *own) for at, own in enumerate(blocks)]))


@dataclass(frozen=True)
class _Mining:
    """A document is known by its place in the catalogue, and a search by a hash of its columns."""

    encoder: Encoder
    draft: Draft
    document_batches: int
    label_batches: int
    window: tuple[int, int]
    seed: int

    def list_positives(self, number: int, batch: FileSlice) -> None:
        """A row for each search and positive of the batch. A search without any has a null `doc_id`."""
        table, _, keys = self._read_labels(batch)
        named = table.text("doc_id").set(pl.Series(~_is_positive(table)), None)
        rows = pl.DataFrame({"search": keys, "doc_id": named}).unique().with_columns(batch=number)
        self.draft.write(_LABELS, number, rows)

    def gather_searches(self, number: int, batch: FileSlice) -> tuple[int, int, int]:
        """The searches that first appear in this batch, each with its positives from every batch.

        Returns how many searches, how many positives, and how many of those are not in the catalogue.
        """
        table, columns, keys = self._read_labels(batch)
        everywhere = self.draft.scan(_LABELS, range(self.label_batches))
        rows = everywhere.filter(pl.col("search").is_in(keys.implode())).collect(engine="streaming")
        rows = rows.filter(pl.min("batch").over("search") == number)
        is_new = (keys.is_first_distinct() & keys.is_in(rows["search"].implode())).to_numpy()
        if not is_new.any():
            return 0, 0, 0
        named = rows.select("search", "doc_id").drop_nulls().unique()
        known = named.join(self._documents_where(pl.col("id").is_in(named["doc_id"].implode())), "doc_id")
        positives = (
            keys.filter(is_new)
            .to_frame("search")
            .join(known.group_by("search").agg("doc"), "search", "left", maintain_order="left")
        )
        searches = table.select(columns).filter(is_new)
        frame = pl.DataFrame(
            {
                "key": search_keys(searches, columns),
                "search": searches.frame.to_struct(),
                "vector": self.encoder.queries(searches),
                "positives": positives["doc"].fill_null([]),
            }
        )
        self.draft.write(_SEARCHES, number, frame)
        return len(frame), len(named), len(named) - known.n_unique(["search", "doc_id"])

    def mine_block(self, number: int, batches: list[int], start: int, size: int) -> int:
        """`size` searches from `start` on, in the sorted order that a fit gives them."""
        parts = [self.draft.scan(_SEARCHES, [batch]) for batch in batches]
        keys = pl.concat(part.select("key") for part in parts).sort("key").slice(start, size).collect()["key"]
        within = pl.col("key").is_between(pl.lit(keys[0]), pl.lit(keys[-1]))
        searches = pl.concat([part.filter(within).collect() for part in parts], how="vertical_relaxed").sort(
            "key"
        )
        ranked, scores = self._nearest(searches["vector"].to_numpy(writable=True))
        in_window = ranked.positions >= self.window[0] - 1
        found, scores = ranked.keep(in_window), scores[in_window]
        positives = searches["positives"]
        known = Ragged.from_lengths(
            positives.explode().drop_nulls().cast(pl.Int64).to_numpy(writable=True),
            positives.list.len().to_numpy(),
        )
        # Each search gets the draw that `mine_negatives` gives it, however the searches are divided.
        random = np.random.Generator(np.random.PCG64(self.seed).advance(start))
        picked = pick_negatives(found, known, random.random(len(searches)))
        docs = pl.DataFrame({"doc": found.values[picked]})
        ids = self._documents_where(pl.col("doc").is_in(docs["doc"].implode()))
        mined = (
            searches["search"]
            .gather(found.owners[picked])
            .struct.unnest()
            .with_columns(
                docs.join(ids, "doc", "left", maintain_order="left")["doc_id"],
                grade=0,
                rank=found.positions[picked] + self.window[0],
                score=scores[picked],
            )
        )
        self.draft.write(Draft.RESULT, number, mined)
        return len(mined)

    def _nearest(self, queries: np.ndarray) -> tuple[Ragged, np.ndarray]:
        """Each query's best documents and their cosines. In a tie the earlier document comes first."""
        best, scores = Ragged.from_lengths(np.zeros(0, np.int64), [0] * len(queries)), np.zeros(0, np.float32)
        for first, vectors in self._vector_batches():
            found, cosines = VectorIndex(vectors).scan(queries, self.window[1])
            scores = Ragged.side_by_side([best.holding(scores), found.holding(cosines)]).values
            both = Ragged.side_by_side([best, found.holding(found.values + first)])
            kept = both.best(scores, self.window[1])
            best, scores = kept.holding(both.values[kept.values]), scores[kept.values]
        return best, scores

    def _vector_batches(self) -> Iterator[tuple[int, np.ndarray]]:
        first = 0
        for number in range(self.document_batches):
            column = self.draft.scan(_DOCUMENTS, [number]).select("embedding").collect()["embedding"]
            yield first, column.to_numpy(writable=True)
            first += len(column)

    def _documents_where(self, wanted: pl.Expr) -> pl.DataFrame:
        """`doc` and `doc_id`."""
        ids = self.draft.scan(_DOCUMENTS, range(self.document_batches)).select("id").with_row_index("doc")
        ids = ids.cast({"doc": pl.Int64}).filter(wanted).rename({"id": "doc_id"})
        return ids.collect(engine="streaming")

    def _read_labels(self, batch: FileSlice) -> tuple[Table, list[str], pl.Series]:
        """The rows that have a query, the columns that make a search, and each row's search."""
        table = self.encoder.read(batch, "query", "doc_id")
        table = table.filter(table.text("query").is_not_null().to_numpy())
        columns = search_columns(self.encoder.models.context, table.columns)
        return table, columns, search_keys(table, columns).hash()


def _is_positive(table: Table) -> np.ndarray:
    shape = shape_of(table)
    if shape == "pairs":
        return np.ones(len(table), bool)
    return table.flags("clicked") if shape == "click log" else read_grades(table) > 0
