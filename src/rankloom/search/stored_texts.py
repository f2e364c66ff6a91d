"""A field of some stored documents, as a reader sees it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rankloom.settings import Settings
from rankloom.tables.markup import plain_text
from rankloom.tables.schema import Field


def stored_texts(documents: Sequence[Mapping[str, Any]], field: Field, settings: Settings) -> list[str]:
    """Empty where a document lacks the field. Each has it under the name that it was added with."""
    is_field: dict[str, bool] = {}  # by a document's name for it
    texts = [""] * len(documents)
    for at, document in enumerate(documents):
        for name in document:
            if name not in is_field:
                is_field[name] = settings.our_name(name) == field.name
            if is_field[name]:
                texts[at] = _text(document[name], field)
                break
    return texts


def _text(value: Any, field: Field) -> str:
    if isinstance(value, str):
        return value.removeprefix("'") if field.kind == "code" else plain_text(value)
    if isinstance(value, list):
        return ", ".join(filter(None, (_text(item, field) for item in value)))
    return "" if value is None else plain_text(json.dumps(value, ensure_ascii=False))
