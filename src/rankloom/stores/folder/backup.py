"""A consistent copy of an engine that others are reading and writing."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path

from rankloom._errors import InputError
from rankloom._storage import damaged, sync_folder
from rankloom.stores.database import copy_database
from rankloom.stores.embedded import EmbeddedStore, Reader
from rankloom.stores.journal_file import JournalFile
from rankloom.stores.manifest import verify
from rankloom.stores.writer import check_destination, drafting

# Beside the two databases: what the last fit reported, and the labels that it was given.
REPORT, LABELS = "report.html", "labels.parquet"


def back_up(folder: Path, destination: Path) -> int:
    """Copy one commit, check every byte of the copy, and return its number of documents. Nobody waits."""
    if destination.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{destination} is inside the engine. Choose a folder outside it.")
    check_destination(destination, None)
    with closing(EmbeddedStore(folder, lambda _: None)) as store:
        while True:
            with store.reading() as reader:
                try:
                    _copy(reader, store.journal, destination)
                    return len(reader.commit.snapshot)
                except FileNotFoundError as error:
                    if store.latest().token == reader.commit.token:
                        raise damaged(folder, f"{error.filename} is missing") from None


def _copy(reader: Reader[None], journal: JournalFile, destination: Path) -> None:
    seals = reader.commit.manifest.seals
    with ExitStack() as stack:
        # All are opened first: an open file outlives a merge that removes it.
        paths = [Path(name, file) for name, files in seals.items() for file in files]
        sources = {path: stack.enter_context((reader.folder / path).open("rb")) for path in paths}
        draft = stack.enter_context(drafting(destination))
        copy_database(reader.connection, draft)
        journal.copy_to(draft)
        for path, source in sources.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            with (draft / path).open("wb") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        for companion in [*reader.folder.glob("*.html"), *reader.folder.glob(f"*{LABELS}")]:
            shutil.copyfile(companion, draft / companion.name)
        for name, files in seals.items():
            try:
                verify(draft / name, files, thoroughly=True)
            except InputError:
                raise damaged(reader.folder / name, "a checksum is wrong") from None
        sync_folder(draft)
