"""Addresses, credentials and faults, against mock nodes. These need no OpenSearch."""

import json
import logging
import shutil
import socket
import subprocess
import threading
import traceback
from base64 import b64encode
from pathlib import Path

import pytest

import rankloom
from rankloom.stores.opensearch import connection as connection_module
from rankloom.stores.opensearch.address import Address, is_address
from rankloom.stores.opensearch.connection import ClusterError, Connection

WHOLE = {"timed_out": False, "_shards": {"total": 4, "successful": 4, "failed": 0}, "hits": {"hits": []}}


def connect(node, scheme="http"):
    return Connection(Address.parse(f"{scheme}://{node}/shop"))


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("https://a:9200,b:9201/shop", "https://a:9200,b:9201/shop"),
        (Path("http://a:9200/shop/"), "http://a:9200/shop"),
        ("HTTPS://a", "https://a:443/rankloom"),
        ("http://[::1]:9200/search/eu/shop", "http://[::1]:9200/search/eu/shop"),
    ],
)
def test_an_address_is_read_as_typed(text, meant):
    assert is_address(text) and str(Address.parse(text)) == meant


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter2@a:9200/shop",
        "me:hunter2@a",
        "a:9200/hunter2",
        "http://a:hunter2/shop",
        "http://a:99999/hunter2",
        "http://a:9200/shop?key=hunter2",
        "http://a:9200/hunter2*",
        "http://a:9200/_hunter2",
        "http://a:9200,/hunter2",
        "http://",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(text):
    with pytest.raises(rankloom.InputError, match="A cluster's address") as refusal:
        Address.parse(text)
    assert "hunter2" not in str(refusal.value)


def test_an_unreachable_cluster_is_named(closed_port):
    with pytest.raises(
        OSError, match=f"http://{closed_port}/shop cannot be reached .*refused.*Check the address"
    ):
        rankloom.Engine.open(f"http://{closed_port}/shop")


def test_another_listed_node_takes_over(closed_port, mock_node):
    connection = connect(f"{closed_port},{mock_node(lambda _: (200, {'up': True}))}")
    assert [connection.read("GET", "/") for _ in range(4)] == [{"up": True}] * 4


@pytest.mark.parametrize("answer", [b"<html>", [], {}, {"docs": 1}])
def test_a_server_that_is_not_opensearch_is_told_apart(mock_node, answer):
    with pytest.raises(ClusterError, match="does not answer as OpenSearch does"):
        rankloom.Engine.open(f"http://{mock_node(lambda _: (200, answer))}/shop")


def test_a_node_that_never_answers_is_an_error(mock_node, monkeypatch):
    monkeypatch.setenv("RANKLOOM_OPENSEARCH_TIMEOUT", "0.05")
    monkeypatch.setattr(connection_module, "_GRACE_SECONDS", 0)
    released = threading.Event()
    with pytest.raises(ClusterError, match=r"did not answer within 0\.05 s"):
        connect(mock_node(lambda _: (released.wait(), (200, {}))[1])).read("GET", "/")
    released.set()


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_credentials_are_sent_and_never_shown(mock_node, monkeypatch, caplog, status):
    monkeypatch.setenv("RANKLOOM_OPENSEARCH_USER", "me")
    monkeypatch.setenv("RANKLOOM_OPENSEARCH_PASSWORD", "hunter2密码")
    token, seen = b64encode("me:hunter2密码".encode()).decode(), []

    def echo(request):
        seen.append(request.headers["authorization"])
        return status, {"error": {"type": "no", "reason": f"{'x' * 460} {seen[-1]} is me:hunter2密码"}}

    with caplog.at_level(logging.INFO), pytest.raises(ClusterError) as refusal:
        connect(mock_node(echo)).read("GET", "/")
    shown = "".join(traceback.format_exception(refusal.value)) + caplog.text
    assert seen == [f"Basic {token}"] and token[:8] not in shown and "hunter2" not in shown
    assert ("RANKLOOM_OPENSEARCH_PASSWORD" in shown) == (status == 401)


