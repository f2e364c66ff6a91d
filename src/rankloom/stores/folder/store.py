"""An engine's folder: a SQLite database that is the only commit point, and the files that it names."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from rankloom._errors import InputError
from rankloom._storage import damaged
from rankloom.index.segment import Deletions, Segment
from rankloom.stores.database import DATABASE, begin_writing, connect, in_our_terms, translated_errors
from rankloom.stores.journal_file import JournalFile
from rankloom.stores.manifest import Entry, Manifest, Variant, verify
from rankloom.stores.opensearch.address import refuse_address
from rankloom.stores.snapshot import EmbeddedSnapshot
from rankloom.stores.writer import Writer

_MAPPED_BYTES = 1 << 31  # Fetching a hit's fields then takes no system call.
M = TypeVar("M")  # the models, which a store keeps without looking inside
Document = tuple[
    str, dict[str, Any]
]  # an id, and the fields under the user's names, of which one may be `id`


@dataclass(frozen=True)
class Commit(Generic[M]):
    """One committed state, loaded. It stays usable after later commits have removed its files."""

    token: str
    manifest: Manifest
    snapshot: EmbeddedSnapshot
    models: M
    challenger: "Commit[M] | None" = None  # variant b of the manifest's experiment


@dataclass(frozen=True)
class Reader(Generic[M]):
    """A commit, and the documents as they were at that commit."""

    commit: Commit[M]
    connection: sqlite3.Connection
    folder: Path

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        """Of documents that the snapshot holds."""
        statement = f"SELECT id, fields FROM documents WHERE id IN ({','.join('?' * len(ids))})"
        stored = dict(self.connection.execute(statement, ids))
        try:
            return json.loads(f"[{','.join([stored[each] for each in ids])}]")
        except (KeyError, TypeError, ValueError):
            raise damaged(self.folder / DATABASE, "a document is missing or unreadable") from None

    def documents(self, after_generation: int = 0) -> Iterator[Document]:
        """Those written since, oldest first."""
        # A written row goes to the end, so the recent ones are found without reading the rest.
        earlier = "SELECT rowid FROM documents WHERE generation <= ? ORDER BY rowid DESC LIMIT 1"
        last = after_generation and self.connection.execute(earlier, [after_generation]).fetchone()
        statement = "SELECT id, fields FROM documents WHERE rowid > ? ORDER BY rowid"
        for doc_id, fields in self.connection.execute(statement, last or [0]):
            try:
                yield doc_id, json.loads(fields)
            except (TypeError, ValueError):
                raise damaged(self.folder / DATABASE, "a document is unreadable") from None


class EmbeddedStore(Generic[M]):
    """Any number of threads and processes may read and write. Each read sees the latest commit."""

    def __init__(self, folder: Path, load_models: Callable[[Path], M]) -> None:
        refuse_address(folder)
        if not (folder / DATABASE).is_file():
            cause = "is not an engine" if folder.exists() else "does not exist"
            if (folder / "segments").is_dir():
                raise damaged(folder, f"{DATABASE} is missing")
            raise InputError(f"{folder} {cause}. Make an engine with `rankloom fit DOCS -o FOLDER`.")
        self.folder = folder.resolve()
        self.journal = JournalFile(self.folder)
        self._load_models = load_models
        self._commit: Commit[M] | None = None
        self._loading = threading.Lock()
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # by process: a connection must not cross a fork
        self.latest()

    def latest(self) -> Commit[M]:
        with self.reading() as reader:
            return reader.commit

    @contextmanager
    def reading(self) -> Iterator[Reader[M]]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            try:
                connection = idle.pop()
            except IndexError:
                connection = connect(self.folder)
                connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
            try:
                yield Reader(self._begin_reading(connection), connection, self.folder)
            finally:
                connection.rollback()
                idle.append(connection)
        except sqlite3.DatabaseError as error:
            raise in_our_terms(error, self.folder) from None

    @contextmanager
    def writing(self) -> Iterator[tuple[Reader[M], Writer]]:
        """Wait for other writers, and commit on leaving: all of the changes or none."""
        with translated_errors(self.folder), closing(connect(self.folder)) as connection:
            begin_writing(connection)
            commit = self._load(connection, self._token(connection))
            challenging = commit.challenger.snapshot.segments if commit.challenger else ()
            writer = Writer(self.folder, connection, commit.manifest, commit.snapshot.segments, challenging)
            with writer.committing():
                yield Reader(commit, connection, self.folder), writer

    def standby(self, commit: Commit[M]) -> Commit[M]:
        """The variant that a promotion replaced, as it was then. The caller holds the write lock."""
        assert commit.manifest.standby is not None
        return self._variant(commit.token, commit.manifest, commit.manifest.standby, [])

    def shrink(self) -> None:
        """Fold SQLite's log into the database, unless someone is using it."""
        with translated_errors(self.folder), closing(connect(self.folder)) as connection:
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()
        self.journal.close()
        self._commit = None

    def _begin_reading(self, connection: sqlite3.Connection) -> Commit[M]:
        failed = None
        while True:
            connection.execute("BEGIN")
            token = self._token(connection)
            try:
                return self._load(connection, token)
            except (InputError, FileNotFoundError):
                # A later commit may have removed the files. If there is none, they really are damaged.
                if token == failed:
                    raise
                failed = token
                connection.rollback()

    def _token(self, connection: sqlite3.Connection) -> str:
        try:
            return repr(connection.execute("SELECT version, token FROM manifest").fetchall())
        except sqlite3.OperationalError:
            Manifest.read(connection, self.folder)  # A newer format may have other columns.
            raise

    def _load(self, connection: sqlite3.Connection, token: str) -> Commit[M]:
        """What the previous commit shares with this one is not loaded again."""
        if (known := self._commit) and known.token == token:
            return known
        with self._loading:
            if (known := self._commit) and known.token == token:
                return known
            manifest = Manifest.read(connection, self.folder)
            earlier = [each for each in (known, known and known.challenger) if each]
            commit = self._variant(token, manifest, manifest, earlier)
            if manifest.experiment and manifest.standby:
                commit = replace(commit, challenger=self._variant(token, manifest, manifest.standby, earlier))
            self._commit = commit
            return commit

    def _variant(self, token: str, whole: Manifest, variant: Variant, earlier: list[Commit[M]]) -> Commit[M]:
        for name in sorted(variant.folders.difference(*(each.manifest.folders for each in earlier))):
            verify(self.folder / name, whole.seals[name])
        loaded = {
            entry: segment
            for each in earlier
            for entry, segment in zip(each.manifest.entries, each.snapshot.segments, strict=True)
        }
        snapshot = EmbeddedSnapshot(*(self._segment(entry, loaded) for entry in variant.entries))
        same = [each.models for each in earlier if each.manifest.models == variant.models]
        models = same[0] if same else self._load_models(self.folder / variant.models)
        return Commit(token, whole.model_copy(update=dict(variant)), snapshot, models)

    def _segment(self, entry: Entry, loaded: dict[Entry, Segment]) -> Segment:
        if entry in loaded:
            return loaded[entry]
        same = [segment for other, segment in loaded.items() if other.segment == entry.segment]
        segment = same[0] if same else Segment.load(self.folder / entry.segment)
        return replace(
            segment, deletions=Deletions.load(self.folder / entry.deletions) if entry.deletions else None
        )
