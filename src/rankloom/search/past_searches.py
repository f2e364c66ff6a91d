"""What past searches say: votes from similar queries, popularity, and which words matter.

All of it is learned from labels, so a ranker must be trained on past searches that leave out its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.index.postings import Postings, find_hashes, inverse_frequency, sorted_distinct
from rankloom.index.vectors import VectorIndex, build_vector_index, indexes_from_tree, indexes_to_tree
from rankloom.index.vocabulary import word_keys
from rankloom.records import Records, query_texts
from rankloom.search.candidates import stacked
from rankloom.search.field_match import match_fields
from rankloom.search.queries import Queries
from rankloom.search.searchers_words import SearchersWords
from rankloom.search.votes import NEIGHBOURS, cast_votes
from rankloom.settings.index import IndexSettings
from rankloom.text.names import TITLE, names_of
from rankloom.text.ngrams import search_terms
from rankloom.text.tokens import term_for

_VOTES_PER_QUERY = 200  # cast by one past query
TOP_RESULTS = 10  # of a search: the other queries to which they were relevant vote
_EXACT_UP_TO = 20_000
_PRIOR_WEIGHT = 2.0
_STUDIED_POSITIVES = 8  # of a query, to learn which of its words matter


class Tallies(NamedTuple):
    keys: Ragged  # the documents that each query's neighbours vote for
    counts: np.ndarray  # (tally names + 1, keys); the last row is the sum of the others


class Rates(NamedTuple):
    """A smoothed rate for each hash."""

    hashes: np.ndarray  # ascending
    values: np.ndarray  # one more than hashes: the last is for any other hash

    @classmethod
    def learn(cls, hashes: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> "Rates":
        distinct = sorted_distinct(hashes)
        rows = find_hashes(distinct, hashes)
        trials = np.bincount(rows, weights, len(distinct) + 1)
        successes = np.bincount(rows, weights * outcomes, len(distinct) + 1)
        prior = successes.sum() / max(trials.sum(), 1e-9)
        return cls(
            distinct, ((successes + _PRIOR_WEIGHT * prior) / (trials + _PRIOR_WEIGHT)).astype(np.float32)
        )


@dataclass(frozen=True)
class PastSearches:
    """Documents are named by their keys, which outlast any change to the index."""

    query_keys: np.ndarray  # ascending
    terms: Ragged  # of each past query
    norms: np.ndarray  # the length of each past query's idf vector
    by_term: Postings  # past queries by their terms
    by_document: Postings  # past queries by their relevant documents
    by_embedding: dict[str, VectorIndex]
    positives: Ragged
    grades: np.ndarray  # one per positive, as a share of the top grade
    necessity: Rates  # how often a query's gram is in a relevant document
    salience: Rates  # how often a relevant title's term is in the query
    spelling: Ragged  # of each past query
    # Ascending `_pair_keys` of a query and a document that has it as its title, but that labels passed over.
    overruled: np.ndarray
    words: SearchersWords | None

    @classmethod
    def build(
        cls,
        queries: Queries,
        embeddings: list[str],
        relevant: Ragged,
        grades: np.ndarray,
        documents: Records,
        title: str,
        seed: int,
    ) -> "PastSearches":
        """`relevant` holds rows of `documents` for each query."""
        literal_terms = _contradicted(queries, relevant, grades, documents)
        words = SearchersWords.learn(queries, literal_terms, relevant, grades, documents.tokens[title])
        queries = Queries.of(queries.records, queries.words, words.literal_terms)
        voters = relevant.best(grades, _VOTES_PER_QUERY)
        positives = voters.holding(documents.keys[relevant.values[voters.values]])
        terms = queries.terms
        by_term = Postings.build([terms])
        idf = inverse_frequency(by_term.document_frequencies(terms.values)[None], len(queries))[0]
        settings = IndexSettings(kind="exact" if len(queries) <= _EXACT_UP_TO else "opq", nprobe=6)
        by_embedding = {
            name: build_vector_index(vectors, vectors, settings, seed, throwaway=True)
            for name, vectors in queries.records.embeddings.items()
            if name in embeddings
        }
        pairs, weights = _studied(relevant, grades)
        return cls(
            sorted_distinct(queries.records.keys),
            terms,
            np.sqrt(terms.sums(idf * idf)),
            by_term,
            Postings.build([relevant.holding(documents.keys[relevant.values])]),
            by_embedding,
            positives,
            (grades[voters.values] / grades.max()).astype(np.float32),
            _learn_necessity(queries, pairs, weights, documents),
            _learn_salience(queries, pairs, weights, documents.tokens[title]),
            queries.records.spelling,
            _passed_over(queries, relevant, grades, documents),
            words,
        )

    @property
    def tally_names(self) -> list[str]:
        kinds = "words", "results", *self.by_embedding
        return [f"{tally}:{kind}" for tally in ("votes_close", "votes") for kind in kinds]

    def knows(self, queries: np.ndarray) -> np.ndarray:
        """Marks the keys of those queries whose labels it learned from."""
        return find_hashes(self.query_keys, queries) >= 0

    def overrules(self, queries: np.ndarray, documents: np.ndarray) -> np.ndarray:
        """For pairs of keys: whether the labels of that very query preferred another document."""
        return find_hashes(self.overruled, _pair_keys(queries, documents)) >= 0

    def vote(self, queries: Queries, top_results: Ragged) -> Tallies:
        """`top_results` holds the keys of each query's best documents so far, best first."""
        embeddings = queries.records.embeddings
        nearest = stacked(
            [index.nearest(embeddings[name], NEIGHBOURS) for name, index in self.by_embedding.items()]
        )
        keys, offsets, tallies = cast_votes(
            queries.grams[:], queries.is_term, top_results[:], nearest, *self._voting
        )
        return Tallies(Ragged(keys, offsets), tallies)

    @cached_property
    def _voting(self) -> tuple[Any, ...]:
        return self.by_term[:], self.terms[:], self.norms, self.by_document[:], self.positives[:], self.grades

    def to_tree(self) -> dict[str, Any]:
        return {
            "query_keys": self.query_keys,
            "terms": self.terms,
            "norms": self.norms,
            "by_term": self.by_term.to_tree(),
            "by_document": self.by_document.to_tree(),
            "by_embedding": indexes_to_tree(self.by_embedding),
            "positives": self.positives,
            "grades": self.grades,
            "necessity": {"hashes": self.necessity.hashes, "values": self.necessity.values},
            "salience": {"hashes": self.salience.hashes, "values": self.salience.values},
            "spelling": self.spelling,
            "overruled": self.overruled,
            "words": self.words and self.words.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "PastSearches":
        return cls(
            tree["query_keys"],
            tree["terms"],
            tree["norms"],
            Postings.from_tree(tree["by_term"]),
            Postings.from_tree(tree["by_document"]),
            indexes_from_tree(tree["by_embedding"]),
            tree["positives"],
            tree["grades"],
            Rates(tree["necessity"]["hashes"], tree["necessity"]["values"]),
            Rates(tree["salience"]["hashes"], tree["salience"]["values"]),
            tree.get(
                "spelling", Ragged.from_lengths(np.zeros(0, np.uint32), [])
            ),  # Format 1 has none of these.
            tree.get("overruled", np.zeros(0, np.uint64)),
            SearchersWords.from_tree(tree["words"]) if tree.get("words") else None,
        )


def _contradicted(
    queries: Queries, relevant: Ragged, grades: np.ndarray, documents: Records
) -> frozenset[int]:
    """The terms of typed words that were respelt, where most relevant documents hold no such form."""
    guesses = [
        (query, term_for(word.unknown.tokens[0]), term_for(word.forms[0].tokens[0]))
        for query, words in enumerate(queries.words)
        for word in words
        if word.unknown and not word.is_as_typed
    ]
    if not guesses:
        return frozenset()
    owners, typed, understood = np.array(guesses, np.uint64).T.copy()
    places = queries.grams.find(
        Ragged.from_lengths(understood, np.bincount(owners.view(np.int64), minlength=len(queries)))
    )
    grams, outcomes, weights = _gram_outcomes(queries, *_studied(relevant, grades), documents)
    held, asked = (
        np.bincount(grams, each, len(queries.grams.values))[places] for each in (outcomes * weights, weights)
    )
    terms, rows = np.unique(typed, return_inverse=True)
    return frozenset(terms[2 * np.bincount(rows, held) < np.bincount(rows, asked)].tolist())


def _studied(relevant: Ragged, grades: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """Each query's best few documents, and weights that sum to 1 for each query."""
    best = relevant.best(grades, _STUDIED_POSITIVES)
    pairs, weights = best.holding(relevant.values[best.values]), grades[best.values]
    return pairs, weights / pairs.sums(weights)[pairs.owners]


def _gram_outcomes(
    queries: Queries, pairs: Ragged, weights: np.ndarray, documents: Records
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each query's grams and documents, in pairs: the gram's place, whether it is held, a weight."""
    grams, fields = queries.grams, list(documents.tokens.values())
    no_idf = np.zeros((len(fields), len(grams.values)))
    found = np.bitwise_or.reduce(
        match_fields(queries.forms, no_idf, fields, pairs, [1] * len(fields))[1][:, -1]
    )
    asked = grams.holding(np.arange(len(grams.values))).keep(grams.positions < 64).take(pairs.owners)
    outcomes = found[asked.owners] >> asked.positions.astype(np.uint64) & np.uint64(1)
    return asked.values, outcomes, weights[asked.owners]


def _learn_necessity(queries: Queries, pairs: Ragged, weights: np.ndarray, documents: Records) -> Rates:
    places, outcomes, weights = _gram_outcomes(queries, pairs, weights, documents)
    return Rates.learn(queries.grams.values[places], outcomes, weights)


def _pair_keys(queries: np.ndarray, documents: np.ndarray) -> np.ndarray:
    return word_keys(np.column_stack([queries, documents]))


def _passed_over(queries: Queries, relevant: Ragged, grades: np.ndarray, documents: Records) -> np.ndarray:
    """Documents whose title is a query, and that have the top grade in no search for it."""
    if not documents.names:
        return np.zeros(0, np.uint64)
    keys, asked = queries.records.keys, names_of([], [], query_texts(queries.records))[TITLE]
    titles = documents.names[TITLE]
    searches = pl.DataFrame({"title": asked.values, "query": keys[asked.owners]}).unique()
    named = searches.join(
        pl.DataFrame({"title": titles.values, "document": documents.keys[titles.owners]}), "title"
    )
    is_top = grades >= grades[relevant.best(grades, 1).values][relevant.owners]
    chosen = _pair_keys(keys[relevant.owners[is_top]], documents.keys[relevant.values[is_top]])
    return np.setdiff1d(_pair_keys(named["query"].to_numpy(), named["document"].to_numpy()), chosen)


def _learn_salience(queries: Queries, pairs: Ragged, weights: np.ndarray, titles: Ragged) -> Rates:
    terms = search_terms(titles.take(pairs.values))
    outcomes = queries.grams.find(Ragged(terms.values, terms.offsets[pairs.offsets])) >= 0
    return Rates.learn(terms.values, outcomes, weights[terms.owners])
