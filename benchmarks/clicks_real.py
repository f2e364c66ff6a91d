"""The examination curve of a real log, and whether correcting by it brings clicks closer to graded labels.

The folder clara2 of RANKLOOM_TEST_DATA holds clicks.csv.gz and judgments.csv.gz. Each estimate of relevance
orders a query's documents that were both shown and judged; tied documents share their ranks.

    python benchmarks/clicks_real.py
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from rankloom.labels.reading import read_labels
from rankloom.metrics import compare, evaluate
from rankloom.settings import load_settings

PAIR = "query", "doc_id"
OFTEN = 10  # impressions


def engine_grades(path, ids, correct):
    labels = read_labels(path, ids, load_settings({"labels": {"correct_position": correct}})).labels
    pairs = pl.DataFrame(
        {
            "query": labels.searches.text("query").gather(labels.docs.owners),
            "doc_id": np.array(ids)[labels.docs.values],
            f"{'corrected' if correct else 'uncorrected'} grade": labels.grades,
        }
    )
    return pairs, labels.history.tally.examination


def agreement(pairs, title):
    pairs = pairs.filter(pl.col("grade").n_unique().over("query") > 1).sort(PAIR)
    grades, queries = pairs["grade"].to_numpy(), pairs["query"].to_numpy()
    print(f"\n{title}: {len(pairs):,} pairs of {pairs['query'].n_unique():,} queries")
    print(f"{'estimate':24}{'nDCG@10':>8}{'against the raw click rate':>30}{'Spearman, all pairs':>22}")
    raw = None
    for name in (
        "raw click rate",
        "corrected click rate",
        "uncorrected grade",
        "corrected grade",
        "logged order",
    ):
        scores = pairs[name].to_numpy()
        values = evaluate(grades, scores, queries, "ndcg@10", ties="average").per_query
        raw = values if raw is None else raw
        gain = compare(values, raw)
        versus = f"{gain.difference:+.4f} ±{gain.interval[1] - gain.difference:.4f}"
        print(f"{name:24}{values.mean():8.4f}{versus:>30}{spearmanr(scores, grades).statistic:22.4f}")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    folder = Path(os.environ["RANKLOOM_TEST_DATA"]) / "clara2"
    log, judged = (
        pl.read_csv(folder / name, schema_overrides={"doc_id": pl.String})
        for name in ("clicks.csv.gz", "judgments.csv.gz")
    )
    ids = log["doc_id"].unique().sort().to_list()
    corrected, curve = engine_grades(folder / "clicks.csv.gz", ids, True)
    print(f"Enough variation to measure the curve: {curve.is_measured}")
    print("position  examination (95%)     click rate / the first's")
    for position, chance, error, rate in zip(
        curve.positions, curve.chances, np.exp(1.96 * curve.errors), curve.click_rates, strict=True
    ):
        interval = f"({chance / error:.2f} to {chance * error:.2f})"
        print(f"{position:8}  {chance:.2f} {interval}   {rate / curve.click_rates[0]:.3f}")

    estimates = {
        "raw click rate": pl.mean("clicked"),
        "corrected click rate": pl.sum("clicked") / pl.sum("looks"),
        "logged order": -pl.mean("position"),
    }
    pairs = (
        log.with_columns(looks=curve.at(log["position"].to_numpy()))
        .group_by(PAIR)
        .agg(impressions=pl.len(), **estimates)
        .join(corrected, PAIR)
        .join(engine_grades(folder / "clicks.csv.gz", ids, False)[0], PAIR)
        .join(judged.group_by(PAIR).agg(pl.mean("grade")), PAIR)
    )
    agreement(pairs, "All")
    agreement(pairs.filter(pl.col("impressions") >= OFTEN), f"Shown at least {OFTEN} times")


if __name__ == "__main__":
    main()
