"""What each column is, and how its cells are read."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import polars as pl
from pydantic import BaseModel, ConfigDict

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.tables import cells
from rankloom.tables.conventions import Conventions
from rankloom.tables.headers import canonical
from rankloom.tables.kinds import (
    OPTIONS_NAME,
    Column,
    Kind,
    catalogue_kind,
    general_kind,
    item_separator,
    level_separator,
    list_kind,
)
from rankloom.tables.table import Table, first_true

POOL = "other attributes"  # the pooled fields as one. No column's name has a space.
WORDED: tuple[Kind, ...] = "text", "list", "category", "code", "path"
VALUED: tuple[Kind, ...] = "list", "category", "code", "path", "boolean"  # filtered by whole values

_TITLE_NAMES = ["title", "name", "product_name", "product_title", "headline", "标题", "名称", "商品名称"]
_LATITUDE = re.compile(r"(?P<prefix>.*[_.])?(lat|latitude|纬度)")
_LONGITUDES = ["lon", "lng", "long", "longitude", "经度"]
_RARE_SHARE = 0.2
_FEWEST_TO_POOL = 20


class Field(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: Kind
    columns: tuple[str, ...]  # latitude and longitude for a location; otherwise the name alone
    dimension: int = 0  # of a vector
    format: int = 1  # From 2, markup is stripped, and a text is split even in a batch that has real lists.
    separator: str = "|"  # between the items of a list, or the paths of a cell
    levels: str = ""  # between the levels of a path
    numeric: bool = False  # Its values or items are numbers too, which `range` takes.
    pooled: bool = False  # It is one of many rare fields, which share their arrays.
    private: bool = False  # Filters take it, but no search reads its words.


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True)

    fields: tuple[Field, ...]
    title: str  # the short text that names a record

    def names(self, *kinds: Kind) -> list[str]:
        """Of the fields that have arrays of their own."""
        return [field.name for field in self.fields if field.kind in kinds and not field.pooled]

    def searched(self) -> list[str]:
        """The fields whose words are searched. `records.texts_of` gives the text of each."""
        return list(self._searched)

    @cached_property
    def _searched(self) -> list[str]:
        return self.names(*WORDED) + [POOL] * bool(self.pooled)

    @cached_property
    def pooled(self) -> list[Field]:
        return [field for field in self.fields if field.pooled]

    @cached_property
    def columns(self) -> frozenset[str]:
        """Those of every field, and `id`."""
        return frozenset({"id", *(column for field in self.fields for column in field.columns)})

    @cached_property
    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}


def infer_schema(table: Table, kinds: Mapping[str, Kind], title: str | None = None) -> Schema:
    """The schema of a catalogue. `kinds` and `title` are the user's overrides."""
    columns = [name for name in table.columns if name != "id"]
    title = title and canonical(title)
    if title and title not in columns:
        raise InputError(f"The title is set to `{title}`, but {table.name} has only: {', '.join(columns)}.")
    named = (name for name in _TITLE_NAMES if name in columns and table.text(name).count())
    title = title or next((name for name in named if kinds.get(name, "text") == "text"), None)
    kinds = {**kinds, **({title: "text"} if title else {})}
    fields = [infer_field(table, group, kinds, notice) for group in column_groups(columns, kinds)]
    if title is None:
        worded = [field.name for field in fields if field.kind == "text"]
        worded = worded or [field.name for field in fields if field.kind in WORDED]
        if not worded:
            raise InputError(f"{table.name} has no text to search. Add a column such as `title`.")
        title = max(worded, key=lambda name: _title_score(table.text(name)))
        fields = [
            infer_field(table, (title,), {title: "text"}) if field.name == title else field
            for field in fields
        ]
    return Schema(fields=tuple(_with_pool(table, fields, title)), title=title)


def infer_fields(table: Table, columns: Iterable[str], kinds: Mapping[str, Kind]) -> list[Field]:
    """The fields of a searcher's context, which has none of the kinds that are a catalogue's own."""

    def single(column: Column) -> Field:
        kind = kinds.get(column.name) or general_kind(column)
        for doubt in column.doubts:
            notice(doubt)
        return _field(column, "category" if kind in ("code", "boolean", "path") else kind)

    groups = column_groups(columns, kinds)
    return [
        single(Column(table, *each)) if len(each) == 1 else infer_field(table, each, kinds) for each in groups
    ]


def column_groups(columns: Iterable[str], kinds: Mapping[str, Kind]) -> list[tuple[str, ...]]:
    """The columns of each field: first the single ones, then each pair of a latitude and a longitude."""
    remaining = list(columns)
    pairs = []
    for latitude in list(remaining):
        if (match := _LATITUDE.fullmatch(latitude)) and latitude not in kinds:
            prefix = match["prefix"] or ""
            if longitude := next((prefix + end for end in _LONGITUDES if prefix + end in remaining), None):
                remaining = [name for name in remaining if name not in (latitude, longitude)]
                pairs.append((latitude, longitude))
    return [*((name,) for name in remaining), *pairs]


