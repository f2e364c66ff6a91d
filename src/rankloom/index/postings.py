"""An inverted index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import kernel, prefetch, small_kernel
from rankloom.index import bm25
from rankloom.index.subset import Subset, mask_of

_JUMPS, _WINDOW = 4, 16  # Each jump leaves about the square root of the distance.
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
        weights = weights.astype(float, copy=False)
        docs, offsets, scores = top_k(self[:], *terms, weights, average_length, mask_of(allowed), k)
        return Ragged(docs, offsets), scores


@kernel
def top_k(
    postings: tuple[Any, ...],
    terms: np.ndarray,
    term_offsets: np.ndarray,
    weights: np.ndarray,
    average_length: float,
    allowed: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`Postings.top_k`. `postings` is a plain tuple, which Numba reads far sooner than a named one."""
    held, offsets, docs, frequencies, lengths, documents, peaks, built_at = postings
    (starts, ends), average = spans(held, offsets, terms), max(average_length, 1e-9)
    peak_scale = max(1.0, average / built_at)  # No factor grows faster than the average does.
    lists, scored = (starts, ends, weights.astype(np.float32)), (docs, frequencies, lengths, peaks)
    return bm25.top_k(lists, term_offsets, scored, peak_scale, average, allowed, max(1, min(k, documents)))


@kernel(inline="always")
def idf_of(frequency: int, documents: int) -> float:
    """BM25's idf in Lucene's form, which is never negative."""
    return np.log((documents + 1) / (frequency + 0.5))


@small_kernel
def inverse_frequency(frequencies: np.ndarray, documents: int) -> np.ndarray:
    """frequencies (fields, n) -> the `idf_of` each."""
    idf = np.empty(frequencies.shape)
    for field in range(len(idf)):
        for at in range(frequencies.shape[1]):
            idf[field, at] = idf_of(frequencies[field, at], documents)
    return idf


def sorted_distinct(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ordered)]]


@small_kernel
def find_hashes(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """ordered (t,) ascending and wanted (n,) uint64 -> (n,) the index of each, or -1.

    Hashes are spread evenly, so the search jumps to where the value should be, and then looks around it.
    """
    size = len(ordered)
    found, window = np.full(len(wanted), 0 if size else -1, np.int64), min(size, _WINDOW)
    for jump in range(_JUMPS if size else 0):  # A pass for each, so that the keys' cache misses overlap.
        for at in range(np.uint64(len(wanted))):
            here = np.int64(ordered[np.uint64(found[at])] >> np.uint64(33)) if jump else 0
            distance = (np.int64(wanted[at] >> np.uint64(33)) - here) * size >> 31
            found[at] = min(max(found[at] + distance, 0), size - 1)
            prefetch(ordered, found[at])
    for at in range(np.uint64(len(wanted) if size else 0)):
        key, place, room = wanted[at], min(max(found[at] - window // 2, 0), size - window), window
        if (ordered[np.uint64(place)] > key) | (ordered[np.uint64(place + window - 1)] < key):
            place, room = 0, size
        while room > 1:  # It bisects without a branch that depends on the keys.
            half = room >> 1
            place += half * (ordered[np.uint64(place + half - 1)] < key)
            room -= half
        found[at] = (place + 1) * (ordered[np.uint64(place)] == key) - 1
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
