"""Indexing documents again after some of their fields changed, without analysing the text that stayed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rankloom.index.indexer import PRETRAINED, Indexer
from rankloom.index.segment import Segment
from rankloom.index.vocabulary import Vocabulary, WordCounts, word_keys
from rankloom.records import Records, analyze_documents
from rankloom.tables.schema import POOL, Field, Kind, Schema
from rankloom.text.analyzer import Entry, SeenWords
from rankloom.written_values import is_in_pool, written_values

_TEXT: tuple[Kind, ...] = "text", "list", "code", "path"  # A change to one of these makes a new document.

Fields = dict[str, Any]  # as stored, under the user's names
# Given the models and each document's fields, or None for an unknown id, it returns the fields to store.
Revise = Callable[[Indexer, Sequence[Fields | None]], list[Fields]]


class Revision(NamedTuple):
    id: str
    fields: Fields
    changed: set[str]  # the keys that were set or removed


def revisions_of(
    ids: Sequence[str], before: Sequence[Fields | None], after: Sequence[Fields]
) -> list[Revision]:
    """Of those documents that differ."""

    def changed(old: Fields, new: Fields) -> set[str]:
        # To Python, True is 1.
        return {
            key
            for key in old.keys() | new.keys()
            if old.get(key) != new.get(key)
            or isinstance(old.get(key), bool) != isinstance(new.get(key), bool)
        }

    compared = zip(ids, before, after, strict=True)
    revisions = (Revision(doc_id, new, changed(old or {}, new)) for doc_id, old, new in compared)
    return [each for each in revisions if each.changed]


def revised_segment(
    models: Indexer, revisions: Sequence[Revision], old: Records, vocabularies: Iterable[Vocabulary] = ()
) -> Segment:
    """`old` has a row for each revision, and `vocabularies` spell its words. There are no vector indexes."""
    our_name = cache(models.settings.our_name)
    text = {each.name for each in models.schema.fields if each.kind in _TEXT}
    is_rewritten = np.array([not text.isdisjoint(map(our_name, each.changed)) for each in revisions])
    rewritten, patched = np.flatnonzero(is_rewritten), np.flatnonzero(~is_rewritten)
    parts: list[Records] = []
    words: list[Entry] = []
    if len(patched):
        records = _patched(
            models, [revisions[row] for row in patched.tolist()], old.take(patched), seen := SeenWords()
        )
        parts.append(records)
        words += [*models.analyzer.entries(seen), *_entries_in(records, models.schema.title, vocabularies)]
    if len(rewritten):
        documents = [(revisions[row].id, revisions[row].fields) for row in rewritten.tolist()]
        segment = models.segment_of(models.stored_table(documents), [doc_id for doc_id, _ in documents])
        parts.append(segment.records)
        words += segment.vocabulary.entries() if segment.vocabulary else ()
    records = Records.concatenate(parts).take(np.concatenate([patched, rewritten]).argsort())
    return Segment.build([each.id for each in revisions], records, models.schema.title, words)


def _patched(models: Indexer, revisions: Sequence[Revision], old: Records, seen: SeenWords) -> Records:
    """`old` with new arrays for the fields that changed. The pretrained encoder's vectors stay."""
    schema, our_name = models.schema, cache(models.settings.our_name)
    columns = {our_name(key) for each in revisions for key in each.changed}
    changed = [each for each in schema.fields if not columns.isdisjoint(each.columns)]

    def sharing(has_a_share: Callable[[Field], bool]) -> list[Field]:
        """An array that several fields share is made again from all of them."""
        return list(filter(has_a_share, schema.fields)) if any(map(has_a_share, changed)) else []

    def only(fields: Collection[Field]) -> Schema:
        """Every schema has a title. The table lacks it, so it costs nothing."""
        wanted = {schema.by_name[schema.title], *fields}
        return Schema(fields=tuple(each for each in schema.fields if each in wanted), title=schema.title)

    analysed = [*changed, *sharing(lambda each: each.pooled or each.numeric)]
    in_pool = sharing(is_in_pool) if old.written else []
    needed = {name for each in (*analysed, *in_pool) for name in each.columns}
    table = models.stored_table(
        (each.id, {key: value for key, value in each.fields.items() if our_name(key) in needed})
        for each in revisions
    )
    fresh = analyze_documents(table, only(analysed), models.analyzer, seen)
    names = {POOL if each.pooled else each.name for each in analysed}
    groups: dict[str, Any] = {
        group: getattr(old, group)
        | {name: each for name, each in getattr(fresh, group).items() if name in names}
        for group in ("tokens", "values", "numbers", "locations", "vectors", "written")
    }
    if old.written:
        groups["written"][POOL] = (written_values(table, only(in_pool)) if in_pool else old.written)[POOL]
    kept = {name: each for name, each in old.embeddings.items() if name in (*models.towers, PRETRAINED)}
    records = replace(old, **groups, keyed=old.keyed | fresh.keyed, embeddings=kept)
    layouts = (each.layout for towers in models.towers.values() for each in towers.members)
    is_read = any(group.name in names for layout in layouts for group in layout.document)
    return records.with_embeddings(models.embed(records, "document")) if is_read else records


def _entries_in(records: Records, title: str, vocabularies: Iterable[Vocabulary]) -> Iterator[Entry]:
    counts = WordCounts.of(records, title)
    for each in vocabularies:
        yield from each.entries(np.flatnonzero(counts.document_frequencies(word_keys(each.tokens))))
