"""Splitting labelled searches into training folds, a validation set and a test set for the report."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from rankloom.evaluation.labelled import LabelledSearches
from rankloom.labels.labels import History, Labels
from rankloom.labels.log import EARLY, PERIOD_STARTS, RECENT, REPORT, VALIDATION
from rankloom.settings import RankerSettings
from rankloom.text.hashing import salted

FEWEST_QUERIES = 20  # with a relevant document; fewer leave some part of the split empty
_REPORT_SHARE = 0.1
_VALIDATION_SHARE = 0.1
_MOST_HELD_OUT = 3000
_RETURNING_SHARE = 0.5
_CALENDAR = 6e8, 1e11  # seconds since 1970; a timestamp outside is some other count
_HELD_OUT = "These searches were held out: they trained nothing and made no choice."


@dataclass(frozen=True)
class Fold:
    """Models learned from `seen` make the features of `unseen`. No label is in both."""

    seen: np.ndarray
    unseen: np.ndarray


@dataclass(frozen=True)
class Split:
    """Rows of the labelled searches."""

    folds: list[Fold]
    validation: np.ndarray  # for model selection; the first fold's models never see it
    report: np.ndarray  # the test set: in no fold, and not used for model selection
    seen_share: float  # the share of all labels that the first fold's models see
    remark: str = _HELD_OUT
    spans: pl.DataFrame | None = None  # of a log: each `row`, its `search`, and its `first` and `last` period


def choose_split(
    searches: LabelledSearches, settings: RankerSettings, seed: int
) -> tuple[LabelledSearches, Split]:
    """By time where a log allows it, and else by query. The split's rows are of the returned searches.

    For a click log, a search has one row for each period in which it is used.
    """
    if (history := searches.labels.history) is None:
        return searches, split_searches(searches.records.keys, searches.answerable, settings, seed)
    is_timed = history.tally.period_starts is not None
    if is_timed and (timed := _LogSplitter(searches, history, settings, seed).by_time()):
        return timed
    parts, split = _LogSplitter(searches, history, settings, seed).by_query()
    if is_timed:
        remark = f"The log has too few clicks to be split by time, so it was split by query. {_HELD_OUT}"
        split = replace(split, remark=remark)
    return parts, split


def split_searches(keys: np.ndarray, answerable: np.ndarray, settings: RankerSettings, seed: int) -> Split:
    """Split by each query's words, whatever its context, and whatever the order of the table's rows.

    Only `answerable` searches, those with a relevant document, can teach a ranker or measure one.
    """
    quantile, searches = _quantiles(keys, answerable, seed), int(answerable.sum())
    report_share = min(_REPORT_SHARE, _MOST_HELD_OUT / searches)
    fold_share, members = _fold_members(quantile, answerable, report_share, settings)
    is_report = quantile < report_share
    folds = [Fold(np.flatnonzero(~own & ~is_report), np.flatnonzero(own & answerable)) for own in members]
    affordable = max(_MOST_HELD_OUT / searches, _smallest_share(quantile, answerable))
    validation_share = min(_VALIDATION_SHARE, affordable, fold_share / 2)
    is_validation = ~is_report & (quantile < report_share + validation_share)
    validation, report = np.flatnonzero(is_validation & answerable), np.flatnonzero(is_report & answerable)
    return Split(folds, validation, report, len(folds[0].seen) / len(keys))


class _LogSplitter:
    def __init__(
        self, searches: LabelledSearches, history: History, settings: RankerSettings, seed: int
    ) -> None:
        self.searches, self.history, self.settings, self.seed = searches, history, settings, seed
        self.keys = searches.records.keys
        self._parts: list[Labels] = []
        self._sources: list[np.ndarray] = []
        self._periods: list[tuple[int, int]] = []

    def by_time(self) -> tuple[LabelledSearches, Split] | None:
        """The latest clicks are the test set, those before them validate, and the rest are cross-fitted."""
        validation, report = self._held_out(VALIDATION), self._held_out(REPORT)
        labels = self.history.labels(EARLY, RECENT)
        answerable = labels.answerable
        # Beside many judgments, a few clicks would make a much noisier measure than a split by query.
        fewest = max(FEWEST_QUERIES, min(_REPORT_SHARE * answerable.sum(), _MOST_HELD_OUT) / 3)
        if min(len(validation), len(report), len(np.unique(self.keys[answerable]))) < fewest:
            return None
        whole = self._append(
            labels, (labels.docs.lengths > 0) | (labels.hard_positives.lengths > 0), EARLY, RECENT
        )
        del labels
        quantile = _quantiles(self.keys, answerable, self.seed)
        members = _fold_members(quantile, answerable, 0, self.settings)[1]
        plain = [Fold(np.flatnonzero(~own), np.flatnonzero(own & answerable)) for own in members]
        folds = self._with_returning(plain, whole, RECENT)
        seen_share = PERIOD_STARTS[RECENT] * float(np.mean(~members[0][answerable]))
        return self._searches(), Split(
            folds, validation, report, seen_share, _remark_on_time(self.history), self._spans()
        )

    def by_query(self) -> tuple[LabelledSearches, Split]:
        split = split_searches(self.keys, self.searches.answerable, self.settings, self.seed)
        whole = self._append(self.searches.labels, np.ones(len(self.keys), bool), EARLY, REPORT)
        plain = [replace(fold, unseen=np.setdiff1d(fold.unseen, split.validation)) for fold in split.folds]
        folds = self._with_returning(plain, whole, REPORT)
        return self._searches(), replace(split, folds=folds, spans=self._spans())

    def _held_out(self, period: int) -> np.ndarray:
        labels = self.history.labels(period, period)
        if not (count := labels.answerable.sum()):
            return np.zeros(0, np.int64)
        is_drawn = _quantiles(self.keys, labels.answerable, self.seed + period) < _MOST_HELD_OUT / count
        return _present(self._append(labels, labels.answerable & is_drawn, period, period))

    def _with_returning(self, folds: list[Fold], whole: np.ndarray, last: int) -> list[Fold]:
        """A served engine meets new queries and ones that it has clicks for, so a ranker must learn both.

        So some of a fold's held-out queries are treated as returning: its models see their early clicks,
        and the ranker trains on their later ones, up to the period `last`. The others stay wholly unseen.
        `whole` is each search's row with all of its clicks.
        """
        keys, later = self.keys, self.history.labels(RECENT, last)
        returns = np.zeros(len(keys), bool)
        returns[np.concatenate([fold.unseen for fold in folds])] = True
        returns &= later.answerable & (
            _quantiles(keys, self.searches.answerable, self.seed + 1) < _RETURNING_SHARE
        )
        # A judged query stays new, so that some fold knows nothing of its judgments.
        returns &= ~np.isin(keys, self.searches.judged_keys)
        targets = np.where(returns, self._append(later, returns, RECENT, last), whole)
        del later
        earlier = self.history.labels(EARLY, EARLY)
        early = self._append(earlier, returns & (earlier.docs.lengths > 0), EARLY, EARLY)
        return [
            Fold(_present(np.append(whole[fold.seen], early[fold.unseen])), targets[fold.unseen])
            for fold in folds
        ]

    def _append(self, labels: Labels, marked: np.ndarray, first: int, last: int) -> np.ndarray:
        """The new row of each marked search, and -1 for the others."""
        start = sum(map(len, self._sources))
        self._sources.append(np.flatnonzero(marked))
        self._periods.append((first, last))
        self._parts.append(labels.take(self._sources[-1]))
        return np.where(marked, start + marked.cumsum() - 1, -1)

    def _spans(self) -> pl.DataFrame:
        first, last = np.repeat(self._periods, list(map(len, self._sources)), axis=0).T
        searches = np.concatenate(self._sources).astype(np.int32)
        return pl.DataFrame({"search": searches, "first": first, "last": last}).with_row_index("row")

    def _searches(self) -> LabelledSearches:
        records = self.searches.records.take(np.concatenate(self._sources))
        return LabelledSearches(Labels.concatenate(self._parts), records)


def _present(rows: np.ndarray) -> np.ndarray:
    return rows[rows >= 0]


def _quantiles(keys: np.ndarray, answerable: np.ndarray, seed: int) -> np.ndarray:
    """Each query's quantile in a seeded random order of the answerable queries. Equal words share one."""
    shuffled = salted(keys, np.uint64(seed + 1))
    texts = np.unique(shuffled[answerable])
    return np.searchsorted(texts, shuffled) / len(texts)


