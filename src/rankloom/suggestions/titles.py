"""Titles that hold what was typed. They come from the index itself, so they are always the live ones."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom.query.expressions import And, Expression, Or, Term
from rankloom.search.models import Models
from rankloom.search.rewriting import guesses, rewrite
from rankloom.search.rewriting.forms import QueryWord
from rankloom.search.stored_texts import stored_texts
from rankloom.stores.protocol import Reader, Snapshot
from rankloom.suggestions.popularity import Popularity
from rankloom.text.tokens import term_for
from rankloom.text.words import split_words

MOST_CHARACTERS = 200
_VAGUE_LETTERS = 4  # So short a prefix may have more completions than are tried.
_MOST_RESPELT = 8  # words
_CANDIDATES = 100  # by BM25, beside the popular ones


class Title(NamedTuple):
    doc: int
    clicks: int


class Titles(NamedTuple):
    docs: list[int]  # best first, one for each distinct title
    is_literal: bool  # They hold the words as typed, and not only some other form of them.


def find_titles(view: Snapshot, models: Models, popularity: Popularity, text: str, k: int) -> Titles:
    typed = split_words(text)
    if not typed:
        return Titles([each.doc for each in _candidates(view, popularity, [], k).values()], True)
    words = rewrite(text, view, models.analyzer, models.schema.title, None, None, True)

    def holding(words: Sequence[QueryWord]) -> dict[str, Title]:
        clauses = tuple(_in_title(word, models.schema.title) for word in words)
        return _candidates(view.narrowed(And(clauses), {}), popularity, words, k)

    found = holding(words)
    if len(found) < k and len(words) > 1 and len(typed[-1]) <= _VAGUE_LETTERS:
        # A word has only its commonest completions, and the words before it may call for a rare one.
        start = f" {typed[-1]}"
        found |= {spelt: title for spelt, title in holding(words[:-1]).items() if start in spelt}
    if not found and (respelt := _respelt(words, view)) != words:
        found = holding(respelt)
    literal = _spelt_with(typed, list(found))
    meant = typed if literal else split_words(" ".join(word.forms[0].spelling for word in words))
    phrase = "".join(meant)

    def rank(spelt: str) -> tuple[int, bool, bool, int, str]:
        letters = spelt.replace(" ", "")
        return -found[spelt].clicks, not letters.startswith(phrase), phrase not in letters, len(spelt), spelt

    return Titles([found[spelt].doc for spelt in sorted(literal or found, key=rank)], bool(literal))


def _respelt(words: list[QueryWord], view: Snapshot) -> list[QueryWord]:
    """A slip may be a word somewhere in the catalogue, and searching then takes it at its word."""
    if (lexicon := view.lexicon) is None or len(words) > _MOST_RESPELT:
        return words
    more = [guesses.for_unknown(word.typed, view, lexicon, word is words[-1], True) for word in words]
    return [
        word._replace(forms=list(dict.fromkeys([*word.forms, *forms])))
        for word, forms in zip(words, more, strict=True)
    ]


def _spelt_with(typed: list[str], spellings: list[str]) -> list[str]:
    """Those that have each word, the last as a prefix. `spiderm` is the start of Spider-Man."""
    for at, word in enumerate(typed, 1):
        pattern = re.compile(" " + " ?".join(map(re.escape, word)) + " " * (at < len(typed)))
        spellings = list(filter(pattern.search, spellings))
    return spellings


def title_texts(reader: Reader[Models], view: Snapshot, docs: list[int], at_once: int) -> Iterator[str]:
    models = reader.commit.models
    for start in range(0, len(docs), at_once):
        documents = reader.fields(view.ids(np.array(docs[start : start + at_once], np.int64)))
        for text in stored_texts(documents, models.schema.by_name[models.schema.title], models.settings):
            if 0 < len(text) <= MOST_CHARACTERS:
                yield " ".join(text.split())


def _in_title(word: QueryWord, title: str) -> Expression:
    forms = [tuple(map(term_for, form.tokens)) for form in word.forms]
    single = Term(title, "words", tuple(terms[0] for terms in forms if len(terms) == 1))
    several = [And(tuple(Term(title, "words", (term,)) for term in terms)) for terms in forms if terms[1:]]
    return Or((*[single] * bool(single.hashes), *several))


def _candidates(
    view: Snapshot, popularity: Popularity, words: Sequence[QueryWord], k: int
) -> dict[str, Title]:
    """By the title's spelling, which has a space on either side of each word. The most clicked first."""
    keys = popularity.document_keys
    docs = np.zeros(0, np.int64)
    if len(keys):
        docs = view.locate_leading(
            Ragged.from_lengths(keys, [len(keys)]), -np.arange(len(keys), dtype=float), k
        )
        docs = docs[docs >= 0][:_CANDIDATES]
    if terms := {term_for(token) for word in words for form in word.forms for token in form.tokens}:
        asked = Ragged.from_lengths(np.array(sorted(terms), np.uint64), [len(terms)])
        docs = np.append(docs, view.keyword(asked, np.ones(len(terms)), _CANDIDATES)[0].values)
    if not len(docs):
        return {}
    records, rows = view.records(docs)
    characters, offsets = records.spelling.take(rows)
    spellings, titles = characters.tobytes().decode("utf-32-le"), dict[str, Title]()
    spans = pairwise(offsets.tolist())
    for doc, key, (start, end) in zip(docs.tolist(), records.keys[rows].tolist(), spans, strict=True):
        titles.setdefault(spellings[start:end], Title(doc, popularity.documents.get(key, 0)))
    return titles
