"""What an experiment's clicks say.

One person's searches are not independent, so each searcher is one observation. And people watch a running
experiment, so the interval is a confidence sequence: it holds at every look, not just at one planned end.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankloom.stores.journal import EVENT_COLUMNS, SEARCHES, Experiment, Journal, unpinned

LEVEL = 0.05
FEWEST_SEARCHERS = 30  # The interval is asymptotic.
_TIGHTEST_AT = 1_000  # searchers
# The variance parameter of the normal mixture that makes the interval narrowest at that many searchers.
_MIXTURE = (-2 * math.log(LEVEL) + math.log(1 - 2 * math.log(LEVEL))) / _TIGHTEST_AT
_MEASURES = {
    "interleave": "share of searches won, among those where clicks favoured a variant",
    "split": "share of searches with a click",
}


class Estimate(NamedTuple):
    difference: float
    interval: tuple[float, float]
    p_value: float


def summarise(journal: Journal, experiment: Experiment, is_running: bool) -> dict[str, Any]:
    """The object that `GET /experiments` lists."""
    result = experiment.result or measure(journal, experiment)
    uncounted = dict.fromkeys(EVENT_COLUMNS.values())  # in a result that an earlier release stored
    return {
        **experiment.model_dump(exclude={"outcome", "result"}),
        "status": "running" if is_running else experiment.outcome or "stopped",
        **result,
        **{name: uncounted | result[name] for name in "ab" if name in result},
    }


def measure(journal: Journal, experiment: Experiment) -> dict[str, Any]:
    frames = journal.searches(experiment_id=experiment.id)
    searches = pl.concat([_click_outcomes(pl.DataFrame(schema=SEARCHES)), *map(_click_outcomes, frames)])
    a, b = searcher_scores(searches, experiment.method)
    estimate = compare_scores(a, b, experiment.method)
    winner = None
    if estimate and estimate.p_value < LEVEL:
        winner = "b" if estimate.difference > 0 else "a"
    return {
        "searches": len(searches),
        "searchers": searches["searcher"].n_unique(),
        "measure": _MEASURES[experiment.method],
        "difference": float(b.mean() - a.mean()) if len(a) and len(b) else None,
        "interval": estimate and list(estimate.interval),
        "p_value": estimate and estimate.p_value,
        "winner": winner,
        "verdict": _verdict(experiment, estimate, winner, min(len(a), len(b))),
        "a": _variant_summary(searches, "a", a),
        "b": _variant_summary(searches, "b", b),
    }


def searcher_scores(searches: pl.DataFrame, method: str) -> tuple[np.ndarray, np.ndarray]:
    """Each searcher's mean score, from 0 to 1, for a and for b. In an interleaving the two sum to 1."""

    def means(counted: pl.Expr, score: pl.Expr) -> np.ndarray:
        return searches.filter(counted).group_by("searcher").agg(score=score.mean())["score"].to_numpy()

    if method == "split":
        saw_b = pl.col("b_milliseconds").is_not_null()
        return means(~saw_b, pl.col("clicked")), means(saw_b, pl.col("clicked"))
    won = means(pl.col("lead") != 0, pl.col("lead") > 0)
    return 1 - won, won


def compare_scores(a: np.ndarray, b: np.ndarray, method: str) -> Estimate | None:
    """b minus a, by the normal-mixture confidence sequence; None while there are too few searchers."""
    if min(len(a), len(b)) < FEWEST_SEARCHERS:
        return None
    if method == "split":
        count, variance = len(a) + len(b), _variance_of_mean(a) + _variance_of_mean(b)
    else:
        count, variance = len(b), 4 * _variance_of_mean(b)
    difference, weight = float(b.mean() - a.mean()), count * _MIXTURE
    margin = math.sqrt(variance * (1 + 1 / weight) * math.log((1 + weight) / LEVEL**2))
    p_value = math.sqrt(1 + weight) * math.exp(-(difference**2) / variance * weight / (2 * (1 + weight)))
    return Estimate(difference, (max(difference - margin, -1), min(difference + margin, 1)), min(p_value, 1))


def _variance_of_mean(scores: np.ndarray) -> float:
    """One score of 0 and one of 1 are added, so that a few searchers who agree don't look certain."""
    return float(np.append(scores, [0, 1]).var(ddof=1)) / len(scores)


def _click_outcomes(searches: pl.DataFrame) -> pl.DataFrame:
    """For each search: whose it was, whether it got a click, by how many b led, and each variant's events.

    A pinned hit is no variant's work, so nothing that happens to it counts.
    """
    events = list(EVENT_COLUMNS.values())
    numbered = searches.with_row_index("row").with_columns(map(unpinned, events))
    counts = {
        f"{team}_{name}": (pl.col(name).list.contains(pl.col("doc_ids")) & (pl.col("team") == team)).sum()
        for team in "ab"
        for name in events
    }
    credit = (
        numbered.filter(pl.col("clicks").list.len() > 0)
        .select("row", "doc_ids", *events, team=pl.col("teams").str.split(""))
        .explode("doc_ids", "team")
        .filter(pl.col("clicks").list.contains(pl.col("doc_ids")))
        .group_by("row")
        .agg(**counts)
        .with_columns(lead=pl.col("b_clicks").cast(int) - pl.col("a_clicks").cast(int))
    )
    who = pl.coalesce("u" + pl.col("user_id"), "s" + pl.col("session_id"), "q" + pl.col("search_id"))
    return numbered.join(credit, on="row", how="left").select(
        "a_milliseconds",
        "b_milliseconds",
        *counts,
        searcher=who.hash(),
        clicked=pl.col("lead").is_not_null(),
        lead=pl.col("lead").fill_null(0),
    )


def _variant_summary(searches: pl.DataFrame, variant: str, scores: np.ndarray) -> dict[str, Any]:
    milliseconds = searches[f"{variant}_milliseconds"]
    return {
        "searches": milliseconds.count(),
        **{name: searches[f"{variant}_{name}"].sum() for name in EVENT_COLUMNS.values()},
        "score": float(scores.mean()) if len(scores) else None,
        "p50_ms": milliseconds.quantile(0.5),
        "p99_ms": milliseconds.quantile(0.99),
    }


def _verdict(experiment: Experiment, estimate: Estimate | None, winner: str | None, counted: int) -> str:
    if winner:
        return f"Searchers prefer {'b, the challenger' if winner == 'b' else 'a, the original'}."
    if estimate:
        return "No difference shows: the interval includes 0."
    needed = "in each group" if experiment.method == "split" else "whose clicks favoured a variant"
    return f"Too few to tell: it takes {FEWEST_SEARCHERS} searchers {needed}, and there are {counted}."
