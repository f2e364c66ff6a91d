"""The answer to a single search, while it is being put together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from rankloom._lazy import lazy
from rankloom.search.close.matches import Edge, Matches
from rankloom.search.conditions import Conditions
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.rules.effects import Firing
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Reader
from rankloom.tables.schema import Field


@dataclass
class Page:
    request: Request
    reader: Reader[Models]
    tiers: list[Tier]
    conditions: Conditions
    group: Field | None
    edge: Edge | None  # None under broad matching, as is the next
    matches: Matches | None
    ids: list[str]
    notices: list[str]
    of_hits: dict[str, list[Any]]  # an attribute of `Hit`, and its value for each of `ids`
    of_page: dict[str, Any] = field(default_factory=dict)  # attributes of `Hits`
    firing: Firing = field(default_factory=Firing)

    @lazy
    def documents(self) -> list[dict[str, Any]]:
        """All stored fields of each of `ids`."""
        return self.reader.fields(self.ids)

    def for_each_hit(self, describe: Callable[[Tier], Iterable[Any]]) -> list[Any]:
        """`describe` gives a value for each of a tier's results. Those that the offset skips are dropped."""
        return [value for tier in self.tiers for value in describe(tier)][self.request.offset :]
