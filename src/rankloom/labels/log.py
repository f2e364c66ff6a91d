"""A click log, held in 11 bytes a row and then summed into clicks, looks and hard positives by period.

A look is an impression weighted by the chance that its position was examined.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.labels.examination import LAST_POSITION, STRETCHES, Examination, estimate_examination
from rankloom.labels.searches import Numbering, SearchCollector
from rankloom.labels.visits import RECENT_IDS, VisitSampler
from rankloom.settings.labels import LabelSettings
from rankloom.tables import Table
from rankloom.tables.cells import COMPACT_DATE, SERIAL_DAYS, serial_seconds, without_placeholders
from rankloom.tables.table import first_true

# A log with timestamps has four periods, which start after these shares of its searches.
# Without timestamps, the hash of its id assigns each search to EARLY or RECENT.
EARLY, RECENT, VALIDATION, REPORT = range(4)
PERIOD_STARTS = 0.45, 0.8, 0.9

_PAGE_COLUMNS = "search_id", "session_id", "timestamp"
_EVENT_COLUMNS = "clicked", "carted", "purchased"  # weakest first
_UNITS_PER_CLICK = 64
_ROWS_AT_ONCE = 2_000_000
_UNITS_PER_LOOK = 1 << 20  # Fixed-point, so that sums don't depend on the order of the rows.
_REFORMULATED_WITHIN_SECONDS = 300
_NUMBERED_ID = r"^\D*(\d+(?:\.\d+)?)$"
_YEAR_5000 = 1e11  # in seconds; a larger timestamp is in milli-, micro- or nanoseconds


class Tally(NamedTuple):
    """Frames of `search`, `doc`, `period`, `clicks`, `worth` and `looks`, each for one range of searches.

    `worth` is the clicks, with each that led to a cart or a purchase at its weight.
    """

    parts: list[pl.DataFrame]
    starts: np.ndarray  # the first search of each part
    hard_positives: pl.DataFrame  # search, doc, period
    examination: Examination | None
    period_starts: np.ndarray | None  # seconds since 1970 of all but the first; None without timestamps
    pinned: pl.DataFrame  # search, doc
    visits: (
        pl.DataFrame
    )  # the rows of clicked pages that had a session: visit, recent, search, period, doc, worth


@dataclass
class _Rows:
    page: np.ndarray  # int32
    doc: np.ndarray  # int32
    position: np.ndarray  # uint16
    event: np.ndarray  # uint8: 0, or the strongest of `_EVENT_COLUMNS`, from 1

    @property
    def clicked(self) -> np.ndarray:
        return self.event > 0


class ClickLog:
    """Takes batches of rows in any order. A page is one showing of results: a `search_id`."""

    def __init__(self, collector: SearchCollector) -> None:
        self._collector, self._numbering = collector, Numbering()
        self._rows: list[_Rows] = []
        self._spellings: list[np.ndarray] = []  # of each page's search
        self._sessions: list[np.ndarray] = []  # hashes; 0 where a page has no session or no id
        self._ids: list[np.ndarray] = []  # hashes
        self._id_numbers: list[np.ndarray] = []  # NaN where an id is not numbered
        self._times = np.zeros(0)
        self._has_click = np.zeros(0, bool)
        self._pinned = pl.DataFrame(schema={"spelling": pl.Int32, "doc": pl.Int32})
        self._visits = VisitSampler()

    def add(self, table: Table, docs: np.ndarray, is_pinned: np.ndarray, events: np.ndarray) -> None:
        """`docs` is -1 where a row names no document of the catalogue. Its search still took place."""
        known = (docs >= 0) & ~is_pinned
        pages = self._pages(table)
        self._has_click[pages[events > 0]] = True
        if (is_pinned := is_pinned & (docs >= 0)).any():
            columns = [np.concatenate(self._spellings)[pages[is_pinned]], docs[is_pinned]]
            pinned = pl.DataFrame(columns, self._pinned.schema, orient="col")
            self._pinned = pl.concat([self._pinned, pinned]).unique()
        positions = np.ones(len(table))
        if "position" in table.columns:
            positions = table.numbers("position")
            if (row := first_true(known & ~(positions >= 0))) is not None:
                raise table.error(
                    row, "`position` is empty or negative. Number the results of a search from 1."
                )
        positions = np.minimum(positions[known], LAST_POSITION - 1).astype(np.uint16)
        self._rows.append(_Rows(pages[known], docs[known].astype(np.int32), positions, events[known]))

    def _pages(self, table: Table) -> np.ndarray:
        # The rows of a page repeat its cells, which are folded and parsed only once.
        repeated = list(dict.fromkeys([*self._collector.columns, *_PAGE_COLUMNS]))
        cells = table.select([name for name in repeated if name in table.columns]).frame
        distinct_of_row, first_rows = Numbering().assign(cells.hash_rows().to_numpy())
        distinct_rows = table.take(first_rows).select(repeated)
        spellings, times = self._collector.add(distinct_rows), _seconds(distinct_rows)
        # A database exports NULL for a missing id, and those searches are not one session.
        ids, sessions = (
            without_placeholders(distinct_rows.text(name)) for name in ("search_id", "session_id")
        )
        keys = pl.DataFrame([pl.Series("search", spellings), ids, sessions])
        keys = keys.with_columns(time=np.where(ids.is_null(), times, 0))
        pages, new = self._numbering.assign(keys.hash_rows().to_numpy())
        if RECENT_IDS in table.columns:
            hashes = pl.DataFrame([ids, sessions]).with_columns(time=keys["time"]).hash_rows().to_numpy()
            self._visits.add(table.select([RECENT_IDS]).take(first_rows[new]), pages[new], hashes[new])
        has_session = (ids.is_not_null() & sessions.is_not_null()).to_numpy()
        self._spellings.append(spellings[new])
        self._sessions.append((sessions.hash().to_numpy() * has_session)[new])
        self._ids.append(ids.hash().to_numpy()[new])
        self._id_numbers.append(
            ids.gather(new).str.extract(_NUMBERED_ID).cast(pl.Float64, strict=False).to_numpy()
        )
        self._times = np.append(self._times, times[new])
        self._has_click = np.append(self._has_click, np.zeros(len(new), bool))
        np.fmin.at(self._times, pages, times)
        return pages[distinct_of_row]

    def tally(self, search_of_spelling: np.ndarray, settings: LabelSettings) -> Tally:
        """Sum the rows, and free them. Without `correct_position`, every impression counts as one look."""
        if not ((self._times < SERIAL_DAYS[0]) | (self._times > SERIAL_DAYS[1])).any():
            self._times = serial_seconds(self._times)
        searches, timed = (
            search_of_spelling[np.concatenate(self._spellings)],
            self._times[~np.isnan(self._times)],
        )
        is_timed = len(timed) > 0 and timed.min() < timed.max()

        def split_by_time(shares: np.ndarray | tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            """The times at these quantiles, and each page's interval. Untimed pages are in the first."""
            starts = np.quantile(timed, shares, method="higher") if is_timed else np.zeros(0)
            return starts, starts.searchsorted(np.nan_to_num(self._times, nan=-np.inf), "right").astype(
                np.uint8
            )

        period_starts, periods = split_by_time(PERIOD_STARTS)
        periods = periods if is_timed else (np.concatenate(self._ids) % 2).astype(np.uint8)
        if any((rows.position == 0).any() for rows in self._rows):
            for rows in self._rows:
                rows.position += 1
        sample = self._sample(searches, split_by_time(np.arange(1, STRETCHES) / STRETCHES)[1])
        examination = estimate_examination(sample)
        del sample
        hard_positives = self._hard_positives(searches, periods)
        weights = np.ones(LAST_POSITION + 1)
        if examination and settings.correct_position:
            weights = examination.at(np.arange(LAST_POSITION + 1))
        elif examination:
            examination = replace(examination, is_applied=False)
        starts = self._part_starts(searches)
        worths = np.array([0, 1, settings.cart_weight, settings.purchase_weight])
        worths = np.round(worths * _UNITS_PER_CLICK) / _UNITS_PER_CLICK  # Sums are exact.
        visits = self._visited(searches, periods, worths)
        looks = np.ceil(weights * _UNITS_PER_LOOK).astype(np.int64)
        parts = list(self._parts(searches, periods, looks, worths, starts))
        pinned = self._pinned.select("doc", search=search_of_spelling[self._pinned["spelling"].to_numpy()])
        return Tally(
            parts, starts, hard_positives, examination, period_starts if is_timed else None, pinned, visits
        )

    def _visited(self, searches: np.ndarray, periods: np.ndarray, worths: np.ndarray) -> pl.DataFrame:
        pages = self._visits.pages
        numbers = pages["page"].to_numpy()
        pages = pages.with_columns(search=searches[numbers], period=periods[numbers])
        shown = pl.concat(
            pages.join(
                pl.DataFrame({"page": rows.page, "doc": rows.doc, "worth": worths[rows.event]}), "page"
            )
            for rows in self._rows
        )
        shown = shown.filter(pl.max("worth").over("page") > 0)
        return shown.with_columns(visit=pl.struct("visit", "search").hash()).drop("page")

    def _sample(self, searches: np.ndarray, stretches: np.ndarray) -> pl.DataFrame:
        """All rows of a subset of the (search, doc) pairs, for estimating the examination curve."""
        step = sum(len(rows.page) for rows in self._rows) // _ROWS_AT_ONCE + 1
        return pl.concat(
            pl.DataFrame(
                vars(rows)
                | {"clicked": rows.clicked, "search": searches[rows.page], "stretch": stretches[rows.page]}
            ).filter((pl.col("search").cast(pl.Int64) + pl.col("doc")) % step == 0)
            for rows in self._rows
        )

    def _hard_positives(self, searches: np.ndarray, periods: np.ndarray) -> pl.DataFrame:
        """For each search that got no click, the documents clicked in its session's next search.

        Searches at the same time are ordered by their numbered ids. The order of the rows is no evidence.
        """
        sessions = np.concatenate(self._sessions)
        times = np.zeros(len(sessions)) if np.isnan(self._times).all() else self._times
        numbers = np.concatenate(self._id_numbers)
        order = np.lexsort((searches, np.concatenate(self._ids), numbers, times, sessions))
        this, following = order[:-1], order[1:]
        reworded = (sessions[this] == sessions[following]) & (searches[this] != searches[following])
        soon = times[following] - times[this] <= _REFORMULATED_WITHIN_SECONDS
        is_later = (times[following] > times[this]) | (numbers[following] > numbers[this])
        is_reformulation = reworded & soon & is_later & (sessions[this] != 0) & ~self._has_click[this]
        failed = np.full(len(sessions), -1, np.int32)
        failed[following[is_reformulation]] = searches[this[is_reformulation]]
        pages = np.concatenate([rows.page[rows.clicked] for rows in self._rows])
        docs = np.concatenate([rows.doc[rows.clicked] for rows in self._rows])
        reached = pl.DataFrame({"search": failed[pages], "doc": docs, "period": periods[pages]})
        return reached.filter(pl.col("search") >= 0).unique()

    def _part_starts(self, searches: np.ndarray) -> np.ndarray:
        sizes = np.zeros(searches.max() + 1, np.int64)
        for rows in self._rows:
            sizes += np.bincount(searches[rows.page], minlength=len(sizes))
        return np.unique((sizes.cumsum() - sizes) // _ROWS_AT_ONCE, return_index=True)[1]

    def _parts(
        self,
        searches: np.ndarray,
        periods: np.ndarray,
        weights: np.ndarray,
        worths: np.ndarray,
        starts: np.ndarray,
    ) -> Iterator[pl.DataFrame]:
        def summed(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.group_by("search", "doc", "period").agg(pl.sum("clicks", "worth", "looks"))

        pieces: list[list[pl.DataFrame]] = [[] for _ in starts]
        while self._rows:
            rows = self._rows.pop()
            counts = {
                "clicks": rows.clicked.astype(np.uint32),
                "worth": worths[rows.event],
                "looks": weights[rows.position],
            }
            keys = {"search": searches[rows.page], "doc": rows.doc, "period": periods[rows.page]}
            frame = summed(pl.DataFrame(keys | counts))
            part_of_row = starts.searchsorted(frame["search"].to_numpy(), "right") - 1
            for part, own in enumerate(pieces):
                own.append(frame.filter(part_of_row == part))
        while pieces:
            yield summed(pl.concat(pieces.pop(0)))


def events_of(table: Table) -> np.ndarray:
    """Each row's strongest event, as `_Rows.event` holds it."""
    events = table.flags("clicked").astype(np.uint8)
    for event, name in enumerate(_EVENT_COLUMNS[1:], 2):
        try:
            events[table.flags(name) if name in table.columns else []] = event
        except InputError as error:  # Such a column was once ignored, whatever it held.
            notice(f"`{name}` is not learned from in these {len(table):,} rows. {error}")
    return events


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
