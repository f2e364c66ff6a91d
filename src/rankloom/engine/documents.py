"""Adding, updating and fetching documents, in any store."""

from collections.abc import Mapping
from typing import Any

from rankloom._console import notice
from rankloom.catalogue import read_documents
from rankloom.engine.changes import Changes
from rankloom.index.indexer import Indexer
from rankloom.search.models import Models
from rankloom.stores.protocol import Store
from rankloom.tables import Table, TableSource
from rankloom.text import hash_texts


def add_documents(store: Store[Models], docs: TableSource, encoding: str | None = None) -> int:
    if isinstance(docs, list | tuple) and not docs:
        return 0
    models = store.latest().models
    table = read_documents(_listed(docs), models.settings, models.schema.columns, encoding)
    _notice_new_fields(table, store.add(table))
    return len(table)


def update_documents(store: Store[Models], docs: TableSource, encoding: str | None = None) -> int:
    if isinstance(docs, list | tuple) and not docs:
        return 0
    models = store.latest().models
    changes = Changes.read(_listed(docs), models.settings, models.schema.columns, encoding)
    _notice_new_fields(changes.table, store.update(changes.ids, changes.applied))
    return len(changes.ids)


def _listed(docs: TableSource) -> TableSource:
    """A dict may be one document, and not a dict of columns."""
    is_one = isinstance(docs, Mapping) and any(isinstance(each, str | int | float) for each in docs.values())
    return [docs] if is_one else docs


def _notice_new_fields(table: Table, models: Indexer) -> None:
    unknown = (name for name in table.columns if name not in models.schema.columns)
    if new := [table.spellings[name] for name in unknown if table.text(name).count()]:
        notice(f"new fields are stored, but not searched until a refit: {', '.join(new[:20])}.")


def get_document(store: Store[Models], doc_id: str) -> dict[str, Any] | None:
    with store.reading() as reader:
        is_held = reader.commit.snapshot.locate(hash_texts([doc_id]))[0] >= 0
        return reader.fields([doc_id])[0] if is_held else None
