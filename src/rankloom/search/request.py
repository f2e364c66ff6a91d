"""What a caller asks of a search. The command's flags and the route's keys are made from these options.

`rankloom --help` reads this module, so it imports no numerical library.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from rankloom._errors import InputError
from rankloom.query.syntax import MAX_K
from rankloom.query.where import Where

MAX_QUERY_CHARACTERS = 10_000
_WHOLE = int, Integral  # The first is far quicker to check.

Stage = Literal["keyword", "embedding", "ranked", "unfiltered"]
Matching = Literal["close", "broad"]


class Option(NamedTuple):
    help: str
    metavar: str | None = None  # what the command's help calls its value
    read: Callable[[Any], Any] | None = None  # checks a Python caller's value, and returns its JSON form
    over_http: bool = True


def option(default: Any, *described: Any, **named: Any) -> Any:
    return dataclasses.field(default=default, metadata={"option": Option(*described, **named)})


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InputError(f"The query must be a string, not {type(text).__name__}.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query has {len(text):,} characters; the limit is {MAX_QUERY_CHARACTERS:,}.")


def expression_text(source: object) -> str:
    if not isinstance(source, str | Where):
        kind = type(source).__name__
        raise InputError(
            f'An expression is text such as "(term brand:acme)" or a rankloom.Where, not {kind}.'
        )
    return str(source)


def context_values(context: object) -> dict[str, Any]:
    if not isinstance(context, Mapping):
        raise InputError('The context must be a dict, such as {"country": "GB"}.')
    return dict(context)


def _names(option: str) -> Callable[[Any], list[str]]:
    def read(given: Any) -> list[str]:
        names = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
        )
        if not all(isinstance(name, str) for name in names):
            raise InputError(f'`{option}` must be a list of names, such as ["title", "price"].')
        return names

    return read


def _filters(filters: object) -> dict[str, Any]:
    if not isinstance(filters, Mapping):
        raise InputError('`filters` must be a dict, such as {"brand": ["acme"], "price": {"lt": 80}}.')
    return dict(filters)


def _group(name: object) -> str:
    if not isinstance(name, str):
        raise InputError('`group` must be the name of one field, such as "model".')
    return name


def _one_of(option: str, choices: Any) -> Callable[[Any], Any]:
    def read(given: object) -> object:
        if given not in get_args(choices):
            raise InputError(f"There is no {option} {given!r}. Choose from {', '.join(get_args(choices))}.")
        return given

    return read


@dataclasses.dataclass(frozen=True)
class Request:
    """Checked when it is made. For a batch of queries, the options hold for each and `text` is unused."""

    text: str = ""
    k: int = option(10, "How many hits.", "N")
    where: str | None = option(None, "A filter, such as (term brand:acme).", "EXPR", expression_text)
    context: Mapping[str, Any] | None = option(
        None, "About the searcher, such as their country.", "KEY=VALUE", context_values
    )
    offset: int = option(0, "Skip this many hits, for a later page.", "N")
    fields: list[str] | None = option(None, "Return only these fields.", "A,B", _names("fields"))
    explain: bool = option(False, "Say why each hit is there.")
    filters: dict[str, Any] | None = option(
        None, 'Fields and their wanted values, as {"brand": ["acme"], "price": {"lt": 80}}.', "JSON", _filters
    )
    facets: list[str] | None = option(
        None, "Count these fields' values among the matches.", "A,B", _names("facets")
    )
    sort: list[str] | None = option(None, "Order by these fields; -price descends.", "A,B", _names("sort"))
    group: str | None = option(None, "One hit for each value of this field.", "FIELD", _group)
    highlight: list[str] | None = option(
        None, "Mark the query's words in these fields.", "A,B", _names("highlight")
    )
    matching: Matching | None = option(
        None,
        "Close matching has a total. It is the default with filters, facets, sort or group.",
        None,
        _one_of("matching", Matching),
    )
    prefix: bool = option(False, "The last word is still being typed: complete it.")
    stage: Stage = option(
        "ranked",
        "What keywords or the embedding find alone, or the final ranking.",
        None,
        _one_of("stage", Stage),
        False,
    )

    def __post_init__(self) -> None:
        if not isinstance(self.k, _WHOLE) or not 1 <= self.k <= MAX_K:
            raise InputError(f"k is {self.k!r}. It must be a whole number from 1 to {MAX_K:,}.")
        if not isinstance(self.offset, _WHOLE) or not 0 <= self.offset <= MAX_K - self.k:
            raise InputError(
                f"The offset is {self.offset!r}. It must be a whole number from 0 to {MAX_K:,} minus k."
            )
        check_text(self.text)
        for name, default, read in _READERS:
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, read(value))
        if (self.facets or self.sort) and not self.is_close:
            raise InputError("Facets and sorting need a set of matches that has an edge. Use close matching.")
        if not self.is_ranked and self.is_close:
            raise InputError(f"The stage {self.stage!r} has no edge. Use it with broad matching.")

    @property
    def end(self) -> int:
        """How many hits are ranked: those on the page, and those that the offset skips."""
        return self.offset + self.k

    @property
    def is_close(self) -> bool:
        if self.matching is not None:
            return self.matching == "close"
        return not (self.filters is self.facets is self.sort is self.group is None)

    @property
    def is_ranked(self) -> bool:
        """False where it asks for what one source finds alone."""
        return self.stage in ("ranked", "unfiltered")


OPTIONS: dict[dataclasses.Field[Any], Option] = {
    field: field.metadata["option"] for field in dataclasses.fields(Request) if field.metadata
}
_READERS = [(field.name, field.default, each.read) for field, each in OPTIONS.items() if each.read]
DEFAULTS = Request()


def read_id(doc_id: object) -> str:
    """An id as a table's reader spells it."""
    if not isinstance(doc_id, str | float | Integral):
        raise InputError(f"An id must be a string or a number, not {type(doc_id).__name__}.")
    return str(doc_id).removesuffix(".0") if isinstance(doc_id, float) else str(doc_id).strip()
