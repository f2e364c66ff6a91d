"""One committed state of a folder, and reading its documents."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from rankloom._storage import damaged
from rankloom.index.indexer import Document, Indexer
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.stores.folder.database import DATABASE, Connection, FileId
from rankloom.stores.folder.manifest import Manifest
from rankloom.stores.rules import StoredRules

M = TypeVar("M", bound=Indexer)


@dataclass(frozen=True)
class FolderCommit(Generic[M]):
    """One committed state, loaded. It stays usable after later commits have removed its files."""

    token: str
    manifest: Manifest
    snapshot: SegmentSnapshot
    models: M
    rules: StoredRules
    challenger: "FolderCommit[M] | None" = None  # variant b of the manifest's experiment
    database: FileId | None = None  # tells a restored backup from the engine that it replaced


@dataclass(frozen=True)
class FolderReader(Generic[M]):
    """A commit, and the documents as they were at that commit."""

    commit: FolderCommit[M]
    connection: Connection
    folder: Path

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        """The stored fields of each of `ids`, which must all be in the snapshot."""
        # Unlike `IN`, a join builds no index of the ids.
        listed = f"(VALUES {'(?),' * len(ids)} (NULL))"
        statement = f"SELECT id, fields FROM {listed} CROSS JOIN documents ON id = column1"
        stored = dict(self.connection.execute(statement, ids))
        try:
            return json.loads(f"[{','.join([stored[each] for each in ids])}]")
        except (KeyError, TypeError, ValueError):
            raise damaged(self.folder / DATABASE, "a document is missing or unreadable") from None

    def documents(self, after_generation: int = 0) -> Iterator[Document]:
        """The documents that were added or replaced after that generation, oldest first."""
        # A written row goes to the end, so the recent ones are found without reading the rest.
        earlier = "SELECT rowid FROM documents WHERE generation <= ? ORDER BY rowid DESC LIMIT 1"
        last = after_generation and self.connection.execute(earlier, [after_generation]).fetchone()
        statement = "SELECT id, fields FROM documents WHERE rowid > ? ORDER BY rowid"
        for doc_id, fields in self.connection.execute(statement, last or [0]):
            try:
                yield doc_id, json.loads(fields)
            except (TypeError, ValueError):
                raise damaged(self.folder / DATABASE, "a document is unreadable") from None
