"""Running labelled searches again, each within the `where` that it was made with."""

from collections.abc import Iterator

import numpy as np

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CallerList, lists_of
from rankloom.labels.labels import Labels, rows_by_value
from rankloom.query.expressions import Expression, Term, parse
from rankloom.records import Records
from rankloom.search.listed import ListPipeline
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.queries import Queries
from rankloom.text import hash_texts


def by_filter(pipeline: Pipeline, labels: Labels, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Pipeline]]:
    """For each distinct filter of the searches `rows`: their places in `rows`, and a pipeline within it.

    A filter is evaluated once, however many searches share it. One that cannot be run is replaced by the
    documents that the labels list under it, since those are known to have passed.
    A search of `rank` stays within its caller's list.
    """
    lists = lists_of(labels.searches).gather(rows)
    for listed, places in rows_by_value(lists).items():
        if listed is not None:
            yield places, ListPipeline.within(pipeline, hash_texts(CallerList.from_text(listed).ids))
        else:
            for own, narrowed in _by_where(pipeline, labels, rows[places]):
                yield places[own], narrowed


def _by_where(pipeline: Pipeline, labels: Labels, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Pipeline]]:
    for where, places in rows_by_value(labels.filters.gather(rows)).items():
        if where is None:
            yield places, pipeline
            continue
        if (expression := _parsed(where, pipeline.models)) is None:
            listed = labels.docs.take(labels.searches_by_filter[where]).values
            expression = Term("id", "keys", tuple(pipeline.snapshot.keys(np.unique(listed)).tolist()))
        yield places, Pipeline(pipeline.snapshot.narrowed(expression, {}), pipeline.models)


def filtered_batches(
    pipeline: Pipeline, labels: Labels, rows: np.ndarray, records: Records
) -> Iterator[tuple[np.ndarray, Queries, Pipeline]]:
    """Batches that each share a filter: places in `rows`, queries, and the pipeline to run them on.

    `records` has one query for each of `rows`.
    """
    for places, narrowed in by_filter(pipeline, labels, rows):
        for batch, queries in narrowed.batches(records.take(places)):
            yield places[batch], queries, narrowed


def notice_unusable_filters(labels: Labels, models: Models) -> None:
    if unusable := [where for where in labels.searches_by_filter if where and _parsed(where, models) is None]:
        notice(
            f"{len(unusable):,} `where` filter(s) of the labels cannot be run again, such as "
            f"{unusable[0][:80]!r}. Their searches rank only the documents that were shown under them."
        )


def _parsed(where: str, models: Models) -> Expression | None:
    """None if it does not fit today's fields, or holds `nn`, whose matches change with every fit."""
    try:
        return parse(where, models.schema, models.analyzer, None)
    except InputError:
        return None
