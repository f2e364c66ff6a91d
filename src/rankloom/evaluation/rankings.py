"""Rankings of labelled searches, in a form in which two engines' can be compared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom.evaluation.filtered_searches import filtered_batches
from rankloom.labels.labels import Labels
from rankloom.records import Records
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline, Ranking
from rankloom.search.request import Request
from rankloom.tables.schema import Field
from rankloom.text import hash_texts

DEPTH = 100


def queries_of(labels: Labels, models: Models) -> Records:
    return models.read_queries(labels.searches.text("query").to_list(), labels.searches)


def context_of(*engines: Models) -> list[Field]:
    """The fields that any of them reads."""
    return list({field.name: field for models in reversed(engines) for field in models.context}.values())


def notice_trained_on(name: str, models: Models, keys: np.ndarray) -> None:
    if models.past_searches and (seen := models.past_searches.knows(keys).sum()):
        notice(f"{name} was trained on {seen:,} of these {len(keys):,} queries, which flatters it.")


def ranked(pipeline: Pipeline, labels: Labels, records: Records, ids: Sequence[str]) -> Ranking:
    """What each search returns. Here and in `labels`, a document is a place in `ids`.

    `ids` holds all of the engine's documents, and perhaps others.
    """
    keys, snapshot = hash_texts(ids), pipeline.snapshot
    listed, places = np.unique(labels.docs.values, return_inverse=True)
    own = snapshot.locate(keys[listed])[places]
    labels = replace(labels, docs=labels.docs.holding(own).keep(own >= 0), grades=labels.grades[own >= 0])
    parts, batches = [], []
    with progress("Searching", len(records)) as advance:
        for batch, queries, narrowed in filtered_batches(pipeline, labels, np.arange(len(records)), records):
            parts.append(narrowed.search(queries, Request(k=DEPTH)))
            batches.append(batch)
            advance(len(batch))
    (docs, scores), order = in_order(parts, batches), keys.argsort()
    return Ranking(docs.holding(order[keys[order].searchsorted(snapshot.keys(docs.values))]), scores)


def in_order(rankings: list[Ranking], batches: list[np.ndarray]) -> Ranking:
    """`batches` holds the rows that each of `rankings` answers."""
    order = np.concatenate(batches).argsort()
    docs = Ragged.concatenate([each.docs for each in rankings])
    scores = np.concatenate([each.scores for each in rankings])
    return Ranking(docs.take(order), docs.holding(scores).take(order).values)


def among(ranking: Ranking, docs: Ragged) -> Ranking:
    kept = docs.find(ranking.docs) >= 0
    return Ranking(ranking.docs.keep(kept), ranking.scores[kept])
