"""Towers alone on the demo's held-out names: text only, and with the searcher's (simulated) position.

python benchmarks/places.py
"""

import argparse

import numpy as np

from rankloom.demo import places_and_log
from rankloom.evaluation.scoring import per_search
from rankloom.index.vectors import VectorIndex
from rankloom.metrics import compare
from rankloom.settings import Settings
from rankloom.settings.towers import TowerRecipe
from rankloom.training.dataset import load_dataset
from rankloom.training.splits import split_searches
from rankloom.training.towers import TowerJob


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    places, log = places_and_log()
    dataset = load_dataset(places.drop("social"), log.drop("social"), Settings())
    searches = dataset.searches
    split = split_searches(searches.records.keys, searches.answerable, Settings().ranker, 0)
    job = TowerJob(dataset, searches, split.folds[0].seen, 0, validation_rows=split.validation)
    queries, judgments = searches.records.take(split.report), searches.judgments(split.report)
    has_namesake = judgments[0].sums(places["name"].is_duplicated().to_numpy()[judgments[0].values]) > 0

    def measure(towers, queries, metric):
        index = VectorIndex(towers.encode(dataset.segment.records, "document"))
        return per_search(*index.nearest(towers.encode(queries, "query"), 10), judgments, metric)

    text, located = (
        job.train(TowerRecipe(inputs=inputs), "cpu", inputs)[0] for inputs in ("text", "unified")
    )
    systems = {
        "text only": (text, queries),
        "with location": (located, queries),
        "trained with location, asked without": (located, queries.forgetting(1, np.random.default_rng(0))),
    }
    print(f"{len(queries):,} held-out searches; {has_namesake.sum()} want a place that shares its name")
    on_namesakes = {}
    for name, system in systems.items():
        on_namesakes[name] = measure(*system, "ndcg@10")[has_namesake]
        recall = measure(*system, "recall@10").mean()
        print(f"{name}: recall@10 {recall:.4f}; nDCG@10 on shared names {on_namesakes[name].mean():.4f}")
    print("location on shared names:", compare(on_namesakes["with location"], on_namesakes["text only"]))


if __name__ == "__main__":
    main()
