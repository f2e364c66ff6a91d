import shutil

import numpy as np
import pytest
import shop
from engines import store_of

import rankloom
from rankloom.ratings.filter_training import train_filter
from rankloom.tables import read_table


class Rater:
    """Simulated. A product is relevant if it has the kind, and the colour or brand, that was asked for."""

    def __init__(self):
        wishes = [
            (f"{attribute} {word}{ending}", kind, attribute)
            for kind, synonym in shop.KINDS.items()
            for word in (kind, synonym)
            for attribute in shop.COLOURS + shop.BRANDS
            for ending in ("", " sale")
        ]
        self.wishes = {query: {kind, attribute} for query, kind, attribute in wishes}
        queries = np.random.default_rng(0).permutation(list(self.wishes)).tolist()
        self.rated_queries, self.new_queries = queries[:200], queries[200:]

    def is_relevant(self, query, doc_id):
        return self.wishes[query] <= set(doc_id.split("-"))

    def rate(self, engine, queries):
        return [
            {"query": query, "doc_id": hit.id, "grade": int(self.is_relevant(query, hit.id))}
            for query in queries
            for hit in engine.search(query, stage="unfiltered", fields=[])
        ]

    def measure(self, engine, stage):
        """Precision, and the number of relevant results, on queries that were not rated."""
        found = [
            self.is_relevant(query, hit.id)
            for query in self.new_queries
            for hit in engine.search(query, stage=stage, fields=[])
        ]
        return np.mean(found), sum(found)


@pytest.fixture(scope="session")
def rater():
    return Rater()


@pytest.fixture(scope="session")
def ratings(rater, shop_engine):
    with rankloom.Engine.open(shop_engine) as engine:
        return rater.rate(engine, rater.rated_queries)


@pytest.fixture(scope="session")
def filtered_folder(shop_engine, ratings, tmp_path_factory):
    """Tests must not change it."""
    folder = shutil.copytree(shop_engine, tmp_path_factory.mktemp("filtered") / "shop.engine")
    with store_of(folder) as store:
        train_filter(store, read_table(ratings), 0.05)
    return folder


@pytest.fixture
def folder(shop_engine, tmp_path):
    return shutil.copytree(shop_engine, tmp_path / "shop.engine")
