"""`engine.db`: connections to it, and its errors in our own terms."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rankloom._storage import damaged

DATABASE = "engine.db"
TABLES = {
    "manifest": "version INTEGER NOT NULL, token TEXT NOT NULL, content TEXT NOT NULL",
    "documents": "id TEXT PRIMARY KEY, generation INTEGER NOT NULL, fields TEXT NOT NULL",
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


def connect(folder: Path, mode: str = "rw", name: str = DATABASE) -> sqlite3.Connection:
    """In WAL mode a reader can be busy only for an instant, while SQLite recovers or closes the log."""
    path, options = folder / name, f"mode={mode}"
    if not os.access(folder, os.W_OK):
        # Without its log files, SQLite reads a read-only folder only if it is told that nothing changes.
        options = "mode=ro" if path.with_name(f"{name}-wal").exists() else "immutable=1"
    address = f"{path.as_uri()}?{options}"
    return sqlite3.connect(address, timeout=60, isolation_level=None, check_same_thread=False, uri=True)


def begin_writing(connection: sqlite3.Connection) -> None:
    """Wait for any other writer, in short spells so that Ctrl-C works. The lock dies with its process."""
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
    connection.execute("PRAGMA busy_timeout = 20")
    while True:
        try:
            connection.execute("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise


def copy_database(source: sqlite3.Connection, folder: Path, name: str = DATABASE) -> None:
    """Copy it into `folder` as `source` sees it, and check the copy."""
    with closing(connect(folder, "rwc", name)) as copy:
        source.backup(copy)
        if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))


def is_busy(error: sqlite3.OperationalError) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def in_our_terms(error: sqlite3.DatabaseError, folder: Path, name: str = DATABASE) -> Exception:
    """An `OSError` where the machine failed; otherwise the file is not as we wrote it."""
    if fault := _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
        return OSError(fault, str(error), str(folder / name))
    return damaged(folder / name, error)


@contextmanager
def translated_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise in_our_terms(error, folder) from None
