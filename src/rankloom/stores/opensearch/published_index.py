"""One publish's indexes, and the writes to them.

A write is stored as a blob, committed by naming that blob in the head, and then copied into the index.
Whoever finds a write unfinished finishes it before making another. So each sees exactly the documents that
it replaces, the term statistics stay exact, and a writer that dies leaves nothing half done for long.
"""

import json
import random
import time
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.stores.opensearch.connection import ClusterError, Connection
from rankloom.stores.opensearch.files import Files, Missing
from rankloom.stores.opensearch.head import Head, HeadDocument
from rankloom.stores.opensearch.layout import Documents, Layout, deletion_items, docs_of, texts_in, utf8
from rankloom.stores.opensearch.shards import Shards, documents_index
from rankloom.stores.opensearch.statistics import Counts
from rankloom.text import hash_texts

MAX_RECORD_BYTES = 1 << 24
_ITEMS_AT_ONCE = 2_000
_HELP_AFTER_SECONDS = 2.0  # Until then, an unfinished write is left to its own writer.
_PAUSE_SECONDS = 30.0  # A publisher that asked for quiet and has not switched by then is taken for dead.
_POLL_SECONDS = 0.02

Writes = dict[str, dict[str, Any] | None]  # id -> fields, or None for a deleted document


class Change(NamedTuple):
    records: Ragged  # packed
    deleted: Ragged  # ids


class Generation:
    def __init__(self, connection: Connection, name: str, head: HeadDocument) -> None:
        self.connection, self.name, self.head = connection, name, head
        self.index, self.files = documents_index(connection, name), Files(connection, name)
        self.publication = self.files.publication()
        self.layout = Layout.load(self.files.download(self.publication, "layout"))
        self._counts: dict[str, Counts] = {}

    def shards(self, for_writing: bool = False) -> Shards:
        header = {"preference": "_primary"} if for_writing else {}
        return Shards(self.connection, self.index, self.layout, header=header)

    def counts(self, head: Head) -> list[Counts]:
        """What the writes up to `head` did to the statistics. Only the blobs not seen before are read."""
        known = self._counts
        self._counts = counts = {
            blob: known.get(blob) or Counts(**self.files.arrays(blob)) for blob in head.statistics
        }
        return list(counts.values())

    def put(self, documents: Documents, first_order: int) -> None:
        """Into the index, unless a later write is there already."""
        self.connection.bulk(self.index, self.layout.bulk_items(documents, first_order), harmless=[409])

    def write(self, documents: Documents | None, deleted: Sequence[str] = ()) -> int | None:
        """Returns how many documents it replaced or deleted, or None if another generation is live by now."""
        if deleted:  # A marker for an id that names nothing would delete it from the next publish too.
            if self.settled().generation != self.name:
                return None
            docs = docs_of(hash_texts(deleted))
            is_held = np.isin(docs, self.shards(for_writing=True).fetch(docs))
            deleted = list(compress(deleted, is_held))
        if documents is None and not deleted:
            return 0
        change = Change(utf8([]) if documents is None else self.layout.pack(documents), utf8(deleted))
        keys, added = hash_texts(deleted), []
        if documents is not None:
            check_sizes(documents, change.records)
            keys, added = np.concatenate([documents.records.keys, keys]), [self._counted(documents)]
        pending = self.files.put_arrays({str(at): each for at, each in enumerate((*change[0], *change[1]))})
        spent: list[str] = []
        while (head := self.settled()).generation == self.name:
            shards = self.shards(for_writing=True)
            replaced = shards.documents(shards.fetch(docs_of(keys)))
            try:
                earlier = self.counts(head)
            except Missing:
                if self.head.read(for_writing=True) == head:
                    raise
                continue
            # Blobs merge as a binary counter's bits carry, so n writes leave at most log2(n) to read.
            kept = (head.changes + 1).bit_count() - 1
            merged = Counts.total([*earlier[kept:], *added, self._counted(replaced).negated()])
            spent.append(blob := self.files.put_arrays(merged._asdict()))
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
                self.files.discard(pending, *spent[:-1], *head.statistics[kept:])
                return len(replaced.records)
            time.sleep(random.random() * _POLL_SECONDS)
        return None

    def settled(self, pauses: bool = True) -> Head:
        """The head, once every write that it names is in the index."""
        seen, since = None, 0.0
        while (head := self.head.read(for_writing=True)).generation == self.name:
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
        """Pages of each id's latest write, if its order is in that range. The publish's own are left out."""
        written = {"range": {"order": {"gte": max(start, self.publication.documents), "lt": end}}}
        for page in self.shards(for_writing=True).listing(written, _ITEMS_AT_ONCE):
            yield self.current(list(page.values()))

    def current(self, ids: Sequence[str]) -> Writes:
        shards = self.shards(for_writing=True)
        found = shards.documents(shards.fetch(docs_of(hash_texts(ids))))
        held = zip(texts_in(found.ids), map(json.loads, texts_in(found.fields)), strict=True)
        return dict.fromkeys(ids) | dict(held)

    def _counted(self, documents: Documents) -> Counts:
        return Counts.of(Segment.build(texts_in(documents.ids), documents.records, self.layout.title))

    def _finish(self, head: Head, change: Change) -> None:
        count, ids = change.records.rows, texts_in(change.deleted)
        first_order = head.next_order - count - len(ids)
        try:
            for start in range(0, count, _ITEMS_AT_ONCE):
                rows = np.arange(start, min(start + _ITEMS_AT_ONCE, count))
                self.put(self.layout.unpack(change.records.take(rows)), first_order + start)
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


def check_sizes(documents: Documents, packed: Ragged) -> None:
    """A committed write that the cluster can never accept would block every later one."""
    if len(large := np.flatnonzero(packed.lengths > MAX_RECORD_BYTES)):
        raise InputError(
            f"The document {texts_in(documents.ids.take(large[:1]))[0]!r} takes {packed.lengths[large[0]]:,} "
            f"bytes once analysed; on a cluster the limit is {MAX_RECORD_BYTES:,}. Shorten it."
        )
