"""One search, from its request to its hits. Python, the command line and the server all come here."""

import secrets
from itertools import repeat
from typing import NamedTuple

from rankloom.query.expressions import Expression
from rankloom.search.bands import bands_of
from rankloom.search.batch import Batch, Stopwatch
from rankloom.search.close.matches import Edge, Matches
from rankloom.search.collectors import COLLECTORS, Page
from rankloom.search.conditions import Conditions, query_vectors, read_context
from rankloom.search.filters import read_conditions
from rankloom.search.hits import HIT_PARTS, Hit, Hits
from rankloom.search.models import Models
from rankloom.search.ordering import SortKey, count, read_group, read_sort, sort_context
from rankloom.search.paging import Band, by_relevance, in_order
from rankloom.search.pipeline import Pipeline, ranking_of
from rankloom.search.request import Request
from rankloom.search.rules.compiled import rules_of
from rankloom.search.rules.effects import Firing
from rankloom.search.session import in_session
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Reader
from rankloom.tables import Table
from rankloom.tables.schema import Field


def answer(reader: Reader[Models], request: Request) -> Hits:
    stopwatch = Stopwatch()
    faults: list[str] = []
    models, rules = reader.commit.models, rules_of(reader.commit)
    snapshot = rules.visible(reader.commit.snapshot).tolerating(faults)
    conditions = Conditions(read_conditions(request, models), {})
    where, group = conditions.by_field.get(None), None
    if request.is_close or request.group is not None:
        group = read_group(request.group, models)
    context, notices = _context(request, models, where)
    keys = read_sort(request.sort, models, context) if request.sort else []
    pipeline = Pipeline(snapshot, models, stopwatch, rules.synonyms)
    records = in_session(models.read_queries([request.text], context), request, snapshot, models)
    queries = pipeline.prepare(records, request)
    if where is not None:
        conditions = conditions._replace(vectors=query_vectors(where, models, queries, context))
    firing = Firing(rules.firing(request.text, queries) if request.is_ranked else ())
    notices += [fault for each in firing.effects for fault in each.faults[:1]]
    stopwatch.lap("encode")

    batch = Batch(queries, request, firing.shown(snapshot), models, stopwatch)
    if request.is_close:
        found = _closely(batch, conditions, group, firing, keys)
    else:
        found = _broadly(batch, conditions, group, firing)
    docs, scores = ranking_of(found.tiers)
    ids, of_hits = snapshot.ids(docs.values[request.offset :]), {"score": scores[request.offset :].tolist()}
    page = Page(
        request,
        reader,
        found.tiers,
        conditions,
        group,
        found.edge,
        found.matches,
        ids,
        notices,
        of_hits,
        {"total": found.total},
        firing,
    )
    for collect in COLLECTORS:
        collect(page)
    stopwatch.lap("fetch")
    hits = tuple(map(Hit, ids, *(page.of_hits.get(name, repeat(None)) for name in HIT_PARTS)))
    said = (*faults, *page.notices)
    return Hits(hits, secrets.token_hex(16), bool(faults), said, _seconds=stopwatch.seconds, **page.of_page)


class _Found(NamedTuple):
    tiers: list[Tier]
    edge: Edge | None = None
    matches: Matches | None = None
    total: int | None = None


def _broadly(batch: Batch, conditions: Conditions, group: Field | None, firing: Firing) -> _Found:
    queries, request, snapshot, models, stopwatch = batch
    pipeline = Pipeline(view := conditions.narrow(snapshot), models, stopwatch)
    if conditions.by_field:
        stopwatch.lap("where")
    if not (group or (firing.moves and request.text.strip())):
        return _Found(pipeline.tiers(queries, request))
    first = pipeline.ranked(queries, request)
    bands = bands_of(firing, Band(view, False), first, lambda: Edge(pipeline, first).uncut.view)
    return _Found(
        by_relevance(batch._replace(snapshot=view), group, request.end, first, firing.pins(view), bands)
    )


def _closely(
    batch: Batch, conditions: Conditions, group: Field | None, firing: Firing, keys: list[SortKey]
) -> _Found:
    queries, request, snapshot, models, stopwatch = batch
    pipeline, pins = Pipeline(snapshot, models, stopwatch), firing.pins(snapshot)
    edge = Edge(pipeline, pipeline.ranked(queries, request) if request.text.strip() else None, pins)
    view = (matches := edge.cut(conditions)).view
    batch, total = batch._replace(snapshot=view), count(view, group)
    stopwatch.lap("where")
    if keys:
        return _Found(in_order(batch, keys, group, edge.broad), edge, matches, total)
    pins = pins[view.contains(pins)] if len(pins) else pins
    bands = bands_of(firing, Band(view, True), edge.broad, lambda: view)
    tiers = by_relevance(batch, group, min(request.end, total), edge.broad, pins, bands)
    return _Found(tiers, edge, matches, total)


def _context(request: Request, models: Models, where: Expression | None) -> tuple[Table | None, list[str]]:
    """A searcher's place is not ignored where the hits are sorted by distance."""
    context, notices = read_context(request.context, models, where)
    used = sort_context(request.sort, models) if request.sort and notices else ()
    return context, [each for each in notices if not any(f"context `{name}`:" in each for name in used)]
