"""Would new models be better? They are trained without some searches, and meet the old ones on those.

A fit's own report cannot say. Its searches may have taught the old models, and its models saw fewer labels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.evaluation.gains import Gain
from rankloom.evaluation.rankings import among, queries_of, ranked
from rankloom.evaluation.scoring import Judgments, per_search
from rankloom.labels.labels import TOP_GRADE, Labels
from rankloom.search.pipeline import Pipeline, Ranking

MOST_LOST = 0.04  # nDCG@10 over all results, where unshown ones count against the new models
_CUTOFF = 10
_HIGHEST_WEIGHT = 0.99  # a quantile, so that one click far down a page decides nothing


class NotBetter(Exception):
    """The live models stay, for this reason. It is no fault."""

    def __init__(self, reason: str, trial: "Trial | None" = None) -> None:
        super().__init__(reason)
        self.trial = trial


class HeldOut(NamedTuple):
    """The `rows` of `labels` taught neither the old models nor the new."""

    labels: Labels
    rows: np.ndarray
    description: str


@dataclass(frozen=True)
class Trial:
    """A log holds clicks only on what the old models showed, mostly near the top. So there are two measures.

    `overall` counts every unshown result as bad, and favours the old models. `among_shown` skips those and
    corrects for position, but would overlook nonsense put above the shown results. Each checks the other.
    """

    description: str
    overall: Gain
    among_shown: Gain | None  # None unless the labels list unclicked results

    @property
    def gains(self) -> dict[str, Gain]:
        shown = {"Shown results only": self.among_shown} if self.among_shown else {}
        return {"All results": self.overall} | shown

    @property
    def objection(self) -> str | None:
        if not any(gain.is_ahead for gain in self.gains.values()):
            is_worse = all(gain.is_behind for gain in self.gains.values())
            return f"the new models are {'worse than' if is_worse else 'not clearly ahead of'} the old."
        if self.among_shown and self.among_shown.is_behind:
            return "the new models put the results that were shown in a worse order."
        if self.overall.paired.difference < -MOST_LOST:
            return (
                "the new models order the shown results better, but bring up so many others that the log "
                "cannot vouch for them. An experiment can."
            )
        return None


def try_models(new: Pipeline, old: Pipeline, held_out: HeldOut, ids: list[str]) -> Trial:
    labels = held_out.labels.take(held_out.rows)

    def ranking(pipeline: Pipeline) -> Ranking:
        models = replace(pipeline.models, relevance=None)  # The new models have no filter yet.
        return ranked(Pipeline(pipeline.snapshot, models), labels, queries_of(labels, models), ids)

    rankings, judgments = [ranking(new), ranking(old)], _with_reached(labels)
    overall = Gain.of(*(per_search(*each, judgments) for each in rankings))
    among_shown = _among_shown(rankings, held_out) if held_out.labels.logs_unclicked else None
    return Trial(held_out.description, overall, among_shown)


def _with_reached(labels: Labels) -> Judgments:
    """What a searcher clicked only after rewording is relevant too. No other label names what was missed."""
    relevant, grades = labels.relevant()
    reached = labels.hard_positives.keep(relevant.find(labels.hard_positives) < 0)
    top = reached.holding(np.full(len(reached.values), TOP_GRADE, grades.dtype))
    return Ragged.side_by_side([relevant, reached]), Ragged.side_by_side(
        [relevant.holding(grades), top]
    ).values


def _among_shown(rankings: list[Ranking], held_out: HeldOut) -> Gain | None:
    """A result's gain is its clicks per look, and all searches share one divisor.

    Dividing each search by its own best, as grades do, would undo the correction where it has one click.
    """
    history, rows = held_out.labels.history, held_out.rows
    assert history is not None
    shown = pl.concat(
        part.filter(pl.col("search").is_in(rows))
        .group_by("search", "doc")
        .agg(grade=pl.sum("clicks") / pl.sum("looks"))
        for part in history.tally.parts
    )
    if (highest := shown.filter(pl.col("grade") > 0)["grade"].quantile(_HIGHEST_WEIGHT)) is None:
        return None
    scaled = shown.with_columns((pl.col("grade") / highest).clip(upper_bound=1))
    labels = Labels.of("click log", history.searches, [scaled]).take(rows)
    clicked = np.flatnonzero(labels.answerable)
    labels = labels.take(clicked)
    judgments = relevant, gains = labels.relevant()
    best = relevant.best(gains, _CUTOFF)
    ideal = best.sums(gains[best.values] / np.log2(best.positions + 2))

    def values(ranking: Ranking) -> np.ndarray:
        own = Ranking(ranking.docs.take(clicked), ranking.docs.holding(ranking.scores).take(clicked).values)
        return per_search(*among(own, labels.docs), judgments) * ideal / ideal.mean()

    return Gain.of(*map(values, rankings))
