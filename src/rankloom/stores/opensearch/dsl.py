"""The pieces of OpenSearch's query DSL that we use. Scripts are constants, and values are parameters."""

import math
from collections.abc import Sequence

import numpy as np

from rankloom.index.planner import EARTH_RADIUS_KM
from rankloom.index.segment import field_terms, field_values
from rankloom.index.vectors import RADIUS_TOLERANCE
from rankloom.query.expressions import Has, Near, Range, Term
from rankloom.stores.opensearch.connection import Json
from rankloom.stores.opensearch.mapping import (
    SCALE_STEPS,
    DocValues,
    IndexMapping,
    docs_of,
    encoded_hashes,
    keyed_terms,
)
from rankloom.text import hash_texts

NOTHING: Json = {"match_none": {}}
LIVE: Json = {"bool": {"must_not": {"term": {"deleted": True}}}}
_QUERY_LEVELS = 16_383

# The query is a string with a character for each axis: Painless reads that without unboxing a list.
_ESTIMATE = f"""
    BytesRef code = doc[params.code].value;
    byte[] bytes = code.bytes;
    String rounded = params.rounded;
    int first = code.offset + 2, axes = rounded.length(), sum = 0;
    for (int axis = 0; axis < axes; ++axis) {{
        sum += (rounded.charAt(axis) - {_QUERY_LEVELS + 1}) * bytes[first + axis];
    }}
    double step = (bytes[first - 2] * 128 + bytes[first - 1]) / {127.0 * SCALE_STEPS};
    double estimate = sum * step / {float(_QUERY_LEVELS)};
"""
_SCORE = _ESTIMATE + "return estimate + 2;"  # Lucene refuses a negative score.
# Rounding moves each axis by half a step at most. Only a document that close to the edge is read in full.
_WITHIN = (
    _ESTIMATE
    + """
    double lowest = params.lowest, error = step * params.spread + params.slack;
    if (Math.abs(estimate - lowest) > error) { return estimate > lowest; }
    BytesRef record = doc['record'].value;
    byte[] full = record.bytes;
    int at = record.offset + (int) params.offset;
    double product = 0, squares = 0;
    for (double asked : params.query) {
        double value = Float.intBitsToFloat(
            (full[at] & 255) | (full[at + 1] & 255) << 8 | (full[at + 2] & 255) << 16 | full[at + 3] << 24);
        product += asked * value;
        squares += value * value;
        at += 4;
    }
    return product / Math.sqrt(squares) >= lowest;
"""
)
_HAVERSINE = """
    double lat = doc[params.lats].value, lon = doc[params.lons].value, radians = Math.PI / 180;
    double north = Math.sin((lat - params.lat) * radians / 2);
    double east = Math.sin((lon - params.lon) * radians / 2);
    double across = Math.cos(params.lat * radians) * Math.cos(lat * radians) * east * east;
    return north * north + across <= params.limit;
"""


def all_of(*clauses: Json) -> Json:
    return {"bool": {"filter": list(clauses)}}


def any_of(clauses: Sequence[Json]) -> Json:
    return {"bool": {"should": list(clauses), "minimum_should_match": 1}} if clauses else NOTHING


def other_than(clause: Json) -> Json:
    return {"bool": {"must_not": clause}}


def among(docs: np.ndarray) -> Json:
    return {"ids": {"values": list(map(str, docs.tolist()))}}


def filled(values: DocValues) -> Json:
    return {"prefix": {values.name: values.prefix}} if values.prefix else {"exists": {"field": values.name}}


def leaf(clause: Term | Range | Near | Has, mapping: IndexMapping) -> Json:
    if isinstance(clause, Has):
        return filled(mapping.texts(clause.field))
    if isinstance(clause, Range) and clause.is_keyed:
        low, high = keyed_terms(hash_texts([clause.field] * 2), np.array([clause.low, clause.high]))
        return {"range": {"keyed": {"gte": low, "lte": high}}} if low <= high else NOTHING
    if isinstance(clause, Range):
        return _between(mapping.number(clause.field), clause.low, clause.high)
    if isinstance(clause, Near):
        lats, lons = mapping.location(clause.field)
        angle = min(clause.km / EARTH_RADIUS_KM, math.pi)
        limit, band = math.sin(angle / 2) ** 2 * (1 + 1e-12), math.degrees(angle) + 1e-9
        return all_of(
            _between(lats, clause.latitude - band, clause.latitude + band),
            _between(lons, -math.inf, math.inf),
            _passing(
                _HAVERSINE, lats=lats, lons=lons, lat=clause.latitude, lon=clause.longitude, limit=limit
            ),
        )
    hashes = np.array(clause.hashes, np.uint64)
    if clause.of == "keys":
        return among(docs_of(hashes))
    salted = (field_terms if clause.of == "words" else field_values)(clause.field, hashes)
    return {"terms": {"words": encoded_hashes(salted).to_list()}}


