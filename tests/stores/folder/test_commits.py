"""Models, labels, report and an experiment's outcome change together, wherever their writer is killed.

A kill leaves the files as they are at that instant. So one run, with the folder copied before each of its
write steps, gives what every kill would leave. `test_crashes.py` does kill, at the price of a run per step.
"""

import shutil
import subprocess
from pathlib import Path

import pytest
import shop
from engines import store_of
from stores.folder.killed_writer import before_each_step

import rankloom
from rankloom.experiments import lifecycle
from rankloom.stores.folder.backup import back_up
from rankloom.training.given_labels import given_labels
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow

CONFIG = {"towers": {"enabled": False}, "ranker": {"trees": 2, "folds": 2}}
LABELS = {"a": shop.pairs()[::5], "b": shop.pairs()[1::4]}
FORMAT_1 = Path(__file__).parents[2] / "saved/v1/engine"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("fitted")
    for name, labels in LABELS.items():
        rankloom.fit(shop.catalogue(), labels, root / name, config=CONFIG).close()
    return root


@pytest.fixture
def left_by_kills(tmp_path_factory):
    def copies_of(folder, operation):
        work, copies, is_watching = tmp_path_factory.mktemp("kills"), [], True

        def copy():
            nonlocal is_watching
            if is_watching:
                is_watching = False
                copies.append(work / str(len(copies)))
                # By another process, since closing a database's file here would release SQLite's locks.
                subprocess.run(["cp", "-Rp", folder, copies[-1]], check=True)
                is_watching = True

        with pytest.MonkeyPatch.context() as patch:
            before_each_step(copy, patch.setattr)
            try:
                operation()
                copy()
            finally:
                is_watching = False
        return copies

    return copies_of


def run(folder, step, **options):
    with store_of(folder) as store:
        return step(store, **options)


def overview(store):
    return lifecycle.overview(store.journal, store.latest().manifest)


def state(folder):
    """Models, labels, report, and the experiments' statuses."""
    with store_of(folder) as store:
        # Measuring results is slow and beside the point.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("rankloom.experiments.results.measure", lambda *_: {})
            statuses = [each["status"] for each in overview(store)["experiments"]]
        labels, report = given_labels(folder).rows(), (folder / "report.html").read_bytes()
        return store.latest().manifest.models, labels, report, statuses


def check_old_then_new(copies, old):
    """Returns the new state, and the first copy that has it."""
    states = list(map(state, copies))
    new, count = states[-1], states.count(old)
    assert new != old and 0 < count < len(states) - 1
    assert [each == new for each in states] == [False] * count + [True] * (len(states) - count)
    return new, copies[count]


def test_a_labelled_refit_killed_at_each_step(fitted, tmp_path, left_by_kills):
    old = state(folder := shutil.copytree(fitted / "a", tmp_path / "engine"))
    new, _ = check_old_then_new(left_by_kills(folder, lambda: refit_engine(folder, LABELS["b"])), old)
    assert new[1] == state(fitted / "b")[1] and new[0] != old[0] and new[2] != old[2]


def test_a_fit_that_overwrites_an_experiment_killed_at_each_step(fitted, tmp_path, left_by_kills, capsys):
    started = run(folder := shutil.copytree(fitted / "a", tmp_path / "engine"), lifecycle.start)
    old = state(folder)

    def overwrite():
        rankloom.fit(shop.catalogue(), LABELS["b"], folder, config=CONFIG, overwrite=True).close()

    new, _ = check_old_then_new(left_by_kills(folder, overwrite), old)
    assert new[1] == state(fitted / "b")[1] and new[2] != old[2] and new[3] == ["stopped"]
    notices = capsys.readouterr().err
    assert f"will stop experiment {started['id']}" in notices and f"{started['id']} is stopped" in notices
    assert run(folder, overview)["experiments"][0]["ended"] > started["started"]


def test_each_step_of_an_experiment_killed_at_each_step(fitted, tmp_path, left_by_kills):
    folder = shutil.copytree(fitted / "a", tmp_path / "engine")
    a, b = state(folder), state(fitted / "b")

    def killed(step, **options):
        old = state(folder)
        return check_old_then_new(left_by_kills(folder, lambda: run(folder, step, **options)), old)

    assert killed(lifecycle.start, other=fitted / "b")[0] == (*a[:3], ["running"])
    promoted, barely = killed(lifecycle.promote)
    assert promoted[1:] == (*b[1:3], ["promoted"])
    assert killed(lifecycle.roll_back)[0] == (*a[:3], ["rolled back"])
    # What the killed promotion never told the journal is not lost by whatever comes next.
    run(undone := shutil.copytree(barely, tmp_path / "undone"), lifecycle.roll_back)
    assert state(undone) == (*a[:3], ["rolled back"])
    run(barely, lifecycle.start)
    run(barely, lifecycle.stop)
    assert state(barely) == (*promoted[:3], ["stopped", "promoted"])


def test_a_rollback_in_format_1_killed_at_each_step(fitted, tmp_path, left_by_kills):
    folder = shutil.copytree(FORMAT_1, tmp_path / "engine")
    # The saved variants have equal labels and reports, in which a mix-up would not show.
    shutil.copyfile(next(fitted.glob("a/attachments/*/labels.parquet")), folder / "standby.labels.parquet")
    shutil.copyfile(fitted / "a/report.html", folder / "standby.report.html")
    old = state(folder)
    copies = left_by_kills(folder, lambda: run(folder, lifecycle.roll_back))
    new, barely = check_old_then_new(copies, old)
    assert new[1:] == (*state(fitted / "a")[1:3], ["rolled back"])
    for copy in copies[: copies.index(barely) : 6]:
        run(copy, lifecycle.roll_back)
        assert state(copy) == new


def test_a_killed_backups_hidden_copy_is_removed_by_the_next(fitted, tmp_path, left_by_kills):
    (backups := tmp_path / "backups").mkdir()
    copies = left_by_kills(backups, lambda: back_up(fitted / "a", backups / "monday"))
    assert sum(any(copy.glob(".*/**/engine.db")) for copy in copies) > 10
    for copy in copies[::5]:
        back_up(fitted / "a", copy / "tuesday")
        assert not any(copy.glob(".*/**/engine.db"))
