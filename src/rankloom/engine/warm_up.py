"""Running each kernel before any user needs it, so that nobody waits for a compiler."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.query.where import Where
from rankloom.search.answer import answer
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.stores.folder.commit import FolderReader
from rankloom.stores.protocol import Reader, Snapshot
from rankloom.stores.rules import StoredRules
from rankloom.tables.documents import document_ids


def warm_up(reader: Reader[Models]) -> None:
    """Run the kernels that a search of this commit can need."""
    snapshot, models = reader.commit.snapshot, reader.commit.models
    schema, ids = models.schema, snapshot.ids(snapshot.docs(1))
    text = " ".join(str(value)[:100] for each in reader.fields(ids) for value in each.values())[:1000]
    clauses = [Where.term("id", ids), Where.term(schema.title, text)]
    clauses += [Where.range(name, gte=0) for name in schema.names("number")[:1]]
    clauses += [Where.range(name, gte="2000-01-01") for name in schema.names("date")[:1]]
    clauses += [Where.near(name, lat=0, lon=0, km=1) for name in schema.names("location")[:1]]
    clauses += [Where.nn(name) for name in models.embeddings]
    answer(reader, Request(text, explain=True))
    answer(reader, Request(text, where=f"(or {' '.join(map(str, clauses))})"))


def warm_up_pages(reader: Reader[Models]) -> None:
    """Run those of a results page too. A server needs them, but a fit would only be slower for them."""
    schema, ids = reader.commit.models.schema, reader.commit.snapshot.ids(reader.commit.snapshot.docs(1))
    title = " ".join(str(each.get(schema.title, "")) for each in reader.fields(ids))[:100]
    names = [name for kind in ("category", "list", "number") for name in schema.names(kind)[:1]]
    options: list[dict[str, Any]] = [{"facets": names, "highlight": [schema.title], "prefix": True}]
    options += [{"sort": names}, *({"group": name} for name in names[:1])]
    for text, each in product((f"{title} wordsthatnobodyknows {title[:-1]}", ""), options):
        with suppress(InputError):  # Format 1 lacks some of them.
            answer(reader, Request(text, **each))


def warm_up_for(reader: FolderReader[Models], segment: Segment, models: Models) -> None:
    """Run the kernels that searches and writes would need if `segment` and `models` were live.

    Nothing is written. The kernels stay loaded in this process, and cached on disk for the others.
    """
    doc_id, sample = next(reader.documents(), ("1", {models.schema.title: "sample"}))
    table = models.stored_table([(doc_id, sample), (f"{doc_id} again", sample)])
    added = models.segment_of(table, document_ids(table))
    thinned = models.with_vector_indexes(added, len(segment)).without(added.locate(added.records.keys[:1]))
    Segment.merge([added, thinned])
    for segments in ([segment], [segment, thinned]):
        warm_up(unsaved := _Unsaved(SegmentSnapshot(*segments), models, sample, reader.commit.rules))
    warm_up_pages(unsaved)
    # Deep pages have kernels of their own.
    answer(unsaved, Request("sample", offset=models.settings.ranker.candidates))


class _Unsaved(NamedTuple):
    """A reader of segments that no commit holds. One document's fields stand in for all."""

    snapshot: Snapshot
    models: Models
    sample: dict[str, Any]
    rules: StoredRules
    token: str = ""

    @property
    def commit(self) -> "_Unsaved":
        return self

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        return [self.sample for _ in ids]
