"""A sample of a log's pages whose searcher had clicked before, with what they had clicked by then."""

import numpy as np
import polars as pl

from rankloom.tables import Table

RECENT_IDS = "recent_ids"
_MOST_PAGES = 200_000


class VisitSampler:
    """Keeps the pages with the smallest hashes, so the order of the rows makes no difference."""

    def __init__(self) -> None:
        self.pages = pl.DataFrame(schema={"page": pl.Int32, "visit": pl.UInt64, "recent": pl.List(pl.String)})

    def add(self, table: Table, pages: np.ndarray, hashes: np.ndarray) -> None:
        """One row of each new page."""
        if len(table) and table.frame[RECENT_IDS].count():
            new = pl.DataFrame([pages, hashes, table.lists(RECENT_IDS)], self.pages.schema, orient="col")
            new = new.filter(pl.col("recent").list.len() > 0)
            self.pages = pl.concat([self.pages, new]).bottom_k(_MOST_PAGES, by="visit")
