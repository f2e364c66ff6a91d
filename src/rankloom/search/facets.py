"""The values that the matches have in a field, and how many have each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rankloom._errors import InputError
from rankloom.search.filters import is_plain, listed_values
from rankloom.search.models import Models
from rankloom.search.named_fields import named_field
from rankloom.stores.protocol import Snapshot
from rankloom.tables.cells import FLAGS
from rankloom.tables.schema import VALUED, WORDED, Field
from rankloom.tables.values import value_asked
from rankloom.written_values import ID, as_listed, require_written, value_key

MAX_FACETS = 100
MAX_FACET_VALUES = 100  # in one facet, besides those chosen
_RANGED = "number", "date"
_BOOLEANS = {"false": False, "true": True}
_HINT = 'To count the whole values of a text, set its kind to "category" under [fields], and fit again.'


def read_facets(names: Sequence[str], models: Models) -> list[Field]:
    """A field for each name, in their order."""
    if len(names) > MAX_FACETS:
        raise InputError(f"`facets` has {len(names):,} fields; the limit is {MAX_FACETS}.")
    fields = [named_field(name, models, "facets", _is_countable, _HINT) for name in names]
    for field in fields:
        if field.kind in WORDED:
            require_written(models.analyzer, f"A facet on `{field.name}`")
    return fields


def facet(view: Snapshot, field: Field, group: Field | None, chosen: Any) -> dict[str, Any]:
    """`view` lacks the field's own filter, and `chosen` is that filter as the request gave it, or None."""
    found: dict[str, Any] = {}
    if field.kind in VALUED:
        found |= _values(view, field, group, chosen)
    if field.kind in _RANGED or (field.kind == "list" and field.numeric):
        extent = view.extent(field)
        low, high = map(_iso_text if field.kind == "date" else float, extent) if extent else (None, None)
        found |= {"min": low, "max": high}
    return found


def _is_countable(field: Field) -> bool:
    return field is not ID and field.kind in (*VALUED, *_RANGED)


def _values(view: Snapshot, field: Field, group: Field | None, chosen: Any) -> dict[str, Any]:
    texts = (
        [] if chosen is None else [_spelt(each, field) for each in listed_values(chosen) if is_plain(each)]
    )
    asked = {value_key(text): text for text in texts}
    commonest, held = view.value_counts(field, group, MAX_FACET_VALUES + 1, list(asked))
    counts = dict(commonest[:MAX_FACET_VALUES])
    others = [(key, *held.get(key, (text, 0))) for key, text in asked.items()]
    for _, text, count in sorted(others, key=lambda each: (-each[2], each[0])):
        counts.setdefault(text, count)
    pairs: Any = counts.items()
    if field.kind == "boolean":
        pairs = [(_BOOLEANS.get(text, text), count) for text, count in pairs]
    values = [{"value": value, "count": count} for value, count in pairs]
    return {"values": values, "more": len(commonest) > MAX_FACET_VALUES}


def _spelt(value: Any, field: Field) -> str:
    """A chosen value, as a document would hold it."""
    text = (str(value).removesuffix(".0") if isinstance(value, float) else str(value)).strip()
    if field.kind == "boolean" and (flag := FLAGS.get(text.lower())) is not None:
        return "true" if flag else "false"
    return as_listed(value_asked(text, field), field)


def _iso_text(seconds: float) -> str:
    moment = str(np.datetime64(round(seconds * 1e6), "us"))
    return f"{moment.removesuffix('.000000')}Z".removesuffix("T00:00:00Z")
