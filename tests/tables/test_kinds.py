"""Each kind of column that shops export: what it is taken for, and what searches and filters then find."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient

import rankloom
from rankloom import InputError, Where
from rankloom.records import texts_of
from rankloom.server.app import create_app
from rankloom.server.options import Options
from rankloom.settings import Settings
from rankloom.tables import read_table
from rankloom.tables.markup import plain_texts
from rankloom.tables.schema import Field, Schema, infer_schema, kept_kinds
from rankloom.training.dataset import load_dataset
from rankloom.training.refit import refit_engine

BIG = 2**60
COLUMNS = {
    "id": ["a", "b", "c"],
    "title": ["Salt &amp; pepper", "Cr&egrave;me pot", "Black kettle"],
    "body": ['<p style="color: black"><strong>Soft</strong></p><p>wool</p>', "A strong pot.", None],
    "sizes": [[7.5, 8.5, 9.5], [6.5, 7.5, 10.5], None],
    "widths": [[41, 42, 43], [36, 44], None],
    "isbn13": [9780306406157, 9780306406164, 9780306406171],
    "serial": [BIG, BIG + 1, BIG + 2],
    "colours": ["Green, Blue", "Navy Blue, Red", "Red"],
    "author": ["Smith, John", "Doe, Jane", "John, Elton"],
    "tags": ["new|sale", "old", "new"],
    "categories": ["Clothing > Hoodies, Sale", "Clothing", r"Home > Pots\, pans, Sale > Clothing"],
    "department": ["Default Category/Men/Tops,Default Category/Eco", "Default Category/Women/Tops", None],
    "offers": [[{"seller": "northco", "weight": 2}], [{"seller": "southco", "photo": "/s/2.jpg"}], None],
    "images": ["https://x.example/1.jpg, https://x.example/2.jpg", "/k/1/item1_main.jpg", None],
    "in_stock": ["Yes", "no", None],
}
DOCS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
MATCHES = {
    "(term sizes:8.5)": "a",
    "(term sizes:7.50)": "ab",
    "(range widths :gte 40 :lte 42)": "a",
    "(range widths :gt 36 :lt 41)": "",
    "(not (range sizes :gt 10))": "ac",
    "(term isbn13:9780306406164)": "b",
    "(range isbn13 :gt 9780306406157)": "bc",
    f"(term serial:{BIG + 1})": "b",
    "(term colours:blue)": "a",
    '(term colours:"Navy Blue, Red")': "b",
    "(term author:john)": "ac",
    "(term categories:clothing)": "ab",
    '(term categories:"clothing>hoodies")': "a",
    "(term categories:sale)": "ac",
    '(term categories:"Home > Pots, pans")': "c",
    '(term department:"Default Category/Men")': "a",
    '(term department:"Default Category > Eco")': "a",
    '(term department:"Default Category")': "ab",
    "(term in_stock:true)": "a",
    "(term in_stock:No)": "b",
    "(range in_stock :gte 0)": "ab",
}
FOUND = {
    "9780306406164": "b", "strong": "b", "black": "c", "soft": "a", "wool": "a", "amp": "",
    "crème": "b", "seller": "", "weight": "", "southco": "b", "jpg": "", "yes": "", "true": "",
    "hoodies": "a",
}  # fmt: skip


def as_csv(path):
    cells = {
        name: [json.dumps(v) if isinstance(v, list) else v for v in each] for name, each in COLUMNS.items()
    }
    pl.DataFrame(cells).write_csv(path)
    return path


@pytest.fixture(scope="module", params=["dicts", "csv", "refitted"])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    rankloom.fit(DOCS if request.param == "dicts" else as_csv(folder / "t.csv"), None, folder / "e").close()
    if request.param == "refitted":
        refit_engine(folder / "e", None)
    with rankloom.Engine.open(folder / "e") as opened:
        yield opened


def field_of(name, values, **kinds):
    table = read_table({"id": range(len(values)), "title": ["a hat"] * len(values), name: values})
    return infer_schema(table, kinds).by_name[name]


def test_filters(engine):
    assert {where: "".join(engine.match(where)) for where in MATCHES} == MATCHES


def test_searches(engine):
    assert {text: "".join(hit.id for hit in engine.search(text)) for text in FOUND} == FOUND


def test_stored_fields_are_as_given(engine):
    stored = engine.get("a")
    for name in "title", "body", "sizes", "widths", "categories", "images", "in_stock":
        assert stored[name] == DOCS[0][name]
    assert int(engine.get("b")["serial"]) == BIG + 1
    assert stored["offers"] in (DOCS[0]["offers"], json.dumps(DOCS[0]["offers"]))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("x", [[7.5, 8.5], [9.5], [6.5, 7, 8]], "list"),
        ("x", [list(range(36, 46))] * 2, "list"),
        ("x", ["41|42", *["40"] * 20], "list"),
        ("x", ["41, 42, 43", "36, 44"], "list"),
        ("x", [[0.12, 0.5], [0.3, 0.9]], "vector"),
        ("x", [[2.5, -1.5], [3.0, 4.0]], "vector"),
        ("embedding", [[2.5, 1.5], [3.0, 4.0]], "vector"),
        ("sku", ["007", "8"], "code"),
        ("variant_barcode", [40063813, 40063814], "code"),
        ("model_number", [100, 200], "code"),
        ("商品编码", [100, 200], "code"),
        ("x", ["LM-4820", "T4821"], "code"),
        ("x", [4006381333931, 4006381333948], "code"),
        ("x", [2**70, 2**70 + 1], "code"),
        ("x", [BIG, BIG, BIG + 1], "category"),
        ("brand_id", [1, 1, 2, 2], "category"),
        ("created_ms", [1700000000000, 1700000000001], "number"),
        ("x", [True, False], "boolean"),
        ("x", ["WAHR", "FALSCH"], "boolean"),
        ("x", ["是", "否"], "boolean"),
        ("in_stock?", [1, 0], "boolean"),
        ("stock", [1, 0], "number"),
        ("gender", ["F", "F"], "category"),
        ("x", ["red, blue", "blue, green", "green"], "list"),
        ("x", ["red; blue", "blue; green", "green"], "list"),
        ("颜色", ["红色、蓝色", "绿色"], "list"),
        ("x", ["Smith, John", "Doe, Jane"], "text"),
        ("x", ["Leeds, UK", "Leeds, UK", "York, UK"], "category"),
        ("x", ["Warm, soft and made to last.", "Soft, warm and made by hand."], "text"),
        ("x", ["This is a simple product."] * 4, "text"),
        ("description", ["Soft wool"] * 4, "text"),
        ("x", ["纯棉面料，舒适透气。"] * 4, "text"),
        ("x", ["A > B", "A > C"], "path"),
        ("x", ["Home &gt; Pots", "Home"], "path"),
        ("x", ["S/M", "L/XL"], "category"),
        ("x", ["<b>soft</b> wool", "<i>warm</i> felt"], "text"),
        ("x", ["/m/b/one.jpg,/m/b/two.jpg", "no_selection", "three.PNG"], "stored"),
        ("x", [["https://x.example/1", "https://x.example/2"]], "stored"),
        ("x", ["https://x.example/1|https://x.example/2"], "stored"),
    ],
)
def test_what_a_column_is_taken_for(name, values, kind):
    assert field_of(name, values).kind == kind


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("x", ["Oak, Ash", "Elm, Fir"], 'set x = "list"'),
        ("x", [[7.5, 8.5], [6.5, 7.5]], 'set x = "vector"'),
        ("x", [BIG, BIG + 1], 'set x = "number"'),
        ("x", ["Food, Beverages & Tobacco > Tea", "Toys > Kites"], "is read as one path"),
        ("x", ["Toys > Kites, Sale > Winter"], "is read as several paths"),
    ],
)
def test_a_guess_that_could_go_either_way_is_pointed_out(capsys, name, values, said):
    field_of(name, values)
    assert said in capsys.readouterr().err


def test_settings_override_a_guess():
    assert field_of("x", ["Oak, Ash", "Elm, Fir"], x="list").separator == ","
    assert field_of("x", ["a/b", "a/c"], x="path").levels == "/"
    assert [field_of("x", [1, 0], x=kind).kind for kind in ("code", "boolean")] == ["code", "boolean"]


@pytest.mark.parametrize(
    ("cell", "seen"),
    [
        ("<li>one</li><li>two<br>three", "one two three"),
        ('<a title="a > b" href=x>link</a><!-- note -->', "link"),
        ("<style>p {color: red}</style><script>let a</script>wool", "wool"),
        ("&lt;p&gt;Salt &amp;amp; pepper&lt;/p&gt;", "Salt & pepper"),
        ("Men&#39;s &#x4E2D;", "Men's 中"),
        (r"<p>one</p>\ntwo", "one two"),
        ('<p>cut <img src="x', "cut"),
        pytest.param(f"<b>a&#{'9' * 5000};b</b>", "a b", id="no character"),
        ("<![if x]><b>word</b><![bad>", "word"),
        ("vector<int>, p<0.05, a<b and c>d, R&D, cut&copy", None),
        (r"C:\new", None),
    ],
)
def test_what_a_reader_sees_of_markup(cell, seen):
    assert plain_texts(pl.Series([cell, None])).to_list() == [seen or cell, None]


def test_placeholder_text_does_not_choose_the_language():
    def language(description):
        docs = [{"id": at, "title": f"Hoodie with logo {at}", "description": description} for at in range(3)]
        return load_dataset(docs, None, Settings()).models.settings.text.language

    assert language("Pellentesque habitant morbi senectus et netus et malesuada. Vitae est.") == "english"
    assert language("Lorem ipsum dolor sit amet, ut labore et dolore, id est laborum et est.") == "english"
    assert language("Une veste pour les enfants et les adultes, avec des poches.") == "french"


def test_added_documents_are_split_as_the_catalogue_was(tmp_path, capsys):
    folder = tmp_path / "e"
    rankloom.fit(DOCS, None, folder).close()
    refit_engine(folder, None)
    added = [
        {"id": "d", "title": "<b>hat</b>", "tags": "x|y", "colours": "Teal, Pink", "in_stock": True},
        {"id": "e", "title": "cap", "tags": ["y", "z|w"], "colours": ["Pink"], "widths": "50|51"},
    ]
    with TestClient(create_app(folder, Options()), base_url="http://127.0.0.1") as client:
        assert client.post("/documents", json=added).status_code == 200
    with rankloom.Engine.open(folder) as engine:
        engine.add({"id": "f", "title": "cap", "in_stock": "backorder"})
        assert "neither true nor false" in capsys.readouterr().err
        for _ in range(2):
            assert engine.match("(and (term tags:y) (term colours:pink))") == ["d", "e"]
            assert engine.match("(or (term tags:z) (term title:b))") == []
            assert engine.match("(range widths :gt 50)") == ["e"]
            assert engine.match("(term in_stock:1)") == ["a", "d"]
            assert engine.match("(term in_stock:backorder)") == ["f"]
            refit_engine(folder, None)
        assert engine.get("d")["tags"] == ["x", "y"]
        with pytest.raises(InputError, match="`tags` is a list field"):
            engine.match(Where.range("tags", gt=1))


def test_a_format_1_field_is_read_as_it_was_until_a_refit():
    kinds = {
        "title": "text",
        "isbn13": "number",
        "sizes": "vector",
        "in_stock": "category",
        "tags": "category",
    }
    fields = [Field(name=name, kind=kind, columns=(name,)) for name, kind in kinds.items()]
    schema, table = Schema(fields=fields, title="title"), read_table(DOCS)
    assert texts_of(table, schema, "title", " ") == COLUMNS["title"]
    assert kept_kinds(schema, table) == {"title": "text", "tags": "category"}


def test_a_format_1_engine_takes_markup_as_words(tmp_path):
    saved = Path(__file__).parents[1] / "saved" / "v1" / "engine"
    with rankloom.Engine.open(shutil.copytree(saved, tmp_path / "e")) as engine:
        engine.add({"id": "new", "title": "<strong>hat</strong>"})
        assert engine.match("(term title:strong)") == ["new"]


def test_a_wide_export_gets_a_short_table_that_names_every_column(capsys):
    columns = {f"c{at}x": [[None, 1.5, "red"][at % 3]] * 2 for at in range(68)}
    load_dataset({"id": [1, 2], "title": ["hat", "cap"]} | columns, None, Settings())
    printed = capsys.readouterr().err
    assert len(printed.splitlines()) < 32 and "53 more columns are left out" in printed
    assert all(name in printed for name in columns)
