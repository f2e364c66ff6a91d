"""How an engine's catalogue wrote its numbers and dates, so that later files are read the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Choice = TypeVar("Choice", str, bool)


@dataclass(frozen=True)
class Precedent(Generic[Choice]):
    """The catalogue's way to read an ambiguous cell, such as `1.299` or `01/02/2024`."""

    choice: Choice
    is_binding: bool  # A file that shows the other way is refused, rather than followed.
    is_unanimous: bool  # No column of the catalogue went the other way.


@dataclass(frozen=True)
class Conventions:
    """Each column's decimal mark or date order. A column whose cells did not show one is absent."""

    decimal: dict[str, str] = field(default_factory=dict)  # "." or ","
    day_first: dict[str, bool] = field(default_factory=dict)

    def extended(self, other: "Conventions") -> "Conventions":
        """With those of `other` for the columns that have none yet."""
        return Conventions(other.decimal | self.decimal, other.day_first | self.day_first)


def precedent(choices: Mapping[str, Choice], column: str, may_bind: bool) -> Precedent[Choice] | None:
    """The column's own convention, or else the one that all other columns share."""
    distinct = set(choices.values())
    if column in choices:
        return Precedent(choices[column], may_bind, len(distinct) == 1)
    return Precedent(distinct.pop(), False, True) if len(distinct) == 1 else None
