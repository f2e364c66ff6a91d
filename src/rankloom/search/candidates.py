"""What each source proposes, and the union of it all."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged, best_places, empty_slots, slot_of
from rankloom._jit import small_kernel

_FUSION_OFFSET = 20
_NOTHING = np.zeros(0, np.int64), np.zeros(0, np.float32), np.zeros((0, 0), np.int64)


class Proposal(NamedTuple):
    docs: Ragged  # a row for each query, best first
    scores: np.ndarray  # on the source's own scale
    evidence: Any = None  # for the source's features and explanations


class Candidates(NamedTuple):
    docs: Ragged  # distinct within each query's row
    proposals: Mapping[str, Proposal]  # by source
    ranked_by: tuple[str, ...]  # the sources of `all_ranks`
    all_ranks: np.ndarray  # (ranked_by, candidates) float32, from 1; infinity if the source lacks it
    all_scores: np.ndarray  # (proposals, candidates) float32; 0 if the source lacks it

    @classmethod
    def of(cls, proposals: Mapping[str, Proposal]) -> "Candidates":
        docs, ends, table = _union(*stacked(list(proposals.values())))
        return cls(Ragged(docs, ends), proposals, tuple(proposals), table[0], table[1])

    @property
    def ranks(self) -> dict[str, np.ndarray]:
        return dict(zip(self.ranked_by, self.all_ranks, strict=True))

    @property
    def scores(self) -> dict[str, np.ndarray]:
        return dict(zip(self.proposals, self.all_scores, strict=True))

    def without_first_ranks(self) -> "Candidates":
        """The first source still gives its candidates and scores."""
        return self._replace(ranked_by=self.ranked_by[1:], all_ranks=self.all_ranks[1:])

    def fusion(self, sources: Iterable[str]) -> np.ndarray:
        """Reciprocal rank fusion; 0 for a candidate that none of `sources` proposed."""
        return _fused(self.all_ranks[list(map(self.ranked_by.index, sources))])

    def top(self, count: int, values: np.ndarray) -> Ragged:
        """The `values` of each query's best candidates, by the fusion of all sources."""
        return Ragged(*_top(self.all_ranks, self.docs.offsets, count, values))


def stacked(found: Sequence[Sequence[Any]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of rows and their scores -> all values, all scores as float32, and offsets (pairs, rows + 1)."""
    if len(found) > 1:
        rows, scores, *_ = zip(*found, strict=True)
        values, offsets = zip(*rows, strict=True)
        return np.concatenate(values), np.concatenate(scores, dtype=np.float32), np.array(offsets)
    for (values, offsets), scores, *_ in found:
        return values, scores.astype(np.float32, copy=False), offsets[None]
    return _NOTHING


@small_kernel
def _union(
    listed: np.ndarray, given_scores: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """listed and given_scores (n,), source after source, with offsets (sources, queries + 1).

    Returns each query's distinct docs, their offsets, and their ranks and scores (2, sources, docs).
    """
    docs, ends = np.empty(len(listed), np.int64), np.zeros(offsets.shape[1], np.int64)
    keys, places, size = docs.view(np.uint64), np.empty(len(listed), np.int64), 0
    for query in range(offsets.shape[1] - 1):
        count = first = np.int64(0)
        for source in range(len(offsets)):
            count += offsets[source, query + 1] - offsets[source, query]
        slots = empty_slots(count)
        for source in range(len(offsets)):
            for at in range(first + offsets[source, query], first + offsets[source, query + 1]):
                slot = slot_of(slots, keys, np.uint64(listed[at]))
                if slots[slot] < 0:
                    slots[slot], docs[size] = size, listed[at]
                    size += 1
                places[at] = slots[slot]
            first += offsets[source, -1]
        ends[query + 1] = size
    table, first = np.zeros((2, len(offsets), size), np.float32), np.int64(0)
    for source in range(len(offsets)):
        for place in range(size):
            table[0, source, place] = np.inf
        for query in range(offsets.shape[1] - 1):
            for at in range(offsets[source, query], offsets[source, query + 1]):
                table[0, source, places[first + at]] = at - offsets[source, query] + 1
                table[1, source, places[first + at]] = given_scores[first + at]
        first += offsets[source, -1]
    return docs[:size], ends, table


@small_kernel
def _fused(ranks: np.ndarray) -> np.ndarray:
    """ranks (sources, n) float32 -> (n,) the sums of their reciprocals."""
    sums = np.zeros(ranks.shape[1], np.float32)
    for source in range(len(ranks)):
        for at in range(len(sums)):
            sums[at] += np.float32(1) / (np.float32(_FUSION_OFFSET) + ranks[source, at])
    return sums


@small_kernel
def _top(
    ranks: np.ndarray, offsets: np.ndarray, count: int, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """ranks (sources, n), offsets (queries + 1,), values (n,) int64 -> some values, and their offsets."""
    best, ends = best_places(_fused(ranks).astype(np.float64), offsets, count)
    for at, place in enumerate(best):
        best[at] = values[place]
    return best, ends
