"""A consistent copy of an engine that others are reading and writing."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rankloom._errors import InputError
from rankloom._storage import damaged, sync_folder
from rankloom.stores.folder.attachments import LOOSE_FILES, REPORT
from rankloom.stores.folder.commit import FolderReader
from rankloom.stores.folder.database import copy_database
from rankloom.stores.folder.destination import check_destination, drafting_engine
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.folder.manifest import latest_manifest
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.protocol import without_models
from rankloom.stores.seals import verify


def back_up(folder: Path, destination: Path) -> int:
    """Copy one commit, check every byte of the copy, and return its number of documents. Takes no lock."""
    if destination.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{destination} is inside the engine. Choose a folder outside it.")
    check_destination(destination, None)
    with closing(FolderStore(folder, without_models)) as store:
        while True:
            with store.reading() as reader:
                try:
                    _copy(reader, store.journal, destination)
                    return len(reader.commit.snapshot)
                except FileNotFoundError as error:
                    if store.latest().token == reader.commit.token:
                        raise damaged(folder, f"{error.filename} is missing") from None


def _copy(reader: FolderReader[Any], journal: JournalFile, destination: Path) -> None:
    manifest = reader.commit.manifest
    seals = manifest.seals
    with ExitStack() as stack:
        # All are opened first: an open file outlives a commit that removes it.
        paths = [Path(name, file) for name, files in seals.items() for file in files]
        loose = {path.name for path in reader.folder.glob("*.html")}
        if manifest.version == 1:
            loose |= {name for name in LOOSE_FILES if (reader.folder / name).exists()}
        origins = {path: path for path in [*paths, *map(Path, loose)]}
        if REPORT in manifest.attachments:
            origins[Path(REPORT)] = Path(manifest.attachments[REPORT], REPORT)
        sources = {path: stack.enter_context((reader.folder / origins[path]).open("rb")) for path in origins}
        if latest_manifest(reader.folder).version != manifest.version:  # That write removed the loose files.
            raise FileNotFoundError
        draft = stack.enter_context(drafting_engine(destination))
        copy_database(reader.connection, draft)
        journal.copy_to(draft)
        for path, source in sources.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            with (draft / path).open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        reader.connection.require_current()
        for name, files in seals.items():
            try:
                verify(draft / name, files, thoroughly=True)
            except InputError:
                raise damaged(reader.folder / name, "a checksum is wrong") from None
        sync_folder(draft)
