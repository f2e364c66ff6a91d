"""What a search returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, overload


@dataclass(frozen=True, init=False)
class Hit:
    id: str
    score: float  # comparable within one search only
    fields: dict[str, Any]
    explanation: dict[str, Any] | None = None
    highlights: dict[str, list[dict[str, Any]]] | None = (
        None  # by field: pieces, each with `text` and `match`
    )

    def __init__(
        self,
        id: str,
        score: float,
        fields: dict[str, Any],
        explanation: dict[str, Any] | None = None,
        highlights: dict[str, list[dict[str, Any]]] | None = None,
    ) -> None:
        # The one that a frozen class is given is slower: it makes a call for each field.
        self.__dict__.update(
            id=id, score=score, fields=fields, explanation=explanation, highlights=highlights
        )


HIT_PARTS = [each.name for each in fields(Hit)][1:]  # those that follow its id, in order


@dataclass(frozen=True)
class Hits(Sequence[Hit]):
    """Best first."""

    hits: tuple[Hit, ...]
    search_id: str
    partial: bool = False
    notices: tuple[str, ...] = ()
    plan: tuple[str, ...] = ()  # with `explain`: what the filter and each source of candidates did
    corrected: str | None = None  # the text as it was understood, if a word was respelt
    total: int | None = None  # of all pages; None under broad matching
    facets: dict[str, dict[str, Any]] = field(default_factory=dict)
    _sources: tuple[tuple[str, ...], ...] = field(default=(), repr=False)  # what retrieved each hit
    _groups: tuple[int, ...] = field(default=(), repr=False)  # if grouped: a hash of each hit's group
    _receipt: str | None = field(default=None, repr=False)  # of a search that the server logs later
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
            "corrected": self.corrected,
            "total": self.total,
            "facets": self.facets,
            **({"plan": list(self.plan)} if self.plan else {}),
            **({"receipt": self._receipt} if self._receipt else {}),
        }
