"""Which logged results to rate next."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from rankloom._errors import InputError
from rankloom.engine.documents import get_document
from rankloom.ratings.recording import Result, folded, rated_result, title_of, used_context
from rankloom.search.answer import answer
from rankloom.search.models import KEYWORD, Models
from rankloom.search.relevance_filter import FIRST_PAGE
from rankloom.search.request import Request
from rankloom.search.sources.votes import VOTES
from rankloom.stores.journal import frequent_searches
from rankloom.stores.protocol import Store

_MOST_EMPTY_PAGES = 100  # searched again for what the filter removed


class Offer(NamedTuple):
    query: str
    context: dict[str, Any]
    doc_id: str
    title: str
    fields: dict[str, Any]
    sources: list[str]  # that retrieved it
    searches: int  # how often its query was asked
    removed: bool  # by the relevance filter, so that no searcher saw it


def rating_queue(
    store: Store[Models],
    limit: int,
    whole_pages: bool = False,
    is_wanted: Callable[[Result], bool] = lambda result: True,
) -> list[Offer]:
    """Unrated results: those found only by `nn`, then others that keywords missed, then the rest.

    Within each, frequent searches come first. With `whole_pages`, frequency alone decides.
    """
    return list(islice(_offers(store, whole_pages, is_wanted), limit))


def _offers(store: Store[Models], whole_pages: bool, is_wanted: Callable[[Result], bool]) -> Iterator[Offer]:
    models, journal = store.latest().models, store.journal
    done = set(map(rated_result, journal.ratings()))
    results = _logged_results(frequent_searches(journal), models, whole_pages)
    revisited = set()
    for query, words, context, where, count, doc_id, found_by in results.iter_rows():
        if (words, context, doc_id) in done:
            continue
        found = [] if doc_id is None else [(doc_id, found_by.split("+"), False)]
        described = json.loads(context or "{}")
        # Also offer what the relevance filter removed, so that its mistakes can be rated.
        if models.relevance is not None and (words, context) not in revisited:
            revisited.add((words, context))
            found = _removed(store, query, described, where) + found
        for each, sources, removed in found:
            if (result := (words, context, each)) in done:
                continue
            done.add(result)
            if (fields := get_document(store, each)) is not None and is_wanted(result):
                yield Offer(query, described, each, title_of(fields, models), fields, sources, count, removed)


def _logged_results(searches: pl.DataFrame, models: Models, whole_pages: bool) -> pl.DataFrame:
    """In the queue's order. A search that showed nothing has one row, with no document."""
    contexts = searches["context"].drop_nulls().unique()
    used = pl.Series([used_context(json.loads(each), models) for each in contexts], dtype=pl.String)
    is_empty, sources = pl.col("doc_ids").list.len() == 0, pl.col("sources").str.split("+")
    nothing = pl.lit([None], pl.List(pl.String))
    results = (
        searches.with_columns(
            pl.col("context").replace(contexts, used),
            words=pl.Series(map(folded, searches["query"]), dtype=pl.String),
        )
        .filter(pl.col("words") != "")
        .with_columns(pl.col("count").sum().over("words", "context"))
        .filter(~is_empty | (is_empty.cum_sum() <= _MOST_EMPTY_PAGES))
        .with_columns(
            pl.when(is_empty).then(nothing).otherwise(name).alias(name) for name in ("doc_ids", "sources")
        )
        .explode("doc_ids", "sources")
        .with_columns(by_keyword=sources.list.contains(KEYWORD), by_votes=sources.list.contains(VOTES))
        .with_columns(priority=pl.when("by_keyword").then(2).when("by_votes").then(1).otherwise(0))
        .sort(
            [pl.col("priority") * (not whole_pages), pl.col("count")],
            descending=[False, True],
            maintain_order=True,
        )
    )
    return results.select("query", "words", "context", "where", "count", "doc_ids", "sources")


def _removed(
    store: Store[Models], query: str, context: dict[str, Any], where: str | None
) -> list[tuple[str, list[str], bool]]:
    try:
        request = Request(query, k=FIRST_PAGE, where=where, context=context, fields=[])
        with store.reading() as reader:
            kept, plain = answer(reader, request), answer(reader, replace(request, stage="unfiltered"))
    except InputError:  # The search was logged under an earlier schema.
        return []
    shown = {hit.id for hit in kept}
    return [
        (hit.id, list(sources), True)
        for hit, sources in zip(plain, plain._sources, strict=True)
        if hit.id not in shown
    ]
