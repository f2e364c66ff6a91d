"""Searching several segments as one. This is the `Snapshot` of a folder, and of a fit in progress."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from rankloom._arrays import Ragged
from rankloom._recent import Recent
from rankloom.index import column_scans
from rankloom.index.columns import SortKey, ValueCounts
from rankloom.index.coverage import holding_most
from rankloom.index.lexicon import Lexicon
from rankloom.index.planner import Planner
from rankloom.index.postings import inverse_frequency
from rankloom.index.segment import Counted, Segment, field_terms
from rankloom.index.segment_set import SegmentSet
from rankloom.index.subset import mask_of
from rankloom.index.vectors import Found
from rankloom.query.expressions import Expression
from rankloom.records import Records
from rankloom.tables.schema import Field

_UNGROUPED = np.zeros(0, np.int32)


class SegmentSnapshot(SegmentSet):
    def __init__(self, *segments: Segment) -> None:
        super().__init__(*segments)
        self._live_count = sum(each.live_count for each in segments)
        self._averages = {
            name: sum(each.live_length(name) for each in segments) / max(self._live_count, 1)
            for name in (None, *segments[0].records.tokens)
        }
        self._within = Recent[Expression, SegmentSnapshot]()
        vocabularies = [each.vocabulary for each in segments if each.vocabulary]
        live_counts = partial(_holders, segments, "word_counts")
        self.lexicon = Lexicon(vocabularies, live_counts) if vocabularies else None

    def tolerating(self, faults: list[str]) -> "SegmentSnapshot":
        return self

    def narrowed(self, expression: Expression, vectors: Mapping[str, np.ndarray]) -> "SegmentSnapshot":
        scope = None if all(part.allowed is None for part in self.parts) else self.mask()
        return self.restricted(Planner(self, vectors).run(expression, scope))

    def within(self, expression: Expression) -> "SegmentSnapshot":
        def narrowed() -> SegmentSnapshot:
            parts = self.narrowed(expression, {}).parts
            return SegmentSnapshot(*(each.within(mask_of(allowed)) for each, _, allowed in parts))

        return self._within.of(expression, narrowed)

    def holding_most(
        self, words: Ragged, weights: np.ndarray, phrases: Mapping[int, np.ndarray]
    ) -> tuple["SegmentSnapshot", int]:
        found = []
        for each, first, allowed in self.parts:
            rows = {
                term: docs[(docs >= first) & (docs < first + len(each))] - first
                for term, docs in phrases.items()
            }
            found.append(holding_most(each.text, words, weights, rows, allowed))
        most = max(total for _, total in found)
        masks = [mask if total == most else np.zeros_like(mask) for mask, total in found]
        return self.restricted(masks[0] if len(masks) == 1 else np.concatenate(masks)), most

    def adjusted(self, added: np.ndarray, removed: np.ndarray) -> "SegmentSnapshot":
        mask = self.mask()
        mask[added], mask[removed] = True, False
        return self.restricted(mask)

    def frequencies(self, terms: np.ndarray, field: str | None = None) -> np.ndarray:
        if field is None:
            return _holders(self.segments, "text", terms)
        return _holders(self.segments, "fields", field_terms(field, terms))

    def idf(self, terms: np.ndarray, fields: Sequence[str]) -> np.ndarray:
        counts = self.segments[0].live_frequencies_by_field(terms, names := tuple(fields))
        for segment in self.segments[1:]:
            counts += segment.live_frequencies_by_field(terms, names)
        return inverse_frequency(counts, self._live_count)

    def average_length(self, field: str) -> float:
        return self._averages[field]

    def keyword(self, terms: Ragged, weights: np.ndarray, k: int) -> Found:
        average = self._averages[None]
        return self._best(
            [each.text.top_k(terms, weights, average, k, allowed) for each, _, allowed in self.parts], k
        )

    def describe(self, embedding: str, k: int) -> str:
        return "; ".join(each.indexes[embedding].describe(k, allowed) for each, _, allowed in self.parts)

    def locate(self, keys: np.ndarray) -> np.ndarray:
        docs = self.segments[0].locate(keys, self.parts[0].allowed)
        for segment, first, allowed in self.parts[1:]:
            rows = segment.locate(keys, allowed)
            docs = np.where(rows >= 0, first + rows, docs)
        return docs

    def locate_leading(self, keys: Ragged, weights: np.ndarray, k: int) -> np.ndarray:
        return self.locate(keys.values)

    def keys(self, docs: np.ndarray) -> np.ndarray:
        if len(self.segments) == 1:
            return self.segments[0].records.keys[docs]
        keys = np.empty(len(docs), np.uint64)
        for segment, places, rows in self.by_segment(docs):
            keys[places] = segment.records.keys[rows]
        return keys

    def records(self, docs: np.ndarray) -> tuple[Records, np.ndarray]:
        if len(self.segments) == 1 or docs.max(initial=0) < len(self.segments[0]) or not len(docs):
            return self.segments[0].records, docs
        groups = list(self.by_segment(docs))
        gathered = Records.gather([(segment.records, rows) for segment, _, rows in groups])
        return gathered, np.concatenate([places for _, places, _ in groups]).argsort()

    def docs(self, limit: int | None = None) -> np.ndarray:
        return self.mask().nonzero()[0][:limit]

    def ids(self, docs: np.ndarray) -> list[str]:
        if len(self.segments) == 1:
            return self.segments[0].ids_of(docs)
        ids = np.empty(len(docs), object)
        for segment, places, rows in self.by_segment(docs):
            ids[places] = segment.ids_of(rows)
        return ids.tolist()

    def group_count(self, group: Field) -> int:
        return column_scans.group_count(self.columns.groups(group), self.matches(group))

    def group_keys(self, group: Field, docs: np.ndarray) -> np.ndarray:
        return self.columns.groups(group)[docs].astype(np.uint64)

    def leading(self, keys: Sequence[SortKey], group: Field | None, k: int) -> np.ndarray:
        if not keys:
            docs = self.matches()
            return column_scans.group_firsts(self.columns.groups(group), docs, k) if group else docs[:k]
        docs = self.matches(group)
        columns = [self.columns.sort_values(key, docs) for key in keys]
        signs = np.array([-1.0 if key.descending else 1.0 for key in keys])
        return np.sort(column_scans.leading(columns, signs, self._groups(group), docs, k))

    def sort_values(self, keys: Sequence[SortKey], docs: np.ndarray) -> list[np.ndarray]:
        return [self.columns.sort_values(key, docs)[docs] for key in keys]

    def extent(self, field: Field) -> tuple[float, float] | None:
        lowest, highest = self.columns.numbers(field, False), self.columns.numbers(field, True)
        low, high = column_scans.extent(lowest, highest, self.matches())
        return (low, high) if low <= high else None

    def value_counts(
        self, field: Field, group: Field | None, limit: int, chosen: Sequence[str]
    ) -> ValueCounts:
        ordinals, spellings = self.columns.ordinals(field), self.columns.spellings(field)
        counts, commonest = column_scans.value_counts(
            *ordinals.rows, len(spellings), self._groups(group), self.matches(group), limit
        )
        places = {key: ordinals.places[key] for key in chosen if key in ordinals.places}
        return ValueCounts(
            list(zip(spellings[commonest].tolist(), counts[commonest].tolist(), strict=True)),
            {key: (spellings[at], int(counts[at])) for key, at in places.items() if spellings[at]},
        )

    def _groups(self, group: Field | None) -> np.ndarray:
        return self.columns.groups(group) if group else _UNGROUPED


def _holders(segments: Sequence[Segment], table: Counted, terms: np.ndarray) -> np.ndarray:
    counts = segments[0].live_frequencies(table, terms)
    for segment in segments[1:]:
        counts += segment.live_frequencies(table, terms)
    return counts
