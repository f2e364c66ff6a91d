"""What a search needs from a store, and the embedded answer to it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index.expressions import Expression
from rankloom.index.postings import inverse_frequency
from rankloom.index.segment import Segment, field_terms
from rankloom.index.subset import Subset
from rankloom.index.vectors import Found
from rankloom.records import Records
from rankloom.stores.planner import Planner


class Snapshot(Protocol):
    """One unchanging view of the documents. A "doc" is an int64 that names a document within it.

    Every method takes a batch of queries, with one `Ragged` row for each.
    """

    def __len__(self) -> int: ...

    def tolerating(self, faults: list[str]) -> "Snapshot":
        """A view that goes on without a part of the documents that fails, and says so in `faults`."""

    def narrowed(self, expression: Expression, vectors: Mapping[str, np.ndarray]) -> "Snapshot":
        """A view that finds, locates and counts only the matching documents, but keeps all's statistics.

        `vectors` holds the query, (1, d), for each embedding that an `nn` clause names.
        """

    def idf(self, terms: np.ndarray, fields: Sequence[str]) -> np.ndarray:
        """(1 + fields, terms): over all fields as one, and then within each."""

    def average_length(self, field: str) -> float: ...

    def keyword(self, terms: Ragged, k: int) -> Found:
        """The best docs by BM25, and their scores."""

    def nearest(self, embedding: str, vectors: np.ndarray, k: int) -> Found:
        """The best docs by cosine, and their cosines."""

    def describe(self, embedding: str, k: int) -> str:
        """How `nearest` would go about it."""

    def locate(self, keys: np.ndarray) -> np.ndarray:
        """The doc with each of these `Records.keys`, or -1."""

    def locate_leading(self, keys: Ragged, weights: np.ndarray, k: int) -> np.ndarray:
        """As `locate`, but once a row's `k` heaviest docs are found, the others may be -1 too."""

    def keys(self, docs: np.ndarray) -> np.ndarray: ...

    def records(self, docs: np.ndarray) -> tuple[Records, np.ndarray]:
        """Records that include `docs`, and the row of each doc in them."""

    def docs(self, limit: int | None = None) -> np.ndarray:
        """Oldest first."""

    def ids(self, docs: np.ndarray) -> list[str]: ...


class Part(NamedTuple):
    segment: Segment
    first: int  # the doc of its first row
    allowed: Subset | None  # live rows that pass the filter; None for all


