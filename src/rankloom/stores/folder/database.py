"""Connections to an engine's SQLite files, and SQLite's errors in our own terms."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path

from rankloom._retry import retry
from rankloom._storage import Damaged, damaged

DATABASE = "engine.db"
TABLES = {
    "manifest": "version INTEGER NOT NULL, token TEXT NOT NULL, content TEXT NOT NULL",
    "documents": "id TEXT PRIMARY KEY, generation INTEGER NOT NULL, fields TEXT NOT NULL",
    "pulled": "key INTEGER PRIMARY KEY, mark NOT NULL",  # what `cluster pull` has applied
}
_WAL_BYTES_KEPT = 1 << 22
_FAULTS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_CANTOPEN: errno.EIO,
    sqlite3.SQLITE_BUSY: errno.EBUSY,
    sqlite3.SQLITE_READONLY: errno.EACCES,
    sqlite3.SQLITE_PERM: errno.EACCES,
}


FileId = tuple[int, int]  # device and inode


class Connection(sqlite3.Connection):
    """SQLite keeps to the file that it opened, even once a restored backup has taken that file's path."""

    path: Path
    file_id: FileId | None
    immutable_since: int | None = None  # the file's modification time, if SQLite was told that it is fixed

    def is_current(self) -> bool:
        """Whether the file at `path` is still the one that this connection reads."""
        status = _status(self.path)
        return (
            status is not None
            and (status.st_dev, status.st_ino) == self.file_id
            and self.immutable_since in (None, status.st_mtime_ns)
        )

    def is_reusable(self) -> bool:
        """An immutable connection would not see the commits that a writer has since put in the WAL."""
        return self.is_current() and (self.immutable_since is None or not _has_wal(self.path))

    def require_current(self) -> None:
        if not self.is_current():
            cause = "It was moved or changed during this call. Try again"
            raise OSError(errno.EBUSY, cause, str(self.path)) from None


def connect(folder: Path, mode: str = "rw", name: str = DATABASE) -> Connection:
    """In WAL mode a reader can be busy only for an instant, while SQLite recovers or closes the WAL."""
    path, options = folder / name, f"mode={mode}"
    status = _status(path)  # Taken first, so that a move during the opening shows afterwards.
    if status is None and (mode != "rwc" or not folder.is_dir()):
        raise OSError(errno.ENOENT, "It has been moved or removed. Put an engine back there", str(path))
    if not os.access(folder, os.W_OK):
        # Without a WAL, SQLite reads a read-only folder only if it is told that nothing changes.
        options = "mode=ro" if _has_wal(path) else "immutable=1"
    address = f"{path.as_uri()}?{options}"
    connection = sqlite3.connect(
        address, timeout=60, isolation_level=None, check_same_thread=False, factory=Connection, uri=True
    )
    status = status or _status(path)
    connection.path, connection.file_id = path, status and (status.st_dev, status.st_ino)
    if status and options == "immutable=1":
        connection.immutable_since = status.st_mtime_ns
    return connection


class ConnectionPool:
    """Lends each thread a connection to whichever file is at the path now, for the price of one `stat`."""

    def __init__(self, open_connection: Callable[[], Connection]) -> None:
        self._open_connection = open_connection
        self._idle: dict[int, list[Connection]] = {}  # by process: a connection must not cross a fork

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """A transaction that is left open is rolled back."""
        idle = self._idle.setdefault(os.getpid(), [])
        connection = self._take(idle)
        try:
            yield connection
            if connection.immutable_since is not None:  # It took no lock, so it may have read half a write.
                connection.require_current()
        except (Damaged, sqlite3.DatabaseError):
            connection.require_current()  # A file that changed under its reader only looks damaged.
            raise
        finally:
            connection.rollback()
            idle.append(connection)

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    def _take(self, idle: list[Connection]) -> Connection:
        while True:
            try:
                connection = idle.pop()
            except IndexError:
                return self._open_connection()
            if connection.is_reusable():
                return connection
            connection.close()


def begin_writing(connection: sqlite3.Connection) -> None:
    """Take the write lock, retrying often so that Ctrl-C works. A killed process releases the lock."""
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
    connection.execute("PRAGMA busy_timeout = 20")
    retry(lambda: connection.execute("BEGIN IMMEDIATE"), repeat(0), again_on=is_busy)


def copy_database(source: sqlite3.Connection, folder: Path, name: str = DATABASE) -> None:
    """Copy the database, as `source`'s transaction sees it, into `folder`, and check the copy."""
    with closing(connect(folder, "rwc", name)) as copy:
        source.backup(copy)
        check_integrity(copy)


def check_integrity(connection: sqlite3.Connection) -> None:
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(" ".join(verdict.split()))


def is_busy(error: Exception) -> bool:
    return _error_code(error) == sqlite3.SQLITE_BUSY


def in_our_terms(error: sqlite3.DatabaseError, folder: Path, name: str = DATABASE) -> Exception:
    """An `OSError` where the machine failed; otherwise the file is not as we wrote it."""
    if fault := _FAULTS.get(_error_code(error)):
        return OSError(fault, str(error), str(folder / name))
    return damaged(folder / name, error)


@contextmanager
def translated_errors(folder: Path, name: str = DATABASE) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise in_our_terms(error, folder, name) from None


def _error_code(error: Exception) -> int:
    """Without the higher bits, which only refine it."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _has_wal(path: Path) -> bool:
    return path.with_name(f"{path.name}-wal").exists()
