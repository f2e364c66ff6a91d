import shutil

import numpy as np
import pytest

import rankloom


@pytest.fixture(scope="session")
def stored_folder(tmp_path_factory):
    """An engine with every kind of file: models, a Faiss index, two segments, and deletions."""
    looks = np.random.default_rng(0).normal(size=(1100, 8)).tolist()
    docs = [{"id": f"d{at}", "title": f"old w{at % 9}", "look": look} for at, look in enumerate(looks)]
    folder = tmp_path_factory.mktemp("stored") / "engine"
    with rankloom.fit(docs, None, folder, config={"index": {"kind": "pq"}}) as engine:
        engine.add([{"id": "d0", "title": "old again"}, {"id": "extra", "title": "old extra"}])
    return folder


@pytest.fixture
def folder(stored_folder, tmp_path):
    return shutil.copytree(stored_folder, tmp_path / "engine")
