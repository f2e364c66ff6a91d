"""Which further columns of a label table describe the searcher, and so will be known at search time."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CALLER_HITS, CALLER_LIST
from rankloom.labels.searches import WHERE, filters_of
from rankloom.labels.visits import RECENT_IDS
from rankloom.tables import Table, canonical
from rankloom.tables.cells import split_list
from rankloom.tables.schema import Field, Kind, infer_fields
from rankloom.tables.table import MAX_DEGREES, first_true

_OWN = {"query", "doc_id", "grade", "clicked", "position", "search_id", "session_id", "timestamp"}
_OWN |= {"carted", "purchased", RECENT_IDS, CALLER_LIST, CALLER_HITS}
_ID = re.compile(r"(.*_)?(id|qid|uid|uuid)|(user|session|query|search|client|visitor)id|index|unnamed.*")
_OUTCOME = re.compile(
    r"(^|_)(dwell|purchas|bought|order|conver|revenue|cart|click|impression|ctr|like[sd]?$|rating|score|rank"
    r"|label|relevan|grade|duration|count$|weight$|judg|annotat|rater|split$|fold$|comment|note|position)"
)
_SERVING = re.compile(r"(ab_)?(variant|experiment|team|bucket)|sources?|retrieved_by|explored|fit")
_USABLE: tuple[Kind, ...] = ("category", "list", "number", "location", "vector")
_CONSTANT_ENOUGH = 0.99
_RAREST_IN_A_LOG = 0.01  # the share of searches that must give a column
_LARGEST_NUMBER = 1e15  # Sums of squares must fit in a float32.
_ESCAPED_SURROGATE = r"(?i)\\u(0000)?d[89a-f]"


def choose_context(
    table: Table, kinds: Mapping[str, Kind], chosen: Sequence[str] | None
) -> tuple[list[Field], dict[str, str]]:
    """The context fields, and why each other column is ignored. `chosen` overrides the choice."""
    further = sorted(set(table.columns) - _OWN)
    if WHERE in further and (filters_of(table).count() or not table.text(WHERE).count()):
        further.remove(WHERE)
    if chosen is not None:
        chosen = [canonical(name) for name in chosen]
        if unknown := [name for name in chosen if name not in further]:
            raise InputError(
                f"[labels] context names `{unknown[0]}`, which is no further column of {table.name}."
            )
        ignored = {name: "not listed under [labels] context" for name in further if name not in chosen}
        fields = infer_fields(table, chosen, kinds)
        return [field if field.kind in _USABLE else _as_category(field) for field in fields], ignored

    ignored = {name: cause for name in further if (cause := _why_name_is_not_context(name))}
    if "clicked" in table.columns:  # Any client can make up a context key.
        searches = table.row_hashes([name for name in ("query", "search_id") if name in table.columns])
        fewest = _RAREST_IN_A_LOG * searches.n_unique()
        rare = [
            name
            for name in further
            if name not in ignored and searches.filter(table.text(name).is_not_null()).n_unique() < fewest
        ]
        ignored |= dict.fromkeys(rare, "it is almost always empty")
    context = []
    for field in infer_fields(table, [name for name in further if name not in ignored], kinds):
        if table.row_hashes(field.columns).n_unique() == 1:
            ignored |= dict.fromkeys(field.columns, "it is the same in every row")
        elif field.kind not in _USABLE:
            ignored[field.name] = "free text" if field.kind == "text" else "a date or a link"
        elif cause := _why_not_context(table, field):
            ignored[field.name] = cause
        else:
            context.append(field)
    return context, ignored


def may_have_context(columns: Sequence[str], chosen: Sequence[str] | None) -> bool:
    return bool(chosen) or any(name not in _OWN and not _why_name_is_not_context(name) for name in columns)


def without_unusable_context(table: Table, context: Sequence[Field]) -> Table:
    """Cells that their field cannot hold become empty. A log's context is whatever its clients sent."""
    for field in context:
        for at, name in enumerate(field.columns):
            if name not in table.columns:
                continue
            is_unusable = _unusable_cells(
                table, field, name, MAX_DEGREES[at] if field.kind == "location" else _LARGEST_NUMBER
            )
            if (row := first_true(is_unusable)) is not None:
                notice(
                    f"{table.place(row)}: `{name}` holds {table.text(name)[row][:60]!r}, which is no usable "
                    f"{field.kind}. {is_unusable.sum():,} such search(es) are learned from without it."
                )
                kept = pl.Series(np.arange(len(table))).set(pl.Series(is_unusable), None)
                table = table.with_column(name, table.frame[name].gather(kept))
    return table


def _unusable_cells(table: Table, field: Field, name: str, largest: float) -> np.ndarray:
    if field.kind in ("number", "location"):
        values, stray = table.lenient_numbers(name)
        return stray | (np.abs(values) > largest)
    if field.kind == "category":
        return np.zeros(len(table), bool)
    is_unusable = np.zeros(len(table), bool)
    if table.frame[name].dtype == pl.String:  # An escape in a list's text can spell half of a character.
        text = table.text(name)
        for row in text.str.contains(_ESCAPED_SURROGATE).arg_true():
            is_unusable[row] = re.search("[\ud800-\udfff]", "".join(split_list(text[row]))) is not None
    if field.kind == "vector":
        is_unusable[~is_unusable] = table.filter(~is_unusable).lenient_vectors(name, field.dimension)[1]
    return is_unusable


def _why_name_is_not_context(name: str) -> str | None:
    if _SERVING.fullmatch(name):
        return "how results were served"
    return "an outcome" if _OUTCOME.search(name) else "an id" if _ID.fullmatch(name) else None


def _as_category(field: Field) -> Field:
    return field.model_copy(update={"kind": "category"})


def _why_not_context(table: Table, field: Field) -> str | None:
    search = next((name for name in ("search_id", "query_id", "qid") if name in table.columns), None)
    names = ["query", "doc_id", *([search] if search else [])]
    value = table.row_hashes(field.columns).alias("value")
    rows = pl.DataFrame([*map(table.text, names), value])

    def constant_within(*keys: str) -> bool | None:
        """None where no group has two rows to compare."""
        groups = rows.group_by(keys).agg(size=pl.len(), same=pl.col("value").n_unique() == 1)
        same = groups.filter(pl.col("size") > 1)["same"]
        allowed = max((1 - _CONSTANT_ENOUGH) * len(same), len(same) >= 10)  # One bad cell is no pattern.
        return (~same).sum() <= allowed if len(same) else None

    by_search = constant_within("query", search) if search else constant_within("query")
    if by_search:
        return None
    if search and by_search is False:
        return "it varies within a search"
    # Without a search id, a value may vary within one query just because several searchers asked it.
    if constant_within("doc_id") and constant_within("doc_id", "query") is not True:
        return "it describes the document"
    one_row_each = rows.n_unique(["query", "value"]) > 0.75 * len(rows)
    if (
        by_search is False
        and one_row_each
        and "grade" in table.columns
        and field.kind in ("number", "category")
    ):
        return "it varies within a search"
    return None
