"""The documents whose id, code or whole title the query is."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from rankloom._arrays import Ragged
from rankloom.records import query_texts
from rankloom.search.batch import Batch
from rankloom.search.candidates import Proposal
from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.sources.source import Source
from rankloom.text import hash_texts
from rankloom.text.names import CODE, ID, TITLE, TITLE_AS_WRITTEN, indexed_names, names_of

EXACT = "exact"

# A candidate's score is its best kind of match. `1917` is a title before it is some other document's id.
OVERRULED, NUMBER, SAME_WORDS, SAME_TITLE, SAME_CODE, SAME_ID, VERY_ID = range(1, 8)
MEANINGS = dict.fromkeys([OVERRULED, SAME_WORDS, SAME_TITLE], "title") | {SAME_CODE: "code"}
_BY_NAME = {TITLE: SAME_WORDS, TITLE_AS_WRITTEN: SAME_TITLE, CODE: SAME_CODE, ID: SAME_ID}
_NO_DOCS, _NO_SCORES = np.zeros(0, np.int64), np.zeros(0, np.float32)


class Exact(Source):
    name = EXACT

    @classmethod
    def of(cls, models: Models, request: Request) -> list[Source]:
        return [cls()] if request.is_ranked and not models.analyzer.is_format_1 else []

    def propose(self, batch: Batch, depth: int, earlier: Mapping[str, Proposal]) -> Proposal:
        snapshot, texts = batch.snapshot, query_texts(batch.queries.records)
        names = list(map(indexed_names, texts))
        hashes = np.fromiter(chain(*names), np.uint64)
        if not any(snapshot.frequencies(hashes).tolist()):
            return Proposal(Ragged(_NO_DOCS, np.zeros(len(texts) + 1, np.int64)), _NO_SCORES)
        terms = Ragged.from_lengths(hashes, list(map(len, names)))
        asked = names_of(texts, [texts], texts)
        docs, _ = snapshot.keyword(terms, snapshot.idf(terms.values, ())[0], depth)
        records, rows = snapshot.records(docs.values)
        keys, owners = records.keys[rows], docs.owners
        kinds = np.zeros(len(rows))
        for name, kind in _BY_NAME.items():
            held = records.names[name].take(rows)
            kinds[held.sums(asked[name].find(Ragged(held.values, held.offsets[docs.offsets])) >= 0) > 0] = (
                kind
            )
        kinds[keys == hash_texts(text.strip() for text in texts)[owners]] = VERY_ID
        is_title = kinds <= SAME_TITLE
        if (past := batch.models.past_searches) is not None:
            kinds[is_title & past.overrules(batch.queries.records.keys[owners], keys)] = OVERRULED
        is_number = np.array([text.strip().isdigit() for text in texts]) & (
            docs.sums(kinds == SAME_TITLE) > 0
        )
        kinds[is_number[owners] & ~is_title] = NUMBER
        best = docs.best(kinds).values
        return Proposal(docs.holding(docs.values[best]), kinds[best])
