"""An engine's folder: a SQLite database that is the only commit point, and the files that it names."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Generic

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import damaged
from rankloom.index.revisions import Revise
from rankloom.index.segment import Deletions, Segment
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.stores.folder import updates
from rankloom.stores.folder.attachments import remove_loose_files, show_report
from rankloom.stores.folder.commit import FolderCommit, FolderReader, M
from rankloom.stores.folder.database import (
    DATABASE,
    Connection,
    ConnectionPool,
    begin_writing,
    connect,
    in_our_terms,
    translated_errors,
)
from rankloom.stores.folder.destination import require_engine
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.folder.manifest import Entry, Manifest, Variant, read_rules
from rankloom.stores.folder.merging import next_merge
from rankloom.stores.folder.writer import Writer
from rankloom.stores.rules import StoredRules
from rankloom.stores.seals import verify
from rankloom.tables import Table

_MAPPED_BYTES = 1 << 31  # Fetching a hit's fields then takes no system call.


class FolderStore(Generic[M]):
    """Any number of threads and processes may read and write. Each read sees the latest commit."""

    def __init__(self, folder: Path, load_models: Callable[[Path], M]) -> None:
        require_engine(folder)
        if not (folder / DATABASE).is_file():
            raise damaged(folder, f"{DATABASE} is missing")
        self.folder = folder.resolve()
        self.journal = JournalFile(self.folder)
        self._load_models = load_models
        self._commit: FolderCommit[M] | None = None
        self._loading = threading.Lock()
        self._pool = ConnectionPool(self._connect)
        self.latest()

    def latest(self) -> FolderCommit[M]:
        with self.reading() as reader:
            return reader.commit

    @contextmanager
    def reading(self) -> Iterator[FolderReader[M]]:
        try:
            with self._pool.borrow() as connection:
                yield FolderReader(self._begin_reading(connection), connection, self.folder)
        except sqlite3.DatabaseError as error:
            raise in_our_terms(error, self.folder) from None

    @contextmanager
    def writing(self) -> Iterator[tuple[FolderReader[M], Writer]]:
        """Wait for other writers, and commit on leaving: all of the changes or none."""
        with translated_errors(self.folder), closing(connect(self.folder)) as connection:
            commit, writer = self._begin_writing(connection)
            if commit.manifest.version == 1:
                with writer.committing():
                    writer.attach_loose_files()
                remove_loose_files(self.folder)
                commit, writer = self._begin_writing(connection)
            with writer.committing():
                yield FolderReader(commit, connection, self.folder), writer

    def add(self, table: Table) -> M:
        with self.writing() as (reader, writer):
            updates.add(reader, writer, table)
        self.merge_due()
        return reader.commit.models

    def update(self, ids: Sequence[str], revise: Revise) -> M:
        with self.writing() as (reader, writer):
            updates.update(reader, writer, ids, revise)
        self.merge_due()
        return reader.commit.models

    def delete(self, ids: Sequence[str]) -> int:
        with self.writing() as (reader, writer):
            count = updates.delete(reader, writer, ids)
        self.merge_due()
        return count

    def set_rules(self, rules: StoredRules, expected: str | None = None) -> None:
        with self.writing() as (reader, writer):
            reader.commit.rules.require(expected)
            writer.set_rules(rules)

    def merge_due(self) -> None:
        """The caller's change is committed by now, so a merge that finds no room must not report failure."""
        try:
            while next_merge(self.latest().snapshot.segments) is not None:
                with self.writing() as (reader, writer):
                    if (span := next_merge(writer.segments)) is None:
                        return
                    frees_space = any(each.deletions for each in writer.segments[span])
                    updates.merge(writer, span, reader.commit.models)
                if frees_space:
                    self.shrink()
        except OSError as error:
            notice(
                f"the change is saved, but segments could not be merged ({error}). "
                "The next write tries again."
            )

    def standby(self, commit: FolderCommit[M]) -> FolderCommit[M]:
        """The variant that a promotion replaced, as it was then. The caller holds the write lock."""
        assert commit.manifest.standby is not None
        return self._variant(commit.token, commit.manifest, commit.manifest.standby, [])

    def shrink(self) -> None:
        """Checkpoint and truncate SQLite's WAL, unless another connection is using it."""
        with translated_errors(self.folder), closing(connect(self.folder)) as connection:
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._pool.close()
        self.journal.close()
        self._commit = None

    def _connect(self) -> Connection:
        connection = connect(self.folder)
        if connection.immutable_since is None:  # Without a lock, a mapped file could shrink and crash us.
            connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
        return connection

    def _begin_writing(self, connection: Connection) -> tuple[FolderCommit[M], Writer]:
        begin_writing(connection)
        connection.require_current()
        commit = self._load(connection, self._token(connection))
        b_segments = commit.challenger.snapshot.segments if commit.challenger else ()
        return commit, Writer(self.folder, connection, commit.manifest, commit.snapshot.segments, b_segments)

    def _begin_reading(self, connection: Connection) -> FolderCommit[M]:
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

    def _load(self, connection: Connection, token: str) -> FolderCommit[M]:
        """Load a commit, reusing the models and segments that it shares with the one loaded before."""
        wanted = token, connection.file_id
        if (known := self._commit) and (known.token, known.database) == wanted:
            return known
        with self._loading:
            if (known := self._commit) and (known.token, known.database) == wanted:
                return known
            manifest = Manifest.read(connection, self.folder)
            show_report(self.folder, manifest.token)
            earlier = [each for each in (known, known and known.challenger) if each]
            commit = replace(self._variant(token, manifest, manifest, earlier), database=connection.file_id)
            if manifest.experiment and manifest.standby:
                commit = replace(commit, challenger=self._variant(token, manifest, manifest.standby, earlier))
            self._commit = commit
            return commit

    def _variant(
        self, token: str, manifest: Manifest, variant: Variant, earlier: list[FolderCommit[M]]
    ) -> FolderCommit[M]:
        for name in sorted(variant.search_folders.difference(*(each.manifest.folders for each in earlier))):
            verify(self.folder / name, manifest.seals[name])
        loaded = {
            entry: segment
            for each in earlier
            for entry, segment in zip(each.manifest.entries, each.snapshot.segments, strict=True)
        }
        snapshot = SegmentSnapshot(*(self._segment(entry, loaded) for entry in variant.entries))
        same = [each.models for each in earlier if each.manifest.models == variant.models]
        models = same[0] if same else self._load_models(self.folder / variant.models)
        kept = [each.rules for each in earlier if each.manifest.rules == manifest.rules]
        rules = kept[0] if kept else read_rules(self.folder, manifest)
        return FolderCommit(token, manifest.model_copy(update=dict(variant)), snapshot, models, rules)

    def _segment(self, entry: Entry, loaded: dict[Entry, Segment]) -> Segment:
        if entry in loaded:
            return loaded[entry]
        same = [segment for other, segment in loaded.items() if other.segment == entry.segment]
        segment = same[0] if same else Segment.load(self.folder / entry.segment)
        return replace(
            segment, deletions=Deletions.load(self.folder / entry.deletions) if entry.deletions else None
        )
