"""A text in pieces, with the words that a query matches marked, and cropped if it is long."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import regex

from rankloom.search.rewriting.forms import QueryWord
from rankloom.text import Analyzer
from rankloom.text.spans import Span, spans_of
from rankloom.text.tokens import UNSPACED, term_for
from rankloom.text.words import TIES, UNSPACED_SCRIPTS

MOST_CHARACTERS = 200  # of a text that is shown whole, and of what is shown of a longer one
ELLIPSIS = "…"
_CONTEXT = 20  # characters at least, on either side of the best match
_UNSPACED_LETTER = rf"[[{UNSPACED_SCRIPTS}]--\p{{M}}]"
_WORD_START = regex.compile(rf"(?<=\s)\S|{_UNSPACED_LETTER}", regex.V1)
_WORD_END = regex.compile(rf"(?<=\S)(?:\s|{_UNSPACED_LETTER})", regex.V1 | regex.REVERSE)
_WITHIN_A_WORD = {"", *TIES}  # what may stand between two parts of one word


class Marker:
    """Made once for a query, and used on each text."""

    def __init__(self, words: Sequence[QueryWord], analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._typed: dict[int, str] = {}  # the query's word that each term stands for
        self._alone: set[int] = set()  # terms that match wherever they stand
        self._pairs: set[tuple[int, ...]] = set()  # terms that match side by side
        for word in words:
            for form in (*word.forms, *word.with_next):
                terms = tuple(map(term_for, form.tokens))
                for term in terms:
                    self._typed.setdefault(term, word.typed)
                # The parts of a split word may stand apart.
                if len(terms) == 1 or (" " in form.spelling and not form.is_synonym):
                    self._alone.update(terms)
                else:
                    self._pairs.update(pairwise(terms))
        tokens = [token for word in words for token in word.forms[0].tokens]
        self._pairs.update(
            (term_for(one), term_for(other)) for one, other in pairwise(tokens) if one & other & UNSPACED
        )
        self._terms = frozenset(self._typed)

    def pieces(self, text: str) -> list[dict[str, Any]]:
        matches = self._matches(text) if self._terms else []
        start, end, before, after = 0, len(text), "", ""
        if end > MOST_CHARACTERS:
            start, end = _crop(text, *self._best(matches))
            matches = [each for each in matches if start <= each.start and each.end <= end]
            before, after = ELLIPSIS * (start > 0), ELLIPSIS * (end < len(text))
        pieces: list[dict[str, Any]] = []
        for first, last, _ in matches:
            gap = before + text[start:first]
            if pieces and gap in _WITHIN_A_WORD:
                pieces[-1]["text"] += text[start:last]
            else:
                if gap:
                    pieces.append({"text": gap, "match": False})
                pieces.append({"text": text[first:last], "match": True})
            start, before = last, ""
        if rest := before + text[start:end] + after:
            pieces.append({"text": rest, "match": False})
        return pieces

    def _matches(self, text: str) -> list[Span]:
        """Where a text has 火锅, the 火 of another word is not marked."""
        spans = spans_of(self._terms, text, self._analyzer)
        if not self._pairs:
            return spans
        paired = set[Span]()
        for one, other in pairwise(spans):
            gap = text[one.end : other.start]
            if (one.term, other.term) in self._pairs and (gap in _WITHIN_A_WORD or gap == " "):
                paired.update((one, other))
        alone = self._alone - {each.term for each in paired if each.term & UNSPACED}
        return [each for each in spans if each in paired or each.term in alone]

    def _best(self, matches: list[Span]) -> tuple[int, int]:
        """The start and end of the first stretch that holds the most of the query, counted in letters."""
        held = Counter[str]()
        best, most, letters, first = (0, 0), 0, 0, 0
        for last, match in enumerate(matches):
            held[word := self._typed[match.term]] += 1
            letters += len(word) * (held[word] == 1)
            while first < last and match.end - matches[first].start > MOST_CHARACTERS - 2 * _CONTEXT:
                held[word := self._typed[matches[first].term]] -= 1
                letters -= len(word) * (held[word] == 0)
                first += 1
            if letters > most:
                best, most = (matches[first].start, match.end), letters
        return best


def _crop(text: str, first: int, last: int) -> tuple[int, int]:
    """Whole words around `text[first:last]`, or from the start of the text where that reaches it."""
    spare = max(MOST_CHARACTERS - (last - first), 0)
    start = 0 if last + _CONTEXT <= MOST_CHARACTERS else min(first - spare // 2, len(text) - MOST_CHARACTERS)
    if start > 0:
        found = _WORD_START.search(text, start, first + 1)
        start = found.start() if found else first
    start = max(start, 0)
    end = max(start + MOST_CHARACTERS, last)
    if end < len(text):
        found = _WORD_END.search(text, last, end + 1)
        end = found.start() if found else last or end
    return start, min(end, len(text))
