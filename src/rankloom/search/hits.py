"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, overload


@dataclass(frozen=True)
class Hit:
    id: str
    score: float  # comparable within one search only
    fields: dict[str, Any]
    explanation: dict[str, Any] | None = None


@dataclass(frozen=True)
class Hits(Sequence[Hit]):
    """Best first."""

    hits: tuple[Hit, ...]
    search_id: str
    partial: bool = False
    notices: tuple[str, ...] = ()
    plan: tuple[str, ...] = ()  # with `explain`: what the filter and each source of candidates did
    _sources: tuple[tuple[str, ...], ...] = field(default=(), repr=False)  # what retrieved each hit
    _seconds: dict[str, float] = field(default_factory=dict, repr=False, compare=False)  # by step

    @overload
    def __getitem__(self, index: int) -> Hit: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Hit]: ...

    def __getitem__(self, index: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[index]

    def __len__(self) -> int:
        return len(self.hits)

    def to_dict(self) -> dict[str, Any]:
        """The object that `rankloom search --json` prints."""
        hits = [{name: value for name, value in vars(hit).items() if value is not None} for hit in self]
        return {
            "search_id": self.search_id,
            "hits": hits,
            "partial": self.partial,
            "notices": list(self.notices),
            **({"plan": list(self.plan)} if self.plan else {}),
        }
