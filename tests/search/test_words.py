"""Words as people write them, on catalogues with no labels."""

import pytest

import rankloom


@pytest.fixture
def engines(tmp_path):
    """The same documents in both orders, so that no tie passes for a first place."""
    opened = []

    def engines(docs, **text):
        docs = [{"title": each} if isinstance(each, str) else each for each in docs]
        docs = [{"id": f"doc {number}"} | each for number, each in enumerate(docs)]
        for rows in docs, docs[::-1]:
            opened.append(rankloom.fit(rows, None, tmp_path / str(len(opened)), config={"text": text}))
        return opened[-2:]

    yield engines
    for engine in opened:
        engine.close()


def titles(engine, text, **options):
    return [hit.fields["title"] for hit in engine.search(text, **options)]


# No query below is a whole title, or the guarantee for titles would pass these alone.
FIRST = {
    "signs": (
        ["Learning C now", "Learning C++ now", "Learning C# now"],
        {"c": 0, "c++": 1, "learning C#": 2},
    ),
    "emoji": (["Sticker 🍕", "Sticker 🌵", "Sticker ❤️", "Sticker 🇫🇷"], {"🍕": 0, "🌵": 1, "❤": 2, "🇫🇷": 3}),
    "decimals": (
        ["Speaker 5.1 set", "Speaker 1.5 set", "Speaker 15 set"],
        {"5.1": 0, "speaker 1,5": 1, "15": 2},
    ),
    "fractions": (
        ["Adapter 3/4 in", "Adapter 4/3 in", "Pipe 1½ in", "Pipe 1/2 in", "Pipe 2 in", "Rod 11/16 in"],
        {"3/4": 0, "adapter 4/3": 1, "¾": 0, "1 1/2": 2, "1-1/2": 2, "1/2": 3, "2 in": 4, "11/16": 5},
    ),
    "thousands": (["Puzzle 1,000 pieces", "Puzzle 1 piece", "Sizes 38,40,42"], {"1000": 0, "40": 2}),
    "joined and split": (
        [
            "Wi-Fi router",
            "Vue.js guide",
            "Ebook reader",
            "O'Brien memoir",
            "U.S.A. map",
            "Book stand",
            "AT&T sim",
        ],
        {"wifi": 0, "wi fi": 0, "vuejs": 1, "e-book": 2, "obrien": 3, "oʼbrien": 3, "usa": 4, "att": 6},
    ),
    "codes": (
        ["Lamp LM-4820", "Lamp T4821", "Sony WH-1000XM5", "Sony WH-1000XM4", "Lamp LM-4821", "Part 12-345"],
        {"lm4820": 0, "t-4821": 1, "xm5": 2, "wh1000xm4": 3, "lm 4821": 4, "12345": 5},
    ),
    "near codes": (["Drill QRT-518", "Drill QRT-618", "Drill QRT-519"], {"QRT-518": 0, "qrt618": 1}),
    "units": (["Oil 250 ml", "Oil 100ml", "Oil 100 g, 250 pack"], {"250ml": 0, "100 ml": 1, "100g": 2}),
    "compounds": (
        ["Lederjacke braun", "Stiefel für den Winter", "Jacke blau", "Leder Gürtel", "Winter Mütze"],
        {"leder jacke": 0, "winterstiefel": 1},
    ),
    "the typed form": (
        ["Shipping box", "Ship model", "Glasses case", "Glass vase"],
        {"shipping": 0, "ship": 1, "glasses": 2, "glass": 3},
    ),
    "order": (["Milk chocolate bar", "Chocolate milk drink"], {"milk chocolate": 0, "chocolate milk": 1}),
    "accents": (["Bär Poster", "Bar Poster"], {"bär": 0, "bar": 1, "poster BÄR": 0}),
    "letters": (
        ["リンゴ ジュース", "کتاب فارسی", "Size ۱۲", "Size 21", "學習 指南"],
        {"りんご": 0, "كتاب": 1, "فارسي": 1, "12": 2, "学习": 4},
    ),
    "Chinese": (
        ["手机支架", "手表带", "洗衣机罩", "iPhone15手机壳"],
        {"手表": 1, "iphone 15": 3, "洗衣机": 2},
    ),
    "pinyin": (
        ["火锅底料", "重庆小面", "活页本", "洗衣机罩", "绿茶饮料", "锅铲"],
        {"huoguo": 0, "chongqing": 1, "huo guo": 0, "xiyiji": 3, "lvcha": 4, "重庆xiaomian": 1, "chongq": 1},
    ),
    "pinyin has no archaic readings": (
        ["五味子", *(f"食物有事{each}" for each in range(5)), "银行", "行李"],
        {"wuweizi": 0, "yinhang": 6, "xingli": 7},
    ),
    "typos": (
        ["Wireless keyboard", "Installation guide", "Leather sofa", "Москва карта"],
        {"keybaord": 0, "wirless": 0, "jeyboard": 0, "instalatoin": 1, "sfoa": 2, "масква": 3},
    ),
    "prefixes": (["Wireless keyboard", "Installation guide"], {"keyb": 0, "installa": 1, "keybao": 0}),
    "a rare brand": (["Nikke shoes", *(f"Nikko shoes {each}" for each in range(40))], {"nikke": 0}),
    "fewer edits": (["Microphone stand", "Macrophones stand"], {"mikrophone stand": 0}),
}


@pytest.mark.parametrize(("docs", "firsts"), FIRST.values(), ids=FIRST)
def test_each_query_puts_its_own_document_first(engines, docs, firsts):
    for engine in engines(docs):
        assert {text: titles(engine, text)[:1] for text in firsts} == {
            text: [docs[at]] for text, at in firsts.items()
        }


