"""Searches of one published index, and their hits as arrays."""

from binascii import a2b_base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.connection import Connection, Json
from rankloom.stores.opensearch.mapping import Documents, IndexMapping, as_rows

_RECORDS_AT_ONCE = 4_000  # in one answer, which a node holds on its heap
_IDS_AT_ONCE = 10_000


def documents_index(connection: Connection, index_id: str) -> str:
    return f"{connection.address.name}.docs-{index_id}"


@dataclass(frozen=True)
class Shards:
    """Each hit comes with its record, which is cached. Features then need no further request, and describe
    the document as it was found, whatever is written meanwhile.
    """

    connection: Connection
    index: str
    mapping: IndexMapping
    faults: list[str] | None = None  # If given, partial answers are noted here and are no error.
    header: dict[str, str] = field(default_factory=dict)
    cache: dict[int, bytes] = field(default_factory=dict)

    def best(self, queries: Sequence[Json | None], count: int) -> Ragged:
        """The `count` docs that score highest for each query, oldest first. A query of None finds nothing."""
        body = returning("doc", "record") | {"sort": ["_score", "order"], "track_total_hits": False}
        bodies = [body | {"query": query, "size": count} for query in queries if query is not None]
        step, found = _RECORDS_AT_ONCE // count, []
        for start in range(0, len(bodies), step or 1):
            if step:
                answers = self.search(bodies[start : start + step])
                found += [self._oldest_first(answer["hits"]["hits"]) for answer in answers]
            else:
                pages = self._pages(bodies[start], _RECORDS_AT_ONCE)
                found.append(self._oldest_first(list(islice(chain.from_iterable(pages), count))))
        answered = iter(found)
        rows = [[] if query is None else next(answered) for query in queries]
        return Ragged.from_lengths(np.fromiter(chain.from_iterable(rows), np.int64), list(map(len, rows)))

    def fetch(self, docs: np.ndarray, scope: Json = dsl.LIVE) -> np.ndarray:
        """Those of these distinct docs that match `scope`."""
        found = []
        for start in range(0, len(docs), _RECORDS_AT_ONCE):
            wanted = docs[start : start + _RECORDS_AT_ONCE]
            query = {"query": dsl.all_of(dsl.among(wanted), scope), "size": len(wanted), "sort": ["_doc"]}
            found += self._cache_records(self.search([returning("doc", "record") | query])[0]["hits"]["hits"])
        return np.array(found, np.int64)

    def documents(self, docs: np.ndarray) -> Documents:
        listed = docs.tolist()
        absent = np.fromiter(set(listed).difference(self.cache), np.int64)
        if len(self.fetch(absent)) < len(absent):
            raise self.connection.error("had a document deleted while it was being read. Try again")
        try:
            return self.mapping.unpack(as_rows([self.cache[doc] for doc in listed]))
        except (ValueError, IndexError):
            raise self.connection.error(
                f"holds a document in {self.index} that these models did not index. Publish again"
            ) from None

    def count(self, query: Json) -> int:
        body = {"query": query, "size": 0, "track_total_hits": True}
        return self.search([body])[0]["hits"]["total"]["value"]

    def top_score(self, query: Json) -> float:
        """0 if nothing matches."""
        body = {"query": query, "size": 1, "stored_fields": "_none_", "track_total_hits": False}
        return self.search([body])[0]["hits"]["max_score"] or 0

    def sample(self, query: Json, size: int) -> tuple[np.ndarray, int]:
        """At most `size` matching docs, and how many match."""
        body = returning("doc") | {"query": query, "size": size, "sort": ["_doc"], "track_total_hits": True}
        hits = self.search([body])[0]["hits"]
        return np.array(_column(hits["hits"], "doc"), np.int64), hits["total"]["value"]

    def listing(self, query: Json, size: int = _IDS_AT_ONCE) -> Iterator[dict[int, str]]:
        """Pages of the matching docs and their ids, oldest first."""
        for hits in self._pages(returning("doc", "id") | {"query": query, "sort": ["order"]}, size):
            ids = (_decoded(each).decode() for each in _column(hits, "id"))
            yield dict(zip(_column(hits, "doc"), ids, strict=True))

    def search(self, bodies: Sequence[Json]) -> list[Json]:
        return self.connection.search(self.index, bodies, self.faults, **self.header)

    def _pages(self, body: Json, size: int) -> Iterator[list[Json]]:
        return self.connection.pages(self.index, body, size, self.faults, **self.header)

    def _oldest_first(self, hits: list[Json]) -> list[int]:
        """A document that was replaced between two pages is on both."""
        return list(dict.fromkeys(self._cache_records(sorted(hits, key=lambda hit: hit["sort"][1]))))

    def _cache_records(self, hits: list[Json]) -> list[int]:
        docs = _column(hits, "doc")
        for doc, record in zip(docs, _column(hits, "record"), strict=True):
            if doc not in self.cache:
                self.cache[doc] = _decoded(record)
        return docs


def returning(*fields: str) -> Json:
    """From doc values, which Lucene reads without unpacking a block of stored fields."""
    return {"stored_fields": "_none_", "docvalue_fields": list(fields)}


def _column(hits: list[Json], name: str) -> list[Any]:
    return [hit["fields"][name][0] for hit in hits]


def _decoded(text: str) -> bytes:
    return a2b_base64(text + "==")  # OpenSearch leaves the padding out.
