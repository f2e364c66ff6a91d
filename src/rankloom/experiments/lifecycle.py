"""Starting and ending an experiment. Each step is one commit, so every process sees it at once."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom.engine.warm_up import warm_up_for
from rankloom.experiments import variants
from rankloom.experiments.results import measure, summarise
from rankloom.search.models import Models
from rankloom.stores.folder import updates
from rankloom.stores.folder.commit import FolderCommit
from rankloom.stores.folder.manifest import Manifest
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.folder.swapping import require_same_models
from rankloom.stores.folder.writer import refuse_during
from rankloom.stores.journal import Experiment, Journal, Method

NEEDS_A_FOLDER = "Experiments need an engine in a folder. Compare there, and publish the winner."


def start(
    store: FolderStore[Models],
    method: Method = "interleave",
    share: float | None = None,
    other: Path | None = None,
    index: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Variant b has the models of the engine in `other`, or these [index] settings, or neither (A/A)."""
    share = share if share is not None else 0.5 if method == "split" else 1.0
    if not 0 < share <= 1 or (share, method) == (1, "split"):
        most = "below" if method == "split" else "at most"
        raise InputError(
            f"The share is {share:g}, or {100 * share:g}%. It must be above 0 and {most} 1, which is 100%."
        )
    if other is not None and index:
        raise InputError("Give either a second engine or index settings, so that one thing is compared.")
    with store.reading() as reader, progress("Preparing variant b"):
        since = reader.commit
        refuse_during(since.manifest.experiment)
        if not len(since.snapshot):
            raise InputError(f"{store.folder} holds no documents. Add some before an experiment.")
        if can_roll_back(since.manifest):
            notice("once this experiment starts, the last promotion can no longer be rolled back.")
        b = variants.with_index(since, index or {}) if other is None else variants.with_models(reader, other)
        warm_up_for(reader, b.segments[0], b.models)
    if _ends_filter(since.models, b.models):
        notice("b has no relevance filter, so promoting it will turn the live one off.")
    experiment = Experiment(
        id=secrets.token_hex(4), method=method, share=share, change=b.change, started=time.time()
    )
    with store.writing() as (reader, writer):
        require_same_models(reader, since)
        if writer.ended_experiment:  # A kill may have kept the last outcome out of the journal.
            _record(store.journal, writer.ended_experiment)
        challenger = writer.for_variant()
        writer.begin_experiment(experiment, challenger)
        challenger.replace_models(b.models.save)
        challenger.attach(b.attachments or {})
        for segment in b.segments:
            challenger.append(segment)
        updates.catch_up(reader, challenger, b.models, since.manifest.generation)
    store.journal.record_experiment(experiment)
    return summarise(store.journal, experiment, True)


def stop(store: FolderStore[Models], meant: str | None = None) -> dict[str, Any]:
    """Keep a, and drop b. Like the next two, it refuses any experiment but the one whose id is `meant`."""
    with store.writing() as (reader, writer):
        writer.ended_experiment = ended = _running(reader.commit, meant).ended_as("stopped")
        writer.make_live(writer)
    return _record(store.journal, ended)


def promote(store: FolderStore[Models], meant: str | None = None) -> dict[str, Any]:
    """Make b live, and keep a for a rollback."""
    with store.writing() as (reader, writer):
        writer.ended_experiment = ended = _running(reader.commit, meant).ended_as("promoted")
        assert writer.challenger is not None
        if promotion_ends_filter(reader.commit):
            notice("b has no relevance filter, so this turns the live one off. A rollback brings it back.")
        writer.make_live(writer.challenger, allow_rollback=True)
    return _record(store.journal, ended)


def roll_back(store: FolderStore[Models], meant: str | None = None) -> dict[str, Any]:
    """Return everyone to a: undo the last promotion, or stop the experiment if it is still running."""
    if store.latest().manifest.experiment:
        return stop(store, meant)
    with store.writing() as (reader, writer):
        refuse_during(reader.commit.manifest.experiment)
        if (standby := reader.commit.manifest.standby) is None:
            raise InputError(
                "There is no promotion to undo. One can be undone until the models next change, or the next "
                "experiment starts."
            )
        # Format 1 kept ended experiments in the journal alone.
        promoted = writer.ended_experiment or next(reversed(store.journal.experiments()), None)
        _require(meant, promoted, "the last to be promoted")
        old = store.standby(reader.commit)
        restored = writer.for_variant(standby, old.snapshot.segments)
        updates.catch_up(reader, restored, old.models, standby.generation)
        writer.make_live(restored)
        writer.ended_experiment = ended = promoted and promoted.ended_as("rolled back")
    return _record(store.journal, ended) if ended else {}


def overview(journal: Journal, manifest: Manifest | None, count: int = 20) -> dict[str, Any]:
    """The latest experiments with their results, newest first.

    The manifest overrules the journal, which is written after the commit and so may lag behind it.
    """
    running, ended = (manifest.experiment, manifest.ended_experiment) if manifest else (None, None)
    by_id = {each.id: each for each in journal.experiments()}
    if ended:
        by_id[ended.id] = _with_stored_result(journal, ended)
    if running:
        by_id[running.id] = running
    newest_first = sorted(by_id.values(), key=lambda each: (each == running, each.started), reverse=True)
    return {
        "experiments": [summarise(journal, each, each == running) for each in newest_first[:count]],
        "can_roll_back": bool(manifest and can_roll_back(manifest)),
    }


def can_roll_back(manifest: Manifest) -> bool:
    return manifest.standby is not None and manifest.experiment is None


def promotion_ends_filter(commit: FolderCommit[Models]) -> bool:
    return commit.challenger is not None and _ends_filter(commit.models, commit.challenger.models)


def _ends_filter(a: Models, b: Models) -> bool:
    return a.relevance is not None and b.relevance is None


def _running(commit: FolderCommit[Any], meant: str | None) -> Experiment:
    _require(meant, commit.manifest.experiment, "running")
    if commit.manifest.experiment is None:
        raise InputError("No experiment is running. Begin one with `rankloom experiment start`.")
    return commit.manifest.experiment


def _require(meant: str | None, actual: Experiment | None, role: str) -> None:
    if meant is not None and (actual is None or actual.id != meant):
        raise InputError(
            f"Experiment {meant[:40]!r} is not {role}; {actual.id if actual else 'none'} is. "
            "Nothing was changed. Look at the experiments again."
        )


def _with_stored_result(journal: Journal, experiment: Experiment) -> Experiment:
    results = (each.result for each in journal.experiments() if each.id == experiment.id)
    return experiment.model_copy(update={"result": next(results, None)})


def _record(journal: Journal, ended: Experiment) -> dict[str, Any]:
    """Put an ended experiment in the journal, and summarise it. Its result is measured only once."""
    result = _with_stored_result(journal, ended).result or measure(journal, ended)
    ended = ended.model_copy(update={"result": result})
    journal.record_experiment(ended)
    return summarise(journal, ended, False)
