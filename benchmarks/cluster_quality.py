"""One engine's search quality, embedded and from two OpenSearch nodes, through the command line.

The run is scored by --judge, as in quality.py. ENGINE is fitted first if it does not exist.

    python benchmarks/cluster_quality.py ENGINE [--set movies] [--shards 1 2 4]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from cluster_common import two_nodes


def rankloom(*arguments):
    subprocess.run([sys.executable, "-m", "rankloom", *map(str, arguments)], check=True, stdout=sys.stderr)


def measure(engine, test, judge):
    """nDCG@10, and each search's first ten ids."""
    with tempfile.TemporaryDirectory() as scratch:
        rankloom("search", engine, "--queries", test, "-o", run := Path(scratch, "run.csv"))
        score = json.loads(subprocess.check_output([sys.executable, judge, test, run]))["ndcg@10"]
        return score, dict(
            pl.read_csv(run, infer_schema=False).group_by("query_id").agg("doc_id").iter_rows()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine", type=Path)
    parser.add_argument("--set", default="movies")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--judge", help="by default, judge.py beside the folder of data sets")
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    folder = Path(os.environ["RANKLOOM_TEST_DATA"])
    options.judge = options.judge or folder.parent / "judge.py"
    data = folder / options.set
    if not options.engine.exists():
        rankloom("fit", data / "docs.jsonl.gz", data / "train.csv.gz", "-o", options.engine)
    score, pages = measure(options.engine, data / "test.csv.gz", options.judge)
    print(f"embedded: nDCG@10 {score:.5f}", flush=True)
    with two_nodes() as nodes:
        for shards in options.shards:
            rankloom("cluster", "publish", options.engine, f"{nodes}/quality", "--shards", shards)
            score, remote = measure(f"{nodes}/quality", data / "test.csv.gz", options.judge)
            same = sum(remote.get(search) == ids for search, ids in pages.items())
            print(
                f"{shards} shards: nDCG@10 {score:.5f}; {same:,} of {len(pages):,} pages identical",
                flush=True,
            )


if __name__ == "__main__":
    main()
