"""What a store provides. Code above this package never asks whether it has a folder or a cluster."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index.columns import SortKey, ValueCounts
from rankloom.index.indexer import Indexer
from rankloom.index.lexicon import Lexicon
from rankloom.index.revisions import Revise
from rankloom.index.vectors import Found
from rankloom.query.expressions import Expression, Or
from rankloom.records import Records
from rankloom.stores.journal import Journal
from rankloom.stores.rules import StoredRules
from rankloom.tables import Table
from rankloom.tables.schema import Field

M = TypeVar("M", bound=Indexer, covariant=True)  # an engine's models


class Snapshot(Protocol):
    """One unchanging view of the documents. A "doc" is an int64 that names a document within it.

    Every method takes a batch of queries, with one `Ragged` row for each.
    """

    def __len__(self) -> int: ...

    def tolerating(self, faults: list[str]) -> "Snapshot":
        """A view that goes on without a part of the documents that fails, and says so in `faults`."""

    def narrowed(self, expression: Expression, vectors: Mapping[str, np.ndarray]) -> "Snapshot":
        """A view that finds, locates and counts only the matching documents, but keeps all's statistics.

        `vectors` holds the query, (1, d), for each embedding that an `nn` clause names.
        """

    def within(self, expression: Expression) -> "Snapshot":
        """This snapshot as if all other documents were deleted, their words and statistics included.

        It is slow the first time that it is given this very object, which has no `nn`.
        """

    def holding_most(
        self, words: Ragged, weights: np.ndarray, phrases: Mapping[int, np.ndarray]
    ) -> tuple["Snapshot", int]:
        """A view of the documents with the highest sum of these whole `weights`, and that sum.

        A document has a word's weight if it holds any term of its row. With a sum of 0 the view is empty.
        `phrases` lists the docs of terms that no postings hold.
        """

    def adjusted(self, added: np.ndarray, removed: np.ndarray) -> "Snapshot":
        """This view with some live docs more, and some fewer."""

    @property
    def lexicon(self) -> Lexicon | None:
        """The words of all live documents. None in format 1."""

    def frequencies(self, terms: np.ndarray, field: str | None = None) -> np.ndarray:
        """How many live documents hold each term, anywhere or in one field."""

    def idf(self, terms: np.ndarray, fields: Sequence[str]) -> np.ndarray:
        """(1 + fields, terms): over all fields as one, and then within each."""

    def average_length(self, field: str) -> float: ...

    def keyword(self, terms: Ragged, weights: np.ndarray, k: int) -> Found:
        """The best docs by BM25, and their scores. `weights` replaces each term's idf; 0 leaves it out."""

    def nearest(self, embedding: str, vectors: np.ndarray, k: int) -> Found:
        """The best docs by cosine, and their cosines."""

    def describe(self, embedding: str, k: int) -> str:
        """How `nearest` would go about it."""

    def locate(self, keys: np.ndarray) -> np.ndarray:
        """The doc with each of these `Records.keys`, or -1."""

    def locate_leading(self, keys: Ragged, weights: np.ndarray, k: int) -> np.ndarray:
        """As `locate`, but once a row's `k` heaviest docs are found, the others may be -1 too."""

    def contains(self, docs: np.ndarray) -> np.ndarray:
        """(docs,) bool: which of these live docs are in this view."""

    def keys(self, docs: np.ndarray) -> np.ndarray: ...

    def records(self, docs: np.ndarray) -> tuple[Records, np.ndarray]:
        """Records that include `docs`, and the row of each doc in them."""

    def docs(self, limit: int | None = None) -> np.ndarray:
        """Oldest first."""

    def ids(self, docs: np.ndarray) -> list[str]: ...

    def group_count(self, group: Field) -> int:
        """Documents with one value of `group` are a group, and so is each that has none."""

    def group_keys(self, group: Field, docs: np.ndarray) -> np.ndarray:
        """(docs,) uint64, equal within a group."""

    def leading(self, keys: Sequence[SortKey], group: Field | None, k: int) -> np.ndarray:
        """Oldest first, some docs that include the first of each of the first `k` groups.

        The order is by `keys`, with missing values last, and then by age.
        """

    def sort_values(self, keys: Sequence[SortKey], docs: np.ndarray) -> list[np.ndarray]:
        """For each key, (docs,) numbers that put these docs in its ascending order; NaN where missing."""

    def extent(self, field: Field) -> tuple[float, float] | None:
        """Its lowest and highest number, if any document has one."""

    def value_counts(
        self, field: Field, group: Field | None, limit: int, chosen: Sequence[str]
    ) -> ValueCounts:
        """How many groups have each of the `limit` commonest values, and each `value_key` in `chosen`."""


class Commit(Protocol[M]):
    """One committed state: documents, and the models that indexed them."""

    @property
    def token(self) -> str:
        """Differs from every other commit's."""

    @property
    def rules(self) -> StoredRules: ...

    @property
    def snapshot(self) -> Snapshot: ...

    @property
    def models(self) -> M: ...


class Reader(Protocol[M]):
    @property
    def commit(self) -> Commit[M]: ...

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        """The stored fields of each of `ids`, which must all be in the commit's snapshot."""


class Store(Protocol[M]):
    """Any number of threads and processes may read and write. Each call sees every earlier commit."""

    @property
    def journal(self) -> Journal: ...

    def latest(self) -> Commit[M]: ...

    def reading(self) -> AbstractContextManager[Reader[M]]: ...

    def add(self, table: Table) -> M:
        """All or none, each in place of any with its id. Returns the models that indexed them."""

    def update(self, ids: Sequence[str], revise: Revise) -> M:
        """All or none: stores what `revise` makes of these documents, with no other write in between."""

    def delete(self, ids: Sequence[str]) -> int:
        """Returns how many of them there were."""

    def set_rules(self, rules: StoredRules, expected: str | None = None) -> None:
        """In place of those with the `expected` tag, or of any."""

    def close(self) -> None: ...


def without_models(folder: Path) -> Any:
    """In place of loading a store's models, for work that never reads them."""


def view_of(snapshot: Snapshot, docs: np.ndarray) -> Snapshot:
    """A view of just these live docs."""
    return snapshot.narrowed(Or(()), {}).adjusted(docs, docs[:0])
