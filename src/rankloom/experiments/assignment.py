"""Who sees which variant, and how two rankings become one page."""

import hashlib
import json
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rankloom.stores.journal import Experiment


class Pick(NamedTuple):
    team: str  # a, b, or = where both variants wanted this document next
    rank: int  # in that team's ranking; for =, in a's


def searcher(user_id: str | None, session_id: str | None, search_id: str) -> str:
    """The unit of an experiment: what is assigned to a variant, and what counts as one observation."""
    return f"u{user_id}" if user_id else f"s{session_id}" if session_id else f"q{search_id}"


def variants_for(experiment: Experiment, who: str) -> str:
    """The variants that answer this searcher: "a", "b", "ab", or "" for one who takes no part."""
    is_chosen = _uniform_hash(experiment.id, who) < experiment.share
    if experiment.method == "split":
        return "b" if is_chosen else "a"
    return "ab" if is_chosen else ""


def coins(experiment: Experiment, who: str, query: str) -> Iterator[bool]:
    """Coin flips for the team draft, fixed by searcher and query so that reloads and later pages agree."""
    return (_uniform_hash(experiment.id, who, query, turn) < 0.5 for turn in count())


def team_draft(a: Sequence[Hashable], b: Sequence[Hashable], k: int, coins: Iterator[bool]) -> list[Pick]:
    """In each round both teams pick their best document not yet shown, and a coin says who goes first.

    A document that both want is credited to neither: a click on it says nothing about their difference.
    """
    rankings = {"a": a, "b": b}
    waiting = {team: deque(range(len(ranking))) for team, ranking in rankings.items()}
    picks: list[Pick] = []
    shown: set[Hashable] = set()
    while len(picks) < k:
        for team, ranks in waiting.items():
            while ranks and rankings[team][ranks[0]] in shown:
                ranks.popleft()
        wanted = [Pick(team, ranks[0]) for team, ranks in waiting.items() if ranks]
        if not wanted:
            break
        docs = {rankings[team][rank] for team, rank in wanted}
        shown |= docs
        if len(docs) < len(wanted):
            picks.append(Pick("=", wanted[0].rank))
        else:
            picks += wanted if next(coins) else reversed(wanted)
    return picks[:k]


def _uniform_hash(*parts: object) -> float:
    """A hash of `parts`, uniform in [0, 1) and the same in every process."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48
