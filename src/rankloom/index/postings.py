"""An inverted index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import kernel, small_kernel
from rankloom.index import bm25
from rankloom.index.subset import Subset, mask_of

_SAVED = "terms", "offsets", "docs", "frequencies", "lengths", "documents", "peaks", "average_length"


class Postings(NamedTuple):
    """Term frequencies and lengths rather than scores, so that BM25 can use a whole snapshot's statistics."""

    terms: np.ndarray  # (t,) uint64, ascending
    offsets: np.ndarray  # (t + 1,) int64 into docs and frequencies
    docs: np.ndarray  # (p,) int32, ascending within a term
    frequencies: np.ndarray  # (p,) uint8
    lengths: np.ndarray  # (p,) uint16: of each posting's document, which saves a cache miss for each
    documents: int
    peaks: np.ndarray  # float32: the highest BM25 factor in each block of postings, at `average_length`
    average_length: float

    @classmethod
    def build(cls, fields: Sequence[Ragged], weights: Sequence[int] | None = None) -> "Postings":
        """Each field holds a row of terms per document. A term of weight 2 counts as two occurrences."""
        from scipy import sparse  # Slow to import, and searching has no use for it.

        terms = sorted_distinct(np.concatenate([sorted_distinct(field.values) for field in fields]))
        shape = fields[0].rows, len(terms)
        counts = sparse.csr_array(shape, dtype=np.float32)
        for field, weight in zip(fields, weights or [1] * len(fields), strict=True):
            columns = find_hashes(terms, field.values).astype(np.int32)
            occurrences = np.full(len(columns), weight, np.float32)
            counts = counts + sparse.csr_array((occurrences, columns, field.offsets), shape=shape)
        by_term = counts.tocsc()
        docs, frequencies = by_term.indices.astype(np.int32), np.minimum(by_term.data, 255).astype(np.uint8)
        lengths = np.asarray(counts.sum(axis=1, dtype=float))
        average = max(float(lengths.sum()) / max(len(lengths), 1), 1e-9)
        own = np.minimum(lengths, 65_535).astype(np.uint16)[docs]
        peaks = bm25.block_peaks(frequencies, own, average)
        return cls(
            terms, by_term.indptr.astype(np.int64), docs, frequencies, own, len(lengths), peaks, average
        )

    def unscored(self) -> "Postings":
        """Without what only `top_k` reads, which is three bytes in seven."""
        unread = {name: getattr(self, name)[:0].copy() for name in ("frequencies", "lengths", "peaks")}
        return self._replace(**unread)

    def to_tree(self) -> dict[str, Any]:
        return dict(zip(_SAVED, self, strict=True))

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Postings":
        return cls._make(tree[name] for name in _SAVED)

    def document_frequencies(self, terms: np.ndarray) -> np.ndarray:
        return span_sizes(self.terms, self.offsets, terms)

    def holding(self, terms: np.ndarray) -> np.ndarray:
        """(documents,) bool: which hold any of `terms`."""
        return _mark(*spans(self.terms, self.offsets, terms), self.docs, self.documents)

    def top_k(
        self, terms: Ragged, weights: np.ndarray, average_length: float, k: int, allowed: Subset | None = None
    ) -> tuple[Ragged, np.ndarray]:
        """The best documents for each row of distinct `terms`, and their scores. Ties go to the earlier."""
        average_length = max(average_length, 1e-9)
        docs, offsets, scores = bm25.top_k(
            *spans(self.terms, self.offsets, terms.values),
            weights.astype(np.float32),
            terms.offsets,
            self.docs,
            self.frequencies,
            self.lengths,
            self.peaks,
            max(1.0, average_length / self.average_length),  # No factor grows faster than the average does.
            average_length,
            mask_of(allowed),
            max(1, min(k, self.documents)),
        )
        return Ragged(docs, offsets), scores


@small_kernel
def inverse_frequency(frequencies: np.ndarray, documents: int) -> np.ndarray:
    """frequencies (n,) -> BM25's idf (n,) in Lucene's form, which is never negative."""
    return np.log((documents + 1) / (frequencies + 0.5))


def sorted_distinct(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)]]


@small_kernel
def find_hashes(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """ordered (t,) ascending and wanted (n,) uint64 -> (n,) the index of each, or -1.

    Hashes are spread evenly, so the search jumps to where the value should be, thrice, and then gallops.
    """
    size = len(ordered)
    found = np.full(len(wanted), 0 if size else -1, np.int64)
    for jump in range(3 if size else 0):  # A pass for each, so that the cache misses of all keys overlap.
        for at in range(len(wanted)):
            here = np.int64(ordered[found[at]] >> np.uint64(33)) if jump else 0
            distance = (np.int64(wanted[at] >> np.uint64(33)) - here) * size >> 31
            found[at] = min(max(found[at] + distance, 0), size - 1)
    for at in range(len(wanted) if size else 0):
        key, low, high, step = wanted[at], found[at], found[at], 2
        while low > 0 and ordered[low] > key:
            low, high, step = max(low - step, 0), low, step * 4
        while high < size - 1 and ordered[high] < key:
            low, high, step = high, min(high + step, size - 1), step * 4
        while low < high:
            middle = (low + high) // 2
            if ordered[middle] < key:
                low = middle + 1
            else:
                high = middle
        found[at] = low if ordered[low] == key else -1
    return found


@small_kernel
def spans(terms: np.ndarray, offsets: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """terms (t,), offsets (t + 1,), wanted (n,) -> the start and end (n,) of each one's postings."""
    starts, ends = np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.int64)
    for at, row in enumerate(find_hashes(terms, wanted)):
        if row >= 0:
            starts[at], ends[at] = offsets[row], offsets[row + 1]
    return starts, ends


@small_kernel
def span_sizes(terms: np.ndarray, offsets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `spans`, but (n,) how many postings each has."""
    sizes = find_hashes(terms, wanted)
    for at, row in enumerate(sizes):
        sizes[at] = offsets[row + 1] - offsets[row] if row >= 0 else 0
    return sizes


@kernel
def _mark(starts: np.ndarray, ends: np.ndarray, docs: np.ndarray, documents: int) -> np.ndarray:
    """starts and ends (n,) into docs (p,) -> (documents,) bool."""
    mask = np.zeros(documents, np.bool_)
    for term in range(len(starts)):
        for at in range(np.uint64(starts[term]), np.uint64(ends[term])):
            mask[np.uint32(docs[at])] = True
    return mask
