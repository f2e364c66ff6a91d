"""Synonyms and rules as they are written, and the checks of their shape."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from math import inf
from typing import Any, NamedTuple, TypeVar

from rankloom._errors import InputError
from rankloom.search.request import read_id

ACTIONS = "pin", "hide", "boost", "bury"
MOST_RULES, MOST_SYNONYMS = 100_000, 200_000
_MOST_PHRASES, _MOST_IDS, _LONGEST_TEXT = 1_000, 100_000, 1_000

T = TypeVar("T")


class Rule(NamedTuple):
    name: str
    queries: list[str] | None  # None for all
    actions: dict[str, str | list[str]]  # an expression, or ids
    start: float  # seconds since 1970
    end: float  # the first moment at which it no longer holds


class Written(NamedTuple):
    synonyms: list[tuple[list[str], list[str]]]  # the phrases that may be typed, and those that they find
    rules: list[Rule]


def read_written(given: object) -> Written:
    if not isinstance(given, dict):
        raise InputError('The rules must be an object, such as {"synonyms": [["couch", "sofa"]]}.')
    _check_keys(given, ("synonyms", "rules"))
    return Written(
        _each(given, "synonym", MOST_SYNONYMS, lambda _, entry: _synonym(entry)),
        _each(given, "rule", MOST_RULES, _rule),
    )


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def _each(given: dict[str, Any], kind: str, most: int, read: Callable[[int, object], T]) -> list[T]:
    if not isinstance(entries := given.get(f"{kind}s", []), list):
        raise InputError(f"`{kind}s` must be a list.")
    if len(entries) > most:
        raise InputError(f"There are {len(entries):,} {kind}s; the limit is {most:,}.")
    done: list[T] = []
    try:
        for number, entry in enumerate(entries, 1):
            done.append(read(number, entry))
    except InputError as error:
        raise InputError(f"In {kind} {len(done) + 1}: {error}") from None
    return done


def _synonym(entry: object) -> tuple[list[str], list[str]]:
    if isinstance(entry, list) and len(entry) > 1:
        return (phrases := _texts(entry, "A synonym")), phrases
    if isinstance(entry, dict) and set(entry) == {"from", "to"}:
        return _texts(entry["from"], "`from`"), _texts(entry["to"], "`to`")
    raise InputError('Write ["couch", "sofa"] for both ways, or {"from": "tv", "to": ["monitor"]} for one.')


def _rule(number: int, entry: object) -> Rule:
    if not isinstance(entry, dict):
        raise InputError('A rule is an object, such as {"query": "shoes", "pin": ["p7"]}.')
    _check_keys(entry, ("name", "query", *ACTIONS, "start", "end"))
    given = {key: value for key, value in entry.items() if value is not None}
    if not (actions := {key: _documents(given[key], key) for key in ACTIONS if key in given}):
        raise InputError(f"It does nothing. Give one of {', '.join(ACTIONS)}.")
    start = _moment(given["start"], "start", 0) if "start" in given else -inf
    end = _moment(given["end"], "end", 1) if "end" in given else inf
    if end <= start:
        raise InputError("Its `end` is before its `start`.")
    name = f"rule {number}" + (f" ({_texts([given['name']], '`name`')[0]})" if "name" in given else "")
    return Rule(name, _texts(given["query"], "`query`") if "query" in given else None, actions, start, end)


def _check_keys(given: dict[str, Any], known: tuple[str, ...]) -> None:
    if unknown := [key for key in given if key not in known]:
        raise InputError(f"There is no key {unknown[0][:60]!r}. The keys: {', '.join(known)}.")


def _texts(given: object, what: str) -> list[str]:
    texts: list[Any] = given if isinstance(given, list) else [given]
    if not texts or not all(isinstance(each, str) for each in texts):
        raise InputError(f"{what} must be text, or a list of texts.")
    if len(texts) > _MOST_PHRASES or max(map(len, texts)) > _LONGEST_TEXT:
        raise InputError(
            f"{what} is past the limit: {_MOST_PHRASES:,} texts of {_LONGEST_TEXT:,} characters."
        )
    return texts


def _documents(given: object, action: str) -> str | list[str]:
    if isinstance(given, str) and given.lstrip().startswith("("):
        return given
    ids = given if isinstance(given, list) else [given]
    if len(ids) > _MOST_IDS:
        raise InputError(f"`{action}` has {len(ids):,} ids; the limit is {_MOST_IDS:,}.")
    # Text that stands alone and has a space or a colon is likelier a mistyped expression than an id.
    is_doubtful = isinstance(given, str) and not {" ", ":"}.isdisjoint(given)
    if is_doubtful or not all(type(each) in (str, int) for each in ids):
        raise InputError(f'`{action}` takes a list of ids, or an expression such as "(term stock:none)".')
    return list(map(read_id, ids))


def _moment(given: object, key: str, days_later: int) -> float:
    """A date without a time is its whole day, in UTC."""
    if isinstance(given, str):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(given)
            with suppress(ValueError, OverflowError):
                date.fromisoformat(given)
                moment += timedelta(days_later)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise InputError(f"`{key}` must be a date such as 2024-11-29, or 2024-11-29T08:00:00+01:00.")
