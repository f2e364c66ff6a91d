"""The route that a search box calls at every keystroke."""

from anyio import to_thread
from fastapi import APIRouter
from pydantic import BaseModel, Field, StrictInt

from rankloom.server.access import PUBLIC, Caller, Served
from rankloom.server.bodies import Body

router = APIRouter(dependencies=[PUBLIC])


class SuggestBody(Body):
    query: str = Field(description="What has been typed so far. Empty for the most popular.")
    k: StrictInt = Field(8, description="How many suggestions.")


class Suggestions(BaseModel):
    suggestions: list[str]


@router.post("/suggest")
async def suggest(body: SuggestBody, served: Served, role: Caller) -> Suggestions:
    """Popular past searches and titles that complete a text. It is not logged."""
    found = await to_thread.run_sync(served.suggest, body.query, body.k, role, limiter=served.searching)
    return Suggestions(suggestions=found)
