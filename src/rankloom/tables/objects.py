"""Records of JSON and dicts, as columns."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from rankloom._errors import InputError
from rankloom.tables.columns import scattered_column
from rankloom.tables.headers import HeaderRules, canonical
from rankloom.tables.table import Table


def json_records(text: IO[str], name: str) -> tuple[Iterator[tuple[int, Any]], str]:
    """The numbered records of JSON Lines or of a JSON array, and their unit: "line" or "item"."""

    def parse(content: str, line: int) -> Any:
        try:
            return json.loads(content)
        except json.JSONDecodeError as error:
            if "\0" in content[:4]:  # UTF-16 without a byte-order mark
                raise UnicodeError from None
            cause, line = error.msg, line + error.lineno - 1
        except (RecursionError, ValueError):
            cause = "nested too deeply, or a number is too long"
        raise InputError(f"{name}, line {line}: not JSON ({cause}). Put one object on each line.")

    # Files that were joined end to end have a byte-order mark each.
    lines = ((at, line.removeprefix("\ufeff").rstrip()) for at, line in enumerate(text, 1) if line.strip())
    first = list(islice(lines, 1))
    if first and first[0][1].lstrip().startswith("["):
        return enumerate(parse(f"{first[0][1]}\n{text.read()}", first[0][0]), 1), "item"
    return ((number, parse(line, number)) for number, line in chain(first, lines)), "line"


def object_tables(
    numbered: Iterator[tuple[int, Any]], unit: str, rules: HeaderRules, rows: int
) -> Iterator[Table]:
    yield _table_of(islice(numbered, rows), unit, rules)
    for first in numbered:
        yield _table_of(chain([first], islice(numbered, rows - 1)), unit, rules)


def _table_of(numbered: Iterable[tuple[int, Any]], unit: str, rules: HeaderRules) -> Table:
    columns: dict[str, dict[int, Any]] = {}  # each one's values by row
    spellings: dict[str, str] = {}
    keys: dict[str, str] = {}
    lines: list[int] = []
    for number, record in numbered:
        if not isinstance(record, Mapping):
            raise InputError(f'{rules.name}, {unit} {number}: expected an object such as {{"id": ...}}.')
        for name, value in _flatten(record):
            if name not in keys:
                keys[name] = canonical(name)
                spellings.setdefault(keys[name], name)
                rules.check_width(len(spellings))
            column = columns.setdefault(keys[name], {})
            if len(lines) in column:
                raise InputError(f"{rules.name}, {unit} {number}: `{name}` appears twice. Rename one.")
            column[len(lines)] = value
        lines.append(number)
    pairs = [(spellings[key], scattered_column(values, len(lines))) for key, values in columns.items()]
    return rules.table(pairs, np.array(lines, np.int64), unit)


def _flatten(record: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """One level of nesting becomes columns: {"geo": {"lat": 1}} is `geo.lat`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", item) for inner, item in value.items())
        else:
            yield str(name), value
