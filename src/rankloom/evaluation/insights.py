"""What searchers ask for, and where they fail. Worked out from the journal each time, a frame at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from rankloom.labels.unranked import SORTED
from rankloom.stores.journal import EVENT_COLUMNS, Journal
from rankloom.stores.journal_tables import days_ago
from rankloom.tables.cells import folded_text

LISTED = 50
MOST_COUNTED = 200_000  # distinct queries, rewordings, and searchers at one time
_MOST_CHARACTERS = 200
_CONTINUED_WITHIN_SECONDS, _REWORDED_WITHIN_SECONDS = 1800, 300
_OUTCOMES = ["found", *EVENT_COLUMNS]
_COUNTS: dict[str, pl.Expr] = {
    "searches": pl.len(),
    "no_result": (~pl.col("found")).sum(),
    **{name: pl.sum(name) for name in EVENT_COLUMNS},
}


def insights(journal: Journal, days: float) -> dict[str, Any]:
    totals = dict.fromkeys(_COUNTS, 0)
    queries, rewordings = _Tally(["query"], _COUNTS), _Tally(["from", "to"], {"searches": pl.len()})
    for searches in _searches(map(_pages, journal.searches(since=days_ago(days)))):
        for name, count in searches.select(**_COUNTS).row(0, named=True).items():
            totals[name] += count
        queries.add(searches)
        rewordings.add(searches.filter("click").select("from", to="query").filter(_is_rewording()))
    counts, searches_made = queries.counts, totals["searches"]
    found = pl.col("searches") - pl.col("no_result")
    return {
        "days": int(days) if days == int(days) else days,
        "searches": searches_made,
        **{
            f"{name}_rate": totals[name] / searches_made if searches_made else None
            for name in (*EVENT_COLUMNS, "no_result")
        },
        "commonest": _top(
            counts.select("query", "searches", click_rate=pl.col("click") / pl.col("searches"))
        ),
        "no_result": _top(counts.select("query", searches="no_result")),
        "no_click": _top(counts.filter(pl.col("click") == 0).select("query", searches=found)),
        "rewordings": _top(rewordings.counts),
    }


class _Tally:
    """Counts by key. Past `MOST_COUNTED` keys the rarest are forgotten, so a count may then be too low."""

    def __init__(self, keys: list[str], counts: dict[str, pl.Expr]) -> None:
        self._keys, self._expressions = keys, counts
        self.counts = pl.DataFrame(schema=dict.fromkeys(keys, pl.String) | dict.fromkeys(counts, pl.Int64))

    def add(self, rows: pl.DataFrame) -> None:
        added = rows.group_by(self._keys).agg(**self._expressions).cast(self.counts.schema)
        # Of equally rare keys the newest stay, so that a query that has just caught on is counted.
        counts = pl.concat([added, self.counts]).group_by(self._keys, maintain_order=True).sum()
        counts = counts.sort("searches", descending=True, maintain_order=True).head(MOST_COUNTED)
        self.counts = counts.with_columns(pl.col(self._keys) + "")  # A copy frees the frame's other text.


def _pages(logged: pl.DataFrame) -> pl.DataFrame:
    """Each page with a text, as a search of its own."""
    text = folded_text(pl.col("query"))
    is_sorted = (pl.col("sources").list.first() == SORTED).fill_null(False)
    searcher = pl.coalesce("s" + pl.col("session_id"), "u" + pl.col("user_id"))
    # The log doesn't say how a page was sorted, so each sorted page is a view of its own.
    view = pl.struct("offset", "where", pl.when(is_sorted).then("search_id"))
    return logged.select(
        searcher=pl.coalesce(searcher, "search_id").hash(),
        is_named=searcher.is_not_null(),
        query=text.str.strip_chars().str.head(_MOST_CHARACTERS),
        time="time",
        view=view.hash(),
        counts=(pl.col("offset") == 0) & (searcher.is_not_null() | ~is_sorted),
        found=pl.col("doc_ids").list.len() > 0,
        **{name: pl.col(column).list.len() > 0 for name, column in EVENT_COLUMNS.items()},
        **{"from": pl.lit(None, pl.String)},
    ).filter(pl.col("query") != "")


def _searches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Searches that are over. Each searcher's latest one waits, since the next frame may continue it."""
    waiting = None
    for pages in frames:
        searches = _joined(pages if waiting is None else pl.concat([waiting, pages])).sort("time")
        may_continue = (
            pl.col("is_named")
            & pl.col("is_latest")
            & (pl.col("time") >= pl.max("time") - _CONTINUED_WITHIN_SECONDS)
        )
        waits = may_continue & (may_continue.cum_sum(reverse=True) <= MOST_COUNTED)
        waiting = searches.filter(waits).select(pages.columns)
        yield searches.filter(~waits, "counts")
    if waiting is not None:
        yield waiting.filter("counts")


def _joined(pages: pl.DataFrame) -> pl.DataFrame:
    """A searcher's later pages, sorts and filters of one text join the search that they follow.

    `from` is the text of the search just before, if nothing was clicked there.
    """

    def same(name: str) -> pl.Expr:
        return pl.col(name).eq_missing(pl.col(name).shift())

    is_soon = pl.col("time").diff() <= _CONTINUED_WITHIN_SECONDS
    continues = same("searcher") & same("query") & ~same("view") & is_soon
    follows_failure = (
        same("searcher")
        & ~pl.col("click").shift()
        & (pl.col("start") - pl.col("time").shift() <= _REWORDED_WITHIN_SECONDS)
    )
    return (
        pages.sort("searcher", "time", maintain_order=True)
        .group_by((~continues).cum_sum().alias("search"), maintain_order=True)
        .agg(
            pl.first("searcher", "is_named", "query", "from"),
            pl.last("time", "view"),
            pl.col("counts", *_OUTCOMES).any(),
            start=pl.first("time"),
        )
        .with_columns(
            pl.coalesce("from", pl.when(follows_failure).then(pl.col("query").shift())),
            is_latest=pl.col("searcher").is_last_distinct(),
        )
    )


def _is_rewording() -> pl.Expr:
    """Typing on, and adding or dropping words, suggest no synonym."""

    def departs(one: str, other: str) -> pl.Expr:
        words, others = pl.col(one).str.split(" "), pl.col(other).str.split(" ")
        return (words.list.set_difference(others).list.len() > 0) & ~pl.col(other).str.starts_with(
            pl.col(one)
        )

    return departs("from", "to") & departs("to", "from")


def _top(counts: pl.DataFrame) -> list[dict[str, Any]]:
    counts = counts.filter(pl.col("searches") > 0).sort(pl.col(pl.String))
    return counts.sort("searches", descending=True, maintain_order=True).head(LISTED).to_dicts()
