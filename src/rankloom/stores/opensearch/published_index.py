"""The index that one publish made, with its files, and the adds and deletes that follow.

A write has three steps: it is stored as a blob, committed by naming that blob in the head, and then copied
into the index. A writer first finishes any write that is committed but not yet copied. So each write sees
exactly the documents that it replaces, the term statistics stay exact, and no batch stays half done.
"""

import io
import json
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.stores.opensearch.connection import RAISE_SIZE_LIMIT, ClusterError, Connection
from rankloom.stores.opensearch.files import Files, Missing
from rankloom.stores.opensearch.head import Head, HeadDocument
from rankloom.stores.opensearch.mapping import (
    Documents,
    IndexMapping,
    deletion_items,
    docs_of,
    texts_in,
    utf8,
)
from rankloom.stores.opensearch.shards import Shards, documents_index
from rankloom.stores.opensearch.statistics import Counts
from rankloom.stores.rules import NO_RULES, StoredRules
from rankloom.text import hash_texts

MAX_RECORD_BYTES = 1 << 24
_SMALL_RECORD_BYTES = 1 << 15  # The bulk item of such a record is far below 1 MB.
_LARGEST_ORDER = 1 << 62
_ITEMS_AT_ONCE = 2_000
_HELP_AFTER_SECONDS = 2.0  # Until then, an unfinished write is left to its own writer.
_PAUSE_SECONDS = 30.0  # Writers wait so long for a publish to switch, and then assume that it died.
_POLL_SECONDS = 0.02

Writes = dict[str, dict[str, Any] | None]  # id -> fields, or None for a deleted document


class Change(NamedTuple):
    records: Ragged  # packed
    deleted: Ragged  # ids


