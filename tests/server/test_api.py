"""The routes, and what they say to bad input."""

import asyncio
import json
import shutil
import threading

import httpx
import pytest
import shop
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

import rankloom
from rankloom import InputError
from rankloom.server import guard
from rankloom.server.app import create_app
from rankloom.server.options import ADMIN_KEY, PUBLIC_KEY, Keys, keys_for

KEYS = Keys(public="p" * 16, admin="a" * 16)


@pytest.fixture(scope="module")
def shared(keyword_engine, tmp_path_factory):
    folder = shutil.copytree(keyword_engine, tmp_path_factory.mktemp("api") / "engine")
    with TestClient(create_app(folder), base_url="http://127.0.0.1:8000") as client:
        yield client


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_a_search_answers_as_python_does(client, folder):
    asked = {"k": 3, "where": "(term brand:acme)", "offset": 1, "fields": ["price"], "explain": True}
    answer = client.post("/search", json={"query": "red sofa", **asked}).json()
    with rankloom.Engine.open(folder) as engine:
        expected = engine.search("red sofa", **asked).to_dict()
    assert len(answer["hits"]) == 3
    assert answer == json.loads(json.dumps(expected | {"search_id": answer["search_id"]}))


@pytest.mark.parametrize("doc_id", ["n1", "007", "a/b c?#%", "红色"])
def test_documents_come_and_go(shared, doc_id):
    path = "/documents/" + "".join(f"%{byte:02x}" for byte in doc_id.encode())

    def found():
        return [hit["id"] for hit in shared.post("/search", json={"query": "zeppelin"}).json()["hits"]]

    assert shared.post("/documents", json=[{"id": doc_id, "title": "Zeppelin"}]).json() == {"added": 1}
    assert found() == [doc_id]
    assert shared.get(path).json() == {"id": doc_id, "fields": {"title": "Zeppelin"}}
    assert [shared.delete(path).json() for _ in range(2)] == [{"deleted": 1}, {"deleted": 0}]
    assert (found(), shared.get(path).status_code) == ([], 404)


def test_an_engine_without_documents_is_served(serve, folder):
    with rankloom.Engine.open(folder) as engine:
        engine.delete([doc["id"] for doc in shop.catalogue()])
    assert serve(folder).post("/search", json={"query": "sofa"}).json()["hits"] == []


