"""Trees of arrays in one memory-mapped file, the stored form of models and segments, and safe writing."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError

FORMAT_VERSION = 2  # of an engine: its manifest, and each tree, since a tree also travels alone
_ALIGNMENT = 64  # a cache line, so that a row of 128 floats touches eight and not nine


class Damaged(InputError):
    """The fault is in a stored file, so a server must not blame the request."""


def damaged(path: Path, cause: object) -> InputError:
    return Damaged(f"{path} is damaged ({cause}). Restore a backup, or fit again with --overwrite.")


def refuse_newer(path: Path, version: object, known: int = FORMAT_VERSION) -> None:
    if isinstance(version, int) and version > known:
        raise InputError(f"{path} has format version {version}, from a newer rankloom. Upgrade to open it.")


def save_tree(folder: Path, tree: Mapping[str, Any]) -> None:
    """Write nested dicts of arrays, `Ragged` rows and JSON values to a new folder.

    An array that the tree holds twice is written once.
    """
    folder.mkdir(parents=True)
    written: dict[int, Any] = {}
    with (folder / "arrays.bin").open("wb") as file:
        file.write(bytes(_ALIGNMENT))  # An empty file cannot be mapped.

        def describe(node: Any) -> Any:
            if isinstance(node, np.ndarray):
                if id(node) not in written:
                    written[id(node)] = {"array": [file.tell(), node.dtype.str, node.shape]}
                    file.write(np.ascontiguousarray(node).reshape(-1).view(np.uint8).data)
                    file.write(bytes(-node.nbytes % _ALIGNMENT))
                return written[id(node)]
            if isinstance(node, Ragged):
                return {"ragged": [describe(part) for part in node]}
            if isinstance(node, Mapping):
                return {"dict": {name: describe(child) for name, child in node.items()}}
            return {"value": node}

        description = {"version": FORMAT_VERSION, **describe(tree)}
    (folder / "tree.json").write_text(json.dumps(description), encoding="utf-8")


def load_tree(folder: Path) -> dict[str, Any]:
    """What `save_tree` wrote, with each array mapped rather than read."""

    def build(node: dict[str, Any]) -> Any:
        ((kind, content),) = node.items()
        if kind == "array":
            start, dtype, shape = content
            return np.frombuffer(mapped, dtype, int(np.prod(shape)), start).reshape(shape)
        if kind == "ragged":
            return Ragged(*map(build, content))
        return {name: build(child) for name, child in content.items()} if kind == "dict" else content

    try:
        root = json.loads((folder / "tree.json").read_text(encoding="utf-8"))
        refuse_newer(folder, root.pop("version", None))
        # Copy-on-write, since Numba would compile every kernel again for read-only arrays.
        mapped = np.memmap(folder / "arrays.bin", np.uint8, "c")
        return build(root)
    except InputError:
        raise
    except (FileNotFoundError, ValueError) as error:
        raise damaged(folder, error) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield the place to write `path`, whose readers see the old file or the whole new one, never a part."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put `folder`, all that it holds, and its own name on the disk."""
    for path in [*folder.rglob("*"), folder, folder.parent]:
        sync(path)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
