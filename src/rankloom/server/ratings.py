"""Routes of the rating loop."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import Field

from rankloom.labels.labels import TOP_GRADE
from rankloom.ratings.filter_training import NEEDS_A_FOLDER, remove_filter, train_filter
from rankloom.ratings.queue import rating_queue
from rankloom.ratings.recording import current_ratings, folded, ratings_table, record_ratings
from rankloom.search.relevance_filter import RelevanceFilter
from rankloom.server import bodies
from rankloom.server.access import ADMIN, Served

router = APIRouter(prefix="/ratings", tags=["ratings"], dependencies=[ADMIN])

_MOST_AT_ONCE = 1000


class RatingBody(bodies.Body):
    query: str
    doc_id: bodies.Id
    grade: Annotated[float, Field(ge=0, le=TOP_GRADE, strict=True)] | None = Field(
        description="0 is not relevant. null withdraws the rating."
    )
    context: dict[str, Any] | None = None


class FilterBody(bodies.Body):
    recall_loss: float = Field(default=0.05, description="The share of relevant results that may be removed.")


@router.get("")
def summary(served: Served) -> dict[str, Any]:
    """How much is rated, and the relevance filter, if there is one."""
    ratings = current_ratings(served.journal)
    return {
        "ratings": len(ratings),
        "irrelevant": sum(not each.grade for each in ratings),
        "queries": len({folded(each.query) for each in ratings}),
        "queries_with_relevant": len({folded(each.query) for each in ratings if each.grade}),
        "filter": _described(served.store.latest().models.relevance),
    }


@router.post("")
def rate(
    served: Served, ratings: Annotated[list[RatingBody], Body(max_length=_MOST_AT_ONCE)]
) -> dict[str, int]:
    """Record ratings, each in place of any earlier one: all of them or none."""
    record_ratings(served.store, [(each.query, each.context, each.doc_id, each.grade) for each in ratings])
    return {"recorded": len(ratings)}


@router.get("/queue")
def queue(
    served: Served, limit: Annotated[int, Query(ge=1, le=_MOST_AT_ONCE)] = 50, whole_pages: bool = False
) -> dict[str, Any]:
    """Logged results that have no rating: those found only by `nn` first, unless `whole_pages`."""
    return {"results": [offer._asdict() for offer in rating_queue(served.store, limit, whole_pages)]}


@router.post("/filter")
def train(served: Served, body: FilterBody | None = None) -> dict[str, Any]:
    """Train the relevance filter on the ratings, and swap it in."""
    loss = (body or FilterBody()).recall_loss
    relevance = train_filter(served.in_folder(NEEDS_A_FOLDER), ratings_table(served.journal), loss)
    return {"filter": _described(relevance)}


@router.delete("/filter")
def turn_off(served: Served) -> dict[str, bool]:
    """Remove the relevance filter. The ratings stay."""
    return {"removed": remove_filter(served.in_folder(NEEDS_A_FOLDER))}


def _described(relevance: RelevanceFilter | None) -> dict[str, Any] | None:
    if relevance is None:
        return None
    return {
        "recall_loss": relevance.allowed_loss,
        "threshold": relevance.threshold,
        "out_of_fold": asdict(relevance.measured),
        "remarks": relevance.remarks,
    }
