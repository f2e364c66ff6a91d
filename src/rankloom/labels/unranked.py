"""Pages whose order is no ranking, and pinned hits. A log marks them by their `source`."""

import numpy as np

from rankloom.tables import Table

SORTED, BROWSED = "sorted", "browsed"
UNRANKED = [SORTED, BROWSED]
PINNED = "pinned"  # one hit, on a page whose others were ranked


def unranked_rows(table: Table) -> np.ndarray:
    """(rows,) bool. A click there says little of relevance, and its position nothing of the ranking's."""
    return table.select(["source"]).text("source").is_in(UNRANKED).fill_null(False).to_numpy()


def pinned_rows(table: Table) -> np.ndarray:
    """(rows,) bool. A rule put the hit there, so neither a click nor the lack of one says anything."""
    return table.select(["source"]).text("source").eq_missing(PINNED).to_numpy()
