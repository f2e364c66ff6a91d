"""The routes of the rating view, which several raters may use at once."""

import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request
from pydantic import Field

from rankloom.ratings.queue import rating_queue
from rankloom.ratings.recording import (
    Result,
    current_grades,
    folded,
    record_ratings,
    used_context,
)
from rankloom.server.access import Served
from rankloom.server.bodies import Body, Id
from rankloom.server.console.reservations import Reservations
from rankloom.server.console.showing import shown_fields
from rankloom.server.ratings import RatingBody


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with closing(Reservations()) as app.state.reservations:
        yield


async def _reservations(request: Request) -> Reservations:
    return request.app.state.reservations


Reserved = Annotated[Reservations, Depends(_reservations)]
router = APIRouter(lifespan=_lifespan)


class QueueBody(Body):
    """A result is named by the `key` that it was offered with."""

    rater: str = Field(max_length=100)
    limit: int = Field(ge=0, le=100)
    whole_pages: bool = False
    held: tuple[str, ...] = ()  # that the rater has, and keeps
    skipped: tuple[str, ...] = ()


class ChangeBody(RatingBody):
    was: float | None  # the grade that the rater knows of


class ResultsBody(Body):
    query: str
    context: dict[str, Any] | None = None
    doc_ids: list[Id]


@router.post("/queue")
def queue(body: QueueBody, served: Served, reserved: Reserved) -> dict[str, Any]:
    """The next results that no other rater has, and how many were passed over on the way, by cause."""
    models, held, skipped = served.store.latest().models, set(body.held), set(body.skipped)
    unavailable = set[str]()
    with reserved.turn():
        taken = reserved.of_others(body.rater)

        def is_free(result: Result) -> bool:
            if (key := _key(result)) in taken or key in skipped:
                unavailable.add(key)
            return key not in unavailable and key not in held

        offers = rating_queue(served.store, body.limit, body.whole_pages, is_free)
        keys = [
            _key((folded(each.query), used_context(each.context, models), each.doc_id)) for each in offers
        ]
        reserved.replace(body.rater, [*held, *keys])
    return {
        "results": [
            offer._asdict() | {"key": key, "fields": shown_fields(offer.fields, models), "grade": None}
            for offer, key in zip(offers, keys, strict=True)
        ],
        "skipped": len(unavailable & skipped),
        "with_others": len(unavailable - skipped),
    }


@router.post("/grades")
def grades(body: ResultsBody, served: Served) -> list[dict[str, Any]]:
    """The key and the present grade of some results of one search."""
    search = folded(body.query), used_context(body.context, served.store.latest().models)
    known, results = current_grades(served.journal), [(*search, each) for each in body.doc_ids]
    return [{"key": _key(result), "grade": known.get(result)} for result in results]


@router.post("/rate")
def rate(body: ChangeBody, served: Served, reserved: Reserved) -> dict[str, float | None]:
    """Returns the grade that it found. Unless that is `was`, someone else has rated, and nothing changes."""
    result = folded(body.query), used_context(body.context, served.store.latest().models), body.doc_id
    with reserved.turn():
        if (found := current_grades(served.journal).get(result)) == body.was:
            record_ratings(served.store, [(body.query, body.context, body.doc_id, body.grade)])
    return {"found": found}


def _key(result: Result) -> str:
    return hashlib.blake2b(json.dumps(result).encode(), digest_size=8).hexdigest()
