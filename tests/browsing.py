"""What the console's tests share, besides fixtures."""

import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import shop
import uvicorn

from rankloom.server.app import create_app

sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = sync_api.expect
expect.set_options(timeout=30_000)


@contextmanager
def serving(folder, options=None, port=0):
    server = uvicorn.Server(uvicorn.Config(create_app(folder, options), log_level="error"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def titles(page, stage):
    return page.locator(f".column.{stage} .title")


def eventually(page, check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def answer_dialog(page, choice):
    page.get_by_role("dialog").get_by_role("button", name=choice, exact=True).click()


def rate_enough_for_a_filter(api):
    rated = [
        {"query": f"{colour} {kind}", "doc_id": doc["id"], "grade": 3 * (doc["tags"] == [colour, kind])}
        for kind in shop.KINDS
        for colour in shop.COLOURS
        for doc in shop.catalogue()
        if kind in doc["tags"] and doc["brand"] in shop.BRANDS[:2]
    ]
    api.post("/ratings", json=rated).raise_for_status()
