"""What the sources made of a candidate."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rankloom.search.features.feature import Feature, Inputs
from rankloom.search.models import KEYWORD, Models
from rankloom.search.request import DEFAULTS
from rankloom.search.sources import sources_for
from rankloom.search.sources.exact import EXACT


def features(models: Models) -> Iterator[Feature]:
    yield from Feature("bm25", lambda inputs: inputs.candidates.scores[KEYWORD]).with_ratio()
    for each in sources_for(models, DEFAULTS):
        if each.name == EXACT:  # Its scores say which name matched, and its ranks say no more.
            yield Feature("exact_match", lambda inputs: inputs.candidates.scores[EXACT], rising=True)
        else:
            yield Feature(
                f"1/rank:{each.name}", partial(_inverse_rank, each.name), each.rising, each.uses_labels
            )


def _inverse_rank(source: str, inputs: Inputs) -> np.ndarray:
    return 1 / inputs.candidates.ranks[source]
