"""An engine's record of its traffic: searches, clicks, ratings and experiments.

`Journal` is the protocol, and each store has one as `.journal`. It only keeps records: exports, the rating
queue and an experiment's result are worked out from them, alike for every store.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import polars as pl
import pydantic

from rankloom.labels.unranked import PINNED, UNRANKED
from rankloom.tables import canonical

Method = Literal["interleave", "split"]
Outcome = Literal["promoted", "stopped", "rolled back"]
EventKind = Literal["click", "cart", "purchase"]
EVENT_COLUMNS: dict[EventKind, str] = {"click": "clicks", "cart": "carts", "purchase": "purchases"}

_COUNTED_SEARCHES = 100_000


class LoggedSearch(NamedTuple):
    """One page of results, as it was shown. Times are seconds since 1970."""

    search_id: str
    time: float
    query: str
    doc_ids: Sequence[str]
    sources: Sequence[str]  # of each hit: those that retrieved it, joined by "+"; or one of `UNRANKED`
    offset: int = 0  # The first hit's position is one more.
    context: str | None = None  # as `context_text` spells it
    where: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    milliseconds: float = 0.0
    explored: bool = False  # whether the first hit may have traded places with another at random
    experiment_id: str | None = None
    teams: str | None = None  # for each hit, the variant that put it there: a, b, or = for both
    a_milliseconds: float | None = None  # None where that variant was not asked
    b_milliseconds: float | None = None
    recent: str | None = None  # JSON: the ids that the searcher had clicked by then, latest first
    caller_hits: str | None = None  # of `rank`, as JSON: [id, score or null] for each, in the caller's order


# What `Journal.searches` yields: the fields of `LoggedSearch`, and then the ids with each kind of event.
SEARCHES = pl.Schema(
    {
        "search_id": pl.String(),
        "time": pl.Float64(),
        "query": pl.String(),
        "doc_ids": pl.List(pl.String),
        "sources": pl.List(pl.String),
        "offset": pl.Int64(),
        "context": pl.String(),
        "where": pl.String(),
        "user_id": pl.String(),
        "session_id": pl.String(),
        "milliseconds": pl.Float64(),
        "explored": pl.Boolean(),
        "experiment_id": pl.String(),
        "teams": pl.String(),
        "a_milliseconds": pl.Float64(),
        "b_milliseconds": pl.Float64(),
        "recent": pl.String(),
        "caller_hits": pl.String(),
        "clicks": pl.List(pl.String),
        "carts": pl.List(pl.String),
        "purchases": pl.List(pl.String),
    }
)
# The names under which both journals store a record's values, in order. They are part of the stored format.
SAVED_SEARCH_FIELDS = [name for name in SEARCHES if name not in EVENT_COLUMNS.values()]
SAVED_RATING_FIELDS = ["query", "context", "doc_id", "grade", "time"]


class Click(NamedTuple):
    """A cart or a purchase is a click too, so its document is also among the search's `clicks`."""

    search_id: str
    doc_id: str
    time: float
    kind: EventKind = "click"


class Rating(NamedTuple):
    query: str
    context: str | None  # as `context_text` spells it
    doc_id: str
    grade: float | None  # None withdraws the rating
    time: float


class Experiment(pydantic.BaseModel, frozen=True):
    id: str
    method: Method
    share: float  # of searchers: those shown b in a split, or those who take part in an interleaving
    change: str  # how b differs from a, in words
    started: float
    ended: float | None = None
    outcome: Outcome | None = None
    result: dict[str, Any] | None = None  # as it stood at the end, so that it outlasts the log

    def ended_as(self, outcome: Outcome) -> "Experiment":
        return self.model_copy(update={"ended": self.ended or time.time(), "outcome": outcome})


class Journal(Protocol):
    """Any number of threads and processes may use one. A write is visible to them all when it returns."""

    def record_search(self, search: LoggedSearch) -> None:
        """Unless one with its id is logged already."""

    def shown(self, search_ids: Sequence[str]) -> dict[str, list[str]]:
        """The doc ids of those of these searches that are logged."""

    def record_clicks(self, clicks: Sequence[Click]) -> int:
        """Returns how many were new. Each kind counts once for a hit, so a retry is harmless."""

    def session_clicks(self, session_id: str, user_id: str | None, searches: int) -> list[str]:
        """The ids clicked in the session's latest `searches` that have a click, latest search first.

        Searches that name another user don't count. On a cluster, a click may take a second to show.
        """

    def searches(
        self, *, since: float | None = None, experiment_id: str | None = None, newest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Frames of `SEARCHES`, none of them empty, in the order of logging. No list of events is null."""

    def prune(self, *, before: float | None = None, user_id: str | None = None) -> int:
        """Erase the searches that meet every condition given, with their events. Returns how many.

        A user's searches include those of their sessions that name no user.
        """

    def record_ratings(self, ratings: Sequence[Rating]) -> None:
        """Each replaces any with the same query, context and document."""

    def ratings(self) -> list[Rating]:
        """Oldest first."""

    def record_experiment(self, experiment: Experiment) -> None:
        """In place of any with its id."""

    def experiments(self) -> list[Experiment]:
        """Oldest first."""

    def close(self) -> None: ...


def context_text(context: Mapping[str, Any] | None) -> str | None:
    """One spelling for equal contexts: JSON with sorted keys, or None where nothing is given."""
    given = {name: value for name, value in (context or {}).items() if value is not None}
    return json.dumps(given, ensure_ascii=False, sort_keys=True, separators=(",", ":")) if given else None


def flat_context(context: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, named and flattened as a table's reader does it."""
    flat: dict[str, Any] = {}
    for name, value in context.items():
        is_nested = isinstance(value, dict)
        flat |= {f"{name}.{key}": item for key, item in value.items()} if is_nested else {name: value}
    return {canonical(name): value for name, value in flat.items() if value is not None}


def unpinned(events: str) -> pl.Expr:
    """One of the lists of events in `SEARCHES`, without the hits that a rule had pinned."""
    places = pl.col("sources").list.eval(pl.arg_where(pl.element() == PINNED))
    return pl.col(events).list.set_difference(pl.col("doc_ids").list.gather(places, null_on_oob=True))


def latest_searches(journal: Journal, limit: int) -> pl.DataFrame:
    """At most `limit`, newest first."""
    frames = [pl.DataFrame(schema=SEARCHES)]
    for frame in journal.searches(newest_first=True):
        frames.append(frame)
        if sum(map(len, frames)) >= limit:
            break
    return pl.concat(frames).head(limit)


def frequent_searches(journal: Journal) -> pl.DataFrame:
    """Each distinct `query`, `context` and `where` among the latest ranked first pages, commonest first.

    `count` says how often it was asked; `doc_ids` and `sources` are what it showed last, if anything.
    """
    return (
        latest_searches(journal, _COUNTED_SEARCHES)
        .filter(pl.col("offset") == 0, ~pl.col("sources").list.first().is_in(UNRANKED).fill_null(False))
        .group_by("query", "context", "where", maintain_order=True)
        .agg(pl.col("doc_ids", "sources").first(), count=pl.len())
        .sort("count", descending=True, maintain_order=True)
    )
