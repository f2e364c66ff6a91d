"""A table of changes to some fields of documents, and what it makes of those documents."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from rankloom._text_files import JSON_SUFFIXES, opened_text, suffix_of
from rankloom.catalogue.export import Export
from rankloom.catalogue.hidden import HIDDEN, with_hidden
from rankloom.catalogue.notation import in_plain_notation, with_known_headers
from rankloom.catalogue.platforms import PLATFORMS
from rankloom.index.indexer import Indexer
from rankloom.index.revisions import Fields, revisions_of
from rankloom.settings import Settings
from rankloom.tables import Table, TableSource
from rankloom.tables.documents import document_ids, stored_fields
from rankloom.tables.objects import json_records
from rankloom.tables.schema import check_values


@dataclass(frozen=True)
class Changes:
    table: Table
    ids: list[str]
    removed: list[set[str]]  # of each row: the names that it sets to nothing, as it spells them

    @classmethod
    def read(
        cls, docs: TableSource, settings: Settings, known: Collection[str], encoding: str | None = None
    ) -> "Changes":
        """For an engine with the `known` columns. A row is one document, whatever the platform."""
        if is_objects := isinstance(docs, Iterable) and not _is_table(docs):
            docs = list(docs)
        table = settings.read(docs, ["id"], "the changes", encoding)
        if platform := PLATFORMS.get(settings.catalogue.platform or ""):
            table = in_plain_notation(with_known_headers(Export(table, platform), known)).table
        if is_objects:
            removed = list(map(_emptied, docs))
        elif isinstance(docs, str | os.PathLike) and suffix_of(Path(docs)) in JSON_SUFFIXES:
            with opened_text(Path(docs), encoding or settings.tables.encoding, newline="") as text:
                removed = [_emptied(each) for _, each in json_records(text, table.name)[0]]
        else:
            removed = [set()] * len(table)
        return cls(table, document_ids(table), removed)

    def applied(self, models: Indexer, held: Sequence[Fields | None]) -> list[Fields]:
        """Each row's document as it is to be stored. A field keeps the spelling that its document has."""
        if unknown := [row for row, fields in enumerate(held) if fields is None]:
            raise self.table.error(
                unknown[0],
                f"there is no document with the id {self.ids[unknown[0]][:80]!r} ({len(unknown):,} unknown "
                "in all). Correct the id, or add the document.",
            )
        check_values(self.table, models.schema.fields)
        our_name, documents = cache(models.settings.our_name), []
        for old, given, removed in zip(held, self._given(models), self.removed, strict=True):
            fields = dict(old or {})
            spellings = {our_name(key): key for key in fields}
            for name in map(our_name, removed):
                columns = models.schema.by_name[name].columns if name in models.schema.by_name else [name]
                for column, key in spellings.items():
                    if column in columns or column.startswith(f"{name}."):
                        fields.pop(key, None)
            documents.append(fields | {spellings.get(our_name(key), key): given[key] for key in given})
        return self._with_hidden(models, held, documents)

    def _given(self, models: Indexer) -> list[Fields]:
        """The filled cells of each row, as `add` would store them."""
        rows = [json.loads(each) for each in stored_fields(self.table, models.schema)]
        for name in set(self.table.columns).intersection(models.schema.names("list", "vector")):
            if self.table.frame[name].dtype == pl.String:  # An empty cell is stored as an empty list.
                for row in self.table.text(name).is_null().arg_true():
                    rows[row].pop(self.table.spellings[name], None)
        return rows

    def _with_hidden(
        self, models: Indexer, before: Sequence[Fields | None], after: list[Fields]
    ) -> list[Fields]:
        """`hidden` follows the platform's own columns, in each document where one of those changes."""
        if (platform := PLATFORMS.get(models.settings.catalogue.platform or "")) is None:
            return after
        hiding = set(Export(self.table, platform).columns(platform.hiding))
        our_name = cache(models.settings.our_name)
        revisions = [
            each
            for each in revisions_of(self.ids, before, after)
            if HIDDEN not in each.changed and not hiding.isdisjoint(map(our_name, each.changed))
        ]
        if revisions:
            table = models.stored_table((each.id, each.fields | {HIDDEN: False}) for each in revisions)
            flags = with_hidden(Export(table, platform)).table.flags(HIDDEN)
            for each, is_hidden in zip(revisions, flags.tolist(), strict=True):
                each.fields[HIDDEN] = is_hidden
        return after


def _is_table(docs: TableSource) -> bool:
    return isinstance(docs, str | Mapping | pl.DataFrame | pl.LazyFrame) or hasattr(docs, "notna")


def _emptied(changes: Mapping[Any, Any]) -> set[str]:
    """The names whose value is None or blank, flattened as a table's reader does it."""
    flat: dict[str, Any] = {}
    for name, value in changes.items():
        is_nested = isinstance(value, dict)
        flat |= {f"{name}.{key}": item for key, item in value.items()} if is_nested else {str(name): value}
    return {
        name
        for name, value in flat.items()
        if value is None or (isinstance(value, str) and not value.strip())
    }
