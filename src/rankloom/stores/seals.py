"""What one commit consists of, and how a file that it names is known to be intact."""

import os
import secrets
import sqlite3
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import pydantic

from rankloom._storage import FORMAT_VERSION, damaged, refuse_newer, sync_folder
from rankloom.stores.database import DATABASE
from rankloom.stores.journal import Experiment

KINDS = "models", "segments", "deletions"
_ALWAYS_CHECKED_BYTES = 1 << 22

# Neither can lead out of the engine's folder.
Name = Annotated[str, pydantic.Field(pattern=rf"^({'|'.join(KINDS)})/[0-9a-f]+$")]
FileName = Annotated[str, pydantic.Field(pattern=r"^(\w+/)*\w[\w.]*$")]


class Seal(NamedTuple):
    size: int
    checksum: int
    stamp: int  # the modification time that the file was given when its checksum was known to be right


class Entry(NamedTuple):
    segment: Name
    deletions: Name | None = None


class Variant(pydantic.BaseModel):
    """Models, and the segments that hold the documents of one generation as those models see them."""

    generation: int
    models: Name
    entries: Annotated[list[Entry], pydantic.Field(min_length=1)]

    @property
    def folders(self) -> set[str]:
        return {self.models, *(name for entry in self.entries for name in entry if name)}


class Manifest(Variant):
    # With an experiment, its variant b, which every write reaches. Without, what a promotion replaced.
    standby: Variant | None = None
    experiment: Experiment | None = None
    seals: dict[Name, dict[FileName, Seal]]  # of every folder above

    @pydantic.model_validator(mode="after")
    def _seals_every_folder(self) -> "Manifest":
        if set(self.seals) != self.folders | (self.standby.folders if self.standby else set()):
            raise ValueError("a folder has no seal")
        if self.experiment and not self.standby:
            raise ValueError("an experiment has one variant")
        return self

    @classmethod
    def read(cls, connection: sqlite3.Connection, folder: Path) -> "Manifest":
        (version,) = connection.execute("SELECT version FROM manifest").fetchone() or (None,)
        refuse_newer(folder, version)
        if version == FORMAT_VERSION:
            with suppress(pydantic.ValidationError):
                return cls.model_validate_json(
                    connection.execute("SELECT content FROM manifest").fetchone()[0]
                )
        raise damaged(folder / DATABASE, "its manifest is unreadable")

    def write(self, connection: sqlite3.Connection) -> None:
        """The token differs for every commit, so a reader sees at a glance whether anything changed."""
        connection.execute("DELETE FROM manifest")
        row = FORMAT_VERSION, secrets.token_hex(8), self.model_dump_json()
        connection.execute("INSERT INTO manifest VALUES (?, ?, ?)", row)


def seal(folder: Path) -> dict[str, Seal]:
    """Sync and checksum a finished folder. Its files are dated a little back, so any later write shows."""
    stamp = int(time.time()) // 2 * 2 - 2  # Some file systems keep only even seconds.
    seals = {}
    for path in folder.rglob("*"):
        if path.is_file():
            os.utime(path, (stamp, stamp))
            seals[path.relative_to(folder).as_posix()] = Seal(path.stat().st_size, _checksum(path), stamp)
    sync_folder(folder)
    return seals


def verify(folder: Path, seals: dict[str, Seal], thoroughly: bool = False) -> None:
    """Kernels and Faiss trust their arrays, so nothing is mapped before this has passed.

    A large file is read only if something has written or copied it, so opening takes constant time.
    """
    for name, (size, checksum, stamp) in seals.items():
        path = folder / name
        try:
            status = path.stat()
            if status.st_size != size:
                raise damaged(path, f"it has {status.st_size:,} bytes, not {size:,}")
            touched = status.st_mtime != stamp
            if (touched or thoroughly or size <= _ALWAYS_CHECKED_BYTES) and _checksum(path) != checksum:
                raise damaged(path, "its checksum is wrong")
        except (FileNotFoundError, NotADirectoryError):
            raise damaged(path, "it is missing") from None
        if touched:
            with suppress(OSError):  # A read-only copy is checked at every opening.
                os.utime(path, (stamp, stamp))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
