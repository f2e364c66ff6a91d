"""Against two real OpenSearch nodes, with the embedded engine as the oracle. One file, so they start once."""

import json
import os
import secrets
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random

import numpy as np
import opensearch_nodes
import polars as pl
import pytest
import results_pages
import rules_cases
import shop
import sparse_shop
from engines import store_of
from fastapi.testclient import TestClient
from index import test_lexicon
from saved import make_cluster
from saved.make_cluster import command
from server import test_access

import rankloom
from rankloom import Engine, Where
from rankloom._storage import FORMAT_VERSION
from rankloom.cluster.publish import publisher as publishing
from rankloom.cluster.publish.publisher import publish_engine
from rankloom.cluster.publish.pull import pull_into
from rankloom.server.app import create_app
from rankloom.server.options import Options
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.journal import Click, Experiment, LoggedSearch, Rating
from rankloom.stores.opensearch import aggregations, published_index, shards
from rankloom.stores.opensearch.address import Address
from rankloom.stores.opensearch.connection import ClusterError, Connection

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        opensearch_nodes.installation() is None,
        reason="RANKLOOM_TEST_OPENSEARCH does not name an OpenSearch installed by tests/opensearch_nodes.py",
    ),
]

WORDS = ["red", "blue", "shoe", "boot", "trail", "road", "wool", "跑步鞋"]
BRANDS = ["acme", "new balance", 'say "hi" (x) \\ {{y}}']
KINDS = {
    "note": "text",
    "brand": "category",
    "tags": "list",
    "price": "number",
    "day": "date",
    "look": "vector",
}
AXIS = [1.0] + [0.0] * 7
LANDMARKS = {"same": 1.0, "close": 0.8, "edge": 0.76, "beyond": 0.75999, "half": 0.5, "opposite": -1.0}
QUERIES = ["red couch", "acme torch", "hooli white rucksack", "guarantee", "sofa", "snaeker", "", "zzzz"]
QUERIES += ["red skil", "redsofa", "cuoch", "Red Sofa By Acme", "sofa red acme"]


def random_document(random, doc_id):
    def words(most):
        return [str(word) for word in random.choice(WORDS, random.integers(1, most + 1))]

    look = random.normal(size=8).tolist()
    groups = [
        {"title": " ".join(words(3))},
        {"note": " ".join(words(6))},
        {"brand": str(random.choice(BRANDS))},
        {"tags": words(2)},
        {"price": float(random.choice([-1.5, -0.0, 0, 0.1, 2, 3e38]))},
        {"day": f"2024-01-0{random.integers(1, 6)}"},
        {"lat": random.uniform(-90, 90), "lon": random.uniform(-180, 180)},
        {"look": [min(look[0], 0.0), *look[1:]]},  # Only the landmarks lean towards AXIS.
    ]
    return {"id": doc_id} | {
        key: value for each in groups if random.random() < 0.9 for key, value in each.items()
    }


def random_expression(random, depth=3):
    def pick(*options):
        return options[random.integers(len(options))]

    if depth and random.random() < 0.75:
        operator = pick("and", "and", "or", "or", "not")
        size = 1 if operator == "not" else pick(0, 2, 2, 2, 2, 3, 3, 3)
        return f"({operator} {' '.join(str(random_expression(random, depth - 1)) for _ in range(size))})"
    prices, nprobe = (-np.inf, -1.5, -0.0, 0.0, 0.1, 2, np.inf), pick(1, 2, 5, 20, 1000)
    return pick(
        Where.term(pick("title", "note"), pick(*WORDS, "red boot", "跑步", "absent")),
        Where.term("brand", pick(*BRANDS).upper()),
        Where.term("tags", pick(*WORDS), pick(*WORDS)),
        Where.term("id", [f"d{each}" for each in random.integers(3000, size=40)]),
        Where.range("price", **{pick("gt", "gte"): pick(*prices[:5]), pick("lt", "lte"): pick(*prices[2:])}),
        Where.range("day", lte=f"2024-01-0{random.integers(1, 6)}"),
        Where.near("location", lat=pick(20, -89), lon=pick(-179, 0), km=pick(900, 9000, 30_000)),
        *[Where.nn("look", radius=pick(0.2, 0.5, 1.0, 2.0), nprobe=nprobe)] * 2,
        *[Where.nn("look", radius=pick(None, 0.3), k=pick(1, 10, 150), nprobe=nprobe)] * 2,
    )


@pytest.fixture(scope="module")
def nodes():
    if running := os.environ.get("RANKLOOM_TEST_NODES"):
        yield opensearch_nodes.Nodes(running)
        return
    with tempfile.TemporaryDirectory() as state:  # Unlike pytest's folders, another user can reach it.
        started = opensearch_nodes.Nodes.launch(state)
        yield started
        started.stop(0, 1)


