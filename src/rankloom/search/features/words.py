"""How the query's words match each field, and the title above all."""

from collections.abc import Iterator

import numpy as np

from rankloom.search import shares, title_match
from rankloom.search.features.feature import Feature, Inputs, Part, part
from rankloom.search.field_match import BM25, FILLED, FIRST_PLACE, LENGTH, MEASURES, match_fields
from rankloom.search.models import Models

_NO_RATES = np.zeros(0, np.uint64), np.zeros(1, np.float32)


def features(models: Models) -> Iterator[Feature]:
    fields = models.schema.searched()
    yield Feature("query_length", _row(models, shares.QUERY_LENGTH))
    for name in fields:
        yield from _of_field(models, name)
    for share in _shares(models, None).values() if len(fields) > 1 else ():
        yield from share.with_ratio()


def _of_field(models: Models, field: str) -> Iterator[Feature]:
    own, first = _shares(models, field), _first_row(models, field)
    yield from Feature(f"bm25:{field}", _row(models, first + BM25)).with_ratio()
    yield from own.values()
    yield Feature(f"filled:{field}", _row(models, first + FILLED))
    if field != models.schema.title:
        return
    yield Feature("title_length", _row(models, first + LENGTH))
    yield Feature("title_first_match", _row(models, first + FIRST_PLACE))
    yield Feature("title_run/query", _row(models, shares.RUN_OF_QUERY))
    yield Feature("title_run/title", _row(models, shares.RUN_OF_TITLE))
    yield from (share.as_gap(f"title_{kind}") for kind, share in own.items())
    # Towers and votes help to choose the top candidates.
    yield from Feature("title_like_leaders", part(_like_top_titles, 0, field), uses_labels=True).with_ratio()
    if models.past_searches is not None:
        yield Feature("title_salience_unasked", part(_salience, 0, field), uses_labels=True)
        yield from Feature("title_salience_asked", part(_salience, 1, field), uses_labels=True).with_ratio()


def _shares(models: Models, field: str | None) -> dict[str, Feature]:
    """Of one field, or of all together."""
    suffix, first = f":{field}" if field else "", _first_row(models, field) + MEASURES
    return {
        kind: Feature(kind + suffix, _row(models, first + at), uses_labels=kind == "needed")
        for at, kind in enumerate(shares.SHARES)
        if kind != "needed" or models.past_searches is not None
    }


def exactness(models: Models) -> Iterator[Feature]:
    """How nearly as they were typed the query's words are matched."""
    for at, name in enumerate(("as_typed", "closeness", "as_typed:title", "closeness:title")):
        yield Feature(name, _row(models, shares.EXACTNESS + at), rising=True)
    yield Feature("respelt", _row(models, shares.RESPELT))


def _first_row(models: Models, field: str | None) -> int:
    return shares.FIELDS + [*models.schema.searched(), None].index(field) * shares.OF_A_FIELD


def _row(models: Models, row: int) -> Part:
    fields = tuple(models.schema.searched())
    return part(_matches, row, fields, fields.index(models.schema.title))


def _matches(inputs: Inputs, fields: tuple[str, ...], title: int) -> np.ndarray:
    queries, snapshot, past = inputs.queries, inputs.snapshot, inputs.models.past_searches
    idf = snapshot.idf(queries.grams.values, fields) * queries.is_term
    tokens, averages = map(inputs.documents.tokens.__getitem__, fields), map(snapshot.average_length, fields)
    measures, found = match_fields(queries.forms, idf[1:], list(tokens), inputs.rows, list(averages))
    necessity = _NO_RATES if past is None else past.necessity[:]
    asked = queries.grams[:], queries.is_word, idf, necessity, queries.tokens.offsets, queries.costs
    return shares.word_shares(measures, found, title, inputs.rows.offsets, *asked)


def _like_top_titles(inputs: Inputs, title: str) -> np.ndarray:
    snapshot, titles, top = inputs.snapshot, inputs.documents.tokens[title], inputs.top
    terms, ends = title_match.terms_of_rows(*titles, top.values)
    weighted = terms, ends, top.offsets, snapshot.idf(terms, ())
    return title_match.like_top_titles(*weighted, *titles, *inputs.rows, snapshot.average_length(title))


def _salience(inputs: Inputs, title: str) -> np.ndarray:
    """A term is as salient as searchers tend to type it."""
    past = inputs.models.past_searches
    assert past is not None
    return title_match.salience(
        *inputs.queries.grams, *inputs.documents.tokens[title], *inputs.rows, *past.salience
    )
