"""How a Chinese character is typed in pinyin. pypinyin is slow to import, so only Chinese text does that."""

from collections import defaultdict
from functools import cache

from rankloom.text.words import is_han


def pinyin_of(character: str) -> set[str]:
    """Its usual reading, and those that it has in some word. The rest are archaic, as `wei` is for 有."""
    if not is_han(character):
        return set()
    from pypinyin import lazy_pinyin
    from pypinyin.contrib.tone_convert import to_normal

    usual, in_words = lazy_pinyin(character, errors="ignore"), _readings_in_words().get(character, ())
    readings = [each for each in (*usual, *map(to_normal, in_words)) if each.isascii()]
    return {*readings, *(each.replace("v", "u") for each in readings)}  # ü is typed either way.


@cache
def _readings_in_words() -> dict[str, set[str]]:
    from pypinyin.phrases_dict import phrases_dict

    readings = defaultdict(set)
    for word, syllables in phrases_dict.items():
        for character, each in zip(word, syllables, strict=False):
            readings[character].update(each)
    return readings