class PublishedIndex:
    def __init__(self, connection: Connection, index_id: str, head: HeadDocument) -> None:
        self.connection, self.id, self.head = connection, index_id, head
        self.index, self.files = documents_index(connection, index_id), Files(connection, index_id)
        self.publication = self.files.publication()
        self.mapping = IndexMapping.load(self.files.download(self.publication, "layout"))
        self.outside: dict[str, tuple[int, Counts | None]] = {}  # as `Outside` keeps them
        self._counts: dict[str, Counts] = {}
        self._rules: tuple[str | None, StoredRules] = None, NO_RULES  # with their blob

    def shards(self, for_writing: bool = False) -> Shards:
        header = {"preference": "_primary"} if for_writing else {}
        return Shards(self.connection, self.index, self.mapping, header=header)

    def counts(self, head: Head) -> list[Counts]:
        """What the writes up to `head` did to the statistics. Only the blobs not seen before are read."""
        known = self._counts
        self._counts = counts = {
            blob: known.get(blob) or Counts.from_tree(self.files.arrays(blob)) for blob in head.statistics
        }
        return list(counts.values())

    def rules(self, head: Head) -> StoredRules:
        blob, rules = self._rules
        if blob != head.rules:
            rules = (
                StoredRules.from_bytes(b"".join(self.files.chunks(head.rules))) if head.rules else NO_RULES
            )
            self._rules = head.rules, rules
        return rules

    def set_rules(self, rules: StoredRules, expected: str | None = None) -> bool:
        """False if a later publish has replaced this."""
        blob = self.files.put(io.BytesIO(rules.to_bytes()))
        while (head := self.finish_writes()).index_id == self.id:
            if head.rules == blob:  # Only the answer was lost.
                return True
            if expected is not None:
                self.rules(head).require(expected)
            if self.head.replace(head, head.but(rules=blob)):
                self.files.discard(*filter(None, [head.rules]))
                return True
        return False

    def put(self, documents: Documents, first_order: int) -> None:
        """Index them, except where the index already has a later write of the same id."""
        self.connection.bulk(self.index, self.mapping.bulk_items(documents, first_order), harmless=[409])

    def check_sizes(self, documents: Documents, packed: Ragged) -> None:
        """Refuse a document that the cluster cannot take: once committed, it would block later writes."""
        if not len(large := np.flatnonzero(packed.lengths > _SMALL_RECORD_BYTES)):
            return
        ids, sizes = texts_in(documents.ids.take(large)), packed.lengths[large]
        if sizes.max() > MAX_RECORD_BYTES:
            raise InputError(
                f"The document {ids[sizes.argmax()]!r} takes {sizes.max():,} bytes once analysed; "
                f"on a cluster the limit is {MAX_RECORD_BYTES:,}. Shorten it."
            )
        items = self.mapping.bulk_items(self.mapping.unpack(packed.take(large)), _LARGEST_ORDER)
        size, doc_id = max(zip(map(len, items), ids, strict=True))
        if not self.connection.accepts(self.files.index, size):
            raise InputError(
                f"The document {doc_id!r} needs a request of {size:,} bytes, which the cluster refuses. "
                f"Shorten it, or {RAISE_SIZE_LIMIT}."
            )

    def held(self, ids: Sequence[str]) -> Documents | None:
        """Those of these documents that exist, or None if a later publish has replaced this."""
        return self._fetched(hash_texts(ids)) if self.finish_writes().index_id == self.id else None

    def write(
        self,
        documents: Documents | None,
        deleted: Sequence[str] = (),
        expected: Mapping[str, str] | None = None,
    ) -> int | None:
        """Returns how many documents it replaced or deleted, or None if a later publish has replaced this.

        It also writes nothing, and returns None, unless those that it replaces have the `expected` fields.
        """
        if deleted:  # Skip unknown ids: their tombstones would delete them from the next publish too.
            if self.finish_writes().index_id != self.id:
                return None
            docs = docs_of(hash_texts(deleted))
            exists = np.isin(docs, self.shards(for_writing=True).fetch(docs))
            deleted = list(compress(deleted, exists))
        if documents is None and not deleted:
            return 0
        change = Change(utf8([]) if documents is None else self.mapping.pack(documents), utf8(deleted))
        keys, added = hash_texts(deleted), []
        if documents is not None:
            self.check_sizes(documents, change.records)
            keys, added = np.concatenate([documents.records.keys, keys]), [self._counted(documents)]
        pending = self.files.put_arrays({str(at): each for at, each in enumerate((*change[0], *change[1]))})
        uploaded: list[str] = []
        while (head := self.finish_writes()).index_id == self.id:
            replaced = self._fetched(keys)
            if expected and expected != dict(
                zip(texts_in(replaced.ids), texts_in(replaced.fields), strict=True)
            ):
                self.files.discard(pending)
                return None
            try:
                earlier = self.counts(head)
            except Missing:
                if self.head.read(for_writing=True) == head:
                    raise
                continue
            # Merge the newest blobs, as a binary counter carries, so that n writes leave about log2(n).
            kept = (head.changes + 1).bit_count() - 1
            merged = Counts.total([*earlier[kept:], *added, self._counted(replaced).negated()])
            uploaded.append(blob := self.files.put_arrays(merged.to_tree()))
            proposed = head.but(
                changes=head.changes + 1,
                statistics=(*head.statistics[:kept], blob),
                next_order=head.next_order + len(keys),
                pending=pending,
                pausing=False,
            )
            if committed := self.head.replace(head, proposed):
                self._counts = self._counts | {blob: merged}
                self._finish(committed, change)
                self.files.discard(pending, *uploaded[:-1], *head.statistics[kept:])
                return len(replaced.records)
            time.sleep(random.random() * _POLL_SECONDS)
        return None

    def finish_writes(self, pauses: bool = True) -> Head:
        """The head, once its last write is in the index and, with `pauses`, no publish is switching."""
        seen, since = None, 0.0
        while (head := self.head.read(for_writing=True)).index_id == self.id:
            if head != seen:
                seen, since = head, time.monotonic()
            waited = time.monotonic() - since
            if head.pending is None and not (pauses and head.pausing and waited < _PAUSE_SECONDS):
                break
            if head.pending is None or waited < _HELP_AFTER_SECONDS:
                time.sleep(_POLL_SECONDS)
                continue
            try:
                values = list(self.files.arrays(head.pending).values())
            except Missing:
                if self.head.read(for_writing=True).pending == head.pending:
                    raise
            else:
                self._finish(head, Change(Ragged(*values[:2]), Ragged(*values[2:])))
        return head

    def writes(self, start: int, end: int) -> Iterator[Writes]:
        """Pages of each id's latest add or delete since the publish, if start <= its order < end."""
        written = {"range": {"order": {"gte": max(start, self.publication.documents), "lt": end}}}
        for page in self.shards(for_writing=True).listing(written, _ITEMS_AT_ONCE):
            yield self.current(list(page.values()))

    def current(self, ids: Sequence[str]) -> Writes:
        found = self._fetched(hash_texts(ids))
        held = zip(texts_in(found.ids), map(json.loads, texts_in(found.fields)), strict=True)
        return dict.fromkeys(ids) | dict(held)

    def _fetched(self, keys: np.ndarray) -> Documents:
        shards = self.shards(for_writing=True)
        return shards.documents(shards.fetch(docs_of(keys)))

    def _counted(self, documents: Documents) -> Counts:
        words = documents.vocabulary.entries() if documents.vocabulary else ()
        return Counts.of(Segment.build(texts_in(documents.ids), documents.records, self.mapping.title, words))

    def _finish(self, head: Head, change: Change) -> None:
        count, ids = change.records.rows, texts_in(change.deleted)
        first_order = head.next_order - count - len(ids)
        try:
            for start in range(0, count, _ITEMS_AT_ONCE):
                rows = np.arange(start, min(start + _ITEMS_AT_ONCE, count))
                self.put(self.mapping.unpack(change.records.take(rows)), first_order + start)
            if ids:
                items = deletion_items(hash_texts(ids), change.deleted, first_order + count)
                self.connection.bulk(self.index, items, harmless=[409])
            self.connection.refresh(self.index)
            pending = head.pending
            while head.pending == pending and not self.head.replace(head, head.but(pending=None)):
                head = self.head.read(for_writing=True)
        except ClusterError as error:
            raise ClusterError(
                f"{error} A write is saved but not wholly searchable; the next write or publish finishes it."
            ) from None
