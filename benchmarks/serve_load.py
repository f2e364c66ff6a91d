"""Throughput and latency of `rankloom serve` on loopback. The clients share the machine with it.

    python benchmarks/serve_load.py ENGINE QUERIES [--seconds 20] [--workers 2]

ENGINE is copied and not changed. QUERIES is a table with a `query` column. Every third search is clicked.
"""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from rankloom.search.models import Models
from rankloom.stores.opening import open_store
from rankloom.tables import read_table

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from serving import Client, Server  # isort: skip

CLIENTS = 32
PACED_SECONDS = 0.64  # between one client's searches: 50 a second in all
WRITE_SECONDS = 0.2
# Short training, since it is the swap that is being measured.
QUICK_REFIT = "[towers]\nepochs = 1\n[ranker]\nfolds = 2\ntrees = 100\nmax_queries = 1000\n"


def measure(name, port, queries, work, clients=CLIENTS, pause=0.0, title=None):
    """Search, and with a `title` field write too, until `work` returns."""
    searches, writes, errors, added, is_over = [], [], [], [], threading.Event()

    def timed(client, times, path, body):
        started = time.perf_counter()
        status, answer = client("POST", path, body)
        times.append(time.perf_counter() - started)
        if status != 200:
            raise OSError(f"{status} from {path}: {answer}")
        return answer

    def search(client, number, turn):
        answer = timed(client, searches, "/search", {"query": random.choice(queries), "user_id": number})
        if turn % 3 == 0 and answer["hits"]:
            timed(
                client, [], "/events", {"search_id": answer["search_id"], "doc_id": answer["hits"][0]["id"]}
            )

    def write(client, number, turn):
        doc_id = f"{name}-{turn}".replace(" ", "-")
        timed(client, writes, "/documents", [{"id": doc_id, title: f"new {random.choice(queries)}"}])
        added.append(doc_id)

    def run(step, number, pause):
        with Client(port) as client:
            due = time.perf_counter() + random.random() * pause
            for turn in itertools.count():
                if is_over.wait(max(due + turn * pause - time.perf_counter(), 0)):
                    return
                try:
                    step(client, number, turn)
                except Exception as error:
                    errors.append(error)

    threads = [threading.Thread(target=run, args=(search, number, pause)) for number in range(clients)]
    threads += [threading.Thread(target=run, args=(write, 0, WRITE_SECONDS))] if title else []
    started = time.perf_counter()
    for thread in threads:
        thread.start()
    try:
        work()
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    seconds = time.perf_counter() - started
    with Client(port) as client:
        lost = sum(client("GET", f"/documents/{doc_id}")[0] != 200 for doc_id in added)
    p50, p99, worst = 1000 * np.quantile(searches, [0.5, 0.99, 1])
    print(f"| {name} | {len(searches) / seconds:.0f} | {p50:.1f} | {p99:.1f} | {worst:.0f} | {len(errors)} |")
    if writes:
        p50, p99 = 1000 * np.quantile(writes, [0.5, 0.99])
        print(f"    {len(writes)} writes in {seconds:.0f} s, {lost} lost; p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    for error in errors[:3]:
        print(f"    {error!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("queries")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--no-refit", action="store_true")
    options = parser.parse_args()
    queries = read_table(options.queries, ["query"]).text("query").drop_nulls().unique().sort().to_list()
    random.seed(0)

    def wait():
        time.sleep(options.seconds)

    with tempfile.TemporaryDirectory() as scratch:
        folder, config = shutil.copytree(options.engine, Path(scratch, "engine")), Path(scratch, "quick.toml")
        config.write_text(QUICK_REFIT)
        with closing(open_store(folder, Models.load)) as store:
            title = store.latest().models.schema.title

        def refit():
            command = [sys.executable, "-m", "rankloom", "refit", folder, options.queries, "--config", config]
            subprocess.run(command, check=True, capture_output=True)
            time.sleep(2)

        print("| Load | Searches a second | p50 ms | p99 ms | Slowest ms | Errors |", flush=True)
        with Server(folder, "--workers", options.workers) as server:
            measure("1 client", server.port, queries, wait, clients=1)
            measure("32 clients", server.port, queries, wait)
            measure("32 clients and writes", server.port, queries, wait, title=title)
            measure("paced and writes", server.port, queries, wait, pause=PACED_SECONDS, title=title)
            if not options.no_refit:
                measure(
                    "paced, writes and a refit", server.port, queries, refit, CLIENTS, PACED_SECONDS, title
                )


if __name__ == "__main__":
    main()
