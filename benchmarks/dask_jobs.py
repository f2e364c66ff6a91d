"""The Dask jobs on two worker processes of this machine. All data is simulated.

Training is timed from reading the files to the last tree, beside one process with two threads.

    python benchmarks/dask_jobs.py [--rows 720000] [--trees 50] [--documents 200000] [--queries 10000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from ltr_common import machine, simulate

import rankloom
from rankloom import cluster
from rankloom.cluster.dask.jobs import connect
from rankloom.ltr import LambdaMART

WORKERS, FILES = 2, 8


def write_parts(frame, folder):
    folder.mkdir()
    for at, part in enumerate(frame.iter_slices(-(-len(frame) // FILES))):
        part.write_parquet(folder / f"part-{at}.parquet")


def prepare(folder, options):
    for name, n_rows in ("rows", options.rows), ("warm", 2000):
        X, grades, qid = simulate(n_rows, seed=1)
        write_parts(pl.DataFrame(X).with_columns(qid=qid, grade=grades), folder / name)
    random = np.random.default_rng(0)
    words = pl.Series(random.integers(97, 123, (30_000, 6), np.uint8).view("S6").ravel().astype(str))

    def texts(length):
        chosen = np.minimum(random.zipf(1.2, options.documents * length), len(words)) - 1
        return words.gather(chosen).reshape((-1, length)).arr.join(" ")

    docs = pl.DataFrame({"title": texts(6), "description": texts(40)}).with_row_index("id")
    labels = docs[: options.queries].select(query=pl.col("title").str.slice(0, 27), doc_id="id")
    write_parts(docs, folder / "docs")
    write_parts(labels, folder / "labels")
    quick = {"towers": {"epochs": 1}, "ranker": {"kind": "none", "folds": 2}}
    rankloom.fit(docs[:2000], labels[:300], folder / "engine", config=quick).close()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def train_alone(folder, trees):
    def fit(name, n_estimators):
        rows = pl.read_parquet(folder / name)
        model = LambdaMART(n_estimators=n_estimators, max_leaves=31, n_jobs=WORKERS)
        return model.fit(rows.drop("grade"), rows["grade"])

    fit("warm", 2)
    model, seconds = timed(fit, "rows", trees)
    return model._forest.value, seconds, peak_megabytes()


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_jobs(client, folder, options):
    def peaks():
        return f"peak MB: worker {max(client.run(peak_megabytes).values()):,}, driver {peak_megabytes():,}"

    engine, docs = folder / "engine", folder / "docs"
    for number in range(WORKERS):
        cluster.embed(client, engine, folder / "labels", folder / f"warm{number}", queries=True)
    seconds = timed(cluster.embed, client, engine, docs, folder / "vectors")[1]
    print(f"embed: {options.documents / seconds:,.0f} documents a second; {peaks()}")
    seconds = timed(cluster.mine, client, engine, docs, folder / "labels", folder / "mined")[1]
    print(f"mine: {seconds:.0f} s for {options.queries:,} queries, embedding included; {peaks()}")

    client.restart()  # Forgets the peaks.
    cluster.train_ranker(client, LambdaMART(n_estimators=2), folder / "warm")
    model = LambdaMART(n_estimators=options.trees, max_leaves=31)
    seconds = timed(cluster.train_ranker, client, model, folder / "rows")[1]
    print(f"train, {WORKERS} workers: {seconds:.1f} s; {peaks()}")
    return model._forest.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("rows", 720_000), ("trees", 50), ("documents", 200_000), ("queries", 10_000):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        in_a_new_process(prepare, Path(scratch), options)
        leaves, seconds, peak = in_a_new_process(train_alone, Path(scratch), options.trees)
        print(f"train, one process: {seconds:.1f} s; peak MB: {peak:,}")
        with connect(None, WORKERS) as client:
            print("same trees:", np.array_equal(run_jobs(client, Path(scratch), options), leaves))


if __name__ == "__main__":
    main()
