"""The best documents by BM25, for every form of the query's words."""

from collections.abc import Mapping

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import small_kernel
from rankloom.index.segment import field_weights
from rankloom.search.batch import Batch
from rankloom.search.candidates import Proposal
from rankloom.search.field_match import bm25_in
from rankloom.search.models import KEYWORD, Models
from rankloom.search.queries import COST, FIRST
from rankloom.search.request import Request
from rankloom.search.rewriting.forms import COST_NAMES, SAME_WORD, STRENGTHS, Form, QueryWord
from rankloom.search.sources.source import Source

_FORMS_LISTED = 5


class Keywords(Source):
    name, score_name, rising = KEYWORD, "bm25", False

    @classmethod
    def of(cls, models: Models, request: Request) -> list[Source]:
        return [] if request.stage == "embedding" else [cls()]

    def propose(self, batch: Batch, depth: int, earlier: Mapping[str, Proposal]) -> Proposal:
        queries, snapshot = batch.queries, batch.snapshot
        (terms, offsets), meanings, _ = forms = queries.forms
        weights = form_weights(
            snapshot.idf(terms, ()), offsets, meanings, queries.is_term, queries.grams.offsets
        )
        docs, scores = snapshot.keyword(forms.terms, weights, depth)
        if queries.phrases:
            docs, scores = _with_phrases(batch, docs, scores)
        if len(terms) > len(queries.is_term):
            was_summed = (forms.terms.lengths > queries.grams.lengths)[docs.owners]
            scores = np.where(was_summed, _by_word(batch, docs), scores)
            best = docs.best(scores, depth)
            docs, scores = best.holding(docs.values[best.values]), scores[best.values]
        return Proposal(docs, scores)

    def describe(self, batch: Batch, proposal: Proposal) -> str:
        return "; ".join(
            [super().describe(batch, proposal), *filter(None, map(_understood, batch.queries.words[0]))]
        )


@small_kernel
def form_weights(
    idf: np.ndarray, offsets: np.ndarray, meanings: np.ndarray, is_term: np.ndarray, gram_offsets: np.ndarray
) -> np.ndarray:
    """The idf (1, f), offsets and meanings of `Forms`, is_term (g,) with its offsets -> weights (f,).

    However rare another form is, it weighs no more than the words that it stands for.
    """
    weights = np.zeros(len(meanings))
    for query in range(len(offsets) - 1):
        for form in range(offsets[query], offsets[query + 1]):
            for gram in meanings[form, FIRST:]:
                if gram >= 0 and is_term[gram]:  # A query's first forms are its grams.
                    weights[form] += idf[0, gram - gram_offsets[query] + offsets[query]]
            weights[form] = min(weights[form], idf[0, form]) * STRENGTHS[meanings[form, COST]]
    return weights


def _with_phrases(batch: Batch, docs: Ragged, scores: np.ndarray) -> tuple[Ragged, np.ndarray]:
    """With each document that has a synonym of several words, as yet at a score of 0."""
    phrases, terms = batch.queries.phrases, batch.queries.forms.terms
    rows = [
        np.concatenate(
            [docs.values[:0], *(phrases[term] for term in terms.row(row).tolist() if term in phrases)]
        )
        for row in range(terms.rows)
    ]
    more = Ragged.from_lengths(np.concatenate(rows), list(map(len, rows)))
    more = more.keep(batch.snapshot.contains(more.values))
    every, _ = Ragged.side_by_side([docs, more]).distinct()
    return every, np.append(scores, 0)[docs.find(every)]


def _by_word(batch: Batch, docs: Ragged) -> np.ndarray:
    """BM25 with a word's forms as one term, so that several loose forms never add up to more than it."""
    records, rows = batch.snapshot.records(docs.values)
    weights = dict(zip(records.tokens, field_weights(records, batch.models.schema.title), strict=True))
    fields = [each for name, weight in weights.items() for each in [records.tokens[name].take(rows)] * weight]
    length = sum(weight * batch.snapshot.average_length(name) for name, weight in weights.items())
    places = docs.holding(np.arange(len(rows)))
    idf = batch.snapshot.idf(batch.queries.grams.values, ())[0] * batch.queries.is_term
    return bm25_in(batch.queries.forms, idf, Ragged.side_by_side(fields), places, length)


def _understood(word: QueryWord) -> str | None:
    others = [
        form
        for form in (*word.forms, *word.with_next)
        if form.spelling != word.typed or form.cost > SAME_WORD
    ]
    described = list(dict.fromkeys(map(_described, others)))
    listed = described[:_FORMS_LISTED]
    more = f" and {len(described) - len(listed)} more" * (len(described) > len(listed))
    return (
        f"`{word.typed}` {'also finds' if word.is_as_typed else 'is read as'} {', '.join(listed)}{more}"
        if others
        else None
    )


def _described(form: Form) -> str:
    kind = "a synonym" if form.is_synonym else "pinyin" if form.is_pinyin else COST_NAMES[form.cost]
    return f"{form.spelling} ({kind})"
