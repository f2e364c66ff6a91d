"""Publish rate, latency and per-document costs on two OpenSearch nodes, and the sizing model built on them.

python benchmarks/search_build.py CACHE --documents 200000 --step data
python benchmarks/search_build.py CACHE --documents 200000 --step rankloom
python benchmarks/cluster_speed.py CACHE --documents 200000
"""

import argparse
import math
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from cluster_common import two_nodes

import rankloom
from rankloom.cluster.publish.publisher import DOCUMENTS_A_SHARD, publish_engine
from rankloom.engine.warm_up import warm_up
from rankloom.index.families.faiss_index import usual_clusters
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.stores.opening import open_store
from rankloom.stores.opensearch import dsl

SEARCHES = {
    "Keyword top 10": {"stage": "keyword"},
    "Embedding top 10": {"stage": "embedding"},
    "A whole search": {},
    "with a 1% filter": {"where": "(term brand:brand7)"},
    "with a 50% filter": {"where": "(range price :lt 50)"},
}


def timed(call, *arguments, **options):
    started = time.perf_counter()
    result = call(*arguments, **options)
    return 1000 * (time.perf_counter() - started), result


def spread(milliseconds):
    return " / ".join(f"{each:.1f}" for each in np.percentile(milliseconds, [50, 99]))


def report_latency(embedded, remote, texts, warming):
    for text in warming:  # The JVM compiles what it has run often.
        for options in SEARCHES.values():
            remote.search(text, **options)
    print("| Milliseconds, p50 / p99 | Embedded | Cluster | Same top 10 |")
    for name, options in SEARCHES.items():
        own, theirs = (
            [timed(engine.search, text, **options) for text in texts] for engine in (embedded, remote)
        )
        assert not any(hits.partial for _, hits in theirs)
        shared = [
            len({hit.id for hit in one} & {hit.id for hit in other}) / max(len(one), 1)
            for (_, one), (_, other) in zip(own, theirs, strict=True)
        ]
        cells = (spread([took for took, _ in each]) for each in (own, theirs))
        print(f"| {name} | {' | '.join(cells)} | {np.mean(shared):.1%} |", flush=True)


def scan_costs(store, texts):
    """The documents that a search compares with its query, and the nodes' microseconds for one."""
    pipeline = Pipeline.latest(store)
    shards = pipeline.snapshot.shards
    ivf = shards.mapping.ivf["main"]
    vectors = pipeline.prepare(pipeline.models.read_queries(texts, None)).records.embeddings["main"]

    def busy_microseconds():
        stats = shards.connection.read("GET", f"/{shards.index}/_stats/search")
        return 1000 * stats["_all"]["total"]["search"]["query_time_in_millis"]

    scanned = np.mean(
        [shards.count(dsl.probed(shards.mapping, "main", each, ivf.nprobe)) for each in vectors]
    )
    before = busy_microseconds()
    for vector in vectors:
        pipeline.snapshot.nearest("main", vector[None], 100)
    cost = (busy_microseconds() - before) / len(vectors) / scanned
    print(
        f"{ivf.nprobe} of {ivf.clusters} clusters probed: {scanned:,.0f} documents scanned, "
        f"{cost:.2f} microseconds each"
    )
    return scanned, cost


def stored_bytes(store):
    """Of one copy of the documents, and of the term statistics and models that each server holds."""
    published = store.latest().published
    stats = published.connection.read("GET", f"/{published.index}/_stats/store")
    held = {
        part: sum(seal.size for _, seal in files.values())
        for part, files in published.publication.parts.items()
    }
    print("A server holds", ", ".join(f"{size / 1e6:.1f} MB of {part}" for part, size in held.items()))
    return stats["_all"]["primaries"]["store"]["size_in_bytes"], held["statistics"]


def report_sizing(documents, index_bytes, statistics_bytes, scanned, microseconds, rate):
    print(f"{index_bytes / documents:,.0f} bytes a document; statistics {statistics_bytes / documents:.0f}")
    for size in 10**8, 10**9:
        clusters, share = usual_clusters(size), scanned / documents
        print(
            f"{size:,}: {size * index_bytes / documents / 1e9:,.0f} GB a copy, "
            f"{math.ceil(size / DOCUMENTS_A_SHARD)} shards, {clusters:,} clusters, "
            f"published in {size / rate / 3600:.1f} h"
        )
        for name, count in (
            ("64 probes", 64 * size / clusters),
            (f"{share:.0%} of the clusters", share * size),
        ):
            print(f"  {name}: {count:,.0f} documents scanned, {count * microseconds / 1e6:.2f} CPU seconds")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--documents", type=int, default=200_000)
    parser.add_argument("--queries", type=int, default=100)
    options = parser.parse_args()
    folder = options.cache / str(options.documents)
    texts = pl.read_parquet(folder / "data/queries.parquet")["query"].to_list()
    with two_nodes() as nodes, closing(open_store(folder / "rankloom", Models.load)) as local:
        took, published = timed(publish_engine, folder / "rankloom", f"{nodes}/speed", 2, 1, True)
        rate = 1000 * published.documents / took
        print(f"Published in {took / 1000:.0f} s: {rate:,.0f} documents a second", flush=True)
        took, store = timed(open_store, str(published.address), Models.load)
        print(f"Opened, with the download, in {took / 1000:.1f} s")
        with local.reading() as reader:
            warm_up(reader)
        embedded, remote = rankloom.Engine(local), rankloom.Engine(store)
        report_latency(embedded, remote, texts[: options.queries], texts[-options.queries // 2 :])
        costs = scan_costs(store, texts[:50])
        report_sizing(len(remote), *stored_bytes(store), *costs, rate)
        docs = pl.read_parquet(folder / "data/docs.parquet")
        took = [timed(remote.add, docs.slice(10 * turn, 10))[0] for turn in range(25)]
        print(f"Replacing 10 documents: {spread(took[5:])} ms")


if __name__ == "__main__":
    main()
