"""From an engine's folder to a cluster. Servers see nothing of it until the head changes, at the very end."""

import os
import secrets
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom._storage import save_tree
from rankloom.cluster.publish_source import counts_of, documents_from, layout_of
from rankloom.engine import updates
from rankloom.engine.models import Models
from rankloom.stores.embedded import EmbeddedStore, Reader
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.address import Address, refuse_address
from rankloom.stores.opensearch.connection import ClusterError, Connection
from rankloom.stores.opensearch.files import Files
from rankloom.stores.opensearch.generation import Generation, Writes, check_sizes
from rankloom.stores.opensearch.head import FORMAT_VERSION, Head, HeadDocument
from rankloom.stores.opensearch.indexes import Indexes
from rankloom.tables.documents import document_ids

DOCUMENTS_A_SHARD = 5_000_000
_BATCH = 1_000
_BATCHES_IN_FLIGHT = 4
_BATCHES_A_CHECKPOINT = 10
_IDS_NAMED = 5


class Published(NamedTuple):
    address: Address
    documents: int


def publish_engine(
    folder: Path,
    url: str | os.PathLike[str],
    shards: int | None = None,
    replicas: int = 1,
    discard_writes: bool = False,
) -> Published:
    """A second call after a failure goes on where the first stopped, if the engine is unchanged."""
    refuse_address(folder)
    address = Address.parse(url)
    with (
        closing(EmbeddedStore(folder, Models.load)) as store,
        closing(Connection(address)) as connection,
        store.reading() as reader,
    ):
        shards = shards or min(len(reader.commit.snapshot) // DOCUMENTS_A_SHARD + 1, 1024)
        publisher = _Publisher(connection, reader, Indexes(connection, shards, replicas), discard_writes)
        return Published(address, publisher.run())


class _Publisher:
    def __init__(
        self, connection: Connection, reader: Reader[Models], indexes: Indexes, discards: bool
    ) -> None:
        self.connection, self.reader, self.indexes, self.discards = connection, reader, indexes, discards
        self.live = HeadDocument(connection)
        self.claim = secrets.token_hex(8)
        self.kept_adds = self.kept_deletes = 0
        self.kept_ids: list[str] = []  # the first few

    def run(self) -> int:
        self.indexes.create_shared(self.live.index)
        name = self._claim()
        try:
            staged = self._prepare(name)
            self._load(staged)
            with progress("Copying the index to its replicas"):
                self.indexes.open_for_searching(name)
            self._check_count(staged)
            self._switch(staged)
        except ClusterError as error:
            with suppress(ClusterError):  # A later publish deletes this one's indexes.
                self._own_head()
            raise ClusterError(f"{error} Run the same command again to resume.") from None
        return self._expected_count(staged, self.indexes.point_alias(self.live))

    def _claim(self) -> str:
        """Become the only publish that may switch, and clear away what earlier ones left.

        Returns the generation's name, which is the same for another try at the same task.
        """
        task = FORMAT_VERSION, self.reader.commit.token, self.indexes.shards, self.discards
        existing = self.indexes.generations()
        while True:
            head = self.indexes.point_alias(self.live)
            name = blake2b(repr((task, head.generation)).encode(), digest_size=6).hexdigest()
            if self.live.replace(head, head.but(publisher=self.claim, pausing=False)):
                break
        for old in existing - {name, head.generation}:
            self.indexes.drop(old)
        if name in existing and not self.indexes.is_whole(name):
            self.indexes.drop(name)
        return name

    def _prepare(self, name: str) -> Generation:
        commit, files = self.reader.commit, Files(self.connection, name)
        self.indexes.create_files(files.index)
        if files.note("publication") is None:
            layout, counts = layout_of(commit), counts_of(commit)
            with progress("Sending the models and term statistics"):
                files.publish(
                    len(commit.snapshot),
                    {
                        "models": commit.models.save,
                        "layout": layout.save,
                        "statistics": lambda folder: save_tree(folder, counts._asdict()),
                    },
                )
        staged = Generation(self.connection, name, HeadDocument(self.connection, name))
        if self.indexes.create_documents(staged):
            staged.files.put_note("progress", {"loaded": 0})
            staged.head.delete()
        staged.head.replace(Head(), Head(generation=name, next_order=staged.publication.documents))
        return staged

    def _load(self, staged: Generation) -> None:
        total = staged.publication.documents
        loaded = (staged.files.note("progress") or {"loaded": 0})["loaded"]
        if loaded:
            notice(f"resuming: {loaded:,} of {total:,} documents are in the cluster already.")
        flying: deque[tuple[Future, int]] = deque()
        with (
            progress("Loading documents", total - loaded) as advance,
            ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool,
        ):

            def land() -> None:
                nonlocal loaded
                future, count = flying.popleft()
                future.result()
                loaded += count
                advance(count)
                if loaded == total or loaded // _BATCH % _BATCHES_A_CHECKPOINT == 0:
                    staged.files.put_note("progress", {"loaded": loaded})

            try:
                for first, documents in documents_from(self.reader, loaded, _BATCH):
                    check_sizes(documents, staged.layout.pack(documents))
                    flying.append((pool.submit(staged.put, documents, first), len(documents.records)))
                    if len(flying) > _BATCHES_IN_FLIGHT:
                        land()
                while flying:
                    land()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                with suppress(ClusterError):
                    self.connection.read("PUT", f"/{staged.files.index}/_doc/progress", {"loaded": loaded})
                raise

    def _check_count(self, staged: Generation) -> None:
        expected = self._expected_count(staged, staged.settled())
        if (found := staged.shards().count(dsl.LIVE)) != expected:
            self._own_head()
            self.indexes.drop(staged.name)
            raise self.connection.error(f"holds {found:,} of the {expected:,} documents that it acknowledged")

    def _expected_count(self, staged: Generation, head: Head) -> int:
        return staged.publication.documents + sum(int(each.totals[0]) for each in staged.counts(head))

    def _switch(self, staged: Generation) -> None:
        """Carry over the cluster's own writes, and replace the head unless there has been yet another."""
        old, reached = None, 0
        while True:
            head = self._own_head()
            if head.generation is not None and head.changes and not self.discards:
                try:
                    old = old or Generation(self.connection, head.generation, self.live)
                    head = self._own_head(old.settled(pauses=False))
                    if reached and not head.pausing:  # Writers outran the last round.
                        self.live.replace(head, head.but(pausing=True))
                        continue
                    for writes in old.writes(reached, head.next_order):
                        self._carry(writes, staged)
                except ClusterError as error:
                    remedy = "If the writes since the last publish are lost for good, add --discard-writes."
                    raise ClusterError(f"{error} {remedy}") from None
                reached = head.next_order
            if self.live.replace(head, staged.settled().but(switching=True, publisher=self.claim)):
                break
            if self.live.read(for_writing=True).generation == staged.name:  # Only the answer was lost.
                break
        staged.head.delete()
        if self.discards and head.changes:
            notice("discarded what was written to the cluster since the last publish.")
        if self.kept_ids:
            named = ", ".join(self.kept_ids) + ", …" * (self.kept_adds + self.kept_deletes > _IDS_NAMED)
            notice(
                f"kept what was written to the cluster and differs from the engine: {self.kept_adds:,} added "
                f"or replaced, {self.kept_deletes:,} deleted ({named}). "
                "`rankloom cluster pull` copies them to the engine; --discard-writes drops them."
            )

    def _carry(self, writes: Writes, staged: Generation) -> None:
        """A write that the engine agrees with is the engine's from now on, and is not carried again."""
        models, held = self.reader.commit.models, staged.current(list(writes))
        differing = {doc_id: fields for doc_id, fields in writes.items() if fields != held[doc_id]}
        added = [(doc_id, fields) for doc_id, fields in differing.items() if fields is not None]
        table = updates.stored_table(added, models) if added else None
        if differing:
            documents = None if table is None else updates.for_cluster(table, document_ids(table), models)
            staged.write(documents, [doc_id for doc_id, fields in differing.items() if fields is None])
        self.kept_adds += len(added)
        self.kept_deletes += len(differing) - len(added)
        self.kept_ids = [*self.kept_ids, *differing][:_IDS_NAMED]

    def _own_head(self, head: Head | None = None) -> Head:
        head = head or self.live.read(for_writing=True)
        if head.publisher != self.claim:
            raise InputError(
                f"A later publish to {self.connection.address} took over, so this one has stopped."
            )
        return head
