"""Time a whole results page on a simulated shop, on one core.

    python benchmarks/results_page.py CACHE

It fits an engine of each size into CACHE, unless it is there. The kinds of request take turns.
"""

# ruff: noqa: E402
import os

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Before any library sizes its thread pool.

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
from ltr_common import machine
from search_data import simulate

import rankloom

K = 24
QUERIES = 1_000
BROWSES = 40
FACETS = ["brand", "category", "price"]
VARIANTS = 4


def shop(documents):
    """`search_data`'s, with a path of two levels (10 and 80 values) and a model for each four documents."""
    catalogue, pairs = simulate(documents, QUERIES)
    paths = pl.Series([f"Floor {number // 8} > Aisle {number}" for number in range(80)])
    return catalogue.with_columns(
        category=paths.gather(np.random.default_rng(1).integers(len(paths), size=documents)),
        model=pl.Series([f"M{number // VARIANTS}" for number in range(documents)]),
    ), pairs["query"].to_list()


def opened(cache, documents):
    catalogue, queries = shop(documents)
    if not (folder := cache / f"page-{documents}.engine").exists():
        kinds = {"brand": "category", "category": "path", "model": "code"}
        rankloom.fit(catalogue, None, folder, config={"fields": kinds}).close()
    return rankloom.Engine.open(folder), queries


def compare(engine, texts, requests, clock):
    def timed(text, options):
        started = clock()
        engine.search(text, k=K, **options)
        return 1000 * (clock() - started)

    def peak_megabytes(options):
        tracemalloc.start()
        engine.search(texts[0], k=K, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    firsts = [timed(texts[0], options) for options in requests.values()]
    times = [[] for _ in requests]
    for part in np.array_split(texts, 10):
        for taken, options in zip(times, requests.values(), strict=True):
            taken += [timed(text, options) for text in part.tolist()]
    print("| Request | Median, ms | Against the first row | 95th percentile, ms | First, ms | Peak, MB |")
    print("|---|---|---|---|---|---|")
    for (name, options), taken, first in zip(requests.items(), times, firsts, strict=True):
        median, slow = np.percentile(taken, [50, 95])
        ratio, peak = median / np.median(times[0]), peak_megabytes(options)
        print(f"| {name} | {median:.2f} | {ratio:.2f} | {slow:.2f} | {first:.0f} | {peak:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--searched", type=int, default=100_000, help="documents")
    parser.add_argument("--browsed", type=int, default=1_000_000, help="documents")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    print(machine())

    engine, queries = opened(arguments.cache, arguments.searched)
    searches = {
        "plain": {},
        "close matching": {"matching": "close"},
        "three facets": {"facets": FACETS},
        "three facets and highlights": {"facets": FACETS, "highlight": ["title"]},
    }
    with engine:
        print(f"\nSearching {arguments.searched:,} documents\n")
        compare(engine, queries, searches, clock)

    engine, _ = opened(arguments.cache, arguments.browsed)
    page = {"facets": FACETS, "sort": ["price"]}
    browses = {
        "three facets, by price": page,
        "by brand and then price": page | {"sort": ["brand", "-price"]},
        "by title": page | {"sort": ["title"]},
        "grouped": page | {"group": "model"},
        "with two filters": page | {"filters": {"category": "Floor 3", "price": {"lt": 50}}},
    }
    with engine:
        print(f"\nBrowsing {arguments.browsed:,} documents\n")
        compare(engine, [""] * BROWSES, browses, clock)


if __name__ == "__main__":
    main()
