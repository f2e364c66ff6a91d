"""What a write does to a folder's segments, within one transaction."""

from collections.abc import Sequence
from itertools import compress

from rankloom.index.indexer import Indexer
from rankloom.index.revisions import Fields, Revise, Revision, revised_segment, revisions_of
from rankloom.index.segment import Segment
from rankloom.stores.folder.commit import FolderCommit, FolderReader, M
from rankloom.stores.folder.merging import next_merge
from rankloom.stores.folder.writer import Writer
from rankloom.tables import Table
from rankloom.tables.documents import as_stored, document_ids, stored_fields
from rankloom.tables.schema import check_values
from rankloom.text import hash_texts

_IDS_AT_ONCE = 10_000  # SQLite limits the values in one statement.


def add(reader: FolderReader[M], writer: Writer, table: Table) -> None:
    models, ids = reader.commit.models, document_ids(table)
    check_values(table, models.schema.fields)
    catalogue = len(reader.commit.snapshot) + len(ids)
    writer.append(models.with_vector_indexes(models.segment_of(table, ids), catalogue))
    writer.put_documents(zip(ids, stored_fields(table, models.schema), strict=True))
    if writer.challenger and (challenger := reader.commit.challenger):
        _append_written(reader, writer.challenger, challenger.models, challenger.manifest.generation)
        _merge_all_due(writer.challenger, challenger.models)


def update(reader: FolderReader[M], writer: Writer, ids: Sequence[str], revise: Revise) -> None:
    known = list(compress(ids, reader.commit.snapshot.locate(hash_texts(ids)) >= 0))
    held: dict[str, Fields] = {}
    for start in range(0, len(known), _IDS_AT_ONCE):
        some = known[start : start + _IDS_AT_ONCE]
        held.update(zip(some, reader.fields(some), strict=True))
    before = list(map(held.get, ids))
    if not (revisions := revisions_of(ids, before, revise(reader.commit.models, before))):
        return
    _append_revised(reader.commit, writer, revisions)
    writer.put_documents((each.id, as_stored(each.fields)) for each in revisions)
    if writer.challenger and (challenger := reader.commit.challenger):
        _append_revised(challenger, writer.challenger, revisions)
        _merge_all_due(writer.challenger, challenger.models)


def delete(reader: FolderReader[M], writer: Writer, ids: Sequence[str]) -> int:
    return writer.delete(list(compress(ids, reader.commit.snapshot.locate(hash_texts(ids)) >= 0)))


def merge(writer: Writer, span: slice, models: Indexer) -> None:
    catalogue = sum(each.live_count for each in writer.segments)
    writer.replace(span, models.with_vector_indexes(Segment.merge(writer.segments[span]), catalogue))


def catch_up(reader: FolderReader[M], writer: Writer, models: Indexer, generation: int) -> None:
    """Bring `writer`'s segments, which `models` made from the documents of `generation`, up to date."""
    for keys in [segment.records.keys for segment in writer.segments]:
        writer.hide(keys[reader.commit.snapshot.locate(keys) < 0])
    _append_written(reader, writer, models, generation)


def _merge_all_due(writer: Writer, models: Indexer) -> None:
    while (span := next_merge(writer.segments)) is not None:
        merge(writer, span, models)


def _append_revised(commit: FolderCommit[M], writer: Writer, revisions: Sequence[Revision]) -> None:
    snapshot, models = commit.snapshot, commit.models
    records, rows = snapshot.records(snapshot.locate(hash_texts([each.id for each in revisions])))
    vocabularies = [each.vocabulary for each in snapshot.segments if each.vocabulary]
    segment = revised_segment(models, revisions, records.take(rows), vocabularies)
    writer.append(models.with_vector_indexes(segment, len(snapshot)))


def _append_written(reader: FolderReader[M], writer: Writer, models: Indexer, generation: int) -> None:
    if written := list(reader.documents(generation)):
        table = models.stored_table(written)
        recent = models.segment_of(table, document_ids(table))
        writer.append(models.with_vector_indexes(recent, len(reader.commit.snapshot)))
