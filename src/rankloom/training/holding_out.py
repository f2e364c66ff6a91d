"""Searches for a trial: ones that the live models never learned from, taken out of the new ones' labels."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from rankloom.evaluation.rankings import context_of, queries_of
from rankloom.labels.labels import Labels
from rankloom.labels.reading import read_labels
from rankloom.labels.unranked import UNRANKED
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.tables import Table, canonical
from rankloom.training.dataset import Dataset
from rankloom.training.own_labels import OwnLabels
from rankloom.training.trial import HeldOut, NotBetter

FEWEST_HELD_OUT, _MOST_HELD_OUT = 20, 5000
_SHARE_OF_ALL = 0.2  # at most; and at most half of what is new, since the new models must learn the rest


def by_time(
    own: OwnLabels, learned_until: float, docs: Table, settings: Settings, old: Models, seed: int
) -> tuple[Dataset, HeldOut]:
    """The latest searches of the engine's own log. Their queries may be known ones, as in real traffic."""
    assert own.log is not None
    log, moment = pl.scan_parquet(own.log, glob=False), pl.col("timestamp").dt.epoch("ms")
    clicks = log.filter(
        pl.col("clicked") > 0,
        ~pl.col("source").is_in(UNRANKED),
        pl.col("query").str.strip_chars() != "",
        pl.col("doc_id").is_in(docs.text("id").implode()),
    )
    times = clicks.select("search_id", time=moment).unique().collect(engine="streaming")["time"].sort()
    fresh = int((times > 1000 * learned_until).sum())
    count = _count_to_hold_out(fresh, len(times), "clicked searches")
    if (start := times[-count]) == times[0]:
        raise NotBetter("the log's searches all have one time, so none can be held out as the latest.")
    earlier, later = (own.log.with_name(f"the {part} searches.parquet") for part in ("earlier", "latest"))
    log.filter(moment < start).sink_parquet(earlier)
    log.filter(moment >= start).sink_parquet(later)
    dataset = replace(own, log=earlier).dataset(docs, settings, old)

    context, logged = context_of(dataset.models, old), pl.read_parquet_schema(later)
    read = {name for field in context for name in field.columns}
    # Of the settings for the user's own files, only the names of context apply to the log.
    renames = {
        ours: name for ours, name in settings.columns.items() if ours in read and canonical(name) in logged
    }
    suited = settings.but(columns=renames, tables=settings.tables.but(decimal="."))
    labels = read_labels(later, dataset.ids, suited, context=context).labels
    rows = np.flatnonzero(labels.answerable | (labels.hard_positives.lengths > 0))
    if len(rows) < FEWEST_HELD_OUT:
        raise NotBetter(
            f"a fair trial needs {FEWEST_HELD_OUT} different searches, but the latest are {len(rows)}."
        )
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[:_MOST_HELD_OUT])
    since = f"{datetime.fromtimestamp(start / 1000, UTC):%Y-%m-%d %H:%M} UTC"
    return dataset, HeldOut(labels, rows, f"the log's latest searches, from {since} on")


def by_query(dataset: Dataset, old: Models, seed: int) -> tuple[Dataset, HeldOut]:
    """Nothing says which rows of a file the old models have seen, but they do remember their queries."""
    assert dataset.searches is not None
    labels, keys = dataset.searches.labels, dataset.searches.records.keys
    unknown = every = np.unique(keys[labels.answerable])
    if old.past_searches is not None:  # Its keys may be of another analysis.
        known = old.past_searches.knows(queries_of(labels, replace(old, pretrained=None)).keys)
        unknown = np.setdiff1d(every, keys[known])
    count = min(_count_to_hold_out(len(unknown), len(every), "labelled queries"), _MOST_HELD_OUT)
    is_held = np.isin(keys, np.random.default_rng(seed).permutation(unknown)[:count])
    rest = replace(dataset.searches, labels=_without(labels, is_held))
    held_out = HeldOut(
        labels, np.flatnonzero(is_held & labels.answerable), f"{count:,} of the labels' queries"
    )
    return replace(dataset, searches=rest), held_out


def _count_to_hold_out(new: int, total: int, what: str) -> int:
    if new < 2 * FEWEST_HELD_OUT:
        raise NotBetter(
            f"a fair trial needs {2 * FEWEST_HELD_OUT} {what} that the live models have not learned "
            f"from, and there are {new}."
        )
    return min(new // 2, max(int(_SHARE_OF_ALL * total), FEWEST_HELD_OUT))


def _without(labels: Labels, is_held: np.ndarray) -> Labels:
    """The searches stay, with no label."""
    if (history := labels.history) is None:
        kept = ~is_held[labels.docs.owners]
        return replace(labels, docs=labels.docs.keep(kept), grades=labels.grades[kept])
    stays, tally = ~pl.col("search").is_in(np.flatnonzero(is_held)), history.tally
    tally = tally._replace(
        parts=[part.filter(stays) for part in tally.parts], hard_positives=tally.hard_positives.filter(stays)
    )
    return replace(history, tally=tally, judged=history.judged.filter(stays)).labels()
