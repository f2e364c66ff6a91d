"""Where each word stands in the text as it was written, which normalising may have made longer or shorter."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

from rankloom.text.analyzer import Analyzer
from rankloom.text.tokens import term_for
from rankloom.text.words import TIES, fold, normalise

_CHARACTER = regex.compile(r"\X")  # as a reader counts them: with its accents, or a whole emoji
_LONGEST_CACHED, _MOST_CACHED = 32, 20_000


class Span(NamedTuple):
    start: int
    end: int
    term: int


def spans_of(terms: frozenset[int], text: str, analyzer: Analyzer) -> list[Span]:
    """Of the words that have one of these terms, in order. No word crosses a space."""
    found, at = [], 0
    for chunk in text.split(" "):
        held, spans = (_cached if len(chunk) <= _LONGEST_CACHED else _located)(chunk, analyzer)
        if not terms.isdisjoint(held):
            for term, (start, end) in zip(held, spans, strict=True):
                if term in terms:
                    found.append(Span(at + start, at + end, term))
        at += len(chunk) + 1
    return found


def _located(chunk: str, analyzer: Analyzer) -> tuple[list[int], list[tuple[int, int]]]:
    """Each word's term, and its start and end."""
    words = analyzer.split(chunk)
    normalised = fold if analyzer.is_format_1 else normalise
    normal, spans, at = normalised(chunk), [], 0
    for word in words:
        # Letter by letter, since a word leaves out the apostrophe of men's and the dots of U.S.A.
        letters = word.lstrip(TIES)
        start = at = normal.find(letters[0], at)
        for letter in letters:
            at = normal.find(letter, at) + 1
        spans.append((start, at))
    if not chunk.isascii():
        characters = _CHARACTER.findall(chunk)
        sizes = {each: len(normalised(each)) for each in set(characters)}
        edges = [0, *accumulate(map(len, characters))]
        origins = [number for number, each in enumerate(characters) for _ in range(sizes[each])]
        origins += [len(characters) - 1] * (len(normal) - len(origins))
        spans = [(edges[origins[start]], edges[origins[end - 1] + 1]) for start, end in spans]
    return [term_for(analyzer.tokens[word]) for word in words], spans


_cached = lru_cache(_MOST_CACHED)(_located)
