"""`journal.db`: an embedded engine's journal. Apart from `engine.db`, so logging never waits for `add`."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from rankloom._retry import pauses_within, retry
from rankloom._storage import Damaged, refuse_newer, sync
from rankloom.stores.folder.database import (
    Connection,
    ConnectionPool,
    connect,
    copy_database,
    in_our_terms,
    is_busy,
)
from rankloom.stores.journal import (
    EVENT_COLUMNS,
    SAVED_SEARCH_FIELDS,
    SEARCHES,
    Click,
    Experiment,
    LoggedSearch,
    Rating,
)

JOURNAL = "journal.db"
FORMAT_VERSION = 1
_TABLES = """
    CREATE TABLE searches (
        search_id TEXT NOT NULL UNIQUE, time REAL NOT NULL, query TEXT NOT NULL, doc_ids TEXT NOT NULL,
        sources TEXT NOT NULL, "offset" INTEGER NOT NULL, context TEXT, "where" TEXT, user_id TEXT,
        session_id TEXT, milliseconds REAL NOT NULL, explored INTEGER NOT NULL, experiment_id TEXT,
        teams TEXT, a_milliseconds REAL, b_milliseconds REAL, number INTEGER PRIMARY KEY);
    CREATE INDEX searches_by_experiment ON searches (experiment_id) WHERE experiment_id IS NOT NULL;
    CREATE TABLE clicks (
        search INTEGER NOT NULL REFERENCES searches ON DELETE CASCADE, doc_id TEXT NOT NULL,
        time REAL NOT NULL, PRIMARY KEY (search, doc_id)) WITHOUT ROWID;
    CREATE TABLE ratings (
        query TEXT NOT NULL, context TEXT NOT NULL, doc_id TEXT NOT NULL, grade REAL NOT NULL,
        time REAL NOT NULL, UNIQUE (query, context, doc_id));
    CREATE TABLE experiments (id TEXT PRIMARY KEY, started REAL NOT NULL, content TEXT NOT NULL)
"""
# Added when a journal is first opened. The first release ignores them, so the version stays.
_ADDITIONS = """
    ALTER TABLE searches ADD COLUMN recent TEXT;
    ALTER TABLE searches ADD COLUMN caller_hits TEXT;
    CREATE INDEX searches_by_session ON searches (session_id) WHERE session_id IS NOT NULL;
    CREATE TABLE carts (
        search INTEGER NOT NULL REFERENCES searches ON DELETE CASCADE, doc_id TEXT NOT NULL,
        time REAL NOT NULL, PRIMARY KEY (search, doc_id)) WITHOUT ROWID;
    CREATE TABLE purchases (
        search INTEGER NOT NULL REFERENCES searches ON DELETE CASCADE, doc_id TEXT NOT NULL,
        time REAL NOT NULL, PRIMARY KEY (search, doc_id)) WITHOUT ROWID
