"""A segment's words in alphabetical order, for finding those that a typed word could mean."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import inner_kernel, kernel, prefetch, small_kernel
from rankloom.index.postings import span_sizes
from rankloom.records import Records
from rankloom.text.analyzer import Entry
from rankloom.text.hashing import combine
from rankloom.text.ngrams import code_points
from rankloom.text.tokens import TIED, untied

_TITLE_WEIGHT = 8  # Of many completions, those in titles are kept first.


class WordCounts(NamedTuple):
    """How often each spelling occurs. A word is live while some live document spells it that way."""

    terms: np.ndarray  # (t,) ascending: `word_keys`
    offsets: np.ndarray  # (t + 1,) the running sum of their counts

    @classmethod
    def of(cls, records: Records, title: str) -> "WordCounts":
        parts = [np.unique(_keys_in(each.values), return_counts=True) for each in records.tokens.values()]
        weights = [_TITLE_WEIGHT if name == title else 1 for name in records.tokens]
        keys, places = np.unique(np.concatenate([keys for keys, _ in parts]), return_inverse=True)
        counts = np.concatenate([weight * counts for weight, (_, counts) in zip(weights, parts, strict=True)])
        return cls(keys, np.bincount(places + 1, counts, len(keys) + 1).cumsum().astype(np.int64))

    def document_frequencies(self, terms: np.ndarray) -> np.ndarray:
        """Named as for postings, since deletions and a cluster's statistics treat both alike."""
        return span_sizes(self.terms, self.offsets, terms)

    def to_tree(self) -> dict[str, Any]:
        return {"terms": self.terms, "offsets": self.offsets}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "WordCounts":
        return cls(tree["terms"], tree["offsets"])


