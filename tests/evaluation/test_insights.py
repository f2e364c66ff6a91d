import json
import random
import shutil
import time
from collections import Counter
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from rankloom._errors import InputError
from rankloom.evaluation import insights as module
from rankloom.evaluation.insights import insights
from rankloom.server.app import create_app
from rankloom.stores.folder import journal as journal_file
from rankloom.stores.journal import Click, LoggedSearch

NOW = time.time()


class Log:
    def __init__(self, journal):
        self.journal, self._count = journal, 0

    def __call__(self, query, who=None, *, hits=2, click=False, source="keyword", ago=1000, **more):
        self._count += 1
        name, ids = str(self._count), ["a", "b"][:hits]
        at = NOW - ago + self._count / 1000
        self.journal.record_search(
            LoggedSearch(name, at, query, ids, [source] * hits, session_id=who, **more)
        )
        if click:
            self.journal.record_clicks([Click(name, "a", at)])

    def counts(self, name="commonest", days=7):
        return {each["query"]: each["searches"] for each in insights(self.journal, days)[name]}


@pytest.fixture(params=[20_000, 2], ids=["one frame", "many frames"])
def log(request, tmp_path, monkeypatch):
    monkeypatch.setattr(journal_file, "_FRAME_SEARCHES", request.param)
    with closing(journal_file.JournalFile(tmp_path)) as journal:
        yield Log(journal)


def test_an_empty_log_has_no_rates(log):
    log("  ")
    rates = dict.fromkeys(["click_rate", "cart_rate", "purchase_rate", "no_result_rate"])
    lists = {name: [] for name in ("commonest", "no_result", "no_click", "rewordings")}
    assert insights(log.journal, 7) == {"days": 7, "searches": 0, **rates, **lists}


def test_failing_queries_and_rewordings(log):
    log("Couch ", "ann", hits=0)
    log("lamp", "bob")
    log("sofa", "ann", click=True)
    log("couch", hits=0)
    log("sofa")
    log("old", ago=8 * 86_400)
    found = insights(log.journal, 7)
    assert (found["searches"], found["click_rate"], found["no_result_rate"]) == (5, 0.2, 0.4)
    assert found["commonest"][1] == {"query": "sofa", "searches": 2, "click_rate": 0.5}
    assert (log.counts("no_result"), log.counts("no_click")) == ({"couch": 2}, {"lamp": 1})
    assert found["rewordings"] == [{"from": "couch", "to": "sofa", "searches": 1}]
    assert "old" in log.counts(days=9)


def test_pages_sorts_and_filters_belong_to_the_search_before_them(log):
    log("sofa", "ann")
    log("sofa", "ann", where="(term brand:none)", hits=0)
    log("sofa", "ann", source="sorted")
    log("sofa", "ann", source="sorted")
    log("sofa", "ann", offset=10, click=True)
    log("sofa", offset=10, hits=0)
    log("sofa", source="sorted")
    log("", "bob", source="browsed", click=True)
    found = insights(log.journal, 7)
    assert found["commonest"] == [{"query": "sofa", "searches": 1, "click_rate": 1}]
    assert found["no_result"] == found["no_click"] == []


def test_only_other_words_soon_after_a_failure_are_a_rewording(log):
    for who, (first, second) in enumerate([("so", "sofa"), ("red big sofa", "red sofa"), ("sofa", "sofa")]):
        log(first, str(who))
        log(second, str(who), click=True)
    log("lamp", "pleased", click=True)
    log("rug", "pleased", click=True)
    log("lamp", "slow", ago=1400)
    log("rug", "slow", click=True)
    log("lamp")
    log("rug", click=True)
    assert insights(log.journal, 7)["rewordings"] == []


def test_pruning_a_user_removes_their_queries(log):
    log("secret", user_id="ann")
    log("hidden", user_id="ann", click=True)
    log("lamp", user_id="bob")
    assert insights(log.journal, 7)["rewordings"]
    log.journal.prune(user_id="ann")
    assert log.counts() == {"lamp": 1} and not insights(log.journal, 7)["rewordings"]


def test_counts_match_a_plain_loop(log):
    draw, latest, expected = random.Random(0), {}, Counter()
    for _ in range(80):
        who, query, offset = draw.choice("abc"), draw.choice("xy"), draw.choice([0, 0, 10])
        log(query, who, offset=offset)
        before, before_offset, counted = latest.get(who, (None, None, False))
        counted = counted and before == query and before_offset != offset
        expected[query] += not counted and offset == 0
        latest[who] = query, offset, counted or offset == 0
    assert log.counts() == expected


def test_past_the_limit_rare_queries_are_forgotten_and_totals_stay_exact(log, monkeypatch):
    monkeypatch.setattr(module, "MOST_COUNTED", 3)
    for number in range(10):
        log("sofa")
        log(f"rare {number}")
    assert len(log.counts()) == 3 and log.counts()["sofa"] == 10
    assert insights(log.journal, 7)["searches"] == 20


@pytest.mark.parametrize("days", [-1, float("nan"), float("inf")])
def test_a_span_that_makes_no_sense_is_refused(log, days):
    with pytest.raises(InputError, match="number of days"):
        insights(log.journal, days)


@pytest.mark.slow
def test_the_route_and_the_command_agree(keyword_engine, tmp_path, run):
    folder = shutil.copytree(keyword_engine, tmp_path / "e")
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:
        client.post("/search", json={"query": "zzzz\x1b[2J"})
        answer = client.post("/search", json={"query": "red sofa"}).json()
        client.post("/events", json={"search_id": answer["search_id"], "doc_id": answer["hits"][0]["id"]})
        served = client.get("/insights?days=2").json()
        assert [client.get(f"/insights?days={each}").status_code // 100 for each in ("-1", "x")] == [4, 4]
    assert served["click_rate"] == served["no_result_rate"] == 0.5
    assert json.loads(run("insights", folder, "--days", 2, "--json").out) == served
    printed = run("insights", folder).out
    assert "With no result" in printed and "\x1b" not in printed
