"""The term statistics of the documents that an expression leaves out."""

from typing import NamedTuple

import numpy as np

from rankloom.index.segment import Segment
from rankloom.stores.opensearch.connection import Json
from rankloom.stores.opensearch.mapping import texts_in
from rankloom.stores.opensearch.shards import Shards
from rankloom.stores.opensearch.statistics import Counts

_AT_ONCE = 20_000
_MOST_KEPT = 8


class Outside(NamedTuple):
    known: dict[str, tuple[int, Counts | None]]  # by query, with the number of writes at that time
    changes: int

    def counts(self, shards: Shards, query: Json) -> Counts | None:
        """Negated, to be added to the statistics of all. They are counted anew after each write."""
        changes, counts = self.known.get(key := repr(query), (-1, None))
        if changes != self.changes:
            # Its own cache, and no tolerance for faults: a count that is short would show hidden words.
            counts = _counted(Shards(shards.connection, shards.index, shards.mapping), query)
            if len(self.known) >= _MOST_KEPT:
                self.known.clear()
            self.known[key] = self.changes, counts
        return counts


def _counted(shards: Shards, query: Json) -> Counts | None:
    docs, parts = np.array([doc for page in shards.listing(query) for doc in page], np.int64), []
    for start in range(0, len(docs), _AT_ONCE):
        found = shards.documents(shards.fetch(docs[start : start + _AT_ONCE]))
        segment = Segment.build(texts_in(found.ids), found.records, shards.mapping.title)
        parts.append(Counts.of(segment).negated())
        shards.cache.clear()
    return Counts.total(parts) if parts else None
