"""What the Dask jobs share: reaching the workers, running tasks, and output that appears all at once."""

import logging
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from rankloom._console import progress
from rankloom._errors import InputError, require_extra
from rankloom._storage import sync

if TYPE_CHECKING:
    from distributed import Client

POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60  # for a first worker, or for a new one after the last was lost
_LOOPBACK = "127.0.0.1"


class WorkerLost(ConnectionError):
    """The cluster failed, not the input."""


@contextmanager
def connect(scheduler: str | None, workers: int | None) -> Iterator["Client"]:
    """A client of the cluster at `scheduler`, or else of that many new processes on this machine."""
    require_extra("distributed", "dask", "This command")
    from distributed import Client, LocalCluster

    if scheduler and workers:
        raise InputError("--workers starts a cluster here, and --scheduler joins one. Give only one of them.")
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                host=_LOOPBACK,
                # Even without a dashboard the scheduler answers HTTP, by default on every interface.
                dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = Client(address, direct_to_workers=True)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler} ({error}). Give one such as tcp://host:8786."
            ) from None
        yield stack.enter_context(client)


def threads_by_worker(client: "Client") -> dict[str, int]:
    """Waits a while if there is no worker."""
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
    except TimeoutError:
        raise WorkerLost(
            f"The Dask cluster has had no worker for {_PATIENCE_SECONDS} s. Start one, and run this again."
        ) from None
    return client.nthreads()


def require_same_version(client: "Client") -> None:
    """Uses only the standard library, so that a worker without rankloom can answer too."""
    ours = metadata.version("rankloom")
    found = client.run(metadata.version, "rankloom", on_error="return")
    # A worker that is being lost gives an OSError, which is no fault of its installation.
    for address, theirs in found.items():
        if theirs != ours and not isinstance(theirs, OSError):
            has = f"rankloom {theirs}" if isinstance(theirs, str) else "no rankloom"
            raise InputError(f"The Dask worker {address} has {has}. Install {ours} there, as here.")


def run_tasks(
    client: "Client", label: str, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    """Each task may run more than once, since Dask repeats those of a lost worker elsewhere."""
    from distributed import KilledWorker, wait

    require_same_version(client)
    places = {client.submit(function, *own, pure=False): at for at, own in enumerate(arguments)}
    results: list[Any] = [None] * len(places)
    try:
        with progress(label, len(places)) as advance:
            while places:
                with suppress(TimeoutError):
                    wait(list(places), POLL_SECONDS)
                threads_by_worker(client)
                for future in [future for future in places if future.done()]:
                    with suppress(TimeoutError):  # Its worker has just been lost.
                        results[places[future]] = future.result(_PATIENCE_SECONDS)
                        del places[future]
                        advance(1)
    except KilledWorker:
        raise WorkerLost(
            f"{label}: one task ended worker after worker, most likely for lack of memory. "
            "Give the workers more, or fewer threads each, and run this again."
        ) from None
    except CancelledError:
        raise WorkerLost(f"{label}: the scheduler was lost, or cancelled the job. Run it again.") from None
    finally:
        with suppress(OSError, RuntimeError):
            client.cancel(list(places))
    return results


@dataclass(frozen=True)
class Draft:
    """A job's working folder. Files are known by a step and a number; those of `RESULT` are the output."""

    RESULT = "result"

    folder: Path

    def path(self, step: str, number: int) -> Path:
        return self.folder / step / f"part-{number:06}.parquet"

    def write(self, step: str, number: int, frame: pl.DataFrame) -> None:
        """Atomic, even if two workers run the same task."""
        temporary, path = self.folder / f".{secrets.token_hex(8)}", self.path(step, number)
        path.parent.mkdir(exist_ok=True)
        frame.write_parquet(temporary)
        sync(temporary)
        temporary.replace(path)

    def scan(self, step: str, numbers: Sequence[int]) -> pl.LazyFrame:
        """Lists the files by name, so that one written to a disk that is not shared gives an error."""
        paths = [self.path(step, number) for number in numbers]
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)


@contextmanager
def drafting(output: Path) -> Iterator[Draft]:
    """`output` is created, complete, only if the block succeeds."""
    output = output.resolve()
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} already exists. Remove it, or name a new folder.")
    if not output.parent.is_dir():
        raise InputError(
            f"Cannot write {output}: the folder {output.parent} does not exist. Create it first."
        )
    # Readers of Parquet folders pass over names that start with an underscore.
    draft = Draft(output.with_name(f"_{output.name}.unfinished-{secrets.token_hex(4)}"))
    draft.folder.mkdir()
    try:
        yield draft
        sync(draft.folder / Draft.RESULT)
        (draft.folder / Draft.RESULT).replace(output)
        sync(output.parent)
    finally:
        # Moved first, since tasks that are still running would go on writing there.
        with suppress(OSError):
            shutil.rmtree(draft.folder.rename(f"{draft.folder}-removed"))
