"""Whole titles and codes as hashes, so that a query which is one of them can be recognised."""

from collections.abc import Iterable, Sequence

import numpy as np
import regex

from rankloom._arrays import Ragged
from rankloom.text.hashing import hash_text
from rankloom.text.words import FEWEST_DIGITS_IN_A_CODE, normalise, split_words

# A document's names, by kind. TITLE_AS_WRITTEN is not in the postings: it tells apart what TITLE finds.
ID, CODE, TITLE, TITLE_AS_WRITTEN, CUT_TITLE = "id", "code", "title", "title as written", "cut title"
INDEXED = ID, CODE, TITLE, CUT_TITLE

_LETTERS_BEFORE_A_CUT = 4
_SEPARATORS = regex.compile(r"[\s\-_./:]+")


def names_of(ids: Sequence[str], codes: Iterable[Sequence[str]], titles: Sequence[str]) -> dict[str, Ragged]:
    """`codes` has a column for each field of codes. An empty text is no name."""
    none, words = _hashed(CODE, [""] * len(ids)), list(map(split_words, titles))
    return {
        ID: _hashed(ID, map(_bare_code, ids)),
        CODE: Ragged.side_by_side([none, *(_hashed(CODE, map(_bare_code, column)) for column in codes)]),
        TITLE: _hashed(TITLE, map(_bare_title, words, titles)),
        CUT_TITLE: _hashed(CUT_TITLE, (_cut(each, _LETTERS_BEFORE_A_CUT + 1) for each in words)),
        TITLE_AS_WRITTEN: _hashed(TITLE_AS_WRITTEN, (" ".join(normalise(each).split()) for each in titles)),
    }


def indexed_names(text: str) -> list[int]:
    """What `names_of` would put in the postings, if `text` were an id, a code and a title."""
    code = _bare_code(text)
    names = (ID, code), (CODE, code), (TITLE, _bare_title(split_words(text), text))
    return [_hash(kind, name) for kind, name in names if name]


def cut_and_whole_title(words: Sequence[str]) -> list[int]:
    """The name of the titles that these words may be, but for the end of the last; and of those they are."""
    cut = _cut(words, _LETTERS_BEFORE_A_CUT)
    return [_hash(CUT_TITLE, cut), _hash(TITLE, "".join(words))] if cut else []


def _cut(words: Sequence[str], shortest_last: int) -> str:
    """Empty for a single word, which starts too many others."""
    if len(words) < 2 or len(words[-1]) < shortest_last:
        return ""
    return " ".join([*words[:-1], words[-1][:_LETTERS_BEFORE_A_CUT]])


def _bare_title(words: Sequence[str], title: str) -> str:
    return "".join(words) or title.strip()


def _bare_code(code: str) -> str:
    """`LM-4820` is `lm4820`. A short number keeps its separators, so that `5.1` is not the id 51."""
    bare = _SEPARATORS.sub("", code := normalise(code).strip())
    return code if bare.isdigit() and len(bare) < FEWEST_DIGITS_IN_A_CODE else bare


def _hashed(kind: str, names: Iterable[str]) -> Ragged:
    names = list(names)
    hashes = np.array([_hash(kind, name) for name in names if name], np.uint64)
    return Ragged.from_lengths(hashes, np.fromiter(map(bool, names), np.int64, len(names)))


def _hash(kind: str, name: str) -> int:
    return hash_text(f"{kind}\0{name}")