@pytest.mark.parametrize(
    ("language", "title", "texts"),
    [
        ("portuguese", "Decoração azul", ["decorações", "decoracao"]),
        ("french", "Nappes brodées", ["brodé", "brodees", "brode"]),
        ("turkish", "Bebek çorapları", ["çorap", "coraplari"]),
    ],
)
def test_stems_work_with_and_without_accents(engines, language, title, texts):
    engine, _ = engines([title, "Zzz"], language=language)
    for text in texts:  # Another word follows, so that nothing is completed.
        hits = engine.search(f"{text} qqq")
        assert [hit.fields["title"] for hit in hits] == [title] and hits.corrected is None


def test_either_spelling_finds_both(engines):
    engine, _ = engines(["Bär Poster", "Bar Poster", "WiFi plug", "Wi-Fi plug", "Vitamin E", "Wi"])
    assert len(titles(engine, "bär")) == len(titles(engine, "bar")) == 2
    assert titles(engine, "wifi") == ["WiFi plug", "Wi-Fi plug"]
    assert titles(engine, "wi-fi")[:2] == ["Wi-Fi plug", "WiFi plug"]


@pytest.mark.parametrize("text", ["2031", "cat", "lamb", "mango", "15", "活过", "ke", "xqzvbnm", "", "?!"])
def test_forgiveness_does_not_bring_the_opposite_faults(engines, text):
    engine, _ = engines(
        ["Calendar 2032", "Toy car", "Desk lamp", "Iron man", "Go kart", "Ages 1-5", "火锅", "Nike"]
    )
    assert titles(engine, text) == []


def test_with_prefix_a_known_last_word_is_completed_too_and_still_comes_first(engines):
    for engine in engines(["Car mat", "Card, carpet and cargo", "Cardboard box", "Mat"]):
        assert titles(engine, "car") == ["Car mat"]
        assert (
            titles(engine, "car", prefix=True)[0] == "Car mat"
            and len(titles(engine, "car", prefix=True)) == 3
        )
        assert set(titles(engine, "car box", prefix=True)) == {"Car mat", "Cardboard box"}


def test_a_known_last_word_is_completed_where_that_makes_a_title(engines):
    engine, _ = engines(["True Romance", "Roman Holiday", "True Grit", "Red lamp", "Red lampshade"])
    assert titles(engine, "true roman")[0] == "True Romance" and titles(engine, "roman") == ["Roman Holiday"]
    assert engine.search("red lamp", matching="close").total == 1


def test_a_rare_word_or_a_syllable_of_pinyin_may_be_the_start_of_another_word(engines):
    engine, _ = engines(
        ["Black Snake Moan", "Moana", "The Piano", "片", *(f"Film {at}" for at in range(2000))]
    )
    assert set(titles(engine, "moan")) == {"Black Snake Moan", "Moana"}
    assert set(titles(engine, "pian")) == {"The Piano", "片"}


def test_every_field_is_forgiven_and_the_correction_fits_the_other_words(engines):
    docs = [
        {"title": "Harry Potter", "about": "A young wizard goes to school", "tags": ["fantasy"]},
        *(
            {"title": f"Power tool {at}", "about": "It drills holes in walls", "tags": ["diy"]}
            for at in range(3)
        ),
    ]
    engine, _ = engines(docs)
    assert titles(engine, "wizzard") == titles(engine, "fantsy") == ["Harry Potter"]
    hits = engine.search("Harry poter", explain=True)
    assert hits.corrected == hits.to_dict()["corrected"] == "harry potter"
    assert hits[0].explanation["matched"] == {"title": ["harry", "potter"]}
    assert "`poter` is read as power (one edit), potter (one edit)" in hits.plan[0]
    assert engine.search("wizards").corrected is None


def test_a_word_is_forgiven_once_it_is_added_and_until_it_is_deleted(engines):
    engine, _ = engines(["Desk lamp", "Run club"])
    engine.add([{"id": "new", "title": "Running trampoline"}])
    assert titles(engine, "trampolin") == titles(engine, "trmapoline") == ["Running trampoline"]
    engine.delete(["new"])
    assert titles(engine, "trmapoline") == titles(engine, "runni") == []


def test_a_field_can_be_made_to_outweigh_the_title(engines):
    docs = [
        {"title": "Oak table", "about": "Made of pine wood"},
        {"title": "Pine table", "about": "Made of oak wood"},
    ]
    assert [titles(each, "oak")[0] for each in engines(docs)] == ["Oak table"] * 2
    assert [titles(each, "oak")[0] for each in engines(docs, weights={"About": 5})] == ["Pine table"] * 2
    with pytest.raises(rankloom.InputError, match="names `abuot`, but the searched fields are: title, about"):
        engines(docs, weights={"abuot": 5})


def test_an_explanation_without_labels_adds_up_to_the_score(engines):
    for hit in engines(["Red sofa bed", "Red sofas", "Sofa"])[0].search("red sofa cheap", explain=True):
        assert sum(each["adds"] for each in hit.explanation["drivers"]) == pytest.approx(hit.score)


def test_pinyin_is_shown_as_the_characters_that_it_found(tmp_path):
    titles = ["重庆火锅底料", "绿茶", "Acme 洗衣机"]
    with rankloom.fit([{"id": title, "title": title} for title in titles], None, tmp_path / "e") as engine:
        corrected = [engine.search(text).corrected for text in ("huoguo", "chongqing 火锅", "acme xiyiji")]
        assert corrected == ["火锅", "重庆火锅", "acme 洗衣机"]
        assert "`huoguo` is read as huoguo (pinyin)" in engine.search("huoguo", explain=True).plan[0]