def test_a_string_is_not_taken_for_the_path_of_a_table(client, tmp_path):
    (tmp_path / "private.csv").write_text("id,title\n1,secret\n")
    assert client.post("/documents", json=str(tmp_path / "private.csv")).status_code == 400
    assert client.get("/health").json()["documents"] == 240


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/search", b'{"query": "sofa"', 400, "not valid JSON"),
        ("/search", b"query=sofa", 400, "not valid JSON"),
        ("/search", '{"query": "沙发"}'.encode("gbk"), 400, "UTF-8"),
        ("/search", b'{"query": "\\ud800"}', 400, "not valid JSON"),
        ("/search", b'{"query": "a", "context": {"x": NaN}}', 400, "not valid JSON"),
        pytest.param("/search", b"[" * 100_000, 400, "recursion limit", id="nested"),
        pytest.param("/search", b" " * (guard.MOST_BYTES + 1), 413, "limit is 1 MB", id="large"),
        pytest.param("/documents", b" " * (guard.MOST_DOCUMENT_BYTES + 1), 413, "16 MB", id="larger"),
        ("/search", b"", 422, "body is missing"),
        ("/search", b"[]", 422, "In the body"),
        ("/search", b"{}", 422, "`query` is missing"),
        ("/search", b'{"query": 5}', 422, "`query`"),
        ("/search", b'{"query": "a", "k": true}', 422, "`k`"),
        ("/search", b'{"query": "a", "k": 0}', 400, "k is 0"),
        ("/search", b'{"query": "a", "filter": "(term brand:acme)"}', 422, "no key `filter`"),
        ("/search", b'{"query": "a", "where": "(term colour:red)"}', 400, "colour"),
        ("/search", b'{"query": "a", "context": {"x": 1e999}}', 422, "`context`"),
        ("/search", b'{"query": "a", "user_id": [1]}', 422, "`user_id`"),
        ("/events", b'{"search_id": "nope", "doc_id": "1"}', 404, "search_id 'nope' is unknown"),
        ("/events", b'{"search_id": "nope"}', 422, "`doc_id` of item 1 is missing"),
        ("/events", b'{"search_id": "s", "doc_id": "1", "event": "view"}', 422, "click, cart or purchase"),
        ("/events", b'{"search_id": "s", "doc_id": "1", "clicked": false}', 422, "clicks only"),
        pytest.param("/events", b"[" + b"{}," * 1000 + b"{}]", 422, "at most 1000", id="many"),
        ("/documents", b'[{"id": "x", "title": "a"}, {"title": "b"}]', 400, "row 2"),
        ("/documents", b'[{"id": "x", "price": "cheap"}]', 400, "`price`"),
        ("/documents", b"[1]", 400, "expected an object"),
        ("/experiments", b'{"share": 2}', 400, "share is 2"),
        ("/experiments", b'{"engine": "no/such/folder"}', 400, "does not exist"),
        ("/experiments", b'{"index": {"nprobe": 4}}', 400, "no embedding"),
        ("/experiments/promote", b"", 400, "No experiment is running"),
        ("/experiments/rollback", b"", 400, "no promotion to undo"),
    ],
)
def test_bad_input_is_refused_with_its_cause(shared, path, body, status, cause):
    response = shared.post(path, content=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert shared.get("/health").json()["documents"] == 240


def test_a_body_of_unstated_length_is_limited_too(shared):
    assert shared.post("/search", content=iter([b" " * guard.MOST_BYTES, b"{}"])).status_code == 413


def test_json_is_read_whatever_type_it_claims(shared):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    assert shared.post("/search", content=b'\xef\xbb\xbf{"query": "sofa"}', headers=headers).json()["hits"]


@pytest.mark.slow
def test_no_json_causes_a_server_error(client):
    keys = st.sampled_from(["id", "title", "price", "added", "tags", "lat", "grade", "context", "", "a b"])
    values = st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=6,
    )
    names = st.sampled_from(["query", "k", "where", "context", "offset", "fields", "user_id"])

    @given(names, keys, values)
    def check(name, key, value):
        for path, body in [
            ("/search", {"query": "sofa", name: value}),
            ("/search", {"query": "sofa", "context": {key: value}}),
            ("/events", {"search_id": value, "doc_id": value}),
            ("/documents", [{"id": "n1", key: value}]),
        ]:
            assert client.post(path, json=body).status_code < 500

    check()
    assert client.get("/logs").status_code == 200


def test_light_searches_count_as_waiting_and_let_the_loop_run_between_them(shared, monkeypatch):
    service, steps = shared.app.state.service, []

    def search(*arguments):
        steps.append("search")
        asyncio.get_running_loop().call_soon(steps.append, "other work")
        return type(service).search(service, *arguments)

    async def statuses():
        transport = httpx.ASGITransport(shared.app)
        async with httpx.AsyncClient(transport=transport, base_url=str(shared.base_url)) as client:
            asked = [client.post("/search", json={"query": "sofa"}) for _ in range(5)]
            return sorted(each.status_code for each in await asyncio.gather(*asked))

    monkeypatch.setattr(guard, "MOST_IN_FLIGHT", 3)
    monkeypatch.setattr(service, "search", search, raising=False)
    assert asyncio.run(statuses()) == [200, 200, 200, 429, 429]
    assert steps == ["search", "other work"] * 3


@pytest.mark.parametrize(
    ("body", "is_light"),
    [
        ({"facets": ["brand"], "highlight": ["title"], "k": 50, "offset": 50}, True),
        ({"k": 50, "offset": 51}, False),
        ({"explain": True}, False),
        ({"filters": {"brand": ["acme"] * 200}}, False),
    ],
)
def test_only_a_light_search_makes_other_requests_wait(shared, monkeypatch, body, is_light):
    service, threads = shared.app.state.service, []

    def search(*arguments):
        threads.append(threading.current_thread())
        return type(service).search(service, *arguments)

    monkeypatch.setattr(service, "search", search, raising=False)
    assert shared.post("/search", json={"query": "sofa", **body}).status_code == 200
    assert (threads == [shared.portal.call(threading.current_thread)]) == is_light


