import datetime
import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from rankloom import InputError
from rankloom.tables import read_table
from rankloom.tables.documents import document_ids, stored_fields
from rankloom.tables.schema import infer_schema

CLEAN = 'id,title,price\n007,"Shoe, red",1234.5\n1e5,27" tv,2\n'
ROWS = [("007", "Shoe, red", 1234.5), ("1e5", '27" tv', 2.0)]
FIVE = "id;title;price\n" + "".join(f"{at};item {at};1,5\n" for at in range(5))
RECORDS = [dict(zip(["id", "title", "price"], row, strict=True)) for row in ROWS]


def content(table):
    return list(zip(table.text("id"), table.text("title"), table.numbers("price"), strict=True))


def written(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n   \n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("id,title,price", " ID , Title,PRICE"),
        CLEAN.replace("1234.5", '"$1,234.50"'),
        CLEAN.replace("1234.5", "１２３４．５"),
        CLEAN.replace("\n1e5", "\nid,title,price\n1e5"),
        "Products, exported on Monday\n\n" + CLEAN,
        CLEAN.replace("\n1e5", "\n\ufeffid,title,price\n1e5"),
        CLEAN.replace("007", '="007"').replace("1e5", '="1e5"'),
        CLEAN.replace("1234.5", '"1.234,50 EUR"').replace(",2\n", ',"2,- €"\n'),
        CLEAN.replace("1234.5", "CHF 1'234.50"),
        '"Our best, so far\n' + CLEAN,
        'sep=;\nid;title;price\n007;Shoe, red;1.234,5\n1e5;27" tv;2\n',
        'id\ttitle\tprice\n007\tShoe, red\t1 234,5\n1e5\t27" tv\t2\n',
    ],
)
def test_a_csv_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert content(read_table(written(tmp_path, text), ["id"])) == ROWS


