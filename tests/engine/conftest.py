import shutil

import numpy as np
import pytest
from engines import store_of

import rankloom

QUICK = {"towers": {"epochs": 4, "dimension": 32}, "ranker": {"folds": 2, "trees": 40}}


class Shop:
    """Simulated. A product's title has three words; half of its queries use a synonym for one of them."""

    def __init__(self, count=1400):
        random = np.random.default_rng(0)
        letters = np.array(list("abcdfghiklmnoprtuvz"))
        words = ["".join(row) for row in letters[random.integers(len(letters), size=(240, 6))]]
        self.synonyms = dict(zip(words[:120], words[120:], strict=True))
        self.docs = [
            {
                "id": f"p{number}",
                "title": " ".join(words[40 * slot + random.integers(40)] for slot in range(3)),
                "brand": f"b{number % 7}",
                "price": number % 100,
            }
            for number in range(count)
        ]
        self.labels = [label for doc in self.docs[:700] for label in self.pairs(doc, random)]

    def pairs(self, doc, random):
        words = doc["title"].split()
        changed = [self.synonyms[word] if random.random() < 0.5 else word for word in words]
        return [{"query": " ".join(each), "doc_id": doc["id"]} for each in (changed, words[::-1][:2])]

    def fit(self, folder, count=1200, **index):
        return rankloom.fit(self.docs[:count], self.labels, folder, config=QUICK | {"index": index})


@pytest.fixture(scope="session")
def shop():
    return Shop()


@pytest.fixture(scope="session")
def fitted_folder(shop, tmp_path_factory):
    """The first 1,200 products, of which the first 700 have clicks."""
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("fitted") / "shop.engine"
    shop.fit(folder).close()
    return folder


@pytest.fixture
def folder(fitted_folder, tmp_path):
    return shutil.copytree(fitted_folder, tmp_path / "shop.engine")


@pytest.fixture
def store(folder):
    with store_of(folder) as opened:
        yield opened


@pytest.fixture
def engine(store):
    return rankloom.Engine(store)
