"""The documents nearest to the query under one embedding."""

from collections.abc import Mapping

import numpy as np

from rankloom._errors import InputError
from rankloom.index.indexer import CASCADE, MAIN
from rankloom.index.vectors import Found, cosines
from rankloom.search.batch import Batch
from rankloom.search.candidates import Proposal
from rankloom.search.models import KEYWORD, Models
from rankloom.search.request import Request
from rankloom.search.sources.query_selection import reasons_to_skip
from rankloom.search.sources.source import Source
from rankloom.stores.protocol import Snapshot

CASCADE_WIDTH = 5  # candidates re-scored for each one kept


class Embedding(Source):
    """Its evidence is why it skipped any queries."""

    def __init__(self, name: str, uses_labels: bool) -> None:
        self.name, self.score_name, self.uses_labels = name, f"cosine:{name}", uses_labels

    @classmethod
    def of(cls, models: Models, request: Request) -> list[Source]:
        names = [] if request.stage == "keyword" else models.embeddings
        if request.is_ranked:
            names = list(filter(models.uses_source, names))
        if request.stage == "embedding" and not (names := names[:1]):
            raise InputError("This engine has no embedding. Fit it with labels, or with --pretrained.")
        return [cls(name, name in models.towers) for name in names]

    def propose(self, batch: Batch, depth: int, earlier: Mapping[str, Proposal]) -> Proposal:
        vectors = batch.queries.records.embeddings
        if KEYWORD not in earlier or not (skipped := reasons_to_skip(batch, earlier[KEYWORD].docs)):
            return Proposal(*nearest(batch.snapshot, vectors, self.name, depth))
        # A zero vector has no neighbours.
        is_asked = ~np.any(list(skipped.values()), axis=0)[:, None]
        vectors = {name: each * is_asked for name, each in vectors.items()}
        return Proposal(*nearest(batch.snapshot, vectors, self.name, depth), list(skipped))

    def describe(self, batch: Batch, proposal: Proposal) -> str:
        if proposal.evidence:
            return f"skipped, since {' and '.join(proposal.evidence)}"
        method = batch.snapshot.describe(self.name, batch.models.settings.ranker.candidates)
        return f"{super().describe(batch, proposal)} by {method}"


def nearest(snapshot: Snapshot, queries: Mapping[str, np.ndarray], name: str, k: int) -> Found:
    """The best docs by one embedding, and their cosines. `queries` holds their vectors under each."""
    if name != MAIN or CASCADE not in queries:
        return snapshot.nearest(name, queries[name], k)
    docs, _ = snapshot.nearest(name, queries[name], CASCADE_WIDTH * k)
    records, rows = snapshot.records(docs.values)
    scores = cosines(queries[CASCADE], records.embeddings[CASCADE], rows, docs.offsets)
    best = docs.best(scores, k)
    return best.holding(docs.values[best.values]), scores[best.values]
