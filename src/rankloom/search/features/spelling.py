"""Character trigrams of the query and the title, which forgive typing errors and other transliterations."""

from collections.abc import Iterator

import numpy as np

from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import Models
from rankloom.search.title_match import shared_trigrams


def features(models: Models) -> Iterator[Feature]:
    yield Feature("trigrams_of_query", part(_shares, 0))
    yield Feature("trigrams_of_title", part(_shares, 1))
    yield from Feature("trigrams", part(_shares, 2)).with_ratio()


def _shares(inputs: Inputs) -> np.ndarray:
    return shared_trigrams(inputs.queries.records.spelling, inputs.documents.spelling, inputs.rows)
