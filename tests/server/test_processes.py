"""`rankloom serve` itself: several workers, under load, through a refit, and killed."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.client import HTTPException
from pathlib import Path

import polars as pl
import pytest
import shop
from serving import Client, Server, wait_until

import rankloom
from rankloom.settings import load_settings
from rankloom.stores.folder.journal import JournalFile
from rankloom.training.refit import refit_engine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc"),
]


def run(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    command = [sys.executable, "-m", "rankloom", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def workers(server):
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(each) for each in children if b"spawn_main" in Path(f"/proc/{each}/cmdline").read_bytes()]


class Load:
    """32 clients, four of which write. Notes each thing that the server acknowledged, and each error."""

    def __init__(self, port):
        self.searches, self.clicks, self.errors = [], [], []
        self.documents = {}  # id -> whether it must exist; None while a request about it is unanswered
        self.is_killed = self.is_over = False
        self._threads = [threading.Thread(target=self._run, args=(port, number)) for number in range(32)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        for thread in self._threads:
            thread.join()

    def advance(self, searches, writes):
        goals = len(self.searches) + searches, len(self.documents) + writes
        wait_until(
            lambda: self.errors or (len(self.searches) >= goals[0] and len(self.documents) >= goals[1])
        )
        assert self.errors == []

    def _run(self, port, number):
        step = self._write if number < 4 else self._search
        with Client(port) as client:
            for turn in itertools.takewhile(lambda _: not self.is_over, range(2000)):
                try:
                    step(client, number, turn)
                except (OSError, HTTPException) as error:
                    self.errors += [] if self.is_killed else [error]
                    return
                except AssertionError as error:
                    self.errors.append(error)
                time.sleep(0.5)  # Leaves the refit a share of the processor.

    def _write(self, client, number, turn):
        doc_id, word = f"w{number}-{turn}", f"w{number}x{turn}"
        self.documents[doc_id] = None
        assert client("POST", "/documents", [{"id": doc_id, "title": word}]) == (200, {"added": 1})
        self.documents[doc_id] = True
        status, answer = client(
            "POST", "/search", {"query": word, "where": f"(term id:{doc_id})", "log": False}
        )
        assert status == 200 and [hit["id"] for hit in answer["hits"]] == [doc_id]
        if turn % 3 == 2:
            self.documents[doc_id] = None
            assert client("DELETE", f"/documents/{doc_id}") == (200, {"deleted": 1})
            self.documents[doc_id] = False

    def _search(self, client, number, turn):
        pair = shop.pairs()[(number * 37 + turn * 11) % 240]
        status, answer = client("POST", "/search", {"query": pair["query"], "user_id": number})
        assert status == 200 and answer["notices"] == [], answer
        self.searches.append(answer["search_id"])
        if pair["doc_id"] in [hit["id"] for hit in answer["hits"]]:
            event = {"search_id": answer["search_id"], "doc_id": pair["doc_id"]}
            assert client("POST", "/events", event) == (200, {"recorded": 1, "duplicates": 0})
            self.clicks.append(answer["search_id"])


def test_32_clients_writes_a_refit_and_a_kill_lose_nothing(folder):
    settings = load_settings({"towers": {"enabled": False}, "ranker": shop.QUICK["ranker"]})
    with Server(folder, "--workers", "2") as server, Load(server.port) as load, Client(server.port) as client:
        load.advance(searches=150, writes=10)
        assert client("POST", "/search", {"query": "couch", "log": False})[1]["hits"] == []
        refit_engine(folder, None, settings)
        assert client("POST", "/search", {"query": "couch", "log": False})[1]["hits"] != []
        load.advance(searches=60, writes=10)
        # Whichever worker answers, it counts the clicks of both.
        clicks = len(load.clicks)
        assert float(re.search(r"\nrankloom_clicks_total (\S+)", client("GET", "/metrics")[1])[1]) >= clicks
        assert "Traceback" not in server.output
        load.is_killed = True
        server.kill()
    assert load.errors == []

    with Server(folder, "--workers", "1", port=server.port) as server, Client(server.port) as client:
        certain = {doc_id: exists for doc_id, exists in load.documents.items() if exists is not None}
        assert {each: client("GET", f"/documents/{each}")[0] == 200 for each in certain} == certain
        # Its worker does not outlive a parent that is killed alone.
        server.process.kill()
        wait_until(lambda: not is_open(server.port))
    with closing(JournalFile(folder)) as journal:
        logged = pl.concat(journal.searches())
    assert set(load.searches) <= set(logged["search_id"])
    assert set(load.clicks) <= set(logged.filter(pl.col("clicks").list.len() > 0)["search_id"])


def test_a_worker_is_replaced_and_a_signal_lets_requests_finish(shop_engine, tmp_path):
    folder = shutil.copytree(shop_engine, tmp_path / "engine")
    where = "(and (term brand:acme) (nn main :radius 0.6))"
    with Server(folder, "--workers", "1") as server, rankloom.Engine.open(folder) as engine:
        os.kill(*workers(server), signal.SIGKILL)
        wait_until(lambda: "another takes its place" in server.output)

        with Client(server.port) as client:
            # One radius query gives the same hits from Python, the command line and HTTP.
            served = client("POST", "/search", {"query": "red couch", "k": 100, "where": where})[1]["hits"]
            printed = run("search", folder, "red couch", "-k", 100, "--where", where, "--json").stdout
            assert served == json.loads(printed)["hits"]
            assert served == engine.search("red couch", 100, where=where).to_dict()["hits"]
            assert {hit["id"] for hit in served} == set(engine.match(where, "red couch"))
            assert 0 < len(served) < 48

            # The refusal arrives although the client is still sending, and the connection stays usable.
            assert client("POST", "/search", {"query": " " * 5_000_000})[0] == 413
            taken = run("serve", folder, "--port", server.port)
            assert taken.returncode == 2 and "Cannot listen" in taken.stderr

        with socket.create_connection(("127.0.0.1", server.port)) as slow, slow.makefile("rb") as answer:
            body = b'[{"id": "last", "title": "Last"}]'
            head = f"POST /documents HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            slow.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in answer.readline()
            server.process.terminate()
            wait_until(lambda: not is_open(server.port))
            slow.sendall(body)
            assert answer.read().endswith(b'{"added":1}')
        assert server.process.wait(120) == 0 and "Traceback" not in server.output
        assert engine.get("last") is not None


def test_a_folder_that_is_no_engine_is_a_plain_error(tmp_path):
    result = run("serve", tmp_path, "--port", 0, "--workers", 1)
    assert result.returncode == 2 and result.stderr.startswith(f"Error: {tmp_path} is not an engine")
