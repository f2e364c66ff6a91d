"""Time rankloom's searches beside its peers', on what search_build.py has cached.

    python benchmarks/search_speed.py CACHE --documents 1000000

The process is pinned to one core, except for the last table. The systems take turns in short rounds, and
each sees every query once. A peer's vector search gets the least effort that reaches rankloom's recall.
"""

# ruff: noqa: E402
import os

CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[:1])  # Before any library sizes its thread pool.
os.environ["LANCEDB_LOG"] = "error"  # It would warn of a coming change at every search.

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import bm25s
import faiss
import lancedb
import numpy as np
import polars as pl
import Stemmer
import tantivy
from ltr_common import Stopwatch, machine
from search_data import BRANDS

import rankloom
from rankloom.search.conditions import read_expression
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.store import FolderStore
from rankloom.text.ngrams import search_terms

K = 100
ROUNDS = 10
WARM_UP, WARM_UP_SECONDS = 500, 3  # other queries than the timed ones, so that mapped files are resident
RECALL_QUERIES = 40
# Each query has its own filter, so that no cache of filters helps: (ours, LanceDB's).
FILTERS = {
    "unfiltered": lambda at: (None, None),
    "1% filter": lambda at: (f"(term brand:brand{at % BRANDS})", f"brand = 'brand{at % BRANDS}'"),
    "50% filter": lambda at: (
        f"(range price :gte {at % 500 / 10} :lt {at % 500 / 10 + 50})",
        f"price >= {at % 500 / 10} AND price < {at % 500 / 10 + 50}",
    ),
}
OPENING = """
import sys, time, rankloom, polars
Engine, started = rankloom.Engine, time.perf_counter()
engine = Engine.open(sys.argv[1])
print(f"Opening: {1000 * (time.perf_counter() - started):.0f} ms.", end=" ")
for text in polars.read_parquet(sys.argv[2])["query"]:
    engine.search(text)
status = dict(line.split(":") for line in open("/proc/self/status"))
own, mapped = (int(status[name].split()[0]) / 1000 for name in ("RssAnon", "RssFile"))
print(f"Resident after 1,000 searches: {own:.0f} MB, and {mapped:.0f} MB of mapped files.")
"""
WRITER = """
import os, sys, time, rankloom, numpy, polars
os.sched_setaffinity(0, [int(sys.argv[3])])
engine = rankloom.Engine.open(sys.argv[1])
docs = polars.read_parquet(sys.argv[2], n_rows=50_000).iter_slices(10)
engine.add(next(docs))
print(flush=True)
times = []
while sum(times) < 20:
    started = time.perf_counter()
    engine.add(next(docs))
    times.append(time.perf_counter() - started)
p50, p99 = 1000 * numpy.percentile(times, [50, 99])
print(f"  add of 10  p50 {p50:7.2f} ms   p99 {p99:7.2f} ms   ({len(times)} calls)")
"""


def race(title, systems, count):
    """Print each system's latency, and how many times rankloom's it is."""
    times = {name: [] for name in systems}
    for search in systems.values():
        search(-1)
        until = time.perf_counter() + WARM_UP_SECONDS
        for at in takewhile(lambda _, until=until: time.perf_counter() < until, range(-WARM_UP, -1)):
            search(at)
    with Stopwatch() as watch:
        for batch in np.array_split(np.arange(count), ROUNDS):
            for name, search in systems.items():
                for at in batch.tolist():
                    started = time.perf_counter()
                    search(at)
                    times[name].append(1000 * (time.perf_counter() - started))
    print(f"\n{title} ({count} queries; other processes used {watch.others:.2f} cores)")
    for name, own in times.items():
        p50, p99 = np.percentile(own, [50, 99])
        ratio = p50 / np.median(times["rankloom"])
        print(f"  {name:<10} p50 {p50:7.2f} ms   p99 {p99:7.2f} ms   {ratio:5.2f}x")


