"""Serve, click, refit: does an engine with no labels learn from its own position-biased clicks?

Simulated users ask training queries of `movies` over HTTP, some far more often than others. They look at
position p with chance p ** -SLOPE, and click what they look at if it is relevant, and one time in ten if it
is not. Other rankers are then trained on the same log. All are scored by nDCG@10 on the true labels, for the
queries that were asked and for those of the test file, which nobody asked.

    python benchmarks/clicks_loop.py [--queries 2000] [--searches 8000] [--explore 0.1] [--slope 1] [--seed 0]
"""

import argparse
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

import rankloom
from rankloom._arrays import Ragged
from rankloom.evaluation.scoring import per_search
from rankloom.labels.log import EARLY, RECENT, VALIDATION
from rankloom.labels.reading import read_labels
from rankloom.metrics import compare
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request
from rankloom.settings import load_settings
from rankloom.stores.opening import open_store
from rankloom.training.dataset import load_dataset
from rankloom.training.fitter import Fitter
from rankloom.training.ranker import Collected

RANKLOOM = sys.executable, "-m", "rankloom"
ECONOMY = {
    "towers": {"dimension": 64, "epochs": 3, "temperature": 0.15},
    "ranker": {"folds": 2, "trees": 150},
}
ROUNDS, DEPTH, STRAY_CLICKS, TRAFFIC_SKEW = 3, 10, 0.1, 0.6


@contextmanager
def serving(folder, explore):
    """Yields a function that makes one request."""
    with (folder.parent / "server.log").open("w+") as log:
        command = [*RANKLOOM, "serve", folder, "--port", "0", "--workers", "1", "--explore", str(explore)]
        server = subprocess.Popen(command, stderr=log)
        try:
            while "at http://" not in (said := Path(log.name).read_text()):
                if server.poll() is not None:
                    sys.exit(said)
                time.sleep(0.5)
            connection = http.client.HTTPConnection(said.split("at http://")[1].split()[0].rstrip("/"))

            def request(method, path, body=None):
                connection.request(
                    method, path, body and json.dumps(body), {"Content-Type": "application/json"}
                )
                response = connection.getresponse()
                content = response.read()
                assert response.status == 200, content
                return content

            yield request, connection.close
        finally:
            server.terminate()
            server.wait()


def send_users(request, relevant, options, random):
    queries = list(relevant)
    shares = np.arange(1, len(queries) + 1) ** -TRAFFIC_SKEW
    for query in random.choice(queries, options.searches, p=shares / shares.sum()).tolist():
        answer = json.loads(request("POST", "/search", {"query": query, "k": DEPTH, "fields": ["title"]}))
        clicks = [
            {"search_id": answer["search_id"], "doc_id": hit["id"]}
            for position, hit in enumerate(answer["hits"], 1)
            if random.random()
            < position**-options.slope * (1 if hit["id"] in relevant[query] else STRAY_CLICKS)
        ]
        if clicks:
            request("POST", "/events", clicks)


def scores_of(pipeline, truths):
    """nDCG@10 of each query, for each table of true labels."""
    models, docs, values = pipeline.models, pipeline.snapshot.docs(), []
    for truth in truths:
        labels = read_labels(truth, pipeline.snapshot.ids(docs), models.settings).labels
        labels = replace(labels, docs=labels.docs.holding(docs[labels.docs.values]))
        records = models.read_queries(labels.searches.text("query").to_list(), None)
        rankings = [pipeline.search(each, Request(k=DEPTH)) for _, each in pipeline.batches(records)]
        found, scores = zip(*rankings, strict=True)
        values.append(per_search(Ragged.concatenate(found), np.concatenate(scores), labels.relevant()))
    return values


def show(name, values, versus=None):
    cells = []
    for at, own in enumerate(values):
        gain = versus and compare(own, versus[at])
        margin = f" ({gain.difference:+.4f} ±{gain.interval[1] - gain.difference:.4f})" if gain else ""
        cells.append(f"{own.mean():.4f}{margin}")
    print(f"{name:46}{cells[0]:28}{cells[1]}", flush=True)


class RecordingFitter(Fitter):
    """Keeps the rows that its ranker trains on."""

    def cross_fit(self, searches, split):
        first, train, validation = super().cross_fit(searches, split)
        self.recorded = searches, split, Collected.concatenate([train, validation])
        return first, train, validation


def fit_on(docs, log_path, correct, seed):
    dataset = load_dataset(docs, log_path, load_settings(ECONOMY, labels={"correct_position": correct}))
    fitter = RecordingFitter(dataset, seed)
    return fitter, fitter.train(dataset.searches)[0]


