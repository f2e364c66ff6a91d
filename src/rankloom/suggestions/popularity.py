"""What searchers like: the popular queries, ready to be completed, and the most clicked documents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl

from rankloom.index.vocabulary import Vocabulary, packed
from rankloom.labels.popular import MOST_QUERIES, SEARCHER_COLUMNS, PopularQuery, QueryCounter
from rankloom.search.models import Models
from rankloom.stores.journal import Journal, latest_searches, unpinned
from rankloom.text import hash_texts
from rankloom.text.ngrams import code_points
from rankloom.text.words import is_han, split_words

MOST_SEARCHES, MOST_DOCUMENTS = 100_000, 1_000
_LETTERS_FOR_EDITS = 4, 9  # that one edit needs, and two
_MOST_STARTS = 8  # A query is found from the start of so many of its words.


class Popularity:
    """From the labels of the fit and the latest searches of the log, as they were when it was made."""

    def __init__(self, models: Models, journal: Journal) -> None:
        self.models = models
        searches = latest_searches(journal, MOST_SEARCHES).select(
            "query", *SEARCHER_COLUMNS, clicked=unpinned("clicks")
        )
        rows = searches.explode("clicked", empty_as_null=True)
        (counter := QueryCounter()).add(rows)
        self.queries = _merged(counter.popular(), models.popular_queries)
        self.documents = _most_clicked(rows, models)  # by key, the most clicked first
        self.document_keys = np.fromiter(self.documents, np.uint64)
        entries = sorted(
            (each, row) for row, query in enumerate(self.queries) for each in _starts(query.text)
        )
        self._rows = np.array([row for _, row in entries], np.int64)
        self._starts = Vocabulary(packed([each for each, _ in entries]), self._rows[:0], self._rows[:0])

    def completing(self, words: Sequence[str]) -> Iterator[PopularQuery]:
        """The queries in which these words stand together, the last perhaps unfinished. Popular first."""
        if not words:
            return iter(self.queries)
        spans = [self._starts.starting(code_points(gap.join(words))) for gap in (" ", "")]
        return self._queries_at(np.concatenate([self._rows[each.start : each.stop] for each in spans]))

    def nearly_completing(self, words: Sequence[str]) -> Iterator[PopularQuery]:
        """As `completing`, with a typo. Numbers and Chinese characters are taken at their word."""
        text, letters = " ".join(words), "".join(words)
        edits = sum(len(letters) >= fewest for fewest in _LETTERS_FOR_EDITS)
        if not (edits and self.queries) or is_han(text) or any(map(str.isdigit, text)):
            return iter(())
        found, distances = self._starts.near(code_points(text), edits, range(len(self._rows)), True)
        return self._queries_at(self._rows[found[distances == distances.min(initial=edits)]])

    def _queries_at(self, rows: np.ndarray) -> Iterator[PopularQuery]:
        return map(self.queries.__getitem__, np.flatnonzero(np.bincount(rows)).tolist())


def _merged(*sources: Sequence[PopularQuery]) -> list[PopularQuery]:
    merged: dict[str, PopularQuery] = {}
    for text, searchers, clicked in chain(*sources):
        earlier = merged.get(text, PopularQuery(text, 0, []))
        merged[text] = PopularQuery(text, earlier.searchers + searchers, earlier.clicked + clicked)
    return sorted(merged.values(), key=lambda each: (-each.searchers, each.text))[:MOST_QUERIES]


def _most_clicked(rows: pl.DataFrame, models: Models) -> dict[int, int]:
    """A document counts once for each searcher who clicked it, and for each labelled search that it suits."""
    clicks = rows.drop_nulls("clicked").select("clicked", pl.coalesce(SEARCHER_COLUMNS)).unique()
    top = clicks.group_by("clicked").len().sort("len", "clicked", descending=True).head(MOST_DOCUMENTS)
    counts = Counter(dict(zip(hash_texts(top["clicked"].to_list()).tolist(), top["len"], strict=True)))
    if models.past_searches is not None:
        labelled = models.past_searches.by_document
        sizes = np.diff(labelled.offsets)
        best = np.argsort(-sizes, kind="stable")[:MOST_DOCUMENTS]
        counts.update(dict(zip(labelled.terms[best].tolist(), sizes[best].tolist(), strict=True)))
    return dict(counts.most_common(MOST_DOCUMENTS))


def _starts(text: str) -> set[str]:
    """The text from each of its words on, and for Chinese the same in pinyin."""
    words = split_words(text)
    starts = {" ".join(words[at:]) for at in range(len(words))[:_MOST_STARTS]}
    if is_han(text):
        import pypinyin  # Slow to import, and only Chinese queries need it.

        syllables = pypinyin.lazy_pinyin("".join(words))
        starts |= {"".join(syllables[at:]) for at in range(len(syllables))[:_MOST_STARTS]}
    return starts
