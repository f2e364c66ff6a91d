"""Run one write again and again, each time on a new copy of an engine, killed one step later.

    killed_writer.py ENGINE WORK_FOLDER OPERATION

A step is a file opened for writing, a folder made, a sync, a rename, a removal, or a statement that writes.
The copies are WORK_FOLDER/1, /2 and so on. The last one's writer was killed just after its call returned.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import scipy.sparse  # noqa: F401  Imported once here instead of in each child.

import rankloom
from rankloom.engine.warm_up import warm_up
from rankloom.index.segment import Segment
from rankloom.search.models import Models
from rankloom.stores.folder.store import FolderStore
from rankloom.training.refit import refit_engine

NEW = [{"id": "d1", "title": "new one"}, {"id": "fresh", "title": "new two"}]
OPERATIONS = {
    "add": lambda folder: rankloom.Engine.open(folder).add(NEW),
    "delete": lambda folder: rankloom.Engine.open(folder).delete(["d1", "extra"]),
    "refit": lambda folder: refit_engine(folder, None),
    "overwrite": lambda folder: rankloom.fit(NEW, None, folder, overwrite=True),
}


def die_at(last_step):
    steps = itertools.count(1)
    before_each_step(lambda: next(steps) == last_step and os.kill(os.getpid(), signal.SIGKILL), setattr)


def before_each_step(step, patch):
    def audit(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT
        if (
            writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        ) and "__pycache__" not in str(arguments):
            step()

    def connect(*arguments, original=sqlite3.connect, **options):
        connection, seen = original(*arguments, **options), [None]

        def trace(statement):
            if (start := statement[:20]).startswith(
                ("REPL", "DEL", "INS", "DROP", "COMMIT")
            ) and start != seen[-1]:
                seen.append(start)
                step()

        connection.set_trace_callback(trace)
        return connection

    def fsync(descriptor, original=os.fsync):
        step()
        original(descriptor)

    patch(sqlite3, "connect", connect)
    patch(os, "fsync", fsync)
    sys.addaudithook(audit)


def main(source, work, operation):
    # Load the kernels before forking. Polars is left untouched, since its threads do not survive a fork.
    with closing(FolderStore(shutil.copytree(source, Path(work, "warm")), Models.load)) as store:
        with store.reading() as reader:
            warm_up(reader)
        store.delete(["d7", "extra"])
        Segment.merge(store.latest().snapshot.segments)
    for last_step in itertools.count(1):
        folder = shutil.copytree(source, Path(work, str(last_step)))
        if not (child := os.fork()):
            die_at(last_step)
            OPERATIONS[operation](folder)
            os.kill(os.getpid(), signal.SIGUSR1)  # As sudden as SIGKILL, but told apart from it.
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            return 0 if status == -signal.SIGUSR1 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
