"""From a table of documents to a segment that an engine's models can search."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.index.vectors import FEWEST_TO_APPROXIMATE, build_vector_index
from rankloom.query.expressions import parse
from rankloom.records import Records, analyze_documents, texts_of
from rankloom.settings import Settings
from rankloom.settings.index import IndexSettings
from rankloom.tables import Table
from rankloom.tables.schema import Schema
from rankloom.tables.stored import read_stored
from rankloom.text import Analyzer
from rankloom.text.analyzer import SeenWords, library_versions
from rankloom.text.format1 import Format1Analyzer
from rankloom.towers.encoder import Ensemble
from rankloom.towers.inputs import Side
from rankloom.towers.pretrained import PretrainedEncoder

MAIN = "main"
PRETRAINED = "pretrained"
CASCADE = "cascade"  # re-scores what MAIN retrieves, and has no index of its own

# An id, and the fields under the user's names. One of those may be `id` too.
Document = tuple[str, dict[str, Any]]

_FEWEST_IN_A_SIDE_INDEX = 10_000  # Below this, a segment is soon merged again, and a scan of it is quick.


@dataclass(frozen=True)
class Tuning:
    """What it takes to build and tune one embedding's index, whenever a segment needs one."""

    queries: np.ndarray  # (q, d) a sample
    distances: np.ndarray  # from held-out queries to their nearest relevant document
    settings: IndexSettings

    @property
    def radius(self) -> float:
        if self.settings.radius is not None:
            return self.settings.radius
        return (
            float(np.quantile(self.distances, self.settings.radius_coverage)) if len(self.distances) else 0.0
        )

    def to_tree(self) -> dict[str, Any]:
        return {"queries": self.queries, "distances": self.distances, "settings": self.settings.model_dump()}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Tuning":
        return cls(tree["queries"], tree["distances"], IndexSettings(**tree["settings"]))


def document_texts(table: Table, schema: Schema) -> list[str]:
    """Each document as a sentence encoder reads it: the title first, since a long text is cut off."""
    names = [schema.title, *(name for name in schema.searched() if name != schema.title)]
    columns = [texts_of(table, schema, name, ", ") for name in names]
    return [". ".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


@dataclass(frozen=True, kw_only=True, eq=False)
class Indexer(ABC):
    """The part of an engine's models that a store needs, to turn documents into segments."""

    schema: Schema
    settings: Settings  # with what was inferred or tuned filled in
    pretrained: PretrainedEncoder | None = None
    towers: dict[str, Ensemble] = field(default_factory=dict)
    tuning: dict[str, Tuning] = field(default_factory=dict)  # of each embedding and vector field
    # The versions of those that analysed the documents. Format 1 has none, and an analysis of its own.
    libraries: dict[str, str] = field(default_factory=library_versions)

    @cached_property
    def analyzer(self) -> Analyzer:
        return (Analyzer if self.libraries else Format1Analyzer)(self.settings.text.language or "english")

    @cached_property
    def embeddings(self) -> list[str]:
        """The names of those that retrieve. The first is the default."""
        return [name for name in self.towers if name != CASCADE] + ([PRETRAINED] if self.pretrained else [])

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all of the models to a new folder."""

    def embed(self, records: Records, side: Side) -> dict[str, np.ndarray]:
        return {name: towers.encode(records, side) for name, towers in self.towers.items()}

    def segment_of(self, table: Table, ids: list[str]) -> Segment:
        """The documents as a fit would have analysed and embedded them, without vector indexes."""
        records = analyze_documents(table, self.schema, self.analyzer, seen := SeenWords())
        if self.pretrained is not None:
            vectors = self.pretrained.encode(document_texts(table, self.schema), "document")
            records = records.with_embeddings({PRETRAINED: vectors})
        records = records.with_embeddings(self.embed(records, "document"))
        return Segment.build(ids, records, self.schema.title, self.analyzer.entries(seen))

    def searchable_vectors(self, records: Records, name: str) -> np.ndarray:
        """What `(nn name …)` searches: one of our embeddings, or else one of the user's vector fields."""
        return records.embeddings[name] if name in self.embeddings else unit_rows(records.vectors[name])

    def selected_rows(self, segment: Segment) -> np.ndarray | None:
        """Index selection: a mask of the rows that belong in the vector indexes, or None for all."""
        if (source := self.settings.index.embed_where) is None:
            return None
        try:
            expression = parse(source, self.schema, self.analyzer, None)
        except InputError as error:
            raise InputError(f"[index] embed_where cannot be used. {error}") from None
        return SegmentSnapshot(segment).narrowed(expression, {}).mask()

    def with_vector_indexes(self, segment: Segment, catalogue: int) -> Segment:
        """Add each index that `segment` lacks. `catalogue` counts the documents of all segments."""
        selected, indexes = self.selected_rows(segment), dict(segment.indexes)
        is_main = 2 * len(segment) > catalogue
        for name, tuning in self.tuning.items():
            if name not in indexes:
                settings = tuning.settings.for_catalogue(catalogue)
                exact = settings.but(kind="exact", factory=None)
                if len(segment) < (FEWEST_TO_APPROXIMATE if is_main else _FEWEST_IN_A_SIDE_INDEX):
                    settings = exact
                elif not is_main:
                    settings = settings.but(clusters=None, nprobe=None)
                vectors = self.searchable_vectors(segment.records, name)
                try:
                    index = build_vector_index(vectors, tuning.queries, settings, 0, selected=selected)
                except InputError as error:
                    # A factory string that suited the catalogue must not block a write.
                    notice(f"{len(segment):,} vectors of `{name}` are searched exactly. {error}")
                    index = build_vector_index(vectors, tuning.queries, exact, 0, selected=selected)
                indexes[name] = index
        return replace(segment, indexes=indexes)

    def stored_table(self, documents: Iterable[Document]) -> Table:
        """Stored documents as a table. A value that these models cannot use counts as missing."""
        settings = self.settings
        table = read_stored(
            documents,
            self.schema,
            settings.columns.get("id", "id"),
            settings.our_name,
            lambda rows: settings.read(rows, ["id"], "the engine's documents"),
        )
        lists = [each for each in self.schema.fields if each.kind in ("list", "path") and each.format > 1]
        return replace(table, separators={each.name: each.separator for each in lists})
