"""Tower training beside the plain EmbeddingBag + SparseAdam loop, on the demo's real place names.

Both get the same n-grams, table size, batch size and in-batch softmax, and take turns. The plain loop's
batches are built before its clock starts; ours are built on the clock.

    python benchmarks/towers_speed.py [--steps 60] [--turns 5]
"""

import argparse
import time

import numpy as np
import torch
from torch.nn import functional

from rankloom.demo import places_and_log
from rankloom.settings import Settings
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.examples import Batches
from rankloom.towers.trainer import Trainer
from rankloom.training.dataset import load_dataset
from rankloom.training.towers import TowerJob


class PlainLoop:
    def __init__(self, examples, recipe):
        self.examples, self.size = examples, recipe.batch_size
        self.table = torch.nn.EmbeddingBag(examples.layout.table_rows, recipe.dimension, sparse=True)
        self.optimiser = torch.optim.SparseAdam(self.table.parameters(), lr=0.01)

    def prepare(self, pairs, steps):
        def tensors(bags):
            return torch.from_numpy(bags.values).long(), torch.from_numpy(bags.offsets[:-1])

        chunks = (pairs[step * self.size : (step + 1) * self.size] for step in steps)
        queries, documents = self.examples.queries.bags, self.examples.documents.bags
        return [(tensors(queries.take(each[:, 0])), tensors(documents.take(each[:, 1]))) for each in chunks]

    def train(self, batches):
        for sides in batches:
            queries, documents = (functional.normalize(self.table(*side)) for side in sides)
            loss = functional.cross_entropy(10 * queries @ documents.T, torch.arange(len(queries)))
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()

    places, log = places_and_log()
    dataset = load_dataset(
        places.select("id", "name"), log.filter("clicked").select("query", "doc_id"), Settings()
    )
    recipe = TowerRecipe(dropout=0, title_pairs=False, random_negatives=0)
    examples = TowerJob(dataset, dataset.searches, np.arange(len(dataset.searches.records)), 0).examples(
        recipe
    )
    ours, plain, batches = (
        Trainer(examples, recipe, 0),
        PlainLoop(examples, recipe),
        Batches(examples, recipe, [0]),
    )
    pairs, rates = batches.epoch(0), []
    for turn in range(options.turns + 1):
        steps = range(turn * options.steps, (turn + 1) * options.steps)
        prepared = plain.prepare(pairs, steps)
        clock = [time.perf_counter()]
        plain.train(prepared)
        clock.append(time.perf_counter())
        for step in steps:
            ours.step(batches.batch(pairs, 0, step), recipe, 0)
        clock.append(time.perf_counter())
        rates.append(options.steps * recipe.batch_size / np.diff(clock))
    theirs, own = np.median(rates[1:], axis=0)  # The first turn warms both up.
    print(
        f"{torch.get_num_threads()} threads; pairs a second: "
        f"plain {theirs:,.0f}, ours {own:,.0f}: {own / theirs:.1f}x"
    )


if __name__ == "__main__":
    main()