def test_too_many_waiting_requests_are_turned_away(shared, monkeypatch):
    monkeypatch.setattr(guard, "MOST_IN_FLIGHT", 0)
    response = shared.post("/search", json={"query": "sofa"})
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),  # through a tunnel
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "shop.example:8000"}, 403),
        ({"Host": "127.0.0.1.shop.example"}, 403),
        ({"Host": "shop.example@localhost"}, 403),
        ({"Host": "localhost/.shop.example"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_keys_only_local_pages_are_answered(shared, headers, status):
    response = shared.post("/search", json={"query": "sofa"}, headers=headers)
    assert response.status_code == shared.get("/health", headers=headers).status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_every_route_needs_its_key(serve, folder):
    client, keyless = serve(folder, keys=KEYS), {"/health", "/instantsearch-client.js"}
    public = {"/search", "/suggest", "/events", "/rank", "/similar"}
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/documents", "/documents/{id}", "/logs", "/experiments", "/metrics", *public} <= set(paths)
    for path, methods in paths.items():
        for method in methods:
            sent = [
                {},
                bearer("wrong"),
                {"Authorization": "Bearer é".encode()},
                *map(bearer, vars(KEYS).values()),
            ]
            statuses = [client.request(method, path, headers=headers).status_code for headers in sent]
            refusals = [each if each in (401, 403) else None for each in statuses]
            if path not in keyless:
                assert refusals == [401, 401, 401, None if path in public else 403, None], path
    assert client.get("/health").json()["keys"] is True
    assert "wrong" in client.post("/search", headers=bearer("x")).json()["detail"]


def test_with_keys_other_origins_may_search_but_not_administer(serve, folder):
    client = serve(folder, keys=KEYS)
    headers = {"Host": "search.shop.example", "Origin": "https://shop.example"}
    preflight = headers | {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    for path in ("/search", "/events"):
        allowed = client.options(path, headers=preflight)
        assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "*")
        assert "Authorization" in allowed.headers["access-control-allow-headers"]
        refused = client.post(path, headers=headers)
        assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, "*")
    found = client.post("/search", json={"query": "sofa"}, headers=headers | bearer(KEYS.public))
    assert (found.status_code, found.headers["access-control-allow-origin"]) == (200, "*")
    assert "access-control-allow-origin" not in client.options("/documents", headers=preflight).headers
    assert (
        "access-control-allow-origin" not in client.get("/logs", headers=headers | bearer(KEYS.admin)).headers
    )


def test_without_keys_a_preflight_is_refused(shared):
    preflight = {"Origin": "https://shop.example", "Access-Control-Request-Method": "POST"}
    response = shared.options("/search", headers=preflight)
    assert response.status_code == 403 and "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    ("host", "public", "admin", "cause"),
    [
        ("0.0.0.0", "", "", "needs keys"),
        ("::", "", "", "needs keys"),
        ("", "", "", "needs keys"),
        ("search.example", "", "", "needs keys"),
        ("127.0.0.1", KEYS.public, "", f"{ADMIN_KEY} is not set"),
        ("0.0.0.0", KEYS.public, "short", "16 or more"),
        ("0.0.0.0", KEYS.public, KEYS.public, "must differ"),
    ],
)
def test_an_address_beyond_loopback_needs_two_good_keys(monkeypatch, host, public, admin, cause):
    monkeypatch.setenv(PUBLIC_KEY, public)
    monkeypatch.setenv(ADMIN_KEY, admin)
    with pytest.raises(InputError, match=cause):
        keys_for(host)


def test_keys_come_from_the_environment(monkeypatch):
    for name in (PUBLIC_KEY, ADMIN_KEY):
        monkeypatch.delenv(name, raising=False)
    assert [keys_for(host) for host in ("127.0.0.1", "localhost", "::1")] == [None] * 3
    monkeypatch.setenv(PUBLIC_KEY, KEYS.public)
    monkeypatch.setenv(ADMIN_KEY, KEYS.admin)
    assert keys_for("0.0.0.0") == keys_for("127.0.0.1") == KEYS


def test_metrics_time_each_stage_and_never_echo_a_path(client):
    for query in ("sofa", "qqqq"):
        client.post("/search", json={"query": query})
    client.get("/made-up")
    text = client.get("/metrics").text
    for stage in ("encode", "retrieve", "fetch", "log"):
        assert f'rankloom_stage_seconds_count{{stage="{stage}"}} 2.0' in text
    assert 'rankloom_requests_total{route="other",status="404"} 1.0' in text
    assert "rankloom_empty_searches_total 1.0" in text and "rankloom_documents 240.0" in text


def test_the_api_page_lists_the_routes_and_loads_nothing(shared):
    page = shared.get("/docs").text
    assert all(word in page for word in ("POST /events", "DELETE /documents/{id}", "session_id", "doc_id"))
    assert "<script" not in page and "://" not in page
