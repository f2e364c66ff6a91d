"""Which rater has been given which results, so that two raters get different ones."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_LAST_SECONDS = 15 * 60  # after which a rater is taken to have walked away


class Reservations:
    """They last no longer than the server. Its workers share them through the folder of their metrics."""

    def __init__(self) -> None:
        shared = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        place = Path(shared, "reservations.sqlite") if shared else ":memory:"
        self._database = sqlite3.connect(place, timeout=60, isolation_level=None, check_same_thread=False)
        self._database.execute("CREATE TABLE IF NOT EXISTS reserved (result TEXT, rater TEXT, until REAL)")
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One rater at a time, over all workers. The other methods are called within it."""
        with self._lock, self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def of_others(self, rater: str) -> set[str]:
        statement = "SELECT result FROM reserved WHERE rater != ? AND until > ?"
        return {result for (result,) in self._database.execute(statement, (rater, time.time()))}

    def replace(self, rater: str, results: Iterable[str]) -> None:
        now = time.time()
        self._database.execute("DELETE FROM reserved WHERE rater = ? OR until <= ?", (rater, now))
        rows = ((result, rater, now + _LAST_SECONDS) for result in results)
        self._database.executemany("INSERT INTO reserved VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()
