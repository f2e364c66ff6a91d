"""The routes of synonyms and rules."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Header, HTTPException, Request, Response

from rankloom.engine.rules import set_rules
from rankloom.server.access import ADMIN, Served
from rankloom.stores.rules import RulesChanged, StoredRules

router = APIRouter(dependencies=[ADMIN])
_TAKES_RULES = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
}


@router.get("/rules")
def get_rules(served: Served) -> Response:
    """The synonyms and rules as they were put, with an `ETag`."""
    return _tagged(served.store.latest().rules)


@router.put("/rules", openapi_extra=_TAKES_RULES)
async def put_rules(
    request: Request, served: Served, if_match: Annotated[str | None, Header()] = None
) -> Response:
    """Replace all synonyms and rules. With an `ETag` in `If-Match`, only if nobody has changed them since."""
    given = getattr(request.state, "json", None)  # The guard has parsed it, and it may be large.
    expected = None if if_match in (None, "*") else str(if_match).removeprefix("W/").strip('"')
    try:
        return _tagged(
            await to_thread.run_sync(set_rules, served.store, given, expected, limiter=served.writing)
        )
    except RulesChanged as error:
        raise HTTPException(412, str(error)) from None


def _tagged(rules: StoredRules) -> Response:
    headers = {"ETag": f'"{rules.tag}"', "Cache-Control": "no-store"}
    return Response(rules.text, media_type="application/json", headers=headers)
