"""New models for a live engine: one commit, which holds every write made while they were trained."""

from contextlib import suppress

from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.stores.folder.attachments import Attachments
from rankloom.stores.folder.commit import FolderCommit, FolderReader, M
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.folder.updates import catch_up


def swap(
    store: FolderStore[M],
    since: FolderCommit[M],
    segment: Segment,
    models: M,
    files: Attachments | None = None,
) -> None:
    """Put in new `models`, and `segment`, which holds the documents of `since`, plus every later change."""
    with store.writing() as (reader, writer):
        require_same_models(reader, since)
        writer.replace_models(models.save)
        writer.attach(files or {})
        writer.replace(slice(None), segment)
        catch_up(reader, writer, models, since.manifest.generation)
    store.merge_due()
    with suppress(OSError):
        store.shrink()


def require_same_models(reader: FolderReader[M], since: FolderCommit[M]) -> None:
    """Long work holds no lock, so before it commits it checks that its starting point still stands."""
    if reader.commit.database != since.database:
        raise InputError(f"Another engine was moved to {reader.folder} meanwhile. Run this again.")
    if reader.commit.manifest.models != since.manifest.models:
        raise InputError(f"Another command changed the models of {reader.folder} meanwhile. Run this again.")
