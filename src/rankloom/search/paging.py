"""The hits of a single search that must come from a given set, once for each group, or in a given order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged, empty_slots, slot_of
from rankloom._jit import small_kernel
from rankloom.search.batch import Batch
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.ordering import SortKey, group_keys, ordered
from rankloom.search.pipeline import DEEPER, Pipeline, ranking_of, score_below
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Snapshot
from rankloom.tables.schema import Field

_DEEPEST = 50_000  # candidates of a source; a catalogue's remaining matches follow unranked
_LISTED, PINNED = "matches", "pinned"  # They stand for the source of hits that were not ranked.


class Band(NamedTuple):
    """Documents that all come before the next band's."""

    view: Snapshot
    is_whole: bool  # All of them are listed in the end, and not only those that a source proposes.
    cause: str | None = None  # the action of the rules that put them here


def by_relevance(
    batch: Batch, group: Field | None, room: int, first: Tier | None, pins: np.ndarray, bands: Sequence[Band]
) -> list[Tier]:
    """The pins and then each band's best, in tiers that are the same for every page.

    `first` was ranked without regard to the bands. Without it, as for an empty text, nothing is ranked.
    """
    page = _Filling(batch, group, room)
    if first is not None:
        first.places = _row(pins[:0])
        page.tiers.append(first)
    if len(pins):
        top = 0 if first is None else first.scores.max(initial=0)
        page.take(_listed(batch, pins, top + np.arange(len(pins), 0.0, -1), PINNED), None, "pin")
    for band in bands:
        if page.room and (first is None or _take_ranked(page, batch, first, band)) and band.is_whole:
            docs = ordered(band.view, [], group, batch.request.end, pins[:0])
            page.take(_listed(batch, docs, np.zeros(len(docs))), None, band.cause)
    return page.tiers or [_listed(batch, pins[:0], np.zeros(0))]


def _take_ranked(page: "_Filling", batch: Batch, first: Tier, band: Band) -> bool:
    """Returns whether the page still has room, and the band more documents."""
    is_inside = band.view.contains(first.candidates.docs.values)
    page.take(first, is_inside if band.is_whole or first.kept is None else is_inside & first.kept, band.cause)
    if not page.room or np.count_nonzero(is_inside) == len(band.view):
        return False
    # What stages remove was left out of a whole band, and no more may go.
    request = replace(batch.request, stage="unfiltered") if band.is_whole else batch.request
    pipeline, depth = (
        Pipeline(band.view, batch.models, batch.stopwatch),
        batch.models.settings.ranker.candidates,
    )
    while page.room and depth <= _DEEPEST:
        page.take(tier := pipeline.ranked(batch.queries, request, depth), tier.kept, band.cause)
        deepest = max(len(each.scores) for each in tier.candidates.proposals.values())
        if deepest < depth or (tier.kept is not None and 2 * tier.kept.sum() < depth):
            break
        depth *= DEEPER
    return page.room > 0


def in_order(batch: Batch, keys: Sequence[SortKey], group: Field | None, first: Tier | None) -> list[Tier]:
    """All of `batch.snapshot` by the keys. `first` breaks ties, and gives the scores; other hits score 0."""
    ranked, scores = np.zeros(0, np.int64), np.zeros(0)
    if first is not None:
        order = first.candidates.docs.best(first.scores).values
        order = order[batch.snapshot.contains(first.candidates.docs.values[order])]
        ranked, scores, first.places = (
            first.candidates.docs.values[order],
            first.scores[order],
            _row(order[:0]),
        )
    docs = ordered(batch.snapshot, keys, group, batch.request.end, ranked)
    listed = _listed(batch, docs, np.append(scores, 0)[_row(ranked).find(_row(docs))])
    return [listed] if first is None else [first, listed]


class _Filling:
    """Takes each tier's best new candidates, until there is no room."""

    def __init__(self, batch: Batch, group: Field | None, room: int) -> None:
        self._snapshot, self._group, self.room = batch.snapshot, group, room
        self.tiers: list[Tier] = []
        self._groups = np.zeros(0, np.uint64)

    def take(self, tier: Tier, allowed: np.ndarray | None, cause: str | None = None) -> None:
        tier = tier.copy()
        order = tier.candidates.docs.best(tier.scores).values
        order = order if allowed is None else order[allowed[order]]
        groups = group_keys(self._snapshot, self._group, tier.candidates.docs.values[order])
        new = first_seen(self._groups, groups, self.room)
        tier.places, tier.cause, self.room = _row(order[new]), cause, self.room - len(new)
        if len(self._groups) and len(new):
            score_below(tier, ranking_of(self.tiers))
        self._groups = np.concatenate([self._groups, groups[new]])
        self.tiers.append(tier)


@small_kernel
def first_seen(earlier: np.ndarray, keys: np.ndarray, limit: int) -> np.ndarray:
    """earlier (e,) and keys (n,) uint64 -> the places of the first `limit` keys that are new."""
    places, size = np.empty(min(limit, len(keys)), np.int64), 0
    slots, met = empty_slots(len(earlier) + len(places)), np.empty(len(earlier) + len(keys), np.uint64)
    for at in range(len(met)):
        if size == len(places):
            break
        met[at] = earlier[at] if at < len(earlier) else keys[at - len(earlier)]
        slot = slot_of(slots, met, met[at])
        if slots[slot] < 0:
            slots[slot], places[size] = at, at - len(earlier)
            size += at >= len(earlier)
    return places[:size]


def _listed(batch: Batch, docs: np.ndarray, scores: np.ndarray, source: str = _LISTED) -> Tier:
    tier = Tier(batch, Candidates.of({source: Proposal(_row(docs), scores)}))
    tier.scores, tier.places = scores, _row(np.arange(len(docs)))
    return tier


def _row(values: np.ndarray) -> Ragged:
    return Ragged(values, np.array([0, len(values)]))
