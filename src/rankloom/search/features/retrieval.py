"""What the sources made of a candidate."""

from collections.abc import Iterator

import numpy as np

from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import KEYWORD, Models
from rankloom.search.request import DEFAULTS
from rankloom.search.sources import sources_for
from rankloom.search.sources.exact import EXACT


def features(models: Models) -> Iterator[Feature]:
    sources = sources_for(models, DEFAULTS)
    names = tuple(each.name for each in sources)
    yield from Feature("bm25", part(_scores, names.index(KEYWORD), names)).with_ratio()
    for at, each in enumerate(sources):
        if each.name == EXACT:  # Its scores say which name matched, and its ranks say no more.
            yield Feature("exact_match", part(_scores, at, names), rising=True)
        else:
            yield Feature(
                f"1/rank:{each.name}", part(_inverse_ranks, at, names), each.rising, each.uses_labels
            )


def _scores(inputs: Inputs, names: tuple[str, ...]) -> np.ndarray:
    return _rows(inputs.candidates.all_scores, tuple(inputs.candidates.proposals), names)


def _inverse_ranks(inputs: Inputs, names: tuple[str, ...]) -> np.ndarray:
    return np.reciprocal(_rows(inputs.candidates.all_ranks, inputs.candidates.ranked_by, names))


def _rows(table: np.ndarray, held: tuple[str, ...], wanted: tuple[str, ...]) -> np.ndarray:
    return table if held == wanted else table[list(map(held.index, wanted))]
