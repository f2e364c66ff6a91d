"""A stored document, as the console lists it."""

from collections.abc import Mapping
from typing import Any

from rankloom.search.models import Models
from rankloom.tables.cells import split_list
from rankloom.tables.schema import VALUED, Field


def shown_fields(fields: Mapping[str, Any], models: Models) -> list[dict[str, Any]]:
    """All but the title. `name` is the user's for a column and `field` ours, and `choices` can filter it."""
    by_column = {column: field for field in models.schema.fields for column in field.columns}
    shown = []
    for name, value in fields.items():
        if (ours := models.settings.our_name(name)) != models.schema.title:
            field = by_column.get(ours)
            kind, choices = (field.kind, _choices(value, field)) if field else (None, [])
            shown.append({"name": name, "field": ours, "kind": kind, "value": value, "choices": choices})
    return shown


def _choices(value: Any, field: Field) -> list[Any]:
    if field.kind not in VALUED:
        return []
    if isinstance(value, str) and field.kind in ("list", "path"):
        value = [item.strip() for item in split_list(value, field.separator)]
    # As text, since a browser rounds a long integer.
    items = value if isinstance(value, list) else [value]
    return [
        item if isinstance(item, bool) else str(item) for item in items if isinstance(item, str | int | float)
    ]
