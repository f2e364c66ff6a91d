import contextlib
import math
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankloom import InputError, Where
from rankloom.query.expressions import And, Nearest, Or, Range, Term, parse
from rankloom.records import value_hashes
from rankloom.tables.schema import Field, Schema
from rankloom.text import Analyzer

KINDS = {"title": "text", "brand": "category", "list_price": "number", "added": "date", "shop": "location"}
SCHEMA = Schema(
    fields=[Field(name=name, kind=kind, columns=(name,)) for name, kind in KINDS.items()], title="title"
)
NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def read(source):
    return parse(str(source), SCHEMA, Analyzer(), {"main": 0.3})


@pytest.mark.parametrize(
    ("source", "position", "cause"),
    [
        ("(term brand:acme", 1, "never closed"),
        ("(term brand:acme))", 18, "closes nothing"),
        ('(term brand:"acme)', 13, "quotation mark"),
        ("brand:acme", 1, "in brackets"),
        ("(term brand:a) (term brand:b)", 16, "already ended"),
        ("(and (xor))", 7, "and, or, not, term, range, near, has, nn"),
        ("(and ())", 6, "starts with one of"),
        ("(and brand:a)", 6, "in brackets"),
        ("(not (and) (and))", 1, "one clause"),
        ("(term brand:new balance)", 17, "two words"),
        ("(term colour:red)", 7, "no such field. .*: id, title, brand, list_price, added"),
        ("(range brand :gt 1)", 8, "category field. .*: list_price, added"),
        ("(range list_price)", 1, "needs a bound"),
        ("(range list_price 1 2)", 19, ":gt, :gte, :lt, :lte"),
        ("(range list_price :lt)", 19, "needs a value"),
        ("(range list_price :lt nan)", 23, "is a number"),
        ("(range added :lt 01/02/2024)", 18, "2024-01-31"),
        ("(near shop :lat 91 :lon 0 :km 1)", 17, "-90 to 90"),
        ("(near shop :lat 1 :lon 0)", 1, ":km"),
        ("(nn other)", 5, "It has: main"),
        ("(nn main :k 10001)", 13, "1 to 10,000"),
        ("(nn main :k 1.5)", 13, "whole"),
        ("(nn main :k 1 :k 2)", 15, "each once"),
        ("(nn main :radius -0.1)", 18, "0 to 2"),
    ],
)
def test_an_error_points_at_its_place(source, position, cause):
    with pytest.raises(InputError, match=f"at character {position}: .*{cause}") as error:
        read(source)
    assert str(error.value).splitlines()[-2:] == [f"  {source}", " " * (position + 1) + "^"]


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("(not " * 100_000, "limit of 64"),
        ("(or" + " (and)" * 10_000 + ")", "limit of 10,000 clauses"),
        ("(or" + " a" * 400_000, "limit of 10,000 clauses"),
        ("(or" + " (nn main)" * 33 + ")", "limit of 32"),
        ('(term title:"' + " ".join(map(str, range(10_001))) + '")', "limit of 10,000 words"),
        (" " * 1_000_001, "limit is 1,000,000"),
        ("  ", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(source, limit):
    with pytest.raises(InputError, match=limit) as error:
        read(source)
    assert len(str(error.value)) < 400


def test_what_is_just_within_the_limits_parses():
    assert read("(and " * 63 + "(nn main)" + ")" * 63) == And((Nearest("main", 0.3, None, None),))
    (term,) = read(Where.term("id", range(9_999))).clauses
    assert len(term.hashes) == 9_999


PIECES = [
    "(",
    ")",
    " ",
    '"',
    "\\",
    ":",
    "and",
    "not",
    "term",
    "range",
    "near",
    "nn",
    "main",
    "title:",
    "brand:x",
]
PIECES += [
    "added",
    "shop",
    " :k ",
    " :lt ",
    " :km ",
    "1e999",
    "0001-01-01T00:00+23:00",
    "9",
    "\0",
    "\ud800",
    "鞋",
]


@settings(max_examples=400)
@given(st.sampled_from(["", "(term ", "(range added :gt ", "(nn main "]), st.lists(st.sampled_from(PIECES)))
def test_any_text_parses_or_is_refused(start, pieces):
    with contextlib.suppress(InputError):
        assert read(start + "".join(pieces) + ")") is not None


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES)).map("".join)))
def test_the_builder_keeps_any_text_a_value(text):
    assert read(Where.term("brand", text)) == Term("brand", "values", tuple(value_hashes([text]).tolist()))


def test_the_builder_and_the_language_agree():
    built = ~Where.range("List Price", gt=1.5, lte=9) & (
        Where.term("brand", "a", "b") | Where.nn(k=3, nprobe=2)
    )
    built &= Where.near("shop", lat=1, lon=-2, km=3) & Where.term("added", date(2024, 1, 1))
    assert read(built) == read(
        "(AND (not (range list_price :gt 1.5 :lte 9)) (or (term brand:A) (term brand:b)"
        "\n(nn main :k 3 :nprobe 2)) (near shop :lat 1 :lon -2 :km 3) (term added:2024-01-01))"
    )
    assert read(Where.term("brand", [])) == Or(())
    with pytest.raises(TypeError, match="&"):
        _ = built and built


def test_a_long_chain_does_not_nest():
    chain = Where.range("list_price", gt=0)
    for bound in range(200):
        chain &= Where.range("list_price", gt=bound)
    assert len(read(chain).clauses) == 201


def test_a_date_without_a_time_is_its_whole_day():
    assert read("(range added :gt 2023-12-31 :lte 2024-01-01)") == Range(
        "added", NEW_YEAR, math.nextafter(NEW_YEAR + 86_400, 0)
    )
    assert read("(range added :gte 2024-01-01T01:00:00+01:00)") == Range("added", NEW_YEAR, math.inf)
