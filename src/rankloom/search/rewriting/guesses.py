"""Guesses at what a typed word means: completions, respellings and splits."""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index.lexicon import Lexicon, Word
from rankloom.search.rewriting.forms import COMPLETED, ONE_EDIT, SAME_WORD, TWO_EDITS, Form
from rankloom.stores.protocol import Snapshot
from rankloom.text.ngrams import search_terms
from rankloom.text.tokens import UNSPACED, term_for
from rankloom.text.words import is_spelt

FEWEST_LETTERS = 4  # of a typed word that may be misspelt
_LETTERS_FOR = {1: 5, 2: 9}  # so many edits, in the longer of the two words
_MOST_COMPLETIONS, _MOST_RESPELLINGS = 24, 10
_FAR_COMMONER = 10  # times
_SPLITS_TRIED, _DOCUMENTS_CHECKED = 3, 10


def for_unknown(
    spelling: str, snapshot: Snapshot, lexicon: Lexicon, is_last: bool, prefix: bool
) -> list[Form]:
    """The likeliest first. A wilder kind of guess is made only where the tamer ones find nothing."""
    forms = completions(spelling, lexicon) if is_last else []
    if len(spelling) < FEWEST_LETTERS or not is_spelt(spelling):
        return forms
    forms += _respellings(spelling, lexicon.near(spelling, 1 + (len(spelling) >= _LETTERS_FOR[2] - 1)))
    if not forms or forms[0].cost > ONE_EDIT:
        forms = _split(spelling, snapshot, lexicon) or forms
    if not forms and (len(spelling) >= _LETTERS_FOR[1] or (is_last and prefix)):
        forms = _forms(lexicon.near(spelling, 1, as_prefix=True) if is_last else [], TWO_EDITS)
        forms += _forms(lexicon.near(spelling, 1, same_start=False), TWO_EDITS, shortest=_LETTERS_FOR[1])
    return forms[: _MOST_COMPLETIONS + _MOST_RESPELLINGS]


def among_learned(spelling: str, learned: Lexicon, is_last: bool) -> list[Form]:
    """Nothing for a word that is itself learned."""
    if not is_spelt(spelling) or learned.spelt([spelling]):
        return []
    near = learned.near(spelling, 1) if len(spelling) >= FEWEST_LETTERS else []
    return [*(completions(spelling, learned) if is_last else ()), *_respellings(spelling, near)][:1]


def completions(spelling: str, lexicon: Lexicon) -> list[Form]:
    return _forms(lexicon.starting(spelling), COMPLETED)[:_MOST_COMPLETIONS]


def far_commoner(spelling: str, documents: int, lexicon: Lexicon) -> list[Form]:
    """For a word that is in a few documents only, perhaps because they share the searcher's slip."""
    if len(spelling) < FEWEST_LETTERS or not is_spelt(spelling):
        return []
    near = lexicon.near(spelling, 1)
    own = max((word.occurrences for word in near if not word.edits), default=documents)
    return _respellings(spelling, [word for word in near if word.occurrences >= _FAR_COMMONER * own])


def _forms(words: Iterable[Word], cost: int, shortest: int = 1) -> list[Form]:
    """Without the entries for pinyin and for stems."""
    return [
        Form(word.spelling, word.tokens, cost)
        for word in words
        if not word.tokens[0] & UNSPACED and len(word.spelling) >= shortest and word.spelling[0] > " "
    ]


def _respellings(spelling: str, near: list[Word]) -> list[Form]:
    """A short word has too many neighbours to be respelt, except by a swap of its own letters."""
    return [
        form
        for word in near
        if word.edits and is_spelt(word.spelling)
        if max(len(spelling), len(word.spelling)) >= _LETTERS_FOR[word.edits]
        or (word.edits == 1 and sorted(spelling) == sorted(word.spelling))
        for form in _forms([word], ONE_EDIT + word.edits - 1)
    ][:_MOST_RESPELLINGS]


def _split(spelling: str, snapshot: Snapshot, lexicon: Lexicon) -> list[Form]:
    """Into two or three words that some document has all of, so that `mango` is not `man go`."""
    splits = list(_splits(spelling))
    pieces = {piece for split in splits for piece in split}
    spelt = lexicon.spelt(pieces | {piece.removesuffix("s") for piece in pieces})
    words = {
        piece: word
        for piece in pieces  # An s may link two words, as in Arbeitsjacke.
        for word in reversed(spelt.get(piece) or spelt.get(piece.removesuffix("s")) or [])
        if not word.tokens[0] & UNSPACED
    }
    usable = [[words[piece] for piece in split] for split in splits if words.keys() >= set(split)]
    usable.sort(key=lambda split: (len(split), -math.prod(word.occurrences for word in split)))
    for split in usable[:_SPLITS_TRIED]:
        tokens = tuple(token for word in split for token in word.tokens)
        if _share_a_document(tokens, snapshot):
            return [Form(" ".join(word.spelling for word in split), tokens, SAME_WORD)]
    return []


def _splits(spelling: str) -> Iterator[list[str]]:
    for parts, shortest in (2, 2), (3, 3):
        for cuts in combinations(range(shortest, len(spelling) - shortest + 1), parts - 1):
            if all(end - start >= shortest for start, end in pairwise(cuts)):
                yield [spelling[start:end] for start, end in pairwise([0, *cuts, len(spelling)])]


def _share_a_document(tokens: tuple[int, ...], snapshot: Snapshot) -> bool:
    terms = np.array(sorted(set(map(term_for, tokens))), np.uint64)
    docs, _ = snapshot.keyword(
        Ragged.from_lengths(terms, [len(terms)]), np.ones(len(terms)), _DOCUMENTS_CHECKED
    )
    records, rows = snapshot.records(docs.values)
    held = search_terms(Ragged.side_by_side([field.take(rows) for field in records.tokens.values()]))
    wanted = Ragged.from_lengths(np.tile(terms, len(rows)), [len(terms)] * len(rows))
    return bool((wanted.sums(held.find(wanted) >= 0) == len(terms)).any())
