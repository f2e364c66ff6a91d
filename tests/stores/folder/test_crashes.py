"""A writer that dies, or finds the disk full, leaves exactly the old state or exactly the new one."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from engines import engine_and_store, store_of

import rankloom
from rankloom.stores.folder.attachments import read_attachments
from rankloom.stores.folder.backup import back_up
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource", reason="these faults are simulated by POSIX means")

NEW = [{"id": "d1", "title": "new one"}, {"id": "fresh", "title": "new two " * 2000}]


def state(folder):
    """What SQLite holds and what the index holds, which a torn write would set apart."""
    with engine_and_store(folder) as (engine, store), store.reading() as reader:
        hits = engine.search("new old extra w1", 20)
        return list(reader.documents()), engine.match("(and)"), [(hit.id, hit.score) for hit in hits]


def unnamed_folders(folder):
    with store_of(folder) as store:
        named = store.latest().manifest.seals
    return {path.relative_to(folder).as_posix() for path in folder.glob("*/*")} - set(named)


@pytest.fixture
def small_folder(tmp_path):
    docs = [{"id": f"d{at}", "title": f"old w{at % 9}"} for at in range(30)]
    with rankloom.fit([*docs, {"id": "extra", "title": "old extra"}], None, tmp_path / "small") as engine:
        engine.delete(["d20"])
    return tmp_path / "small"


@pytest.mark.parametrize("operation", ["add", "delete", "refit", "overwrite"])
def test_a_writer_killed_at_each_step(small_folder, tmp_path, operation):
    script, work = Path(__file__).with_name("killed_writer.py"), tmp_path / "work"
    subprocess.run([sys.executable, script, small_folder, work, operation], check=True, timeout=300)
    copies = [work / str(step) for step in range(1, len(list(work.glob("[0-9]*"))) + 1)]
    old, states = state(small_folder), list(map(state, copies))
    new = states[-1]
    assert len(copies) > 10 and states[0] == old and (new != old or operation == "refit")
    assert states == [old] * states.count(old) + [new] * (len(states) - states.count(old))
    for copy in copies:
        assert (copy / "report.html").read_bytes() == read_attachments(copy, "report.html")[1]["report.html"]
    if operation in ("add", "overwrite"):
        assert new[0][-1] == ("fresh", {"title": "new two"})
    for copy in copies[::4]:  # The lock is gone, and the next write clears up.
        with rankloom.Engine.open(copy) as engine:
            engine.add([{"id": "after", "title": "after"}])
        assert not unnamed_folders(copy)


def attempt_add(folder):
    with rankloom.Engine.open(folder) as engine:
        engine.add(NEW)


@pytest.mark.parametrize(
    "operation", [attempt_add, lambda folder: refit_engine(folder, None)], ids=["add", "refit"]
)
def test_no_space_at_each_sync(small_folder, tmp_path, monkeypatch, operation):
    old = state(small_folder)
    operation(finished := shutil.copytree(small_folder, tmp_path / "finished"))
    outcomes = set()
    for failing in itertools.count(1):
        copy, calls = shutil.copytree(small_folder, tmp_path / str(failing)), itertools.count(1)

        def fsync(_, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                operation(copy)
                acknowledged = True
            except OSError:
                acknowledged = False
        outcomes.add(acknowledged)
        assert state(copy) == (state(finished) if acknowledged else old) and not unnamed_folders(copy)
        if next(calls) <= failing:
            break
    assert outcomes == {False, True}


def test_a_file_size_limit_in_our_files_and_in_sqlites(folder, tmp_path):
    old = state(folder)
    attempt_add(finished := shutil.copytree(folder, tmp_path / "finished"))
    big = [{"id": f"big{at}", "title": "x", "unindexed": "y" * 100_000} for at in range(9)]
    causes, usual = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with rankloom.Engine.open(folder) as engine:
        for limit, docs in (100, NEW), (3000, NEW), (40_000, big), (600_000, big):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
            try:
                with pytest.raises(OSError) as error:
                    engine.add(docs)
                with pytest.raises(OSError):
                    back_up(folder, tmp_path / "copy") if limit < 100_000 else engine.add(docs)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            causes.append(str(error.value))
            assert state(folder) == old and not list(tmp_path.glob("*copy*"))
        engine.add(NEW)
    assert ["engine.db" in cause for cause in causes] == [False, False, True, True]
    assert state(folder) == state(finished) and not unnamed_folders(folder)
