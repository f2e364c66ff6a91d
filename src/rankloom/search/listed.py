"""The search path for a caller's own hits: they are the candidates, whatever the sources find among them."""

from dataclasses import replace

import numpy as np

from rankloom._arrays import Ragged
from rankloom.labels.caller_lists import CALLER, LISTED
from rankloom.query.expressions import Term
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.pipeline import Pipeline
from rankloom.search.queries import Queries
from rankloom.search.request import DEFAULTS, Request
from rankloom.search.tier import Tier


class ListPipeline(Pipeline):
    """For queries that carry one and the same list. Serving and training both rank a list through it."""

    @classmethod
    def within(cls, pipeline: Pipeline, keys: np.ndarray) -> "ListPipeline":
        narrowed = pipeline.snapshot.narrowed(Term("id", "keys", tuple(keys.tolist())), {})
        return cls(narrowed, pipeline.models, pipeline.stopwatch)

    def retrieve(self, queries: Queries, request: Request = DEFAULTS, depth: int | None = None) -> Tier:
        if not request.is_ranked:
            return super().retrieve(queries, request, depth)
        listed = self._listed(queries)
        depth = max(self.models.settings.ranker.candidates, int(listed.docs.lengths.max()))
        tier = super().retrieve(queries, request, depth)
        # The caller's come first, so that a tie leaves their order. Their ranks stay out of `ranks`, whose
        # fusion picks the top candidates: a ranker that never met them must not be swayed by them.
        candidates = Candidates.of({CALLER: listed, **tier.candidates.proposals})
        return Tier(tier.batch, candidates.without_first_ranks(), tier.sources)

    def ranked(self, queries: Queries, request: Request, depth: int | None = None) -> Tier:
        if not request.is_ranked:
            return super().ranked(queries, request, depth)
        if self.models.ranker is not None and (self.models.knows_lists or len(queries.tokens.values)):
            is_filtered = self.models.relevance is not None  # Every id must come back.
            return super().ranked(
                queries, replace(request, stage="unfiltered") if is_filtered else request, depth
            )
        batch = Batch(queries, request, self.snapshot, self.models, self.stopwatch)
        tier = Tier(batch, Candidates.of({CALLER: self._listed(queries)}))
        tier.scores = tier.candidates.scores[CALLER]
        return tier

    def _listed(self, queries: Queries) -> Proposal:
        """Each scores the inverse of its place in the list."""
        keys: Ragged = queries.records.extras[LISTED]
        docs = self.snapshot.locate(keys.values)
        is_known = docs >= 0
        return Proposal(keys.holding(docs).keep(is_known), 1 / (1 + keys.positions[is_known]))
