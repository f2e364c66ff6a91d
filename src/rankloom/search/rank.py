"""`rank`: a caller's hits, in a better order. Python, the command line and the server all come here."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CALLER, LISTED, CallerList, with_lists
from rankloom.search.batch import Stopwatch
from rankloom.search.collectors import COLLECTORS, Page
from rankloom.search.collectors.explanations import provenance
from rankloom.search.conditions import Conditions, read_context
from rankloom.search.hits import HIT_PARTS, Hit, Hits
from rankloom.search.listed import ListPipeline
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request, read_id
from rankloom.search.session import in_session
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Reader

MOST_HITS, MOST_ID_CHARACTERS = 2_000, 1_000
_LARGEST_SCORE = float(np.finfo(np.float32).max)
_IDS_NAMED = 5
_COLLECTORS = [each for each in COLLECTORS if each is not provenance]  # Every hit is the caller's.


def read_hits(given: object) -> CallerList:
    """Ids, or objects with `id` and perhaps `score`. OpenSearch's `_id` and `_score` will do, and a `Hit`."""
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | set | frozenset):
        raise InputError('`hits` must be a list, best first, such as [{"id": "p3", "score": 7.1}] or ["p3"].')
    if len(hits := list(given)) > MOST_HITS:
        raise InputError(f"`hits` has {len(hits):,} hits; the limit is {MOST_HITS:,}. Send the best ones.")
    if (listed := _as_usual(hits)) is None:
        listed = CallerList([], [])
        for number, hit in enumerate(hits, 1):
            try:
                doc_id, score = _id_and_score(hit)
            except InputError as error:
                raise InputError(f"In hit {number:,} of `hits`: {error}") from None
            listed.ids.append(doc_id)
            listed.scores.append(score)
    if len(set(listed.ids)) < len(hits):
        ((repeated, _),) = Counter(listed.ids).most_common(1)
        raise InputError(f"`hits` repeats the id {repeated[:80]!r}. Send each once.")
    return listed


def _as_usual(hits: list[Any]) -> CallerList | None:
    """Quickly, if the ids are text and any scores are floats, and nothing is wrong."""
    ids, scores = hits, list[Any]([None] * len(hits))
    if set(map(type, hits)) == {dict}:
        ids = [hit["id"] if "id" in hit else hit.get("_id") for hit in hits]
        scores = [hit["score"] if "score" in hit else hit.get("_score") for hit in hits]
    if set(map(type, ids)) != {str} or (kinds := set(map(type, scores))) not in ({float}, {type(None)}):
        return None
    ids = list(map(str.strip, ids))
    fits = all(ids) and max(map(len, ids)) <= MOST_ID_CHARACTERS
    return (
        CallerList(ids, scores)
        if fits and (float not in kinds or sum(map(abs, scores)) <= _LARGEST_SCORE)
        else None
    )


def _id_and_score(hit: object) -> tuple[str, float | None]:
    given, score = hit, None
    if isinstance(hit, Hit):
        given, score = hit.id, hit.score
    elif isinstance(hit, Mapping):
        given, score = hit.get("id", hit.get("_id")), hit.get("score", hit.get("_score"))
    if (
        given is None
        or isinstance(given, bool)
        or not 0 < len(doc_id := read_id(given)) <= MOST_ID_CHARACTERS
    ):
        raise InputError(f"It needs an `id`: a number, or text of 1 to {MOST_ID_CHARACTERS:,} characters.")
    if score is None:
        return doc_id, None
    if isinstance(score, bool) or not isinstance(score, Real) or not abs(score) <= _LARGEST_SCORE:
        raise InputError(
            f"The score of {doc_id[:80]!r} is {score!r:.40}. Give a finite number within ±3e38, or none."
        )
    return doc_id, float(score)


def rank(reader: Reader[Models], request: Request, listed: CallerList) -> Hits:
    """An id that the engine lacks keeps its place, since nothing is known for it or against it."""
    stopwatch, faults = Stopwatch(), list[str]()
    models, snapshot = reader.commit.models, reader.commit.snapshot.tolerating(faults)
    if not listed.ids:
        return Hits((), secrets.token_hex(16))
    context, notices = read_context(request.context, models, None)
    records = with_lists(models.read_queries([request.text], context), [listed])
    whole = Pipeline(snapshot, models, stopwatch)
    queries = whole.prepare(in_session(records, request, snapshot, models), request)
    stopwatch.lap("encode")
    pipeline = ListPipeline.within(whole, records.extras[LISTED].values)
    stopwatch.lap("where")
    tier = pipeline.ranked(queries, request)

    # The candidates are the known ids in the caller's order, and they trade places among themselves.
    known = tier.candidates.proposals[CALLER].scores
    slots, best = np.rint(1 / known).astype(np.int64) - 1, tier.candidates.docs.best(tier.scores).values
    best = best[best < len(slots)]
    order, places = np.arange(len(listed.ids)), np.full(len(listed.ids), -1)
    order[slots], places[slots] = slots[best], best
    scores = 1 / (1 + np.arange(len(order)))
    if tier.stages and len(slots):  # An unknown id scores as the hit above it.
        scores = tier.scores[best][np.maximum((places >= 0).cumsum() - 1, 0)]

    shown = slice(request.offset, request.end)
    order, places, scores = order[shown], places[shown], scores[shown]
    ids = [listed.ids[at] for at in order.tolist()]
    tier.places = Ragged.from_lengths(places[places >= 0], [int((places >= 0).sum())])
    held = [each for each, place in zip(ids, places.tolist(), strict=True) if place >= 0]
    page = plain_page(reader, replace(request, offset=0) if request.offset else request, held, [tier])
    for collect in _COLLECTORS:
        collect(page)
    stopwatch.lap("fetch")
    parts = zip(*(page.of_hits.get(name, repeat(None)) for name in HIT_PARTS[1:]), strict=False)
    hits = tuple(
        Hit(each, score, *next(parts)) if place >= 0 else Hit(each, score, {})
        for each, score, place in zip(ids, scores.tolist(), places.tolist(), strict=True)
    )
    notices = (*faults, *notices, *page.notices, *_unknown(listed.ids, slots))
    page.of_page["_sources"] = ((CALLER,),) * len(hits)
    return Hits(
        hits, secrets.token_hex(16), bool(faults), notices, _seconds=stopwatch.seconds, **page.of_page
    )


def _unknown(ids: list[str], known: np.ndarray) -> list[str]:
    if not (count := len(ids) - len(known)):
        return []
    named = ", ".join(ids[at][:80] for at in np.setdiff1d(np.arange(len(ids)), known)[:_IDS_NAMED])
    return [f"{count:,} unknown id(s) kept their places: {named}{', …' * (count > _IDS_NAMED)}."]


def plain_page(reader: Reader[Models], request: Request, ids: list[str], tiers: list[Tier]) -> Page:
    """For the collectors, where there is no filter, group or close matching."""
    return Page(request, reader, tiers, Conditions({}, {}), None, None, None, ids, [], {})
