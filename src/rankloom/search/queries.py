"""A batch of queries with all that retrieval and the features ask of it, worked out once."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged, empty_slots, slot_of
from rankloom._jit import small_kernel
from rankloom.records import Records
from rankloom.search.rewriting.forms import QueryWord
from rankloom.text.hashing import combine
from rankloom.text.tokens import is_term_pair, term_for, term_of, untied

COST, WIDTH, FIRST, SECOND = range(4)


class Forms(NamedTuple):
    """All that counts as a match for a query's grams: the grams themselves, and then their other forms."""

    terms: Ragged  # distinct within each query
    # (terms, 4 or more) int64. Its COST; its WIDTH, which is how many of a document's tokens it takes, if
    # they stand for other words; and from FIRST on, the index of each gram that it stands for, and then -1.
    meanings: np.ndarray
    tokens: np.ndarray  # (terms,) uint64: each as it was typed, or the first token of one that is wider


@dataclass
class Queries:
    """`is_word` and `is_term` have an entry for each value of `grams`."""

    records: Records  # as they were typed, with their embeddings
    words: Sequence[Sequence[QueryWord]]
    tokens: Ragged  # as they were understood
    grams: Ragged  # distinct terms of the tokens, and pairs of neighbours
    is_word: np.ndarray  # a token's rather than a pair
    is_term: np.ndarray  # scored by BM25: a token's, or a pair that postings hold
    forms: Forms
    costs: np.ndarray  # (queries,) the highest at which a word of each was understood
    phrases: Mapping[int, np.ndarray]  # the docs of those terms of `forms` that no postings hold

    @classmethod
    def of(
        cls,
        records: Records,
        words: Sequence[Sequence[QueryWord]],
        literal_terms: Container[int] = (),
        phrases: Mapping[int, np.ndarray] | None = None,
    ) -> "Queries":
        if literal_terms and any(word.unknown for each in words for word in each):
            words = [[word.unless_in(literal_terms) for word in each] for each in words]
        chosen: list[int] = []
        costs: list[int] = []
        ends, highest, has_others = [0], [], False
        for each in words:
            for word in each:
                chosen += (form := word.forms[0]).tokens
                costs += [form.cost] * len(form.tokens)
                has_others = has_others or len(word.forms) + len(word.with_next) > 1
            highest.append(max(costs[ends[-1] :], default=0))
            ends.append(len(chosen))
        tokens = Ragged(np.array(chosen, np.uint64), np.array(ends))
        terms, offsets, gram_of_token, flags, meanings, typed = _grams(*tokens, np.array(costs, np.int64))
        forms = Forms(grams := Ragged(terms, offsets), meanings, typed)
        if has_others:
            forms = _with_others(forms, words, tokens.holding(gram_of_token))
        return cls(
            records,
            words,
            tokens,
            grams,
            flags[0],
            flags[1],
            forms,
            np.array(highest, np.int64),
            phrases or {},
        )

    @property
    def terms(self) -> Ragged:
        return self.grams.keep(self.is_term)

    def __len__(self) -> int:
        return len(self.records)


def _with_others(own: Forms, words: Sequence[Sequence[QueryWord]], gram_of_token: Ragged) -> Forms:
    """Each query's grams, and then the other forms that are none of them."""
    terms, meanings, tokens = own.terms.values.tolist(), own.meanings.tolist(), own.tokens.tolist()
    forms, ends = list[tuple[int, int, Sequence[int]]](), [0]
    for query, (start, end) in enumerate(pairwise(own.terms.offsets.tolist())):
        found = {terms[at]: (terms[at], tokens[at], meanings[at]) for at in range(start, end)}
        for form in _other_forms(words[query], gram_of_token.row(query).tolist()):
            found.setdefault(form[0], form)
        forms += found.values()
        ends.append(len(forms))
    terms, tokens, meanings = zip(*forms, strict=True)
    padding = [-1] * max(map(len, meanings))
    return Forms(
        Ragged(np.array(terms, np.uint64), np.array(ends)),
        np.array([[*each, *padding[len(each) :]] for each in meanings], np.int64),
        np.array(tokens, np.uint64),
    )


def _other_forms(words: Sequence[QueryWord], grams: list[int]) -> Iterator[tuple[int, int, list[int]]]:
    """Each one's term, first token and row of `Forms.meanings`. `grams` has an entry for each token."""
    start = 0
    for word, following in zip(words, [*words[1:], None], strict=False):
        size = len(word.forms[0].tokens)
        both = size + len(following.forms[0].tokens) if following else 0
        for forms, span in (word.forms[1:], size), (word.with_next, both):
            for form in forms:
                if span <= 2 or form.is_synonym:
                    meaning = [form.cost, len(form.tokens), *grams[start : start + span]]
                    yield term_for_all(form.tokens), form.tokens[0], meaning
        start += size


def term_for_all(tokens: Sequence[int]) -> int:
    """The one term of tokens that stand side by side."""
    term, *others = map(term_for, tokens)
    for other in others:
        term = int(combine(np.uint64(term), np.uint64(other)))
    return term


@small_kernel
def _grams(tokens: np.ndarray, offsets: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, ...]:
    """tokens and costs (t,), offsets (queries + 1,) -> each query's distinct grams (g,), their offsets,
    each token's gram (t,), `is_word` and `is_term` (2, g), and the meanings and tokens of their `Forms`.
    """
    grams, typed = np.empty(2 * len(tokens), np.uint64), np.empty(2 * len(tokens), np.uint64)
    ends, gram_of_token = np.zeros(len(offsets), np.int64), np.empty(len(tokens), np.int64)
    gram_of_pair, size = np.empty(len(tokens), np.int64), 0  # of each token with the one before, or -1
    for query in range(len(offsets) - 1):
        slots = empty_slots(2 * (offsets[query + 1] - offsets[query]))
        for at in range(offsets[query], offsets[query + 1]):
            gram_of_pair[at] = -1
            for step in range(int(at == offsets[query]), 2):
                gram = term_of(tokens[at]) if step else combine(term_of(tokens[at - 1]), term_of(tokens[at]))
                slot = slot_of(slots, grams, gram)
                if slots[slot] < 0:
                    slots[slot], grams[size], typed[size] = size, gram, gram
                    size += 1
                (gram_of_token if step else gram_of_pair)[at] = slots[slot]
        ends[query + 1] = size
    flags, meanings = np.zeros((2, size), np.bool_), np.zeros((size, 4), np.int64)
    for own in range(size):
        meanings[own, WIDTH], meanings[own, FIRST], meanings[own, SECOND] = 1, own, -1
    for at in range(len(tokens) - 1, -1, -1):
        own = gram_of_token[at]
        flags[0, own], flags[1, own], typed[own], meanings[own, COST] = (
            True,
            True,
            untied(tokens[at]),
            costs[at],
        )
        if gram_of_pair[at] >= 0 and is_term_pair(tokens[at - 1], tokens[at]):
            flags[1, gram_of_pair[at]] = True
    return grams[:size], ends, gram_of_token, flags, meanings, typed[:size]
