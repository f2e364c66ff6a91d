"""Counts and sorted lists over all of a query's matches, which the shards work out from doc values.

OpenSearch's own count of distinct values is an estimate, so groups are counted by a script.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rankloom.index.columns import SortKey
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.connection import Json
from rankloom.stores.opensearch.mapping import DocValues
from rankloom.stores.opensearch.shards import Shards, returning
from rankloom.tables.schema import WORDED, Field

_FIRST_SHARD_SIZE = 2_000
_WIDENING = 16
_FEWEST_HITS, _MOST_HITS = 200, 10_000

# A document's terms come in ascending order. No term is empty, or begins with a letter past f.
_FIRST_TERM = """
    String found = params.descending ? '' : 'z';
    for (String term : doc[params.field]) {
        if (term.startsWith(params.prefix)) { found = term; if (!params.descending) { break; } }
    }
    return found;
"""
_DISTANCE = """
    if (doc[params.lats].size() == 0) { return params.missing; }
    double lat = doc[params.lats].value, lon = doc[params.lons].value, radians = Math.PI / 180;
    double north = Math.sin((lat - params.lat) * radians / 2);
    double east = Math.sin((lon - params.lon) * radians / 2);
    return north * north + Math.cos(params.lat * radians) * Math.cos(lat * radians) * east * east;
