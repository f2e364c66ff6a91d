"""Learning the edge of close matching: how far below the best score a candidate is still as good."""

from collections.abc import Iterator

import numpy as np

from rankloom._console import progress
from rankloom.evaluation.filtered_searches import by_filter
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.scoring import Judgments, grades_of
from rankloom.search.close.matches import Edge
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import DEFAULTS
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Snapshot

_MOST_SEARCHES = 1000
# A candidate is worth adding where it has at least this share of the first hit's usual grade. That is low,
# since labels miss most relevant documents, while a missed match is lost to every facet and sort.
_WORTH = 0.1


def choose_margin(pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray) -> float | None:
    """The margin whose additions are surest to be worth it. None if words alone do as well."""
    firsts, gaps, grades = [], [np.zeros(0)], [np.zeros(0)]
    for tier, view, judgments in _searched(pipeline, searches, rows):
        if len(tier.scores):
            found = grades_of(tier.candidates.docs, judgments)
            is_outside = ~view.contains(tier.candidates.docs.values)
            firsts.append(found[tier.scores.argmax()])
            gaps.append((tier.scores.max() - tier.scores)[is_outside])
            grades.append(found[is_outside])
    if not len(all_gaps := np.concatenate(gaps)):
        return None
    order = all_gaps.argsort(kind="stable")
    gains = np.concatenate(grades)[order] - _WORTH * np.mean(firsts)
    surely_gained = gains.cumsum() - 2 * np.sqrt((gains**2).cumsum())  # less two standard errors
    return float(all_gaps[order[surely_gained.argmax()]]) if surely_gained.max() > 0 else None


def describe_edge(pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray) -> str:
    """For the report."""
    sizes, held = [], []
    for _, view, (relevant, grades) in _searched(pipeline, searches, rows):
        sizes.append(len(view))
        held.append(grades[view.contains(relevant.values)].sum() / grades.sum())
    margin = pipeline.models.close_margin
    learned = (
        "alone, as validation found no others to be as good"
        if margin is None
        else f"and those that score within {margin:.2f} of the best, as validation chose"
    )
    return (
        f"Close matching takes the documents that hold the most of a query, {learned}. "
        f"Its median size is {np.median(sizes):,.0f}, and it holds {np.mean(held):.0%} of the relevant "
        "documents."
    )


def _searched(
    pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray
) -> Iterator[tuple[Tier, Snapshot, Judgments]]:
    """Each search's broad ranking, its close matches, and its judgments."""
    rows = rows[:: len(rows) // (_MOST_SEARCHES + 1) + 1]
    with progress("Measuring close matching", len(rows)) as advance:
        for places, narrowed in by_filter(pipeline, searches.labels, rows):
            for row in rows[places, None]:
                broad = narrowed.ranked(narrowed.prepare(searches.records.take(row)), DEFAULTS)
                yield broad, Edge(narrowed, broad).uncut.view, searches.judgments(row)
                advance(1)
