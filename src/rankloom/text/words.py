"""Text to words: which characters read the same, and where one word ends. Part of the stored format."""

import functools
import unicodedata

import opencc
import regex

# Unicode non-characters, which mark places in a batch and never come from a user.
ITEM_BREAK = "\ufdd1"
TEXT_BREAK = "\ufdd0"

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
TIES = "-'.&_/"  # One of these between two words stays in front of the second.
SIGNS = "+#"
FEWEST_DIGITS_IN_A_CODE = 5

_NUMBER = r"""
    (?<![0-9]/) [0-9]{1,2} / (?:[23458]|16|32|64) (?![0-9/])    # a fraction, as measures have them
  | (?<![0-9],) [0-9]{1,3} (?:,[0-9]{3})+ (?:\.[0-9]+)? (?![0-9])  # 1,000
  | (?<![0-9],) [0-9]+ , [0-9]{1,2} (?!,?[0-9])                 # 1,5 but not 38,40,42
  | [0-9]+ (?:\.[0-9]+)?
"""


def _word_pattern(letter: str, others: str = "") -> regex.Pattern[str]:
    """Letters and digits part where they meet, so that `250ml` is `250 ml`."""
    tie = rf"(?<={letter}|[0-9])"
    return regex.compile(
        rf"""(?:{tie}[{TIES}])? (?: {letter}+ | {_NUMBER} )
        | {tie} (?: \+\+ | [+\#](?!{letter}|[0-9]) )
        | [{ITEM_BREAK}{TEXT_BREAK}] {others}""",
        regex.V1 | regex.VERBOSE,
    )


_ASCII_WORD = _word_pattern("[a-z]")
_WORD = _word_pattern(
    rf"[[\p{{L}}\p{{N}}\p{{M}}]--[0-9{UNSPACED_SCRIPTS}]]",
    rf"| [{UNSPACED_SCRIPTS}]\p{{M}}* | \p{{Regional_Indicator}}{{2}} | \p{{Extended_Pictographic}}",
)
_LETTERS = regex.compile(rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+", regex.V1)
_POSSESSIVE = regex.compile(r"'(?=s\b)")
_INITIALS = regex.compile(r"\b[a-z](?:\.[a-z]\b)+")
_HAN = regex.compile(r"\p{Han}")
_OTHER_DIGIT = regex.compile(r"[\p{Nd}--[0-9]]", regex.V1)

# Before normalising, which would make 1½ into 11/2 and a trade mark into letters.
_PREPARED = str.maketrans(
    dict.fromkeys("\0™®©", " ")
    | dict.fromkeys("’‘ʼʻ´`", "'")
    | {each: f" {each} " for each in "¼½¾⅓⅔⅕⅖⅗⅘⅛⅜⅝⅞"}
    | dict.fromkeys([*"\u00ad\u0640\u200c\u200d\u2060\ufeff", *map(chr, range(0xFE00, 0xFE10))])  # invisible
)
_READ_AS = str.maketrans(
    {"⁄": "/", "‐": "-", "×": "x", "ک": "ك", "ی": "ي", "ى": "ي", "٫": "."}
    | {chr(code): chr(code - 0x60) for code in range(ord("ァ"), ord("ヶ") + 1)}  # katakana as hiragana
)
# Accents, Hebrew and Arabic points, and invisible characters. The marks of Indic scripts and kana are
# part of the letter, as is the breve of й.
_IGNORED = regex.compile(
    r"(?!(?<=и)\u0306)[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    r"\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\ufeff]"
)
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)


def normalise(text: str) -> str:
    """One way to write what reads the same: case, width, digits, kana, Chinese. Accents stay."""
    if text.isascii():
        return text.lower()
    text = text.encode("utf-8", "replace").decode().translate(_PREPARED)
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).translate(_READ_AS)
    return _simplified(_OTHER_DIGIT.sub(lambda match: str(unicodedata.digit(match[0], 0)), text))


def fold(text: str) -> str:
    """The form in which two categories are equal: `Ｃafé` is `cafe`, and 學習 is 学习."""
    if text.isascii():
        return text.lower()
    text = text.encode("utf-8", "replace").decode().replace("\0", " ").replace("™", " ")
    return _simplified(without_accents(unicodedata.normalize("NFKD", text).casefold()))


def without_accents(text: str) -> str:
    if text.isascii():
        return text
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", text)).translate(_PLAIN_LETTERS)
    return unicodedata.normalize("NFC", bare)


def written_words(text: str) -> list[str]:
    """Normalised, with their accents, and each with any of `TIES` that joins it to the one before."""
    if (text := normalise(text)).isascii() and text.replace(" ", "").isalpha():  # as most queries are
        return text.split()
    if "'" in text:
        text = _POSSESSIVE.sub("", text)
    if "." in text:
        text = _INITIALS.sub(lambda match: match[0].replace(".", ""), text)
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def spelling_of(word: str) -> str:
    """One of `written_words` as it is looked up and compared, letter by letter."""
    word = word.lstrip(TIES)
    if "," in word:
        return word.replace(",", "." if len(word) - word.rindex(",") <= 3 else "")
    return without_accents(word)


def split_words(text: str) -> list[str]:
    return list(map(spelling_of, written_words(text)))


def can_join(first: str, second: str) -> bool:
    """Whether two neighbouring spellings may be one word. Short numbers may not: `1-5` is not `15`."""
    joined = first + second
    return len(joined) >= FEWEST_DIGITS_IN_A_CODE if joined.isdigit() else is_spelt(joined)


def is_spelt(spelling: str) -> bool:
    """Whether it is made of letters, in a script that has spaces. Only such a word can be misspelt."""
    return spelling.isalpha() if spelling.isascii() else _LETTERS.fullmatch(spelling) is not None


def is_han(text: str) -> bool:
    return _HAN.search(text) is not None


def _simplified(text: str) -> str:
    return _simplifier().convert(text) if is_han(text) else text


@functools.cache
def _simplifier() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")
