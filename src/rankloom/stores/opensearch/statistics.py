"""BM25's statistics, held by rankloom. OpenSearch's own differ by shard, and count deleted documents."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, get_args

import numpy as np

from rankloom.index.postings import find_hashes, sorted_distinct
from rankloom.index.segment import Counted, Segment
from rankloom.index.vocabulary import Vocabulary


class Counts(NamedTuple):
    """Term statistics of some documents, or the change that some writes made to them."""

    totals: np.ndarray  # (2 + fields,) documents, their weighted terms in all, and their tokens in each field
    terms: np.ndarray  # (t,) ascending: those of `Segment.text`, `fields` and `word_counts` alike
    frequencies: np.ndarray  # (t,) int64
    vocabulary: Vocabulary | None = None  # of the words that it counts above 0; None in format 1

    @classmethod
    def of(cls, segment: Segment) -> "Counts":
        lengths = [segment.live_length(name) for name in (None, *segment.records.tokens)]
        totals = np.array([segment.live_count, *lengths], np.int64)
        terms = {name: each.terms for name in get_args(Counted) if (each := getattr(segment, name))}
        parts = [cls(0 * totals, each, segment.live_frequencies(name, each)) for name, each in terms.items()]
        return cls.total([parts[0]._replace(totals=totals, vocabulary=segment.vocabulary), *parts[1:]])

    @classmethod
    def total(cls, parts: Sequence["Counts"]) -> "Counts":
        listed = np.concatenate([part.terms for part in parts])
        terms = sorted_distinct(listed)
        frequencies = np.concatenate([part.frequencies for part in parts])
        sums = np.bincount(find_hashes(terms, listed), frequencies, len(terms)).astype(np.int64)
        total = cls(np.sum([part.totals for part in parts], axis=0), terms[sums != 0], sums[sums != 0])
        if not (vocabularies := [part.vocabulary for part in parts if part.vocabulary]):
            return total
        words = (entry for each in vocabularies for entry in each.entries())
        return total._replace(vocabulary=Vocabulary.build(words, total.of_terms))

    def of_terms(self, terms: np.ndarray) -> np.ndarray:
        places = find_hashes(self.terms, terms)
        return self.frequencies[places] * (places >= 0) if len(self.terms) else 0 * places

    def to_tree(self) -> dict[str, np.ndarray]:
        words = self.vocabulary.to_tree() if self.vocabulary else {}
        return {"totals": self.totals, "terms": self.terms, "frequencies": self.frequencies, **words}

    @classmethod
    def from_tree(cls, tree: dict[str, np.ndarray]) -> "Counts":
        vocabulary = Vocabulary.from_tree(tree) if "characters" in tree else None
        return cls(tree["totals"], tree["terms"], tree["frequencies"], vocabulary)

    def negated(self) -> "Counts":
        return Counts(-self.totals, self.terms, -self.frequencies)


class Statistics:
    """The sum of a publish's counts and of those of the writes since."""

    def __init__(self, parts: Sequence[Counts], fields: Sequence[str]) -> None:
        self._parts, self._fields = parts, fields
        self.vocabularies = [part.vocabulary for part in parts if part.vocabulary]
        self.documents, *lengths = np.sum([part.totals for part in parts], axis=0).tolist()
        self.averages: dict[str | None, float] = {
            name: length / max(self.documents, 1)
            for name, length in zip((None, *fields), lengths, strict=True)
        }

    def plus(self, counts: Counts) -> "Statistics":
        return Statistics([*self._parts, counts], self._fields)

    def frequencies(self, terms: np.ndarray) -> np.ndarray:
        return reduce(np.add, [part.of_terms(terms) for part in self._parts])
