"""A flag for each option of a search's `Request`, by the option's type."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer

from rankloom._errors import InputError
from rankloom.search.request import OPTIONS, Request

Command = TypeVar("Command", bound=Callable[..., None])


def _names(flag: str, typed: str) -> list[str]:
    return [name for name in typed.split(",") if name.strip()]


def _pairs(flag: str, typed: list[str]) -> dict[str, str]:
    if malformed := [pair for pair in typed if "=" not in pair]:
        raise InputError(f"{flag} {malformed[0]} is not KEY=VALUE, such as country=GB.")
    return {key: value for key, _, value in (pair.partition("=") for pair in typed)}


def _json(flag: str, typed: str) -> Any:
    try:
        return json.loads(typed)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"""{flag} is not JSON ({error}). Write it like '{{"brand": ["acme"]}}'."""
        ) from None


# For an option of the first type: the flag's own type, how it is read, and what its help adds.
_TYPED_AS: dict[Any, tuple[Any, Callable[[str, Any], Any], str]] = {
    list[str] | None: (str | None, _names, ""),
    dict[str, Any] | None: (str | None, _json, ""),
    Mapping[str, Any] | None: (list[str] | None, _pairs, " Repeatable."),
}


def flag_for(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def with_request_flags(command: Command) -> Command:
    """The command's `**flags` become the flags. They follow its arguments, and precede its own options."""
    flags = []
    for field, option in OPTIONS.items():
        kind, _, more = _TYPED_AS.get(field.type, (field.type, None, ""))
        flag = typer.Option(flag_for(field.name), metavar=option.metavar, help=option.help + more)
        keyword = inspect.Parameter.KEYWORD_ONLY
        flags.append(
            inspect.Parameter(field.name, keyword, default=field.default, annotation=Annotated[kind, flag])
        )
    own = list(inspect.signature(command).parameters.values())[:-1]
    vars(command)["__signature__"] = inspect.Signature(sorted(flags + own, key=lambda each: each.kind))
    return command


def request_of(text: str, flags: dict[str, Any]) -> Request:
    for field in OPTIONS:
        if field.type in _TYPED_AS and flags[field.name] is not None:
            flags[field.name] = _TYPED_AS[field.type][1](flag_for(field.name), flags[field.name])
    return Request(text, **flags)
