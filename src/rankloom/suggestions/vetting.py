"""Whether a past query is still worth offering, in one view of one commit."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from rankloom._arrays import Ragged
from rankloom.labels.popular import MOST_QUERIES, PopularQuery
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request
from rankloom.search.rewriting.forms import SAME_WORD, held_forms
from rankloom.stores.protocol import Snapshot
from rankloom.text import hash_texts

_MOST_TRIED = 200  # for one text

Verdicts = dict[tuple[str, ...], bool]  # by a query's text and its clicked documents


def vetted(
    queries: Iterator[PopularQuery], view: Snapshot, models: Models, verdicts: Verdicts, at_once: int
) -> Iterator[str]:
    """`verdicts` remembers what was found, and holds only for this view."""
    if len(verdicts) > 2 * MOST_QUERIES:
        verdicts.clear()
    queries = islice(queries, _MOST_TRIED)
    while batch := {(each.text, *each.clicked): each for each in islice(queries, at_once)}:
        known = {key: verdicts.get(key) for key in batch}
        if new := [key for key, verdict in known.items() if verdict is None]:
            judged = dict(zip(new, _are_answered([batch[key] for key in new], view, models), strict=True))
            known |= judged
            verdicts |= judged
        yield from (batch[key].text for key, is_answered in known.items() if is_answered)


def _are_answered(past: Sequence[PopularQuery], view: Snapshot, models: Models) -> Iterator[bool]:
    """A search for it needs no guess, and finds something.

    Since `red sofa` finds red things when every sofa is gone, its best hit must also hold all of its words,
    unless a document that was clicked for it is still there.
    """
    pipeline, request = Pipeline(view, models), Request(k=1)
    queries = pipeline.prepare(models.read_queries([each.text for each in past], None), request)
    best = pipeline.search(queries, request).docs
    keys = hash_texts([doc_id for each in past for doc_id in each.clicked])
    still_there = Ragged.from_lengths(keys, [len(each.clicked) for each in past]).sums(view.locate(keys) >= 0)
    for at, words in enumerate(queries.words):
        if not len(best.row(at)) or any(word.forms[0].cost > SAME_WORD for word in words):
            yield False
        elif still_there[at]:
            yield True
        else:
            records, (row,) = view.records(best.row(at))
            yield all(held_forms(words, np.concatenate([each.row(row) for each in records.tokens.values()])))
