"""Time and peak memory of mining ranks 101-500 for 100k queries among 100k documents (simulated vectors).

python benchmarks/towers_mining.py
"""

import argparse
import resource
import time

import numpy as np

from rankloom._arrays import Ragged, unit_rows
from rankloom.training.mining import mine_negatives

COUNT, DIMENSION = 100_000, 128


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    random = np.random.default_rng(0)
    topics = random.standard_normal((300, DIMENSION), np.float32)
    documents = topics[random.integers(len(topics), size=COUNT)]
    documents = unit_rows(documents + random.standard_normal(documents.shape, np.float32))
    queries = unit_rows(documents + 0.05 * random.standard_normal(documents.shape, np.float32))
    started = time.perf_counter()
    mined = mine_negatives(queries, documents, Ragged(np.arange(COUNT), np.arange(COUNT + 1)), (101, 500), 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{len(mined.values):,} negatives in {time.perf_counter() - started:.0f} s; peak memory {peak:.2f} GB"
    )


if __name__ == "__main__":
    main()