def test_every_format_gives_the_same_table(tmp_path):
    pl.DataFrame(RECORDS).write_parquet(tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    for row in [["Catalogue"], [], ["id", "title", "price"], *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    sources = [
        RECORDS,
        pl.DataFrame(RECORDS),
        pd.DataFrame(RECORDS),
        tmp_path / "t.parquet",
        tmp_path / "t.xlsx",
        written(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz"),
        written(tmp_path, "\n\n".join(map(json.dumps, RECORDS)), "t.jsonl"),
        written(tmp_path, json.dumps(RECORDS, indent=1), "t.json"),
    ]
    for source in sources:
        assert content(read_table(source, ["id"])) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,title\n", "is empty"),
        ("sku,title\n1,a\n", r"no `id` column \(found: sku, title\)"),
        ('id,title\n1,"a\nb"\n2,b,c\n', "line 4: 3 cells under a header of 2"),
        ('id,title\n1,a\n2,"open\n3,c\n', "line 3: unexpected end of data"),
        ("id,title,Title\n1,a,b\n", "two columns named `title`"),
        ("id,title,price\n1,a,2\n2,b,3\nTotal,,5\n", "line 4: this looks like a totals row"),
        ("id,title,price\n1,a,2\n2,b,3\n,合计,5\n", "line 4: this looks like a totals row"),
        ("id,price\n1,2\n2,3\nTOTAL:,5\n", "line 4: this looks like a totals row"),
        ("id;title;price\n1;a;2,5\n2;b;3\nGesamtergebnis;;5,5\n", "line 4: this looks like a totals row"),
        ("id,title,price\n总计,,5\n1,a,2\n2,b,3\n", "line 2: this looks like a totals row"),
        ("id,title,price\n1,a,2\nShoes Total,,2\n2,b,3\n", "line 3: this looks like a totals row"),
        (FIVE + "Yhteensä;;7,5\n", "line 7: this looks like a totals row"),
        (FIVE + "制表人：张三;;\nPage 1;;\n", "line 7: this looks like a note"),
        ("商品列表,,\n编号,名称,价格\n1,a,2\n", r"no `id` column \(found: 编号, 名称, 价格\)"),
        ("id,title\n1,跑步\n".encode("gbk"), "--encoding"),
        ("id,title\n1,café\n".encode("latin-1"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_an_unusable_csv_is_refused_by_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(written(tmp_path, text), ["id"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"id": 1}\n\n{"id": \n', "line 3: not JSON"),
        ("t.jsonl", '{"id": 1}\n7\n', "line 2: expected an object"),
        ("t.jsonl", '{"id": ' + "[" * 100_000, "line 1: not JSON"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-12], "not a whole gzip file"),
        ("t.parquet", "id\n1\n", "damaged"),
        ("t.xlsx", "id\n1\n", "not a readable workbook"),
    ],
    ids=range(6),
)
def test_other_damaged_files_are_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_table(written(tmp_path, text, name), ["id"])


def test_numpy_numbers_in_a_list_are_numbers():
    assert read_table([{"v": [0, np.float64(0.5)]}, {"v": (np.int8(1), 2)}]).vectors("v").tolist() == [
        [0, 0.5],
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("encoding", "title"), [("gbk", "跑步"), ("latin-1", "café"), ("utf-16", "跑步"), ("utf-8", "é")]
)
def test_another_encoding_is_read_when_named(tmp_path, encoding, title):
    mark = "\ufeff" * (encoding == "utf-8")
    for name, text in ("t.csv", f"id,title\n1,{title}\n"), ("t.jsonl", f'{{"id": 1, "title": "{title}"}}'):
        path = written(tmp_path, (mark + text).encode(encoding), name)
        assert read_table(path, ["id"], encoding).text("title").to_list() == [title]


@pytest.mark.parametrize(
    "text",
    [
        "title,id,price\nShell,1,2\nEsso,2,3\nTotal,4,4\n",
        "id,title,price\nshell,Shell,2\ntotal,Total,3\nesso,Esso,\n",
        "id,title,price\na,Shell,1\nb,Esso,1\nc,,2\n",
        FIVE + "5;the lot;7,5\n",
        FIVE + "no 5;a hat;\n",
        FIVE + "5;;\n",
    ],
)
def test_a_record_that_is_somewhat_like_a_total_or_a_note_is_read(tmp_path, text):
    assert len(read_table(written(tmp_path, text), ["id"])) == text.count("\n") - 1


def test_a_header_cell_may_hold_a_line_break(tmp_path):
    table = read_table(written(tmp_path, 'Title\r\nid;"Price\n(EUR)";title\r\n1;2,5;a\r\n'), ["id"])
    assert (table.columns, table.numbers("price_(eur)"), table.lines) == (
        ["id", "price_(eur)", "title"],
        2.5,
        4,
    )


def test_a_comma_in_a_plain_list_of_queries_is_text(tmp_path):
    table = read_table(written(tmp_path, 'query\nshoes, red\n"hat, blue"\n'), ["query"])
    assert table.text("query").to_list() == ["shoes, red", "hat, blue"]


@pytest.mark.parametrize(
    ("row", "stock"),
    [
        ("1;12,5;1.234", 1234),
        ("1;12.5;1.234", 1.234),
        ('1,12.5,"1,234"', 1234),
        ("1\t12\t1.234", 1.234),
        ("1;12;1.234", None),
        ("1\t12,5\t1.234", None),
        ('1,"12,5",1.234', None),
    ],
)
def test_the_other_columns_tell_a_decimal_mark_from_a_thousands_separator(tmp_path, row, stock):
    table = read_table(written(tmp_path, row[1].join(["id", "price", f"stock\n{row}\n"])), ["id"])
    if stock:
        assert table.numbers("stock").tolist() == [stock]
    else:
        with pytest.raises(InputError, match=r"line 2: in `stock`, .* can mean"):
            table.numbers("stock")


def test_what_is_left_out_of_a_workbook_is_pointed_out(tmp_path, capsys):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for sheet, rows in {
        "Shoes": [["List"], ["id", None, "title"], [1, "red", "a"]],
        "Hats": [["id"], [2]],
    }.items():
        for row in rows:
            (book[sheet] if sheet in book else book.create_sheet(sheet)).append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["id"]).text("title").to_list() == ["a"]
    notices = capsys.readouterr().err
    assert "only the sheet 'Shoes' is read, not 'Hats'" in notices and "column 2 has no name" in notices


def test_numbers_that_a_workbook_holds_as_text_are_not_misread(tmp_path):
    book = openpyxl.Workbook()
    for row in ["id", "price", "stock"], [1, "12,5", "1.400"]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"row 2: in `stock`, '1\.400' can mean"):
        read_table(tmp_path / "t.xlsx", ["id"]).numbers("stock")


def test_ids_that_a_data_frame_wrote_as_decimals_are_pointed_out(tmp_path, capsys):
    assert document_ids(read_table(written(tmp_path, "id\n7.0\n8.0\n"), ["id"])) == ["7.0", "8.0"]
    assert "'7.0' keeps its .0" in capsys.readouterr().err


def test_ids_that_a_spreadsheet_rounded_are_named_as_such(tmp_path, capsys):
    text = "id;title\n4,00638E+12;a\n"
    assert document_ids(read_table(written(tmp_path, text), ["id"])) == ["4,00638E+12"]
    assert "rounded" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"line 3: duplicate id .* rounded"):
        document_ids(read_table(written(tmp_path, text + "4,00638E+12;b\n"), ["id"]))


def test_dates_in_words_that_we_cannot_read_are_pointed_out(capsys):
    infer_schema(read_table({"id": [1], "title": ["a"], "Datum": ["31. Januar 2024"]}), {})
    assert "`datum` is read as words. If '31. Januar 2024' is a date" in capsys.readouterr().err


def test_bare_numbers_are_dates_only_under_a_name_that_says_so(capsys):
    days = ["45322", "45323"]
    table = read_table(
        {"id": [1, 2], "title": ["a", "b"], "created_at": days, "price": days, "date": [1999, 2000]}
    )
    assert infer_schema(table, {}).names("date") == ["created_at"]
    assert "`created_at` is read as dates" in capsys.readouterr().err


def test_a_column_with_many_words_among_its_numbers_is_not_text_in_silence(capsys):
    table = read_table({"id": range(7), "title": list("abcdefg"), "price": [1, "ask", 2, "ask", 3, 4, 5]})
    assert infer_schema(table, {}).names("number") == []
    assert "row 2: `price` is read as words, since 2 cells such as 'ask'" in capsys.readouterr().err


def test_an_id_reads_the_same_as_number_or_text():
    for values in [7, 8], [7.0, 8.0], ["7", " 8 "], [7, "8"]:
        assert read_table({"id": values}).text("id").to_list() == ["7", "8"]
    assert read_table({"id": [2**70]}).text("id").to_list() == [str(2**70)]


@pytest.mark.parametrize(
    "spelling",
    ["2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024", "January 31, 2024",
     "2024年1月31日", "2024-01-31T02:00:00+02:00", "2024-01-31 00:00", datetime.date(2024, 1, 31),
     "2024-01-31T00:00:00.000Z", "20240131", "45322", 45322.0, "31. 1. 2024", "2024. 01. 31.",
     "Wednesday, January 31, 2024", "Wed, 31 Jan 2024 00:00:00 GMT", "31.01.2024, 00:00", "2024/1/31 0:00",
     "2024/1/31 上午12:00:00", "20240131000000", "31-Jan-24"],
)  # fmt: skip
def test_date_spellings(spelling):
    expected = datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC).timestamp()
    assert read_table({"day": [spelling]}).dates("day").tolist() == [expected]


