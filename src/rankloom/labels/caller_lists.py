"""The hits that a caller gave to `rank`. A log keeps them, so that training can rank the same list again.

Each row of such a search names its list under `caller_list`, and one row spells it under `caller_hits`.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.records import Records
from rankloom.tables import Table
from rankloom.text import hash_text, hash_texts
from rankloom.text.hashing import hash_rows

CALLER = "caller"  # the source of such hits
CALLER_LIST, CALLER_HITS = "caller_list", "caller_hits"
NO_TEXT = "—"  # the query of a category page, since a table has no empty text; it holds no word
LISTED, LISTED_SCORES = "listed", "listed scores"  # in `Records.extras`


class CallerList(NamedTuple):
    ids: list[str]
    scores: list[float | None]

    @classmethod
    def from_text(cls, text: str | None) -> "CallerList":
        pairs = json.loads(text or "[]")
        return cls([doc_id for doc_id, _ in pairs], [score for _, score in pairs])

    def text(self) -> str:
        return json.dumps(list(zip(*self, strict=True)), ensure_ascii=False, separators=(",", ":"))

    def name(self, query: str) -> str:
        """Without the scores, which drift with the caller's index and would keep equal searches apart."""
        return f"l{hash_text(json.dumps([query.lower().split(), self.ids])):016x}"


class ListCollector:
    """Takes a log's batches in any order."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def add(self, table: Table) -> None:
        if not {CALLER_LIST, CALLER_HITS} <= set(table.columns):
            return
        spelt = pl.DataFrame([table.text(CALLER_LIST), table.text(CALLER_HITS)]).with_row_index().drop_nulls()
        for row, name, text in spelt.sort(CALLER_HITS).unique(CALLER_LIST, keep="last").iter_rows():
            if not _is_a_list(text):
                raise table.error(row, f'`{CALLER_HITS}` is not a list such as [["p3", 7.1], ["p8", null]].')
            self._texts[name] = max(text, self._texts.get(name, ""))

    def spelt_out(self, searches: Table) -> Table:
        """With each list in place of its name."""
        named = searches.select([CALLER_LIST]).text(CALLER_LIST)
        if named.count():
            searches = searches.with_column(
                "query",
                searches.verbatim("query").zip_with(
                    searches.text("query").is_not_null(), pl.Series([NO_TEXT])
                ),
            )
        searches = searches.select([name for name in searches.columns if name != CALLER_LIST])
        if not self._texts:
            return searches
        texts = named.replace_strict(self._texts, default=None, return_dtype=pl.String)
        return searches.with_column(CALLER_HITS, texts)


def lists_of(searches: Table) -> pl.Series:
    """Each search's list as text, or null."""
    return searches.select([CALLER_HITS]).text(CALLER_HITS)


def with_lists(queries: Records, lists: Sequence[CallerList]) -> Records:
    """A query without words is known by its list, so that category pages are told apart."""
    keys = hash_texts([doc_id for each in lists for doc_id in each.ids])
    listed = Ragged.from_lengths(keys, [len(each.ids) for each in lists])
    scores = listed.holding(np.array([score for each in lists for score in each.scores], float))
    if not (lengths := queries.tokens["query"].lengths).all():
        by_list = hash_rows(keys.astype(np.uint32), listed.offsets)
        queries = replace(queries, keys=np.where(lengths, queries.keys, by_list))
    return queries.with_extras({LISTED: listed, LISTED_SCORES: scores})


def with_logged_lists(queries: Records, searches: Table | None) -> Records:
    if searches is None or CALLER_HITS not in searches.columns:
        return queries
    return with_lists(queries, list(map(CallerList.from_text, lists_of(searches))))


def _is_a_list(text: str) -> bool:
    try:
        ids, scores = CallerList.from_text(text)
        are_finite = all(each is None or math.isfinite(each) for each in scores)
        return are_finite and all(isinstance(each, str) for each in ids) and len(set(ids)) == len(ids)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return False
