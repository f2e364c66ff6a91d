"""What each source proposes, and the union of it all."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged, empty_slots, slot_of
from rankloom._jit import small_kernel

_FUSION_OFFSET = 20


class Proposal(NamedTuple):
    docs: Ragged  # a row for each query, best first
    scores: np.ndarray  # on the source's own scale
    evidence: Any = None  # for the source's features and explanations


class Candidates(NamedTuple):
    docs: Ragged  # distinct within each query's row
    proposals: Mapping[str, Proposal]  # by source
    ranks: dict[str, np.ndarray]  # each candidate's rank in a source, from 1; infinity if it is not there
    scores: dict[str, np.ndarray]  # each candidate's score in a source; 0 if it is not there
    all_ranks: np.ndarray  # (sources, candidates): `ranks` in one array

    @classmethod
    def of(cls, proposals: Mapping[str, Proposal]) -> "Candidates":
        rows, scores, _ = zip(*proposals.values(), strict=True)
        listed, offsets = zip(*rows, strict=True)
        docs, ends, ranks, by_source = _union(
            np.concatenate(listed), np.concatenate(scores, dtype=np.float32), np.array(offsets)
        )
        named_ranks, named_scores = (dict(zip(proposals, each, strict=True)) for each in (ranks, by_source))
        return cls(Ragged(docs, ends), proposals, named_ranks, named_scores, ranks)

    def without_first_ranks(self) -> "Candidates":
        """The first source still gives its candidates and scores."""
        return self._replace(ranks=dict(list(self.ranks.items())[1:]), all_ranks=self.all_ranks[1:])

    def fusion(self, sources: Iterable[str]) -> np.ndarray:
        """Reciprocal rank fusion; 0 for a candidate that none of `sources` proposed."""
        return _fused(np.array([self.ranks[source] for source in sources]))

    def top(self, count: int) -> Ragged:
        """The places of each query's best candidates, by the fusion of all sources."""
        return self.docs.best(_fused(self.all_ranks), count)


@small_kernel
def _union(
    listed: np.ndarray, given_scores: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """listed and given_scores (n,), source after source, with offsets (sources, queries + 1).

    Returns each query's distinct docs, their offsets, and their ranks and scores (sources, n).
    """
    docs, ends = np.empty(len(listed), np.int64), np.zeros(offsets.shape[1], np.int64)
    ranks = np.full((len(offsets), len(listed)), np.inf, np.float32)
    scores = np.zeros((len(offsets), len(listed)), np.float32)
    keys, size = docs.view(np.uint64), 0
    for query in range(offsets.shape[1] - 1):
        count = first = np.int64(0)
        for source in range(len(offsets)):
            count += offsets[source, query + 1] - offsets[source, query]
        slots = empty_slots(count)
        for source in range(len(offsets)):
            for at in range(offsets[source, query], offsets[source, query + 1]):
                slot = slot_of(slots, keys, np.uint64(listed[first + at]))
                if slots[slot] < 0:
                    slots[slot], docs[size] = size, listed[first + at]
                    size += 1
                ranks[source, slots[slot]] = at - offsets[source, query] + 1
                scores[source, slots[slot]] = given_scores[first + at]
            first += offsets[source, -1]
        ends[query + 1] = size
    return docs[:size], ends, ranks[:, :size].copy(), scores[:, :size].copy()


@small_kernel
def _fused(ranks: np.ndarray) -> np.ndarray:
    """ranks (sources, n) float32 -> (n,) the sums of their reciprocals."""
    sums = np.zeros(ranks.shape[1], np.float32)
    for source in range(len(ranks)):
        for at in range(len(sums)):
            sums[at] += np.float32(1) / (np.float32(_FUSION_OFFSET) + ranks[source, at])
    return sums