@pytest.mark.parametrize(
    ("name", "value"),
    [("USER", "me"), ("TIMEOUT", "soon"), ("TIMEOUT", "0"), ("CA", "none"), ("CERT", "none")],
)
def test_a_bad_variable_is_named(closed_port, monkeypatch, name, value):
    monkeypatch.setenv(f"RANKLOOM_OPENSEARCH_{name}", value)
    with pytest.raises(rankloom.InputError, match=f"RANKLOOM_OPENSEARCH_{name}"):
        connect(closed_port, "https")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
def test_tls_trusts_only_a_named_authority(mock_node, monkeypatch, tmp_path):
    certificate, key = tmp_path / "node.pem", tmp_path / "node.key"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True)
    node = mock_node(lambda _: (200, {"up": True}), (certificate, key))
    with pytest.raises(ClusterError, match=r"TLS handshake.*RANKLOOM_OPENSEARCH_CA"):
        connect(node, "https").read("GET", "/")
    monkeypatch.setenv("RANKLOOM_OPENSEARCH_CA", str(certificate))
    assert connect(node, "https").read("GET", "/") == {"up": True}


def bulk_node(mock_node, status_of):
    """`status_of(item, times sent)`. Returns the connection, and the list of all items that it was sent."""
    sent = []

    def answer(request):
        items = []
        for item in request.body.decode().split():
            sent.append(item)
            status = status_of(item, sent.count(item))
            items.append(
                {"index": {"status": status} | ({"error": {"type": "full"}} if status > 299 else {})}
            )
        return 200, {"items": items}

    return connect(mock_node(answer)), sent


def test_only_rejected_items_are_sent_again(mock_node, brief_pauses):
    connection, sent = bulk_node(mock_node, lambda item, times: 429 if times <= int(item) else 201)
    assert connection.bulk("i", ["0\n", "2\n", "1\n"]) == [{"status": 201}] * 3
    assert sent == ["0", "2", "1", "2", "1", "2"]


@pytest.mark.parametrize(("status", "tries"), [(429, 6), (400, 1)])
def test_items_that_stay_rejected_are_reported(mock_node, brief_pauses, status, tries):
    connection, sent = bulk_node(mock_node, lambda item, _: 201 if item == "a" else status)
    with pytest.raises(ClusterError, match="rejected 2 of the items sent to i: full"):
        connection.bulk("i", ["a\n", "b\n", "c\n"])
    assert sent.count("b") == tries


def test_a_bulk_request_that_is_too_large_is_sent_in_parts(mock_node):
    def answer(request):
        items = [{"index": {"_id": item}} for item in request.body.decode().split()]
        return (413, b"") if len(request.body) > 10 else (200, {"items": items})

    connection, ids = connect(mock_node(answer)), [*map(str, range(12)), "123456789", "a"]
    assert connection.bulk("i", [f"{each}\n" for each in ids]) == [{"_id": each} for each in ids]
    with pytest.raises(ClusterError, match=r"too large.*http\.max_content_length"):
        connection.bulk("i", ["a\n", "1234567890\n"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"timed_out": True}, "ran out of time"),
        ({"_shards": {"total": 4, "successful": 3, "failed": 1}}, "1 of 4 shards failed"),
        ({"_shards": {"total": 4, "successful": 2, "failed": 0}}, "2 of 4 shards failed"),
    ],
)
def test_an_incomplete_answer_is_an_error_or_a_noted_fault(mock_node, change, message):
    connection, faults = connect(mock_node(lambda _: (200, {"responses": [WHOLE, WHOLE | change]}))), []
    with pytest.raises(ClusterError, match=message):
        connection.search("i", [{}, {}])
    assert len(connection.search("i", [{}, {}], faults)) == 2
    assert len(faults) == 1 and message in faults[0]


def test_a_newer_format_is_refused(mock_node):
    def answer(request):
        assert json.loads(request.body) == {"ids": ["live"]}
        return 200, {"docs": [{"found": True, "_source": {"format": 99}}]}

    with pytest.raises(rankloom.InputError, match="newer rankloom"):
        rankloom.Engine.open(f"http://{mock_node(answer)}/shop")
