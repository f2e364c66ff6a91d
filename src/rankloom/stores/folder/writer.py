"""One write transaction. New files are synced first, and SQLite's commit then makes them the engine."""

import copy
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import sync
from rankloom.index.segment import Segment
from rankloom.stores.database import DATABASE, TABLES, begin_writing, connect, translated_errors
from rankloom.stores.journal import Experiment
from rankloom.stores.journal_file import JOURNAL
from rankloom.stores.manifest import KINDS, Entry, Manifest, Seal, Variant, seal
from rankloom.stores.opensearch.address import refuse_address
from rankloom.text import hash_texts

Save = Callable[[Path], None]


class Writer:
    """Holds SQLite's write lock. Files are only made under that lock, so any unnamed one is rubbish."""

    def __init__(
        self,
        folder: Path,
        connection: sqlite3.Connection,
        manifest: Manifest | None,
        segments: Sequence[Segment],
        challenger_segments: Sequence[Segment] = (),
    ) -> None:
        self.segments = list(segments)
        self._folder, self._connection, self._before = folder, connection, manifest
        self._generation = manifest.generation + 1 if manifest else 1
        self._models = manifest.models if manifest else ""
        self._entries = list(manifest.entries) if manifest else []
        self._seals: dict[str, dict[str, Seal]] = dict(manifest.seals) if manifest else {}
        self._created: list[Path] = []
        self._standby = manifest.standby if manifest else None
        self._experiment = manifest.experiment if manifest else None
        self.challenger: Writer | None = None  # writes variant b of a running experiment
        if self._experiment:
            self.challenger = self.beside(self._standby, challenger_segments)

    def put_documents(self, documents: Iterable[tuple[str, str]]) -> None:
        """Store each (id, JSON), in place of any with that id."""
        self._connection.executemany(f"REPLACE INTO documents VALUES (?, {self._generation}, ?)", documents)

    def delete(self, ids: Sequence[str]) -> int:
        """Returns how many of them there were."""
        self._connection.executemany("DELETE FROM documents WHERE id = ?", ((each,) for each in ids))
        keys = np.unique(hash_texts(ids))
        if self.challenger:
            self.challenger.hide(keys)
        return self.hide(keys)

    def hide(self, keys: np.ndarray) -> int:
        """Mark these distinct keys as deleted in the segments that hold them."""
        count = 0
        for at, segment in enumerate(self.segments):
            rows = segment.locate(keys)
            if len(rows := rows[rows >= 0]):
                self.segments[at] = thinned = segment.without(rows)
                assert thinned.deletions is not None
                self._entries[at] = Entry(
                    self._entries[at].segment, self._store("deletions", thinned.deletions.save)
                )
                count += len(rows)
        return count

    def append(self, segment: Segment) -> None:
        """Add `segment`, whose documents supersede any older ones of the same id."""
        self.hide(segment.records.keys)
        self.replace(slice(len(self.segments), None), segment)

    def replace(self, span: slice, segment: Segment) -> None:
        """An empty segment is kept only if there is no other, since a snapshot needs one."""
        is_needed = len(segment) > 0 or len(self.segments[span]) == len(self.segments)
        self.segments[span] = [segment] if is_needed else []
        self._entries[span] = [Entry(self._store("segments", segment.save))] if is_needed else []

    def replace_models(self, save: Save) -> None:
        """A rollback would now undo more than its promotion, so the way back is dropped."""
        refuse_during(self._experiment)
        self._models, self._standby = self._store("models", save), None

    def beside(self, variant: Variant | None = None, segments: Sequence[Segment] = ()) -> "Writer":
        """A writer of another variant, or of a new and empty one, within the same transaction."""
        other = copy.copy(self)
        other._models, other._entries = (variant.models, list(variant.entries)) if variant else ("", [])
        other.segments, other.challenger, other._experiment = list(segments), None, None
        return other

    def begin_experiment(self, experiment: Experiment, challenger: "Writer") -> None:
        refuse_during(self._experiment)
        self._experiment, self.challenger = experiment, challenger

    def settle_on(self, chosen: "Writer", reversibly: bool = False) -> None:
        """End any experiment, with the variant that `chosen` writes as the live one."""
        self._standby = self._variant() if reversibly else None
        self._models, self._entries, self.segments = chosen._models, chosen._entries, chosen.segments
        self._experiment = self.challenger = None

    @contextmanager
    def committing(self) -> Iterator["Writer"]:
        try:
            yield self
            live, standby = self._variant(), self.challenger._variant() if self.challenger else self._standby
            named = live.folders | (standby.folders if standby else set())
            before = self._before
            if before and named == set(before.seals) and self._experiment == before.experiment:
                return
            seals = {name: self._seals[name] for name in sorted(named)}
            manifest = Manifest(**dict(live), standby=standby, experiment=self._experiment, seals=seals)
            manifest.write(self._connection)
            present = [path for kind in KINDS for path in self._folder.glob(f"{kind}/*")]
            sync(self._folder)
        except BaseException:
            _remove(self._created)
            raise
        # A commit that reports failure may still have reached the disk, so from here its files stay.
        self._connection.execute("COMMIT")
        _remove(path for path in present if f"{path.parent.name}/{path.name}" not in named)

    def _variant(self) -> Variant:
        return Variant(generation=self._generation, models=self._models, entries=self._entries)

    def _store(self, kind: str, save: Save) -> str:
        name = f"{kind}/{secrets.token_hex(6)}"
        self._created.append(self._folder / name)
        save(self._folder / name)
        self._seals[name] = seal(self._folder / name)
        return name


