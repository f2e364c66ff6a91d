"""How a candidate compares with what the searcher has just clicked. Without a session these are missing."""

from collections.abc import Callable, Iterator

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index.vectors import cosines
from rankloom.search.features.feature import Feature, Inputs
from rankloom.search.models import RECENT, Models
from rankloom.tables.schema import VALUED


def features(models: Models) -> Iterator[Feature]:
    if models.recent_weight is None:
        return
    yield _feature("recent_count", lambda inputs, _: _clicked(inputs).lengths[inputs.owners], "", False)
    yield _feature("recent_itself", _is_clicked, "", False)
    for name in models.embeddings:
        yield _feature(f"recent_cosine:{name}", _cosine, name, True)
    for name in models.schema.names(*VALUED):
        yield _feature(f"recent_same:{name}", _shared_values, name, True)._replace(probes=name)
    for name in models.schema.names("number"):
        yield _feature(f"recent_nearness:{name}", _nearness, name, True)._replace(probes=name)


def _feature(name: str, compute: Callable[[Inputs, str], np.ndarray], of: str, rising: bool) -> Feature:
    def in_a_session(inputs: Inputs) -> np.ndarray:
        if RECENT not in inputs.queries.records.extras:
            return np.full(len(inputs.owners), np.nan)
        return np.where(_clicked(inputs).lengths[inputs.owners], compute(inputs, of), np.nan)

    return Feature(name, in_a_session, rising)


def _clicked(inputs: Inputs) -> Ragged:
    return inputs.queries.records.extras[RECENT]


def _is_clicked(inputs: Inputs, _: str) -> np.ndarray:
    return _clicked(inputs).find(inputs.rows.holding(inputs.documents.keys[inputs.rows.values])) >= 0


def _cosine(inputs: Inputs, name: str) -> np.ndarray:
    centres = inputs.queries.records.extras[RECENT, "embedding", name]
    return cosines(centres, inputs.documents.embeddings[name], *inputs.rows)


def _shared_values(inputs: Inputs, name: str) -> np.ndarray:
    """How many of the candidate's values a clicked document has, on average."""
    seen, places = inputs.queries.records.extras[RECENT, "values", name].distinct()
    held = inputs.documents.values[name].take(inputs.rows.values)
    counts = np.bincount(places, minlength=len(seen.values) + 1)  # The last is of a value that none has.
    shared = held.sums(counts[seen.find(Ragged(held.values, held.offsets[inputs.rows.offsets]))])
    return shared / np.maximum(_clicked(inputs).lengths, 1)[inputs.owners]


def _nearness(inputs: Inputs, name: str) -> np.ndarray:
    usual = inputs.queries.records.extras[RECENT, "number", name][inputs.owners]
    return -np.abs(inputs.documents.numbers[name][inputs.rows.values] - usual)