def by_bm25(terms: Sequence[str], weights: Sequence[float], scope: Json) -> Json:
    """Each document's factors have 9 significant bits here, so the scores are 0.4% low at most."""
    features = [
        {"rank_feature": {"field": f"text.{term}", "linear": {}, "boost": weight}}
        for term, weight in zip(terms, weights, strict=True)
    ]
    # Tombstones have no text, so they need no filter, and Lucene is faster without one.
    return {"bool": {"should": features, "minimum_should_match": 1, "filter": [] if scope is LIVE else scope}}


def holding(term: str) -> Json:
    return {"rank_feature": {"field": f"text.{term}", "linear": {}}}


def by_weights(clauses: Sequence[Json], weights: Sequence[int], scope: Json) -> Json:
    """Scored by the sum of the weights of the clauses that a document matches."""
    held = [
        {"constant_score": {"filter": clause, "boost": weight}}
        for clause, weight in zip(clauses, weights, strict=True)
    ]
    return {"bool": {"should": held, "minimum_should_match": 1, "filter": scope}}


def scoring(query: Json, least: float) -> Json:
    """A filter for the documents to which `query` gives at least that score."""
    return {"function_score": {"query": query, "min_score": least}}


def probed(mapping: IndexMapping, name: str, query: np.ndarray, nprobe: int | None) -> Json:
    """Documents in the clusters nearest to query (d,), or with None all that `nn` may return."""
    field, _ = mapping.vector(name)
    if nprobe is None:
        return {"exists": {"field": field}}
    return {"terms": {field: list(map(str, mapping.ivf[name].nearest(query, nprobe).tolist()))}}


def by_cosine(mapping: IndexMapping, name: str, query: np.ndarray, nprobe: int | None, scope: Json) -> Json:
    """Scored by the 8-bit codes."""
    candidates = all_of(scope, probed(mapping, name, query, nprobe))
    return {
        "script_score": {
            "query": candidates,
            **script(_SCORE, **_query_params(mapping, name, query)),
        }
    }


def within(mapping: IndexMapping, name: str, query: np.ndarray, nprobe: int | None, radius: float) -> Json:
    """As exact as the float32 vectors are."""
    test = _passing(
        _WITHIN,
        **_query_params(mapping, name, query),
        lowest=1 - radius - RADIUS_TOLERANCE,
        spread=float(np.abs(query).sum()) / 2,
        slack=math.sqrt(len(query)) / _QUERY_LEVELS + len(query) / (127 * _QUERY_LEVELS),
        offset=mapping.vector_offset(name),
        query=query.tolist(),
    )
    return all_of(probed(mapping, name, query, nprobe), test)


def _query_params(mapping: IndexMapping, name: str, query: np.ndarray) -> Json:
    levels = np.rint(query.clip(-1, 1) * _QUERY_LEVELS) + _QUERY_LEVELS + 1
    return {"code": mapping.vector(name)[1], "rounded": levels.astype("<u2").tobytes().decode("utf-16-le")}


def script(source: str, **params: object) -> Json:
    return {"script": {"source": source, "params": params}}


def _passing(source: str, **params: object) -> Json:
    return {"script": script(source, **params)}


def _between(field: str, low: float, high: float) -> Json:
    """JSON has no infinity, and no stored number is infinite."""
    if low > high or low == math.inf or high == -math.inf:
        return NOTHING
    bounds = {name: bound + 0.0 for name, bound in (("gte", low), ("lte", high)) if math.isfinite(bound)}
    return {"range": {field: bounds}} if bounds else {"exists": {"field": field}}
