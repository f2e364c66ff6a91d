"""The analysis of format 1. An engine that was fitted with it keeps it until a refit."""

import regex

from rankloom.text.analyzer import IS_UNSPACED, Analyzer
from rankloom.text.hashing import hash_text
from rankloom.text.tokens import BOUNDARY
from rankloom.text.words import ITEM_BREAK, TEXT_BREAK, UNSPACED_SCRIPTS, fold

_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]"
_WORD = regex.compile(rf"{_LETTER}+|[{UNSPACED_SCRIPTS}]\p{{M}}*|[{ITEM_BREAK}{TEXT_BREAK}]", regex.V1)
_POSSESSIVE = regex.compile(r"['’](?=s\b)")


class Format1Analyzer(Analyzer):
    is_format_1 = True

    def split(self, text: str) -> list[str]:
        return _WORD.findall(_POSSESSIVE.sub("", fold(text)))

    def _token(self, word: str) -> int:
        if word == ITEM_BREAK:
            return BOUNDARY
        return hash_text(word) | 1 if IS_UNSPACED.match(word) else hash_text(self.stem(word))
