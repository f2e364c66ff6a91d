"""The JSON that routes take and return."""

import json
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    create_model,
    field_validator,
    model_validator,
)

from rankloom._errors import InputError
from rankloom.search.rank import MOST_HITS
from rankloom.search.request import OPTIONS, Request, read_id
from rankloom.stores.journal import EVENT_COLUMNS, EventKind, context_text

MOST_EVENTS = 1_000
_MOST_CONTEXT_KEYS, _MOST_CONTEXT_CHARACTERS = 100, 100_000
_LIGHT_HITS, _LIGHT_CHARACTERS = 100, 1_000
_NAMES_FOR_KIND = "kind", "type", "event", "event_type", "action", "action_name"


def _as_id(value: object) -> object:
    if isinstance(value, bool):
        raise InputError("An id must be a string or a number, not true or false.")
    return read_id(value)


def _loggable(context: dict[str, Any] | None) -> dict[str, Any] | None:
    try:
        json.dumps(context, allow_nan=False)
    except ValueError:
        raise InputError("A number is too large.") from None
    if len(context or ()) > _MOST_CONTEXT_KEYS or len(context_text(context) or "") > _MOST_CONTEXT_CHARACTERS:
        raise InputError(
            f"The limits are {_MOST_CONTEXT_KEYS} keys and {_MOST_CONTEXT_CHARACTERS:,} characters of JSON."
        )
    return context


Id = Annotated[str, BeforeValidator(_as_id)]
Searcher = Annotated[str, Field(max_length=256), BeforeValidator(_as_id)]


class Body(BaseModel):
    # A misspelt `where` must not pass for a search without a filter.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


_OPTIONS: dict[str, Any] = {
    field.name: (
        StrictInt if field.type is int else field.type,
        Field(field.default, description=option.help),
    )
    for field, option in OPTIONS.items()
    if option.over_http
}


def _options(*names: str) -> Any:
    """A body with these options of a `Request`."""
    return create_model("_Options", __base__=Body, **{name: _OPTIONS[name] for name in names})


_RANK_OPTIONS, _SIMILAR_OPTIONS = (
    ("context", "offset", "fields", "explain"),
    ("k", "where", "filters", "fields"),
)
_ForSearch: Any = _options(*_OPTIONS)
_ForRank: Any = _options(*_RANK_OPTIONS)
_ForSimilar: Any = _options(*_SIMILAR_OPTIONS)


class Logged(Body):
    query: str = Field(description="Only ever text: no character in it is an operator.")
    user_id: Searcher | None = Field(None, description="Keeps a person in one variant of an experiment.")
    session_id: Searcher | None = Field(
        None, description="Ties a failed search to the next one, and fills in the context `recent`."
    )
    log: bool | Literal["later"] = Field(
        True,
        description="With false, it is not logged and takes no part in an experiment. With `later`, it is "
        "logged only once an event brings back its `receipt`.",
    )

    _check_context = field_validator("context", check_fields=False)(_loggable)


class SearchBody(_ForSearch, Logged):
    def is_light(self) -> bool:
        """Whether it asks for so little that other requests may as well wait for it."""
        is_shallow = self.offset + self.k <= _LIGHT_HITS and not self.explain
        return is_shallow and len(self.model_dump_json(exclude_unset=True)) <= _LIGHT_CHARACTERS

    def request(self) -> Request:
        return Request(self.query, **{name: getattr(self, name) for name in _OPTIONS})


class RankBody(_ForRank, Logged):
    hits: list[Any] = Field(description='Best first: ids, or objects such as {"id": "p3", "score": 7.1}.')
    k: StrictInt | None = Field(None, description="How many hits are shown, and so logged; by default all.")

    def request(self) -> Request:
        options = {name: getattr(self, name) for name in _RANK_OPTIONS}
        return Request(self.query, MOST_HITS if self.k is None else self.k, **options)


class SimilarBody(_ForSimilar):
    id: Id = Field(description="The document to find others like.")

    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in _SIMILAR_OPTIONS})


class HitBody(BaseModel):
    id: str
    score: float
    fields: dict[str, Any]
    explanation: dict[str, Any] | None = None
    highlights: dict[str, list[dict[str, Any]]] | None = None


class Results(BaseModel):
    search_id: str
    hits: list[HitBody]
    partial: bool
    notices: list[str]
    corrected: str | None = None
    total: int | None = None
    facets: dict[str, dict[str, Any]] = Field(default_factory=dict)
    plan: list[str] | None = None
    receipt: str | None = None


class Event(BaseModel):
    """A click, a cart or a purchase. Other keys are ignored: the log knows the position and the time."""

    search_id: Id = Field(description="What POST /search or /rank returned.")
    doc_id: Id | None = Field(
        description="The id of one of that search's hits. With null, a receipt logs the search alone."
    )
    receipt: str | None = Field(None, description='What a search with `"log": "later"` returned.')
    kind: EventKind = Field("click", description="A cart or a purchase counts as a click too.")
    type: EventKind = Field("click", description="Another name for `kind`.")

    @model_validator(mode="before")
    @classmethod
    def _has_one_kind(cls, given: Any) -> Any:
        if isinstance(given, dict):
            if given.get("doc_id", "") is None and given.get("receipt") is None:
                raise InputError("`doc_id` is null, and there is no `receipt`.")
            kinds = {name: str(given[name]) for name in _NAMES_FOR_KIND if name in given}
            for name, kind in kinds.items():
                if kind not in EVENT_COLUMNS:
                    raise InputError(f"`{name}` is {kind[:40]!r}. Use click, cart or purchase.")
            if len(set(kinds.values())) > 1:
                raise InputError(
                    f"{' and '.join(f'`{name}`' for name in kinds)} disagree. Send `kind` alone."
                )
            given = given | {"kind": next(iter(kinds.values()), "click")}
            if given.get("clicked", True) != 1:
                raise InputError("`clicked` is not true. Send clicks only: what was shown is logged already.")
        return given


Events = Annotated[
    list[Event],
    Field(max_length=MOST_EVENTS),
    BeforeValidator(lambda given: [given] if isinstance(given, dict) else given),
]
