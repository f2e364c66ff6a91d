"""CPU time of changing 10,000 prices, against adding the same documents again. The shop is simulated.

python benchmarks/updates.py [DOCUMENTS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rankloom

CHANGED, RUNS = 10_000, 3


def catalogue(count: int) -> list[dict[str, object]]:
    random = np.random.default_rng(0)
    words = np.array(["".join(each) for each in random.choice(list("abdeiklmnoprstu"), (30_000, 7))])
    texts = words[random.zipf(1.2, (count, 66)) % len(words)].tolist()
    return [
        {
            "id": f"d{at}",
            "title": " ".join(text[:6]),
            "description": " ".join(text[6:]),
            "brand": str(words[at % 200]),
            "price": at % 500 + 0.5,
        }
        for at, text in enumerate(texts)
    ]


def main(count: int) -> None:
    docs = catalogue(count)
    whole = [doc | {"price": 999} for doc in docs[:: count // CHANGED][:CHANGED]]
    batches = {"add": whole, "update": [{"id": doc["id"], "price": 999} for doc in whole]}
    with tempfile.TemporaryDirectory() as scratch:
        rankloom.fit(docs, None, fitted := Path(scratch, "fitted")).close()
        for method, batch in batches.items():
            seconds = []
            for run in range(RUNS):
                with rankloom.Engine.open(shutil.copytree(fitted, Path(scratch, f"{method}{run}"))) as engine:
                    started = time.process_time()
                    getattr(engine, method)(batch)
                    seconds.append(time.process_time() - started)
            print(f"{method}: {min(seconds):.2f} s of CPU, the best of {RUNS}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 60_000)
