"""LambdaMART on Dask: each worker keeps a shard of the rows in an actor, and this process grows the trees."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.cluster.dask.jobs import POLL_SECONDS, WorkerLost, require_same_version, threads_by_worker
from rankloom.cluster.dask.parquet_files import FileSlice, Location, find_files
from rankloom.ltr._boosting import TreeRanker
from rankloom.ltr.formats._data import RankingData
from rankloom.ltr.formats._table import read_ranking_table
from rankloom.ltr.sharded._fit import check_ranker, fit_sharded
from rankloom.ltr.sharded._rows import Shards
from rankloom.ltr.sharded._shard import Block, Shard, Source
from rankloom.settings import Settings

if TYPE_CHECKING:
    from distributed import Client

Trees = TypeVar("Trees", bound=TreeRanker)


def train_ranker(
    client: "Client",
    ranker: Trees,
    data: Location,
    *,
    valid: Location | None = None,
    query_column: str | None = None,
    grade_column: str | None = None,
    ignore: Sequence[str] = (),
    callback: Callable[[int], object] | None = None,
) -> Trees:
    """Fit a `LambdaMART` or `MART` on Parquet files, to the trees that its `fit` gives on all their rows.

    The columns are those of `rankloom ltr train`. If a worker is lost, this raises `ConnectionError`.
    """
    check_ranker(ranker)
    files, valid_files = find_files(data), None if valid is None else find_files(valid)
    columns = _Columns(query_column, grade_column, ignore)
    features = columns.read(files[0].batches()[0]).feature_names
    columns = replace(columns, features=features)
    workers = sorted(threads_by_worker(client).items())
    require_same_version(client)
    if len(files) < len(workers):
        notice(
            f"only {len(files)} of {len(workers)} workers are used, one a file. Write more files to use all."
        )
    remotes = [_Remote(client, address, threads) for address, threads in workers[: len(files)]]
    try:
        train, held_out = partial(columns.assign, files), valid_files and partial(columns.assign, valid_files)
        fit_sharded(ranker, Shards(remotes), train, held_out or None, features, callback)
    finally:
        for remote in remotes:
            remote.release()
    return ranker


@dataclass(frozen=True)
class _Columns:
    query: str | None
    grade: str | None
    ignored: Sequence[str]
    features: list[str] | None = None

    def read(self, batch: FileSlice) -> RankingData:
        table = batch.read(Settings())
        return read_ranking_table(table, self.query, self.grade, self.ignored, self.features, None, True)

    def block(self, batch: FileSlice) -> Block:
        rows = self.read(batch)
        return Block(rows.X, rows.y, rows.qid)

    def assign(self, files: list[FileSlice], count: int) -> list[list[Source]]:
        """Give each shard whole files, with about equal rows. Cutting a file would split its queries."""
        sizes = np.array([len(file) for file in files])
        shards = ((sizes.cumsum() - sizes / 2) * count // sizes.sum()).astype(int)
        runs: list[list[Source]] = [[] for _ in range(count)]
        for file, shard in zip(files, shards, strict=True):
            runs[shard] += [partial(self.block, batch) for batch in file.batches()]
        return runs


class _ShardActor:
    """Dask restarts a lost actor with no rows. Calls are numbered, so that this is noticed."""

    def __init__(self, threads: int) -> None:
        self._shard, self._calls = Shard(threads), 0

    def call(self, message: tuple[int, Callable[..., Any], tuple[Any, ...]]) -> tuple[Any, Exception | None]:
        """An error is returned, to tell it from those of the connection."""
        number, method, arguments = message
        if number != self._calls:
            raise WorkerLost
        self._calls += 1
        try:
            return method(self._shard, *arguments), None
        except (InputError, OSError) as error:
            return None, error


class _Remote:
    def __init__(self, client: "Client", address: str, threads: int) -> None:
        self._client, self._address, self._calls = client, address, 0
        self._future = client.submit(_ShardActor, threads, actor=True, workers=[address], pure=False)
        self._actor = None

    def __call__(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
        actor = self._actor = self._actor or self._wait(self._future.result)
        try:
            pending = actor.call((self._calls, method, arguments))
        except RuntimeError:
            raise self._lost() from None
        self._calls += 1

        def result() -> Any:
            value, error = self._wait(pending.result)
            if error:
                raise error
            return value

        return result

    def release(self) -> None:
        """Free the worker's memory now: the actor's own claim on it lasts until a garbage collection."""
        with suppress(OSError):
            self._future.cancel()
        self._actor = None

    def _wait(self, result: Callable[[float], Any]) -> Any:
        """An actor's call never ends if its worker is gone, so this looks for the worker meanwhile."""
        try:
            while True:
                try:
                    return result(POLL_SECONDS)
                except TimeoutError:
                    if self._address not in self._client.nthreads() or self._future.status == "lost":
                        raise self._lost() from None
        except (OSError, CancelledError):
            raise self._lost() from None

    def _lost(self) -> WorkerLost:
        return WorkerLost(
            f"The Dask worker {self._address} was lost, and its rows with it, so training has stopped and "
            "there is no model. Its log says why; lack of memory is the usual cause. Run this again."
        )
