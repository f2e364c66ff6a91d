"""What many synonyms and rules cost a search, on the simulated shop that results_page.py keeps in CACHE.

python benchmarks/rules.py CACHE
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from results_page import opened, shop

import rankloom

DOCUMENTS, SYNONYMS, RULES, ROUNDS = 100_000, 50_000, 10_000, 5


def made_up(queries):
    """Synonyms among the catalogue's words, each word in one. A tenth of the timed queries have a rule."""
    random, titles = np.random.default_rng(0), shop(DOCUMENTS)[0]["title"]
    words = shop(DOCUMENTS)[0]["description"].str.split(" ").explode().unique().sort()
    synonyms = random.permutation(words.to_list())[: 2 * SYNONYMS].reshape(-1, 2).tolist()
    asked = [*queries[::10], *titles[:RULES]][:RULES]
    ids = [[f"d{each}" for each in row] for row in random.integers(DOCUMENTS, size=(RULES, 3))]
    rules = [{"query": text, "pin": own[:2], "hide": own[2:]} for text, own in zip(asked, ids, strict=True)]
    return {"synonyms": synonyms, "rules": rules}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    cache = parser.parse_args().cache
    plain, queries = opened(cache, DOCUMENTS)
    with tempfile.TemporaryDirectory() as scratch:
        ruled = rankloom.Engine.open(
            shutil.copytree(cache / f"page-{DOCUMENTS}.engine", Path(scratch, "engine"))
        )
        rules, started = made_up(queries), time.perf_counter()
        ruled.set_rules(rules)
        ruled.search("first")
        seconds = time.perf_counter() - started
        print(
            f"{len(rules['synonyms']):,} synonyms and {RULES:,} rules were set and read in {seconds:.1f} s."
        )
        times = np.zeros((2, ROUNDS, len(queries)))
        for turn in range(ROUNDS):
            for at, text in enumerate(queries):
                for side in np.random.default_rng(at + turn).permutation(2):
                    started = time.perf_counter()
                    (plain, ruled)[side].search(text)
                    times[side, turn, at] = 1000 * (time.perf_counter() - started)
        plans = ["\n".join(ruled.search(text, explain=True).plan) for text in queries]
    times = np.median(times, axis=1)
    has_synonym, has_rule = (np.array([mark in each for each in plans]) for mark in ("a synonym", "pin: "))
    kinds = {"All": has_rule | True, "Untouched": ~has_synonym & ~has_rule, "With a synonym": has_synonym}
    print("| Queries | How many | Without, ms | With, ms | Ratio |")
    for name, chosen in (kinds | {"With a rule": has_rule}).items():
        without, with_ = np.median(times[:, chosen], axis=1)
        print(f"| {name} | {chosen.sum()} | {without:.2f} | {with_:.2f} | {with_ / without:.2f} |")


if __name__ == "__main__":
    main()
