"""The one search path, for training and for serving: sources propose candidates, and stages rank them.

It takes a batch of queries. A single search is a batch of one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.records import Records, query_texts
from rankloom.search.access import unrestricted
from rankloom.search.batch import Batch, Stopwatch
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.footing import with_footing
from rankloom.search.models import Models
from rankloom.search.queries import Queries
from rankloom.search.request import DEFAULTS, Request
from rankloom.search.rewriting import rewrite
from rankloom.search.rewriting.synonyms import Synonyms
from rankloom.search.rewritten_queries import in_known_words, phrases_of
from rankloom.search.rules.compiled import rules_of
from rankloom.search.sources import sources_for
from rankloom.search.stages import stages_for
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Snapshot, Store

_BATCH_QUERIES = 128
DEEPER = 5  # Each further tier retrieves this many times as deep.


class Ranking(NamedTuple):
    docs: Ragged  # best first
    scores: np.ndarray


@dataclass
class Pipeline:
    snapshot: Snapshot
    models: Models
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    synonyms: Synonyms | None = None

    @classmethod
    def latest(cls, store: Store[Models]) -> "Pipeline":
        commit = store.latest()
        return cls(commit.snapshot, commit.models, synonyms=rules_of(commit).synonyms)

    def prepare(self, records: Records, request: Request = DEFAULTS) -> Queries:
        """Embed the queries as they were typed, and find what their words may mean."""
        models = self.models
        learned = models.past_searches.words if models.past_searches else None
        if request.prefix and models.analyzer.is_format_1:
            raise InputError(
                "`prefix` needs a newer format than this engine has. Run `rankloom refit` on it."
            )
        words = [
            rewrite(
                text,
                self.snapshot,
                models.analyzer,
                models.schema.title,
                learned.lexicon if learned else None,
                self.synonyms,
                request.prefix,
            )
            for text in query_texts(records)
        ]
        phrases, every = {}, [word for each in words for word in each]
        has_synonyms = self.synonyms and any(form.is_synonym for word in every for form in word.forms)
        if has_synonyms:
            phrases = phrases_of(words, self.snapshot)
        if has_synonyms or any(word.is_learned for word in every):
            records = in_known_words(records, words, self.snapshot, models)
        return Queries.of(models.embedded(records), words, learned.literal_terms if learned else (), phrases)

    def batches(self, records: Records, request: Request = DEFAULTS) -> Iterator[tuple[np.ndarray, Queries]]:
        """Many queries, a few at a time, with their rows in `records`."""
        for start in range(0, len(records), _BATCH_QUERIES):
            rows = np.arange(start, min(start + _BATCH_QUERIES, len(records)))
            yield rows, self.prepare(records.take(rows), request)

    def retrieve(self, queries: Queries, request: Request = DEFAULTS, depth: int | None = None) -> Tier:
        """By default, the candidates that a ranker is trained on and first served."""
        if request.is_ranked:
            queries = with_footing(queries, self.snapshot, self.models)
        batch = Batch(queries, request, self.snapshot, unrestricted(self.models), self.stopwatch)
        depth = depth or self.models.settings.ranker.candidates
        sources = sources_for(self.models, request)
        proposals: dict[str, Proposal] = {}
        for source in sources:
            proposals[source.name] = source.propose(batch, depth, proposals)
        tier = Tier(batch, Candidates.of(proposals), sources)
        self.stopwatch.lap("retrieve")
        return tier

    def search(self, queries: Queries, request: Request) -> Ranking:
        return ranking_of(self.tiers(queries, request))

    def tiers(self, queries: Queries, request: Request) -> list[Tier]:
        """Each query's best `request.end`, in tiers, so that pages never overlap or leave a gap.

        The first tier is the same for every page. Each further one ranks what a deeper retrieval adds.
        Where stages remove candidates, the results end once they leave less than half of a tier's depth.
        """
        k = request.end
        depth = self.models.settings.ranker.candidates if request.is_ranked else k
        tiers = [tier := self.ranked(queries, request, depth)]
        tier.places = _best(tier, tier.kept, k)
        removes = any(stage.removes for stage in tier.stages)
        if k <= depth and not removes:
            return tiers
        seen, is_open = tier.candidates.docs, np.ones(len(queries), bool)
        while True:
            so_far = ranking_of(tiers)
            counts = so_far.docs.lengths
            is_open &= (counts < k) & (2 * counts >= depth if removes else depth < k)
            if not is_open.any():
                return tiers
            depth *= DEEPER
            tiers.append(tier := self.ranked(queries, request, depth))
            is_new = seen.find(tier.candidates.docs) < 0
            tier.places = _best(tier, is_new & (tier.kept is None or tier.kept), (k - counts) * is_open)
            score_below(tier, so_far)
            seen = Ragged.side_by_side([seen, tier.candidates.docs])

    def ranked(self, queries: Queries, request: Request, depth: int | None = None) -> Tier:
        tier = self.retrieve(queries, request, depth)
        tier.stages = stages_for(self.models, request)
        for stage in tier.stages:
            stage.apply(tier)
            self.stopwatch.lap(stage.name)
        return tier


def ranking_of(tiers: list[Tier]) -> Ranking:
    tiers = [tier for tier in tiers if len(tier.places.values)] or tiers[:1]
    if len(tiers) == 1:
        places, offsets = tiers[0].places
        return Ranking(Ragged(tiers[0].candidates.docs.values[places], offsets), tiers[0].scores[places])
    docs = [tier.places.holding(tier.candidates.docs.values[tier.places.values]) for tier in tiers]
    scores = [tier.places.holding(tier.scores[tier.places.values]) for tier in tiers]
    return Ranking(Ragged.side_by_side(docs), Ragged.side_by_side(scores).values)


def _best(tier: Tier, allowed: np.ndarray | None, limit: int | np.ndarray) -> Ragged:
    """The places of each query's best allowed candidates. `limit` is one count for all, or one for each."""
    if allowed is None:
        return tier.candidates.docs.best(tier.scores, int(limit))
    order = tier.candidates.docs.best(tier.scores)
    order = order.keep(allowed[order.values])
    return order.keep(order.positions < np.broadcast_to(limit, order.rows)[order.owners])


def score_below(tier: Tier, earlier: Ranking) -> None:
    """Shift a deeper tier's scores down, so that none is above an earlier result's."""
    floors, tops = np.full(earlier.docs.rows, np.inf), np.full(earlier.docs.rows, -np.inf)
    np.minimum.at(floors, earlier.docs.owners, earlier.scores)
    np.maximum.at(tops, tier.places.owners, tier.scores[tier.places.values])
    owners = tier.candidates.docs.owners
    tier.scores = np.minimum(tier.scores - np.maximum(tops - floors, 0)[owners], floors[owners])
