"""The guide to ranking behind OpenSearch; and `rank`, `similar` and the session on a cluster."""

import re
from contextlib import closing

import pytest
import shop
from engines import store_of
from stores.opensearch import test_two_nodes
from test_guides import GUIDES, needs_curl, reader  # noqa: F401

from rankloom import Engine
from rankloom.cluster.publish.pull import pull_into
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.journal import Click, LoggedSearch

pytestmark = test_two_nodes.pytestmark
nodes, admin, new_address = test_two_nodes.nodes, test_two_nodes.admin, test_two_nodes.new_address
folder, address = test_two_nodes.folder, test_two_nodes.address


@needs_curl
def test_the_guide(reader, nodes, admin, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ES_URL", f"http://127.0.0.1:{nodes.ports[0]}")
    try:
        reader.follow(GUIDES / "behind-opensearch.md")
    finally:
        admin.write("DELETE", "/rankloom-guide", absent=True)
    print(reader.output("experiment report"), measured := reader.output("measure"))
    before, after, best = map(float, re.findall(r"\d\.\d+", measured))
    assert after - before > (best - before) / 2 > 0


def test_a_cluster_ranks_and_finds_similar_as_its_folder_does(folder, address):
    def answers(engine):
        given = ["gone", *(doc["id"] for doc in shop.catalogue()[::7])]
        yield engine.rank("acme red couch", given)
        yield engine.similar("sofa-red-acme", 3, where="(term brand:acme)")

    with Engine.open(folder) as local, Engine.open(address) as remote:
        for own, other in zip(answers(local), answers(remote), strict=True):
            assert [(hit.id, hit.fields) for hit in own] == [(hit.id, hit.fields) for hit in other]
            assert [hit.score for hit in own] == pytest.approx([hit.score for hit in other], abs=1e-4)


def test_a_clusters_log_keeps_purchases_and_sessions_as_a_folders_does(folder, address, tmp_path):
    def rows(journal):
        return [row for frame in journal.searches() for row in frame.rows()]

    def exercise(journal):
        for number, (session, user) in enumerate([("s", None), ("s", "ann"), ("s", "bo"), ("t", None)]):
            more = {"session_id": session, "user_id": user, "recent": '["x"]', "caller_hits": '[["a",1]]'}
            journal.record_search(LoggedSearch(str(number), 1e9 + number, "q", ["a", "b"], ["", ""], **more))
        events = [("0", "a", "click"), ("0", "b", "cart"), ("1", "b", "purchase"), ("2", "a", "click")]
        events += [("1", "b", "purchase"), ("2", "a", "cart"), ("3", "b", "purchase")]
        yield journal.record_clicks([Click(*each[:2], at, each[2]) for at, each in enumerate(events)])
        yield rows(journal)  # This also refreshes a cluster's index.
        yield [journal.session_clicks("s", *each) for each in ((None, 9), ("ann", 9), ("bo", 1))]
        yield journal.prune(user_id="ann"), rows(journal)

    with store_of(address) as remote, closing(JournalFile(tmp_path)) as local:
        expected = list(exercise(local))
        assert list(exercise(remote.journal)) == expected
    assert (expected[0], expected[2], expected[3][0]) == (6, [["b", "a"], ["b", "b", "a"], ["a"]], 2)
    pull_into(address, folder)
    with closing(JournalFile(folder)) as pulled:
        assert rows(pulled) == expected[3][1]