def impressions(fitter, log):
    """The log's rows from which the engine's ranker learned, each with its row of the same features."""
    parts, split, collected = fitter.recorded
    keys = parts.records.keys
    first, last = np.full(len(keys), EARLY), np.full(len(keys), RECENT)
    first[split.validation] = last[split.validation] = VALIDATION
    for fold in split.folds:
        first[fold.unseen[np.isin(keys[fold.unseen], keys[fold.seen])]] = RECENT
    owners = collected.searches[collected.docs.owners]
    candidates = pl.DataFrame(
        {
            "query": parts.labels.searches.text("query").gather(owners),
            "doc_id": np.array(fitter.dataset.ids)[collected.docs.values],
            "first": first[owners],
            "last": last[owners],
        }
    ).with_row_index("row")
    seconds = log["timestamp"].str.to_datetime(time_zone="UTC").dt.epoch("ms").to_numpy() / 1000
    starts = fitter.dataset.searches.labels.history.tally.period_starts
    log = log.with_columns(period=starts.searchsorted(seconds, "right"))
    pages = (
        log.filter(pl.col("clicked") > 0).select("search_id", "query", "period").unique(maintain_order=True)
    )
    rows = pages.join(candidates, "query").filter(pl.col("period").is_between("first", "last"))
    shown = log.select("search_id", "doc_id", "position", "clicked")
    return rows.join(shown, ["search_id", "doc_id"], "left").sort("query", "period", "search_id", "row")


def with_lightgbm(fitter, trained, rows, unshown, seed):
    """Each page is a group. It gains `unshown` other candidates, as if they had been passed over last."""
    is_shown = pl.col("position").is_not_null()
    rows = rows.with_columns(draw=np.random.default_rng(seed).random(len(rows)))
    rows = rows.filter(is_shown | (pl.col("draw").rank().over("search_id", is_shown) <= unshown))
    collected, ours = fitter.recorded[2], trained.models.ranker.get_params()
    data = lightgbm.Dataset(
        collected.matrix[rows["row"].to_numpy()],
        rows["clicked"].fill_null(0).to_numpy(),
        group=rows["search_id"].rle().struct["len"].to_numpy(),
        position=rows["position"].fill_null(DEPTH).to_numpy() - 1,
    )
    parameters = {
        "objective": "lambdarank",
        "num_leaves": ours["max_leaves"],
        "learning_rate": ours["learning_rate"],
        "min_data_in_leaf": ours["min_samples_leaf"],
        "lambda_l2": ours["l2"],
        "feature_fraction": ours["colsample"],
        "monotone_constraints": collected.monotone,
        "seed": seed,
        "verbose": -1,
    }
    booster = lightgbm.train(parameters, data, ours["n_estimators"])
    return replace(trained, models=replace(trained.models, ranker=booster))


def run_loop(docs, truths, scratch, options):
    folder, random = scratch / "movies.engine", np.random.default_rng(options.seed)
    pairs = truths[0].filter(pl.col("grade") > 0).group_by("query").agg("doc_id").sort("query")
    relevant = {query: set(ids) for query, ids in pairs[random.permutation(len(pairs))].rows()}

    def live_scores():
        with closing(open_store(folder, Models.load)) as store:
            return scores_of(Pipeline.latest(store), truths)

    rankloom.fit(docs, None, folder, config=ECONOMY).close()
    before = live_scores()
    show("No labels", before)
    with serving(folder, options.explore) as (request, hang_up):
        for number in range(1, ROUNDS + 1):
            send_users(request, relevant, options, random)
            hang_up()
            subprocess.run([*RANKLOOM, "refit", folder], check=True, stdout=sys.stderr)
            after = live_scores()
            show(f"Round {number} (against the one before)", after, before)
            before = after
        return request("GET", "/logs")


def compare_on(docs, log_path, truths, seed):
    fitter, trained = fit_on(docs, log_path, True, seed)
    print(f"Examination: {fitter.dataset.searches.examination.chances.round(2).tolist()}")
    corrected = scores_of(trained.pipeline, truths)
    show("Corrected (the rest are against this)", corrected)
    show("Uncorrected", scores_of(fit_on(docs, log_path, False, seed)[1].pipeline, truths), corrected)
    rows = impressions(fitter, pl.read_csv(log_path, schema_overrides={"doc_id": pl.String}))
    for name, unshown in ("shown results", 0), ("shown and 10 unshown", 10):
        peer = with_lightgbm(fitter, trained, rows, unshown, seed)
        show(f"LightGBM with position, {name}", scores_of(peer.pipeline, truths), corrected)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--searches", type=int, default=8000, help="in each round")
    parser.add_argument("--explore", type=float, default=0.1)
    parser.add_argument("--slope", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="keep the log here; if it exists, only compare on it")
    options = parser.parse_args()
    if not os.environ.get("RANKLOOM_TEST_DATA"):
        sys.exit("Skipped: RANKLOOM_TEST_DATA does not name the folder of public data sets.")
    data = Path(os.environ["RANKLOOM_TEST_DATA"]) / "movies"
    train, test = (
        pl.read_csv(data / name, schema_overrides={"doc_id": pl.String})
        for name in ("train.csv.gz", "test.csv.gz")
    )
    asked = np.random.default_rng(options.seed).permutation(train["query"].unique().sort())[: options.queries]
    docs, truths = data / "docs.jsonl.gz", (train.filter(pl.col("query").is_in(asked.tolist())), test)
    print(f"{'nDCG@10 (difference, 95%)':46}{'asked queries':28}test file")
    with tempfile.TemporaryDirectory() as scratch:
        log_path = options.log or Path(scratch) / "log.csv"
        if not log_path.exists():
            log_path.write_bytes(run_loop(docs, truths, Path(scratch), options))
        compare_on(docs, log_path, truths, options.seed)


if __name__ == "__main__":
    main()
