"""An immutable set of documents with its postings and vector indexes, and which of them are deleted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import small_kernel
from rankloom._storage import load_tree, save_tree
from rankloom.index.columns import Ordinals
from rankloom.index.postings import Postings, find_hashes, sorted_distinct, span_sizes
from rankloom.index.subset import Subset, mask_of
from rankloom.index.vectors import VectorIndex, indexes_from_tree, indexes_to_tree
from rankloom.index.vocabulary import Vocabulary, WordCounts
from rankloom.records import Records
from rankloom.text import hash_text, hash_texts
from rankloom.text.analyzer import Entry
from rankloom.text.hashing import combine, salted
from rankloom.text.names import INDEXED
from rankloom.text.ngrams import search_terms

_TITLE_WEIGHT = 2
_NARROWINGS_KEPT = 4
_SAVED_DELETIONS = "live", "terms", "offsets", "total_length", "field_lengths"

Counted = Literal["text", "fields", "word_counts"]  # the parts of a segment that count terms


@cache
def _salt(name: str) -> np.uint64:
    return np.uint64(hash_text(name))


def field_terms(name: str, terms: np.ndarray) -> np.ndarray:
    """Words as `Segment.fields` holds them for one field."""
    return salted(terms, _salt(name))


@cache
def _salts(names: tuple[str, ...]) -> np.ndarray:
    return hash_texts(names)


@small_kernel
def _frequencies_by_field(
    text: np.ndarray,
    text_offsets: np.ndarray,
    fields: np.ndarray,
    field_offsets: np.ndarray,
    salts: np.ndarray,
    terms: np.ndarray,
) -> np.ndarray:
    """The terms and offsets of two postings, salts (f,) and terms (t,) uint64 -> (1 + f, t)."""
    salted = np.empty(len(salts) * len(terms), np.uint64)
    for at in range(len(salted)):
        salted[at] = combine(salts[at // len(terms)], terms[at % len(terms)])
    anywhere, within = span_sizes(text, text_offsets, terms), span_sizes(fields, field_offsets, salted)
    counts = np.empty((1 + len(salts), len(terms)), np.int64)
    for at in range(len(terms)):
        counts[0, at] = anywhere[at]
        for place in range(len(salts)):
            counts[1 + place, at] = within[place * len(terms) + at]
    return counts


def field_values(name: str, values: np.ndarray) -> np.ndarray:
    """Whole categories or list items as `Segment.fields` holds them."""
    return salted(values, _salt(name) + np.uint64(1))


def text_bags(records: Records, title: str) -> Ragged:
    """Each document's terms as `Segment.text` counts them, with repeats."""
    weighted = zip(*_weighted_terms(records, _search_terms(records), title), strict=True)
    return Ragged.side_by_side([rows for rows, weight in weighted for _ in range(weight)])


def field_bags(records: Records, terms: Mapping[str, Ragged] | None = None) -> list[Ragged]:
    """What `Segment.fields` holds of each document: each field's words, and its whole values."""
    words = terms or _search_terms(records)
    return [rows.holding(field_terms(name, rows.values)) for name, rows in words.items()] + [
        rows.holding(field_values(name, rows.values)) for name, rows in records.values.items()
    ]


def _search_terms(records: Records) -> dict[str, Ragged]:
    return {name: search_terms(tokens) for name, tokens in records.tokens.items()}


def field_weights(records: Records, title: str) -> list[int]:
    """How many times `Segment.text` counts each field's words."""
    return [_TITLE_WEIGHT if name == title and len(records.tokens) > 1 else 1 for name in records.tokens]


def _weighted_terms(
    records: Records, terms: Mapping[str, Ragged], title: str
) -> tuple[list[Ragged], list[int]]:
    """What `Segment.text` holds: each field's `terms`, and the documents' names."""
    names = [rows for kind, rows in records.names.items() if kind in INDEXED]
    return [*terms.values(), *names], field_weights(records, title) + [1] * len(names)


class Deletions(NamedTuple):
    """Deleted rows, and their share of the statistics, so that BM25 scores as if they had never been."""

    live: np.ndarray  # (rows,) bool
    terms: np.ndarray  # (t,) ascending: those of `Segment.text`, `fields` and `word_counts` alike
    offsets: np.ndarray  # (t + 1,) the running sum of how many deleted rows hold each term
    total_length: float
    field_lengths: dict[str, int]

    def save(self, folder: Path) -> None:
        save_tree(folder, dict(zip(_SAVED_DELETIONS, self, strict=True)))

    @classmethod
    def load(cls, folder: Path) -> "Deletions":
        tree = load_tree(folder)
        return cls._make(tree[name] for name in _SAVED_DELETIONS)


