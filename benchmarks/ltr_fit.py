"""Time LambdaMART's fit beside LightGBM's and XGBoost's, on simulated rows shaped like MSLR-WEB10K.

Each library runs in its own process, so that peak memory is its own. Times include binning.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from ltr_common import Stopwatch, machine, simulate

LEARNING_RATE, MIN_ROWS, L2, BINS = 0.1, 20, 1.0, 255


def fit_rankloom(X, y, qid, trees, leaves, threads, top=None):
    from rankloom.ltr import LambdaMART

    model = LambdaMART(
        n_estimators=trees, max_leaves=leaves, learning_rate=LEARNING_RATE, min_samples_leaf=MIN_ROWS, l2=L2,
        max_bins=BINS, subsample=1, colsample=1, n_jobs=threads, lambda_cutoff=top,
    )  # fmt: skip
    return model.fit(X, y, qid).predict


def fit_lightgbm(X, y, qid, trees, leaves, threads):
    import lightgbm

    settings = {
        "objective": "lambdarank", "num_leaves": leaves, "learning_rate": LEARNING_RATE, "lambda_l2": L2,
        "min_data_in_leaf": MIN_ROWS, "max_bin": BINS, "num_threads": threads, "metric": "none",
        "verbose": -1,
    }  # fmt: skip
    return lightgbm.train(settings, lightgbm.Dataset(X, y, group=np.bincount(qid)), trees).predict


def fit_xgboost(X, y, qid, trees, leaves, threads):
    import xgboost

    # XGBoost has no limit on a leaf's rows, and doubles the Hessian, hence the doubled rate and penalty.
    settings = {
        "objective": "rank:ndcg", "tree_method": "hist", "grow_policy": "lossguide", "max_depth": 0,
        "max_leaves": leaves, "eta": 2 * LEARNING_RATE, "lambda": 2 * L2, "max_bin": BINS, "nthread": threads,
    }  # fmt: skip
    data = xgboost.QuantileDMatrix(X, y, qid=qid, max_bin=BINS, nthread=threads)
    return xgboost.train(settings, data, trees).inplace_predict


# By default rankloom forms the pairs that have a row in the top 10, and LightGBM in the top 30.
FITS = {
    "rankloom": fit_rankloom,
    "ours@30": partial(fit_rankloom, top=30),
    "lightgbm": fit_lightgbm,
    "xgboost": fit_xgboost,
}


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # Unlike ru_maxrss, this does not start from the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def measure(library, folder, leaves, options):
    X, y, qid = np.load(folder / "train.npz").values()
    shared = leaves, options.threads
    FITS[library](X[:2000], y[:2000], qid[:2000], 2, *shared)  # Imports and cached kernels.
    with Stopwatch() as watch:
        predict = FITS[library](X, y, qid, options.trees, *shared)
    peak = peak_megabytes()

    from rankloom.metrics import evaluate

    X, y, qid = np.load(folder / "test.npz").values()
    return watch, peak, evaluate(y, predict(X), qid, "ndcg@10").mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=720_000)
    parser.add_argument("--test-rows", type=int, default=480_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--leaves", type=int, nargs="+", default=[31, 255])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--libraries", nargs="+", choices=FITS, default=list(FITS))
    options = parser.parse_args()
    print(f"{machine()}; {options.rows:,} rows, {options.trees} trees, {options.threads} threads")
    print("leaves  library   seconds  vs first  CPU s  peak MB  NDCG@10  cores busy elsewhere")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "train.npz", *simulate(options.rows, seed=1))
        np.savez(folder / "test.npz", *simulate(options.test_rows, seed=2))
        for leaves in options.leaves:
            first = None
            for library in options.libraries:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    watch, peak, ndcg = process.submit(measure, library, folder, leaves, options).result()
                first = first or watch.seconds
                print(
                    f"{leaves:6}  {library:8}  {watch.seconds:7.1f}  {watch.seconds / first:7.2f}x  "
                    f"{watch.cpu_seconds:5.0f}  {peak:7.0f}  {ndcg:7.4f}  {watch.others:.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
