"""Changing an engine's synonyms and rules."""

import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from rankloom._errors import InputError
from rankloom._text_files import opened_text
from rankloom.query.where import Where
from rankloom.search.models import Models
from rankloom.search.rules.compiled import Rules
from rankloom.search.rules.written import naming, read_written
from rankloom.stores.protocol import Store
from rankloom.stores.rules import RulesChanged, StoredRules

MOST_BYTES = 16 << 20
_SOLR_PIECE = re.compile(r"\\(.)|(=>|[,\uff0c])|(.)")


def set_rules(store: Store[Models], given: object, expected: str | None = None) -> StoredRules:
    """All are checked before any changes."""
    try:
        text = json.dumps(given, ensure_ascii=False, allow_nan=False, default=_as_json)
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The rules must be plain JSON: {error}.") from None
    if size > MOST_BYTES:
        raise InputError(f"The rules take {size:,} bytes; the limit is {MOST_BYTES >> 20} MB.")
    Rules(read_written(json.loads(text)), store.latest().models).check()
    store.set_rules(rules := StoredRules(text, time.time()), expected)
    return rules


def set_rules_from(store: Store[Models], path: str | os.PathLike[str], encoding: str | None = None) -> None:
    """JSON replaces all. Solr's format replaces the synonyms, and keeps the rules."""
    with opened_text(Path(path), encoding) as file:
        text = file.read(MOST_BYTES + 1)
    with naming(os.fspath(path)):
        if len(text) > MOST_BYTES:
            raise InputError(f"It is past the limit of {MOST_BYTES >> 20} MB.")
        if Path(path).suffix.lower() == ".json" or text.lstrip().startswith(("{", "[")):
            try:
                set_rules(store, json.loads(text))
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(f"It is not valid JSON: {error}.") from None
            return
        synonyms = [each for line in enumerate(text.splitlines(), 1) if (each := _solr_synonym(*line))]
        while True:
            with suppress(RulesChanged):
                known = store.latest().rules
                set_rules(store, json.loads(known.text) | {"synonyms": synonyms}, known.tag)
                return


def _solr_synonym(number: int, line: str) -> list[str] | dict[str, list[str]]:
    """`a, b` is both ways and `a => b, c` one way. A backslash escapes, and # starts a line of comment."""
    sides = [[""]]
    for escaped, mark, plain in _SOLR_PIECE.findall("" if line.lstrip().startswith("#") else line):
        if mark == "=>":
            sides.append([""])
        elif mark:
            sides[-1].append("")
        else:
            sides[-1][-1] += escaped + plain
    first, *rest = ([each.strip() for each in side if each.strip()] for side in sides)
    if not rest and len(first) != 1:
        return first
    if len(rest) != 1 or not (first and rest[0]):
        raise InputError(f"Line {number} is no synonym. Write `couch, sofa`, or for one way `tv => monitor`.")
    return {"from": first, "to": rest[0]}


def _as_json(value: object) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date | Where):
        return value.isoformat() if isinstance(value, date) else str(value)
    raise TypeError(f"it holds a {type(value).__name__}")
