"""Build rankloom's engine and each peer's index of one simulated catalogue, for search_speed.py.

    python benchmarks/search_build.py CACHE --documents 1000000

What CACHE already holds is kept. Each step runs in a process of its own, so its peak memory is its own.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from search_data import simulate

TIMED_QUERIES = 1000
LABELS = 64_000
# Towers this brief are poor, but a search costs the same however well they were trained.
SETTINGS = {
    "text": {"language": "english"},
    "towers": {"epochs": 2, "title_pairs": False, "temperature": 0.1},
    "ranker": {"max_queries": 1500, "trees": 300, "leaves": 31},
}


def build_data(folder, target, documents):
    catalogue, pairs = simulate(documents, LABELS + TIMED_QUERIES)
    target.mkdir()
    catalogue.write_parquet(target / "docs.parquet")
    pairs.head(LABELS).write_parquet(target / "labels.parquet")
    pairs.tail(TIMED_QUERIES).write_parquet(target / "queries.parquet")


def build_rankloom(folder, target, documents):
    import rankloom

    rankloom.fit(
        folder / "data/docs.parquet", folder / "data/labels.parquet", target, config=SETTINGS
    ).close()


def catalogue_with_text(folder):
    """The peers search one field, which holds what rankloom's BM25 reads: every word, the title's twice."""
    text = pl.concat_str("title", "title", "description", "brand", separator=" ")
    return pl.read_parquet(folder / "data/docs.parquet").with_columns(text=text)


def build_tantivy(folder, target, documents):
    import tantivy

    schema = tantivy.SchemaBuilder().add_text_field("text", tokenizer_name="en_stem", index_option="freq")
    target.mkdir()
    writer = tantivy.Index(schema.build(), str(target)).writer(heap_size=1 << 30, num_threads=1)
    for text in catalogue_with_text(folder)["text"]:
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    writer.wait_merging_threads()


def build_bm25s(folder, target, documents):
    import bm25s
    import Stemmer

    texts = catalogue_with_text(folder)["text"].to_list()
    model = bm25s.BM25(k1=1.2, b=0.75)
    tokens = bm25s.tokenize(texts, stopwords=None, stemmer=Stemmer.Stemmer("english"), show_progress=False)
    model.index(tokens, show_progress=False)
    model.save(target, show_progress=False)


def build_lancedb(folder, target, documents):
    import lancedb
    import pyarrow as pa
    from lancedb.index import FTS, Bitmap, BTree, IvfSq

    from rankloom.stores.folder.store import FolderStore
    from rankloom.stores.protocol import without_models

    vectors = (
        FolderStore(folder / "rankloom", without_models).latest().snapshot.segments[0].indexes["main"].vectors
    )
    column = pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(vectors)), vectors.shape[1])
    rows = catalogue_with_text(folder).to_arrow().append_column("vector", column)
    table = lancedb.connect(target).create_table("docs", rows)
    table.create_index(
        "vector", config=IvfSq("dot", round(documents**0.5 / 2), max_iterations=10, sample_rate=64)
    )
    table.create_index("text", config=FTS(stem=True, remove_stop_words=False))
    table.create_index("brand", config=Bitmap())
    table.create_index("price", config=BTree())


STEPS = {
    "data": build_data,
    "rankloom": build_rankloom,
    "tantivy": build_tantivy,
    "bm25s": build_bm25s,
    "lancedb": build_lancedb,
}


def run_step(step, folder, documents):
    target, started = folder / step, time.perf_counter()
    shutil.rmtree(target, ignore_errors=True)
    STEPS[step](folder, target, documents)
    figures = {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time(),
        "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        "disk_bytes": sum(path.stat().st_size for path in target.rglob("*") if path.is_file()),
    }
    (folder / f"{step}.json").write_text(json.dumps(figures))
    print(step, figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--step", choices=STEPS, help="build this one again, and no other")
    arguments = parser.parse_args()
    folder = arguments.cache / str(arguments.documents)
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.step:
        return run_step(arguments.step, folder, arguments.documents)
    for step in STEPS:
        if not (folder / f"{step}.json").exists():
            subprocess.run([sys.executable, *sys.argv, "--step", step], check=True)


if __name__ == "__main__":
    main()
