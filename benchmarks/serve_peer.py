"""`rankloom serve` beside Meilisearch, over HTTP on loopback, on the real queries of `movies`.

    RANKLOOM_TEST_DATA=FOLDER python benchmarks/serve_peer.py ENGINE --meilisearch PROGRAM

ENGINE was fitted on `movies`, and is copied. Each search asks for ten hits with their fields, three facets
and a highlighted title. rankloom logs it. The servers take turns, and the one client process shares their
cores.
"""

import argparse
import gzip
import json
import os
import re
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
from close_matching import ndcg

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from serving import Client, Server  # isort: skip

FACETS = ["genres", "director", "year"]
ROUNDS = 4
_LENGTH = re.compile(rb"content-length: (\d+)", re.I)


@contextmanager
def meilisearch(program, folder, docs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--no-analytics", "--http-addr", f"127.0.0.1:{port}", "--log-level", "ERROR"]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            for _ in range(100):
                with suppress(OSError), Client(port) as client:
                    client("GET", "/health")
                    break
                time.sleep(0.1)
            posted(port, "PATCH", "/indexes/movies/settings", {"filterableAttributes": FACETS})
            task = posted(port, "POST", "/indexes/movies/documents?primaryKey=id", docs)["taskUid"]
            while (status := posted(port, "GET", f"/tasks/{task}", {})["status"]) != "succeeded":
                assert status != "failed"
                time.sleep(0.5)
            yield port, process.pid
        finally:
            process.terminate()


def encoded(method, path, body):
    content = json.dumps(body).encode()
    head = f"{method} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


def body_of(received):
    """None until it is whole."""
    head, _, body = received.partition(b"\r\n\r\n")
    if not (length := _LENGTH.search(head)) or len(body) < int(length[1]):
        return None
    assert head.startswith(b"HTTP/1.1 20"), received[:500]
    return body


def posted(port, *request):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(encoded(*request))
        received = b""
        while (body := body_of(received := received + connection.recv(1 << 16))) is None:
            pass
    return json.loads(body)


def latencies(port, requests, clients):
    """Each client sends its next request once it has its answer."""
    waiting, times = list(reversed(requests)), []
    with selectors.DefaultSelector() as selector:

        def send(connection):
            selector.register(connection, selectors.EVENT_READ, [time.perf_counter(), b""])
            connection.sendall(waiting.pop())

        for _ in range(clients):
            send(socket.create_connection(("127.0.0.1", port)))
        while selector.get_map():
            for key, _ in selector.select():
                key.data[1] += key.fileobj.recv(1 << 18)
                if body_of(key.data[1]) is not None:
                    times.append(1000 * (time.perf_counter() - key.data[0]))
                    selector.unregister(key.fileobj)
                    send(key.fileobj) if waiting else key.fileobj.close()
    return times


def quality(name, port, data):
    """Of a plain search, with each server's default ranking."""
    path, key = ("/search", "query") if name == "rankloom" else ("/indexes/movies/search", "q")
    labels = pl.read_csv(data / "test.csv.gz", infer_schema=False).cast({"grade": pl.Float64})
    return np.mean(
        [
            ndcg(
                [str(hit["id"]) for hit in posted(port, "POST", path, {key: query})["hits"]],
                dict(judged.select("doc_id", "grade").rows()),
            )
            for (query,), judged in labels.filter(pl.col("grade") > 0).group_by("query")
        ]
    )


def megabytes(pid):
    """Of a process and its children, with shared pages counted once."""
    own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) / 1000
    return own + sum(map(megabytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("--meilisearch", default="meilisearch")
    options, data = parser.parse_args(), Path(os.environ["RANKLOOM_TEST_DATA"], "movies")
    docs = list(map(json.loads, gzip.decompress((data / "docs.jsonl.gz").read_bytes()).splitlines()))
    texts = pl.read_csv(data / "test.csv.gz", infer_schema=False)["query"].unique(maintain_order=True)
    ours = {"facets": FACETS, "highlight": ["title"], "k": 10}
    theirs = {"facets": FACETS, "attributesToHighlight": ["title"], "limit": 10}
    with (
        tempfile.TemporaryDirectory() as scratch,
        meilisearch(options.meilisearch, scratch, docs) as (port, pid),
        Server(shutil.copytree(options.engine, Path(scratch, "engine")), "--workers", "2") as server,
    ):
        systems = {
            "rankloom": (server.port, [encoded("POST", "/search", ours | {"query": each}) for each in texts]),
            "Meilisearch": (
                port,
                [encoded("POST", "/indexes/movies/search", theirs | {"q": each}) for each in texts],
            ),
        }
        print(subprocess.check_output([options.meilisearch, "--version"], text=True).strip())
        print("| Clients | Server | p50 ms | p99 ms | Searches a second |")
        for own in systems.values():
            latencies(*own, 32)
        for clients in 1, 32:
            times, seconds = {name: [] for name in systems}, dict.fromkeys(systems, 0.0)
            for turn in range(ROUNDS):
                for name, (own_port, requests) in systems.items():
                    started = time.perf_counter()
                    times[name] += latencies(own_port, requests[turn::ROUNDS], clients)
                    seconds[name] += time.perf_counter() - started
            for name, own in times.items():
                p50, p99 = np.percentile(own, [50, 99])
                print(f"| {clients} | {name} | {p50:.2f} | {p99:.2f} | {len(own) / seconds[name]:.0f} |")
        for name, (own_port, _) in systems.items():
            print(f"nDCG@10 of {name}: {quality(name, own_port, data):.3f}")
        print(f"Memory: rankloom {megabytes(server.process.pid):.0f} MB, Meilisearch {megabytes(pid):.0f} MB")


if __name__ == "__main__":
    main()
