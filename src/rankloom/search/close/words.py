"""The documents that hold the most of a query."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom.query.expressions import And, Or, Term
from rankloom.search.models import Models
from rankloom.search.queries import FIRST, Queries, term_for_all
from rankloom.search.rewriting.forms import QueryWord
from rankloom.stores.protocol import Snapshot
from rankloom.text.tokens import UNSPACED, term_for

_MOST_TOKENS = 64  # of a query; the rest decide nothing
_MOST_TERMS = 400  # A cluster takes 1,024 clauses.
_STEPS = 1000  # Weights are whole numbers, so that every store sums them alike.


class Holders(NamedTuple):
    view: Snapshot
    is_whole: bool  # They hold every word of the query.
    learned: tuple[QueryWord, ...] = ()  # the words that they hold by a meaning that was learned from labels


def holders(snapshot: Snapshot, queries: Queries, models: Models) -> Holders:
    """Of a single query: the documents with the greatest share of its idf, in any form of each word."""
    known = models.past_searches.words if models.past_searches else None
    meanings = known.meanings if known else {}  # such as that `couch` asks for titles with "sofa"
    learned = tuple([word for word in queries.words[0] if term_for(word.forms[0].tokens[0]) in meanings])
    if learned and len(meant := snapshot.narrowed(_meaning(learned, meanings, models), {})):
        snapshot = meant
    else:
        learned = ()
    rows, unknown = _terms_by_token(queries, snapshot)
    is_known = unknown <= sum(len(word.forms[0].tokens) for word in learned)
    if not rows:
        return Holders(
            snapshot if learned else snapshot.narrowed(Or(()), {}), bool(learned) and is_known, learned
        )
    words = Ragged(np.fromiter(chain(*rows), np.uint64), np.array([0, *accumulate(map(len, rows))]))
    (idf,) = snapshot.idf(np.array([row[0] for row in rows], np.uint64), ()).tolist()
    weights = [math.ceil(_STEPS * each) for each in idf]
    view, most = snapshot.holding_most(words, np.array(weights), queries.phrases)
    return Holders(snapshot if learned and not most else view, is_known and most == sum(weights), learned)


def _meaning(words: Sequence[QueryWord], meanings: Mapping[int, Sequence[int]], models: Models) -> And:
    terms = {term for word in words for term in meanings[term_for(word.forms[0].tokens[0])]}
    return And(tuple(Term(models.schema.title, "words", (term,)) for term in sorted(terms)))


def _terms_by_token(queries: Queries, snapshot: Snapshot) -> tuple[list[list[int]], int]:
    """For each token that some document holds, the terms that count for it; and how many none holds."""
    terms, meanings = queries.forms.terms.values, queries.forms.meanings
    held = dict(zip(terms.tolist(), snapshot.frequencies(terms).tolist(), strict=True))
    by_gram: dict[int, list[int]] = {}
    for term, stood_for in zip(held, meanings[:, FIRST:].tolist(), strict=True):
        for gram in stood_for if held[term] or len(queries.phrases.get(term, ())) else ():
            by_gram.setdefault(gram, []).append(term)
    grams = {term: gram for gram, term in enumerate(queries.grams.values.tolist())}
    tokens, rows, room = queries.tokens.values[:_MOST_TOKENS].tolist(), [], _MOST_TERMS
    for token, pairs in zip(tokens, _unspaced_pairs(tokens), strict=True):
        row = by_gram.get(grams[own := term_for(token)], [])
        # A Chinese character counts only beside its neighbour, if any document has that pair: 手机, not 手表.
        if pairs := list(filter(held.__getitem__, pairs)):
            row = [*pairs, *(term for term in row if term != own)]
        rows.append(row[: max(room, 1)])
        room -= len(row)
    return list(filter(None, rows)), rows.count([])


def _unspaced_pairs(tokens: list[int]) -> list[list[int]]:
    """The terms that each token forms with its neighbours, in a script without spaces."""
    pairs = [[term_for_all(pair)] if pair[0] & pair[1] & UNSPACED else [] for pair in pairwise(tokens)]
    return [before + after for before, after in pairwise([[], *pairs, []])][: len(tokens)]
