"""The relevance filter on a public set, whose test labels stand in for ratings.

The engine is fitted on the training labels. Half of the test queries are logged, and the first results of the
rating queue are rated by their labels. The filter is measured on the other half, against the same engine
without it. A result with no label counts as not relevant; "judged" precision leaves such results out.

    RANKLOOM_TEST_DATA=FOLDER python benchmarks/relevance_filter.py [movies] [--engine FITTED] [--refit]
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

import rankloom
from rankloom._errors import InputError
from rankloom.ratings.filter_training import remove_filter, train_filter
from rankloom.ratings.queue import rating_queue
from rankloom.ratings.recording import as_rows, folded, ratings_table, record_ratings
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import LoggedSearch
from rankloom.training.refit import refit_engine

PAGE = 10
# How many ratings, whether of whole pages, and the loss of recall that is allowed.
TRIALS = [(2000, True, 0.05), (2000, False, 0.05), (None, True, 0.02), (None, True, 0.1), (None, True, 0.05)]


def read_labels(path):
    labels = {}
    for query, doc_id, grade in (
        pl.read_csv(path, infer_schema=False).select("query", "doc_id", "grade").rows()
    ):
        labels.setdefault(folded(query), {})[doc_id] = float(grade)
    return labels


def log(store, queries):
    for query in queries:
        hits = rankloom.Engine(store).search(query, PAGE, fields=[])
        shown, sources = [hit.id for hit in hits], ["+".join(each) for each in hits._sources]
        store.journal.record_search(LoggedSearch(hits.search_id, time.time(), query, shown, sources))


def rate(store, labels, count, whole_pages):
    """In place of any earlier ratings."""
    remove_filter(store)
    journal = store.journal
    journal.record_ratings([each._replace(grade=None) for each in journal.ratings()])
    offers = rating_queue(store, count or sys.maxsize, whole_pages)
    record_ratings(
        store, [(each.query, None, each.doc_id, labels[each.query].get(each.doc_id, 0)) for each in offers]
    )
    return len(offers)


def results(store, labels, queries, stage):
    """(queries, 100) grades, best first: -1 for a result with no label, and NaN past the last result."""
    pipeline, grades = Pipeline.latest(store), np.full((len(queries), 100), np.nan)
    for rows, batch in pipeline.batches(pipeline.models.read_queries(queries, None)):
        docs = pipeline.search(batch, Request(k=100, stage=stage)).docs
        owners, ids = rows[docs.owners], pipeline.snapshot.ids(docs.values)
        found = [labels[queries[row]].get(doc_id, -1) for row, doc_id in zip(owners, ids, strict=True)]
        grades[owners, docs.positions] = found
    return grades


def describe(grades, plain, relevant_counts):
    page, found = grades[:, :PAGE], (grades[:, :PAGE] > 0).sum(axis=1)
    before, answerable = (plain[:, :PAGE] > 0).sum(axis=1), relevant_counts > 0
    shown = ~np.isnan(page)
    recall = np.mean(found[answerable] / relevant_counts[answerable])
    deep_recall = np.mean((grades > 0).sum(axis=1)[answerable] / relevant_counts[answerable])
    return (
        f"precision {found.sum() / shown.sum():.3f} (judged {found.sum() / (page >= 0).sum():.3f})  "
        f"recall@10 {recall:.3f}  lost {1 - found.sum() / before.sum():.1%} of all, "
        f"{1 - np.mean(found[before > 0] / before[before > 0]):.1%} a query  recall@100 {deep_recall:.3f}  "
        f"hits {shown.sum(axis=1).mean():.1f}  empty pages {(~shown.any(axis=1)).mean():.1%}"
    )


def refit(store, data, labels, measured, relevant_counts):
    """It learns from the ratings too, and from one relevant document of every other measured query."""
    clicked = [
        {"query": query, "doc_id": max(labels[query], key=labels[query].get), "grade": 1.0}
        for query, count in zip(measured[::2], relevant_counts[::2], strict=True)
        if count
    ]
    added = pl.DataFrame(as_rows(store.journal.ratings()) + clicked)
    training = pl.read_csv(data / "train.csv.gz", schema_overrides=added.schema).select(added.columns)
    refit_engine(store.folder, pl.concat([training, added]))
    for name, part in (
        ("new queries", slice(1, None, 2)),
        ("queries with one known answer", slice(0, None, 2)),
    ):
        plain, grades = (results(store, labels, measured[part], stage) for stage in ("unfiltered", "ranked"))
        print(f"after a refit, {name}: without the filter, and with it")
        for each in plain, grades:
            print(f"  {describe(each, plain, relevant_counts[part])}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="movies")
    parser.add_argument("--engine", type=Path, help="One fitted on the set's training labels. It is copied.")
    parser.add_argument("--refit", action="store_true", help="Then refit, and measure the new filter.")
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    data = Path(os.environ["RANKLOOM_TEST_DATA"]) / options.set
    labels = read_labels(data / "test.csv.gz")
    shuffled = sorted(labels, key=lambda query: zlib.crc32(query.encode()))
    rated, measured = shuffled[: len(labels) // 2], shuffled[len(labels) // 2 :]
    relevant_counts = np.array([sum(grade > 0 for grade in labels[query].values()) for query in measured])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "engine"
        if options.engine:
            shutil.copytree(options.engine, folder)
        else:
            rankloom.fit(data / "docs.jsonl.gz", data / "train.csv.gz", folder).close()
        with closing(FolderStore(folder, Models.load)) as store:
            log(store, rated)
            plain = results(store, labels, measured, "unfiltered")
            print(f"{len(rated)} queries logged, {len(measured)} measured")
            print(f"no filter\n  {describe(plain, plain, relevant_counts)}", flush=True)
            for count, whole_pages, loss in TRIALS:
                count = rate(store, labels, count, whole_pages)
                print(f"{count:,} ratings, {'whole pages' if whole_pages else 'nn first'}, loss {loss:.0%}")
                try:
                    train_filter(store, ratings_table(store.journal), loss)
                except InputError as refusal:
                    print(f"  {refusal}", flush=True)
                    continue
                grades = results(store, labels, measured, "ranked")
                print(f"  {describe(grades, plain, relevant_counts)}", flush=True)
            if options.refit:
                refit(store, data, labels, measured, relevant_counts)


if __name__ == "__main__":
    main()
