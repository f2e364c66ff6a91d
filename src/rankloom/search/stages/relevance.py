"""Remove the candidates that the relevance filter, learned from ratings, finds irrelevant."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rankloom.search.models import KEYWORD, Models
from rankloom.search.relevance_filter import FIRST_PAGE
from rankloom.search.request import Request
from rankloom.search.stages.stage import Stage
from rankloom.search.tier import Tier

_REMOVED_NAMED = 10


class _Verdict(NamedTuple):
    threshold: float
    chances: np.ndarray  # (candidates,) of being relevant


class RemoveIrrelevant(Stage):
    name, removes = "filter", True

    @staticmethod
    def applies(models: Models, request: Request) -> bool:
        return request.stage == "ranked" and models.relevance is not None

    def apply(self, tier: Tier) -> None:
        relevance, candidates = tier.batch.models.relevance, tier.candidates
        assert relevance is not None
        chances = relevance.model.chances(tier.features.names, tier.features.matrix, tier.scores)
        on_first_page = np.zeros(len(chances), bool)
        on_first_page[candidates.docs.best(tier.scores, FIRST_PAGE).values] = True
        by_keyword = np.isfinite(candidates.ranks[KEYWORD])
        kept = relevance.keeps(chances, by_keyword, on_first_page)
        # Raters seldom meet a slip, and every result looks far from a word that was typed wrongly.
        is_respelt = np.array([any(word.is_respelt for word in each) for each in tier.batch.queries.words])
        kept |= by_keyword & is_respelt[candidates.docs.owners]
        tier.evidence[self.name] = _Verdict(relevance.threshold, chances)
        tier.keep(kept)

    def notices(self, tier: Tier) -> Iterator[str]:
        if removed := len(self._removed_from_page(tier)):
            best = min(tier.batch.request.end, len(tier.scores))
            yield f"the relevance filter removed {removed:,} of the best {best:,} results."

    def plan(self, tier: Tier) -> Iterator[str]:
        (threshold, chances), kept = tier.evidence[self.name], _kept(tier)
        yield (
            f"relevance filter: removed {(~kept).sum():,} of {len(kept):,} candidates, "
            f"which scored below {threshold:.3f}"
        )
        if len(removed := self._removed_from_page(tier)):
            places, more = removed[:_REMOVED_NAMED], len(removed) - _REMOVED_NAMED
            ids = tier.batch.snapshot.ids(tier.candidates.docs.values[places])
            named = ", ".join(f"{each} ({chances[at]:.3f})" for each, at in zip(ids, places, strict=True))
            yield f"removed from the results: {named}{f' and {more:,} more' if more > 0 else ''}"

    def explain(self, tier: Tier) -> dict[str, list[Any]]:
        return {"relevance": tier.evidence[self.name].chances[tier.places.values].tolist()}

    def _removed_from_page(self, tier: Tier) -> np.ndarray:
        """The places of the candidates that would have been on this page, or on an earlier one."""
        best = tier.candidates.docs.best(tier.scores, tier.batch.request.end).values
        return best[~_kept(tier)[best]]


def _kept(tier: Tier) -> np.ndarray:
    """After every stage, since a later one may have spared a candidate."""
    assert tier.kept is not None
    return tier.kept
