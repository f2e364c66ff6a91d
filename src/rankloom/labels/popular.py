"""The queries that led to a click, and that so many people made that they are nobody's secret."""

from typing import NamedTuple

import polars as pl

from rankloom.tables.cells import folded_text

FEWEST_SEARCHERS = 3
MOST_QUERIES, MOST_CHARACTERS = 10_000, 100
SEARCHER_COLUMNS = "user_id", "session_id"
_DOCUMENTS_KEPT = 5

_FOLDED = folded_text(pl.col("query")).str.strip_chars()


class PopularQuery(NamedTuple):
    text: str  # in lower case, with single spaces
    searchers: int
    clicked: list[str]  # the ids of the documents that were clicked most


class QueryCounter:
    """Takes batches of rows in any order."""

    def __init__(self) -> None:
        self._searches: list[pl.DataFrame] = []  # hashes
        self._clicks: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        """`rows` has `query`, the `SEARCHER_COLUMNS`, and `clicked`, which is a document's id or null.

        A search that names no searcher counts for nothing, since all such may be one person's.
        """
        rows = rows.filter(pl.any_horizontal(pl.col(SEARCHER_COLUMNS).is_not_null()))
        searchers = [
            pl.when(pl.col(name).is_not_null()).then(pl.col(name).hash()) for name in SEARCHER_COLUMNS
        ]
        self._searches.append(rows.drop("clicked").unique().select(*searchers, key=_FOLDED.hash()))
        clicks = rows.drop_nulls("clicked").group_by("query", "clicked").len()
        self._clicks.append(clicks.with_columns(_FOLDED))

    def popular(self) -> tuple[PopularQuery, ...]:
        """Those with the most searchers first."""
        if not self._searches:
            return ()
        user, session = map(pl.col, SEARCHER_COLUMNS)
        # Someone who signs in during a session is still one person.
        searcher = pl.coalesce(user, user.min().over(session), session)
        searchers = (
            pl.concat(self._searches)
            .select("key", searcher=searcher)
            .group_by("key")
            .agg(pl.n_unique("searcher"))
            .filter(pl.col("searcher") >= FEWEST_SEARCHERS)
        )
        queries = (
            pl.concat(self._clicks)
            .filter(pl.col("query").str.len_chars().is_between(1, MOST_CHARACTERS))
            .with_columns(key=pl.col("query").hash())
            .join(searchers, "key")
            .group_by("query", "searcher", "clicked")
            .agg(pl.sum("len"))
            .sort("searcher", "query", "len", "clicked", descending=[True, False, True, False])
            .group_by("query", "searcher", maintain_order=True)
            .agg(pl.col("clicked").head(_DOCUMENTS_KEPT))
        )
        return tuple(map(PopularQuery._make, queries.head(MOST_QUERIES).iter_rows()))
