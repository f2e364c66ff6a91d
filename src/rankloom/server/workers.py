"""The process that `rankloom serve` starts, and its workers, which share one socket.

uvicorn's own supervisor opens the port with the first worker that is ready, and its workers outlive it if it
is killed. Here each worker holds a pipe to the parent, and stops when that closes, for whatever reason.
"""

import errno
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from rankloom._console import notice, show_notices
from rankloom._errors import InputError
from rankloom._retry import pauses_within, retry
from rankloom.server.options import Options

_GRACE_SECONDS = 30  # for requests under way to finish
_KEEP_ALIVE_SECONDS = 75  # Longer than a proxy's usual 60, so that it is never we who close mid-request.
_BACKLOG = 2048
_BIND_SECONDS = 2  # The workers of a killed server may take a moment to let go of the port.
_TICK_SECONDS = 0.1
_RESTART_SECONDS = 1


@dataclass
class _Worker:
    process: BaseProcess
    pipe: Connection


class _Stopped(Exception):
    """A signal asked for the end."""


def serve(
    source: str, options: Options, host: str, port: int, count: int, announce: Callable[[str], None]
) -> None:
    """Run until SIGINT or SIGTERM. `announce` gets the URL once every worker is warm and the port is open."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    def message_from(worker: _Worker) -> str | None:
        """An empty text if the worker is ready, its error if it cannot serve, and None if it died."""
        while not worker.pipe.poll(_TICK_SECONDS):
            if stopping.is_set():
                raise _Stopped
        with suppress(EOFError, OSError):
            return worker.pipe.recv_bytes().decode(errors="replace")
        return None

    listener, workers = _bound(host, port), []
    metrics = tempfile.mkdtemp(prefix="rankloom-metrics-")
    try:
        workers += [_start(source, options, listener, metrics) for _ in range(count)]
        for worker in workers:
            if (refusal := message_from(worker)) != "":
                if stopping.is_set():
                    raise _Stopped
                raise InputError(refusal) if refusal else OSError("A worker ended before it could serve.")
        listener.listen(_BACKLOG)
        for worker in workers:
            worker.pipe.send_bytes(b"")
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        while not stopping.is_set():
            ended = wait([worker.process.sentinel for worker in workers], _TICK_SECONDS)
            for at, worker in enumerate(workers):
                if worker.process.sentinel in ended and not stopping.wait(_RESTART_SECONDS):
                    notice(f"a worker ended with status {worker.process.exitcode}; another takes its place.")
                    worker.pipe.close()
                    workers[at] = _start(source, options, listener, metrics)
                    if refusal := message_from(workers[at]):
                        notice(refusal)
                    with suppress(OSError):
                        workers[at].pipe.send_bytes(b"")
    except _Stopped:
        pass
    finally:
        listener.close()
        _stop(workers)
        shutil.rmtree(metrics, ignore_errors=True)


def _bound(host: str, port: int) -> socket.socket:
    """Bound, so that a taken port is reported at once, but not listening yet."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    if os.name != "nt":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        retry(
            lambda: listener.bind((host, port)),
            pauses_within(_BIND_SECONDS, _TICK_SECONDS),
            again_on=_is_taken,
        )
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port."
        ) from None
    return listener


def _is_taken(error: Exception) -> bool:
    return getattr(error, "errno", None) == errno.EADDRINUSE


def _start(source: str, options: Options, listener: socket.socket, metrics: str) -> _Worker:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(source, options, listener, metrics, theirs))
    process.start()
    theirs.close()
    return _Worker(process, ours)


def _stop(workers: list[_Worker]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS + 5
    for worker in workers:
        worker.pipe.close()
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()


def _work(source: str, options: Options, listener: socket.socket, metrics: str, parent: Connection) -> None:
    # A terminal signals the whole group. Until uvicorn takes over, it is the parent that answers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics  # prometheus_client reads it on import.
    show_notices()
    may_serve, server = threading.Event(), None

    def follow_parent() -> None:
        with suppress(EOFError, OSError):
            parent.recv_bytes()
            may_serve.set()
            parent.recv_bytes()
        if server is None or not may_serve.is_set():
            os._exit(0)  # It is still warming up, and has nothing to finish.
        server.should_exit = True

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        server = _warm_server(source, options)
    except (InputError, OSError) as error:
        parent.send_bytes(str(error).encode(errors="backslashreplace"))
        return
    parent.send_bytes(b"")
    may_serve.wait()
    server.run([listener])
    if (process := multiprocessing.parent_process()) and not process.is_alive():
        shutil.rmtree(metrics, ignore_errors=True)


def _warm_server(source: str, options: Options) -> Any:
    import gc

    import uvicorn

    from rankloom.server.app import create_app

    config = uvicorn.Config(
        create_app(source, options),
        ws="none",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    config.load()
    gc.freeze()  # Or each full collection would walk all of Numba's objects, while requests wait.
    return uvicorn.Server(config)