def _smallest_share(quantile: np.ndarray, answerable: np.ndarray) -> float:
    """The width of a range of quantiles that always holds at least one distinct query."""
    return 1.5 / len(np.unique(quantile[answerable]))


def _fold_members(
    quantile: np.ndarray, answerable: np.ndarray, start: float, settings: RankerSettings
) -> tuple[float, list[np.ndarray]]:
    """The share of queries in a fold, and each fold's mask. Folds cover the quantiles from `start` on."""
    usable, smallest = settings.max_queries / int(answerable.sum()), 2 * _smallest_share(quantile, answerable)
    folds = min(settings.folds, int((1 - start) / smallest))
    # With labels to spare, fewer and smaller folds give the ranker all that it can use.
    share = min((1 - start) / folds, max(usable, smallest))
    count = min(folds, max(1, round(usable / share)))
    return share, [
        (quantile >= start + at * share) & (quantile < start + (at + 1) * share) for at in range(count)
    ]


def _remark_on_time(history: History) -> str:
    assert history.tally.period_starts is not None
    start, since = history.tally.period_starts[-1], ""
    if _CALENDAR[0] < start < _CALENDAR[1]:
        since = f", from {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC on"
    return (
        f"These are the log's latest searches{since}: their clicks trained nothing and made no choice. "
        "Only what was shown can have been clicked, which favours the ranking that was served."
    )
