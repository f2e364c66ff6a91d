"""How a candidate compares with what is known of the searcher."""

from collections.abc import Container, Iterator
from functools import partial

import numpy as np

from rankloom._arrays import Ragged, unit_rows
from rankloom.index.planner import EARTH_RADIUS_KM
from rankloom.search.features.feature import Feature, Inputs
from rankloom.search.models import Models
from rankloom.tables.schema import VALUED


def features(models: Models) -> Iterator[Feature]:
    schema = models.schema

    def of_searcher(*kinds: str) -> list[str]:
        return [field.name for field in models.context if field.kind in kinds]

    for name in of_searcher("location"):
        for own in schema.names("location"):
            yield Feature(f"distance_km:{name}:{own}", partial(_distance, name, own), probes=own)
    for name in of_searcher("number", "date"):
        yield Feature(f"searcher:{name}", partial(_searchers_number, name))
        for own in _counterpart(name, schema.names("number", "date")):
            yield Feature(f"difference:{name}", partial(_difference, name, own), probes=own)
    for name in of_searcher("category", "list"):
        for own in _counterpart(name, schema.names(*VALUED)):
            yield Feature(f"same:{name}", partial(_shared_values, name, own), probes=own)
    for asked in (field for field in models.context if field.kind == "vector"):
        for held in schema.fields:
            if held.kind == "vector" and held.dimension == asked.dimension:
                compute = partial(_cosine, asked.name, held.name)
                yield Feature(f"alike:{asked.name}:{held.name}", compute, probes=held.name)


def _counterpart(name: str, fields: Container[str]) -> list[str]:
    """The document's field, if any, to compare with a searcher's: `country` for `user_country`, too."""
    return [own for own in (name, name.partition("_")[2]) if own in fields][:1]


def _distance(name: str, own: str, inputs: Inputs) -> np.ndarray:
    origins = inputs.queries.records.locations[name][inputs.owners]
    return distance_km(origins, inputs.documents.locations[own][inputs.rows.values])


def _searchers_number(name: str, inputs: Inputs) -> np.ndarray:
    return inputs.queries.records.numbers[name][inputs.owners]


def _difference(name: str, own: str, inputs: Inputs) -> np.ndarray:
    return inputs.documents.numbers[own][inputs.rows.values] - _searchers_number(name, inputs)


def _shared_values(name: str, own: str, inputs: Inputs) -> np.ndarray:
    asked, held = inputs.queries.records.values[name], inputs.documents.values[own].take(inputs.rows.values)
    is_shared = asked.find(Ragged(held.values, held.offsets[inputs.rows.offsets])) >= 0
    return np.where(asked.lengths[inputs.owners], held.sums(is_shared), np.nan)


def _cosine(name: str, own: str, inputs: Inputs) -> np.ndarray:
    asked = unit_rows(inputs.queries.records.vectors[name])[inputs.owners]
    cosine = (asked * unit_rows(inputs.documents.vectors[own][inputs.rows.values])).sum(axis=1)
    return np.where(cosine != 0, cosine, np.nan)


def distance_km(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Great-circle distances between (n, 2) latitudes and longitudes in degrees."""
    first, second = np.radians(first), np.radians(second)
    halves = np.sin((first - second) / 2) ** 2
    haversine = halves[:, 0] + np.cos(first[:, 0]) * np.cos(second[:, 0]) * halves[:, 1]
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
