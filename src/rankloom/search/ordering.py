"""Sorting, grouping and counting a view that holds exactly the matches."""

from collections.abc import Sequence

import numpy as np

from rankloom._errors import InputError
from rankloom.index.columns import SortKey
from rankloom.search.models import Models
from rankloom.search.named_fields import named_field
from rankloom.stores.protocol import Snapshot
from rankloom.tables import Table
from rankloom.tables.schema import WORDED, Field
from rankloom.written_values import ID, require_written

MAX_SORT_KEYS = 5
_SINGLE = "text", "category", "code", "number", "date", "boolean"  # kinds with one value to a document


def read_group(name: str | None, models: Models) -> Field | None:
    """None asks for the default, which is a shop's products. The id groups nothing."""
    if name is None:
        product = models.schema.by_name.get(models.settings.catalogue.product or "")
        return product if product and product.kind in _SINGLE else None
    hint = "A group needs one value for each document."
    field = named_field(name, models, "group", lambda each: each.kind in _SINGLE, hint)
    if field is ID:
        return None
    if field.kind in WORDED:
        require_written(models.analyzer, f"Grouping by `{field.name}`")
    return field


def count(view: Snapshot, group: Field | None) -> int:
    return len(view) if group is None else view.group_count(group)


def group_keys(view: Snapshot, group: Field | None, docs: np.ndarray) -> np.ndarray:
    """(docs,) uint64, equal within a group."""
    return docs.astype(np.uint64) if group is None else view.group_keys(group, docs)


def read_sort(names: Sequence[str], models: Models, context: Table | None) -> list[SortKey]:
    if len(names) > MAX_SORT_KEYS:
        raise InputError(f"`sort` has {len(names):,} keys; the limit is {MAX_SORT_KEYS}.")
    keys = []
    for name in names:
        field, descending = _sorted_field(name, models), name.startswith("-")
        if field.kind == "location":
            keys.append(SortKey(field, descending, origin=_origin(field, context)))
        elif field.numeric or field.kind not in WORDED:
            keys.append(SortKey(field, descending))
        # Sizes such as 8, 10 and XL go by number, and then the words go by their text.
        if field.kind in WORDED and field.kind in _SINGLE:
            require_written(models.analyzer, f"Sorting by `{field.name}`")
            keys.append(SortKey(field, descending, by_text=True))
    return keys


def sort_context(names: Sequence[str], models: Models) -> set[str]:
    """The keys of the context that this sort may read."""
    fields = [_sorted_field(name, models) for name in names]
    return {key for each in fields if each.kind == "location" for pair in _origin_keys(each) for key in pair}


def ordered(
    view: Snapshot, keys: Sequence[SortKey], group: Field | None, k: int, preferred: np.ndarray
) -> np.ndarray:
    """The first `k` docs by `keys`, with only the first of each group.

    Ties go by the order of `preferred`, which are docs of the view, and then oldest first. A doc that is not
    preferred can only lose places to those that are, so the view need not know of them.
    """
    docs = np.concatenate([preferred.astype(np.int64), view.leading(keys, group, k)])
    if keys and len(docs):
        values = zip(keys, view.sort_values(keys, docs), strict=True)
        docs = docs[np.lexsort([-each if key.descending else each for key, each in values][::-1])]  # NaN last
    _, firsts = np.unique(group_keys(view, group, docs), return_index=True)
    return docs[np.sort(firsts)[:k]]


def _sorted_field(name: str, models: Models) -> Field:
    return named_field(
        name.removeprefix("-"),
        models,
        "sort",
        lambda each: each.numeric or each.kind in (*_SINGLE, "location"),
        "Sorting needs one value for each document, or a list of numbers.",
    )


def _origin_keys(field: Field) -> list[tuple[str, ...]]:
    return [field.columns, ("lat", "lon"), ("lat", "lng"), ("latitude", "longitude")]


def _origin(field: Field, context: Table | None) -> tuple[float, float]:
    for pair in _origin_keys(field):
        if context is not None and set(pair) <= set(context.columns):
            latitude, longitude = context.locations(*pair)[0].tolist()
            if not np.isnan(latitude):
                return latitude, longitude
    raise InputError(
        f"Sorting by `{field.name}` needs the searcher's place. "
        'Give it in the context, as {"lat": 53.8, "lon": -1.5}.'
    )
