import shutil
from pathlib import Path

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

import rankloom
from rankloom.cli.display import print_hits
from rankloom.search.hits import Hit, Hits
from rankloom.search.marking import MOST_CHARACTERS, Marker
from rankloom.search.rewriting.forms import Form, QueryWord
from rankloom.text import Analyzer
from rankloom.text.format1 import Format1Analyzer
from rankloom.text.tokens import term_for

FILLER = "lorem ipsum dolor sit amet "
TITLES = {
    "creme": "👩‍🍳ﬃ ½ Straße🍮Crème Brûlée",
    "markup": '<h3 class="3">Kid&#39;s mug</h3> set of 3 &amp; more',
    "keyboard": "Wireless Keyboard",
    "wifi": "Wi-Fi router, fi and wi",
    "ebook": "Ebook reader",
    "boots": "Stiefel for the Winter",
    "hotpot": "重慶火鍋，火車站",
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    docs = [
        {"id": name, "Label": title, "Tags": ["plain"], "Brand": "Acme", "price": 5, "notes": "nothing"}
        for name, title in TITLES.items()
    ]
    docs[2] |= {"Tags": ["Office", "USB keyboards"], "Brand": "Keyboard Co", "notes": None}
    config = {
        "columns": {"title": "Label"},
        "fields": {"tags": "list", "brand": "category", "notes": "text"},
        "text": {"language": "english"},
    }
    with rankloom.fit(docs, None, tmp_path_factory.mktemp("marks") / "engine", config=config) as engine:
        yield engine


def shown(pieces):
    assert all(each["text"] for each in pieces)
    return "".join(f"[{each['text']}]" if each["match"] else each["text"] for each in pieces)


def marker_of(query, analyzer):
    forms = [Form(analyzer.spellings[each], (analyzer.tokens[each],), 0) for each in analyzer.split(query)]
    return Marker([QueryWord(form.spelling, [form]) for form in forms], analyzer)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("creme", "👩‍🍳ﬃ ½ Straße🍮[Crème] Brûlée"),
        ("strasse brulee", "👩‍🍳ﬃ ½ [Straße]🍮Crème [Brûlée]"),
        ("3", "Kid's mug set of [3] & more"),
        ("kids", "[Kid's] mug set of 3 & more"),
        ("wirless keyb", "[Wireless] [Keyboard]"),
        ("wifi", "[Wi-Fi] router, fi and wi"),
        ("e-book", "[Ebook] reader"),
        ("winterstiefel", "[Stiefel] for the [Winter]"),
        ("火锅", "重慶[火鍋]，火車站"),
        ("huoguo", "重慶[火鍋]，火車站"),
    ],
)
def test_every_form_is_marked_in_the_catalogues_own_characters(engine, query, expected):
    assert shown(engine.search(query, highlight=["Label"])[0].highlights["Label"]) == expected


def test_any_searched_field_whatever_is_returned(engine):
    hit = engine.search("keyboard", fields=[], highlight=["title", "Tags", "brand", "notes"])[0]
    assert hit.fields == {}
    assert {name: shown(pieces) for name, pieces in hit.highlights.items()} == {
        "title": "Wireless [Keyboard]",
        "Tags": "Office, USB [keyboards]",
        "brand": "[Keyboard] Co",
        "notes": "",
    }
    assert engine.search("keyboard")[0].highlights is None


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["colour"], "no field `colour`.*Label, tags, brand, notes"),
        (["price"], "`price` is a number field.*Label, tags, brand, notes"),
        (["title"] * 21, "the limit is 20"),
    ],
)
def test_a_wrong_field_is_refused_even_without_hits(engine, names, message):
    with pytest.raises(rankloom.InputError, match=message):
        engine.search("qqqq", highlight=names)


@pytest.mark.parametrize("before", [0, 3, 40_000])
@pytest.mark.parametrize("after", [0, 20])
def test_a_long_text_is_cropped_around_its_best_match(before, after):
    text = f"red {FILLER * before}a red kettle {FILLER * after}end"
    crop = shown(marker_of("red kettle", Analyzer()).pieces(text))
    assert "a [red] [kettle] " in crop
    assert (crop.startswith("…"), crop.endswith("…")) == (before > 3, after > 0)
    words = regex.sub(r"[\[\]…]", "", crop)
    assert f" {words} " in f" {text} "
    assert min(len(text), MOST_CHARACTERS - 15) <= len(words) <= MOST_CHARACTERS


def test_crops_without_spaces_or_without_a_match():
    marker = marker_of("火锅", Analyzer())
    crop = shown(marker.pieces("火车" * 300 + "火锅" + "好吃" * 300))
    assert crop == "…车" + "火车" * 49 + "[火锅]" + "好吃" * 49 + "好…"
    assert shown(marker.pieces("x" * 1000)) == "x" * MOST_CHARACTERS + "…"
    assert shown(Marker([], Analyzer()).pieces(FILLER * 20)) == FILLER * 7 + "lorem ipsum…"


WORDS = ["Crème", "Cre\u0300me", "ﬁne", "Straße", "İzmir", "ＲＥＤ", "red", "men's", "鍋", "ｶﾞ", "so\u00adfa"]
GAPS = [" ", "  ", ", ", "\n", "™", "…", "🍮", "👩‍🍳", "—", " ½ ", "\u3000"]


@pytest.mark.parametrize("analyzer", [Analyzer(), Format1Analyzer()], ids=["format 2", "format 1"])
@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(GAPS)), max_size=12), st.sampled_from(WORDS)
)
def test_marks_agree_with_analysing_each_word_alone(analyzer, parts, query):
    def terms(word):
        return [term_for(analyzer.tokens[each]) for each in analyzer.split(word)]

    expected = "".join((f"[{word}]" if terms(word) == terms(query) else word) + gap for word, gap in parts)
    assert shown(marker_of(query, analyzer).pieces("".join(map("".join, parts)))) == expected


def test_an_engine_of_format_1(tmp_path):
    saved = next((Path(__file__).parents[1] / "saved" / "v1").rglob("engine.db")).parent
    with rankloom.Engine.open(shutil.copytree(saved, tmp_path / "engine")) as engine:
        engine.add([{"id": "new", "title": "Zebra Crème"}])
        hits = engine.search("creme", highlight=["title"], stage="keyword")
        assert shown(hits[0].highlights["title"]) == "Zebra [Crème]"
        with pytest.raises(rankloom.InputError, match="rankloom refit"):
            engine.suggest("zeb")


def test_plain_output_shows_the_whole_page(engine, capsys):
    pieces = [{"text": "red", "match": True}, {"text": " \x1bhat", "match": False}]
    facets = {
        "brand": {"values": [{"value": "Acme", "count": 1200}], "more": True},
        "price": {"min": 2.5, "max": 9},
    }
    hits = Hits((Hit("a", 1.0, {}, highlights={"title": pieces}),), "s", total=1200, facets=facets)
    print_hits(hits, engine._store.latest().models)
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[1:] == ["title: [red] hat", "1,200 in all", "brand: Acme (1,200), …", "price: 2.5 to 9"]
