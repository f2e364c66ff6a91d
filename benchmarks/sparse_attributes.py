"""What a fit costs as the keys of a catalogue grow, while each simulated product keeps three of them.

python benchmarks/sparse_attributes.py
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRODUCTS, KEYS_EACH = 10_000, 3


def write_catalogue(path: Path, keys: int, is_nested: bool) -> None:
    """A third of the keys hold numbers, and the others one of fifty words."""
    chance = random.Random(0)
    with path.open("w") as file:
        for at in range(PRODUCTS):
            attributes = {
                f"key{key}": f"value{chance.randrange(50)}" if key % 3 else chance.randrange(1000) / 2
                for key in chance.sample(range(keys), KEYS_EACH)
            }
            product = {"id": f"p{at}", "title": f"product {at} of kind {at % 97}"}
            print(json.dumps(product | ({"attributes": attributes} if is_nested else attributes)), file=file)


def measure(folder: Path, keys: int, is_nested: bool) -> tuple[float, float, float]:
    """The seconds, the peak memory in MB on Linux, and the engine's MB, of `rankloom fit`."""
    docs, engine = folder / "docs.jsonl", folder / "engine"
    write_catalogue(docs, keys, is_nested)
    started = time.perf_counter()
    command = [sys.executable, "-m", "rankloom", "fit", docs, "-o", engine, "--overwrite"]
    fit = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(fit.pid, 0)
    if status:
        sys.exit(f"The fit of {keys} keys failed.")
    size = sum(each.stat().st_size for each in engine.rglob("*") if each.is_file())
    return time.perf_counter() - started, usage.ru_maxrss / 1024, size / 2**20


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 100, False)  # compiles the kernels
    print("| Layout | Keys | Seconds | Peak memory, MB | Engine, MB |\n|---|---|---|---|---|")
    for layout in "flat", "nested":
        for keys in 100, 1000:
            with tempfile.TemporaryDirectory() as folder:
                seconds, memory, size = measure(Path(folder), keys, layout == "nested")
            print(f"| {layout} | {keys:,} | {seconds:.1f} | {memory:.0f} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    main()