def infer_field(
    table: Table,
    group: tuple[str, ...],
    kinds: Mapping[str, Kind],
    on_doubt: Callable[[str], None] = lambda doubt: None,
) -> Field:
    if len(group) == 1:
        field = _catalogue_field(column := Column(table, group[0]), kinds.get(group[0]))
        for doubt in column.doubts:
            on_doubt(doubt)
        return field
    name = re.sub(r"[_.]?[^_.]*$", "", group[0], count=1) or "location"
    return Field(name=f"{name}_point" if name in table.columns else name, kind="location", columns=group)


def check_values(table: Table, fields: Iterable[Field], allow_strays: bool = False) -> None:
    """Refuses the first cell that its field cannot hold. A stray is a word among numbers or dates."""
    present = set(table.columns)
    for field in fields:
        for axis, name in enumerate(field.columns):
            if name not in present or (field.pooled and _needs_no_check(table, field)):
                continue
            if field.kind == "number" and allow_strays:
                table.refuse_huge_numbers(name, table.parsed_numbers(name)[0])
            elif field.kind == "number":
                table.numbers(name)
            elif field.kind == "date":
                (table.lenient_dates if allow_strays else table.dates)(name)
            elif field.kind == "location":
                table.degrees(name, axis)
            elif field.kind == "vector":
                table.vectors(name, field.dimension)
            elif field.kind == "boolean":
                words = cells.without_placeholders(table.text(name)).str.to_lowercase()
                if (row := first_true(~words.is_in(list(cells.FLAGS)).fill_null(True))) is not None:
                    notice(
                        f"{table.place(row)}: `{name}` holds {table.excerpt(name, row)}, which counts as "
                        "neither true nor false. A filter finds it as it is written."
                    )


def _needs_no_check(table: Table, field: Field) -> bool:
    """A quick look at the values alone, since a check reads every row."""
    values = table.filled(field.name)[1]
    if field.kind == "boolean":
        return all(str(value).lower() in cells.FLAGS for value in values)
    return (
        table.has_plain_numbers(field.name)
        and field.kind == "number"
        and all(abs(float(value)) < 1e15 for value in values)
    )


def conventions_of(table: Table, schema: Schema) -> Conventions:
    fields = [each for each in schema.fields if not (each.pooled and table.has_plain_numbers(each.name))]
    numeric = [name for each in fields if each.kind in ("number", "location") for name in each.columns]
    dates = [each.name for each in fields if each.kind == "date"]
    return Conventions(
        {name: mark for name in numeric if (mark := table.decimal_mark(name))},
        {name: order for name in dates if (order := table.is_day_first(name)) is not None},
    )


def kept_kinds(schema: Schema, table: Table) -> dict[str, Kind]:
    """The kinds that a refit keeps: all but those that format 1 chose for want of a better one."""

    def is_outdated(field: Field) -> bool:
        column = Column(table, field.name)
        if field.kind == "vector":  # A program may search it, so its values alone are not reason enough.
            return column.is_named(OPTIONS_NAME) and bool(column.sample) and list_kind(column) == "list"
        fresh = catalogue_kind(column)
        return fresh not in (None, field.kind) and field.name != schema.title

    present = set(table.columns)
    fields = [
        each for each in schema.fields if each.kind not in ("location", "stored") and each.name in present
    ]
    return {each.name: each.kind for each in fields if each.format > 1 or not is_outdated(each)}


def _field(column: Column, kind: Kind) -> Field:
    table, name = column.table, column.name
    if kind == "location":
        raise InputError(f"A location takes two columns. Name them `{name}_lat` and `{name}_lon`.")
    dimension = table.vectors(name).shape[1] if kind == "vector" else 0
    return Field(name=name, kind=kind, columns=(name,), dimension=dimension)


def _catalogue_field(column: Column, kind: Kind | None) -> Field:
    kind = kind or catalogue_kind(column) or general_kind(column)
    levels = (
        (level_separator(column) or (">" if column.share(">") or not column.share("/") else "/"))
        if kind == "path"
        else ""
    )
    separator = None
    if kind in ("list", "path"):
        separator = column.table.separators.get(column.name) or item_separator(column, levels)
    numeric = kind in ("list", "code", "category") and column.holds_numbers(separator)
    return _field(column, kind).model_copy(
        update={"format": 2, "separator": separator or "|", "levels": levels, "numeric": numeric}
    )


def _with_pool(table: Table, fields: list[Field], title: str) -> list[Field]:
    rare = {
        field.name
        for field in fields
        if field.kind not in ("location", "vector", "stored")
        and field.name != title
        and table.frame[field.name].count() <= _RARE_SHARE * len(table)
    }
    if len(rare) < _FEWEST_TO_POOL:
        return fields
    return [each.model_copy(update={"pooled": True}) if each.name in rare else each for each in fields]


def _title_score(text: pl.Series) -> tuple[bool, bool, float]:
    """Prefer a column that is filled and distinct, then the shortest."""
    filled = text.drop_nulls()
    length = float(filled.str.len_bytes().to_numpy().mean())
    return len(filled) > 0.5 * len(text), filled.n_unique() > 0.5 * len(text), -length
