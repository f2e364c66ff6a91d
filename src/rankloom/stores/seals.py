"""How a stored file is known to be intact, in an engine's folder and in a cluster's local cache."""

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import pydantic

from rankloom._storage import damaged, sync_folder

_ALWAYS_CHECKED_BYTES = 1 << 22

# The pattern keeps a stored name from pointing outside its folder.
FileName = Annotated[str, pydantic.Field(pattern=r"^(\w+/)*\w[\w.]*$")]


class Seal(NamedTuple):
    """What a file looked like when it was written, so that damage to it can be detected."""

    size: int
    checksum: int
    stamp: int  # the modification time that the file was given when its checksum was known to be right


def seal(folder: Path) -> dict[str, Seal]:
    """Sync and checksum a finished folder. Files are backdated, so that any later write shows."""
    stamp = int(time.time()) // 2 * 2 - 2  # Some file systems keep only even seconds.
    seals = {}
    for path in folder.rglob("*"):
        if path.is_file():
            os.utime(path, (stamp, stamp))
            seals[path.relative_to(folder).as_posix()] = Seal(path.stat().st_size, _checksum(path), stamp)
    sync_folder(folder)
    return seals


def verify(folder: Path, seals: dict[str, Seal], thoroughly: bool = False) -> None:
    """Check files against their seals. Call it before mapping them: kernels and Faiss trust their input.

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
