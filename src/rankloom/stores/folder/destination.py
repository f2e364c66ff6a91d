"""The folder in which a fit or a backup makes an engine: checked first, and filled only at the end."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from rankloom._errors import InputError
from rankloom._storage import sync
from rankloom.stores.folder.database import DATABASE, connect, translated_errors
from rankloom.stores.folder.writer import remove, stored_folders
from rankloom.stores.opensearch.address import refuse_address

UNFINISHED = ".unfinished"  # ends the name of the folder of a fit's checkpoints
_DRAFT, _CONTENT = ".rankloom-draft", "engine"


def holds_engine(folder: Path) -> bool:
    """Sound or damaged."""
    return (folder / DATABASE).is_file() or any(folder.glob("segments/*/tree.json"))


def require_engine(folder: Path) -> None:
    refuse_address(folder)
    if not holds_engine(folder):
        cause = "is not an engine" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}. Make an engine with `rankloom fit DOCS -o FOLDER`.")


def check_destination(folder: Path, overwrite: bool | None) -> None:
    """Refuse before the work rather than after it. `overwrite` is None where there is no such option."""
    refuse_address(folder)
    if holds_engine(folder):
        if not overwrite:
            remedy = "Choose a new folder" if overwrite is None else "Pass --overwrite to replace it"
            raise InputError(f"{folder} already holds an engine. {remedy}.")
    elif folder.exists() and not (folder.is_dir() and _is_empty(folder)):
        raise InputError(f"{folder} exists and is not an engine. Choose a new or empty folder.")
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"Cannot create {folder}: {existing} is not a writable folder.")


@contextmanager
def drafting_engine(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose content then becomes the engine in `folder`, or else vanishes.

    A `folder` that exists may be a mount point, which cannot be renamed over, so the draft is made inside it.
    """
    folder = folder.resolve()
    parent = folder if folder.is_dir() else folder.parent
    _remove_abandoned_drafts(parent)
    draft = parent / f".{folder.name}.{secrets.token_hex(6)}{_DRAFT}"
    try:
        draft.mkdir(parents=True)
        with _locked(draft):
            (content := draft / _CONTENT).mkdir()
            yield content
            sync(content)
            if parent == folder:
                _move_into(folder, content)
            else:
                content.replace(folder)
            sync(parent)
    finally:
        remove([draft])


def _move_into(folder: Path, content: Path) -> None:
    """The database goes last, since that is what makes the folder an engine."""
    if (folder / DATABASE).exists():
        raise InputError(f"Another command made an engine in {folder} meanwhile. Choose a new folder.")
    files = [path for path in content.iterdir() if path.is_file() and path.name != DATABASE]
    for path in [*stored_folders(content), *files]:
        target = folder / path.relative_to(content)
        target.parent.mkdir(exist_ok=True)
        path.replace(target)
        sync(target.parent)
    sync(folder)
    (content / DATABASE).replace(folder / DATABASE)


def _remove_abandoned_drafts(parent: Path) -> None:
    """A draft gets its content once it is locked, so one with content and no lock has lost its process."""
    for content in parent.glob(f".*{_DRAFT}/{_CONTENT}"):
        with suppress(OSError, InputError):
            with _locked(content.parent):
                remove([content])
            remove([content.parent])


@contextmanager
def _locked(draft: Path) -> Iterator[None]:
    """Raises `OSError` if it is held. SQLite's lock works on every system, and ends with its process."""
    with ExitStack() as stack:
        with translated_errors(draft):
            lock = stack.enter_context(closing(connect(draft, "rwc", "lock")))
            lock.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        yield


def _is_empty(folder: Path) -> bool:
    """A new volume has a `lost+found`, and an interrupted command leaves its own hidden folders."""
    names = (path.name for path in folder.iterdir())
    return all(name in ("lost+found", UNFINISHED) or name.endswith(_DRAFT) for name in names)