class Vocabulary(NamedTuple):
    spellings: Ragged  # uint32 code points, ascending; each row ends with 0
    tokens: np.ndarray  # (words, 2) uint64: what each stands for; the second is 0 unless it is a tied pair
    counts: np.ndarray  # (words,) int64, when it was built

    @classmethod
    def build(cls, entries: Iterable[Entry], counts: Callable[[np.ndarray], np.ndarray]) -> "Vocabulary":
        """Of those `entries` that occur. `counts` gives the counts of `word_keys`."""
        ordered = sorted(set(entries))
        tokens = np.array([entry[1:] for entry in ordered], np.uint64).reshape(-1, 2)
        counted = counts(word_keys(tokens))
        (rows,) = np.nonzero(counted > 0)
        return cls(packed([ordered[row][0] for row in rows.tolist()]), tokens[rows], counted[rows])

    def entries(self, rows: np.ndarray | None = None) -> Iterator[Entry]:
        spellings = self.spellings if rows is None else self.spellings.take(rows)
        firsts, seconds = (self.tokens if rows is None else self.tokens[rows]).T.tolist()
        texts = spellings.values.tobytes().decode("utf-32-le").split("\0")
        return zip(texts, firsts, seconds, strict=False)

    def equal(self, wanted: np.ndarray) -> np.ndarray:
        """(4, words) uint64: for each that is spelt as one of `wanted`, which one, its tokens and its key.

        `wanted` holds code points, with a 0 after each word.
        """
        return _equal(*self.spellings, self.tokens, wanted)

    def starting(self, prefix: np.ndarray) -> range:
        return range(*_starting(*self.spellings, prefix))

    def near(
        self, word: np.ndarray, edits: int, rows: range, as_prefix: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of `rows` within so many edits of `word`, or whose start is, and the edits of each."""
        return _near(*self.spellings, word, edits, rows.start, rows.stop, as_prefix)

    def to_tree(self) -> dict[str, Any]:
        return {
            "characters": self.spellings.values,
            "offsets": self.spellings.offsets,
            "tokens": self.tokens,
            "counts": self.counts,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Vocabulary":
        return cls(Ragged(tree["characters"], tree["offsets"]), tree["tokens"], tree["counts"])


def packed(words: Sequence[str]) -> Ragged:
    characters = code_points("\0".join([*words, ""]))
    return Ragged(characters, _ends(characters))


@small_kernel
def _ends(characters: np.ndarray) -> np.ndarray:
    """characters (n,) with a 0 after each word -> offsets (words + 1,)."""
    offsets, size = np.zeros(len(characters) + 1, np.int64), 1
    for at, character in enumerate(characters):
        offsets[size] = at + 1
        size += character == 0
    return offsets[:size].copy()


@small_kernel
def word_keys(tokens: np.ndarray) -> np.ndarray:
    """tokens (words, 2) -> (words,) a hash of each, which is no term's."""
    keys = np.empty(len(tokens), np.uint64)
    for at in range(len(tokens)):
        keys[at] = combine(tokens[at, 0], tokens[at, 1])
    return keys


@kernel
def _keys_in(tokens: np.ndarray) -> np.ndarray:
    """tokens (n,) of texts -> the `word_keys` of each, and of each tied pair."""
    keys, size = np.empty(len(tokens) + np.count_nonzero(tokens & np.uint64(TIED)), np.uint64), 0
    for at, token in enumerate(tokens):
        keys[size] = combine(untied(token), np.uint64(0))
        size += 1
        if token != untied(token):
            keys[size] = combine(untied(tokens[at - 1]), token)
            size += 1
    return keys[:size]


@inner_kernel
def _order(characters: np.ndarray, start: int, prefixes: np.ndarray, first: int, end: int) -> int:
    """Is the word at `start` before those that begin prefixes[first:end] (-1), among them, or after?"""
    for at in range(first, end):
        letter, wanted = characters[np.uint64(start + at - first)], prefixes[np.uint64(at)]
        if letter != wanted:
            return -1 if letter < wanted else 1
    return 0


@kernel
def _bisect(
    characters: np.ndarray, offsets: np.ndarray, prefix: np.ndarray, low: int, high: int, order: int
) -> int:
    """The first row from `low` to `high` whose `_order` is at least `order`."""
    while low < high:
        middle = (low + high) // 2
        if _order(characters, offsets[middle], prefix, np.int64(0), len(prefix)) < order:
            low = middle + 1
        else:
            high = middle
    return low


@small_kernel
def _starting(characters: np.ndarray, offsets: np.ndarray, prefix: np.ndarray) -> tuple[int, int]:
    """The words' characters (n,) and offsets (words + 1,), prefix (p,) -> the first and end of its rows."""
    first = _bisect(characters, offsets, prefix, np.int64(0), len(offsets) - 1, np.int64(0))
    return first, _bisect(characters, offsets, prefix, first, len(offsets) - 1, np.int64(1))


@small_kernel
def _equal(characters: np.ndarray, offsets: np.ndarray, tokens: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `Vocabulary.equal`. The closing 0 must match too."""
    starts, rows = _ends(wanted), len(offsets) - 1
    firsts, ends = np.zeros(len(starts) - 1, np.int64), np.empty(len(starts) - 1, np.int64)
    room, size = rows + 1, 0
    while room > 1:  # All words are bisected in step, so that their cache misses overlap.
        half = room >> 1
        for first in firsts:
            prefetch(characters, offsets[first + half - 1])
        for word in range(len(firsts)):
            start = offsets[firsts[word] + half - 1]
            firsts[word] += half * (_order(characters, start, wanted, starts[word], starts[word + 1]) < 0)
            prefetch(offsets, firsts[word] + ((room - half) >> 1) - 1)
        room -= half
    for word in range(len(firsts)):
        row = int(firsts[word])
        while row < rows and _order(characters, offsets[row], wanted, starts[word], starts[word + 1]) == 0:
            row += 1
        ends[word], size = row, size + row - firsts[word]
    found, size = np.empty((4, size), np.uint64), 0
    for word in range(len(firsts)):
        for row in range(firsts[word], ends[word]):
            found[0, size], found[1, size], found[2, size] = word, tokens[row, 0], tokens[row, 1]
            found[3, size] = combine(tokens[row, 0], tokens[row, 1])
            size += 1
    return found


@kernel
def _near(
    characters: np.ndarray,
    offsets: np.ndarray,
    word: np.ndarray,
    limit: int,
    row: int,
    end: int,
    as_prefix: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The words' characters and offsets, word (w,) -> rows from `row` to `end`, and their edit distances.

    An edit inserts, deletes or replaces a letter, or swaps two neighbours. Sorted words are walked as a trie:
    each keeps the distances of the letters that it shares with the last, and a hopeless start is skipped.
    """
    deepest = len(word) + limit
    # table[d, w] is the distance between the first d letters of the row and the first w of the word.
    table, best = np.empty((deepest + 1, len(word) + 1), np.int64), np.empty(deepest + 1, np.int64)
    for at in range(len(word) + 1):
        table[0, at] = best[0] = at
    found, size, previous, known = np.empty((end - row, 2), np.int64), 0, offsets[row], 0
    while row < end:
        start, length, depth = offsets[row], offsets[row + 1] - offsets[row] - 1, 0
        while depth < known and characters[start + depth] == characters[previous + depth]:
            depth += 1
        is_hopeless = False
        while depth < min(length, deepest) and not is_hopeless:
            letter, depth = characters[start + depth], depth + 1
            table[depth, 0] = least = depth
            for at in range(1, len(word) + 1):
                edits = min(table[depth - 1, at], table[depth, at - 1]) + 1
                edits = min(edits, table[depth - 1, at - 1] + (letter != word[at - 1]))
                if (
                    min(depth, at) > 1
                    and letter == word[at - 2]
                    and characters[start + depth - 2] == word[at - 1]
                ):
                    edits = min(edits, table[depth - 2, at - 2] + 1)
                table[depth, at], least = edits, min(least, edits)
            best[depth] = min(best[depth - 1], table[depth, -1])
            is_hopeless = least > limit
        previous, known = start, depth
        distance = best[depth] if as_prefix else table[depth, -1] if depth == length else limit + 1
        if distance <= limit:
            found[size, 0], found[size, 1] = row, distance
            size += 1
        elif depth < length or is_hopeless:
            prefix, step = characters[start : start + depth], 1
            while row + step < end and not _order(
                characters, offsets[row + step], characters, start, start + depth
            ):
                step *= 4
            row = _bisect(characters, offsets, prefix, row + 1, min(row + step, end), np.int64(1)) - 1
        row += 1
    return found[:size, 0].copy(), found[:size, 1].copy()
