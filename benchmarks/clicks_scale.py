"""Peak memory and time to turn a long simulated click log into labels.

Pages of ten results have a session, a timestamp and a country. Half of the searches draw from a few frequent
queries and half from a long tail. Examination is 1 / position, and a tenth of the pages are shuffled.
Each file is written and then read by a process of its own, and removed.

    python benchmarks/clicks_scale.py [--rows 50000000] [--formats csv csv.gz parquet]
"""

import argparse
import gzip
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet

from rankloom.labels.reading import read_labels
from rankloom.settings import Settings

DOCUMENTS = 1_000_000
PAGES_AT_ONCE = 50_000


def simulate(rows):
    random, pages = np.random.default_rng(0), rows // 10
    for start in range(0, pages, PAGES_AT_ONCE):
        page = np.arange(start, min(start + PAGES_AT_ONCE, pages))
        is_frequent = random.random(len(page)) < 0.5
        query = np.where(
            is_frequent, random.zipf(1.2, len(page)) % 10_000, random.integers(pages, size=len(page))
        )
        ranks = np.tile(np.arange(10), (len(page), 1))
        is_shuffled = random.random(len(page)) < 0.1
        ranks[is_shuffled] = random.permuted(ranks[is_shuffled], axis=1)
        clicked = random.random(ranks.shape) < 0.6 / np.sqrt(ranks + 1) / np.arange(1, 11)
        heads = pl.DataFrame({"page": page, "query": query}).select(
            search_id=pl.format("search-{}", "page"),
            session_id=pl.format("session-{}", pl.col("page") // 3),
            query=pl.format("words for thing {}", "query"),
            timestamp=pl.from_epoch(1_700_000_000 + pl.col("page")).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
            country=random.choice(["GB", "FR", "CN"], len(page)),
        )
        yield heads[np.repeat(np.arange(len(page)), 10)].with_columns(
            doc_id=((query[:, None] * 7919 + ranks * 104_729) % DOCUMENTS).ravel(),
            position=np.tile(np.arange(1, 11), len(page)),
            clicked=clicked.ravel().astype(np.int8),
        )


def write(path, rows):
    if path.suffix == ".parquet":
        with pyarrow.parquet.ParquetWriter(path, next(simulate(10)).to_arrow().schema) as writer:
            for frame in simulate(rows):
                writer.write_table(frame.to_arrow())
        return
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        for number, frame in enumerate(simulate(rows)):
            file.write(frame.write_csv(include_header=number == 0).encode())


def read(path):
    ids = list(map(str, range(DOCUMENTS)))
    started = time.process_time()
    reading = read_labels(path, ids, Settings())
    labels, seconds = reading.labels, time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{path.name} ({path.stat().st_size / 1e9:.2f} GB): {reading.rows:,} rows, "
        f"{len(labels.searches):,} searches, {len(labels.grades):,} pairs, "
        f"{len(labels.hard_positives.values):,} hard positives\n"
        f"  peak {peak / 1e9:.2f} GB, {seconds:.0f} s CPU\n"
        f"  examination: {labels.history.tally.examination.chances.round(2).tolist()}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "csv.gz", "parquet"])
    options = parser.parse_args()
    for suffix in options.formats:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / f"log.{suffix}"
            for step, arguments in (write, (path, options.rows)), (read, (path,)):
                process = multiprocessing.get_context("spawn").Process(target=step, args=arguments)
                process.start()
                process.join()
                if process.exitcode:
                    sys.exit(f"Could not {step.__name__} {path.name}.")


if __name__ == "__main__":
    main()
