"""Embedding a catalogue or a table of queries on Dask, a batch of rows to a task."""

import threading
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.cluster.dask.jobs import Draft, drafting, run_tasks
from rankloom.cluster.dask.parquet_files import FileSlice, Location, find_batches
from rankloom.index.indexer import PRETRAINED, document_texts
from rankloom.records import Records, analyze_documents
from rankloom.search.models import Models
from rankloom.stores.folder.store import FolderStore
from rankloom.tables import Table
from rankloom.towers.inputs import Side

if TYPE_CHECKING:
    from distributed import Client

_loading = threading.Lock()


def embed(
    client: "Client",
    engine: Location,
    data: Location,
    output: Location,
    *,
    queries: bool = False,
    embedding: str | None = None,
) -> int:
    """Write the engine's vector for each row of the Parquet files `data` to the new folder `output`.

    Documents give the columns `id` and `embedding`. With `queries`, rows keep their columns and gain
    `embedding`. Returns the number of rows.
    """
    encoder, batches = Encoder.of(engine, embedding), find_batches(data)
    encoder.check(batches[0], queries)
    with drafting(Path(output)) as draft:
        tasks = [(encoder, batch, draft, Draft.RESULT, at) for at, batch in enumerate(batches)]
        run_tasks(client, "Embedding", _write_queries if queries else write_documents, tasks)
    return sum(map(len, batches))


@dataclass(frozen=True)
class Encoder:
    """One of an engine's embeddings, by name: each worker opens the models itself, once."""

    folder: Path
    version: str
    name: str

    @classmethod
    def of(cls, engine: Location, name: str | None) -> "Encoder":
        version, models = _open(Path(engine))
        if not models.embeddings:
            raise InputError(f"{engine} has no embedding. Fit it with labels, or with --pretrained.")
        if name is not None and name not in models.embeddings:
            raise InputError(f"{engine} has no embedding {name!r}. It has {', '.join(models.embeddings)}.")
        return cls(Path(engine).resolve(), version, name or models.embeddings[0])

    @property
    def models(self) -> Models:
        with _loading:
            return _models_at(self.folder, self.version)

    def read(self, batch: FileSlice, *required: str) -> Table:
        return batch.read(self.models.settings, required)

    def check(self, batch: FileSlice, queries: bool) -> None:
        """A missing field reads as empty, which must not pass unseen."""
        table = self.read(replace(batch, stop=batch.start + 1), "query" if queries else "id")
        if queries:
            return self.models.notice_missing_context(table)
        fields = [field for field in self.models.schema.fields if field.kind != "stored"]
        if missing := [name for field in fields for name in field.columns if name not in table.columns]:
            notice(f"{table.name} lacks the fields {', '.join(missing)}, which are read as empty.")

    def documents(self, table: Table) -> np.ndarray:
        models = self.models
        records = analyze_documents(table, models.schema, models.analyzer)
        if models.pretrained is not None:
            vectors = models.pretrained.encode(document_texts(table, models.schema), "document")
            records = records.with_embeddings({PRETRAINED: vectors})
        return self._vectors(records, "document")

    def queries(self, table: Table) -> np.ndarray:
        return self._vectors(
            self.models.read_queries(table.text("query").fill_null("").to_list(), table), "query"
        )

    def _vectors(self, records: Records, side: Side) -> np.ndarray:
        if self.name == PRETRAINED:
            return records.embeddings[PRETRAINED]
        return self.models.towers[self.name].encode(records, side)


def write_documents(encoder: Encoder, batch: FileSlice, draft: Draft, step: str, number: int) -> None:
    table = encoder.read(batch, "id")
    if (title := encoder.models.schema.title) not in table.columns:
        raise InputError(
            f"{table.name} has no `{title}` column, which the engine reads as the title. Add it."
        )
    draft.write(
        step, number, pl.DataFrame({"id": table.filled_text("id"), "embedding": encoder.documents(table)})
    )


def _write_queries(encoder: Encoder, batch: FileSlice, draft: Draft, step: str, number: int) -> None:
    table = encoder.read(batch, "query")
    if "embedding" in table.columns:
        raise InputError(f"{table.name} already has an `embedding` column. Rename or remove it.")
    draft.write(step, number, table.frame.with_columns(embedding=pl.Series(encoder.queries(table))))


def _open(folder: Path) -> tuple[str, Models]:
    with closing(FolderStore(folder, Models.load)) as store:
        commit = store.latest()
        return commit.manifest.models, commit.models


@lru_cache(maxsize=1)
def _models_at(folder: Path, version: str) -> Models:
    found, models = _open(folder)
    if found != version:
        raise InputError(
            f"{folder} got new models while this job ran, so its vectors would not agree. Run it again."
        )
    return models