def test_what_can_be_read_two_ways_is_refused():
    with pytest.raises(InputError, match=r"row 1.*day first or month first"):
        read_table({"day": ["01/02/2024", "03/04/2024"]}).dates("day")
    with pytest.raises(InputError, match=r"row 2.*can mean 1234 or 1\.234"):
        read_table({"price": ["5", "1,234"]}).numbers("price")


def test_clicks_in_any_spelling():
    table = read_table({"clicked": ["TRUE", "yes", "1", "2", "WAHR", "False", "no", "0", None, "NULL"]})
    assert table.flags("clicked").tolist() == [True] * 5 + [False] * 5
    with pytest.raises(InputError, match="row 1: `clicked` holds 'maybe'"):
        read_table({"clicked": ["maybe"]}).flags("clicked")


def rich_row(at):
    return {
        "id": at,
        "Title": f"Product number {at}",
        "body": f"A long description of product {at}, which goes on for a good while longer.",
        "brand": ["acme", "globex"][at % 2],
        "zip": f"0{at}",
        "tags": ["a", f"t{at}"],
        "price": at + 0.5,
        "added": f"2024-01-{at + 1:02}",
        "lat": 50.5 + at,
        "lon": -at / 2,
        "taste": [0.5, at / 7, -1.0],
        "image": f"https://shop.example/{at}.png",
    }


def test_the_schema_and_stored_fields_are_the_same_from_json_and_csv(tmp_path):
    rows = [rich_row(at) for at in range(12)]
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv")
    for source in rows, tmp_path / "t.csv":
        table = read_table(source, ["id"])
        schema = infer_schema(table, {})
        assert schema.title == "title"
        assert {field.name: field.kind for field in schema.fields} == {
            "title": "text", "body": "text", "brand": "category", "zip": "code", "tags": "list",
            "price": "number", "added": "date", "location": "location", "taste": "vector", "image": "stored",
        }  # fmt: skip
        stored = [{"id": at, **json.loads(each)} for at, each in enumerate(stored_fields(table, schema))]
        assert stored == rows


def test_one_stray_word_leaves_a_column_numeric_and_is_pointed_out(capsys):
    table = read_table({"id": list("abcd"), "title": list("wxyz"), "price": ["1", "2.5", "ask", "4"]})
    schema = infer_schema(table, {})
    assert schema.names("number") == ["price"]
    assert "row 3: `price` holds 'ask'" in capsys.readouterr().err
    assert [json.loads(each)["price"] for each in stored_fields(table, schema)] == [1, 2.5, "ask", 4]


def test_the_title_is_the_shortest_distinct_text_when_no_name_says():
    columns = {
        "id": [1, 2, 3],
        "about": [f"many more words on item {n} here" for n in "abc"],
        "label": ["a x", "b x", "c x"],
    }
    assert infer_schema(read_table(columns), {}).title == "label"


def test_bad_vectors_and_coordinates_are_named_by_row():
    with pytest.raises(InputError, match="row 2: `v` has 3 numbers, not 2"):
        read_table({"v": [[0.5, 1], [1, 2, 3.5]]}).vectors("v")
    with pytest.raises(InputError, match="row 2: `lat` holds '91'"):
        read_table({"lat": [0, 91], "lon": [0, 0]}).locations("lat", "lon")
    assert np.array_equal(read_table({"v": [[0.5, 1], None]}).vectors("v"), [[0.5, 1], [0, 0]])
