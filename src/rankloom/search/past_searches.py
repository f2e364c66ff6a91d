"""What past searches say: votes from similar queries, popularity, and which words matter.

All of it is learned from labels, so a ranker must be trained on past searches that leave out its own.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankloom._arrays import Ragged, empty_slots, slot_of, slots_for
from rankloom._jit import small_kernel
from rankloom.index.postings import Postings, find_hashes, inverse_frequency, sorted_distinct
from rankloom.index.vectors import VectorIndex, build_vector_index, indexes_from_tree, indexes_to_tree
from rankloom.index.vocabulary import word_keys
from rankloom.records import Records, query_texts
from rankloom.search.field_match import match_fields
from rankloom.search.queries import Queries
from rankloom.search.searchers_words import SearchersWords
from rankloom.settings.index import IndexSettings
from rankloom.text.names import TITLE, names_of
from rankloom.text.ngrams import search_terms
from rankloom.text.tokens import term_for

_NEIGHBOURS = 30
_VOTES_PER_QUERY = 200  # cast by one past query
TOP_RESULTS = 10  # of a search: the other queries to which they were relevant vote
_EXACT_UP_TO = 20_000
_PRIOR_WEIGHT = 2.0
_STUDIED_POSITIVES = 8  # of a query, to learn which of its words matter


class Tallies(NamedTuple):
    keys: Ragged  # the documents that each query's neighbours vote for
    counts: np.ndarray  # (tally names, keys)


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

    def of(self, hashes: np.ndarray) -> np.ndarray:
        return self.values[find_hashes(self.hashes, hashes)]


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
        idf = inverse_frequency(by_term.document_frequencies(terms.values), len(queries))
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

    def popularity(self, keys: np.ndarray) -> np.ndarray:
        """The share of past queries to which each document was relevant, per thousand."""
        return self.by_document.document_frequencies(keys) * (1000 / self.terms.rows)

    def vote(self, queries: Queries, top_results: Ragged) -> Tallies:
        """`top_results` holds the keys of each query's best documents so far, best first."""
        neighbours = {"words": self._alike_in_words(queries), "results": self._alike_in_results(top_results)}
        for name, index in self.by_embedding.items():
            past, cosines = index.nearest(queries.records.embeddings[name], _NEIGHBOURS)
            neighbours[name] = past, np.maximum(cosines, 0)
        keys, offsets, tallies = _tally(
            np.concatenate([rows.values for rows, _ in neighbours.values()]),
            np.concatenate([likeness for _, likeness in neighbours.values()], dtype=float),
            np.array([rows.offsets for rows, _ in neighbours.values()]),
            *self.positives,
            self.grades,
        )
        return Tallies(Ragged(keys, offsets), tallies[:, : len(keys)])

    def _alike_in_words(self, queries: Queries) -> tuple[Ragged, np.ndarray]:
        """Past queries found by BM25, and the cosine of their idf vectors with the query's."""
        terms = queries.terms
        idf = inverse_frequency(self.by_term.document_frequencies(terms.values), self.terms.rows)
        past, _ = self.by_term.top_k(terms, idf, len(self.terms.values) / self.terms.rows, _NEIGHBOURS)
        return past, _idf_cosines(*terms, idf, *past, *self.terms, self.norms)

    def _alike_in_results(self, top_results: Ragged) -> tuple[Ragged, np.ndarray]:
        """Past queries to which the top results were relevant."""
        weights = 1 / (top_results.positions + 2.0)
        average = len(self.by_document.docs) / self.terms.rows
        past, scores = self.by_document.top_k(top_results, weights, average, _NEIGHBOURS)
        return past, scores / (1 + scores)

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


@small_kernel
def _tally(
    past: np.ndarray,
    likeness: np.ndarray,
    offsets: np.ndarray,
    positives: np.ndarray,
    positive_offsets: np.ndarray,
    grades: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """past and likeness (n,), one kind of neighbour after another, with offsets (kinds, queries + 1).

    Returns each query's distinct keys, their offsets, and tallies (2 * kinds, at least keys).
    A kind's first tally is dominated by the closest few neighbours; its second counts them all.
    """
    kinds, queries = len(offsets), offsets.shape[1] - 1
    firsts, cast = np.zeros(kinds + 1, np.int64), np.zeros(queries, np.int64)
    for kind in range(kinds):
        firsts[kind + 1] = firsts[kind] + offsets[kind, -1]
        for query in range(queries):
            for voter in past[firsts[kind] + offsets[kind, query] : firsts[kind] + offsets[kind, query + 1]]:
                cast[query] += positive_offsets[voter + 1] - positive_offsets[voter]
    keys, ends = np.empty(cast.sum(), np.uint64), np.zeros(queries + 1, np.int64)
    tallies, size = np.zeros((2 * kinds, len(keys))), 0
    for query in range(queries):
        slots = empty_slots(cast[query])
        for kind in range(kinds):
            for at in range(firsts[kind] + offsets[kind, query], firsts[kind] + offsets[kind, query + 1]):
                close, broad = likeness[at] ** 8, likeness[at] ** 2
                for vote in range(positive_offsets[past[at]], positive_offsets[past[at] + 1]):
                    slot = slot_of(slots, keys, positives[vote])
                    if slots[slot] < 0:
                        slots[slot], keys[size] = size, positives[vote]
                        size += 1
                    tallies[kind, slots[slot]] += close * grades[vote]
                    tallies[kinds + kind, slots[slot]] += broad * grades[vote]
        ends[query + 1] = size
    return keys[:size], ends, tallies


@small_kernel
def _idf_cosines(
    terms: np.ndarray,
    offsets: np.ndarray,
    idf: np.ndarray,
    past: np.ndarray,
    past_offsets: np.ndarray,
    past_terms: np.ndarray,
    past_term_offsets: np.ndarray,
    norms: np.ndarray,
) -> np.ndarray:
    """terms and idf (t,), past (n,), both with offsets (queries + 1,), every past query's terms -> (n,)."""
    cosines = np.zeros(len(past))
    for query in range(len(offsets) - 1):
        slots, squares = slots_for(terms, offsets[query], offsets[query + 1]), 0.0
        for at in range(offsets[query], offsets[query + 1]):
            squares += idf[at] * idf[at]
        for at in range(past_offsets[query], past_offsets[query + 1]):
            for term in past_terms[past_term_offsets[past[at]] : past_term_offsets[past[at] + 1]]:
                shared = slots[slot_of(slots, terms, term)]
                if shared >= 0:
                    cosines[at] += idf[shared] * idf[shared]
            cosines[at] /= np.sqrt(squares) * norms[past[at]]
    return cosines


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