def refuse_during(experiment: Experiment | None) -> None:
    if experiment:
        raise InputError(
            f"Experiment {experiment.id} is running, and its variants must stay as they are. "
            "End it first, with `rankloom experiment promote` or `stop`."
        )


def check_destination(folder: Path, overwrite: bool | None) -> None:
    """Refuse before the work rather than after it. `overwrite` is None where there is no such option."""
    refuse_address(folder)
    if (folder / DATABASE).is_file():
        if not overwrite:
            remedy = "Choose a new folder" if overwrite is None else "Pass --overwrite to replace it"
            raise InputError(f"{folder} already holds an engine. {remedy}.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an engine. Choose a new or empty folder.")
    existing = next(parent for parent in folder.resolve().parents if parent.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot create {folder}: {existing} is not a writable folder.")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `folder` in one step, or else vanishes."""
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{secrets.token_hex(6)}")
    try:
        draft.mkdir(parents=True)
        yield draft
        sync(draft)
        draft.replace(folder)
        sync(folder.parent)
    finally:
        _remove([draft])


def create_store(
    folder: Path, segment: Segment, documents: Iterable[tuple[str, str]], save_models: Save
) -> None:
    """Make an engine of (id, JSON) `documents`. One already in `folder` is as it was until the commit."""

    is_new = not (folder / DATABASE).is_file()

    def fill(root: Path) -> None:
        with translated_errors(root), closing(connect(root, "rwc")) as connection:
            if is_new:
                connection.execute("PRAGMA auto_vacuum = FULL")
            begin_writing(connection)
            for table, columns in TABLES.items():
                connection.execute(f"DROP TABLE IF EXISTS {table}")
                connection.execute(f"CREATE TABLE {table} ({columns})")
            with Writer(root, connection, None, ()).committing() as writer:
                writer.replace_models(save_models)
                writer.append(segment)
                writer.put_documents(documents)
            connection.execute("PRAGMA journal_mode = WAL")  # Only now, or every page is written twice.

    if is_new:
        with drafting(folder) as draft:
            fill(draft)
    else:
        fill(folder.resolve())
        if (folder / JOURNAL).exists():
            notice(f"the log and the ratings of {folder} are kept, and a refit will learn from them.")


def _remove(folders: Iterable[Path]) -> None:
    """A reader that has mapped a file keeps its contents. Windows refuses, and a later write retries."""
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
