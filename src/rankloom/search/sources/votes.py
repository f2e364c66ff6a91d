"""The documents that were relevant to similar past searches."""

from collections.abc import Mapping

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
        top = so_far.top(TOP_RESULTS)
        tallies = past.vote(batch.queries, top.holding(snapshot.keys(so_far.docs.values[top.values])))
        # Deleted and filtered documents are dropped first, so that they don't use up the depth.
        totals = tallies.counts.sum(axis=0)
        docs = snapshot.locate_leading(tallies.keys, totals, depth // 2)
        is_live = docs >= 0
        live, totals = tallies.keys.holding(docs).keep(is_live), totals[is_live]
        best = live.best(totals, depth // 2)
        return Proposal(best.holding(live.values[best.values]), totals[best.values], tallies)
