"""What an engine takes in: values in range, columns of any name, and its catalogue's conventions."""

import shutil

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

import rankloom
from rankloom import InputError
from rankloom.server.app import create_app
from rankloom.server.options import Options
from rankloom.settings import Settings
from rankloom.stores.folder import updates
from rankloom.tables import read_table, stored, table
from rankloom.training.dataset import load_dataset
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow

DOCS = [
    {"id": f"d{at}", "title": f"red shoe {at}", "price": at + 0.5, "lat": at, "lon": at, "look": [0.5, at]}
    for at in range(6)
]
OUT_OF_RANGE = [("price", 1e39), ("price", "-1e39"), ("lat", 95), ("lon", 1e39), ("look", [1e20, 0.5])]
GERMAN = "id;title;price;added\na;red shoe;1.450,00;31/01/2024\nb;blue hat;12,50;01/03/2024\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "engine"


def written(folder, name, text):
    path = folder.with_name(name)
    path.write_text(text)
    return path


def matching(engine, where):
    return sorted(hit.id for hit in engine.search("red shoe blue hat", k=50, where=where))


@pytest.mark.parametrize(("name", "value"), OUT_OF_RANGE)
def test_a_value_out_of_range_is_refused_by_row_and_field(folder, name, value):
    bad = {"id": "bad", "title": "red hat", name: value}
    with pytest.raises(InputError, match=f"row 7: `{name}` (is too large|holds)"):
        rankloom.fit([*DOCS, bad], None, folder)
    with rankloom.fit(DOCS, None, folder) as engine:
        with pytest.raises(InputError, match=f"row 2: `{name}` (is too large|holds)"):
            engine.add([{"id": "good", "title": "hat"}, bad])
        assert len(engine) == len(DOCS)


def test_a_date_that_python_cannot_hold_is_refused():
    frame = pl.DataFrame({"id": ["a", "b"], "added": pl.Series([0, 10**8]).cast(pl.Date)})
    with pytest.raises(InputError, match="row 2: `added` must be a date in the years"):
        read_table(frame)


def test_a_huge_number_is_a_stray_cell_to_a_lenient_reader():
    for ages in [30, 1e39, 3e38], ["30", "1e39", "3e38"]:
        context = read_table({"age": ages})
        values, stray = context.lenient_numbers("age")
        assert values.tolist() == pytest.approx([30, float("nan"), 3e38], nan_ok=True)
        assert stray.tolist() == [False, True, False]
        with pytest.raises(InputError, match=r"row 2: `age` .* from -3\.4e38"):
            context.numbers("age")


@pytest.mark.parametrize(("name", "value"), [("price", 1e39), ("lat", 95), ("look", [1e20, 0.5])])
def test_a_value_that_an_earlier_release_let_in_counts_as_missing(folder, monkeypatch, capsys, name, value):
    with rankloom.fit(DOCS, None, folder) as engine:
        with monkeypatch.context() as unchecked, np.errstate(over="ignore"):
            unchecked.setattr(updates, "check_values", lambda *arguments: None)
            unchecked.setattr(table, "MAX_VECTOR_ENTRY", 3e38)
            engine.add([{"id": "bad", "title": "red hat", name: value}])
        refit_engine(folder, None)
        assert f"id bad: `{name}` holds" in capsys.readouterr().err
        assert matching(engine, "(range price :gt 5)") == ["d5"]
        assert engine.get("bad")[name] == value


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ({"shop_lat": 5, "shop_lon": 5}, {"shop_lat": 95, "shop_lon": 5}, "skips `shop_lat` and `shop_lon`"),
        ({"shop_lat": 5, "shop_lon": 5}, {"shop_lat": "north"}, "skips `shop_lat` and `shop_lon`"),
        ({"style": [0.5, 0.5]}, {"style": [0.5, 0.5, 0.5]}, "skips `style`"),
        ({"style": [0.5, 0.5]}, {"style": [0.5, 1e39]}, "skips `style`"),
        ({"weight": "12"}, {"weight": "1,234"}, "skips `weight`"),
        ({"sold": "2024-01-31"}, {"sold": "01/02/2024"}, "skips `sold`"),
        ({"weight": 12}, {"weight": 1e39}, "count as missing"),
    ],
)
def test_no_new_field_stops_a_refit(folder, capsys, good, bad, said):
    with rankloom.fit(DOCS, None, folder) as engine:
        engine.add([{"id": "bad", "title": "hat"} | bad])
        engine.add([{"id": each, "title": "hat", "colour": "teal"} | good for each in "xyz"])
        for _ in range(2):
            refit_engine(folder, None)
            (line,) = [line for line in capsys.readouterr().err.splitlines() if said in line]
            assert "id bad:" in line
        assert matching(engine, "(term colour:teal)") == ["x", "y", "z"]


def test_odd_values_of_known_fields_do_not_stop_a_refit(folder):
    with rankloom.fit(DOCS, None, folder) as engine:
        for doc_id, price in {"empty": [], "listed": [7], "flag": True}.items():
            engine.add([{"id": doc_id, "title": "hat", "price": price, "look": []}])
        engine.delete([doc["id"] for doc in DOCS])
        refit_engine(folder, None)
        assert matching(engine, "(range price :gt 0)") == ["flag", "listed"]


def test_fields_past_the_limit_on_columns_are_skipped(folder, monkeypatch, capsys):
    monkeypatch.setattr(stored, "MAX_COLUMNS", 7)
    with rankloom.fit(DOCS, None, folder) as engine:
        engine.add([{"id": "wide", "title": "hat", "first": "a", "second": "b"}])
        refit_engine(folder, None)
        assert "such as `second` of the document 'wide'" in capsys.readouterr().err
        assert matching(engine, "(term first:a)") == ["wide"]


