"""Does the context `recent` help where simulated sessions have a taste, and stay out where they have none?

Each engine is measured on new sessions against the shoppers' true liking, beside one fitted on the same
clicks without their sessions. Each session is one observation.

    python benchmarks/sessions.py [--sessions 3000] [--seeds 0 1 2]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import polars as pl

import rankloom
from rankloom.metrics import compare

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import shop
import tastes


def scores(log, has_taste, seed):
    """By session; and whether the engine reads `recent`."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "engine")
        with rankloom.fit(shop.catalogue(), log, folder, config=shop.QUICK, seed=seed) as engine:
            for session, query, appeal, _, _, recent in tastes.sessions(300, has_taste, 1000 + seed):
                if recent:
                    hits = engine.search(query, context={"recent": recent}, fields=[])
                    rows.append((session, tastes.true_ndcg([hit.id for hit in hits], appeal)))
    frame = pl.DataFrame(rows, ["session", "ndcg"], orient="row")
    return frame.group_by("session", maintain_order=True).mean()["ndcg"].to_numpy(), not hits.notices


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=3000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for seed in options.seeds:
        for has_taste in True, False:
            log = pl.DataFrame(tastes.click_log(options.sessions, has_taste, seed), infer_schema_length=None)
            own, is_kept = scores(log, has_taste, seed)
            plain, _ = scores(log.drop("recent_ids"), has_taste, seed)
            low, high = compare(own, plain).interval
            print(
                f"seed {seed}, {'a' if has_taste else 'no'} taste: {'kept' if is_kept else 'left out'}; true "
                f"nDCG@10 {plain.mean():.3f} -> {own.mean():.3f} (95% interval {low:+.3f} to {high:+.3f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
