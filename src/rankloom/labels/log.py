"""A click log in 11 bytes a row, and what it says: looks and clicks over time, and hard positives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom.clicks.examination import LAST_POSITION, STRETCHES, Examination, estimate_examination
from rankloom.clicks.searches import Numbering, SearchBook
from rankloom.tables import Table
from rankloom.tables.cells import COMPACT_DATE, SERIAL_DAYS, serial_seconds, without_placeholders
from rankloom.tables.table import first_true

# A log with timestamps has four periods, which start after these shares of its searches.
# Without them, a coin makes each search early or recent.
EARLY, RECENT, VALIDATION, REPORT = range(4)
PERIOD_STARTS = 0.45, 0.8, 0.9

_PAGE_COLUMNS = "search_id", "session_id", "timestamp"
_ROWS_AT_ONCE = 2_000_000
_LOOK = 1 << 20  # Looks are whole numbers of small parts, so that their sums don't depend on the order.
_REFORMULATED_WITHIN_SECONDS = 300
_YEAR_5000 = 1e11  # a later timestamp counts thousandths of a second, or less


class Tally(NamedTuple):
    """Frames of `search`, `doc`, `period`, `clicks` and `looks`, each for the next range of searches."""

    parts: list[pl.DataFrame]
    starts: np.ndarray  # the first search of each part
    hard_positives: pl.DataFrame  # search, doc, period
    examination: Examination | None
    period_starts: np.ndarray | None  # seconds since 1970 of all but the first; None without timestamps


@dataclass
class _Rows:
    page: np.ndarray  # int32
    doc: np.ndarray  # int32
    position: np.ndarray  # uint16
    clicked: np.ndarray


class ClickLog:
    """Takes batches of rows in any order. A page is one showing of results: a `search_id`."""

    def __init__(self, book: SearchBook) -> None:
        self._book, self._numbering = book, Numbering()
        self._rows: list[_Rows] = []
        self._searches: list[np.ndarray] = []  # of each page
        self._sessions: list[np.ndarray] = []  # hashes; 0 where a page has no session or no id
        self._coins: list[np.ndarray] = []
        self._times = np.zeros(0)
        self._succeeded = np.zeros(0, bool)

    def add(self, table: Table, docs: np.ndarray) -> None:
        """`docs` is -1 where a row names no document of the catalogue. Its search still took place."""
        known, clicked = docs >= 0, table.flags("clicked")
        pages = self._pages(table)
        self._succeeded[pages[clicked]] = True
        positions = np.ones(len(table))
        if "position" in table.columns:
            positions = table.numbers("position")
            if (row := first_true(known & ~(positions >= 0))) is not None:
                raise table.error(
                    row, "`position` is empty or negative. Number the results of a search from 1."
                )
        positions = np.minimum(positions[known], LAST_POSITION - 1).astype(np.uint16)
        self._rows.append(_Rows(pages[known], docs[known].astype(np.int32), positions, clicked[known]))

    def _pages(self, table: Table) -> np.ndarray:
        # The rows of a page repeat its cells, which are folded and parsed only once.
        repeated = [name for name in (*self._book.columns, *_PAGE_COLUMNS) if name in table.columns]
        head_of_row, first_rows = Numbering().assign(table.select(repeated).frame.hash_rows().to_numpy())
        heads = table.take(first_rows).select([*self._book.columns, *_PAGE_COLUMNS])
        searches, times = self._book.number(heads), _seconds(heads)
        # A database exports NULL for a missing id, and those searches are not one session.
        ids, sessions = (without_placeholders(heads.text(name)) for name in ("search_id", "session_id"))
        keys = pl.DataFrame([pl.Series("search", searches), ids, sessions])
        keys = keys.with_columns(time=np.where(ids.is_null(), times, 0))
        pages, new = self._numbering.assign(keys.hash_rows().to_numpy())
        is_traced = (ids.is_not_null() & sessions.is_not_null()).to_numpy()
        self._searches.append(searches[new])
        self._sessions.append((sessions.hash().to_numpy() * is_traced)[new])
        self._coins.append((ids.hash().to_numpy()[new] % 2).astype(np.uint8))
        self._times = np.append(self._times, times[new])
        self._succeeded = np.append(self._succeeded, np.zeros(len(new), bool))
        np.fmin.at(self._times, pages, times)
        return pages[head_of_row]

    def tally(self, correct: bool) -> Tally:
        """Uses up the rows. A look is an impression, times its position's examination if `correct`."""
        if not ((self._times < SERIAL_DAYS[0]) | (self._times > SERIAL_DAYS[1])).any():
            self._times = serial_seconds(self._times)
        searches, timed = np.concatenate(self._searches), self._times[~np.isnan(self._times)]
        is_timed = len(timed) > 0 and timed.min() < timed.max()

        def divided(shares: np.ndarray | tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """The times at which these shares end, and each page's part. No time is the earliest."""
            starts = np.quantile(timed, shares, method="higher") if is_timed else np.zeros(0)
            return starts, starts.searchsorted(np.nan_to_num(self._times, nan=-np.inf), "right").astype(
                np.uint8
            )

        period_starts, periods = divided(PERIOD_STARTS)
        periods = periods if is_timed else np.concatenate(self._coins)
        if any((rows.position == 0).any() for rows in self._rows):
            for rows in self._rows:
                rows.position += 1
        sample = self._sample(searches, divided(np.arange(1, STRETCHES) / STRETCHES)[1])
        examination = estimate_examination(sample)
        del sample
        hard_positives = self._hard_positives(searches, periods)
        weights = np.ones(LAST_POSITION + 1)
        if examination and correct:
            weights = examination.at(np.arange(LAST_POSITION + 1))
        elif examination:
            examination = replace(examination, is_applied=False)
        starts = self._part_starts(searches)
        parts = list(self._parts(searches, periods, np.ceil(weights * _LOOK).astype(np.int64), starts))
        return Tally(parts, starts, hard_positives, examination, period_starts if is_timed else None)

    def _sample(self, searches: np.ndarray, stretches: np.ndarray) -> pl.DataFrame:
        """Every row of as many (search, doc) pairs as the curve can use."""
        step = sum(len(rows.page) for rows in self._rows) // _ROWS_AT_ONCE + 1
        return pl.concat(
            pl.DataFrame(
                vars(rows) | {"search": searches[rows.page], "stretch": stretches[rows.page]}
            ).filter((pl.col("search").cast(pl.Int64) + pl.col("doc")) % step == 0)
            for rows in self._rows
        )

    def _hard_positives(self, searches: np.ndarray, periods: np.ndarray) -> pl.DataFrame:
        """Where a search got no click, and the session's next search led to a document."""
        sessions = np.concatenate(self._sessions)
        times = np.zeros(len(sessions)) if np.isnan(self._times).all() else self._times
        order = np.lexsort((times, sessions))
        this, following = order[:-1], order[1:]
        reworded = (sessions[this] == sessions[following]) & (searches[this] != searches[following])
        soon = times[following] - times[this] <= _REFORMULATED_WITHIN_SECONDS
        rescues = reworded & soon & (sessions[this] != 0) & ~self._succeeded[this]
        failed = np.full(len(sessions), -1, np.int32)
        failed[following[rescues]] = searches[this[rescues]]
        pages = np.concatenate([rows.page[rows.clicked] for rows in self._rows])
        docs = np.concatenate([rows.doc[rows.clicked] for rows in self._rows])
        reached = pl.DataFrame({"search": failed[pages], "doc": docs, "period": periods[pages]})
        return reached.filter(pl.col("search") >= 0).unique()

    def _part_starts(self, searches: np.ndarray) -> np.ndarray:
        sizes = np.zeros(len(self._book), np.int64)
        for rows in self._rows:
            sizes += np.bincount(searches[rows.page], minlength=len(sizes))
        return np.unique((sizes.cumsum() - sizes) // _ROWS_AT_ONCE, return_index=True)[1]

    def _parts(
        self, searches: np.ndarray, periods: np.ndarray, weights: np.ndarray, starts: np.ndarray
    ) -> Iterator[pl.DataFrame]:
        def summed(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.group_by("search", "doc", "period").agg(pl.sum("clicks", "looks"))

        pieces: list[list[pl.DataFrame]] = [[] for _ in starts]
        while self._rows:
            rows = self._rows.pop()
            counts = {"clicks": rows.clicked.astype(np.uint32), "looks": weights[rows.position]}
            keys = {"search": searches[rows.page], "doc": rows.doc, "period": periods[rows.page]}
            frame = summed(pl.DataFrame(keys | counts))
            part_of_row = starts.searchsorted(frame["search"].to_numpy(), "right") - 1
            for part, own in enumerate(pieces):
                own.append(frame.filter(part_of_row == part))
        while pieces:
            yield summed(pl.concat(pieces.pop(0)))


def _seconds(table: Table) -> np.ndarray:
    """Since 1970, from dates or numbers or a mix of both; NaN where empty."""
    if table.frame["timestamp"].dtype.is_temporal():
        return table.dates("timestamp")
    text = table.text("timestamp")
    if text.count() and text.str.contains(COMPACT_DATE).all():
        return table.dates("timestamp")
    is_number = text.str.contains(r"^[-+]?\d+([.,]\d+)?([eE]\+?\d+)?$").fill_null(False).to_numpy()
    seconds = np.empty(len(table))
    seconds[is_number] = table.filter(is_number).numbers("timestamp")
    seconds[~is_number] = table.filter(~is_number).dates("timestamp")
    for _ in range(3):
        seconds[seconds > _YEAR_5000] /= 1000
    return seconds