@dataclass(frozen=True)
class Segment:
    ids: Ragged  # UTF-8 bytes
    records: Records
    title: str
    text: Postings  # all worded fields as one, for retrieval
    fields: Postings  # each field's words apart, and its whole values; for filters and idf, so unscored
    total_length: float  # of all rows in `text`
    sorted_keys: np.ndarray  # (n,) `records.keys`, ascending
    key_rows: np.ndarray  # (n,) the row of each sorted key
    indexes: dict[str, VectorIndex] = field(default_factory=dict)
    deletions: Deletions | None = None  # stored apart, since it alone changes
    word_counts: WordCounts | None = None  # None in format 1, as is the next
    vocabulary: Vocabulary | None = None
    # Of `records.written`, as they are asked for. A copy with other deletions or numbers shares them.
    ordinals: dict[str, Ordinals] = field(default_factory=dict, compare=False, repr=False)
    _narrowings: list[Deletions] = field(default_factory=list, compare=False, repr=False)  # by `within`

    @classmethod
    def build(
        cls, ids: Sequence[str], records: Records, title: str, words: Iterable[Entry] = ()
    ) -> "Segment":
        encoded = [each.encode() for each in ids]
        packed = np.frombuffer(bytearray().join(encoded), np.uint8)
        return cls._build(Ragged.from_lengths(packed, list(map(len, encoded))), records, title, words)

    @classmethod
    def merge(cls, segments: Sequence["Segment"]) -> "Segment":
        """The live documents of `segments`, in their order, without vector indexes."""
        if len(segments) == 1 and segments[0].live is None:
            return replace(segments[0], indexes={})
        ids = [each.ids if each.live is None else each.ids.take(each.live.rows) for each in segments]
        records = [
            each.records if each.live is None else each.records.take(each.live.rows) for each in segments
        ]
        words = (entry for each in segments if each.vocabulary for entry in each.vocabulary.entries())
        return cls._build(Ragged.concatenate(ids), Records.concatenate(records), segments[0].title, words)

    @classmethod
    def _build(cls, ids: Ragged, records: Records, title: str, words: Iterable[Entry] = ()) -> "Segment":
        terms = _search_terms(records)
        bags, weights = _weighted_terms(records, terms, title)
        text, apart = Postings.build(bags, weights), field_bags(records, terms)
        total_length = float(
            sum(weight * len(rows.values) for weight, rows in zip(weights, bags, strict=True))
        )
        del terms, bags
        order = np.argsort(records.keys)
        fields = Postings.build(apart).unscored()
        segment = cls(ids, records, title, text, fields, total_length, records.keys[order], order)
        if not records.names:
            return segment
        counts = WordCounts.of(records, title)
        return replace(
            segment, word_counts=counts, vocabulary=Vocabulary.build(words, counts.document_frequencies)
        )

    def __len__(self) -> int:
        """Rows, deleted ones included."""
        return len(self.records)

    @cached_property
    def live(self) -> Subset | None:
        """None where no row is deleted."""
        return self.deletions and Subset(self.deletions.live)

    @property
    def live_count(self) -> int:
        return len(self) if self.live is None else self.live.count

    def live_length(self, name: str | None = None) -> float:
        """The tokens of all live rows in one field, or their weighted terms in all."""
        if name is None:
            return self.total_length - (self.deletions.total_length if self.deletions else 0)
        return len(self.records.tokens[name].values) - (
            self.deletions.field_lengths[name] if self.deletions else 0
        )

    def live_frequencies(self, table: Counted, terms: np.ndarray) -> np.ndarray:
        """How many live rows hold each of `terms`."""
        held = getattr(self, table)
        counts = span_sizes(held.terms, held.offsets, terms)
        if self.deletions is None:
            return counts
        return counts - span_sizes(self.deletions.terms, self.deletions.offsets, terms)

    def live_frequencies_by_field(self, terms: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """(1 + names, terms): in all fields as one, and then within each."""
        asked = _salts(names), terms
        counts = _frequencies_by_field(*self.text[:2], *self.fields[:2], *asked)
        if self.deletions is None:
            return counts
        deleted = self.deletions.terms, self.deletions.offsets
        return counts - _frequencies_by_field(*deleted, *deleted, *asked)

    def with_indexes(self, indexes: Mapping[str, VectorIndex]) -> "Segment":
        """Each index's vectors become the records' embedding of that name."""
        records = self.records.with_embeddings({name: index.vectors for name, index in indexes.items()})
        return replace(self, records=records, indexes={**self.indexes, **indexes})

    def without(self, rows: np.ndarray) -> "Segment":
        """This segment with these distinct live rows deleted."""
        worded = replace(self.records, vectors={}, embeddings={})
        gone, before = self._build(self.ids.take(rows), worded.take(rows), self.title), self.deletions
        counted = [
            (each.terms, each.offsets)
            for each in (gone.text, gone.fields, gone.word_counts, before)
            if each is not None
        ]
        listed = np.concatenate([terms for terms, _ in counted])
        terms = sorted_distinct(listed)
        counts = np.concatenate([np.diff(offsets) for _, offsets in counted])
        offsets = (
            np.bincount(find_hashes(terms, listed) + 1, counts, len(terms) + 1).cumsum().astype(np.int64)
        )
        live = np.ones(len(self), bool) if before is None else before.live.copy()
        live[rows] = False
        lengths = {
            name: len(tokens.values) + (before.field_lengths[name] if before else 0)
            for name, tokens in gone.records.tokens.items()
        }
        total_length = gone.total_length + (before.total_length if before else 0)
        return replace(self, deletions=Deletions(live, terms, offsets, total_length, lengths))

    def within(self, mask: np.ndarray) -> "Segment":
        """With only these of its live rows. It goes on from an earlier call, so that a write costs little."""
        usable = [each for each in self._narrowings if not (mask & ~each.live).any()]
        start = min([self, *(replace(self, deletions=each) for each in usable)], key=lambda s: s.live_count)
        if not len(rows := np.flatnonzero(~mask if start.live is None else start.live.mask & ~mask)):
            return start
        narrowed = start.without(rows)
        assert narrowed.deletions is not None
        self._narrowings[:] = [narrowed.deletions, *self._narrowings[: _NARROWINGS_KEPT - 1]]
        return narrowed

    def locate(self, keys: np.ndarray, allowed: Subset | None = None) -> np.ndarray:
        """The row of each key, or -1, among the live rows or an `allowed` part of them."""
        return _locate(self.sorted_keys, self.key_rows, mask_of(allowed or self.live), keys)

    def ids_of(self, rows: np.ndarray) -> list[str]:
        packed, offsets = self.ids.take(rows)
        content = packed.tobytes()
        return [content[start:end].decode() for start, end in pairwise(offsets.tolist())]

    def save(self, folder: Path) -> None:
        tree = {
            "ids": self.ids,
            "title": self.title,
            "total_length": self.total_length,
            "sorted_keys": self.sorted_keys,
            "key_rows": self.key_rows,
            "text": self.text.to_tree(),
            "fields": self.fields.to_tree(),
            "records": self.records.to_tree(),
            "indexes": indexes_to_tree(self.indexes),
            "word_counts": self.word_counts and self.word_counts.to_tree(),
            "vocabulary": self.vocabulary and self.vocabulary.to_tree(),
        }
        save_tree(folder, tree)

    @classmethod
    def load(cls, folder: Path) -> "Segment":
        tree = load_tree(folder)
        return cls(
            tree["ids"],
            Records.from_tree(tree["records"]),
            tree["title"],
            Postings.from_tree(tree["text"]),
            Postings.from_tree(tree["fields"]),
            tree["total_length"],
            tree["sorted_keys"],
            tree["key_rows"],
            indexes_from_tree(tree["indexes"]),
            word_counts=WordCounts.from_tree(tree["word_counts"]) if tree.get("word_counts") else None,
            vocabulary=Vocabulary.from_tree(tree["vocabulary"]) if tree.get("vocabulary") else None,
        )


@small_kernel
def _locate(
    sorted_keys: np.ndarray, key_rows: np.ndarray, allowed: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """sorted_keys and key_rows (n,), allowed (n or 0,), keys (m,) -> (m,) rows, or -1."""
    rows = find_hashes(sorted_keys, keys)
    for at, place in enumerate(rows):
        if place >= 0:
            rows[at] = key_rows[place] if len(allowed) == 0 or allowed[key_rows[place]] else -1
    return rows
