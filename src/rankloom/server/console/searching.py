"""The routes of the search view."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response
from pydantic_core import to_json

from rankloom._errors import InputError
from rankloom.ratings.recording import title_of
from rankloom.search.answer import answer
from rankloom.search.collectors.highlights import MOST_FIELDS
from rankloom.search.facets import read_facets
from rankloom.search.hits import Hit, Hits
from rankloom.search.models import Models
from rankloom.search.ordering import read_sort
from rankloom.search.stages import ranking_name
from rankloom.server.access import Served
from rankloom.server.bodies import SearchBody
from rankloom.server.console.showing import shown_fields
from rankloom.tables.schema import WORDED

_MOST_FACETS = 12  # Each is counted at every keystroke.

router = APIRouter()


@router.post("/compare")
def compare(body: SearchBody, served: Served) -> Response:
    """Each stage's results, explained. Half-typed queries are not traffic, so nothing is logged."""
    with served.store.reading() as reader:
        models = reader.commit.models
        request = replace(body.request(), explain=True, highlight=_highlighted(models))

        def search(**changes: Any) -> Hits:
            return answer(reader, replace(request, **changes))

        def alone(stage: str) -> list[dict[str, Any]]:
            return [_shown(hit, models) for hit in search(stage=stage, matching="broad", facets=None)]

        final = search()
        kept = {hit.id: hit for hit in final}
        is_ranked = bool(request.text.strip()) and not request.sort
        # What the relevance filter removed is shown in the place that it would have had.
        shows_removed = models.relevance and is_ranked and not request.offset
        unfiltered = {hit.id: hit for hit in search(stage="unfiltered", facets=None)} if shows_removed else {}
        compared = {
            "keyword": alone("keyword") if is_ranked else None,
            "embedding": alone("embedding") if is_ranked and models.embeddings else None,
            "final": [_shown(hit, models, hit.id not in kept) for hit in (unfiltered | kept).values()],
            "total": final.total,
            "facets": final.facets,
            "ranking": ranking_name(models),
            "threshold": models.relevance and models.relevance.threshold,
            "corrected": final.corrected,
            "notices": final.notices,
            "plan": final.plan,
            "seconds": final._seconds,
        }
    return Response(to_json(compared, inf_nan_mode="null"), media_type="application/json")


def page_options(models: Models) -> dict[str, list[str]]:
    """The fields to offer as facets, and to sort by."""
    schema = models.schema

    def accepted(read: Callable[[list[str]], object], name: str) -> bool:
        try:
            read([name])
        except InputError:
            return False
        return True

    grouped = schema.names("category", "path", "list", "boolean", "number", "date")
    ordered = [*schema.names("number", "date"), schema.title]
    facets = [name for name in grouped if accepted(lambda names: read_facets(names, models), name)]
    sorts = [name for name in ordered if accepted(lambda names: read_sort(names, models, None), name)]
    return {"facets": facets[:_MOST_FACETS], "sorts": sorts}


def _highlighted(models: Models) -> list[str]:
    schema = models.schema
    title = [schema.title] if schema.by_name[schema.title].kind in WORDED else []
    return list(dict.fromkeys([*title, *schema.names("text")]))[:MOST_FIELDS]


def _shown(hit: Hit, models: Models, removed: bool = False) -> dict[str, Any]:
    highlights = dict(hit.highlights or {})
    return vars(hit) | {
        "title": title_of(hit.fields, models),
        "marked_title": highlights.pop(models.schema.title, []),
        "highlights": highlights,
        "fields": shown_fields(hit.fields, models),
        "removed": removed,
    }
