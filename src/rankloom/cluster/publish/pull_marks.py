"""What a folder has pulled from clusters. Nothing is applied twice, so the folder's later edits stand.

A mark is a number under a name. It lies in the same database as what it describes, and so follows a backup.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from rankloom.stores.folder.database import TABLES, begin_writing, connect, translated_errors
from rankloom.text import hash_text


class PullMarks:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._exist = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'pulled'").fetchall() != []

    def get(self, name: str) -> float:
        """0 if there is none."""
        statement = "SELECT mark FROM pulled WHERE key = ?"
        rows = self._connection.execute(statement, [_key(name)]).fetchall() if self._exist else []
        return rows[0][0] if rows else 0

    def update(self, marks: Mapping[str, float]) -> None:
        begin_writing(self._connection)
        self._connection.execute(f"CREATE TABLE IF NOT EXISTS pulled ({TABLES['pulled']})")
        rows = [(_key(name), mark) for name, mark in marks.items()]
        self._connection.executemany("REPLACE INTO pulled VALUES (?, ?)", rows)
        self._connection.execute("COMMIT")
        self._exist = True


@contextmanager
def marks_in(folder: Path, database: str) -> Iterator[PullMarks]:
    with translated_errors(folder, database), closing(connect(folder, "rwc", database)) as connection:
        yield PullMarks(connection)


def _key(name: str) -> int:
    """Hashed, so that nothing of a pruned search or a withdrawn rating stays."""
    return hash_text(name) >> 1
