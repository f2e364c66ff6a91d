"""Guarantees that no model can override: what the query names exactly comes first, and is never removed."""

from typing import Any

import numpy as np

from rankloom._arrays import Ragged
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.sources.exact import EXACT, MEANINGS, OVERRULED, SAME_TITLE, SAME_WORDS, Exact
from rankloom.search.stages.stage import Stage
from rankloom.search.tier import Tier


class ExactFirst(Stage):
    name = "exact"

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return bool(Exact.of(models, request))

    def apply(self, tier: Tier) -> None:
        if len(tier.candidates.proposals[EXACT].scores):
            kinds = tier.candidates.scores[EXACT]
            tier.scores = exact_first(tier.candidates.docs, tier.scores, kinds)
            tier.kept = None if tier.kept is None else tier.kept | (kinds > 0)

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        kinds = tier.candidates.scores[EXACT][tier.places.values].tolist()
        return {"exact": [MEANINGS.get(kind, "id") if kind else None for kind in kinds]}


def exact_first(docs: Ragged, scores: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """`scores`, with each match of an id or a code raised above the rest, and the best match of a title.

    Of several documents with that title, one is promised. The scores decide the place of the others.
    """
    if not len(named := np.flatnonzero(kinds > OVERRULED)):
        return scores
    owners = docs.owners
    named = named[np.lexsort((-scores[named], -kinds[named], owners[named]))]
    is_title = (kinds[named] == SAME_WORDS) | (kinds[named] == SAME_TITLE)
    is_repeat = np.append(False, is_title[:-1] & is_title[1:] & (np.diff(owners[named]) == 0))
    named = named[~is_repeat]
    raised = Ragged.from_lengths(named, np.bincount(owners[named], minlength=docs.rows))
    tops = np.full(docs.rows, -np.inf)
    np.maximum.at(tops, owners, scores)
    scores = scores.astype(float)
    scores[raised.values] = (tops + raised.lengths)[raised.owners] - raised.positions
    return scores
