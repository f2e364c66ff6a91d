"""What a stage must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.tier import Tier

_DRIVERS = 6


class Stage(ABC):
    name: str  # under which its time is counted
    removes = False  # Where a stage may remove candidates, a full page can take deeper tiers.

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return request.is_ranked

    @abstractmethod
    def apply(self, tier: Tier) -> None:
        """Set or change `tier.scores`, or call `tier.keep`."""

    def notices(self, tier: Tier) -> Iterable[str]:
        """For the caller of a single search, whose first tier this is."""
        return ()

    def plan(self, tier: Tier) -> Iterable[str]:
        """As `notices`, but only shown with `explain`."""
        return ()

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        """Entries for the explanations, with a value for each of `tier.places`."""
        return {}


def drivers(
    names: Sequence[str], values: np.ndarray, shares: np.ndarray, most: int = _DRIVERS
) -> dict[str, list[Any]]:
    """values and shares (results, features) -> the features with the largest shares of each score."""

    def largest(value: np.ndarray, share: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "feature": names[at],
                "value": float(value[at]) if np.isfinite(value[at]) else None,
                "adds": float(share[at]),
            }
            for at in np.argsort(-np.abs(share), kind="stable")[:most]
            if share[at]
        ]

    return {"drivers": list(map(largest, values, shares))}
