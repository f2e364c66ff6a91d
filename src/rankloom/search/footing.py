"""Turns embedding retrieval off for nonsense queries, since an embedding finds neighbours for any text."""

from dataclasses import replace
from string import ascii_lowercase

import numpy as np

from rankloom.index.indexer import PRETRAINED
from rankloom.index.segment import Segment
from rankloom.search.models import Models
from rankloom.search.past_searches import PastSearches
from rankloom.search.queries import Queries
from rankloom.search.title_match import shared_trigrams
from rankloom.stores.protocol import Snapshot

_NEIGHBOURS = 30
_MADE_UP_WORDS, _REFUSED_SHARE = 1000, 0.998
_SPELT_ALIKE = 0.4  # the geometric mean of the shares of their trigrams that two texts have in common


def with_footing(queries: Queries, snapshot: Snapshot, models: Models) -> Queries:
    """A query with no footing loses its embeddings, so that no source finds anything by them."""
    if (
        models.analyzer.is_format_1
        or not models.embeddings
        or all(any(word.is_held for word in words) for words in queries.words)
        or (has := _has_footing(queries, snapshot, models)).all()
    ):
        return queries
    embeddings = {name: each * has[:, None] for name, each in queries.records.embeddings.items()}
    return replace(queries, records=queries.records.with_embeddings(embeddings))


def _has_footing(queries: Queries, snapshot: Snapshot, models: Models) -> np.ndarray:
    """Some form of a word is in a document or a past search, or the query is close to one of them."""
    terms = queries.forms.terms
    has = terms.sums(snapshot.frequencies(terms.values)) > 0
    for term, holders in queries.phrases.items():
        has |= terms.sums(terms.values == term) * len(holders) > 0
    if (past := models.past_searches) is not None and not has.all():
        has |= terms.sums(past.by_term.document_frequencies(terms.values)) > 0
        has[~has] = _spelt_like_a_past_search(queries, np.flatnonzero(~has), past)
    if models.pretrained is not None and not has.all():
        docs, cosines = snapshot.nearest(PRETRAINED, queries.records.embeddings[PRETRAINED][~has], 1)
        has[~has] = docs.sums(cosines) > models.nonsense_cosine
    return has


def _spelt_like_a_past_search(queries: Queries, rows: np.ndarray, past: PastSearches) -> np.ndarray:
    is_alike, records = np.zeros(len(rows), bool), queries.records.take(rows)
    has_letters = records.spelling.sums(records.spelling.values > ord("9")) > 0  # A near number is no match.
    for name, index in past.by_embedding.items() if len(rows) else ():
        closest, _ = index.nearest(records.embeddings[name], _NEIGHBOURS)
        likeness = shared_trigrams(records.spelling, past.spelling, closest)[2]
        is_alike |= closest.sums(likeness >= _SPELT_ALIKE) > 0
    return is_alike & has_letters


def nonsense_cosine(segment: Segment, models: Models) -> float:
    """How near made-up words come to a document. It differs by encoder, and grows with the catalogue."""
    if models.pretrained is None:
        return 1.0
    letters = np.random.default_rng(0).choice(list(ascii_lowercase), (_MADE_UP_WORDS, 12))
    words = ["".join(row[: 6 + number % 7]) for number, row in enumerate(letters.tolist())]
    _, cosines = segment.indexes[PRETRAINED].nearest(models.pretrained.encode(words, "query"), 1)
    return float(np.quantile(cosines, _REFUSED_SHARE)) if len(cosines) else 1.0
