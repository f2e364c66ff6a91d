"""Words that searchers use and that no document has, such as `couch` in a shop that sells sofas."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.index.lexicon import Lexicon
from rankloom.index.vocabulary import Vocabulary, word_keys
from rankloom.search.queries import Queries
from rankloom.text.ngrams import search_terms
from rankloom.text.tokens import TIED, term_for

_FEWEST_SEARCHES = 3  # A word that one person typed is no correction to show to another.
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class SearchersWords:
    # Those that labels say are meant as typed, and not as their respelling: `trainers` is not `trailers`.
    literal_terms: frozenset[int]
    vocabulary: Vocabulary  # of the common ones, so that they can be completed and respelt too
    meanings: dict[
        int, tuple[int, ...]
    ]  # a word's term -> the terms that nearly all its answers' titles hold

    @classmethod
    def learn(
        cls,
        queries: Queries,
        literal_terms: frozenset[int],
        relevant: Ragged,
        grades: np.ndarray,
        titles: Ragged,
    ) -> "SearchersWords":
        """`relevant` holds rows of `titles` for each query."""
        asked = {
            (query, (word.typed, word.forms[0].tokens[0] & ~TIED, 0))
            for query, words in enumerate(queries.words)
            for word in (each.unless_in(literal_terms) for each in words if each.unknown)
            if word.is_as_typed
        }
        common = {
            entry: count
            for entry, count in Counter(entry for _, entry in asked).items()
            if count >= _FEWEST_SEARCHES
        }
        keys = word_keys(np.array([entry[1:] for entry in common], np.uint64).reshape(-1, 2))
        vocabulary = Vocabulary.build(common, _counter(keys, np.array(list(common.values()))))
        terms = sorted({(query, term_for(entry[1])) for query, entry in asked if entry in common})
        return cls(literal_terms, vocabulary, _meanings(terms, relevant, grades, titles))

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon([self.vocabulary], _counter(word_keys(self.vocabulary.tokens), self.vocabulary.counts))

    def to_tree(self) -> dict[str, Any]:
        literal_terms = np.array(sorted(self.literal_terms), np.uint64)
        return {
            "literal_terms": literal_terms,
            "vocabulary": self.vocabulary.to_tree(),
            "meanings": list(self.meanings.items()),
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "SearchersWords":
        return cls(
            frozenset(tree["literal_terms"].tolist()),
            Vocabulary.from_tree(tree["vocabulary"]),
            {word: tuple(terms) for word, terms in tree.get("meanings", ())},
        )


def _meanings(
    asked: list[tuple[int, int]], relevant: Ragged, grades: np.ndarray, titles: Ragged
) -> dict[int, tuple[int, ...]]:
    """`asked` pairs queries with the terms of their words. Each search counts once, whatever its clicks."""
    queries, words = np.array(asked, np.uint64).reshape(-1, 2).T
    answers = relevant.holding(np.arange(len(grades))).take(queries.astype(np.int64))
    shares = grades[answers.values] / answers.sums(grades[answers.values])[answers.owners]
    terms, _ = search_terms(titles.take(relevant.values[answers.values])).distinct()
    held = pl.DataFrame(
        {"word": words[answers.owners][terms.owners], "term": terms.values, "share": shares[terms.owners]}
    )
    searches = pl.DataFrame({"word": words}).group_by("word").len()
    shared = held.group_by("word", "term").agg(pl.col("share").sum()).join(searches, "word")
    meant = shared.filter(pl.col("share") >= _NEARLY_ALL * pl.col("len")).sort("word", "term")
    return {
        word: tuple(terms) for word, terms in meant.group_by("word", maintain_order=True).agg("term").rows()
    }


def _counter(keys: np.ndarray, counts: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    by_key = dict(zip(keys.tolist(), counts.tolist(), strict=True))
    return lambda wanted: np.array([by_key[key] for key in wanted.tolist()], np.int64)
