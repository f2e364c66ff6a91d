"""How the query's words match each field, and the title above all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom.search.features.feature import Feature, Inputs, once, part, top_candidates
from rankloom.search.field_match import (
    BM25,
    FILLED,
    FIRST_PLACE,
    LENGTH,
    LONGEST_RUN,
    MEASURES,
    bm25_in,
    match_fields,
    salience_sums,
)
from rankloom.search.models import Models
from rankloom.search.queries import Forms
from rankloom.search.shares import covered_shares, exact_shares
from rankloom.text.ngrams import search_terms

# Shares of the query that a field holds: of its words' idf, of its pairs of neighbouring words, and of its
# words weighted by how often past searches' relevant documents held them.
_SHARES = "coverage", "phrase", "needed"


def features(models: Models) -> Iterator[Feature]:
    fields = models.schema.searched()
    yield Feature("query_length", _query_length)
    for name in fields:
        yield from _of_field(models, name)
    for share in _shares(models, None).values() if len(fields) > 1 else ():
        yield from share.with_ratio()


def _of_field(models: Models, field: str) -> Iterator[Feature]:
    shares, first = _shares(models, field), models.schema.searched().index(field) * MEASURES
    yield from Feature(f"bm25:{field}", part(_measures, first + BM25)).with_ratio()
    yield from shares.values()
    yield Feature(f"filled:{field}", part(_measures, first + FILLED))
    if field != models.schema.title:
        return
    yield Feature("title_length", part(_measures, first + LENGTH))
    yield Feature("title_first_match", part(_measures, first + FIRST_PLACE))
    yield Feature("title_run/query", part(_longest_run, 0, first))
    yield Feature("title_run/title", part(_longest_run, 1, first))
    yield from (share.as_gap(f"title_{kind}") for kind, share in shares.items())
    # Towers and votes help to choose the top candidates.
    yield from Feature("title_like_leaders", _like_top_titles, uses_labels=True).with_ratio()
    if models.past_searches is not None:
        yield Feature("title_salience_unasked", part(_salience, 0), uses_labels=True)
        yield from Feature("title_salience_asked", part(_salience, 1), uses_labels=True).with_ratio()


def _shares(models: Models, field: str | None) -> dict[str, Feature]:
    """Of one field, or of all together."""
    suffix, kinds = f":{field}" if field else "", _SHARES[: 2 if models.past_searches is None else 3]
    first = [*models.schema.searched(), None].index(field) * len(kinds)
    return {
        kind: Feature(kind + suffix, part(_covered, first + at), uses_labels=kind == "needed")
        for at, kind in enumerate(kinds)
    }


def exactness(models: Models) -> Iterator[Feature]:
    """How nearly as they were typed the query's words are matched."""
    for at, name in enumerate(("as_typed", "closeness", "as_typed:title", "closeness:title")):
        yield Feature(name, part(_exactness, at), rising=True)
    yield Feature("respelt", _respelt)


@once
def _query_length(inputs: Inputs) -> np.ndarray:
    return inputs.queries.tokens.lengths[inputs.owners]


class _Matched(NamedTuple):
    measures: np.ndarray  # as `match_fields` gives them, as is the next
    found: np.ndarray
    weights: np.ndarray  # (shares, grams) float32, for each of `_SHARES`


@once
def _matched(inputs: Inputs) -> _Matched:
    queries, snapshot, fields = inputs.queries, inputs.snapshot, inputs.models.schema.searched()
    idf = snapshot.idf(queries.grams.values, fields) * queries.is_term
    weights = [idf[0], ~queries.is_word]
    if (past := inputs.models.past_searches) is not None:
        weights.append(past.necessity.of(queries.grams.values) ** 2 * np.where(queries.is_term, idf[0], 1))
    tokens, averages = map(inputs.documents.tokens.__getitem__, fields), map(snapshot.average_length, fields)
    matches = match_fields(queries.forms, idf[1:], list(tokens), inputs.rows, list(averages))
    return _Matched(*matches, np.array(weights, np.float32))


def _measures(inputs: Inputs) -> np.ndarray:
    measures = _matched(inputs).measures
    return measures.reshape(len(measures) * MEASURES, len(inputs.owners))


def _covered(inputs: Inputs) -> np.ndarray:
    _, found, weights = _matched(inputs)
    return covered_shares(found, weights, inputs.rows.offsets, inputs.queries.grams.offsets)


def _exactness(inputs: Inputs) -> np.ndarray:
    (_, found, weights), schema = _matched(inputs), inputs.models.schema
    offsets = inputs.rows.offsets, inputs.queries.grams.offsets
    return exact_shares(found, schema.searched().index(schema.title), weights[0], *offsets)


def _respelt(inputs: Inputs) -> np.ndarray:
    """The highest cost at which a word of the query was understood."""
    costs = [max([word.forms[0].cost for word in words], default=0) for words in inputs.queries.words]
    return np.array(costs)[inputs.owners]


def _longest_run(inputs: Inputs, first: int) -> np.ndarray:
    measures = _measures(inputs)
    return measures[first + LONGEST_RUN] / np.maximum([_query_length(inputs), measures[first + LENGTH]], 1)


def _like_top_titles(inputs: Inputs) -> np.ndarray:
    """BM25 for the top candidates' own titles. Each gives its terms' squared idfs, scaled to 1 / rank."""
    title, top = inputs.models.schema.title, top_candidates(inputs)
    titles = inputs.documents.tokens[title]
    terms = search_terms(titles.take(top.values))
    squares = inputs.snapshot.idf(terms.values, ())[0] ** 2
    divisors = np.sqrt(terms.sums(squares)) * (top.positions + 1)
    pooled, places = Ragged(terms.values, terms.offsets[top.offsets]).distinct()
    weights = np.bincount(places, squares / divisors[terms.owners], len(pooled.values))
    return bm25_in(Forms.plain(pooled), weights, titles, inputs.rows, inputs.snapshot.average_length(title))


def _salience(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Of the title's words that searchers tend to type: how much the query lacks, and the share it has."""
    past, titles = inputs.models.past_searches, inputs.documents.tokens[inputs.models.schema.title]
    assert past is not None
    matched, total = salience_sums(inputs.queries.grams, titles, inputs.rows, *past.salience)
    return total - matched, matched / (total + 1e-9)
