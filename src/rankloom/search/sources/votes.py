"""The documents that were relevant to similar past searches."""

from collections.abc import Mapping

import numpy as np

from rankloom._arrays import Ragged, best_places
from rankloom._jit import small_kernel
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.models import Models
from rankloom.search.past_searches import TOP_RESULTS
from rankloom.search.request import Request
from rankloom.search.sources.source import Source

VOTES = "votes"


class Votes(Source):
    """Its evidence is every document's `Tallies`, which are features too."""

    name, uses_labels = VOTES, True

    @classmethod
    def of(cls, models: Models, request: Request) -> list[Source]:
        return [cls()] if models.past_searches and models.uses_source(VOTES) and request.is_ranked else []

    def propose(self, batch: Batch, depth: int, earlier: Mapping[str, Proposal]) -> Proposal:
        snapshot, past, so_far = batch.snapshot, batch.models.past_searches, Candidates.of(earlier)
        assert past is not None
        top, offsets = so_far.top(TOP_RESULTS, so_far.docs.values)
        tallies = past.vote(batch.queries, Ragged(snapshot.keys(top), offsets))
        # Deleted and filtered documents are dropped first, so that they don't use up the depth.
        docs = snapshot.locate_leading(tallies.keys, totals := tallies.counts[-1], depth // 2)
        best, offsets, scores = best_found(docs, totals, tallies.keys.offsets, depth // 2)
        return Proposal(Ragged(best, offsets), scores, tallies)


@small_kernel
def best_found(
    docs: np.ndarray, scores: np.ndarray, offsets: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """docs, -1 for none, and scores (n,), offsets (rows + 1,) -> each row's best k, offsets and scores."""
    places, ends, size = np.empty(len(docs), np.int64), np.zeros(len(offsets), np.int64), 0
    kept = np.empty(len(docs))
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            places[size], kept[size] = at, scores[at]
            size += docs[at] >= 0
        ends[row + 1] = size
    best, ends = best_places(kept, ends, k)
    best_scores = np.empty(len(best), np.float32)
    for at, place in enumerate(best):
        best[at], best_scores[at] = docs[places[place]], kept[place]
    return best, ends, best_scores