class Bench:
    def __init__(self, folder, queries):
        self.folder, self.count = folder, queries
        self.texts = pl.read_parquet(folder / "data/queries.parquet")["query"].to_list()
        store = FolderStore(folder / "rankloom", Models.load)
        self.engine, self.pipeline = rankloom.Engine(store), Pipeline.latest(store)
        self.snapshot, self.models = self.pipeline.snapshot, self.pipeline.models
        self.index = self.snapshot.segments[0].indexes["main"]
        prepared = self.pipeline.prepare(self.models.read_queries(self.texts, None))
        self.vectors = prepared.records.embeddings["main"]
        self.table = lancedb.connect(folder / "lancedb").open_table("docs")

        def without_ranker(path):
            return replace(Models.load(path), ranker=None, past_searches=None, fused=("keyword", "main"))

        self.hybrid = rankloom.Engine(FolderStore(folder / "rankloom", without_ranker))

    def keyword(self):
        index = tantivy.Index.open(str(self.folder / "tantivy"))
        searcher, stemmer = index.searcher(), Stemmer.Stemmer("english")
        model = bm25s.BM25.load(self.folder / "bm25s", override_params={"backend": "numba"})

        def ours(at):
            terms, _ = search_terms(self.models.analyzer.analyze([self.texts[at]]).tokens).distinct()
            return self.snapshot.keyword(terms, self.snapshot.idf(terms.values, ())[0], K)[0].values

        def by_bm25s(at):
            words = stemmer.stemWords(list(dict.fromkeys(self.texts[at].split())))
            return model.retrieve([words], k=K, show_progress=False, n_threads=1)

        def by_tantivy(at):
            return searcher.search(index.parse_query(self.texts[at], ["text"]), K, count=False).hits

        systems = {"rankloom": ours, "Tantivy": by_tantivy, "bm25s": by_bm25s}
        race("Keyword top 100, from text", systems, 3 * self.count)
        shared = [np.isin(ours(at), by_bm25s(at).documents).mean() for at in range(RECALL_QUERIES)]
        print(
            f"  {np.mean(shared):.3f} of rankloom's hits are bm25s's too; equal scores account for the rest"
        )

    def recall(self, find, truth):
        return np.mean([np.isin(exact, find(at)).mean() for at, exact in enumerate(truth)])

    def truth_and_recall(self, filters):
        def find(at, exactly=False):
            where, view = filters(at)[0], self.snapshot
            view = view.narrowed(read_expression(where, self.models), {}) if where else view
            return view.nearest("main", self.vectors[at, None], K, exactly=exactly)[0].values

        truth = [find(at, True) for at in range(RECALL_QUERIES)]
        return truth, self.recall(find, truth)

    def nn(self):
        """Bare Faiss has the same quantiser, probes and re-scoring, and so the same recall."""
        flat = faiss.IndexFlatIP(self.vectors.shape[1])
        flat.add(self.index.vectors)
        lists = faiss.deserialize_index(self.index.ann.stored)
        faiss.extract_index_ivf(lists).nprobe = self.index.nprobe
        bare = faiss.IndexRefine(lists, flat)
        bare.k_factor = self.index.rescored
        systems = {
            "rankloom": lambda at: self.snapshot.nearest("main", self.vectors[at, None], K),
            "Faiss": lambda at: bare.search(self.vectors[at, None], K)[1],
        }
        truth, recall = self.truth_and_recall(FILTERS["unfiltered"])
        theirs = self.recall(systems["Faiss"], truth)
        race(f"nn top 100, recall {recall:.3f} and Faiss's {theirs:.3f}", systems, 3 * self.count)

    def lance_effort(self, filters):
        """The fewest partitions at which LanceDB's recall is within 0.005 of ours. Kept in the cache."""
        truth, recall = self.truth_and_recall(filters)

        def recall_at(nprobes):
            def find(at):
                query = self.table.search(self.vectors[at]).distance_type("dot").nprobes(nprobes).limit(K)
                query = query.where(where, prefilter=True) if (where := filters(at)[1]) else query
                return [
                    int(each[1:]) for each in query.select(["id", "_distance"]).to_arrow()["id"].to_pylist()
                ]

            return self.recall(find, truth)

        path = self.folder / "lancedb-efforts.json"
        known, key = json.loads(path.read_text()) if path.exists() else {}, f"{filters(0)[0]} {recall:.4f}"
        if key not in known:
            low, high = 0, round(len(self.snapshot) ** 0.5 / 2)
            wanted = min(recall, recall_at(high)) - 0.005  # Its codes may not reach ours at any effort.
            while high - low > max(1, high // 12):
                middle = (low + high) // 2
                low, high = (low, middle) if recall_at(middle) >= wanted else (middle, high)
            known[key] = high, recall_at(high)
            path.write_text(json.dumps(known))
        return recall, *known[key]

    def lance_hybrid(self, at, nprobes, k, columns, where=None):
        query = self.table.search(query_type="hybrid").vector(self.vectors[at]).text(self.texts[at])
        query = query.where(where, prefilter=True) if where else query
        return query.distance_type("dot").nprobes(nprobes).limit(k).select(columns).to_arrow()

    def hybrids(self):
        """LanceDB is given each query's vector. rankloom encodes the query within its time."""
        for name, filters in FILTERS.items():
            recall, nprobes, theirs = self.lance_effort(filters)
            systems = {
                "rankloom": lambda at, f=filters: self.hybrid.search(
                    self.texts[at], K, where=f(at)[0], fields=[]
                ),
                "LanceDB": lambda at, f=filters, n=nprobes: self.lance_hybrid(at, n, K, ["id"], f(at)[1]),
            }
            race(
                f"Hybrid top 100, {name}, recall {recall:.3f} and LanceDB's {theirs:.3f}", systems, self.count
            )

    def whole(self):
        _, nprobes, _ = self.lance_effort(FILTERS["unfiltered"])
        columns = ["id", "title", "description", "brand", "price"]
        systems = {
            "rankloom": lambda at: self.engine.search(self.texts[at], 10),
            "LanceDB": lambda at: self.lance_hybrid(at, nprobes, 10, columns),
        }
        race("A whole search, and LanceDB's hybrid top 10, with fields", systems, self.count)

    def threads(self):
        searches = {
            "whole search": lambda at: self.engine.search(self.texts[at], 10),
            "hybrid top 100": lambda at: self.hybrid.search(self.texts[at], K, fields=[]),
            "nn top 100": lambda at: self.snapshot.nearest("main", self.vectors[at, None], K),
        }

        def work(search, core, batch):
            os.sched_setaffinity(0, [core])
            faiss.omp_set_num_threads(1)
            for at in batch.tolist():
                search(at)

        print("\nSearches a second, with one thread and with two")
        for name, search in searches.items():
            seconds = {1: 0.0, 2: 0.0}
            with Stopwatch() as watch, ThreadPoolExecutor(2) as pool:
                for batch in np.array_split(np.arange(len(self.texts)), 5):
                    for threads in seconds:
                        started = time.perf_counter()
                        list(pool.map(work, [search] * threads, CORES, np.array_split(batch, threads)))
                        seconds[threads] += time.perf_counter() - started
            one, two = (len(self.texts) / each for each in seconds.values())
            print(f"  {name:<15}{one:7.0f}{two:7.0f}   {two / one:.2f}x   (others: {watch.others:.2f} cores)")

    def live(self):
        """Four readers share one core, each pausing 40 ms between searches. A writer has the other core."""

        def read(engine, writer, at):
            times = []
            while writer.poll() is None:
                started = time.perf_counter()
                engine.search(self.texts[(at + 4 * len(times)) % len(self.texts)], 10)
                times.append(1000 * (time.perf_counter() - started))
                time.sleep(0.04)
            return times

        with tempfile.TemporaryDirectory(dir=self.folder) as scratch, ThreadPoolExecutor(4) as pool:
            back_up(self.folder / "rankloom", copy := Path(scratch, "engine"))
            engine, docs = rankloom.Engine.open(copy), self.folder / "data/docs.parquet"
            command = [sys.executable, "-c", WRITER, copy, docs, str(CORES[-1])]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
                writer.stdout.readline()
                engine.search(self.texts[0])
                times = np.concatenate(list(pool.map(read, [engine] * 4, [writer] * 4, range(4))))
                print(
                    f"\nFour readers beside a writer, for 20 s\n{writer.stdout.read()}",
                    end="",
                )
        p50, p99 = np.percentile(times, [50, 99])
        print(f"  search     p50 {p50:7.2f} ms   p99 {p99:7.2f} ms   ({len(times)} calls)")

    def footprint(self):
        print(f"\n{'Build':<10}{'seconds':>9}{'CPU s':>8}{'peak MB':>9}{'disk MB':>9}")
        for name in "rankloom", "tantivy", "bm25s", "lancedb":
            seconds, cpu, peak, disk = json.loads((self.folder / f"{name}.json").read_text()).values()
            print(f"{name:<10}{seconds:9.0f}{cpu:8.0f}{peak / 1e6:9.0f}{disk / 1e6:9.0f}", flush=True)
        subprocess.run(
            [sys.executable, "-c", OPENING, self.folder / "rankloom", self.folder / "data/queries.parquet"]
        )


def main():
    parts = ["keyword", "nn", "hybrids", "whole", "threads", "footprint"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=150, help="for each row with LanceDB; at most 160")
    parser.add_argument("--only", nargs="+", choices=[*parts, "live"], default=parts)
    arguments = parser.parse_args()
    bench = Bench(arguments.cache / str(arguments.documents), arguments.queries)
    print(f"{machine()}; simulated documents; {bench.index.describe()}; {bench.index.rescored * K} re-scored")
    for part in arguments.only:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