class EmbeddedSnapshot:
    """Docs number the rows of all segments, oldest first, so ties break alike however they are merged."""

    def __init__(self, *segments: Segment) -> None:
        self.segments = segments
        *firsts, self.size = accumulate(map(len, segments), initial=0)
        self.parts = [Part(each, first, each.live) for each, first in zip(segments, firsts, strict=True)]
        self._firsts = np.array(firsts)
        self._live_count = sum(each.live_count for each in segments)
        self._averages = {
            name: sum(each.live_length(name) for each in segments) / max(self._live_count, 1)
            for name in (None, *segments[0].records.tokens)
        }

    def __len__(self) -> int:
        return sum(len(segment) if allowed is None else allowed.count for segment, _, allowed in self.parts)

    def tolerating(self, faults: list[str]) -> "EmbeddedSnapshot":
        return self

    def narrowed(self, expression: Expression, vectors: Mapping[str, np.ndarray]) -> "EmbeddedSnapshot":
        scope = None if all(part.allowed is None for part in self.parts) else self.mask()
        return self.restricted(Planner(self, vectors).run(expression, scope))

    def restricted(self, mask: np.ndarray) -> "EmbeddedSnapshot":
        """A view of the docs that `mask` marks, all of which are live."""
        view = copy.copy(self)
        view.parts = [
            Part(each, first, Subset(mask[first : first + len(each)])) for each, first, _ in self.parts
        ]
        return view

    def mask(self) -> np.ndarray:
        """(size,) bool: the docs in this view."""
        return np.concatenate(
            [np.ones(len(each), bool) if allowed is None else allowed.mask for each, _, allowed in self.parts]
        )

    def idf(self, terms: np.ndarray, fields: Sequence[str]) -> np.ndarray:
        counts = reduce(np.add, [each.live_frequencies(each.text, terms) for each in self.segments])
        if fields:
            apart = np.concatenate([field_terms(name, terms) for name in fields])
            by_field = reduce(np.add, [each.live_frequencies(each.fields, apart) for each in self.segments])
            counts = np.concatenate([counts, by_field])
        return inverse_frequency(counts, self._live_count).reshape(1 + len(fields), len(terms))

    def average_length(self, field: str) -> float:
        return self._averages[field]

    def keyword(self, terms: Ragged, k: int) -> Found:
        weights, average = self.idf(terms.values, ())[0], self._averages[None]
        return self._best(
            [each.text.top_k(terms, weights, average, k, allowed) for each, _, allowed in self.parts], k
        )

    def nearest(
        self, embedding: str, vectors: np.ndarray, k: int, nprobe: int | None = None, exactly: bool = False
    ) -> Found:
        found = []
        for segment, _, allowed in self.parts:
            index = segment.indexes[embedding]
            found.append(
                index.scan(vectors, k, allowed) if exactly else index.nearest(vectors, k, allowed, nprobe)
            )
        return self._best(found, k)

    def describe(self, embedding: str, k: int) -> str:
        return "; ".join(each.indexes[embedding].describe(k, allowed) for each, _, allowed in self.parts)

    def locate(self, keys: np.ndarray) -> np.ndarray:
        docs = self.segments[0].locate(keys, self.parts[0].allowed)
        for segment, first, allowed in self.parts[1:]:
            rows = segment.locate(keys, allowed)
            docs = np.where(rows >= 0, first + rows, docs)
        return docs

    def locate_leading(self, keys: Ragged, weights: np.ndarray, k: int) -> np.ndarray:
        return self.locate(keys.values)

    def keys(self, docs: np.ndarray) -> np.ndarray:
        if len(self.segments) == 1:
            return self.segments[0].records.keys[docs]
        keys = np.empty(len(docs), np.uint64)
        for segment, places, rows in self.by_segment(docs):
            keys[places] = segment.records.keys[rows]
        return keys

    def records(self, docs: np.ndarray) -> tuple[Records, np.ndarray]:
        if len(self.segments) == 1 or docs.max(initial=0) < len(self.segments[0]) or not len(docs):
            return self.segments[0].records, docs
        groups = list(self.by_segment(docs))
        gathered = Records.concatenate([segment.records.take(rows) for segment, _, rows in groups])
        return gathered, np.concatenate([places for _, places, _ in groups]).argsort()

    def docs(self, limit: int | None = None) -> np.ndarray:
        return np.flatnonzero(self.mask())[:limit]

    def ids(self, docs: np.ndarray) -> list[str]:
        if len(self.segments) == 1:
            return self.segments[0].ids_of(docs)
        ids = np.empty(len(docs), object)
        for segment, places, rows in self.by_segment(docs):
            ids[places] = segment.ids_of(rows)
        return ids.tolist()

    def by_segment(self, docs: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that holds some of `docs`, their places in `docs`, and their rows in it."""
        owners = self._firsts.searchsorted(docs, "right") - 1
        for number, (segment, first, _) in enumerate(self.parts):
            if len(places := np.flatnonzero(owners == number)):
                yield segment, places, docs[places] - first

    def _best(self, found: list[Found], k: int) -> Found:
        """The best `k` docs among each segment's best rows."""
        if len(found) == 1:
            return found[0]
        shifted = zip(found, self._firsts, strict=True)
        docs = Ragged.side_by_side([rows.holding(rows.values + first) for (rows, _), first in shifted])
        scores = Ragged.side_by_side([rows.holding(scores) for rows, scores in found]).values
        best = docs.best(scores, k)
        return best.holding(docs.values[best.values]), scores[best.values]
