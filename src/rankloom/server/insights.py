"""The route that says what searchers ask for, and where they fail."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from rankloom.evaluation.insights import insights
from rankloom.server.access import ADMIN, Served

router = APIRouter(dependencies=[ADMIN])


@router.get("/insights")
def get_insights(
    served: Served, days: Annotated[float, Query(description="How far back to look.")] = 7
) -> dict[str, Any]:
    """Of the last `days` (7 by default): the rates, the commonest and the failing queries, and rewordings."""
    return insights(served.journal, days)
