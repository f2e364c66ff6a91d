"""A fit's commit: a whole new engine, in an empty folder or in place of another engine."""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import Damaged
from rankloom.index.segment import Segment
from rankloom.stores.folder.attachments import Attachments, remove_loose_files
from rankloom.stores.folder.database import (
    DATABASE,
    TABLES,
    Connection,
    begin_writing,
    check_integrity,
    connect,
    translated_errors,
)
from rankloom.stores.folder.destination import drafting_engine, holds_engine
from rankloom.stores.folder.journal import JOURNAL
from rankloom.stores.folder.manifest import Manifest, read_rules
from rankloom.stores.folder.writer import Save, Writer, remove, stored_folders

_SET_ASIDE = "damaged.db"


def create_store(
    folder: Path,
    segment: Segment,
    documents: Iterable[tuple[str, str]],
    save_models: Save,
    files: Attachments,
) -> None:
    """Make an engine of (id, JSON) `documents`. One already in `folder` is as it was until the commit."""

    def fill(root: Path, is_new: bool) -> Manifest | None:
        """Returns the manifest that it replaced."""
        with translated_errors(root), closing(connect(root, "rwc")) as connection:
            if is_new:
                connection.execute("PRAGMA auto_vacuum = FULL")
            begin_writing(connection)
            old = _readable_manifest(connection, root)
            for table, columns in TABLES.items():
                connection.execute(f"DROP TABLE IF EXISTS {table}")
                connection.execute(f"CREATE TABLE {table} ({columns})")
            with Writer(root, connection, None, ()).committing() as writer:
                writer.replace_models(save_models)
                writer.attach(files)
                writer.append(segment)
                writer.put_documents(documents)
                if old:
                    stopped = old.experiment and old.experiment.ended_as("stopped")
                    writer.ended_experiment = stopped or old.ended_experiment
                if old and old.rules:
                    _keep_rules(root, old, writer)
            connection.execute("PRAGMA journal_mode = WAL")  # Only now, or every page is written twice.
        return old

    root, old, overwrites = folder.resolve(), None, holds_engine(folder)
    if overwrites and _has_sound_database(root):
        old = fill(root, is_new=False)
    else:
        replaced = stored_folders(root) if overwrites else []
        with drafting_engine(root) as draft:
            fill(draft, is_new=True)
            if overwrites:
                _set_database_aside(root)
        remove(replaced)
    if overwrites and (old is None or old.version == 1):
        remove_loose_files(root)
    if old and old.experiment:
        notice(f"experiment {old.experiment.id} is stopped, since both of its variants were replaced.")
    if (root / JOURNAL).exists():
        notice(f"the log and the ratings of {folder} are kept, and a refit will learn from them.")


def _keep_rules(folder: Path, old: Manifest, writer: Writer) -> None:
    try:
        rules = read_rules(folder, old)
    except (Damaged, FileNotFoundError):
        return notice(f"the synonyms and rules of {folder} were damaged, and are lost.")
    writer.set_rules(rules)
    return notice(f"the synonyms and rules of {folder} are kept.")


def _readable_manifest(connection: Connection, folder: Path) -> Manifest | None:
    with suppress(InputError), translated_errors(folder):
        return Manifest.read(connection, folder)
    return None


def _has_sound_database(folder: Path) -> bool:
    with (
        suppress(Damaged, FileNotFoundError),
        translated_errors(folder),
        closing(connect(folder)) as connection,
    ):
        check_integrity(connection)
        return True
    return False


def _set_database_aside(folder: Path) -> None:
    """SQLite cannot write to it, but it may hold the only copy of some added documents."""
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            (folder / f"{DATABASE}{suffix}").replace(folder / f"{_SET_ASIDE}{suffix}")
    if (folder / _SET_ASIDE).exists():
        notice(f"the damaged {DATABASE} is kept as {folder / _SET_ASIDE}. Nothing needs it.")