"""
# For each value: the groups that have it, and how many documents without a group do.
_GROUPS_BY_VALUE = {
    "init_script": "state.groups = new HashMap(); state.alone = new HashMap();",
    "map_script": """
        def group = null;
        for (def term : doc[params.group]) {
            if (params.group_prefix == '' || term.startsWith(params.group_prefix)) { group = term; }
        }
        def values = [''];
        if (params.field != '') { values = doc[params.field]; }
        for (String value : values) {
            if (!value.startsWith(params.prefix)) { continue; }
            if (group == null) { state.alone[value] = state.alone.getOrDefault(value, 0) + 1; continue; }
            if (!state.groups.containsKey(value)) { state.groups[value] = new HashSet(); }
            state.groups[value].add(group);
        }
    """,
    "combine_script": "return state;",
    "reduce_script": """
        Map groups = new HashMap(), counts = new HashMap();
        for (def shard : states) {
            if (shard == null) { continue; }
            for (def each : shard.groups.entrySet()) {
                if (!groups.containsKey(each.key)) { groups[each.key] = new HashSet(); }
                groups[each.key].addAll(each.value);
            }
            for (def each : shard.alone.entrySet()) {
                counts[each.key] = counts.getOrDefault(each.key, 0) + each.value;
            }
        }
        for (def each : groups.entrySet()) {
            counts[each.key] = counts.getOrDefault(each.key, 0) + each.value.size();
        }
        List ascending = new ArrayList(counts.values());
        Collections.sort(ascending);
        int least = ascending.size() > params.limit ? ascending[ascending.size() - params.limit] : 0;
        Map kept = new HashMap();
        for (def each : counts.entrySet()) {
            if (each.value >= least || params.chosen.contains(each.key)) { kept[each.key] = each.value; }
        }
        return kept;
    """,
}


@dataclass(frozen=True)
class Aggregations:
    shards: Shards
    scope: Json

    def group_count(self, group: Field) -> int:
        return self._grouped_counts(DocValues("", ""), group, 1, []).get("", 0)

    def value_counts(
        self, field: Field, group: Field | None, limit: int, chosen: Sequence[str]
    ) -> dict[str, int]:
        """By `value_key`: at least the `limit` commonest, and any of `chosen` that some match has."""
        values = self.shards.mapping.texts(field)
        terms = [values.prefix + key for key in chosen]
        counts = (
            self._grouped_counts(values, group, limit, terms) if group else self._counts(values, limit, terms)
        )
        return {term.removeprefix(values.prefix): count for term, count in counts.items()}

    def oldest_with(self, field: Field, keys: Sequence[str]) -> np.ndarray:
        """Oldest first, the oldest doc with each `value_key`."""
        if not keys:
            return np.zeros(0, np.int64)
        name, prefix = self.shards.mapping.texts(field)
        oldest = _listed_terms(name, [prefix + key for key in keys])
        oldest["aggs"] = {"first": {"min": {"field": "order"}}}
        orders = {int(each["first"]["value"]) for each in self._run(oldest=oldest)["oldest"]["buckets"]}
        return self.shards.best([dsl.all_of({"terms": {"order": sorted(orders)}})], len(keys)).values

    def firsts(self, keys: Sequence[SortKey]) -> np.ndarray:
        """The first doc by each key alone."""
        return _oldest_first(self._hits([self._sorted([key], self.scope, 1) for key in keys]))

    def leading(self, keys: Sequence[SortKey], group: Field | None, k: int) -> np.ndarray:
        """As `Snapshot.leading`."""
        if group is None:
            return _oldest_first(self._hits([self._sorted(keys, self.scope, k)]))
        values = self._group_values(group)
        if values.prefix or group.kind not in WORDED:
            return _oldest_first(self._leading_in_rounds(keys, values, k))
        # Collapsing would make one group of all that lack a value.
        filled = dsl.filled(values)
        grouped = self._sorted(keys, dsl.all_of(self.scope, filled), k) | {"collapse": {"field": values.name}}
        alone = self._sorted(keys, dsl.all_of(self.scope, dsl.other_than(filled)), k)
        return _oldest_first(self._hits([grouped, alone]))

    def _leading_in_rounds(self, keys: Sequence[SortKey], group: DocValues, k: int) -> list[Json]:
        """OpenSearch collapses no fraction and no shared field, so each round leaves out the groups found."""
        grouped: dict[str | float, Json] = {}
        alone: list[Json] = []
        while (wanted := k - len(grouped) - len(alone)) > 0:
            size = min(max(4 * wanted, _FEWEST_HITS), _MOST_HITS)
            found = dsl.any_of([{"terms": {group.name: list(grouped)}}, dsl.among(_oldest_first(alone))])
            query = dsl.all_of(self.scope, dsl.other_than(found))
            hits = self._hits([self._sorted(keys, query, size) | returning("doc", group.name)])
            for hit in hits:
                if len(grouped) + len(alone) == k:
                    break
                terms = [
                    each for each in hit["fields"].get(group.name, ()) if str(each).startswith(group.prefix)
                ]
                if terms:
                    grouped.setdefault(terms[0], hit)
                else:
                    alone.append(hit)
            if len(hits) < size:
                break
        return [*grouped.values(), *alone]

    def _counts(self, values: DocValues, limit: int, chosen: list[str]) -> dict[str, int]:
        """Each shard reports only its commonest values, so ask for more until none can have been missed."""
        commonest: Json = {"field": values.name, "size": limit, "shard_size": _FIRST_SHARD_SIZE}
        commonest |= {"include": f"{values.prefix}.*"} if values.prefix else {}
        others = {"chosen": _listed_terms(values.name, chosen)} if chosen else {}
        while (found := self._run(top={"terms": commonest}, **others))["top"]["doc_count_error_upper_bound"]:
            commonest["shard_size"] *= _WIDENING
        return {bucket["key"]: bucket["doc_count"] for each in found.values() for bucket in each["buckets"]}

    def _grouped_counts(
        self, values: DocValues, group: Field, limit: int, chosen: list[str]
    ) -> dict[str, int]:
        name, prefix = self._group_values(group)
        params = {"field": values.name, "prefix": values.prefix, "group": name, "group_prefix": prefix}
        script = _GROUPS_BY_VALUE | {"params": params | {"limit": limit, "chosen": chosen}}
        return self._run(counts={"scripted_metric": script})["counts"]["value"]

    def _group_values(self, group: Field) -> DocValues:
        mapping = self.shards.mapping
        return mapping.texts(group) if group.kind in WORDED else mapping.numbers(group)

    def _sorted(self, keys: Sequence[SortKey], query: Json, size: int) -> Json:
        order = [*map(self._sort, keys), "order"]
        return returning("doc") | {"query": query, "sort": order, "size": size, "track_total_hits": False}

    def _sort(self, key: SortKey) -> Json:
        mapping, order = self.shards.mapping, {"order": "desc" if key.descending else "asc"}
        if key.origin is not None:
            (lats, lons), (lat, lon) = mapping.location(key.field.name), key.origin
            missing = -1.0 if key.descending else 2.0
            script = dsl.script(_DISTANCE, lats=lats, lons=lons, lat=lat, lon=lon, missing=missing)
            return {"_script": {"type": "number", **script, **order}}
        name, prefix = mapping.texts(key.field) if key.by_text else mapping.numbers(key.field)
        if not prefix:
            return {name: {"missing": "_last", **order}}
        script = dsl.script(_FIRST_TERM, field=name, prefix=prefix, descending=key.descending)
        return {"_script": {"type": "string", **script, **order}}

    def _run(self, **aggregations: Json) -> Json:
        body = {"query": self.scope, "size": 0, "track_total_hits": False, "aggs": aggregations}
        return self.shards.search([body])[0]["aggregations"]

    def _hits(self, bodies: Sequence[Json]) -> list[Json]:
        return [hit for answer in self.shards.search(bodies) for hit in answer["hits"]["hits"]]


def _listed_terms(field: str, terms: list[str]) -> Json:
    return {"terms": {"field": field, "include": terms, "size": len(terms)}}


def _oldest_first(hits: list[Json]) -> np.ndarray:
    return np.array(
        [hit["fields"]["doc"][0] for hit in sorted(hits, key=lambda hit: hit["sort"][-1])], np.int64
    )
