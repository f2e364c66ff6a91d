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
from rankloom.cluster.publish.pull import IDS_NAMED, first_few, first_unpulled
from rankloom.cluster.publish.pull_marks import PullMarks
from rankloom.cluster.publish.source import documents_from, mapping_of
from rankloom.search.models import Models
from rankloom.stores.folder.commit import FolderReader
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.address import Address, refuse_address
from rankloom.stores.opensearch.connection import ClusterError, Connection
from rankloom.stores.opensearch.files import Files
from rankloom.stores.opensearch.head import FORMAT_VERSION, Head, HeadDocument
from rankloom.stores.opensearch.indexes import Indexes
from rankloom.stores.opensearch.mapping import Documents
from rankloom.stores.opensearch.published_index import PublishedIndex, Writes
from rankloom.stores.opensearch.statistics import Counts

DOCUMENTS_A_SHARD = 5_000_000
_BATCH = 1_000
_BATCHES_IN_FLIGHT = 4
_BATCHES_A_CHECKPOINT = 10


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
        closing(FolderStore(folder, Models.load)) as store,
        closing(Connection(address)) as connection,
        store.reading() as reader,
    ):
        shards = shards or min(len(reader.commit.snapshot) // DOCUMENTS_A_SHARD + 1, 1024)
        publisher = _Publisher(connection, reader, Indexes(connection, shards, replicas), discard_writes)
        return Published(address, publisher.run())


class _Publisher:
    def __init__(
        self, connection: Connection, reader: FolderReader[Models], indexes: Indexes, discards: bool
    ) -> None:
        self.connection, self.reader, self.indexes, self.discards = connection, reader, indexes, discards
        self.live = HeadDocument(connection)
        self.claim = secrets.token_hex(8)
        self.kept_adds = self.kept_deletes = 0
        self.kept_ids: list[str] = []  # the first few

    def run(self) -> int:
        self.indexes.create_shared(self.live.index)
        index_id = self._claim()
        try:
            new = self._prepare(index_id)
            self._load(new)
            with progress("Copying the index to its replicas"):
                self.indexes.open_for_searching(index_id)
            self._check_count(new)
            self._switch(new)
        except ClusterError as error:
            with suppress(ClusterError):  # A later publish deletes this one's indexes.
                self._claimed_head()
            raise ClusterError(f"{error} Run the same command again to resume.") from None
        return self._expected_count(new, self.indexes.point_alias(self.live))

    def _claim(self) -> str:
        """Become the only publish that may switch, and clear away what earlier ones left.

        Returns the new index's id. The same engine and options give the same id, so a retry resumes.
        """
        task = FORMAT_VERSION, self.reader.commit.token, self.indexes.shards, self.discards
        existing = self.indexes.index_ids()
        while True:
            head = self.indexes.point_alias(self.live)
            index_id = blake2b(repr((task, head.index_id)).encode(), digest_size=6).hexdigest()
            if self.live.replace(head, head.but(publisher=self.claim, pausing=False)):
                break
        for old in existing - {index_id, head.index_id}:
            self.indexes.drop(old)
        if index_id in existing and not self.indexes.is_whole(index_id):
            self.indexes.drop(index_id)
        return index_id

    def _prepare(self, index_id: str) -> PublishedIndex:
        commit, files = self.reader.commit, Files(self.connection, index_id)
        self.indexes.create_small(files.index)
        if files.get_json("publication") is None:
            mapping = mapping_of(commit)
            counts = Counts.total([Counts.of(segment) for segment in commit.snapshot.segments])
            with progress("Sending the models and term statistics"):
                files.publish(
                    len(commit.snapshot),
                    commit.manifest.generation,
                    {
                        "models": commit.models.save,
                        "layout": mapping.save,
                        "statistics": lambda folder: save_tree(folder, counts.to_tree()),
                    },
                )
        new = PublishedIndex(self.connection, index_id, HeadDocument(self.connection, index_id))
        if self.indexes.create_documents(new):
            new.files.put_json("progress", {"loaded": 0})
            new.head.delete()
        new.head.replace(Head(), Head(index_id=index_id, next_order=new.publication.documents))
        return new

    def _load(self, new: PublishedIndex) -> None:
        total = new.publication.documents
        loaded = (new.files.get_json("progress") or {"loaded": 0})["loaded"]
        if loaded:
            notice(f"resuming: {loaded:,} of {total:,} documents are in the cluster already.")
        in_flight: deque[tuple[Future, int]] = deque()
        with (
            progress("Loading documents", total - loaded) as advance,
            ThreadPoolExecutor(_BATCHES_IN_FLIGHT) as pool,
        ):

            def finish_oldest() -> None:
                nonlocal loaded
                future, count = in_flight.popleft()
                future.result()
                loaded += count
                advance(count)
                if loaded == total or loaded // _BATCH % _BATCHES_A_CHECKPOINT == 0:
                    new.files.put_json("progress", {"loaded": loaded})

            try:
                for first, documents in documents_from(self.reader, loaded, _BATCH):
                    new.check_sizes(documents, new.mapping.pack(documents))
                    in_flight.append((pool.submit(new.put, documents, first), len(documents.records)))
                    if len(in_flight) > _BATCHES_IN_FLIGHT:
                        finish_oldest()
                while in_flight:
                    finish_oldest()
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                with suppress(ClusterError):
                    self.connection.read("PUT", f"/{new.files.index}/_doc/progress", {"loaded": loaded})
                raise

    def _check_count(self, new: PublishedIndex) -> None:
        expected = self._expected_count(new, new.finish_writes())
        if (found := new.shards().count(dsl.LIVE)) != expected:
            self._claimed_head()
            self.indexes.drop(new.id)
            raise self.connection.error(f"holds {found:,} of the {expected:,} documents that it acknowledged")

    def _expected_count(self, new: PublishedIndex, head: Head) -> int:
        return new.publication.documents + sum(int(each.totals[0]) for each in new.counts(head))

    def _switch(self, new: PublishedIndex) -> None:
        """Carry over the writes that the folder has not pulled, and replace the head once none is left."""
        old, reached = None, 0
        while True:
            head = self._claimed_head()
            if head.index_id is not None and head.changes and not self.discards:
                try:
                    old = old or PublishedIndex(self.connection, head.index_id, self.live)
                    head = self._claimed_head(old.finish_writes(pauses=False))
                    if reached and not head.pausing:  # More writes came meanwhile, so pause the writers.
                        self.live.replace(head, head.but(pausing=True))
                        continue
                    start = reached or first_unpulled(old, PullMarks(self.reader.connection))
                    for writes in old.writes(start, head.next_order):
                        self._carry_over(writes, new)
                except ClusterError as error:
                    remedy = "If the writes since the last publish are lost for good, add --discard-writes."
                    raise ClusterError(f"{error} {remedy}") from None
                reached = head.next_order
            self._bring_rules(head, new)
            if self.live.replace(head, new.finish_writes().but(switching=True, publisher=self.claim)):
                break
            if self.live.read(for_writing=True).index_id == new.id:  # Only the answer was lost.
                break
        new.head.delete()
        if self.discards and head.changes:
            notice("discarded what was written to the cluster since the last publish.")
        if self.kept_ids:
            named = first_few(self.kept_ids, self.kept_adds + self.kept_deletes)
            notice(
                f"kept what was written to the cluster and differs from the engine: {self.kept_adds:,} added "
                f"or replaced, {self.kept_deletes:,} deleted ({named}). "
                "`rankloom cluster pull` copies them to the engine; --discard-writes drops them."
            )

    def _bring_rules(self, head: Head, new: PublishedIndex) -> None:
        """The folder's, unless the cluster's were changed later."""
        rules = self.reader.commit.rules
        if head.index_id and head.rules and not self.discards:
            live = PublishedIndex(self.connection, head.index_id, self.live).rules(head)
            if live.changed > rules.changed:
                rules = live
                notice("kept the cluster's synonyms and rules, which are newer than the engine's.")
        if rules.changed:
            new.set_rules(rules)

    def _carry_over(self, writes: Writes, new: PublishedIndex) -> None:
        """Apply the writes that differ from the engine. Later publishes do not see the others again."""
        models, held = self.reader.commit.models, new.current(list(writes))
        differing = {doc_id: fields for doc_id, fields in writes.items() if fields != held[doc_id]}
        added = [(doc_id, fields) for doc_id, fields in differing.items() if fields is not None]
        table = models.stored_table(added) if added else None
        if differing:
            documents = None if table is None else Documents.of(table, models)
            new.write(documents, [doc_id for doc_id, fields in differing.items() if fields is None])
        self.kept_adds += len(added)
        self.kept_deletes += len(differing) - len(added)
        self.kept_ids = [*self.kept_ids, *differing][:IDS_NAMED]

    def _claimed_head(self, head: Head | None = None) -> Head:
        head = head or self.live.read(for_writing=True)
        if head.publisher != self.claim:
            raise InputError(
                f"A later publish to {self.connection.address} took over, so this one has stopped."
            )
        return head
