"""Score candidates with the trained ranker."""

from typing import Any

from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.stages.stage import Stage, drivers
from rankloom.search.tier import Tier


class Ranker(Stage):
    name = "rank"

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return request.is_ranked and models.ranker is not None

    def apply(self, tier: Tier) -> None:
        tier.scores = tier.batch.models.ranker.predict(tier.features.matrix)

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        values = tier.features.matrix[tier.places.values]
        return drivers(tier.features.names, values, tier.batch.models.ranker.contributions(values)[:, :-1])
