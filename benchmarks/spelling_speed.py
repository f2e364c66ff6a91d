"""What forgiving a query costs: a misspelt or cut one beside a clean one, and the word list on disk.

The catalogue is simulated. The engine has no labels, so that no model's time hides the difference.

    python benchmarks/spelling_speed.py [--documents 1000000]
"""

import argparse
import random
import string
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from search_data import simulate

import rankloom
from rankloom.search.models import Models
from rankloom.stores.opening import open_store

QUERIES, ROUNDS = 1000, 3


def misspelt(text, chance, most):
    """One edit in each of the `most` longest words, if they have five letters or more."""
    words = text.split()
    for place in sorted(range(len(words)), key=lambda at: -len(words[at]))[:most]:
        if len(word := words[place]) >= 5:
            at, letter = chance.randrange(1, len(word) - 1), chance.choice(string.ascii_lowercase)
            own, after = word[at], word[at + 1]
            edited = chance.choice([after, letter + own + after, letter + after, after + own])
            words[place] = word[:at] + edited + word[at + 2 :]
    return " ".join(words)


def milliseconds(engine, texts, **options):
    times = []
    for text in texts:
        started = time.perf_counter()
        engine.search(text, **options)
        times.append(1000 * (time.perf_counter() - started))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    catalogue, pairs = simulate(parser.parse_args().documents, QUERIES)
    clean, chance = pairs["query"].to_list(), random.Random(0)
    cut = [text[: -chance.randint(1, 2)] for text in clean]
    kinds = {
        "Clean": (clean, False),
        "One word misspelt": ([misspelt(text, chance, 1) for text in clean], False),
        "Every word misspelt": ([misspelt(text, chance, 4) for text in clean], False),
        "Last word cut": (cut, False),
        "Last word cut, with prefix": (cut, True),
    }
    extremes = {
        "10,000 characters": "".join(chance.choices(string.ascii_lowercase + "  ", k=10_000)),
        "One word of 10,000 letters": "".join(chance.choices(string.ascii_lowercase, k=10_000)),
        "32 words of 40 letters": " ".join("".join(chance.choices("bakodu", k=40)) for _ in range(32)),
        "1,000 one-letter words": " ".join(chance.choices(string.ascii_lowercase, k=1000)),
    }
    with tempfile.TemporaryDirectory() as folder, rankloom.fit(catalogue, None, folder) as engine:
        times = {name: [] for name in kinds}
        for round_ in range(ROUNDS + 1):  # The first warms the caches.
            for name, (texts, prefix) in kinds.items():
                times[name] += milliseconds(engine, texts, prefix=prefix) * bool(round_)
        print("| Query | Mean ms | p99 ms | Times a clean one |")
        for name, each in times.items():
            ratio = np.mean(each) / np.mean(times["Clean"])
            print(f"| {name} | {np.mean(each):.2f} | {np.quantile(each, 0.99):.2f} | {ratio:.2f} |")
        for name, text in extremes.items():
            print(f"{name}: {milliseconds(engine, [text], prefix=True)[0]:.0f} ms")
        with closing(open_store(folder, Models.load)) as store:
            (segment,) = store.latest().snapshot.segments
            words = sum(
                each.nbytes for each in (*segment.vocabulary.to_tree().values(), *segment.word_counts)
            )
            names = sum(array.nbytes for each in segment.records.names.values() for array in each)
        whole = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
        print(f"The engine takes {whole / 1e6:.0f} MB. The word list added {words / (whole - words):.1%}.")
        print(f"The hashes of ids, codes and titles are {names / whole:.1%} of it, without their postings.")


if __name__ == "__main__":
    main()
