"""What every part of the pipeline is given."""

from time import perf_counter
from typing import NamedTuple

from rankloom.search.models import Models
from rankloom.search.queries import Queries
from rankloom.search.request import Request
from rankloom.stores.protocol import Snapshot


class Stopwatch:
    """Adds the time since the previous lap to a step's total."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, step: str) -> None:
        started, self._last = self._last, perf_counter()
        self.seconds[step] = self.seconds.get(step, 0) + self._last - started


class Batch(NamedTuple):
    """Some queries, what is asked of them, and the engine that they are put to."""

    queries: Queries
    request: Request
    snapshot: Snapshot
    models: Models
    stopwatch: Stopwatch
