"""Stages score candidates, and then may reorder or remove them. They run in this order."""

from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.stages.exact_first import ExactFirst
from rankloom.search.stages.formula import Formula, is_formula
from rankloom.search.stages.ranker import Ranker
from rankloom.search.stages.relevance import RemoveIrrelevant
from rankloom.search.stages.source_order import SourceOrder
from rankloom.search.stages.stage import Stage

STAGES: list[type[Stage]] = [Ranker, Formula, SourceOrder, RemoveIrrelevant, ExactFirst]


def stages_for(models: Models, request: Request) -> list[Stage]:
    return [kind() for kind in STAGES if kind.applies(models, request)]


def ranking_name(models: Models) -> str:
    """What orders this engine's hits, as reports and the console call it."""
    if models.ranker is not None:
        return type(models.ranker).__name__
    return (
        "the formula" if is_formula(models, models.fused) else "rank fusion" if models.fused[1:] else "BM25"
    )
