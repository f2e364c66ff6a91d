"""Collectors turn a single search's ranking into what its caller gets. Each adds its part to the `Page`."""

from collections.abc import Callable

from rankloom.search.collectors.correction import correction
from rankloom.search.collectors.explanations import explanations, provenance
from rankloom.search.collectors.fields import stored_fields
from rankloom.search.collectors.groups import groups
from rankloom.search.collectors.highlights import highlights
from rankloom.search.collectors.matches import edge_notices, facets
from rankloom.search.collectors.page import Page

COLLECTORS: list[Callable[[Page], None]] = [
    provenance,
    edge_notices,
    facets,
    correction,
    stored_fields,
    groups,
    highlights,
    explanations,
]
