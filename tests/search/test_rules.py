"""Synonyms and rules in a folder."""

import json
import shutil
import time
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
import rules_cases
from engines import engine_and_store
from fastapi.testclient import TestClient
from rules_cases import ids
from typer.testing import CliRunner

import rankloom
from rankloom import InputError, Where
from rankloom.cli import app
from rankloom.experiments import lifecycle
from rankloom.server.app import create_app
from rankloom.stores.folder.backup import back_up
from rankloom.training.refit import refit_engine


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    rankloom.fit(rules_cases.DOCS, None, folder, config=rules_cases.CONFIG).close()
    return folder


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted, tmp_path / "engine")


@pytest.fixture
def engine(folder):
    with rankloom.Engine.open(folder) as engine:
        yield engine


@pytest.mark.parametrize("case", rules_cases.CASES)
def test_in_a_folder(engine, case):
    case(engine)


def test_they_hold_with_a_trained_ranker(shop_engine, tmp_path):
    with rankloom.Engine.open(shutil.copytree(shop_engine, tmp_path / "engine")) as engine:
        rules = [{"query": "red couch", "pin": ["faucet-red-acme"], "boost": Where.term("brand", "hooli")}]
        engine.set_rules({"synonyms": [["settee", "sofa"]], "rules": rules})
        assert ids(engine, "red couch", 2) == ["faucet-red-acme", "sofa-red-hooli"]
        assert ids(engine, "acme blue settee", 1) == ["sofa-blue-acme"]


def test_a_rule_holds_from_its_start_to_the_end_of_its_last_day(engine, monkeypatch):
    rule = {"query": "sofa", "pin": "clock", "start": "2030-01-01T08:00:00+01:00", "end": date(2030, 1, 2)}
    engine.set_rules({"rules": [rule]})
    for day, hour, holds in (1, 6, False), (1, 7, True), (2, 23, True), (3, 0, False):
        monkeypatch.setattr(time, "time", datetime(2030, 1, day, hour, tzinfo=UTC).timestamp)
        assert (ids(engine, "sofa")[0] == "clock") == holds


def test_they_outlast_refits_backups_experiments_and_a_new_fit(folder, fitted, tmp_path):
    rules = {"rules": [{"query": "sofa", "pin": ["clock"]}]}
    with engine_and_store(folder) as (engine, store):
        lifecycle.start(store, "split", 0.5, fitted, None)
        engine.set_rules(rules)
        assert store.latest().challenger.rules is not None
        for step in lifecycle.promote, lifecycle.roll_back, lambda _: refit_engine(folder, None):
            step(store)
            assert engine.rules == rules
        docs = [{"id": "clock", "title": "Clock"}, {"id": "x", "title": "Sofa"}]
        engine.set_rules(rules := {"rules": [*rules["rules"], {"bury": "(term brand:acme)"}]})
        rankloom.fit(docs, None, folder, overwrite=True).close()
    back_up(folder, tmp_path / "backup")
    with rankloom.Engine.open(tmp_path / "backup") as engine:
        assert engine.rules == rules and ids(engine, "sofa") == ["clock", "x"]
        assert "no longer fits" in engine.search("sofa").notices[0]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([], "must be an object"),
        ({"rule": []}, "no key 'rule'"),
        ({"synonyms": [["a", "b"], ["c"]]}, "In synonym 2: Write"),
        ({"synonyms": [["a", "!"]]}, "In synonym 1: '!' must have from 1 to 16 words"),
        ({"synonyms": [{"from": "a", "to": [1]}]}, "`to` must be text"),
        ({"rules": [{"query": "a"}]}, "In rule 1: It does nothing"),
        ({"rules": [{"querry": "a", "hide": ["p"]}]}, "no key 'querry'"),
        ({"rules": [{"bury": "stock:none"}]}, "or an expression such as"),
        ({"rules": [{"boost": "(nn main)"}]}, "`boost` of rule 1.*`nn` needs a query"),
        ({"rules": [{"hide": ["p"], "end": "1/2/2030"}]}, "`end` must be a date"),
        ({"rules": [{"hide": ["p"], "start": "2030-02-01", "end": "2030-01-01"}]}, "before its `start`"),
        ({"rules": [{"hide": {"p"}}]}, "plain JSON: it holds a set"),
        ({"rules": [{}] * 100_001}, "the limit is 100,000"),
    ],
)
def test_a_bad_one_is_named_and_changes_nothing(engine, rules, message):
    with pytest.raises(InputError, match=message):
        engine.set_rules(rules)
    assert engine.rules == {"synonyms": [], "rules": []}


def test_files_on_the_command_line(folder, engine, tmp_path):
    def run(content, name):
        (tmp_path / name).write_text(content, "utf-8-sig")
        return CliRunner().invoke(app, ["rules", str(folder), str(tmp_path / name)])

    rules = [{"hide": ["s1"]}]
    assert run(json.dumps({"rules": rules}), "rules.json").output == "Synonyms: 0. Rules: 1.\n"
    run("# furniture\r\ncouch, sofa,\r\n\r\ni-pod, i pod => ipod\r\n1\\,5 l\uff0cbottle\r\n", "synonyms.txt")
    synonyms = [["couch", "sofa"], {"from": ["i-pod", "i pod"], "to": ["ipod"]}, ["1,5 l", "bottle"]]
    assert "Line 2 is no synonym" in str(run("a, b\ncouch; sofa", "synonyms.txt").exception)
    assert "line 1 column 2" in str(run("{rules}", "rules.json").exception)
    printed = CliRunner().invoke(app, ["rules", str(folder)]).output
    assert json.loads(printed) == engine.rules == {"rules": rules, "synonyms": synonyms}


def test_over_http_a_stale_change_is_refused(folder, engine):
    rules = {"rules": [{"query": "sofa", "pin": ["clock"]}]}
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:
        known = {"If-Match": client.get("/rules").headers["ETag"]}
        assert client.put("/rules", json=rules, headers=known).json() == rules == engine.rules
        assert client.put("/rules", json={}, headers=known).status_code == 412
        assert client.put("/rules", json={"rules": [{}]}).status_code == 400
        assert client.post("/search", json={"query": "sofa"}).json()["hits"][0]["id"] == "clock"


def test_format_1_takes_rules_and_says_that_synonyms_need_a_refit(tmp_path):
    with rankloom.Engine.open(
        shutil.copytree(Path(__file__).parents[1] / "saved/v1/engine", tmp_path / "e")
    ) as engine:
        engine.set_rules(
            {"rules": [{"query": "red trainers", "pin": ["211s"], "bury": "(range price :lt 12)"}]}
        )
        assert ids(engine, "red trainers")[0] == "211s"
        with pytest.raises(InputError, match="rankloom refit"):
            engine.set_rules({"synonyms": [["a", "b"]]})
