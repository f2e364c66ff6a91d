"""Which searches train, which choose, and which report."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from rankloom.clicks.labels import History, Labels
from rankloom.clicks.log import EARLY, PERIOD_STARTS, RECENT, REPORT, VALIDATION
from rankloom.fitting.dataset import Searches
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
    validation: np.ndarray  # makes every choice, and is not seen by the first fold
    report: np.ndarray  # in no fold, and makes no choice
    seen_share: float  # of all labels, by the first fold
    remark: str = _HELD_OUT


def choose_split(searches: Searches, settings: RankerSettings, seed: int) -> tuple[Searches, Split]:
    """By time where a log allows it, and else by query. The split's rows are of the returned searches.

    For a click log those have a row for each search and each span of time in which it is used.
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
    place, searches = _places(keys, answerable, seed), int(answerable.sum())
    report_share = min(_REPORT_SHARE, _MOST_HELD_OUT / searches)
    fold_share, members = _fold_members(place, answerable, report_share, settings)
    is_report = place < report_share
    folds = [Fold(np.flatnonzero(~own & ~is_report), np.flatnonzero(own & answerable)) for own in members]
    affordable = max(_MOST_HELD_OUT / searches, _smallest_share(place, answerable))
    validation_share = min(_VALIDATION_SHARE, affordable, fold_share / 2)
    is_validation = ~is_report & (place < report_share + validation_share)
    validation, report = np.flatnonzero(is_validation & answerable), np.flatnonzero(is_report & answerable)
    return Split(folds, validation, report, len(folds[0].seen) / len(keys))


class _LogSplitter:
    def __init__(self, searches: Searches, history: History, settings: RankerSettings, seed: int) -> None:
        self.searches, self.history, self.settings, self.seed = searches, history, settings, seed
        self.keys = searches.records.keys
        self._parts: list[Labels] = []
        self._sources: list[np.ndarray] = []

    def by_time(self) -> tuple[Searches, Split] | None:
        """The latest clicks report, those before them choose, and the rest are cross-fitted."""
        validation, report = self._held_out(VALIDATION), self._held_out(REPORT)
        labels = self.history.labels(EARLY, RECENT)
        answerable = labels.answerable
        # Beside many judgments, a few clicks would make a much noisier measure than a split by query.
        fewest = max(FEWEST_QUERIES, min(_REPORT_SHARE * answerable.sum(), _MOST_HELD_OUT) / 3)
        if min(len(validation), len(report), len(np.unique(self.keys[answerable]))) < fewest:
            return None
        whole = self._append(labels, (labels.docs.lengths > 0) | (labels.hard_positives.lengths > 0))
        del labels
        place = _places(self.keys, answerable, self.seed)
        members = _fold_members(place, answerable, 0, self.settings)[1]
        plain = [Fold(np.flatnonzero(~own), np.flatnonzero(own & answerable)) for own in members]
        folds = self._with_returning(plain, whole, RECENT)
        seen_share = PERIOD_STARTS[RECENT] * float(np.mean(~members[0][answerable]))
        return self._searches(), Split(folds, validation, report, seen_share, _remark_on_time(self.history))

    def by_query(self) -> tuple[Searches, Split]:
        split = split_searches(self.keys, self.searches.answerable, self.settings, self.seed)
        whole = self._append(self.searches.labels, np.ones(len(self.keys), bool))
        plain = [replace(fold, unseen=np.setdiff1d(fold.unseen, split.validation)) for fold in split.folds]
        folds = self._with_returning(plain, whole, REPORT)
        return self._searches(), replace(split, folds=folds)

    def _held_out(self, period: int) -> np.ndarray:
        labels = self.history.labels(period, period)
        if not (count := labels.answerable.sum()):
            return np.zeros(0, np.int64)
        is_drawn = _places(self.keys, labels.answerable, self.seed + period) < _MOST_HELD_OUT / count
        return _present(self._append(labels, labels.answerable & is_drawn))

    def _with_returning(self, folds: list[Fold], whole: np.ndarray, last: int) -> list[Fold]:
        """A served engine meets new queries and ones that it has clicks for, so a ranker must learn both.

        A fold's models see nothing of a new query. Of a returning one they see the early clicks, and the
        ranker learns from the later ones, up to the period `last`. `whole` has each search's unsplit row.
        """
        keys, later = self.keys, self.history.labels(RECENT, last)
        returns = np.zeros(len(keys), bool)
        returns[np.concatenate([fold.unseen for fold in folds])] = True
        returns &= later.answerable & (
            _places(keys, self.searches.answerable, self.seed + 1) < _RETURNING_SHARE
        )
        # A judged query stays new, so that some fold knows nothing of its judgments.
        returns &= ~np.isin(keys, self.searches.judged_keys)
        targets = np.where(returns, self._append(later, returns), whole)
        del later
        earlier = self.history.labels(EARLY, EARLY)
        early = self._append(earlier, returns & (earlier.docs.lengths > 0))
        return [
            Fold(_present(np.append(whole[fold.seen], early[fold.unseen])), targets[fold.unseen])
            for fold in folds
        ]

    def _append(self, labels: Labels, marked: np.ndarray) -> np.ndarray:
        """The new row of each marked search, and -1 for the others."""
        start = sum(map(len, self._sources))
        self._sources.append(np.flatnonzero(marked))
        self._parts.append(labels.take(self._sources[-1]))
        return np.where(marked, start + marked.cumsum() - 1, -1)

    def _searches(self) -> Searches:
        records = self.searches.records.take(np.concatenate(self._sources))
        return Searches(Labels.concatenate(self._parts), records)


def _present(rows: np.ndarray) -> np.ndarray:
    return rows[rows >= 0]


def _places(keys: np.ndarray, answerable: np.ndarray, seed: int) -> np.ndarray:
    """Uniform in [0, 1] over the answerable queries, and equal for equal words."""
    shuffled = salted(keys, np.uint64(seed + 1))
    texts = np.unique(shuffled[answerable])
    return np.searchsorted(texts, shuffled) / len(texts)


def _smallest_share(place: np.ndarray, answerable: np.ndarray) -> float:
    """Wherever it starts, this share holds a query. A few queries may have very many contexts."""
    return 1.5 / len(np.unique(place[answerable]))


def _fold_members(
    place: np.ndarray, answerable: np.ndarray, start: float, settings: RankerSettings
) -> tuple[float, list[np.ndarray]]:
    """The share of queries in a fold, and a mask for each fold of the places from `start` on."""
    usable, smallest = settings.max_queries / int(answerable.sum()), 2 * _smallest_share(place, answerable)
    folds = min(settings.folds, int((1 - start) / smallest))
    # With labels to spare, fewer and smaller folds give the ranker all that it can use.
    share = min((1 - start) / folds, max(usable, smallest))
    count = min(folds, max(1, round(usable / share)))
    return share, [(place >= start + at * share) & (place < start + (at + 1) * share) for at in range(count)]


def _remark_on_time(history: History) -> str:
    assert history.tally.period_starts is not None
    start, since = history.tally.period_starts[-1], ""
    if _CALENDAR[0] < start < _CALENDAR[1]:
        since = f", from {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC on"
    return (
        f"These are the log's latest searches{since}: their clicks trained nothing and made no choice. "
        "Only what was shown can have been clicked, which favours the ranking that was served."
    )
