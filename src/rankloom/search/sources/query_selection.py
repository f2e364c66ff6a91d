"""Query selection: which searches go without `nn`, because it could only add noise to them."""

from collections.abc import Iterator

import numpy as np

from rankloom._arrays import Ragged
from rankloom.search.batch import Batch
from rankloom.search.queries import Queries
from rankloom.stores.protocol import Snapshot


def reasons_to_skip(batch: Batch, by_keyword: Ragged) -> dict[str, np.ndarray]:
    """For each rule that applies to some query of the batch, a mask of those queries."""
    return {reason: mask for reason, mask in _rules(batch, by_keyword) if mask.any()}


def _rules(batch: Batch, by_keyword: Ragged) -> Iterator[tuple[str, np.ndarray]]:
    queries, snapshot = batch.queries, batch.snapshot
    settings, past = batch.models.settings.index, batch.models.past_searches
    if pattern := settings.skip_matching:
        matching = [pattern.search(words) is not None for words in _spelled(queries.records.spelling)]
        yield "the query matches skip_matching", np.array(matching)
    if settings.skip_refinding:
        yield (
            "the query is the title of its best keyword hit",
            _names_its_best_hit(snapshot, queries, by_keyword),
        )
        if past is not None:
            is_known = past.knows(queries.records.keys)
            yield "the labels hold this very query, so votes find its documents", is_known
    if settings.skip_unfamiliar and past is not None and past.by_embedding:
        likeness = np.zeros(len(queries))
        for name, index in past.by_embedding.items():
            closest, cosines = index.nearest(queries.records.embeddings[name], 1)
            likeness = np.maximum(likeness, closest.sums(cosines))
        reason = f"no training query is as close as cosine {settings.skip_unfamiliar:g}"
        yield reason, likeness < settings.skip_unfamiliar


def _names_its_best_hit(snapshot: Snapshot, queries: Queries, by_keyword: Ragged) -> np.ndarray:
    answered = by_keyword.lengths > 0
    records, rows = snapshot.records(by_keyword.values[by_keyword.offsets[:-1][answered]])
    asked, titles = queries.records.spelling.take(np.flatnonzero(answered)), records.spelling.take(rows)
    answered[answered] = [one == other for one, other in zip(_spelled(asked), _spelled(titles), strict=True)]
    return answered


def _spelled(spelling: Ragged) -> list[str]:
    """The folded words of each text, with a space between them."""
    return [spelling.row(row).tobytes().decode("utf-32-le").strip() for row in range(spelling.rows)]
