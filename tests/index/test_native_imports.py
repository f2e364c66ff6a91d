"""Faiss and PyTorch each bring an OpenMP runtime, and on macOS two in one process can crash it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
from pathlib import Path

import numpy as np

import rankloom
import rankloom.training.refit
import rankloom.server.app
from rankloom.index.vectors import build_vector_index
from rankloom.settings.index import IndexSettings


def report():
    print("loaded:", *(name for name in ("faiss", "torch") if name in sys.modules))


words = "red green blue black white grey".split()
docs = [
    {"id": f"{a}{b}", "title": f"{words[a]} and {words[b]} sofa", "look": [a + 0.5, b + 0.5, 0.5, 1.5]}
    for a in range(6)
    for b in range(6)
]
pairs = [{"query": doc["title"].replace("sofa", "couch"), "doc_id": doc["id"]} for doc in docs]
folder, no_ranker = Path(sys.argv[1]), {"ranker": {"kind": "none"}}

rankloom.fit(docs, None, folder / "unlabelled").search("sofa")
rankloom.fit(docs, pairs, folder / "votes", config=no_ranker | {"towers": {"enabled": False}}).search("couch")
report()

rankloom.fit(docs, pairs, folder / "towers", config=no_ranker | {"towers": {"epochs": 2}}).search("couch")
vectors = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)
build_vector_index(vectors, vectors, IndexSettings(), 0).shortlist(vectors, 5)
report()

if sys.platform != "darwin":
    build_vector_index(vectors, vectors, IndexSettings(kind="hnsw", nprobe=1), 0)
    assert "faiss" in sys.modules
"""


def test_pytorch_loads_only_for_towers_and_faiss_only_for_an_approximate_index(tmp_path):
    run = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert [line for line in run.stdout.splitlines() if "loaded:" in line] == ["loaded:", "loaded: torch"]
