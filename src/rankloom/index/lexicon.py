"""The words of a snapshot's live documents: several vocabularies, less what was deleted."""

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rankloom.index.vocabulary import Vocabulary, word_keys
from rankloom.text.analyzer import Entry
from rankloom.text.ngrams import code_points

_MOST_FROM_A_VOCABULARY = 200  # of the words that start alike, the commonest


class Word(NamedTuple):
    spelling: str
    tokens: tuple[int, ...]  # two for a tied pair, such as wi and fi for `wifi`
    occurrences: int
    edits: int = 0


class Lexicon(NamedTuple):
    """Each method gives the closest words first, and of those the commonest."""

    vocabularies: Sequence[Vocabulary]
    live_counts: Callable[[np.ndarray], np.ndarray]  # of `word_keys`

    def spelt(self, spellings: Iterable[str]) -> dict[str, list[Word]]:
        """The words for each of these spellings that has any."""
        found: dict[str, list[Word]] = {}
        spellings = list(spellings)
        wanted = code_points("\0".join([*spellings, ""]))
        for each in self.vocabularies:
            equal = each.equal(wanted)
            for at, first, second, _, count in zip(
                *equal.tolist(), self.live_counts(equal[3]).tolist(), strict=True
            ):
                word = Word(spellings[at], (first, second) if second else (first,), count)
                if count > 0 and word not in (alike := found.setdefault(word.spelling, [])):
                    insort(alike, word, key=_closest_first)
        return found

    def starting(self, prefix: str) -> list[Word]:
        found: dict[Entry, int] = {}
        for each in self.vocabularies:
            rows = each.starting(code_points(prefix))
            found |= dict.fromkeys(
                each.entries(rows.start + _commonest(each.counts[rows.start : rows.stop])), 0
            )
        return self._live(found)

    def near(self, spelling: str, edits: int, same_start: bool = True, as_prefix: bool = False) -> list[Word]:
        """Words within so many edits. Keeping the first letter makes the search far quicker."""
        word, found = code_points(spelling), dict[Entry, int]()
        for each in self.vocabularies:
            rows, distances = each.near(word, edits, each.starting(word[: int(same_start)]), as_prefix)
            kept = _commonest(each.counts[rows] - (distances << 40))
            found |= zip(each.entries(rows[kept]), distances[kept].tolist(), strict=True)
        return self._live(found)

    def _live(self, edits: dict[Entry, int]) -> list[Word]:
        if not edits:
            return []
        counts = self.live_counts(word_keys(np.array([entry[1:] for entry in edits], np.uint64))).tolist()
        words = [
            Word(spelling, (first, second) if second else (first,), count, distance)
            for ((spelling, first, second), distance), count in zip(edits.items(), counts, strict=True)
            if count > 0
        ]
        return sorted(words, key=_closest_first)


def _closest_first(word: Word) -> tuple[int, int, str, tuple[int, ...]]:
    return word.edits, -word.occurrences, word.spelling, word.tokens


def _commonest(counts: np.ndarray) -> np.ndarray:
    if len(counts) <= _MOST_FROM_A_VOCABULARY:
        return np.arange(len(counts))
    return np.argpartition(-counts, _MOST_FROM_A_VOCABULARY)[:_MOST_FROM_A_VOCABULARY]
