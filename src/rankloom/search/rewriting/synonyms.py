"""The synonyms that a shop's staff wrote, as forms of a query's words."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, pairwise

import numpy as np

from rankloom.search.rewriting.forms import COMPLETED, Form
from rankloom.stores.protocol import Snapshot
from rankloom.text import Analyzer
from rankloom.text.tokens import BOUNDARY, term_for

MOST_TOKENS = 16  # of one phrase; a Chinese character is a token
_MOST_FORMS = 50  # of one word

Terms = tuple[int, ...]


class Synonyms:
    def __init__(self, entries: Sequence[tuple[Sequence[str], Sequence[str]]], analyzer: Analyzer) -> None:
        """Each entry has the phrases that may be typed, and those that they also find."""
        texts = list({text for entry in entries for side in entry for text in side})
        self._tokens = dict(zip(texts, tokens_by_text(texts, analyzer), strict=True))
        self._meanings: dict[Terms, list[Sequence[str]]] = {}
        self._longest: dict[int, int] = {}  # of the phrases that start with a term
        for typed, found in entries:
            for terms in filter(None, (tuple(map(term_for, self._tokens[text])) for text in typed)):
                self._meanings.setdefault(terms, []).append(found)
                self._longest[terms[0]] = max(len(terms), self._longest.get(terms[0], 0))

    def at(self, tokens: Sequence[int], start: int, snapshot: Snapshot) -> tuple[int, list[Form]]:
        """The length of the longest phrase at `start`, and those of its synonyms whose words are in use."""
        for size in range(self._longest.get(term_for(tokens[start]), 0), 0, -1):
            terms = tuple(map(term_for, tokens[start : start + size]))
            if terms in self._meanings and (forms := self._held(terms, snapshot)):
                return len(terms), forms
        return 0, []

    def _held(self, typed: Terms, snapshot: Snapshot) -> list[Form]:
        forms = {
            terms: Form(text.strip(), tokens, COMPLETED, True)
            for text in chain(*self._meanings[typed])
            if (terms := tuple(map(term_for, tokens := self._tokens[text]))) and terms != typed
        }
        listed = list(chain(*forms))
        held = set(compress(listed, snapshot.frequencies(np.array(listed, np.uint64)).tolist()))
        return [form for terms, form in forms.items() if held.issuperset(terms)][:_MOST_FORMS]


def tokens_by_text(texts: Sequence[str], analyzer: Analyzer) -> Iterable[tuple[int, ...]]:
    tokens, offsets = (each.tolist() for each in analyzer.analyze(texts).tokens)
    return (tuple(each for each in tokens[start:end] if each != BOUNDARY) for start, end in pairwise(offsets))
