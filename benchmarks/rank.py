"""`rank` on `movies`: its quality over each test query's judged documents, and its speed beside a search.

The documents are given in the order of their ids. The run is scored by judge.py beside RANKLOOM_TEST_DATA.

    python benchmarks/rank.py [--engine FITTED] [--only quality|speed]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import polars as pl

import rankloom


def quality(engine, test, scratch):
    judged = pl.read_csv(test, infer_schema=False).sort(pl.col("doc_id").cast(int))
    lists = judged.group_by("query", maintain_order=True).agg(pl.col("doc_id").unique(maintain_order=True))
    orders = {"as given": lambda _, ids: ids, "ranked": lambda *asked: [h.id for h in engine.rank(*asked)]}
    for name, order in orders.items():
        rows = [(query, each) for query, ids in lists.iter_rows() for each in order(query, ids)]
        pl.DataFrame(rows, ["query", "doc_id"], orient="row").write_csv(run := scratch / "run.csv")
        judge = test.parents[2] / "judge.py"
        print(f"{name}: {subprocess.check_output([sys.executable, judge, test, run], text=True).strip()}")


def speed(engine, test):
    """Each query is timed both ways in turn, so that a busy machine slows them alike."""
    queries = pl.read_csv(test, infer_schema=False)["query"].unique(maintain_order=True).head(500)
    found = {query: engine.search(query, 100, fields=[]) for query in queries}
    lists = {
        query: [{"id": h.id, "score": h.score} for h in hits] for query, hits in found.items() if hits[99:]
    }
    for k, fields in (10, None), (100, []):
        seconds = {"rank": [], "search": []}
        for turn in range(4):
            for query, hits in lists.items():
                for name in ("rank", "search")[:: 1 if turn % 2 else -1]:
                    arguments = (query, hits) if name == "rank" else (query,)
                    started = time.perf_counter()
                    getattr(engine, name)(*arguments, k=k, fields=fields)
                    seconds[name].append(time.perf_counter() - started)
        ranked, searched = (1000 * median(each) for each in seconds.values())
        print(
            f"{k} returned, {'with' if fields is None else 'without'} fields: 100 hits ranked in "
            f"{ranked:.2f} ms, a whole search in {searched:.2f} ms; ratio {ranked / searched:.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", help="one that was fitted on movies; by default it is fitted now")
    parser.add_argument("--only", choices=["quality", "speed"])
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    data = Path(os.environ["RANKLOOM_TEST_DATA"], "movies")
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := options.engine):
            rankloom.fit(data / "docs.jsonl.gz", data / "train.csv.gz", folder := Path(scratch, "e")).close()
        with rankloom.Engine.open(folder) as engine:
            if options.only != "speed":
                quality(engine, data / "test.csv.gz", Path(scratch))
            if options.only != "quality":
                speed(engine, data / "test.csv.gz")


if __name__ == "__main__":
    main()
