"""Choose the weights of the formula that ranks without labels, and see whether they carry over.

Only training labels are read. Weights are fitted by a listwise softmax loss, none below 0, on all sets but
one, and scored on that one. The last row fits all sets. Sets count equally, whatever their size.

    RANKLOOM_TEST_DATA=FOLDER python benchmarks/formula_weights.py [--pretrained NAME] [--features NAME...]
"""

import argparse
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import rankloom
from rankloom._arrays import Ragged
from rankloom.evaluation.scoring import grades_of, per_search
from rankloom.labels.reading import read_labels
from rankloom.search.features import compute_features
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.sources.exact import EXACT
from rankloom.search.stages.exact_first import exact_first
from rankloom.search.stages.formula import OF_ALL_FIELDS, OF_THE_TITLE
from rankloom.stores.opening import open_store

SHIPPED = {name.format(title="title"): weight for name, weight in (OF_ALL_FIELDS | OF_THE_TITLE).items()}
QUERIES = 2500
RIDGE = 1e-4


class Sample:
    """The candidates of some of one set's training queries."""

    def __init__(self, data, engine, names):
        with closing(open_store(engine, Models.load)) as store:
            pipeline = Pipeline.latest(store)
            ids = pipeline.snapshot.ids(pipeline.snapshot.docs())
            labels = read_labels(data / "train.csv.gz", ids, pipeline.models.settings).labels
            rows = np.random.default_rng(0).permutation(np.flatnonzero(labels.answerable))[:QUERIES]
            relevant, grades = labels.relevant()
            self.judgments = relevant.take(rows), relevant.holding(grades).take(rows).values
            records = pipeline.models.read_queries(labels.searches.text("query").gather(rows).to_list(), None)
            docs, exact, matrices = [], [], []
            for _, queries in pipeline.batches(records):
                tier = pipeline.retrieve(queries)
                _, known, matrix = compute_features(tier.inputs)
                columns, none = dict(zip(known, matrix.T, strict=True)), np.zeros(len(matrix))
                matrices.append(
                    np.column_stack([columns.get(n, columns.get(f"{n}:title", none)) for n in names])
                )
                docs.append(tier.candidates.docs)
                exact.append(tier.candidates.scores[EXACT])
        self.docs, self.exact = Ragged.concatenate(docs), np.concatenate(exact)
        self.matrix, self.owners = np.nan_to_num(np.concatenate(matrices)).astype(float), self.docs.owners
        found = grades_of(self.docs, self.judgments)
        self.targets = found / np.maximum(self.docs.sums(found), 1e-9)[self.owners]

    def ndcg(self, weights):
        scores = exact_first(self.docs, self.matrix @ weights, self.exact)
        return per_search(self.docs, scores, self.judgments).mean()

    def loss_and_gradient(self, weights):
        powers = np.exp(self.matrix @ weights)
        chances = powers / self.docs.sums(powers)[self.owners]
        errors = chances * self.docs.sums(self.targets)[self.owners] - self.targets
        return np.append(-self.targets @ np.log(chances), errors @ self.matrix) / self.docs.rows


def fitted(samples):
    def objective(weights):
        total = np.mean([each.loss_and_gradient(weights) for each in samples], axis=0)
        return total[0] + RIDGE * weights @ weights, total[1:] + 2 * RIDGE * weights

    size = samples[0].matrix.shape[1]
    return minimize(objective, np.ones(size), jac=True, bounds=[(0, None)] * size).x


def main():
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["movies", "nfcorpus", "kuake-qtr"])
    parser.add_argument("--pretrained")
    parser.add_argument("--keep", help="A folder for the engines, which a later run then reuses.")
    parser.add_argument("--features", nargs="+", default=list(SHIPPED))
    options, samples = parser.parse_args(), {}
    for name in options.sets:
        data = Path(os.environ["RANKLOOM_TEST_DATA"], name)
        with tempfile.TemporaryDirectory() as scratch:
            if not (engine := Path(options.keep or scratch, name)).exists():
                rankloom.fit(data / "docs.jsonl.gz", None, engine, pretrained=options.pretrained).close()
            samples[name] = Sample(data, engine, options.features)
    rows = {
        "BM25": np.array([name == "bm25/best" for name in options.features], float),
        "shipped": np.array([SHIPPED.get(name, 0) for name in options.features]),
    }
    for name in samples if len(samples) > 1 else ():
        rows[f"without {name}"] = fitted([each for other, each in samples.items() if other != name])
    rows["all sets"] = fitted(list(samples.values()))
    print("| Weights |", " | ".join([*samples, *options.features]), "|")
    for name, weights in rows.items():
        cells = [f"{each.ndcg(weights):.3f}" for each in samples.values()] + [
            f"{each:.1f}" for each in weights
        ]
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
