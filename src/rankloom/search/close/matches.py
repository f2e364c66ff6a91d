"""Which documents are a search's matches."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from rankloom.search.close.words import Holders, holders
from rankloom.search.conditions import Conditions
from rankloom.search.pipeline import Pipeline
from rankloom.search.queries import Queries
from rankloom.search.rewriting.forms import Form, QueryWord, held_forms
from rankloom.search.sources.exact import EXACT, SAME_CODE
from rankloom.search.tier import Tier
from rankloom.stores.protocol import Snapshot, view_of
from rankloom.text.analyzer import IS_UNSPACED

_NO_DOCS = np.zeros(0, np.int64)


class Matches(NamedTuple):
    view: Snapshot
    by_words: Holders | None = None  # those that the query's words chose, unless there is no need to say
    is_anew: bool = False  # The filters left nothing, so words were dropped again among what they allow.
    best: np.ndarray = _NO_DOCS  # the doc that scores highest, where a learned margin makes it a match


class Edge:
    """The matches before any filter. They depend on the text and the context, and on no other option."""

    def __init__(self, pipeline: Pipeline, broad: Tier | None, pins: np.ndarray = _NO_DOCS) -> None:
        """`broad` is the first tier of the same search under broad matching, or None for an empty text."""
        self._pipeline, self.broad = pipeline, broad
        self.uncut = Matches(pipeline.snapshot) if broad is None else self._of(broad)
        if len(pins):
            self.uncut = self.uncut._replace(view=self.uncut.view.adjusted(pins, _NO_DOCS))

    def cut(self, conditions: Conditions) -> Matches:
        """A filter only cuts the set, so that a facet's count is the total after choosing that value."""
        if not conditions.by_field:
            return self.uncut
        view = conditions.narrow(self.uncut.view)
        if self.broad is None or len(view):
            return self.uncut._replace(view=view)
        allowed = conditions.narrow(self._pipeline.snapshot)
        by_words = holders(allowed, self.broad.batch.queries, self._pipeline.models)
        return Matches(by_words.view.adjusted(_NO_DOCS, _removed(self.broad)), by_words, True)

    def _of(self, broad: Tier) -> Matches:
        snapshot, models, docs = self._pipeline.snapshot, self._pipeline.models, broad.candidates.docs.values
        by_words = holders(snapshot, broad.batch.queries, models)
        is_added, removed, best = np.zeros(len(docs), bool), _removed(broad), _NO_DOCS
        if EXACT in broad.candidates.proposals and len(broad.candidates.proposals[EXACT].scores):
            is_added = (exact := broad.candidates.scores[EXACT]) > 0
            if not by_words.is_whole and exact.max() >= SAME_CODE:  # A part of a code means nothing.
                return Matches(view_of(snapshot, docs[is_added]))
        if models.close_margin is not None and len(docs):
            is_added |= broad.scores >= broad.scores[top := broad.scores.argmax()] - models.close_margin
            best = docs[top : top + 1] if broad.kept is None or broad.kept[top] else best
        added = docs[is_added]
        view = by_words.view.adjusted(added, removed) if len(added) or len(removed) else by_words.view
        return Matches(view, by_words, best=best)


def dropped_words(matches: Matches, queries: Queries, conditions: Conditions) -> list[str]:
    """The typed words that the best match lacks, or else the documents that hold the most of the query.

    Only a document that `conditions` allow is read, since the searcher sees no other.
    """
    by_words, words = matches.by_words, queries.words[0]
    if by_words is None or by_words.is_whole or not len(docs := by_words.view.docs(1)):
        return []
    if conditions.by_field:
        views = view_of(matches.view, matches.best), by_words.view
        docs = np.concatenate([conditions.narrow(view).docs(1) for view in views])
    else:
        docs = np.concatenate([matches.best, docs])
    if not len(docs):
        return []
    held = _first_held(words, matches.view, docs)
    dropped = [
        word.typed if form is None and word not in by_words.learned else ""
        for word, form in zip(words, held, strict=True)
    ]
    return list(dict.fromkeys(filter(None, _characters_joined(dropped))))


def _first_held(words: Sequence[QueryWord], view: Snapshot, docs: np.ndarray) -> Sequence[Form | None]:
    """Each word's form in the first of `docs` that holds any of the words."""
    records, rows = view.records(docs)
    for row in rows.tolist():
        tokens = np.concatenate([field.row(row) for field in records.tokens.values()])
        if any(held := list(held_forms(words, tokens))):
            return held
    return [None] * len(words)


def _characters_joined(words: list[str]) -> Iterator[str]:
    """Chinese characters that were typed in a row become one word."""
    for is_unspaced, run in groupby(words, lambda word: not word.isascii() and bool(IS_UNSPACED.match(word))):
        if is_unspaced:
            yield "".join(run)
        else:
            yield from run


def _removed(tier: Tier) -> np.ndarray:
    """The docs that a stage, such as the relevance filter, removed."""
    docs = tier.candidates.docs.values
    return docs[:0] if tier.kept is None else docs[~tier.kept]
