import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankloom
from rankloom._arrays import Ragged
from rankloom.text import Analyzer, guess_language
from rankloom.text.ngrams import search_terms, title_grams, word_grams
from rankloom.text.tokens import term_for
from rankloom.text.words import split_words


def tokens(text, language="english"):
    return list(map(term_for, Analyzer(language).analyze([text]).tokens.values.tolist()))


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("CAFÉ", "cafe"),
        ("cafe\u0301", "café"),
        ("Ｓｏｎｙ ４Ｋ", "sony 4k"),
        ("Straße", "strasse"),
        ("Łódź Ærø", "lodz aero"),
        ("İstanbul", "istanbul"),
        ("running shoes", "run shoe"),
        ("men’s", "mens"),
        ("Acme™", "acme"),
        ("學習", "学习"),
        ("ｶﾞﾗｽ", "ガラス"),
        ("ΟΔΌΣ", "οδος"),
        ("كِتَاب", "كتاب"),
    ],
)
def test_spellings_of_one_word_agree(typed, stored):
    assert tokens(typed) == tokens(stored) != []


@pytest.mark.parametrize(("one", "other"), [("かき", "かぎ"), ("कल", "काल"), ("мой", "мои"), ("007", "7")])
def test_different_words_stay_apart(one, other):
    assert tokens(one, "none") != tokens(other, "none")


@given(st.lists(st.text(st.characters(exclude_characters="\ufdd0\ufdd1"), max_size=30), max_size=6))
def test_a_batch_equals_its_texts_one_by_one(texts):
    batch = Analyzer("none").analyze(texts)
    for at, text in enumerate(texts):
        words = split_words(text)
        assert list(map(term_for, batch.tokens.row(at).tolist())) == tokens(text, "none")
        assert len(batch.tokens.row(at)) == len(words)
        assert "".join(map(chr, batch.spelling.row(at))) == " ".join(["", *words, ""])[:160]


@given(st.text("ab ", max_size=12), st.text("ab ", max_size=12))
def test_equal_character_grams_are_equal_substrings(first, second):
    tokens, spelling = Analyzer("none").analyze([first, second])
    texts = ["".join(map(chr, spelling.row(at))) for at in (0, 1)]
    substrings = [
        text[at : at + n] for text in texts for at in range(len(text)) for n in (2, 3) if at + n <= len(text)
    ]
    grams = (by_text := title_grams(tokens, spelling, False, 2, 3)).values.tolist()
    both = Ragged.side_by_side([word_grams(tokens), by_text])
    np.testing.assert_equal(title_grams(tokens, spelling, True, 2, 3), both)
    assert len(set(zip(substrings, grams, strict=True))) == len(set(substrings)) == len(set(grams))


@given(st.text("abZ \t", max_size=20))
def test_plain_words_are_split_as_they_are_beside_punctuation(text):
    assert split_words(text) == split_words(f"{text} !")


def test_pairs_are_terms_in_unspaced_scripts_beside_numbers_and_where_tied():
    analyzed = Analyzer().analyze(["red shoe", "红色鞋", "red shoe 42", "wi-fi plug"]).tokens
    assert search_terms(analyzed).lengths.tolist() == [2, 5, 4, 4]
    assert word_grams(analyzed).lengths.tolist() == [3, 5, 5, 5]


def test_language_follows_the_catalogue():
    assert guess_language(["Schuhe für Damen und Herren mit der Sohle aus Gummi"] * 3) == "german"
    assert guess_language(["Shoes for men and women", "Les Misérables"]) == "english"
    assert guess_language(["红色跑步鞋"]) == "english"
    assert tokens("Häuser", "german") == tokens("Haus", "german")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("跑步", "zh"),
        ("跑步鞋红色", "zh"),
        ("學習", "simplified"),
        ("电脑", "traditional"),
        ("ランニング", "ja"),
        ("シューズ赤い", "ja"),
        ("운동화", "ko"),
        ("운동화빨간", "ko"),
        ("รองเท้า", "th"),
    ],
)
def test_text_without_spaces_is_found(tmp_path, query, expected):
    titles = {
        "zh": "红色跑步鞋",
        "simplified": "机器学习入门",
        "traditional": "筆記型電腦",
        "ja": "赤いランニングシューズ",
        "ko": "빨간운동화를",
        "th": "รองเท้าวิ่งสีแดง",
        "other": "蓝色步行街地图",
    }
    engine = rankloom.fit(
        [{"id": name, "title": title} for name, title in titles.items()], None, tmp_path / "e"
    )
    assert engine.search(query)[0].id == expected
