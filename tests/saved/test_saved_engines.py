"""Engines that earlier releases saved open whole, answer as they did, and can be changed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from engines import engine_and_store
from fastapi.testclient import TestClient
from saved.make_engine import answers, pages
from typer.testing import CliRunner

import rankloom
from rankloom._storage import FORMAT_VERSION
from rankloom.cli import app
from rankloom.experiments import lifecycle
from rankloom.search import models
from rankloom.server.app import create_app
from rankloom.stores.folder.attachments import read_attachments
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.manifest import latest_manifest
from rankloom.text.analyzer import library_versions


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def saved(request, tmp_path):
    """A copy of the engine, since opening one writes beside it, and what it answered when it was saved."""
    fixture = Path(__file__).with_name(f"v{request.param}")
    folder = shutil.copytree(fixture / "engine", tmp_path / "engine")
    assert latest_manifest(folder).version == request.param
    return folder, json.loads((fixture / "answers.json").read_text("utf-8"))


def test_it_answers_as_it_did(saved):
    folder, recorded = saved
    with rankloom.Engine.open(folder) as engine:
        now = answers(engine)
        assert "pages" not in recorded or pages(engine) == recorded["pages"]
    for part in "size", "documents", "matches":
        assert now[part] == recorded[part]
    for (search, scores), (_, expected) in zip(now["searches"], recorded["searches"], strict=True):
        assert expected, search
        assert scores == pytest.approx(expected, abs=1e-4), search


def test_its_log_ratings_and_experiment_are_there(saved):
    folder, recorded = saved
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:
        header, *rows = (line.split(",") for line in client.get("/logs").text.splitlines())
        assert [row[header.index("clicked")] for row in rows] == ["0", "1", "0"]
        ratings = client.get("/ratings").json()
        assert ratings["ratings"] == recorded["ratings"]
        assert ratings["filter"]["recall_loss"] == 0.1
        assert [each["status"] for each in client.get("/experiments").json()["experiments"]] == ["promoted"]
        assert client.post("/experiments/rollback").status_code == 200
        hits = client.post("/search", json={"query": "red trainers", "k": 3}).json()["hits"]
        assert [hit["id"][:2] for hit in hits] == ["00"] * 3


@pytest.mark.slow
def test_it_takes_writes_and_a_refit_from_what_it_holds(saved):
    folder, recorded = saved
    labels = read_attachments(folder, "labels.parquet")[1]
    with rankloom.Engine.open(folder) as engine:
        engine.add([{"id": "new", "title": "Purple hammock"}])
        engine.delete(["211s"])
    assert CliRunner().invoke(app, ["refit", str(folder)]).exit_code == 0
    with rankloom.Engine.open(folder) as engine:
        assert len(engine) == recorded["size"]
        assert engine.match("(term title:hammock)") == ["new"]
        assert engine.search("blue couch")[0].id[0] == "1"
    assert labels["labels.parquet"]
    assert read_attachments(folder, "labels.parquet")[1] == labels


@pytest.mark.parametrize(
    ("is_running", "steps", "live"),
    [
        (False, [], ""),
        (False, ["roll_back"], "standby."),
        (True, ["stop"], ""),
        (True, ["promote"], "standby."),
        (True, ["promote", "roll_back"], ""),
    ],
)
def test_format_1_keeps_each_variants_labels_and_report(tmp_path, is_running, steps, live):
    """Each step is taken on a backup of the folder that the step before it left."""
    folder = shutil.copytree(Path(__file__).with_name("v1") / "engine", tmp_path / "engine")
    names = "labels.parquet", "report.html"
    for name in *names, *(f"standby.{name}" for name in names):
        (folder / name).write_text(name)  # The saved variants' files are equal, which would hide a mix-up.
    if is_running:
        experiment = '{"id": "e", "method": "split", "share": 0.5, "change": "", "started": 0}'
        with closing(sqlite3.connect(folder / "engine.db", isolation_level=None)) as connection:
            connection.execute(
                "UPDATE manifest SET content = json_set(content, '$.experiment', json(?))", [experiment]
            )
    for number, step in enumerate([*steps, None]):
        back_up(folder, folder := tmp_path / str(number))
        with engine_and_store(folder) as (engine, store):
            getattr(lifecycle, step)(store) if step else engine.delete(["211s"])
    assert read_attachments(folder, *names)[1] == {name: f"{live}{name}".encode() for name in names}
    assert [path.name for path in folder.glob("*.*") if ".db" not in path.name] == ["report.html"]
    assert (folder / "report.html").read_text() == f"{live}report.html"


@pytest.mark.parametrize("has_feedback", [True, False])
@pytest.mark.slow
def test_a_refit_brings_format_1_to_the_new_analysis_with_nothing_lost(tmp_path, has_feedback):
    folder = shutil.copytree(Path(__file__).with_name("v1") / "engine", tmp_path / "engine")
    if not has_feedback:
        (folder / "journal.db").unlink()
    with engine_and_store(folder) as (engine, store):
        held = {each: engine.get(each) for each in engine.match("(and)")}
        ratings, matches = store.journal.ratings(), answers(engine)["matches"]
        assert engine.search("flashlihgt").corrected is None
        with pytest.raises(rankloom.InputError, match=r"`prefix` needs a newer format.*rankloom refit"):
            engine.search("flash", prefix=True)
        assert CliRunner().invoke(app, ["refit", str(folder)]).exit_code == 0
        assert (
            engine.search("flashlihgt").corrected
            == engine.search("flash", prefix=True).corrected
            == "flashlight"
        )
        assert {each: engine.get(each) for each in engine.match("(and)")} == held
        assert store.journal.ratings() == ratings
        now = answers(engine)["matches"]
        assert [each for each in matches if "(nn" not in each and now[each] != matches[each]] == []
        assert engine.search("blue couch")[0].id[0] == "1"
        assert engine.match("(nn style :k 1)", context={"style": [3.5, 0.5, 0.5, 0.5]})[0][:3] == "300"


def test_another_version_of_the_stemmer_is_pointed_out(shop_engine, monkeypatch, capsys):
    rankloom.Engine.open(shop_engine).close()
    assert "PyStemmer" not in capsys.readouterr().err
    monkeypatch.setattr(models, "library_versions", lambda: library_versions() | {"PyStemmer": "99.0"})
    rankloom.Engine.open(shop_engine).close()
    assert "and 99.0 is installed" in capsys.readouterr().err
