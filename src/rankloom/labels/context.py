"""Which further columns of a label table describe the searcher, and so will be known at search time."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from rankloom._errors import InputError
from rankloom.tables import Table, canonical
from rankloom.tables.schema import Field, Kind, infer_fields

_OWN = {"query", "doc_id", "grade", "clicked", "position", "search_id", "session_id", "timestamp"}
_ID = re.compile(r"(.*_)?(id|qid|uid|uuid)|(user|session|query|search|client|visitor)id|index|unnamed.*")
_OUTCOME = re.compile(
    r"(^|_)(dwell|purchas|bought|order|conver|revenue|cart|click|impression|ctr|like[sd]?$|rating|score|rank"
    r"|label|relevan|grade|duration|count$|weight$|judg|annotat|rater|split$|fold$|comment|note|position)"
)
_SERVING = re.compile(r"(ab_)?(variant|experiment|team|bucket)|sources?|retrieved_by|explored|fit")
_USABLE: tuple[Kind, ...] = ("category", "list", "number", "location", "vector")
_CONSTANT_ENOUGH = 0.99
UNIFORM = "it is the same in every row"


def choose_context(
    table: Table, kinds: Mapping[str, Kind], chosen: Sequence[str] | None
) -> tuple[list[Field], dict[str, str]]:
    """The context fields, and why each other column is ignored. `chosen` overrides the choice."""
    further = [name for name in table.columns if name not in _OWN]
    if chosen is not None:
        chosen = [canonical(name) for name in chosen]
        if unknown := [name for name in chosen if name not in further]:
            raise InputError(
                f"[labels] context names `{unknown[0]}`, which is no further column of {table.name}."
            )
        ignored = {name: "not listed under [labels] context" for name in further if name not in chosen}
        fields = infer_fields(table, chosen, kinds)
        return [field if field.kind in _USABLE else _as_category(field) for field in fields], ignored

    ignored = {name: "an id" for name in further if _ID.fullmatch(name)}
    ignored |= {name: "an outcome" for name in further if _OUTCOME.search(name)}
    ignored |= {name: "how results were served" for name in further if _SERVING.fullmatch(name)}
    context = []
    for field in infer_fields(table, [name for name in further if name not in ignored], kinds):
        if table.row_hashes(field.columns).n_unique() == 1:
            ignored |= dict.fromkeys(field.columns, UNIFORM)
        elif field.kind not in _USABLE:
            ignored[field.name] = "free text" if field.kind == "text" else "a date or a link"
        elif cause := _why_not_context(table, field):
            ignored[field.name] = cause
        else:
            context.append(field)
    return context, ignored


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
    # Nothing marks where a search begins: one query may come from several searchers.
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
