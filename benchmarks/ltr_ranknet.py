"""Time RankNet's factorised update against the per-pair one, on simulated rows and one thread."""

import argparse

import numpy as np
from ltr_common import Stopwatch, machine, simulate

from rankloom.ltr import RankNet

EPOCHS = 2


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    X, y, qid = simulate(24_000, seed=1)
    test = simulate(60_000, seed=2)
    pairs = sum(int((y[qid == query, None] > y[qid == query]).sum()) for query in np.unique(qid))
    print(f"{machine()}; {len(y):,} rows, {pairs:,} pairs, {EPOCHS} epochs")
    RankNet(n_epochs=1).fit(X[:500], y[:500], qid[:500])  # Imports and cached kernels.
    for update in ("factorised", "per-pair"):
        with Stopwatch() as watch:
            model = RankNet(n_epochs=EPOCHS, update=update, n_jobs=1).fit(X, y, qid)
        print(
            f"{update:10} {watch.cpu_seconds:6.2f} CPU s, held-out NDCG@10 {model.score(*test):.4f}, "
            f"cores busy elsewhere {watch.others:.2f}"
        )


if __name__ == "__main__":
    main()