"""
_HAS_ADDITIONS = "SELECT 1 FROM sqlite_master WHERE name = 'purchases'"
_EVENTS = ", ".join(
    f"(SELECT json_group_array(doc_id) FROM {table} WHERE search = number)"
    for table in EVENT_COLUMNS.values()
)
_COLUMNS = ", ".join(f'"{name}"' for name in SAVED_SEARCH_FIELDS)
_INSERT_SEARCH = (
    f"INSERT OR IGNORE INTO searches ({_COLUMNS}) VALUES ({','.join('?' * len(SAVED_SEARCH_FIELDS))})"
)
_LISTS = "doc_ids", "sources", *EVENT_COLUMNS.values()  # stored as JSON
_AS_STORED = {**SEARCHES, **dict.fromkeys(_LISTS, pl.String()), "explored": pl.Int8(), "number": pl.Int64()}
_UNSYNCED = "PRAGMA synchronous = NORMAL"  # how a connection is left between uses
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_FRAME_SEARCHES = 20_000
_PRUNED_AT_ONCE = 500  # Logging waits for one such batch at most.
_LOCK_TIMEOUT_SECONDS = 10
_RETRY_SECONDS = 0.0005


class JournalFile:
    """The file is made by the first write; until then the journal reads as empty."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._write_lock = threading.Lock()  # Quicker for threads than polling SQLite's lock.
        self._pool = ConnectionPool(self._connect)

    def record_search(self, search: LoggedSearch) -> None:
        """One statement, and so one transaction. It survives a killed process but perhaps not a power cut."""
        row = search._replace(doc_ids=_as_json(list(search.doc_ids)), sources=_as_json(list(search.sources)))
        with self._write_lock, self._connected() as connection:
            _execute_when_free(connection, _INSERT_SEARCH, row)

    def shown(self, search_ids: Sequence[str]) -> dict[str, list[str]]:
        marks = ",".join("?" * len(search_ids))
        rows = self._read(f"SELECT search_id, doc_ids FROM searches WHERE search_id IN ({marks})", search_ids)
        return {search_id: json.loads(doc_ids) for search_id, doc_ids in rows}

    def record_clicks(self, clicks: Sequence[Click]) -> int:
        def insert(table: str, events: Iterable[Click]) -> int:
            statement = f"INSERT OR IGNORE INTO {table} SELECT number, ?, ? FROM searches WHERE search_id = ?"
            rows = [(each.doc_id, each.time, each.search_id) for each in events]
            return connection.executemany(statement, rows).rowcount if rows else 0

        with self._writing(synced=False) as connection:
            count = sum(
                insert(table, (each for each in clicks if each.kind == kind))
                for kind, table in EVENT_COLUMNS.items()
            )
            insert("clicks", (each for each in clicks if each.kind != "click"))
            return count

    def session_clicks(self, session_id: str, user_id: str | None, searches: int) -> list[str]:
        statement = """
            SELECT doc_id FROM clicks WHERE search IN (
                SELECT number FROM searches WHERE session_id = ? AND (user_id IS NULL OR user_id = ?)
                AND EXISTS (SELECT 1 FROM clicks WHERE search = number) ORDER BY number DESC LIMIT ?)
            ORDER BY search DESC, time DESC"""
        return [doc_id for (doc_id,) in self._read(statement, [session_id, user_id, searches])]

    def searches(
        self, *, since: float | None = None, experiment_id: str | None = None, newest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Each frame is a read of its own, so a slow consumer doesn't make SQLite's WAL grow."""
        conditions, values = _conditions({"time >= ?": since, "experiment_id = ?": experiment_id})
        statement = f"""
            SELECT {_COLUMNS}, {_EVENTS}, number
            FROM searches WHERE number BETWEEN ? AND ? {conditions}
            ORDER BY number {"DESC" if newest_first else "ASC"} LIMIT {_FRAME_SEARCHES}"""
        first, last = self._search_numbers()
        while rows := self._read(statement, [first, last, *values]):
            first, last = (first, rows[-1][-1] - 1) if newest_first else (rows[-1][-1] + 1, last)
            yield (
                pl.DataFrame(rows, _AS_STORED, orient="row")
                .with_columns(pl.col(_LISTS).str.json_decode(pl.List(pl.String)), pl.col("explored") > 0)
                .drop("number")
            )

    def prune(self, *, before: float | None = None, user_id: str | None = None) -> int:
        statement = "SELECT json_group_array(DISTINCT session_id) FROM searches WHERE user_id = ?"
        sessions = self._read(statement, [user_id]) if user_id else []
        # The user's own searches go last, so that a prune which is cut short still finds their sessions.
        unnamed = "user_id IS NULL AND session_id IN (SELECT value FROM json_each(?))"
        count = sum(self._erase({"time < ?": before, unnamed: listed}) for (listed,) in sessions)
        return count + self._erase({"time < ?": before, "user_id = ?": user_id})

    def _erase(self, wanted: dict[str, Any]) -> int:
        conditions, values = _conditions(wanted)
        statement = f"""SELECT number FROM searches WHERE number BETWEEN ? AND ? {conditions}
            ORDER BY number LIMIT {_PRUNED_AT_ONCE}"""
        (first, last), count = self._search_numbers(), 0
        while rows := self._read(statement, [first, last, *values]):
            with self._writing() as connection:
                count += connection.execute(
                    f"DELETE FROM searches WHERE number BETWEEN ? AND ? {conditions}",
                    [rows[0][0], rows[-1][0], *values],
                ).rowcount
            first = rows[-1][0] + 1
            time.sleep(4 * _RETRY_SECONDS)  # A waiting writer gets its turn.
        if count:
            with self._connected() as connection:  # Old copies of the erased rows lie in SQLite's WAL.
                _execute_when_free(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def record_ratings(self, ratings: Sequence[Rating]) -> None:
        with self._writing() as connection:
            for rating in ratings:
                row = rating._replace(context=rating.context or "")  # Nulls are never equal.
                if rating.grade is None:
                    connection.execute(
                        "DELETE FROM ratings WHERE (query, context, doc_id) = (?,?,?)", row[:3]
                    )
                else:
                    connection.execute("REPLACE INTO ratings VALUES (?,?,?,?,?)", row)

    def ratings(self) -> list[Rating]:
        statement = "SELECT query, nullif(context, ''), doc_id, grade, time FROM ratings ORDER BY rowid"
        return [Rating(*row) for row in self._read(statement)]

    def record_experiment(self, experiment: Experiment) -> None:
        row = experiment.id, experiment.started, experiment.model_dump_json()
        with self._writing() as connection:
            connection.execute("REPLACE INTO experiments VALUES (?,?,?)", row)

    def experiments(self) -> list[Experiment]:
        rows = self._read("SELECT content FROM experiments ORDER BY started")
        return [Experiment.model_validate_json(content) for (content,) in rows]

    def copy_to(self, folder: Path) -> None:
        """Copy the journal as it is at one instant. Logging goes on meanwhile."""
        if (self._folder / JOURNAL).exists():
            with self._connected() as connection:
                copy_database(connection, folder, JOURNAL)

    def close(self) -> None:
        self._pool.close()

    def _search_numbers(self) -> tuple[int, int]:
        """The first and last row number now. A scan that included later searches might never finish."""
        rows = self._read("SELECT coalesce(max(number), 0) FROM searches")
        return 1, rows[0][0] if rows else 0

    def _read(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        if not (self._folder / JOURNAL).exists():
            return []
        with self._connected() as connection:
            return _execute_when_free(connection, statement, values)

    @contextmanager
    def _writing(self, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction. Unless `synced`, it survives a killed process but perhaps not a power cut."""
        with self._write_lock, self._connected() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            try:
                _execute_when_free(connection, "BEGIN IMMEDIATE")
                yield connection
                connection.execute("COMMIT")
            finally:
                connection.rollback()
                connection.execute(_UNSYNCED)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._pool.borrow() as connection:
                yield connection
        except sqlite3.DatabaseError as error:
            if isinstance(fault := in_our_terms(error, self._folder, JOURNAL), OSError):
                raise fault from None
            raise Damaged(
                f"{self._folder / JOURNAL} is damaged ({error}). Restore it from a backup, or move it away "
                "to start an empty log."
            ) from None

    def _connect(self) -> Connection:
        connection = connect(self._folder, "rwc", JOURNAL)
        try:
            # SQLite's own waits grow to 100 ms, which would show in the slowest searches.
            for setting in ("busy_timeout = 0", "foreign_keys = ON", "secure_delete = ON"):
                _execute_when_free(connection, f"PRAGMA {setting}")
            ((version,),) = _execute_when_free(connection, "PRAGMA user_version")
            refuse_newer(self._folder / JOURNAL, version, FORMAT_VERSION)
            if not _execute_when_free(connection, _HAS_ADDITIONS):
                self._create_tables(connection)
            _execute_when_free(connection, _UNSYNCED)
        except BaseException:
            connection.close()
            raise
        return connection

    def _create_tables(self, connection: sqlite3.Connection) -> None:
        _execute_when_free(connection, "PRAGMA journal_mode = WAL")
        _execute_when_free(connection, "BEGIN IMMEDIATE")
        if connection.execute("PRAGMA user_version").fetchone() == (0,):  # Another process may be first.
            for statement in _TABLES.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if not connection.execute(_HAS_ADDITIONS).fetchall():
            for statement in _ADDITIONS.split(";"):
                connection.execute(statement)
        connection.execute("COMMIT")
        sync(self._folder)


def _execute_when_free(
    connection: sqlite3.Connection, statement: str, values: Sequence[Any] = ()
) -> list[Any]:
    """Run a statement, trying again while another process holds the lock that it needs."""
    return retry(
        lambda: connection.execute(statement, values).fetchall(),
        pauses_within(_LOCK_TIMEOUT_SECONDS, _RETRY_SECONDS),
        # A checkpoint that was kept from finishing says so in its result.
        again_if=lambda rows: statement.startswith("PRAGMA wal_checkpoint") and rows[0][0],
        again_on=is_busy,
    )


def _conditions(candidates: dict[str, Any]) -> tuple[str, list[Any]]:
    given = {condition: value for condition, value in candidates.items() if value is not None}
    return "".join(f" AND {condition}" for condition in given), list(given.values())
