"""Without a ranker or the formula: one source's own scores, or the fusion of several sources' ranks."""

from typing import Any

import numpy as np

from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.stages.formula import Formula
from rankloom.search.stages.ranker import Ranker
from rankloom.search.stages.stage import Stage, drivers
from rankloom.search.tier import Tier


class SourceOrder(Stage):
    name = "rank"

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return not (Ranker.applies(models, request) or Formula.applies(models, request))

    def apply(self, tier: Tier) -> None:
        names = _ordering_sources(tier)
        tier.scores = tier.candidates.scores[names[0]] if len(names) == 1 else tier.candidates.fusion(names)

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        names, candidates, places = _ordering_sources(tier), tier.candidates, tier.places.values
        if len(names) == 1:
            scores = tier.scores[places, None]
            return drivers([each.score_name for each in tier.sources if each.name in names], scores, scores)
        ranks = np.column_stack([candidates.ranks[name][places] for name in names])
        shares = np.column_stack([candidates.fusion([name])[places] for name in names])
        return drivers([f"rank:{name}" for name in names], ranks, shares)


def _ordering_sources(tier: Tier) -> tuple[str, ...]:
    return tier.batch.models.fused if tier.batch.request.is_ranked else tuple(tier.candidates.ranks)
