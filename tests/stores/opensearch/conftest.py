import json
import os
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from rankloom.stores.opensearch import connection


class Request(NamedTuple):
    method: str
    path: str
    body: bytes
    headers: dict

    def sent_to(self, port):
        """A real node's status and answer."""
        with closing(HTTPConnection("127.0.0.1", port)) as node:
            node.request(self.method, self.path, self.body, {"content-type": "application/json"})
            response = node.getresponse()
            return response.status, json.load(response)


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, answer = self.server.answer(Request(self.command, self.path, body, dict(self.headers)))
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-type", "text/html" if content is answer else "application/json")
            self.send_header("content-length", len(content))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_node():
    """Starts a server on loopback that gives each `Request` to `answer`, and returns its HOST:PORT."""
    servers = []

    def start(answer, certificate=None):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.answer = answer
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def brief_pauses(monkeypatch):
    monkeypatch.setattr(connection, "_WRITE_PAUSES", (0.001,) * 5)


@pytest.fixture(scope="module", autouse=True)
def own_environment(tmp_path_factory):
    pytest.importorskip("opensearchpy")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("RANKLOOM_OPENSEARCH_")]:
            patch.delenv(name)
        patch.setenv("RANKLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("RANKLOOM_OPENSEARCH_TIMEOUT", "120")  # A busy machine must not look like a fault.
        yield
