"""A word has forms, and a form has a cost."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rankloom.text.tokens import UNSPACED, term_for, terms_of

# SAME_WORD is another inflection, other accents, or the same letters joined or split.
AS_TYPED, SAME_WORD, COMPLETED, ONE_EDIT, TWO_EDITS = range(5)
COST_NAMES = "as typed", "the same word", "completed", "one edit", "two edits"
# By cost: what a match is worth to BM25, which never tells a word from its stem.
STRENGTHS = np.array([1, 1, 0.8, 0.7, 0.5])


class Form(NamedTuple):
    spelling: str
    tokens: tuple[int, ...]
    cost: int
    is_synonym: bool = False  # It costs as much as a completion, and its words must stand side by side.

    @property
    def is_pinyin(self) -> bool:
        """Its spelling is then the reading of its characters."""
        return bool(self.tokens[0] & UNSPACED) and self.spelling.isascii()


class QueryWord(NamedTuple):
    typed: str
    forms: Sequence[Form]  # The first stands for the word. Of the others, only a synonym has over two tokens.
    with_next: Sequence[Form] = ()  # forms of this word and the next, joined
    unknown: Form | None = None  # the word as it was typed, where the catalogue lacks it
    is_held: bool = False  # Some document is known to have it, with no guessing.
    is_learned: bool = False  # It was respelt to a word of past searchers, which no document has.

    @property
    def is_as_typed(self) -> bool:
        return self.forms[0].cost == AS_TYPED

    @property
    def is_respelt(self) -> bool:
        return self.forms[0].spelling != self.typed or self.forms[0].is_pinyin

    def unless_in(self, literal_terms: Container[int]) -> "QueryWord":
        """Without its guesses, if searchers are known to mean it as they type it."""
        if self.unknown is not None and term_for(self.unknown.tokens[0]) in literal_terms:
            return QueryWord(self.typed, [self.unknown])
        return self


def held_forms(words: Sequence[QueryWord], tokens: np.ndarray) -> Iterator[Form | None]:
    """For each word, the first of its forms that a document's `tokens` hold."""
    terms = set(terms_of(tokens).tolist())
    for word in words:
        for form in (*word.forms, *word.with_next):
            if terms.issuperset(map(term_for, form.tokens)):
                yield form
                break
        else:
            yield None