@pytest.fixture(scope="module")
def admin(nodes):
    with closing(Connection(Address.parse(nodes.address))) as connection:
        yield connection


@pytest.fixture(scope="module")
def new_address(nodes, admin):
    run, numbers = secrets.token_hex(3), count()
    yield lambda: f"{nodes.address}/t{run}-{next(numbers)}"
    admin.write("DELETE", f"/t{run}-*")


@pytest.fixture(scope="module")
def published(new_address):
    """Gives the address of a folder on so many shards. Tests must not write to it."""
    addresses = {}

    def address_of(folder, shard_count):
        if (key := (folder, shard_count)) not in addresses:
            addresses[key] = str(publish_engine(folder, new_address(), shard_count, replicas=0).address)
        return addresses[key]

    return address_of


def fit_varied(folder, kind):
    random = np.random.default_rng(0)
    docs = [
        {"id": name, "title": "landmark", "look": [cosine, (1 - cosine**2) ** 0.5, *[0.0] * 6]}
        for name, cosine in LANDMARKS.items()
    ] + [random_document(random, f"d{number}") for number in range(3000)]
    index = {"kind": kind, "embed_where": "(not (term day:2024-01-05))"}
    config = {"fields": KINDS, "index": index, "text": {"title": "title", "language": "english"}}
    rankloom.fit(docs, None, folder, config=config).close()
    return folder


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Every kind of field, some missing, and vectors in clusters."""
    return fit_varied(tmp_path_factory.mktemp("varied") / "engine", "opq")


@pytest.fixture
def folder(shop_engine, tmp_path):
    return shutil.copytree(shop_engine, tmp_path / "shop.engine")


@pytest.fixture
def address(folder, new_address):
    """A cluster to write to."""
    return str(publish_engine(folder, new_address(), replicas=0).address)


@pytest.fixture
def through(nodes, mock_node):
    """The same address, by way of a proxy. `tamper(request)` may give the answer itself."""

    def proxied(address, tamper):
        node = mock_node(lambda request: tamper(request) or request.sent_to(nodes.ports[0]))
        return f"http://{node}/{Address.parse(address).name}"

    return proxied


def shown(hits):
    assert not hits.partial
    return [(hit.id, hit.score, hit.fields, hit.explanation) for hit in hits]


def assert_same_searches(embedded, remote, queries=QUERIES):
    assert len(remote) == len(embedded)
    for text in queries:
        for options in {"explain": True}, {"where": "(range price :lt 20)", "k": 30}:
            assert shown(remote.search(text, **options)) == shown(embedded.search(text, **options)), text


@pytest.mark.parametrize("shard_count", [1, 2, 4])
def test_random_expressions_match_the_embedded_ids_at_equal_probes(varied, published, shard_count):
    random, sizes = np.random.default_rng(shard_count), set()
    with Engine.open(varied) as embedded, Engine.open(published(varied, shard_count)) as remote:
        for _ in range(int(os.environ.get("RANKLOOM_TEST_EXPRESSIONS", 40))):
            expression, context = random_expression(random), {"look": random.normal(size=8).tolist()}
            expected = embedded.match(expression, context=context)
            assert remote.match(expression, context=context) == expected, (str(expression), context)
            sizes.add(len(expected))
    assert len(sizes) > 20


def test_probes_really_leave_documents_out(varied, published):
    context = {"look": [0.0, 1.0, *[0.5] * 6]}
    with Engine.open(published(varied, 2)) as remote:
        few, tuned, every = (
            set(remote.match(Where.nn("look", radius=0.3, nprobe=each), context=context))
            for each in (1, None, 999)
        )
    assert set() < few < tuned <= every and len(tuned) >= 0.95 * len(every)


@pytest.mark.parametrize("shard_count", [1, 2, 4])
def test_ranking_equals_the_embedded_one_on_any_number_of_shards(shop_engine, published, shard_count):
    with Engine.open(shop_engine) as embedded, Engine.open(published(shop_engine, shard_count)) as remote:
        assert_same_searches(embedded, remote)
        options = {"where": "(or (nn main :k 9) (nn main :radius 0.5))", "offset": 3, "fields": ["title"]}
        assert shown(remote.search("red couch", **options)) == shown(embedded.search("red couch", **options))


def test_deep_pages_and_long_lists_equal_the_embedded_ones(varied, published, monkeypatch):
    monkeypatch.setattr(shards, "_RECORDS_AT_ONCE", 400)
    with Engine.open(varied) as embedded, Engine.open(published(varied, 4)) as remote:
        for text, k in ("red wool", 100), ("跑步 boot acme", 100), ("trail", 700):
            assert shown(remote.search(text, k)) == shown(embedded.search(text, k))


@pytest.mark.parametrize("kind", ["opq", "hnsw"])
def test_filters_come_before_the_cut_off_and_a_radius_includes_its_edge(varied, published, tmp_path, kind):
    address = published(varied if kind == "opq" else fit_varied(tmp_path / "engine", kind), 2)
    context = {"look": AXIS}
    with Engine.open(address) as remote:
        farthest = remote.match("(nn look :k 5)", context={"look": [-each for each in AXIS]})
        for k in 5, 50:
            assert (
                remote.match(Where.term("id", farthest) & Where.nn("look", k=k), context=context) == farthest
            )
        assert [hit.id for hit in remote.search("landmark", 3, where="(term id:opposite)")] == ["opposite"]
        assert remote.match("(nn look :radius 0.24)", context=context) == ["same", "close", "edge"]
        assert remote.match("(nn look :radius 0.23999)", context=context) == ["same", "close"]
        assert remote.match("(nn look :radius 0.24001)", context=context)[-1] == "beyond"
        assert remote.match("(nn look :radius 2)", context={"look": [0.0] * 8}) == []
        everything = remote.match("(nn look :radius 2)", context=context)
        assert everything == remote.match("(not (not (nn look :radius 2)))", context=context)


def test_python_the_command_line_and_http_apply_the_same_radius(varied, published):
    address, where = published(varied, 2), "(nn look :radius 0.24)"
    printed = command("search", address, "landmark", "--where", where, "--context", f"look={AXIS}", "--json")
    with (
        TestClient(create_app(address), base_url="http://127.0.0.1") as client,
        Engine.open(varied) as embedded,
    ):
        served = client.post("/search", json={"query": "landmark", "where": where, "context": {"look": AXIS}})
        expected = embedded.search("landmark", where=where, context={"look": AXIS}).to_dict()["hits"]
    assert json.loads(printed)["hits"] == served.json()["hits"] == expected and len(expected) == 3


def test_runs_and_evaluation_equal_the_embedded_ones(shop_engine, published, tmp_path):
    pl.DataFrame(shop.pairs()[::20]).write_csv(labels := tmp_path / "labels.csv")
    outputs = []
    for engine in shop_engine, published(shop_engine, 2):
        command("search", engine, "--queries", labels, "-o", tmp_path / "run.csv")
        outputs.append(((tmp_path / "run.csv").read_text(), command("evaluate", engine, labels)))
    assert outputs[0] == outputs[1]


def test_text_stays_text_and_limits_are_named(varied, published):
    many = " ".join(f"w{number}" for number in range(1500)) + " red"
    with Engine.open(varied) as embedded, Engine.open(published(varied, 2)) as remote:
        for text in '"}}]} red', "red*", "title:red OR", "'; return true; // red", "\ud800 red", many:
            where = Where.term("brand", BRANDS[2]) | Where.term("id", text)
            assert shown(remote.search(text, where=where)) == shown(embedded.search(text, where=where)) != []
        deep = "(not " * 63 + "(term brand:acme)" + ")" * 63
        assert remote.match(deep) == embedded.match(deep)
        with pytest.raises(rankloom.InputError, match="max_clause_count"):
            remote.match(f"(or {' '.join(f'(range price :gt {number})' for number in range(1100))})")


def test_a_search_makes_few_round_trips(shop_engine, published, through):
    paths = []
    with Engine.open(
        through(published(shop_engine, 2), lambda request: paths.append(request.path))
    ) as remote:
        paths.clear()
        remote.search("red couch")
    assert 3 <= len(paths) <= 4


def test_writes_by_any_server_reach_all_with_exact_statistics(folder, address):
    random, catalogue = np.random.default_rng(0), shop.catalogue()
    ids = [doc["id"] for doc in catalogue[:6]] + ["n1", "n2", '"\n{}/?', "长" * 400]
    with Engine.open(folder) as embedded, Engine.open(address) as first, Engine.open(address) as second:
        for step in range(9):
            chosen = [str(each) for each in random.choice(ids, 3, replace=False)]
            writer = (first, second)[random.integers(2)]
            if step % 3 == 2:
                assert writer.delete([*chosen, *chosen, "never"]) == embedded.delete(chosen)
            else:
                docs = [
                    random.choice(catalogue) | {"id": each, "title": f"Zzzz sofa {step}"} for each in chosen
                ]
                assert writer.add(docs) == embedded.add(docs)
            assert [first.get(each) for each in chosen] == [embedded.get(each) for each in chosen]
        with Engine.open(address) as late:
            for remote in first, second, late:
                assert_same_searches(embedded, remote, ["zzzz", "red couch"])
                assert remote.match("(not (term brand:acme))") == embedded.match("(not (term brand:acme))")
            with pytest.raises(rankloom.InputError, match="price"):
                late.add([{"id": "ok"}, {"id": "bad", "price": "cheap"}])
            assert late.get("ok") is None


def test_racing_writers_lose_nothing_and_count_each_document_once(address):
    def write(number):
        with Engine.open(address) as remote:
            for turn in range(3):
                remote.add([{"id": each, "title": "zzzz"} for each in ("shared", f"{number}.{turn}")])
            return remote.delete(["sofa-red-acme"])

    with ThreadPoolExecutor(3) as pool, Engine.open(address) as remote:
        assert sum(pool.map(write, range(3))) == 1
        assert len(remote) == len(remote.match("(and)")) == 240 + 10 - 1
        assert len(remote.search("zzzz", 50, stage="keyword")) == 10


def test_a_write_that_breaks_off_is_reported_and_then_finished_by_the_next(address, through, monkeypatch):
    def refuse(request):
        return (500, {}) if ".docs-" in request.path and "/_bulk" in request.path else None

    monkeypatch.setattr(published_index, "_HELP_AFTER_SECONDS", 0)
    with Engine.open(through(address, refuse)) as broken, Engine.open(address) as remote:
        with pytest.raises(ClusterError, match="the next write or publish finishes it"):
            broken.add([{"id": "n1", "title": "zzzz"}, {"id": "sofa-red-acme", "title": "zzzz"}])
        assert remote.delete(["n1"]) == 1
        assert (
            remote.get("sofa-red-acme") == {"title": "zzzz"}
            and len(remote) == len(remote.match("(and)")) == 240
        )


def test_a_commit_whose_answer_is_lost_counts_once(address, through, nodes, brief_pauses, monkeypatch):
    lost = []

    def lose_first_commit(request):
        if request.method == "PUT" and not lost:
            lost.append(request.sent_to(nodes.ports[0]))
            return 502, {}

    monkeypatch.setattr(published_index, "_HELP_AFTER_SECONDS", 0)
    with Engine.open(through(address, lose_first_commit)) as remote:
        remote.add([{"id": "n1", "title": "zzzz"}])
        assert lost and len(remote) == len(remote.match("(and)")) == 241


def test_a_publish_retries_rejections_reports_failures_and_resumes(
    varied, address, through, nodes, admin, brief_pauses, monkeypatch
):
    sent, broken_from = [], [2000]

    def reject_some(request):
        if ".docs-" not in request.path or "/_bulk" not in request.path:
            return None
        lines = request.body.splitlines(keepends=True)
        orders = [json.loads(line)["index"]["version"] for line in lines[::2]]
        status = 400 if orders[0] >= broken_from[0] else None if orders[0] in sent else 429
        sent.extend(orders)
        if status:
            kept = request._replace(body=b"".join(lines[2:])).sent_to(nodes.ports[0])[1]["items"]
            return 200, {"items": [{"index": {"status": status, "error": {"type": "no_room"}}}, *kept]}

    proxied, name = through(address, reject_some), Address.parse(address).name
    with Engine.open(address) as remote, Engine.open(varied) as embedded:
        before = admin.read("GET", f"/_alias/{name}")
        with pytest.raises(ClusterError, match=r"rejected 1 of the items.*no_room.*again to resume"):
            publish_engine(varied, proxied, replicas=0)
        assert len(remote) == 240 and admin.read("GET", f"/_alias/{name}") == before
        sent.clear()
        broken_from[0] = np.inf
        assert publish_engine(varied, proxied, replicas=0).documents == 3006 and min(sent) == 2000
        assert remote.match("(and)") == embedded.match("(and)")
        assert admin.read("GET", f"/{name}/_count")["count"] == 3006


def test_a_publish_keeps_the_clusters_writes_until_the_engine_has_them(
    folder, address, admin, monkeypatch, capsys
):
    late, carry = (
        [{"id": f"late{number}", "title": "zzzz"} for number in range(2)],
        publishing._Publisher._carry_over,
    )
    with Engine.open(folder) as embedded, Engine.open(address) as remote:
        remote.add([{"id": "n1", "title": "zzzz", "price": 1.5, "novel": ["x"]}])
        remote.delete(["sofa-red-acme"])
        embedded.add([{"id": "local", "title": "zzzz"}])

        def carry_while_written_to(*arguments):
            carry(*arguments)
            remote.add(late[-1:])
            del late[-1:]

        with monkeypatch.context() as patch:
            patch.setattr(publishing._Publisher, "_carry_over", carry_while_written_to)
            patch.setattr(published_index, "_PAUSE_SECONDS", 0)
            assert publish_engine(folder, address, replicas=0).documents == 243
        assert "3 added or replaced, 1 deleted (n1, sofa-red-acme, late1, late0)" in capsys.readouterr().err
        assert remote.match("(term title:zzzz)") == ["local", "n1", "late1", "late0"]
        assert remote.get("sofa-red-acme") is None

        assert "replaced 3 documents and deleted 1" in command("cluster", "pull", address, folder)
        assert_same_searches(embedded, remote, ["zzzz"])
        command("cluster", "publish", folder, address, "--replicas", 0)
        embedded.delete(["n1"])  # It is the engine's own by now, so the cluster must not bring it back.
        remote.add([{"id": "n2", "title": "zzzz"}])
        command("cluster", "publish", folder, address, "--replicas", 0, "--discard-writes")
        assert remote.match("(and)") == embedded.match("(and)")
    assert len(admin.read("GET", f"/{Address.parse(address).name}.docs-*/_settings")) == 2


def test_of_two_publishes_at_once_the_later_wins(folder, new_address, monkeypatch):
    address, switch = new_address(), publishing._Publisher._switch

    def overtaken(*arguments):
        monkeypatch.setattr(publishing._Publisher, "_switch", switch)
        rankloom.fit([{"id": "only", "title": "one"}], None, folder, overwrite=True).close()
        publish_engine(folder, address, replicas=0)
        switch(*arguments)

    monkeypatch.setattr(publishing._Publisher, "_switch", overtaken)
    with pytest.raises(rankloom.InputError, match="A later publish"):
        publish_engine(shutil.copytree(folder, folder.with_name("first")), address, replicas=0)
    with Engine.open(address) as remote:
        assert remote.match("(and)") == ["only"] and remote.delete(["only"]) == 1
        assert len(remote) == len(remote.search("one")) == 0


def test_an_index_of_other_models_or_none_gets_a_clear_message(folder, address, varied, published, admin):
    with pytest.raises(rankloom.InputError, match="Nothing is published"):
        Engine.open(f"{address}-typo")
    name, other = Address.parse(address).name, Address.parse(published(varied, 1)).name
    (own,), (foreign,) = admin.read("GET", f"/_alias/{name}"), admin.read("GET", f"/_alias/{other}")
    moves = [{"remove": {"index": own, "alias": name}}, {"add": {"index": foreign, "alias": name}}]
    admin.write("POST", "/_aliases", {"actions": moves})
    with pytest.raises(rankloom.InputError, match=f"leads to {foreign}, which other models built"):
        Engine.open(address)
    with pytest.raises(rankloom.InputError, match="which rankloom did not publish"):
        publish_engine(folder, address)


def test_a_damaged_cache_is_fetched_again(shop_engine, published):
    address = published(shop_engine, 1)
    with Engine.open(address) as remote:
        expected = shown(remote.search("red couch"))
    for path in Path(os.environ["RANKLOOM_CACHE"]).glob(f"**/{Address.parse(address).name}/*/*/tree.json"):
        path.write_text("{}")
    with Engine.open(address) as remote:
        assert shown(remote.search("red couch")) == expected


def test_a_time_out_marks_a_search_and_fails_anything_else(shop_engine, published, through, nodes):
    def time_out(request):
        if request.path.endswith("_msearch"):
            _, answer = request.sent_to(nodes.ports[0])
            return 200, {"responses": [each | {"timed_out": True} for each in answer["responses"]]}

    with Engine.open(through(published(shop_engine, 2), time_out)) as remote:
        hits = remote.search("red couch")
        assert hits.to_dict()["partial"] and len(hits) == 10
        assert hits.notices == ("the results are partial: the cluster ran out of time after 120 s.",)
        for call in (
            lambda: remote.match("(and)"),
            lambda: remote.get("n1"),
            lambda: remote.search("sofa", where="(not (nn main :k 3))"),
        ):
            with pytest.raises(ClusterError, match="incomplete answer"):
                call()


def test_the_journal_behaves_as_a_folders_does(address, tmp_path):
    def exercise(journal):
        for number in range(5):
            extras = {"user_id": f"u{number % 2}" * 20_000, "experiment_id": "e" if number > 2 else None}
            journal.record_search(
                LoggedSearch(f"s/{number}", 1e9 + number, '跑"\n', ["a", "b"], ["x", "y"], **extras)
            )
        clicks = [
            Click("s/1", "a", 2e9),
            Click("s/1", "a", 2e9),
            Click("s/1", "b", 2e9),
            Click("none", "a", 2e9),
        ]
        yield journal.record_clicks(clicks), journal.record_clicks(clicks), journal.shown(["s/0", "none"])
        for options in {}, {"since": 1e9 + 1}, {"experiment_id": "e", "newest_first": True}, {"since": 3e9}:
            yield [(frame.schema, frame.rows()) for frame in journal.searches(**options)]
        yield journal.prune(before=1e9 + 3, user_id="u0" * 20_000), journal.prune(before=1e9 + 3)
        yield [frame["search_id"].to_list() for frame in journal.searches()]
        journal.record_ratings(
            [Rating("q", None, "a", 1, 1), Rating("q", "{}", "a", 2, 2), Rating("r", None, "a", 0, 3)]
        )
        journal.record_ratings([Rating("q", None, "a", 3, 4), Rating("r", None, "a", None, 5)])
        for outcome in None, "stopped":
            journal.record_experiment(
                Experiment(id="e", method="split", share=1, change="", started=1, outcome=outcome)
            )
        yield journal.ratings(), journal.experiments()

    with store_of(address) as remote, closing(JournalFile(tmp_path)) as local:
        assert list(exercise(remote.journal)) == list(exercise(local))


def test_all_servers_log_to_the_cluster_and_a_folder_can_pull_it(folder, address):
    with (
        TestClient(create_app(address), base_url="http://127.0.0.1") as first,
        TestClient(create_app(address), base_url="http://127.0.0.1") as second,
    ):
        for searched, clicked in (first, second), (second, first):
            page = searched.post("/search", json={"query": "red couch", "k": 3}).json()
            click = {"search_id": page["search_id"], "doc_id": page["hits"][1]["id"]}
            command("cluster", "pull", address, folder)  # The click comes after its search was copied.
            assert clicked.post("/events", json=click).json()["recorded"] == 1
        assert first.post("/documents", json=[{"id": "n1", "title": "zzzz"}]).status_code == 200
        assert second.get("/health").json()["documents"] == 241
    exported = command("logs", "export", address)
    assert pl.read_csv(exported.encode())["clicked"].cast(int).to_list() == [0, 1, 0] * 2
    command("cluster", "pull", address, folder)
    assert command("logs", "export", folder) == exported


def test_a_folders_edits_outlast_the_writes_that_it_has_pulled(folder, address, tmp_path):
    ids = ["edited", "deleted", "sofa-red-acme"]
    backup = shutil.copytree(folder, tmp_path / "backup")
    with Engine.open(folder) as embedded, Engine.open(address) as remote:
        remote.add([{"id": each, "title": "cluster"} for each in ids[:2]])
        remote.delete(ids[2:])
        assert pull_into(address, folder)[:2] == (2, 1)
        embedded.add([{"id": each, "title": "folder"} for each in ids[::2]])
        embedded.delete(["deleted"])
        edited = [{"title": "folder"}, None, {"title": "folder"}]
        assert pull_into(address, folder)[:2] == (0, 0) and list(map(embedded.get, ids)) == edited
        assert pull_into(address, backup)[:2] == (2, 1)

        remote.add([{"id": "unpulled", "title": "cluster"}])
        publish_engine(folder, address, replicas=0)
        assert list(map(remote.get, ids)) == edited
        remote.delete(ids[2:])  # The same write again is a new one.
        assert pull_into(address, folder)[:2] == (1, 1) and embedded.match("(and)") == remote.match("(and)")


def test_a_pull_names_the_documents_that_were_written_on_both_sides(folder, address, capsys):
    with Engine.open(folder) as embedded, Engine.open(address) as remote:
        embedded.add([{"id": "both", "title": "folder"}])
        remote.add([{"id": each, "title": "cluster"} for each in ("both", "sofa-red-acme")])
        pull_into(address, folder)
        assert "the cluster's version of 1 (both)" in capsys.readouterr().err
        remote.add([{"id": "both", "title": "again"}])
        assert pull_into(address, folder).added == 1 and "both" not in capsys.readouterr().err


def test_an_engine_that_is_fitted_anew_has_pulled_nothing(folder, address):
    with Engine.open(address) as remote:
        remote.add([{"id": "n1", "title": "zzzz"}])
    assert pull_into(address, folder).added == 1
    rankloom.fit([{"id": "only", "title": "one"}], None, folder, overwrite=True).close()
    assert pull_into(address, folder).added == 1


def test_a_pull_does_not_bring_back_pruned_searches_or_withdrawn_ratings(folder, address):
    rating = Rating("q", None, "a", 1, 1e9)
    with store_of(address) as remote, closing(JournalFile(folder)) as local:
        remote.journal.record_search(LoggedSearch("s", 1e9, "q", ["a"], ["x"], user_id="u"))
        remote.journal.record_ratings([rating])
        assert pull_into(address, folder)[2:] == (1, 1)
        local.prune(user_id="u")
        local.record_ratings([rating._replace(grade=None, time=2e9)])
        assert pull_into(address, folder)[2:] == (0, 0) and (local.shown(["s"]), local.ratings()) == ({}, [])
        remote.journal.record_ratings([later := rating._replace(time=3e9)])
        assert pull_into(address, folder).ratings == 1 and local.ratings() == [later]


def test_a_cluster_that_enforces_zone_balance_gets_a_copy_for_each_zone(folder, address, new_address, admin):
    fresh = new_address()
    rules = {"attributes": "zone", "force.zone.values": "a,b,c", "balance": True}
    rules = {f"cluster.routing.allocation.awareness.{name}": value for name, value in rules.items()}
    admin.write("PUT", "/_cluster/settings", {"transient": rules})
    try:
        assert publish_engine(folder, fresh).documents == 240
        assert publish_engine(folder, address, replicas=3).documents == 240
    finally:
        admin.write("PUT", "/_cluster/settings", {"transient": dict.fromkeys(rules)})
    for place, replicas in (fresh, "0-2"), (address, "0-5"):
        name = Address.parse(place).name
        indexes = admin.read("GET", f"/{name},{name}.head,{name}.searches,{name}.ratings/_settings").values()
        assert [each["settings"]["index"]["auto_expand_replicas"] for each in indexes] == [replicas] * 4


def test_a_limit_on_the_size_of_requests_blocks_no_write(folder, new_address, through):
    def words(count):
        return " ".join(f"w{number}" for number in range(count))

    address = through(new_address(), lambda request: len(request.body) > 1 << 20 and (413, b"<html>"))
    publish_engine(folder, address, replicas=0)
    with Engine.open(address) as remote:
        assert remote.add([{"id": f"n{number}", "title": words(300)} for number in range(100)]) == 100
        with pytest.raises(rankloom.InputError, match=r"'huge'.*http\.max_content_length"):
            remote.add([{"id": "small", "title": "zzzz"}, {"id": "huge", "title": words(20_000)}])
        remote.add([{"id": "large", "title": words(5_000)}])
        assert remote.get("small") is None and len(remote) == len(remote.match("(and)")) == 341


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_cluster_that_an_earlier_release_published_answers_and_takes_changes(
    new_address, admin, tmp_path, version
):
    saved, folder = Path(make_cluster.__file__).with_name(f"v{version}-cluster"), tmp_path / "engine"
    recorded = json.loads((saved / "answers.json").read_text("utf-8"))
    make_cluster.restore(saved, address := new_address())
    with Engine.open(address) as remote:
        found = make_cluster.answers(remote)
        for part in "size", "documents", "matches":
            assert found[part] == recorded[part]
        for scores, expected in zip(found["searches"], recorded["searches"], strict=True):
            assert expected and scores == pytest.approx(expected, abs=1e-4)
        exported, expected = (
            pl.read_csv(each.encode()) for each in (command("logs", "export", address), recorded["log"])
        )
        assert exported.select(expected.columns).equals(expected)

        remote.add([{"id": "new", "title": "Purple hammock"}])
        assert remote.delete(["blue-sofa"]) == 1 and remote.search("hammock", stage="keyword")[0].id == "new"
        (head,) = admin.get(f"{Address.parse(address).name}.head", ["live"])
        saved_head = json.loads((saved / "head.ndjson").read_text("utf-8").splitlines()[1])
        assert head["_source"].keys() >= saved_head.keys()  # Servers of that release still read it.
        rankloom.fit(make_cluster.CATALOGUE, None, folder).close()
        assert pull_into(address, folder) == (2, 2, 1, 1)
        remote.add([{"id": "unpulled", "title": "zzzz"}])
        ids = remote.match("(and)")
        publish_engine(folder, address, replicas=0)
        assert remote.match("(and)") == ids and len(ids) == recorded["size"] + 1
        assert remote.search("hammokc").corrected == "hammock"  # It has the new format's words now.


def test_a_clusters_words_follow_its_writes(tmp_path, new_address):
    rankloom.fit([test_lexicon.FIRST], None, tmp_path / "e", config={"fields": {"about": "text"}}).close()
    address, chance = str(publish_engine(tmp_path / "e", new_address(), 1, replicas=0).address), Random(0)
    with Engine.open(address) as remote, store_of(address) as other:
        for words in test_lexicon.random_writes(remote, {"first": ["abc", "bad", "cab", "dab"]}, chance, 12):
            test_lexicon.check_lexicon(other.latest().snapshot.lexicon, words, chance)
        remote.add([{"id": "HP-1", "title": "重庆火锅 trampoline"}])
        for text in "huoguo", "trmapoline", "hp1":
            assert remote.search(text)[0].id == "HP-1"


def test_rare_attributes_and_lists_of_numbers_filter_as_in_a_folder(tmp_path, new_address):
    docs = sparse_shop.catalogue()
    rankloom.fit(docs[:600], None, tmp_path / "e").close()
    with Engine.open(str(publish_engine(tmp_path / "e", new_address(), 2, replicas=0).address)) as remote:
        remote.add(docs[600:])
        for where, ids in sparse_shop.filters(docs).items():
            assert remote.match(where) == ids, where
        assert len(remote.search("pine", k=700)) == sum("Red Pine" in doc.values() for doc in docs)


def test_random_pages_between_random_writes_are_those_of_plain_loops(new_address, tmp_path, monkeypatch):
    monkeypatch.setattr(aggregations, "_FEWEST_HITS", 1)
    monkeypatch.setattr(aggregations, "_FIRST_SHARD_SIZE", 2)
    docs = results_pages.fit(tmp_path / "engine", Random(1))
    with store_of(str(publish_engine(tmp_path / "engine", new_address(), 3, replicas=0).address)) as store:
        results_pages.check_random_pages(store, docs, rounds=3, requests=20, seed=1)


def test_rules_hold_on_a_cluster_and_travel_both_ways(new_address, tmp_path):
    folder, address = tmp_path / "engine", new_address()
    with rankloom.fit(rules_cases.DOCS, None, folder, config=rules_cases.CONFIG) as local:
        local.set_rules({"rules": [{"hide": ["couch"]}]})
        publish_engine(folder, address, 2, replicas=0)
        with Engine.open(address) as remote:
            assert remote.rules == local.rules and "couch" not in rules_cases.ids(remote, "red couch")
            for case in rules_cases.CASES:
                case(remote)
            changed = remote.rules
            publish_engine(folder, address, replicas=0)
            assert remote.rules == changed != local.rules
            pull_into(address, folder)
            assert local.rules == changed


def test_an_update_on_a_cluster_keeps_the_other_fields(address):
    with Engine.open(address) as remote:
        doc_id = remote.match("(and)")[0]
        before = remote.get(doc_id)
        remote.update([{"id": doc_id, "price": 12345}])
        assert remote.get(doc_id) == before | {"price": 12345}
        assert remote.match("(range price :gt 12000)") == [doc_id]


def test_the_public_key_sees_on_a_cluster_what_it_sees_in_a_folder(new_address, tmp_path):
    folder = test_access.fit_secretive(tmp_path / "engine")
    seen = []
    for source in folder, str(publish_engine(folder, new_address(), 2, replicas=0).address):
        with TestClient(create_app(source, Options(test_access.KEYS, logging=False))) as client:
            seen.append([test_access.all_answers(client, text) for text in ("shoe", "prototpe", "north", "")])
            assert test_access.found(
                client, test_access.ADMIN, query="shoe", where="(term notes:recalled)"
            ) == ["a"]
    assert seen[0] == seen[1]


def test_searches_go_on_when_a_node_is_stopped(folder, new_address, nodes, admin):
    """The last test, since a node is slow to start again."""
    copied, uncopied = new_address(), new_address()
    publish_engine(folder, copied, 4, replicas=1)
    publish_engine(folder, uncopied, 2, replicas=0)
    alias = Address.parse(uncopied).name
    admin.write("PUT", f"/{alias}/_settings", {"routing.allocation.total_shards_per_node": 1})
    admin.write("GET", f"/_cluster/health/{alias}", params={"wait_for_no_relocating_shards": "true"})
    with Engine.open(folder) as embedded, Engine.open(copied) as remote, Engine.open(uncopied) as halved:
        nodes.stop(1)
        try:
            assert_same_searches(embedded, remote)
            for engine in embedded, remote:
                engine.add([{"id": "n1", "title": "zzzz"}])
            with Engine.open(copied) as late:
                assert_same_searches(embedded, late, ["zzzz"])
            hits = halved.search("red couch")
            assert hits.partial and len(hits) and "1 of 2 shards failed" in hits.notices[0]
            with pytest.raises(ClusterError, match="1 of 2 shards failed"):
                halved.match("(and)")
        finally:
            if "RANKLOOM_TEST_NODES" in os.environ:
                nodes.start(1)
