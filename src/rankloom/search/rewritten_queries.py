"""What a rewritten query needs beyond its words' forms: its phrases' documents, and a text to embed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankloom._arrays import Ragged
from rankloom.query.syntax import MAX_K
from rankloom.records import Records, query_texts
from rankloom.search.models import Models
from rankloom.search.queries import term_for_all
from rankloom.search.rewriting.forms import QueryWord
from rankloom.stores.protocol import Snapshot
from rankloom.text.ngrams import search_terms
from rankloom.text.tokens import term_for, terms_of


def phrases_of(words: Sequence[Sequence[QueryWord]], snapshot: Snapshot) -> dict[int, np.ndarray]:
    forms = (form for each in words for word in each for form in word.forms)
    phrases = {form.tokens for form in forms if form.is_synonym and form.tokens[1:]}
    return {term_for_all(tokens): _docs_with_phrase(tokens, snapshot) for tokens in phrases}


def in_known_words(
    records: Records, words: Sequence[Sequence[QueryWord]], snapshot: Snapshot, models: Models
) -> Records:
    """Towers know nothing of a word that no document or past search has.

    So they read its first synonym, or the past searchers' word that it was respelt to.
    """
    if (past := models.past_searches) is None:
        return records

    def known(word: QueryWord) -> str:
        if word.is_learned:
            return word.forms[0].spelling
        if not (word.is_as_typed and word.forms[1:] and word.forms[1].is_synonym):
            return word.typed
        tokens = np.array(word.forms[0].tokens, np.uint64)
        terms = search_terms(Ragged.from_lengths(tokens, [len(tokens)])).values
        is_known = (snapshot.frequencies(terms) + past.by_term.document_frequencies(terms)).all()
        return word.typed if is_known else word.forms[1].spelling

    texts = query_texts(records)
    for at, each in enumerate(words):
        if (spellings := list(map(known, each))) != [word.typed for word in each]:
            texts[at] = " ".join(spellings)
    read = models.read_queries(texts, None)
    return replace(
        records, keys=read.keys, tokens=read.tokens, spelling=read.spelling, embeddings=read.embeddings
    )


def _docs_with_phrase(tokens: Sequence[int], snapshot: Snapshot) -> np.ndarray:
    """Postings know no positions, so the oldest 10,000 documents that have all of its words are read."""
    terms = np.array(list(map(term_for, tokens)), np.uint64)
    each_alone = Ragged(terms, np.arange(len(terms) + 1))
    view, held = snapshot.holding_most(each_alone, np.ones(len(terms), np.int64), {})
    docs = view.docs(MAX_K) if held == len(terms) else np.zeros(0, np.int64)
    records, rows = snapshot.records(docs)
    has = np.zeros(len(docs), bool)
    for field in records.tokens.values():
        text = field.take(rows)
        written, owners, starts = (
            terms_of(text.values),
            text.owners,
            max(len(text.values) - len(terms) + 1, 0),
        )
        runs = [written[at : at + starts] == term for at, term in enumerate(terms)]
        is_start = np.all([*runs, owners[:starts] == owners[len(terms) - 1 :][:starts]], axis=0)
        has[owners[:starts][is_start]] = True
    return docs[has]
