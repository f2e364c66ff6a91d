import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import shop
from engines import store_of
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom._arrays import Ragged
from rankloom._storage import FORMAT_VERSION, load_tree, replacing, save_tree
from rankloom.cli import app
from rankloom.experiments import lifecycle
from rankloom.search.models import Models
from rankloom.stores import seals
from rankloom.stores.folder.backup import back_up
from rankloom.stores.journal import LoggedSearch, Rating
from rankloom.training.refit import refit_engine

NEWER = FORMAT_VERSION + 1


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


DAMAGE = {
    "flipped": flip_a_byte,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"\xff" * path.stat().st_size),
    "removed": lambda path: path.unlink(),
}


@pytest.fixture(autouse=True)
def every_file_counts_as_large(monkeypatch):
    monkeypatch.setattr(seals, "_ALWAYS_CHECKED_BYTES", 0)


def search_files(folder):
    return [path for path in folder.glob("*/*/*") if path.parent.parent.name != "attachments"]


def execute(folder, statement):
    with closing(sqlite3.connect(folder / "engine.db", isolation_level=None)) as connection:
        connection.executescript(statement)


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_damaged_file_is_named(stored_folder, tmp_path, damage):
    paths = [path.relative_to(stored_folder) for path in search_files(stored_folder)]
    assert {path.parts[0] for path in paths} == {"models", "segments", "deletions"}
    for number, path in enumerate(paths + ["engine.db"] * (damage != "flipped")):
        copy = shutil.copytree(stored_folder, tmp_path / str(number))
        DAMAGE[damage](copy / path)
        with pytest.raises(InputError, match="is damaged") as error:
            rankloom.Engine.open(copy)
        assert str(path) in str(error.value)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE manifest SET content = '{}'",
        "UPDATE manifest SET content = replace(content, 'segments/', 'segments/../../')",
        "UPDATE manifest SET version = 'one'",
        "DELETE FROM manifest",
        "DROP TABLE documents",
        "DELETE FROM documents",
        "UPDATE documents SET fields = '{'",
    ],
)
def test_a_damaged_database_is_named(folder, statement):
    execute(folder, statement)
    with pytest.raises(InputError, match=r"engine\.db is damaged"):
        rankloom.Engine.open(folder).search("old")


def overwrite_the_last_pages(path):
    path.write_bytes(path.read_bytes()[:-20_000] + b"\xff" * 20_000)


@pytest.mark.parametrize(
    "damage", [*(DAMAGE[name] for name in DAMAGE if name != "flipped"), overwrite_the_last_pages]
)
def test_the_journal_outlives_a_damaged_database(folder, tmp_path, damage):
    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    with store_of(folder) as store:
        for user in "ann", "bo":
            store.journal.record_search(LoggedSearch(user, 0, f"{user} asks", ["d1"], [""], user_id=user))
        store.journal.record_ratings([Rating("rated", None, "d1", 3, 0)])
        lifecycle.start(store)
        experiment = lifecycle.stop(store)["id"]
    damage(folder / "engine.db")
    assert "Erased 1 " in run("logs", "prune", folder, "--user-id", "bo")
    for stage in "damaged", "fitted":
        run("ratings", "export", folder, "-o", sheet := tmp_path / f"{stage}.csv")
        assert "rated,d1,3" in sheet.read_text("utf-8") and "ann asks" in run("logs", "export", folder)
        assert experiment in run("experiment", "report", folder)
        with rankloom.fit([{"id": "only", "title": "new"}], None, folder, overwrite=True) as engine:
            assert engine.search("new")[0].id == "only"
        with store_of(folder) as store:
            assert len(list(folder.glob("*/*"))) == len(store.latest().manifest.seals)


def test_damaged_labels_are_named_and_stop_only_what_needs_them(tmp_path):
    folder, labels = tmp_path / "engine", shop.pairs()[::4]
    config = {"towers": {"enabled": False}, "ranker": {"trees": 2, "folds": 2}}
    rankloom.fit(shop.catalogue(), labels, folder, config=config).close()
    flip_a_byte(next(folder.glob("attachments/*/labels.parquet")))
    with rankloom.Engine.open(folder) as engine:
        assert engine.search("sofa")
    with pytest.raises(InputError, match=r"labels\.parquet is damaged"):
        refit_engine(folder, None)
    with pytest.raises(InputError, match=r"attachments.* is damaged"):
        back_up(folder, tmp_path / "copy")
    refit_engine(folder, labels)
    assert back_up(folder, tmp_path / "copy") == len(shop.catalogue())


