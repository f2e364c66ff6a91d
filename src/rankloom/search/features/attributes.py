"""A candidate's numbers, dates and booleans, and how they compare with any number in the query.

Such a number is often a year, a size or a sequel, and then a near miss is no match.
"""

from collections.abc import Iterator

import numpy as np

from rankloom._arrays import Ragged
from rankloom.search.features.feature import Feature, Inputs, once, part
from rankloom.search.field_match import smallest_gaps, unshared_numbers
from rankloom.search.models import Models
from rankloom.text.ngrams import whole_numbers


def features(models: Models) -> Iterator[Feature]:
    yield Feature("numbers_only_in_query", part(_unshared, 0))
    yield Feature("numbers_only_in_title", part(_unshared, 1))
    for name in models.schema.names("number", "date"):
        is_date = name in models.schema.names("date")
        yield Feature(f"value:{name}", part(_value_and_gap, 0, name, is_date))
        yield Feature(f"gap_to_query:{name}", part(_value_and_gap, 1, name, is_date), probes=name)
    for name in models.schema.names("boolean"):
        yield Feature(f"value:{name}", part(_value_and_gap, 0, name, False))


@once
def _in_query(inputs: Inputs) -> Ragged:
    return whole_numbers(inputs.queries.records.spelling)


def _unshared(inputs: Inputs) -> np.ndarray:
    in_title = whole_numbers(inputs.documents.spelling.take(inputs.rows.values))
    return unshared_numbers(_in_query(inputs), in_title, inputs.rows)


def _value_and_gap(inputs: Inputs, field: str, is_date: bool) -> tuple[np.ndarray, np.ndarray]:
    # A date counts days, since float32 would round its seconds. A query names its year.
    values = inputs.documents.numbers[field][inputs.rows.values] / (86400 if is_date else 1)
    as_typed = 1970 + np.floor(values / 365.2425) if is_date else values
    return values, smallest_gaps(_in_query(inputs), as_typed, inputs.rows)
