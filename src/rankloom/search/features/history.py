"""What past searches say of a candidate: how popular it is, and the votes of those like this one."""

from collections.abc import Iterator

import numpy as np

from rankloom.search.features.feature import Feature, Inputs, once, part
from rankloom.search.models import Models
from rankloom.search.sources.votes import VOTES


def features(models: Models) -> Iterator[Feature]:
    if models.past_searches is not None and models.uses_source(VOTES):
        yield Feature("popularity", _popularity, rising=True, uses_labels=True)
        for at, name in enumerate(models.past_searches.tally_names):
            yield from Feature(name, part(_votes, at), rising=True, uses_labels=True).with_ratio()


@once
def _keys(inputs: Inputs) -> np.ndarray:
    return inputs.documents.keys[inputs.rows.values]


def _popularity(inputs: Inputs) -> np.ndarray:
    assert inputs.models.past_searches is not None
    return inputs.models.past_searches.popularity(_keys(inputs))


def _votes(inputs: Inputs) -> np.ndarray:
    """(tallies, candidates)"""
    keys, counts = inputs.candidates.proposals[VOTES].evidence
    padded = np.concatenate([counts, np.zeros((len(counts), 1))], axis=1)  # for a candidate with no vote
    return padded.take(keys.find(inputs.rows.holding(_keys(inputs))), axis=1)
