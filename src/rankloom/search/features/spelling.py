"""Character trigrams of the query and the title, which forgive typing errors and other transliterations."""

from collections.abc import Iterator

import numpy as np

from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.field_match import shared_trigrams
from rankloom.search.models import Models


def features(models: Models) -> Iterator[Feature]:
    yield Feature("trigrams_of_query", part(_shares, 0))
    yield Feature("trigrams_of_title", part(_shares, 1))
    yield from Feature("trigrams", part(_shares, 2)).with_ratio()


def _shares(inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    asked, titles = inputs.queries.records.spelling, inputs.documents.spelling
    of_query, of_title = shared_trigrams(asked, titles, inputs.rows)
    return of_query, of_title, np.sqrt(of_query * of_title)
