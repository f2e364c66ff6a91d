"""The page that a searcher gets: one variant's or a mix of two, and now and then with a random swap."""

import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rankloom.experiments.assignment import Pick, coins, team_draft
from rankloom.labels.unranked import PINNED
from rankloom.search.hits import Hits
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.stores.journal import Experiment
from rankloom.stores.protocol import Reader

_EXPLORED_HITS = 10

Ask = Callable[[Reader[Models], Request], Hits]


class Shown(NamedTuple):
    hits: Hits
    teams: str | None = None
    experiment_id: str | None = None
    a_milliseconds: float | None = None
    b_milliseconds: float | None = None


def trial(
    ask: Ask, request: Request, who: str, experiment: Experiment, readers: Mapping[str, Reader[Models]]
) -> Shown:
    if len(readers) == 1:
        ((name, reader),) = readers.items()
        found = {name: ask(reader, request)}
        hits, teams = found[name], name * len(found[name])
    else:
        from_the_top = replace(request, k=request.end, offset=0)
        # In random order, since the second is faster: it finds the processor's caches warm.
        found = {name: ask(readers[name], from_the_top) for name in random.sample("ab", 2)}
        a, b = found["a"], found["b"]
        if (a.total, a.facets) != (b.total, b.facets):  # No count would be true of a mix of the two.
            return Shown(_rearranged(a, range(request.offset, len(a))))
        size = request.end if a.total is None else min(request.end, a.total)
        picks = _drafted(a, b, size, coins(experiment, who, request.text))
        hits, teams = _interleaved(found, picks, request.offset)
    spent = {name: 1000 * sum(each._seconds.values()) for name, each in found.items()}
    return Shown(hits, teams, experiment.id, spent.get("a"), spent.get("b"))


def explored(page: Shown) -> Shown:
    """The first hit that is not pinned trades places with one of the first ten such, itself included."""
    hits, order = page.hits, list(range(len(page.hits)))
    if movable := [at for at in order if PINNED not in hits._sources[at]][:_EXPLORED_HITS]:
        first, other = movable[0], random.choice(movable)
        order[first], order[other] = other, first
    moved = _rearranged(hits, order)
    shuffled = replace(  # Scores stay in order.
        moved, hits=tuple(replace(hit, score=was.score) for hit, was in zip(moved, hits, strict=True))
    )
    return page._replace(hits=shuffled, teams=page.teams and "".join(page.teams[origin] for origin in order))


def _drafted(a: Hits, b: Hits, size: int, flips: Iterator[bool]) -> list[Pick]:
    """The pinned hits of a keep their places, and belong to neither team. The draft fills the others."""
    products = dict(zip("ab", _products(a, b), strict=True))
    pins = [at for at, sources in enumerate(a._sources) if PINNED in sources]
    taken = {products["a"][at] for at in pins}
    free = {team: [at for at, each in enumerate(own) if each not in taken] for team, own in products.items()}
    free["="] = free["a"]
    of_a, of_b = ([products[team][at] for at in free[team]] for team in "ab")
    picks = [Pick(team, free[team][rank]) for team, rank in team_draft(of_a, of_b, size, flips)]
    for at in pins:
        picks.insert(at, Pick("=", at))
    return picks[:size]


def _products(a: Hits, b: Hits) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """What a page may show only once: each hit's group, or else the hit."""
    if a._groups and b._groups:
        return a._groups, b._groups
    return [hit.id for hit in a], [hit.id for hit in b]


def _rearranged(hits: Hits, order: Sequence[int]) -> Hits:
    return replace(
        hits,
        hits=tuple(hits[at] for at in order),
        _sources=tuple(hits._sources[at] for at in order),
        _groups=(),
    )


def _interleaved(found: dict[str, Hits], picks: Sequence[tuple[str, int]], offset: int) -> tuple[Hits, str]:
    """Two variants' scores are not comparable, so each hit scores the inverse of its position."""
    origins = [(found["b" if team == "b" else "a"], rank) for team, rank in picks[offset:]]
    hits = replace(
        found["a"],
        hits=tuple(
            replace(origin[rank], score=1 / position)
            for position, (origin, rank) in enumerate(origins, offset + 1)
        ),
        _sources=tuple(origin._sources[rank] for origin, rank in origins),
        partial=found["a"].partial or found["b"].partial,
        corrected=found["a"].corrected or found["b"].corrected,
        _groups=(),
    )
    return hits, "".join(team for team, _ in picks[offset:])
