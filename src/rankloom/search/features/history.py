"""What past searches say of a candidate: how popular it is, and the votes of those like this one."""

from collections.abc import Iterator

import numpy as np

from rankloom._arrays import slot_of, slots_for
from rankloom._jit import kernel
from rankloom.index.postings import span_sizes
from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import Models
from rankloom.search.sources.votes import VOTES


def features(models: Models) -> Iterator[Feature]:
    if models.past_searches is not None and models.uses_source(VOTES):
        yield Feature("popularity", part(_history, 0), rising=True, uses_labels=True)
        for at, name in enumerate(models.past_searches.tally_names, 1):
            yield from Feature(name, part(_history, at), rising=True, uses_labels=True).with_ratio()


def _history(inputs: Inputs) -> np.ndarray:
    past, (voted, counts) = inputs.models.past_searches, inputs.candidates.proposals[VOTES].evidence
    assert past is not None
    answered = *past.by_document[:2], len(past.norms)
    return popularity_and_votes(inputs.documents.keys, *inputs.rows, *answered, *voted, counts)


@kernel
def popularity_and_votes(
    all_keys: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
    answers: np.ndarray,
    answer_offsets: np.ndarray,
    searches: int,
    voted: np.ndarray,
    voted_offsets: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """All keys, rows (n,) with offsets, postings of past searches by key, `Tallies` -> (tallies + 1, n).

    Popularity is the share of past searches to which a document was relevant, per thousand.
    """
    keys, result = np.empty(len(rows), np.uint64), np.zeros((len(counts), len(rows)), np.float32)
    for at, row in enumerate(rows):
        keys[at] = all_keys[row]
    for at, count in enumerate(span_sizes(answers, answer_offsets, keys)):
        result[0, at] = count * (1000 / searches)
    for query in range(len(row_offsets) - 1):
        slots = slots_for(voted, voted_offsets[query], voted_offsets[query + 1])
        for at in range(row_offsets[query], row_offsets[query + 1]):
            place = slots[slot_of(slots, voted, keys[at])]
            if place >= 0:
                for tally in range(len(counts) - 1):
                    result[1 + tally, at] = counts[tally, place]
    return result
