"""Totals, facets, sorting, groups and filters over a set of matches."""

import shutil
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pytest
import results_pages
from engines import engine_and_store, store_of

import rankloom
from rankloom import InputError, Where
from rankloom.index import column_scans
from rankloom.search.ordering import read_sort


@pytest.mark.slow
def test_random_pages_between_random_writes_are_those_of_plain_loops(tmp_path):
    docs = results_pages.fit(tmp_path / "engine", Random(0))
    with store_of(tmp_path / "engine") as store:
        assert {field.name for field in store.latest().models.schema.pooled} == set(results_pages.RARE)
        results_pages.check_random_pages(store, docs, rounds=6, requests=40)


@pytest.mark.parametrize("k", [1, 3, 40])
def test_the_first_groups_are_found_however_the_documents_are_arranged(k):
    random = np.random.default_rng(k)
    size = 5_000
    docs = np.flatnonzero(random.random(size) < 0.8)
    tied, rising = random.choice([0, 1, np.nan], size), np.arange(size, dtype=float)
    rare = np.where(random.random(size) < 0.002, 1.0, np.nan)
    for columns in [[rising], [tied], [tied, rising], [rare, tied, random.random(size)]]:
        for sign, span in product([1.0, -1.0], [1, 7, 900]):
            order = docs[np.lexsort([sign * each[docs] for each in reversed(columns)])]
            expected = order[np.sort(np.unique(order // span, return_index=True)[1])][:k]
            groups = np.arange(size * (span > 1), dtype=np.int32) // span
            found = column_scans.leading(columns, np.full(len(columns), sign), groups, docs, k)
            assert sorted(found) == sorted(expected)


@pytest.fixture(scope="module")
def shop_folder(tmp_path_factory):
    """Ten products of three variants. The first has no blue XL, and the last has no price."""
    variants = [("Red", "XL"), ("Red", "S"), ("Blue", "M")]
    titles = ["Zip", "apple", "Éclair", *(f"zz top {number}" for number in range(7))]
    docs = [
        {"id": f"p{at}{size}", "Style": f"s{at}", "Label": title, "colour": colour, "size": size}
        | {"price": 10 + at if at < 9 else None, "width": ["10", "8", "9"][at % 3], "tags": ["a", "b"]}
        | {"lat": 50 + at, "lon": 0, "added": f"2024-01-{at + 1:02}T09:30:00"}
        for at, title in enumerate(titles)
        for colour, size in variants
    ]
    docs[-1] |= {"size": "XL"}
    config = {
        "columns": {"title": "Label"},
        "catalogue": {"product": "Style"},
        "fields": {"width": "category"},
    }
    folder = tmp_path_factory.mktemp("variants") / "engine"
    rankloom.fit(docs, None, folder, config=config).close()
    return folder


@pytest.fixture(scope="module")
def shop(shop_folder):
    with store_of(shop_folder) as store:
        yield store.latest()


def page(commit, **asked):
    request = {"filters": {}, "facets": [], "sort": [], "group": None, "k": 100} | asked
    return results_pages.page_of(commit, request)[0]


def counts(found):
    return {each["value"]: each["count"] for each in found["values"]}


def test_a_facet_is_counted_without_its_own_filter_and_lists_what_was_chosen(shop):
    found = page(
        shop, filters={"colour": ["red", "Teal"]}, facets=["colour", "size", "added"], group="id", k=1
    )
    assert found["total"] == 20
    assert counts(found["facets"]["colour"]) == {"Red": 20, "Blue": 10, "Teal": 0}
    assert counts(found["facets"]["size"]) == {"S": 10, "XL": 10}
    assert found["facets"]["added"] == {"min": "2024-01-01T09:30:00Z", "max": "2024-01-10T09:30:00Z"}


def test_variants_count_as_their_product_but_are_filtered_one_by_one(shop):
    found = page(shop, facets=["colour"])
    assert (found["total"], found["ids"]) == (10, [f"p{at}XL" for at in range(10)])
    assert counts(found["facets"]["colour"]) == {"Blue": 10, "Red": 10}
    assert page(shop, filters={"colour": "blue", "size": "XL"})["ids"] == ["p9M"]


@pytest.mark.parametrize(
    ("sort", "products"),
    [
        ("LABEL", "1203456789"),
        ("price", "0123456789"),
        ("-price", "8765432109"),
        ("width", "1472580369"),
        ("location", "4352617089"),
    ],
)
def test_sorting(shop, sort, products):
    for k in 4, 8, 12:
        assert "".join(each[1] for each in page(shop, sort=[sort], k=k)["ids"]) == products[:k]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"filters": {"color": "red"}}, "no field 'color'. The fields that it takes: id, .*colour"),
        ({"filters": {"colour": {"gte": 1}}}, "category field, and cannot take .* Give a value"),
        ({"filters": {"price": {"from": 1}}}, "a range with gt, gte"),
        ({"filters": {"price": "cheap"}}, "^In `filters`, for `price`: `price` is a number"),
        ({"filters": {"price": [[1, 2]]}}, "cannot take"),
        ({"filters": {"added": {"lt": "soon"}}}, "is a date. Write 2024"),
        ({"filters": {"location": {"lat": 1, "lon": 2}}}, '"km": 10'),
        ({"filters": {"location": {"lat": 91, "lon": 2, "km": 1}}}, "from -90 to 90"),
        ({"filters": {"id": list(range(5_001))}}, "the limit is 5,000"),
        ({"facets": ["title"]}, 'text field. .*"category".* takes: style, colour'),
        ({"facets": ["size"] * 101}, "the limit is 100"),
        ({"sort": ["tags"]}, "list field. Sorting needs one value"),
        ({"sort": ["price"] * 6}, "the limit is 5"),
        ({"group": "tags"}, "list field. A group needs one value"),
    ],
)
def test_bad_input_says_what_would_work(shop_folder, asked, message):
    with rankloom.Engine.open(shop_folder) as engine, pytest.raises(InputError, match=message):
        engine.search("", **asked)


def test_sorting_by_distance_needs_the_searchers_place(shop):
    with pytest.raises(InputError, match="needs the searcher's place"):
        read_sort(["location"], shop.models, None)


def test_filters_take_a_place_and_keep_text_as_text(shop):
    assert page(shop, filters={"location": {"lat": 50, "lon": 0, "km": 120}})["total"] == 2
    assert page(shop, filters={"colour": 'x") (term colour:"red'})["total"] == 0
    assert page(shop, filters={"colour": [], "price": {"gte": None}})["total"] == 10


def test_format_1_sorts_by_numbers_and_says_what_needs_a_refit(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "saved/v1/engine", tmp_path / "engine")
    with engine_and_store(folder) as (engine, store):
        found = page(store.latest(), sort=["-price"], facets=["price"], k=1)
        assert engine.match(Where.range("price", gt=found["facets"]["price"]["max"])) == []
        assert found["ids"] == engine.match(Where.term("price", found["facets"]["price"]["max"]))[:1]
        for asked in (
            {"facets": ["brand"]},
            {"sort": ["title"]},
            {"group": "brand"},
            {"filters": {"brand": None}},
        ):
            with pytest.raises(InputError, match="rankloom refit"):
                page(store.latest(), **asked)
