"""Texts to tokens, and to the entries of a vocabulary."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import regex
import Stemmer

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.text.ngrams import code_points, search_terms
from rankloom.text.pinyin import pinyin_of
from rankloom.text.tokens import BOUNDARY, NUMBER, TIED, UNSPACED, token_for
from rankloom.text.words import (
    ITEM_BREAK,
    SIGNS,
    TEXT_BREAK,
    TIES,
    UNSPACED_SCRIPTS,
    can_join,
    spelling_of,
    without_accents,
    written_words,
)

STEM_MARK = "\x01"  # starts a vocabulary's entry for a stem, which no typed word can then equal
LONGEST_WORD = 40  # that a vocabulary holds

IS_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}]")
_TRAILING_ZEROS = regex.compile(r"\.00?$|(?<=\.[1-9])0$")
_GAPS = regex.compile(r"[\s\-]+")
_BATCH_TEXTS = 4096
_CACHED_WORDS = 500_000
_SPELLED_CHARACTERS = 160  # Kernels that read a spelling have room for no more.

T = TypeVar("T")
Entry = tuple[str, int, int]  # a spelling, and the one or two tokens that it stands for; 0 for no second


class Analyzed(NamedTuple):
    tokens: Ragged  # uint64, in order
    spelling: Ragged  # uint32 code points of the first words' spellings, with a space around each


@dataclass
class SeenWords:
    """The distinct words of the texts that were analysed."""

    words: set[str] = field(default_factory=set)
    tied_pairs: set[tuple[str, str]] = field(default_factory=set)


@cache
def library_versions() -> dict[str, str]:
    """Of the libraries whose tables decide what a word's token is."""
    return {name: version(name) for name in ("PyStemmer", "OpenCC")}


class Analyzer:
    """Safe to share between threads. `language` names a Snowball stemmer, or is "none"."""

    is_format_1 = False

    def __init__(self, language: str = "english") -> None:
        if language != "none" and language not in Stemmer.algorithms():
            raise InputError(f"No stemmer for {language!r}. Use none, {', '.join(Stemmer.algorithms())}.")
        self.language = language
        self.tokens = _Cache(self._token)
        self.spellings = _Cache(str if self.is_format_1 else spelling_of)
        self._stemmer = None if language == "none" else Stemmer.Stemmer(language, 0)
        self._lock = threading.Lock()  # A Snowball stemmer holds state.

    def split(self, text: str) -> list[str]:
        return written_words(text)

    def analyze(self, texts: Sequence[str], seen: SeenWords | None = None) -> Analyzed:
        if len(texts) <= _BATCH_TEXTS:
            return self._analyze_batch(texts, seen)
        starts = range(0, len(texts), _BATCH_TEXTS)
        parts = [self._analyze_batch(texts[start : start + _BATCH_TEXTS], seen) for start in starts]
        return Analyzed(*map(Ragged.concatenate, zip(*parts, strict=True)))

    def required_terms(self, text: str) -> np.ndarray:
        """What a filter on `text` asks for. Words that spaces or hyphens part may stand anywhere."""
        apart = text if self.is_format_1 else _GAPS.sub(ITEM_BREAK, text)
        return search_terms(self.analyze([apart]).tokens).values

    def stem(self, word: str) -> str:
        with self._lock:
            return self._stemmer.stemWord(word) if self._stemmer else word

    def stems(self, word: str) -> list[str]:
        """A token's own stem, which ignores accents, and then any other that its accents give.

        Stemmers need the accents to see that `decorações` is `decoração`, but searchers leave them out.
        """
        own = self.stem(self.spellings[word])
        other = own if word.isascii() else without_accents(self.stem(word.lstrip(TIES)))
        return [own] if other == own else [own, other]

    def entries(self, seen: SeenWords) -> Iterator[Entry]:
        """What a searcher might type for each word: its spelling, its other stem, or its pinyin."""
        tokens, spellings = self.tokens, self.spellings
        for word in seen.words:
            token, spelling = tokens[word] & ~TIED, spellings[word]
            if token & UNSPACED:
                yield from ((reading, token, 0) for reading in pinyin_of(word))
            elif word != ITEM_BREAK and 0 < len(spelling) <= LONGEST_WORD:
                yield spelling, token, 0
                if not word.isascii():
                    yield from ((STEM_MARK + stem, token, 0) for stem in self.stems(word)[1:])
        for first, second in seen.tied_pairs:
            joined = spellings[first] + spellings[second]
            if len(joined) <= LONGEST_WORD and can_join(spellings[first], spellings[second]):
                yield joined, tokens[first] & ~TIED, tokens[second]

    def _token(self, word: str) -> int:
        if word == ITEM_BREAK:
            return BOUNDARY
        spelling, tied = self.spellings[word], TIED * (word[0] in TIES + SIGNS)
        if not word.isascii() and IS_UNSPACED.match(word):
            return token_for(word, word, UNSPACED)
        if "0" <= spelling[:1] <= "9":
            return token_for(_TRAILING_ZEROS.sub("", spelling), spelling, NUMBER | tied)
        return token_for(self.stem(spelling), word.lstrip(TIES), tied)

    def _analyze_batch(self, texts: Sequence[str], seen: SeenWords | None) -> Analyzed:
        words: list[str] = []
        spelled, spelling, token_ends, character_ends = [], self.spellings.__getitem__, [0], [0]
        for text in texts:
            words += (own := self.split(text.replace(TEXT_BREAK, " ")))
            padded = " ".join(["", *map(spelling, own[:_SPELLED_CHARACTERS]), ""])[:_SPELLED_CHARACTERS]
            spelled.append(padded)
            token_ends.append(len(words))
            character_ends.append(character_ends[-1] + len(padded))
        tokens = np.fromiter(map(self.tokens.__getitem__, words), np.uint64, len(words))
        if seen is not None:
            seen.words.update(words)
            tied = np.flatnonzero(tokens & np.uint64(TIED)).tolist()
            seen.tied_pairs.update((words[at - 1], words[at]) for at in tied)
        characters = code_points("".join(spelled))
        return Analyzed(Ragged(tokens, np.array(token_ends)), Ragged(characters, np.array(character_ends)))


class _Cache(dict[str, T], Generic[T]):
    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, word: str) -> T:
        if len(self) > _CACHED_WORDS:
            self.clear()
        self[word] = value = self._compute(word)
        return value
