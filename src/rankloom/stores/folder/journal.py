"""`journal.db`: an embedded engine's journal. Apart from `engine.db`, so logging never waits for `add`."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from rankloom._storage import Damaged, refuse_newer, sync
from rankloom.stores.database import connect, copy_database, in_our_terms, is_busy
from rankloom.stores.journal import SEARCHES, Click, Experiment, Rating, Search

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
_COLUMNS = ", ".join(f'"{name}"' for name in Search._fields)
_LISTS = "doc_ids", "sources", "clicks"  # stored as JSON
_AS_STORED = {**SEARCHES, **dict.fromkeys(_LISTS, pl.String()), "explored": pl.Int8(), "number": pl.Int64()}
_FRAME_SEARCHES = 20_000
_PRUNED_AT_ONCE = 500  # Logging waits for one such batch at most.
_PATIENCE_SECONDS = 10
_RETRY_SECONDS = 0.0005


class JournalFile:
    """The file is made by the first write; until then the journal reads as empty."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turn = threading.Lock()  # Threads queue here, which is quicker than polling SQLite's lock.
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # by process: a connection must not cross a fork

    def record_search(self, search: Search) -> None:
        row = search._replace(doc_ids=_as_json(search.doc_ids), sources=_as_json(search.sources))
        with self._writing(synced=False) as connection:
            connection.execute(f"INSERT INTO searches ({_COLUMNS}) VALUES ({','.join('?' * len(row))})", row)

    def shown(self, search_ids: Sequence[str]) -> dict[str, list[str]]:
        marks = ",".join("?" * len(search_ids))
        rows = self._read(f"SELECT search_id, doc_ids FROM searches WHERE search_id IN ({marks})", search_ids)
        return {search_id: json.loads(doc_ids) for search_id, doc_ids in rows}

    def record_clicks(self, clicks: Sequence[Click]) -> int:
        statement = "INSERT OR IGNORE INTO clicks SELECT number, ?, ? FROM searches WHERE search_id = ?"
        rows = [(click.doc_id, click.time, click.search_id) for click in clicks]
        with self._writing(synced=False) as connection:
            return max(connection.executemany(statement, rows).rowcount, 0)

    def searches(
        self, *, since: float | None = None, experiment_id: str | None = None, newest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Each frame is a read of its own, so a slow consumer doesn't make SQLite's log grow."""
        conditions, values = _conditions({"time >= ?": since, "experiment_id = ?": experiment_id})
        statement = f"""
            SELECT {_COLUMNS}, (SELECT json_group_array(doc_id) FROM clicks WHERE search = number), number
            FROM searches WHERE number BETWEEN ? AND ? {conditions}
            ORDER BY number {"DESC" if newest_first else "ASC"} LIMIT {_FRAME_SEARCHES}"""
        first, last = self._span()
        while rows := self._read(statement, [first, last, *values]):
            first, last = (first, rows[-1][-1] - 1) if newest_first else (rows[-1][-1] + 1, last)
            yield (
                pl.DataFrame(rows, _AS_STORED, orient="row")
                .with_columns(pl.col(_LISTS).str.json_decode(pl.List(pl.String)), pl.col("explored") > 0)
                .drop("number")
            )

    def prune(self, *, before: float | None = None, user_id: str | None = None) -> int:
        conditions, values = _conditions({"time < ?": before, "user_id = ?": user_id})
        statement = f"""SELECT number FROM searches WHERE number BETWEEN ? AND ? {conditions}
            ORDER BY number LIMIT {_PRUNED_AT_ONCE}"""
        (first, last), count = self._span(), 0
        while rows := self._read(statement, [first, last, *values]):
            with self._writing() as connection:
                count += connection.execute(
                    f"DELETE FROM searches WHERE number BETWEEN ? AND ? {conditions}",
                    [rows[0][0], rows[-1][0], *values],
                ).rowcount
            first = rows[-1][0] + 1
            time.sleep(4 * _RETRY_SECONDS)  # A waiting writer gets its turn.
        if count:
            with self._connected() as connection:  # Old copies of the erased rows lie in SQLite's log.
                _patiently(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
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
        """As it is at one instant. Logging goes on meanwhile."""
        if (self._folder / JOURNAL).exists():
            with self._connected() as connection:
                copy_database(connection, folder, JOURNAL)

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    def _span(self) -> tuple[int, int]:
        """The numbers of the searches so far. A reader that went on to later ones might never finish."""
        rows = self._read("SELECT coalesce(max(number), 0) FROM searches")
        return 1, rows[0][0] if rows else 0

    def _read(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        if not (self._folder / JOURNAL).exists():
            return []
        with self._connected() as connection:
            return _patiently(connection, statement, values)

    @contextmanager
    def _writing(self, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """A write that is not `synced` outlives its process, but perhaps not a power cut."""
        with self._turn, self._connected() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            _patiently(connection, "BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            try:
                connection = idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                connection.rollback()
                idle.append(connection)
        except sqlite3.DatabaseError as error:
            if isinstance(fault := in_our_terms(error, self._folder, JOURNAL), OSError):
                raise fault from None
            raise Damaged(
                f"{self._folder / JOURNAL} is damaged ({error}). Restore it from a backup, or move it away "
                "to start an empty log."
            ) from None

    def _connect(self) -> sqlite3.Connection:
        connection = connect(self._folder, "rwc", JOURNAL)
        try:
            # SQLite's own waits grow to 100 ms, which would show in the slowest searches.
            for setting in ("busy_timeout = 0", "foreign_keys = ON", "secure_delete = ON"):
                _patiently(connection, f"PRAGMA {setting}")
            ((version,),) = _patiently(connection, "PRAGMA user_version")
            refuse_newer(self._folder / JOURNAL, version, FORMAT_VERSION)
            if version == 0:
                self._create_tables(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _create_tables(self, connection: sqlite3.Connection) -> None:
        _patiently(connection, "PRAGMA journal_mode = WAL")
        _patiently(connection, "BEGIN IMMEDIATE")
        if connection.execute("PRAGMA user_version").fetchone() == (0,):  # Another process may have won.
            for statement in _TABLES.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        connection.execute("COMMIT")
        sync(self._folder)


def _patiently(connection: sqlite3.Connection, statement: str, values: Sequence[Any] = ()) -> list[Any]:
    """Run a statement, trying again while another process holds the lock that it needs."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        is_late = time.monotonic() > deadline
        try:
            rows = connection.execute(statement, values).fetchall()
            # A checkpoint that was kept from finishing says so in its result.
            if is_late or not (statement.startswith("PRAGMA wal_checkpoint") and rows[0][0]):
                return rows
        except sqlite3.OperationalError as error:
            if is_late or not is_busy(error):
                raise
        time.sleep(_RETRY_SECONDS)


def _conditions(candidates: dict[str, Any]) -> tuple[str, list[Any]]:
    given = {condition: value for condition, value in candidates.items() if value is not None}
    return "".join(f" AND {condition}" for condition in given), list(given.values())


def _as_json(texts: Sequence[str]) -> str:
    return json.dumps(list(texts), ensure_ascii=False, separators=(",", ":"))
