"""Folders as users keep them: restored by a move, mounted, or open to reading only."""

import errno
import os
from pathlib import Path

import pytest
from engines import engine_and_store, store_of
from fastapi.testclient import TestClient

import rankloom
from rankloom import InputError
from rankloom.server.app import create_app
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.destination import drafting_engine
from rankloom.stores.folder.swapping import swap

DOCS = [{"id": "only", "title": "new"}]


@pytest.fixture
def restore(folder, tmp_path):
    """Backs the engine up now, and returns the step that moves the backup into its place."""
    back_up(folder, tmp_path / "backup")

    def move():
        folder.rename(tmp_path / "former")
        (tmp_path / "backup").rename(folder)

    return move


def test_a_server_follows_a_restored_backup(folder, restore, tmp_path):
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:

        def click_on(query):
            answer = client.post("/search", json={"query": query, "k": 1}).json()
            click = {"search_id": answer["search_id"], "doc_id": answer["hits"][0]["id"]}
            client.post("/events", json=click).raise_for_status()
            return click["doc_id"]

        client.post("/documents", json=[{"id": "before", "title": "earlier"}])
        assert click_on("earlier") == "before"
        restore()
        assert click_on("extra") == "extra"
        client.post("/documents", json=[{"id": "after", "title": "later"}]).raise_for_status()
        assert click_on("later") == "after"
    for place, clicked in (folder, ["extra", "after"]), (tmp_path / "former", ["before"]):
        with engine_and_store(place) as (engine, store):
            assert next(store.journal.searches())["clicks"].list.first().to_list() == clicked
            assert engine.get(clicked[-1])


def test_an_engine_that_was_moved_away_refuses_until_one_is_back(folder, tmp_path):
    with rankloom.Engine.open(folder) as engine:
        folder.rename(tmp_path / "away")
        for call in lambda: engine.search("extra"), lambda: engine.add(DOCS):
            with pytest.raises(OSError, match="moved or removed"):
                call()
        (tmp_path / "away").rename(folder)
        assert engine.search("extra")[0].id == "extra"


def test_work_that_began_before_a_restore_leaves_the_backup_whole(folder, restore):
    with engine_and_store(folder) as (engine, store):
        engine.delete(["extra"])
        since = store.latest()
        with pytest.raises(OSError, match="moved or changed"), store.writing() as (_, writer):
            writer.delete(["d1"])
            restore()
        with pytest.raises(InputError, match="Another engine was moved"):
            swap(store, since, since.snapshot.segments[0], since.models)
    with rankloom.Engine.open(folder) as engine:
        assert engine.get("extra") and engine.get("d1")


@pytest.fixture
def read_only(monkeypatch):
    """Permissions do not bind root, so the folder is only said to be read-only."""

    def as_reader(call):
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", lambda *_: False)
            return call()

    return as_reader


def test_a_reader_without_write_access_follows_a_writer(folder, read_only):
    with read_only(lambda: rankloom.Engine.open(folder)) as reader:
        with rankloom.Engine.open(folder) as writer:
            writer.delete([f"d{at}" for at in range(1000)])
        assert read_only(lambda: len(reader.search("old", 200))) == 101
        with rankloom.Engine.open(folder) as writer:  # While it is open, its commit is in the WAL alone.
            writer.add(DOCS)
            assert read_only(lambda: reader.get("only")) == {"title": "new"}


def test_a_read_without_a_lock_is_refused_if_a_write_overtakes_it(folder, read_only):
    with (
        read_only(lambda: store_of(folder)) as store,
        pytest.raises(OSError, match="Try again"),
        store.reading(),
        rankloom.Engine.open(folder) as writer,
    ):
        writer.add(DOCS)


@pytest.mark.parametrize("command", ["fit", "backup"])
def test_an_empty_mounted_volume_takes_an_engine(folder, tmp_path, monkeypatch, command):
    """Simulated: nothing is renamed onto, into or out of a mount, and its parent is read-only."""
    (volume := tmp_path.resolve() / "volume").mkdir()
    (volume / "lost+found").mkdir()

    def replace(source, target, original=Path.replace):
        if (volume in source.parents) != (volume in Path(target).parents) or target == volume:
            raise OSError(errno.EBUSY, "Device or resource busy")
        return original(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(os, "access", lambda path, _: path != volume.parent)
    rankloom.fit(DOCS, None, volume).close() if command == "fit" else back_up(folder, volume)
    with rankloom.Engine.open(volume) as engine:
        assert len(engine) == (1 if command == "fit" else 1101)
    assert (volume / "report.html").is_file() and not list(volume.glob(".*"))


def test_a_backup_leaves_the_draft_of_a_running_one_alone(folder, tmp_path):
    with drafting_engine(tmp_path / "slow") as draft:
        (draft / "file").touch()
        back_up(folder, tmp_path / "quick")
    assert (tmp_path / "slow/file").exists() and not list(tmp_path.glob(".*"))
