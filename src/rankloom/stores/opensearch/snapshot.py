"""The `Snapshot` of a cluster. It only proposes documents: every score is worked out here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index import bm25
from rankloom.index.columns import Columns, SortKey, ValueCounts
from rankloom.index.lexicon import Lexicon
from rankloom.index.postings import inverse_frequency
from rankloom.index.segment import field_terms, text_bags
from rankloom.index.vectors import Found
from rankloom.query.expressions import Expression, Range
from rankloom.records import Records
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.aggregations import Aggregations
from rankloom.stores.opensearch.connection import Json
from rankloom.stores.opensearch.mapping import docs_of, encoded_hashes, texts_in
from rankloom.stores.opensearch.outside import Outside
from rankloom.stores.opensearch.planner import Planner, oversampled
from rankloom.stores.opensearch.shards import Shards
from rankloom.stores.opensearch.statistics import Statistics
from rankloom.tables.schema import WORDED, Field
from rankloom.text import hash_texts

_MOST_TERMS = 256  # A longer query retrieves by its rarest terms. A cluster takes 1,024 clauses.
_MOST_CACHED = 200_000  # records; a long run of searches clears the cache at this size


@dataclass(frozen=True)
class ClusterSnapshot:
    """For one thread. Its statistics are fixed, while each request sees the index as it is by then."""

    shards: Shards
    statistics: Statistics
    outside: Outside
    scope: Json = field(default_factory=lambda: dsl.LIVE)
    live: Json = field(default_factory=lambda: dsl.LIVE)  # the documents that the statistics count
    listed: dict[int, str] = field(default_factory=dict)  # the id of each doc that `docs` has listed
    allowed: dict[str, int] = field(default_factory=dict)  # `Planner.allowed`, by embedding

    def __len__(self) -> int:
        return self.statistics.documents if self.scope is self.live else self.shards.count(self.scope)

    def tolerating(self, faults: list[str]) -> "ClusterSnapshot":
        return replace(self, shards=replace(self.shards, faults=faults))

    def narrowed(self, expression: Expression, vectors: Mapping[str, np.ndarray]) -> "ClusterSnapshot":
        matching = self._planner.compile(expression, vectors, self.scope)
        return replace(self, scope=dsl.all_of(self.scope, matching), allowed={})

    @property
    def lexicon(self) -> Lexicon | None:
        vocabularies = self.statistics.vocabularies
        return Lexicon(vocabularies, self.statistics.frequencies) if vocabularies else None

    def within(self, expression: Expression) -> "ClusterSnapshot":
        matching = self._planner.compile(expression, {}, self.live)
        counts = self.outside.counts(self.shards, dsl.all_of(self.live, dsl.other_than(matching)))
        statistics = self.statistics.plus(counts) if counts else self.statistics
        live = dsl.all_of(self.live, matching)
        return replace(self, statistics=statistics, scope=live, live=live, allowed={})

    def holding_most(
        self, words: Ragged, weights: np.ndarray, phrases: Mapping[int, np.ndarray]
    ) -> tuple["ClusterSnapshot", int]:
        def holding(terms: np.ndarray) -> Json:
            listed = [dsl.among(phrases[term]) for term in terms.tolist() if term in phrases]
            return dsl.any_of([*map(dsl.holding, encoded_hashes(terms)), *listed])

        rows = [holding(words.row(row)) for row in range(words.rows)]
        summed = dsl.by_weights(rows, weights.tolist(), self.scope)
        most = round(self.shards.top_score(summed))
        return replace(self, scope=dsl.scoring(summed, most - 0.5) if most else dsl.NOTHING, allowed={}), most

    def adjusted(self, added: np.ndarray, removed: np.ndarray) -> "ClusterSnapshot":
        widened = dsl.any_of([self.scope, dsl.all_of(dsl.among(added), self.live)])
        return replace(self, scope=dsl.all_of(widened, dsl.other_than(dsl.among(removed))), allowed={})

    def frequencies(self, terms: np.ndarray, field: str | None = None) -> np.ndarray:
        return self.statistics.frequencies(terms if field is None else field_terms(field, terms))

    def idf(self, terms: np.ndarray, fields: Sequence[str]) -> np.ndarray:
        counts = self.statistics.frequencies(
            np.concatenate([terms, *(field_terms(each, terms) for each in fields)])
        )
        return inverse_frequency(counts.reshape(1 + len(fields), len(terms)), self.statistics.documents)

    def average_length(self, field: str) -> float:
        return self.statistics.averages[field]

    def keyword(self, terms: Ragged, weights: np.ndarray, k: int) -> Found:
        self._clear_cache_if_full()
        counts = self.statistics.frequencies(terms.values)
        weights = weights.astype(np.float32)
        rarest = terms.best(weights)
        rarest = rarest.keep((counts * weights)[rarest.values] > 0)
        terms, weights = rarest.holding(terms.values[rarest.values]), weights[rarest.values]
        words, boosts = encoded_hashes(terms.values).to_list(), weights.tolist()
        spans = [
            slice(start, min(end, start + _MOST_TERMS)) for start, end in pairwise(terms.offsets.tolist())
        ]
        queries = [
            dsl.by_bm25(words[each], boosts[each], self.scope) if words[each] else None for each in spans
        ]
        docs = self.shards.best(queries, oversampled(k))
        records, rows = self.records(docs.values)
        bags, average = text_bags(records, self.shards.mapping.title), self.statistics.averages[None]
        scores = bm25.scores_of(*terms, weights, *bags, rows, docs.offsets, max(average, 1e-9))
        best = docs.best(scores, k)
        return best.holding(docs.values[best.values]), scores[best.values]

    def nearest(self, embedding: str, vectors: np.ndarray, k: int) -> Found:
        self._clear_cache_if_full()
        return self._planner.nearest(embedding, vectors, k, self.scope, self._probes(embedding, k))

    def describe(self, embedding: str, k: int) -> str:
        if (nprobe := self._probes(embedding, k)) is None:
            return "exact scan on OpenSearch"
        clusters = self.shards.mapping.ivf[embedding].clusters
        return f"8-bit codes on OpenSearch, {nprobe:,} of {clusters:,} clusters probed"

    def locate(self, keys: np.ndarray) -> np.ndarray:
        docs = docs_of(keys)
        wanted = np.unique(docs)
        if self.scope is dsl.LIVE:
            is_cached = np.array([doc in self.shards.cache for doc in wanted.tolist()], bool)
            found = np.concatenate([wanted[is_cached], self.shards.fetch(wanted[~is_cached])])
        else:
            found = self.shards.fetch(wanted, self.scope)
        return np.where(np.isin(docs, found), docs, -1)

    def locate_leading(self, keys: Ragged, weights: np.ndarray, k: int) -> np.ndarray:
        docs, order = np.full(len(weights), -1), keys.best(weights)
        tried, reach = 0, oversampled(k) * (1 if self.scope is dsl.LIVE else 4)
        while tried < order.lengths.max(initial=0):
            is_short = keys.sums(docs >= 0) < k
            places = order.values[
                is_short[order.owners] & (order.positions >= tried) & (order.positions < reach)
            ]
            docs[places] = self.locate(keys.values[places])
            tried, reach = reach, 8 * reach
        return docs

    def contains(self, docs: np.ndarray) -> np.ndarray:
        return self.locate(self.keys(docs)) >= 0

    def keys(self, docs: np.ndarray) -> np.ndarray:
        return docs.astype(np.uint64) << np.uint64(1)

    def records(self, docs: np.ndarray) -> tuple[Records, np.ndarray]:
        distinct, rows = np.unique(docs, return_inverse=True)
        return self.shards.documents(distinct).records, rows

    def docs(self, limit: int | None = None) -> np.ndarray:
        listed: dict[int, str] = {}
        for page in self.shards.listing(self.scope, *([limit] if limit else [])):
            listed |= page
            if limit:
                break
        self.listed.update(listed)
        return np.fromiter(listed, np.int64)

    def ids(self, docs: np.ndarray) -> list[str]:
        if self.listed and None not in (ids := list(map(self.listed.get, docs.tolist()))):
            return ids  # type: ignore[return-value]
        return texts_in(self.shards.documents(docs).ids)

    def group_count(self, group: Field) -> int:
        return self._aggregations.group_count(group)

    def group_keys(self, group: Field, docs: np.ndarray) -> np.ndarray:
        columns = self._columns(docs)
        if group.kind in WORDED:
            ordinals = columns.ordinals(group)
            rows, texts = ordinals.rows.owners, ordinals.keys.gather(ordinals.rows.values).to_list()
        else:
            numbers = columns.numbers(group, False) + 0.0
            rows = np.flatnonzero(~np.isnan(numbers))
            texts = list(map(repr, numbers[rows].tolist()))
        keys = self.keys(docs) + np.uint64(1)  # Odd, and so no hash of a value.
        keys[rows] = hash_texts(texts)
        return keys

    def leading(self, keys: Sequence[SortKey], group: Field | None, k: int) -> np.ndarray:
        return self._aggregations.leading(keys, group, k)

    def sort_values(self, keys: Sequence[SortKey], docs: np.ndarray) -> list[np.ndarray]:
        columns = self._columns(docs)
        return [columns.sort_values(key, np.arange(len(docs))) for key in keys]

    def extent(self, field: Field) -> tuple[float, float] | None:
        ends = [SortKey(field), SortKey(field, descending=True)]
        lowest, highest = self.sort_values(ends, self._aggregations.firsts(ends))
        return None if np.isnan(lowest).all() else (float(np.nanmin(lowest)), float(np.nanmax(highest)))

    def value_counts(
        self, field: Field, group: Field | None, limit: int, chosen: Sequence[str]
    ) -> ValueCounts:
        is_boolean = field.kind == "boolean"
        counts = (
            self._flag_counts(field, group)
            if is_boolean
            else self._aggregations.value_counts(field, group, limit, chosen)
        )
        commonest = sorted(filter(counts.get, counts), key=lambda key: (-counts[key], key))[:limit]
        spellings = (
            {key: key for key in counts} if is_boolean else self._spellings(field, [*commonest, *chosen])
        )
        return ValueCounts(
            [(spellings.get(key, key), counts[key]) for key in commonest],
            {key: (spellings[key], counts.get(key, 0)) for key in chosen if key in spellings},
        )

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        stored = self.shards.documents(docs_of(hash_texts(ids))).fields
        return json.loads(f"[{','.join(texts_in(stored))}]")

    @property
    def _planner(self) -> Planner:
        return Planner(self.shards, self.statistics.documents)

    @property
    def _aggregations(self) -> Aggregations:
        return Aggregations(self.shards, self.scope)

    def _columns(self, docs: np.ndarray) -> Columns:
        """With a row for each of `docs`."""
        return Columns([(self.shards.documents(docs).records, {})])

    def _flag_counts(self, field: Field, group: Field | None) -> dict[str, int]:
        views = [self.narrowed(Range(field.name, flag, flag, field.pooled), {}) for flag in (0.0, 1.0)]
        false, true = (view.group_count(group) if group else len(view) for view in views)
        return {"false": false, "true": true}

    def _spellings(self, field: Field, keys: list[str]) -> dict[str, str]:
        columns = self._columns(
            Aggregations(self.shards, self.live).oldest_with(field, list(dict.fromkeys(keys)))
        )
        return dict(
            zip(columns.ordinals(field).keys.to_list(), columns.spellings(field).tolist(), strict=True)
        )

    def _probes(self, embedding: str, k: int) -> int | None:
        if embedding not in self.allowed:
            self.allowed[embedding] = self._planner.allowed(embedding, self.scope)
        return self._planner.probes(embedding, k, self.allowed[embedding])

    def _clear_cache_if_full(self) -> None:
        if len(self.shards.cache) > _MOST_CACHED:
            self.shards.cache.clear()
