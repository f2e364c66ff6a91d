import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from engines import engine_and_store

import rankloom
from rankloom.index.segment import Segment
from rankloom.stores.folder.backup import back_up
from rankloom.training.refit import refit_engine

# Each commit rewrites both of a writer's pair with the same round, so half of an update would show.
WRITER = """
import sys, rankloom
engine, name = rankloom.Engine.open(sys.argv[1]), sys.argv[2]
for round in range(8):
    pair = [{"id": f"{name} {side}", "title": f"pair {name} r{round}"} for side in ("left", "right")]
    engine.add([*pair, {"id": f"{name} {round}", "title": "kept"}, {"id": f"{name} gone", "title": "gone"}])
    engine.delete([f"{name} gone"])
"""


def check_pairs(engine):
    for name in "ab":
        titles = [hit.fields["title"] for hit in engine.search("pair", where=f"(term title:{name})")]
        assert len(titles) in (0, 2) and len(set(titles)) <= 1
        if titles:
            hits = engine.search("pair", where=f'(term title:"{titles[0]}")')
            assert [hit.fields["title"] for hit in hits] in ([], titles)
    assert len(engine.match("(nn look :k 10)", context={"look": [1.0] * 8})) == 10


@pytest.mark.slow
def test_two_writers_four_readers_backups_and_a_refit(folder, tmp_path):
    engine, finished = rankloom.Engine.open(folder), threading.Event()

    def read():
        while not finished.wait(0.04):
            check_pairs(engine)

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read) for _ in range(4)]
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder, name]) for name in "ab"]
        try:
            copies = 0
            while any(writer.poll() is None for writer in writers):
                if not finished.wait(0.2) and engine.get("a 0"):
                    copies += 1
                    back_up(folder, tmp_path / str(copies))
                    with rankloom.Engine.open(tmp_path / str(copies)) as copy:
                        check_pairs(copy)
                    if copies == 1:
                        refit_engine(folder, None)
        finally:
            finished.set()
            statuses = [writer.wait() for writer in writers]
        for reader in readers:
            reader.result()
    assert statuses == [0, 0] and copies
    assert (len(engine.match("(term title:kept)")), len(engine)) == (16, 1101 + 16 + 4)


def test_a_reader_does_not_wait_for_a_writer_and_keeps_its_snapshot(folder):
    with engine_and_store(folder) as (engine, store), store.reading() as early:
        with store.writing() as (_, writer):
            writer.delete(["extra"])
            with rankloom.Engine.open(folder) as other:
                assert other.search("extra")[0].id == engine.search("extra")[0].id == "extra"
        engine.add([{"id": "d0", "title": "changed"}])
        assert not engine.search("extra")
        assert early.fields(["extra", "d0"]) == [{"title": "old extra"}, {"title": "old again"}]
        assert early.commit.snapshot.ids(early.commit.snapshot.docs())[-2:] == ["d0", "extra"]


def test_a_reader_whose_files_a_merge_removes_moves_on(folder, monkeypatch):
    writer, load = rankloom.Engine.open(folder), Segment.load

    def load_after_a_write(path):
        monkeypatch.setattr(Segment, "load", load)
        writer.add([{"id": "late", "title": "late"}])
        return load(path)

    monkeypatch.setattr(Segment, "load", load_after_a_write)
    assert rankloom.Engine.open(folder).get("late") == {"title": "late"}


def test_an_open_engine_follows_a_fit_that_overwrites_it(folder):
    with rankloom.Engine.open(folder) as engine:
        rankloom.fit([{"id": "only", "name": "other"}], None, folder, overwrite=True).close()
        assert engine.match("(term name:other)") == ["only"]
        assert len([*folder.glob("segments/*"), *folder.glob("models/*")]) == 2


def test_segments_stay_few_and_space_comes_back(folder, monkeypatch):
    def size():
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    monkeypatch.setattr("rankloom.stores.folder.merging._SMALL", 1)
    with engine_and_store(folder) as (engine, store):
        for batch in range(20):
            engine.add([{"id": f"n{batch}.{at}", "title": "new"} for at in range(3)])
            assert len(store.latest().snapshot.segments) <= 4
        store.shrink()
        before = size()
        engine.delete([f"d{at}" for at in range(1000)])
        assert size() < before / 3 and len(engine) == 161
