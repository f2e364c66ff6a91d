"""What the caller of `rank` made of a candidate. In any other search these are missing."""

from collections.abc import Iterator

import numpy as np

from rankloom.labels.caller_lists import LISTED, LISTED_SCORES
from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import Models

CALLERS_RANK = "1/rank:caller"


def features(models: Models) -> Iterator[Feature]:
    if models.knows_lists:
        yield Feature(CALLERS_RANK, part(_rank_and_score, 0), rising=True)
        yield (score := Feature("caller_score", part(_rank_and_score, 1), rising=True))
        yield score.as_gap(score.name)  # A ratio would turn round where scores are negative.


def _rank_and_score(inputs: Inputs) -> np.ndarray:
    extras = inputs.queries.records.extras
    if LISTED not in extras:
        return np.full((2, len(inputs.owners)), np.nan)
    places = extras[LISTED].find(inputs.rows.holding(inputs.documents.keys[inputs.rows.values]))
    given = 1 / (1 + extras[LISTED].positions), extras[LISTED_SCORES].values
    return np.array([np.append(each, np.nan)[places] for each in given])
