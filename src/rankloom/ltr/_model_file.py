"""The model file: one JSON object, so loading it runs no code. `docs/ltr/ltr.md` lists its fields."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._errors import InputError
from rankloom._storage import replacing

FORMAT, VERSION = "rankloom-ranker", 1


def write_model(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    document = {"format": FORMAT, "version": VERSION, **content}
    text = json.dumps(document, default=_plain, separators=(",", ":"))
    try:
        with replacing(Path(path)) as draft:
            draft.write_text(text + "\n", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def read_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            head = file.read(256)
            if FORMAT.encode() not in head:
                raise InputError(f"{path} is not a rankloom model file. Give a file written by `save`.")
            text = head + file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        document = json.loads(text)
        version = document["version"]
    except (ValueError, RecursionError, TypeError, KeyError) as error:
        raise damaged(path, error) from None
    if version != VERSION:
        raise InputError(
            f"{path} has format version {version!r}, but this rankloom reads version {VERSION}. "
            "Upgrade rankloom."
        )
    return document


def damaged(path: str | os.PathLike[str], error: Exception) -> InputError:
    if isinstance(error, InputError):
        return InputError(f"{path}: {error}")
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return InputError(f"{path} is truncated or damaged ({cause}). Save or train the model again.")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value)
