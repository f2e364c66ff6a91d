"""Search quality on public sets, through the command line and with no configuration.

Each folder of RANKLOOM_TEST_DATA named below holds docs.jsonl.gz, train.csv.gz and test.csv.gz. The run is
scored by --judge, an independent script that takes TEST and RUN and prints JSON (default: judge.py beside
the data folder).

    python benchmarks/quality.py [movies nfcorpus kuake-qtr] [--seeds 0 1 2] [--index opq] [--pretrained NAME]
        [--no-labels] [--keep FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

RANKLOOM = sys.executable, "-m", "rankloom"


def timed_fit(arguments):
    """Seconds on the clock, CPU seconds, and peak gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen([*RANKLOOM, "fit", *arguments], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The fit failed.")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def measure(data, seed, options, scratch):
    engine, run, test = scratch / "engine", scratch / "run.csv", data / "test.csv.gz"
    engine = options.keep / f"{data.name}-{seed}.engine" if options.keep else engine
    labels = [] if options.no_labels else [data / "train.csv.gz"]
    arguments = [data / "docs.jsonl.gz", *labels, "-o", engine, "--seed", str(seed), "--overwrite"]
    if options.index:
        (scratch / "rankloom.toml").write_text(f'[index]\nkind = "{options.index}"\n')
        arguments += ["--config", scratch / "rankloom.toml"]
    if options.pretrained:
        arguments += ["--pretrained", options.pretrained]
    seconds, cpu_seconds, gigabytes = timed_fit(arguments)
    scores = {}
    for stage in "keyword", *["embedding"] * bool(labels or options.pretrained), "ranked":
        search = "search", engine, "--queries", test, "-k", "100", "-o", run, "--stage", stage
        subprocess.run([*RANKLOOM, *search], check=True)
        scores[stage] = json.loads(subprocess.check_output([sys.executable, options.judge, test, run]))
    shown = "  ".join(
        f"{stage} {each['ndcg@10']:.4f} / {each['recall@100']:.3f}" for stage, each in scores.items()
    )
    print(
        f"{data.name} seed {seed}: {shown}  "
        f"fit {seconds:.0f} s ({cpu_seconds:.0f} s CPU), {gigabytes:.1f} GB",
        flush=True,
    )
    return scores["ranked"]["ndcg@10"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["movies", "nfcorpus", "kuake-qtr"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--index")
    parser.add_argument("--pretrained")
    parser.add_argument("--no-labels", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the engines, for other benchmarks")
    parser.add_argument("--judge", help="by default, judge.py beside the folder of data sets")
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    folder = Path(os.environ["RANKLOOM_TEST_DATA"])
    options.judge = options.judge or folder.parent / "judge.py"
    print("nDCG@10 / recall@100")
    for name in options.sets:
        values = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                values.append(measure(folder / name, seed, options, Path(scratch)))
        print(f"{name}: mean nDCG@10 {mean(values):.4f}", flush=True)


if __name__ == "__main__":
    main()
