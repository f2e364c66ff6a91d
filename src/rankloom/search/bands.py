"""Boosting and burying: the bands into which rules part a search's documents."""

from collections.abc import Callable

from rankloom.query.expressions import Not
from rankloom.search.paging import Band
from rankloom.search.rules.effects import Firing
from rankloom.search.sources.exact import EXACT, SAME_CODE
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Snapshot, view_of


def bands_of(firing: Firing, whole: Band, first: Tier | None, close: Callable[[], Snapshot]) -> list[Band]:
    """Only `close` matches are boosted, so that a poor match never leads. Burying beats boosting."""
    boosted, buried, view = firing.any_of("boost"), firing.any_of("bury"), whole.view
    if boosted is None and buried is None:
        return [whole]
    bands = []
    if (
        first is not None
        and (is_named := first.candidates.scores.get(EXACT, first.scores[:0]) >= SAME_CODE).any()
    ):
        named = first.candidates.docs.values[is_named]  # by its id or code, which neither overrules
        named = named[view.contains(named)]
        bands.append(Band(view_of(view, named), True))
    if boosted is not None:
        raised = close().narrowed(boosted, {})
        bands.append(Band(raised.narrowed(Not(buried), {}) if buried else raised, True, "boost"))
    if buried is None:
        return [*bands, whole]
    rest, last = view.narrowed(Not(buried), {}), view.narrowed(buried, {})
    return [*bands, whole._replace(view=rest), whole._replace(view=last, cause="bury")]
