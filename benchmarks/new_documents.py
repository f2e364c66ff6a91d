"""Are documents that nobody has clicked found as well as BM25 finds them?

Withholds every training label of a random fifth of a set's documents, fits, and evaluates. The table's
cold searches are the test queries that this leaves without any document seen as a positive.

    python benchmarks/new_documents.py [movies]
"""

import argparse
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import rankloom
from rankloom.cli.display import print_report
from rankloom.evaluation.report import evaluate_engine
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.stores.opening import open_store
from rankloom.tables import read_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="movies")
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    data = Path(os.environ["RANKLOOM_TEST_DATA"]) / options.set
    ids = read_table(data / "docs.jsonl.gz").text("id")
    withheld = ids.gather(np.random.default_rng(0).permutation(len(ids))[: len(ids) // 5])
    labels = read_table(data / "train.csv.gz")
    kept = labels.frame.filter(~labels.text("doc_id").is_in(withheld.to_list()))
    with tempfile.TemporaryDirectory() as scratch:
        rankloom.fit(data / "docs.jsonl.gz", kept, folder := Path(scratch) / "engine").close()
        with closing(open_store(folder, Models.load)) as store:
            print_report(evaluate_engine(Pipeline.latest(store), data / "test.csv.gz"))


if __name__ == "__main__":
    main()
