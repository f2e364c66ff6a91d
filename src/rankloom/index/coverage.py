"""How much of a query each document holds."""

from collections.abc import Mapping

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import kernel
from rankloom.index.postings import Postings, spans
from rankloom.index.subset import Subset, mask_of

_WORD_BITS = 8  # A document's tally also remembers the last word that it counted.
MOST_WORDS = 2**_WORD_BITS - 1


def holding_most(
    postings: Postings,
    words: Ragged,
    weights: np.ndarray,
    phrases: Mapping[int, np.ndarray],
    allowed: Subset | None,
) -> tuple[np.ndarray, int]:
    """A mask of the allowed documents with the highest sum of whole `weights`, and that sum.

    `words` has a row of terms for each weight. A document holds a word if it has any of them.
    `phrases` lists the documents of terms that the postings lack.
    """
    starts, ends = spans(postings.terms, postings.offsets, words.values)
    docs = postings.docs
    if phrases:
        own = zip(words.values.tolist(), starts, ends, strict=True)
        lists = [phrases.get(term, docs[start:end]) for term, start, end in own]
        docs, ends = np.concatenate(lists).astype(docs.dtype), np.cumsum(list(map(len, lists)))
        starts = np.append(0, ends[:-1])
    return _holding_most(starts, ends, words.offsets, weights, docs, postings.documents, mask_of(allowed))


@kernel
def _holding_most(
    starts: np.ndarray,
    ends: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    docs: np.ndarray,
    documents: int,
    allowed: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Each term's span (terms,) of docs (p,), offsets (words + 1,), weights (words,), allowed (n or 0,)."""
    tallies, most = np.zeros(documents, np.uint32), np.uint32(0)
    for word in range(len(weights)):
        mark, weight = np.uint32(word + 1), np.uint32(weights[word] << _WORD_BITS)
        for term in range(offsets[word], offsets[word + 1]):
            for at in range(np.uint64(starts[term]), np.uint64(ends[term])):
                tally = tallies[np.uint32(docs[at])]
                counted = np.uint32((tally & ~np.uint32(MOST_WORDS)) + weight + mark)
                tallies[np.uint32(docs[at])] = tally if tally & np.uint32(MOST_WORDS) == mark else counted
    for doc in range(len(allowed)):
        tallies[doc] *= allowed[doc]
    for tally in tallies:
        most = max(most, tally)
    lowest, mask = (
        np.uint32(np.maximum(np.int64(most) >> _WORD_BITS, 1) << _WORD_BITS),
        np.empty(documents, np.bool_),
    )
    for doc in range(documents):
        mask[doc] = tallies[doc] >= lowest
    return mask, int(most >> _WORD_BITS)
