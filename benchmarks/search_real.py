"""A whole search beside LanceDB's hybrid search, on the real queries of `movies`, on one core.

    RANKLOOM_TEST_DATA=FOLDER python benchmarks/search_real.py ENGINE

ENGINE was fitted on `movies`. Both scan all its vectors at a byte an axis, and return ten hits with their
fields. LanceDB is given each query's vector. The last row is ENGINE after two writes, in three segments.
"""

# ruff: noqa: E402
import os

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Before any library sizes its thread pool.
os.environ["LANCEDB_LOG"] = "error"

import shutil
import sys
import tempfile
from pathlib import Path

import lancedb
import numpy as np
import polars as pl
import pyarrow as pa
from lancedb.index import FTS, IvfSq
from search_speed import race

import rankloom
from rankloom.search.models import Models
from rankloom.stores.folder.store import FolderStore


def main():
    data = Path(os.environ["RANKLOOM_TEST_DATA"], "movies")
    texts = (
        pl.read_csv(data / "test.csv.gz", infer_schema=False)["query"].unique(maintain_order=True).to_list()
    )
    store = FolderStore(Path(sys.argv[1]), Models.load)
    engine, commit = rankloom.Engine(store), store.latest()
    vectors, queries = commit.snapshot.segments[0].indexes["main"].vectors, engine.embed(texts)
    docs = pl.read_ndjson(data / "docs.jsonl.gz", infer_schema_length=None)
    words = [pl.col(name) for name, kind in docs.schema.items() if kind == pl.String]
    words += [pl.col(name).list.join(" ") for name, kind in docs.schema.items() if kind == pl.List(pl.String)]
    rows = docs.with_columns(text=pl.concat_str(words, separator=" ", ignore_nulls=True)).to_arrow()
    column = pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(vectors)), vectors.shape[1])
    with tempfile.TemporaryDirectory() as scratch:
        table = lancedb.connect(scratch).create_table("docs", rows.append_column("vector", column))
        table.create_index("text", config=FTS(stem=True, remove_stop_words=False))
        table.create_index("vector", config=IvfSq("dot", 1))

        def by_lancedb(at):
            query = table.search(query_type="hybrid").vector(queries[at]).text(texts[at])
            return query.distance_type("dot").limit(10).select(docs.columns).to_arrow()

        written = rankloom.Engine.open(shutil.copytree(sys.argv[1], Path(scratch, "engine")))
        for step in 7, 50:
            written.add(docs.gather_every(step))
        systems = {
            "rankloom": lambda at: engine.search(texts[at]),
            "LanceDB": by_lancedb,
            "written to": lambda at: written.search(texts[at]),
        }
        race("A whole search of movies, and LanceDB's hybrid top 10, with fields", systems, 500)


if __name__ == "__main__":
    main()
