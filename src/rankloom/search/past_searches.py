"""What past searches say: votes from similar queries, popularity, and which words matter.

All of it is learned from labels, so a ranker must be trained on a memory that lacks its own queries.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged, empty_slots, slot_of, slots_for
from rankloom._jit import small_kernel
from rankloom.engine.matching import match_field
from rankloom.engine.queries import Queries
from rankloom.index.postings import Postings, find_hashes, inverse_frequency, sorted_distinct
from rankloom.index.vectors import VectorIndex, build_vector_index
from rankloom.records import Records
from rankloom.settings.index import IndexSettings
from rankloom.text.ngrams import search_terms

_NEIGHBOURS = 30
_VOTES_PER_QUERY = 200  # cast by one past query
_LEADS = 10  # top documents whose other queries vote
_EXACT_UP_TO = 20_000
_PRIOR_WEIGHT = 2.0
_STUDIED_POSITIVES = 8  # of a query, to learn which of its words matter


class Votes(NamedTuple):
    keys: Ragged  # the documents that each query's neighbours vote for
    names: list[str]
    tallies: np.ndarray  # (names, keys)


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
class Memory:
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
    ) -> "Memory":
        """`relevant` holds rows of `documents` for each query."""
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
        studied = relevant.best(grades, _STUDIED_POSITIVES)
        pairs, weights = studied.holding(relevant.values[studied.values]), grades[studied.values]
        weights = weights / pairs.sums(weights)[pairs.owners]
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
        )

    def knows(self, queries: np.ndarray) -> np.ndarray:
        """Marks the keys of those queries whose labels it learned from."""
        return find_hashes(self.query_keys, queries) >= 0

    def popularity(self, keys: np.ndarray) -> np.ndarray:
        """The share of past queries to which each document was relevant, per thousand."""
        return self.by_document.document_frequencies(keys) * (1000 / self.terms.rows)

    def vote(self, queries: Queries, leads: Ragged) -> Votes:
        """`leads` holds the keys of each query's best documents so far, best first."""
        neighbours = {"words": self._alike_in_words(queries), "results": self._alike_in_results(leads)}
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
        names = [f"{tally}:{name}" for tally in ("votes_close", "votes") for name in neighbours]
        return Votes(Ragged(keys, offsets), names, tallies[:, : len(keys)])

    def _alike_in_words(self, queries: Queries) -> tuple[Ragged, np.ndarray]:
        """Past queries found by BM25, and the cosine of their idf vectors with the query's."""
        terms = queries.terms
        idf = inverse_frequency(self.by_term.document_frequencies(terms.values), self.terms.rows)
        past, _ = self.by_term.top_k(terms, idf, len(self.terms.values) / self.terms.rows, _NEIGHBOURS)
        return past, _idf_cosines(*terms, idf, *past, *self.terms, self.norms)

    def _alike_in_results(self, leads: Ragged) -> tuple[Ragged, np.ndarray]:
        """Past queries to which the leading documents were relevant."""
        leads = leads.keep(leads.positions < _LEADS)
        weights = 1 / (leads.positions + 2.0)
        average = len(self.by_document.docs) / self.terms.rows
        past, scores = self.by_document.top_k(leads, weights, average, _NEIGHBOURS)
        return past, scores / (1 + scores)

    def to_tree(self) -> dict[str, Any]:
        tree = {
            name: getattr(self, name)._asdict()
            for name in ("by_term", "by_document", "necessity", "salience")
        }
        indexes = {
            name: {"vectors": index.vectors, "tree": index.to_tree()}
            for name, index in self.by_embedding.items()
        }
        return vars(self) | tree | {"by_embedding": indexes}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Memory":
        parts: dict[str, Any] = {name: Postings(**tree[name]) for name in ("by_term", "by_document")}
        parts |= {name: Rates(**tree[name]) for name in ("necessity", "salience")}
        parts["by_embedding"] = {
            name: VectorIndex.from_tree(**each) for name, each in tree["by_embedding"].items()
        }
        return cls(**tree | parts)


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
    The closest few neighbours decide a kind's first tally, and the crowd its second.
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
                close, crowd = likeness[at] ** 8, likeness[at] ** 2
                for vote in range(positive_offsets[past[at]], positive_offsets[past[at] + 1]):
                    slot = slot_of(slots, keys, positives[vote])
                    if slots[slot] < 0:
                        slots[slot], keys[size] = size, positives[vote]
                        size += 1
                    tallies[kind, slots[slot]] += close * grades[vote]
                    tallies[kinds + kind, slots[slot]] += crowd * grades[vote]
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


def _learn_necessity(queries: Queries, pairs: Ragged, weights: np.ndarray, documents: Records) -> Rates:
    grams = queries.grams
    found = np.zeros(len(pairs.values), np.uint64)
    for field in documents.tokens.values():
        found |= match_field(grams, np.zeros(len(grams.values)), field, pairs, 1).found
    asked = grams.keep(grams.positions < 64).take(pairs.owners)
    outcomes = found[asked.owners] >> asked.positions.astype(np.uint64) & np.uint64(1)
    return Rates.learn(asked.values, outcomes, weights[asked.owners])


def _learn_salience(queries: Queries, pairs: Ragged, weights: np.ndarray, titles: Ragged) -> Rates:
    terms = search_terms(titles.take(pairs.values))
    outcomes = queries.grams.find(Ragged(terms.values, terms.offsets[pairs.offsets])) >= 0
    return Rates.learn(terms.values, outcomes, weights[terms.owners])
