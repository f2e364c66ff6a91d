"""Towers trained by all of torchrun's ranks beside those of one process, on public sets.

Both train the default recipe on train.csv.gz, and are measured by exact search on test.csv.gz.

    torchrun --nproc-per-node 2 benchmarks/towers_ranks.py [nfcorpus movies] [--seeds 0 1 2 3 4]
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

from rankloom.cli.fit import with_every_rank
from rankloom.evaluation.scoring import per_search
from rankloom.index.vectors import VectorIndex
from rankloom.settings import Settings
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.team import Team
from rankloom.training.dataset import load_dataset
from rankloom.training.towers import TowerJob


def measure(train, test, seed):
    """Recall@100, nDCG@10, and the seconds of training."""
    started = time.perf_counter()
    job = TowerJob(train, train.searches, np.arange(len(train.searches.records)), seed)
    towers = job.train(TowerRecipe(), "cpu", "")[0]
    seconds = time.perf_counter() - started
    rows = np.flatnonzero(test.answerable)
    index = VectorIndex(towers.encode(train.segment.records, "document"))
    queries, judgments = towers.encode(test.records.take(rows), "query"), test.judgments(rows)
    relevant = judgments[0]
    recall = relevant.sums(index.nearest(queries, 100)[0].find(relevant) >= 0) / relevant.lengths
    return recall.mean(), per_search(*index.nearest(queries, 10), judgments).mean(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["nfcorpus"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    options, team = parser.parse_args(), Team.current
    if team is None or not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Run this under torchrun, with RANKLOOM_TEST_DATA naming the folder of public data sets.")
    for name in options.sets:
        data = Path(os.environ["RANKLOOM_TEST_DATA"], name)
        train, test = (
            load_dataset(data / "docs.jsonl.gz", data / f"{part}.csv.gz", Settings())
            for part in ("train", "test")
        )
        for Team.current in None, team:
            results = np.array([measure(train, test.searches, seed) for seed in options.seeds])
            mean, spread = results.mean(axis=0), results.std(axis=0, ddof=1)
            print(
                f"{name}, {team.size if Team.current else 1} rank(s): "
                f"recall@100 {mean[0]:.4f} ± {spread[0]:.4f}, nDCG@10 {mean[1]:.4f} ± {spread[1]:.4f}, "
                f"median {np.median(results[:, 2]):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    with_every_rank(main)
