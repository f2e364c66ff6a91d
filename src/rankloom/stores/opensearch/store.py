"""A published engine as a server sees it: models and term statistics here, and documents in the cluster."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rankloom._errors import InputError
from rankloom._storage import Damaged, load_tree
from rankloom.index.indexer import Indexer
from rankloom.index.revisions import Revise, Revision, revised_segment, revisions_of
from rankloom.records import Records
from rankloom.stores.opensearch.address import Address
from rankloom.stores.opensearch.connection import Connection
from rankloom.stores.opensearch.files import Missing
from rankloom.stores.opensearch.head import Head, HeadDocument
from rankloom.stores.opensearch.journal import ClusterJournal
from rankloom.stores.opensearch.mapping import Documents, texts_in
from rankloom.stores.opensearch.outside import Outside
from rankloom.stores.opensearch.published_index import PublishedIndex
from rankloom.stores.opensearch.snapshot import ClusterSnapshot
from rankloom.stores.opensearch.statistics import Counts, Statistics
from rankloom.stores.rules import StoredRules
from rankloom.tables import Table
from rankloom.tables.documents import as_stored
from rankloom.tables.schema import check_values

M = TypeVar("M", bound=Indexer)


class ClusterCommit(NamedTuple, Generic[M]):
    token: str
    snapshot: ClusterSnapshot
    models: M
    published: PublishedIndex
    rules: StoredRules


class ClusterReader(NamedTuple, Generic[M]):
    commit: ClusterCommit[M]

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        return self.commit.snapshot.fields(ids)


class _Loaded(NamedTuple, Generic[M]):
    published: PublishedIndex
    models: M
    counts: Counts


class ClusterStore(Generic[M]):
    """Every call reads the head, and so sees each write and publish that had returned when it began."""

    def __init__(self, address: Address, load_models: Callable[[Path], M]) -> None:
        self.address, self.connection = address, Connection(address)
        self.journal = ClusterJournal(self.connection)
        self._turn = threading.Lock()  # Writing threads wait here, so as not to race for the head.
        self._head, self._load_models = HeadDocument(self.connection), load_models
        self._loaded: _Loaded[M] | None = None
        self._loading = threading.Lock()
        self.latest()

    def latest(self) -> ClusterCommit[M]:
        head = self._head.read()
        while True:
            try:
                published, models, counts = self._load(head)
                statistics = Statistics(
                    [counts, *published.counts(head)], list(published.mapping.columns.tokens)
                )
                outside = Outside(published.outside, head.changes)
                snapshot = ClusterSnapshot(published.shards(), statistics, outside)
                token = f"{head.index_id}:{head.changes}:{head.rules}"
                return ClusterCommit(token, snapshot, models, published, published.rules(head))
            except (InputError, Missing):
                # A later write or publish may have removed what this head names.
                if head == (head := self._head.read(for_writing=True)):
                    raise

    @contextmanager
    def reading(self) -> Iterator[ClusterReader[M]]:
        yield ClusterReader(self.latest())

    def add(self, table: Table) -> M:
        while True:  # If a publish comes first, its models must embed the documents.
            commit = self.latest()
            check_values(table, commit.models.schema.fields)
            documents = Documents.of(table, commit.models)
            with self._turn:
                if commit.published.write(documents) is not None:
                    return commit.models

    def update(self, ids: Sequence[str], revise: Revise) -> M:
        while True:  # If a publish comes first, or a write to one of these documents, start again from that.
            with self._turn:
                commit = self.latest()
                if (held := commit.published.held(ids)) is None:
                    continue
                rows = {doc_id: row for row, doc_id in enumerate(texts_in(held.ids))}
                stored = dict(zip(rows, texts_in(held.fields), strict=True))
                before = [json.loads(stored[each]) if each in stored else None for each in ids]
                if not (revisions := revisions_of(ids, before, revise(commit.models, before))):
                    return commit.models
                old = held.records.take(np.array([rows[each.id] for each in revisions]))
                documents = _revised(commit.models, revisions, old)
                expected = {each.id: stored[each.id] for each in revisions}
                if commit.published.write(documents, expected=expected) is not None:
                    return commit.models

    def delete(self, ids: Sequence[str]) -> int:
        while True:
            with self._turn:
                if (count := self.latest().published.write(None, list(dict.fromkeys(ids)))) is not None:
                    return count

    def set_rules(self, rules: StoredRules, expected: str | None = None) -> None:
        while not self.latest().published.set_rules(rules, expected):
            pass  # A publish came first.

    def close(self) -> None:
        self.connection.close()
        self._loaded = None

    def _load(self, head: Head) -> _Loaded[M]:
        if (known := self._loaded) and known.published.id == head.index_id:
            return known
        if head.index_id is None:
            raise nothing_published(self.address)
        with self._loading:
            if (known := self._loaded) and known.published.id == head.index_id:
                return known
            published = PublishedIndex(self.connection, head.index_id, self._head)
            self._check_index(published, published.index if head.switching else self.address.name)
            files, publication = published.files, published.publication
            models = self._load_models(files.download(publication, "models"))
            counts = Counts.from_tree(load_tree(files.download(publication, "statistics")))
            self._loaded = _Loaded(published, models, counts)
            return self._loaded

    def _check_index(self, published: PublishedIndex, name: str) -> None:
        found = self.connection.read("GET", f"/{name}/_mapping", absent=True)
        tokens = {
            index: each["mappings"].get("_meta", {}).get("publication") for index, each in found.items()
        }
        if tokens != {published.index: published.publication.token}:
            cause = (
                f"`{name}` leads to {', '.join(tokens)}, which other models built"
                if tokens
                else f"`{name}` is gone"
            )
            raise Damaged(
                f"At {self.address}, {cause}. The published models need their own index, {published.index}. "
                "Point the alias at that, or run `rankloom cluster publish` again."
            )


def _revised(models: Indexer, revisions: Sequence[Revision], old: Records) -> Documents:
    """The words that stay need no vocabulary, since their counts don't change."""
    segment = revised_segment(models, revisions, old)
    return Documents.of_segment(segment, [as_stored(each.fields) for each in revisions], models)


def nothing_published(address: Address) -> InputError:
    return InputError(f"Nothing is published at {address}. Run `rankloom cluster publish ENGINE {address}`.")
