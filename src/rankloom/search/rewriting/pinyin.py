"""Typed pinyin to the catalogue's own Chinese characters.

The vocabulary holds each character's readings. Of the many homophones, those are chosen that stand side by
side in the most documents.
"""

from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from rankloom.index.lexicon import Lexicon, Word
from rankloom.index.vocabulary import word_keys
from rankloom.search.rewriting.forms import COMPLETED, Form, QueryWord
from rankloom.stores.protocol import Snapshot
from rankloom.text.analyzer import LONGEST_WORD
from rankloom.text.tokens import UNSPACED, term_for

_LONGEST_SYLLABLE = 6
_MOST_HOMOPHONES, _MOST_FORMS, _CUTS_TRIED = 60, 6, 4


class _Syllable(NamedTuple):
    typed: str
    characters: list[Word]  # the commonest first


def read_pinyin(
    spellings: list[str], snapshot: Snapshot, lexicon: Lexicon, may_be_cut: bool
) -> tuple[int, list[QueryWord]] | None:
    """How many of the first `spellings` are pinyin, and their words. Spaces are optional."""
    latin = list(takewhile(lambda each: each.isascii() and each.isalpha(), spellings))
    if not latin or not _readings([latin[0][:end] for end in range(1, _LONGEST_SYLLABLE + 1)], lexicon):
        return None
    for count in dict.fromkeys([len(latin), 1]):
        text = "".join(latin[:count])
        cuts = _syllables(text, lexicon, may_be_cut and count == len(spellings))
        paths = [(path, each) for each in cuts if (path := _likeliest(each, snapshot))]
        if paths:
            return count, max(paths, key=lambda pair: (-len(pair[1]), pair[0][0]))[0][1]
    return None


def _readings(spellings: list[str], lexicon: Lexicon) -> dict[str, list[Word]]:
    found = {spelling: _characters(words) for spelling, words in lexicon.spelt(spellings).items()}
    return {spelling: characters for spelling, characters in found.items() if characters}


def _characters(words: list[Word]) -> list[Word]:
    return [word for word in words if word.tokens[0] & UNSPACED][:_MOST_HOMOPHONES]


def _syllables(text: str, lexicon: Lexicon, may_be_cut: bool) -> list[list[_Syllable]]:
    """The ways to cut `text` into the fewest syllables. The last may be unfinished, if others precede it."""
    if len(text) > LONGEST_WORD:
        return []
    spans = [(start, start + size) for start in range(len(text)) for size in range(1, _LONGEST_SYLLABLE + 1)]
    readings = _readings([text[start:end] for start, end in spans], lexicon)
    cuts: dict[int, list[list[_Syllable]]] = {0: [[]]}
    for start, end in (span for span in spans if span[1] <= len(text) and span[0] in cuts):
        characters = readings.get(text[start:end])
        if not characters and may_be_cut and start and end == len(text):
            characters = _characters(lexicon.starting(text[start:]))
        if characters:
            longer = [[*each, _Syllable(text[start:end], characters)] for each in cuts[start]]
            cuts[end] = sorted([*cuts.get(end, []), *longer], key=len)[:_CUTS_TRIED]
    return cuts.get(len(text), [])


def _likeliest(syllables: list[_Syllable], snapshot: Snapshot) -> tuple[float, list[QueryWord]] | None:
    """By the Viterbi algorithm. None unless each character has a neighbour that it has in a document."""
    terms = [
        np.array([term_for(word.tokens[0]) for word in each.characters], np.uint64) for each in syllables
    ]
    counts = [_pair_counts(first, second, snapshot) for first, second in pairwise(terms)]
    scores, choices = np.zeros(len(terms[0])), []
    for each in counts:
        totals = scores[:, None] + np.log1p(each) + 2 * (each > 0)
        choices.append(totals.argmax(axis=0))
        scores = totals.max(axis=0)
    path = [int(scores.argmax())]
    for choice in reversed(choices):
        path.insert(0, int(choice[path[0]]))
    linked = [False, *(each[step] > 0 for each, step in zip(counts, pairwise(path), strict=True)), False]
    if counts and not all(map(any, pairwise(linked))):
        return None
    words = []
    for at in range(0, len(syllables), 2):
        own, picks = syllables[at : at + 2], [tuple(path[at : at + 2])]
        if len(own) == 2:
            order = np.argsort(-counts[at], axis=None, kind="stable")[: np.count_nonzero(counts[at])]
            picks += [divmod(each, counts[at].shape[1]) for each in order[:_MOST_FORMS].tolist()]
        elif not counts:
            picks += [(each,) for each in range(min(len(terms[0]), _MOST_FORMS))]
        forms = [_form(own, pick) for pick in dict.fromkeys(picks)]
        words.append(QueryWord("".join(each.typed for each in own), forms))
    return float(scores.max()), words


def _pair_counts(first: np.ndarray, second: np.ndarray, snapshot: Snapshot) -> np.ndarray:
    """(first, second) how many documents have each pair of characters side by side."""
    pairs = np.column_stack([first.repeat(len(second)), np.tile(second, len(first))])
    return snapshot.frequencies(word_keys(pairs)).reshape(len(first), len(second))


def _form(syllables: list[_Syllable], picks: tuple[int, ...]) -> Form:
    words = [syllable.characters[pick] for syllable, pick in zip(syllables, picks, strict=True)]
    return Form("".join(word.spelling for word in words), tuple(word.tokens[0] for word in words), COMPLETED)