@pytest.mark.parametrize("name", ["^a$", "^.*$", "*"])
@pytest.mark.parametrize("form", ["dicts", "csv", "parquet"])
def test_no_column_name_is_a_pattern(folder, name, form):
    source = [{"id": doc["id"], "title": doc["title"], "a": "other", name: doc["price"]} for doc in DOCS]
    if form != "dicts":
        frame, source = pl.DataFrame(source), folder.with_name(f"t.{form}")
        getattr(frame, f"write_{form}")(source)
    with rankloom.fit(source, None, folder, config={"fields": {name: "number"}}) as engine:
        engine.add([{"id": "new", "title": "red hat", name: 99, "^b$": ["x"]}])
        refit_engine(folder, None)
        assert matching(engine, f"(range {name} :gt 5)") == ["d5", "new"]
        assert engine.search("hat", fields=[name], context={name: 1})[0].fields == {name: 99}


def test_nested_columns_and_renames_are_no_patterns():
    frame = pl.DataFrame({"^k$": ["a"], "^s$": [{"^x$": 1, "*": 2}]})
    read = read_table(frame, ["id"], renames={"id": "^k$"})
    assert [read.text(name)[0] for name in read.columns] == ["a", "1", "2"]


def test_over_http_a_huge_value_is_the_client_s_error_and_any_name_will_do(folder):
    rankloom.fit(DOCS, None, folder).close()
    with TestClient(create_app(folder, Options()), base_url="http://127.0.0.1") as client:
        refused = client.post("/documents", json=[{"id": "x", "title": "hat", "price": 1e39}])
        assert refused.status_code in range(400, 500) and "row 1: `price`" in refused.text
        assert client.post("/documents", json=[{"id": "x", "title": "hat", "^a$": "b"}]).status_code == 200


def test_later_files_are_read_by_the_catalogue_s_conventions(folder):
    rankloom.fit(written(folder, "t.csv", GERMAN), None, folder).close()
    later = written(folder, "new.tsv", "id\ttitle\tprice\tadded\nc\tred hat\t1.299\t01/02/2024\n")
    with rankloom.Engine.open(folder) as engine:
        for _ in range(2):
            engine.add(later)
            assert engine.get("c") == {"title": "red hat", "price": 1299, "added": "2024-02-01"}
            refit_engine(folder, None)
        engine.add([{"id": "real", "title": "hat", "price": 1.299}, {"id": "none", "price": "n/a"}])
        engine.add([{"id": "text", "title": "hat", "price": "1.299"}])
        engine.add(written(folder, "clear.csv", "id,title,price,added\nclear,hat,12.5,12/25/2024\n"))
        assert [engine.get(each)["price"] for each in ("real", "text", "clear")] == [1.299, 1299, 12.5]
        assert engine.get("clear")["added"] == "2024-12-25"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id,price\nc,1.299\nd,12.5\n", 'line 2: in `price`.*had the decimal mark ","'),
        ("id\tprice\tweight\nc\t1.299\t0.5\n", 'line 2: in `price`.*had the decimal mark ","'),
        ("id,added\nc,01/02/2024\nd,12/25/2024\n", "line 2: in `added`.*had the day first"),
    ],
)
def test_a_file_that_contradicts_the_catalogue_is_asked_about(folder, text, said):
    with rankloom.fit(written(folder, "t.csv", GERMAN), None, folder) as engine:
        with pytest.raises(InputError, match=said):
            engine.add(written(folder, "new.csv", text))
        assert len(engine) == 2


def test_each_column_keeps_its_own_decimal_mark(folder):
    header = "id;title;price;rating\n"
    with rankloom.fit(written(folder, "t.csv", f"{header}a;shoe;12,5;4.5\n"), None, folder) as engine:
        engine.add(written(folder, "new.csv", f"{header}b;hat;9,5;4.125\n"))
        assert engine.get("b") == {"title": "hat", "price": 9.5, "rating": 4.125}


def test_a_field_that_was_stored_as_text_keeps_its_numbers_through_refits(folder):
    with rankloom.fit(written(folder, "t.csv", GERMAN), None, folder) as engine:
        engine.add(written(folder, "new.csv", "id;title;weight\nc;hat;1.299\nd;hat;1.450,5\n"))
        for _ in range(2):
            refit_engine(folder, None)
            engine.add([{"id": "e", "title": "hat", "weight": 1.299}])
            assert matching(engine, "(range weight :gt 1000)") == ["c", "d"]


@pytest.mark.parametrize(("budgets", "read"), [("1.299 2.500", [1299, 2500]), ("1.299 2.5", [1.299, 2.5])])
def test_labels_follow_the_catalogue_unless_they_show_their_own_way(folder, budgets, read):
    rows = "".join(f"shoe\ta\t{budget}\n" for budget in budgets.split())
    labels = written(folder, "labels.tsv", f"query\tdoc_id\tbudget\n{rows}")
    settings = Settings(labels={"context": ["budget"]})
    loaded = load_dataset(written(folder, "t.csv", GERMAN), labels, settings)
    assert sorted(loaded.searches.records.numbers["budget"]) == read


def test_an_engine_that_holds_a_number_out_of_range_still_ranks(shop_engine, tmp_path, monkeypatch):
    with rankloom.Engine.open(shutil.copytree(shop_engine, tmp_path / "engine")) as engine:
        with monkeypatch.context() as as_released:
            as_released.setattr(table, "MAX_NUMBER", np.inf)
            engine.add([{"id": "dear", "title": "Red Sofa By Acme", "price": 1e39}])
        assert engine.match("(range price :gte 1e39)") == ["dear"]
        assert "dear" in [hit.id for hit in engine.search("red sofa", 50)]