def test_a_newer_format_is_named_whatever_else_has_changed(folder):
    execute(folder, f"DROP TABLE manifest; CREATE TABLE manifest AS SELECT {NEWER} AS version")
    with pytest.raises(InputError, match=f"format version {NEWER}, from a newer rankloom"):
        rankloom.Engine.open(folder)


def resaved_models(folder, change):
    """The engine's models as a release with other settings would have saved them."""
    tree = load_tree(next(folder.glob("models/*")))
    change(tree["settings"])
    save_tree(folder / "other", tree)
    return folder / "other"


def test_models_open_without_a_later_setting_and_are_refused_with_an_unknown_one(folder, stored_folder):
    older = resaved_models(folder, lambda settings: (settings.pop("labels"), settings["ranker"].pop("folds")))
    assert Models.load(older).settings == Models.load(next(stored_folder.glob("models/*"))).settings
    shutil.rmtree(older)
    with pytest.raises(InputError, match=r"from a newer rankloom.*`ranker.forests`"):
        Models.load(resaved_models(folder, lambda settings: settings["ranker"].update(forests=2)))


def test_a_tree_that_travels_without_its_manifest_has_a_version_too(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rankloom._storage.FORMAT_VERSION", NEWER)
        save_tree(tmp_path / "tree", {})
    with pytest.raises(
        InputError, match=rf"tree has format version {NEWER}, from a newer rankloom\. Upgrade to open it\.$"
    ):
        load_tree(tmp_path / "tree")


def test_a_file_is_replaced_whole_and_through_its_link(tmp_path):
    (file := tmp_path / "file").write_text("old")
    (link := tmp_path / "link").symlink_to(file)
    with pytest.raises(KeyboardInterrupt), replacing(link) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert file.read_text() == "old"
    with replacing(link) as draft:
        draft.write_text("new")
    assert file.read_text() == "new" and link.is_symlink() and sorted(tmp_path.iterdir()) == [file, link]


def test_opening_reads_a_large_file_only_once_after_it_was_copied(stored_folder, tmp_path, monkeypatch):
    copy, checked = shutil.copytree(stored_folder, tmp_path / "copy", copy_function=shutil.copyfile), []
    checksum = seals._checksum
    monkeypatch.setattr(seals, "_checksum", lambda path: checked.append(path) or checksum(path))
    for _ in range(2):
        rankloom.Engine.open(copy).close()
        assert sorted(checked) == sorted(search_files(copy.resolve()))


def test_backup_finds_decay_that_left_no_trace(folder, tmp_path):
    path = max(folder.glob("segments/*/arrays.bin"), key=os.path.getsize)
    stamp = path.stat().st_mtime
    flip_a_byte(path)
    os.utime(path, (stamp, stamp))
    with pytest.raises(InputError, match="is damaged"):
        back_up(folder, tmp_path / "copy")
    assert not list(tmp_path.glob("*copy*"))


def test_backup_never_writes_over_anything(folder, tmp_path):
    back_up(folder, tmp_path / "copy")
    for destination in tmp_path / "copy", folder, folder / "inner", tmp_path, tmp_path / "copy/engine.db":
        with pytest.raises(InputError, match="Choose"):
            back_up(folder, destination)


def test_a_tree_comes_back_as_it_was_and_shares_what_it_shared(tmp_path):
    matrix = np.arange(6000, dtype=np.float32).reshape(2, -1)
    rows = Ragged.from_lengths(np.zeros(0, np.uint64), [0])
    save_tree(
        tmp_path / "tree",
        {"a": matrix, "b": {"same": matrix, "turned": matrix.T[:3]}, "rows": rows, "c": None},
    )
    tree = load_tree(tmp_path / "tree")
    np.testing.assert_array_equal(tree["b"]["same"], matrix, strict=True)
    np.testing.assert_array_equal(tree["b"]["turned"], matrix.T[:3], strict=True)
    assert np.shares_memory(tree["a"], tree["b"]["same"]) and tree["rows"].rows == 1 and tree["c"] is None
