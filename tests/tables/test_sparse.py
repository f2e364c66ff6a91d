"""Rare attributes share their arrays, and answer as columns of their own would."""

import pytest
import sparse_shop

import rankloom
from rankloom import InputError
from rankloom.settings import Settings
from rankloom.tables.columns import column_from_values, scattered_column
from rankloom.training.dataset import load_dataset
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "values", [{0: "a", 1: 2.5}, {7: 1, 499: 2}, {9: [1.5], 20: None}, {3: ["a"], 5: "b"}]
)
def test_a_scattered_column_is_the_padded_one(values):
    padded = column_from_values([values.get(row) for row in range(500)])
    assert scattered_column(values, 500).equals(padded, check_dtypes=True, check_names=True)


def test_rare_attributes_are_searched_filtered_and_stored(tmp_path):
    docs = sparse_shop.catalogue()
    with rankloom.fit(docs[:600], None, tmp_path / "e") as engine:
        engine.add([*docs[600:], {"id": "gone", "title": "hat", "k0": 1}])
        engine.delete(["gone"])
        for _ in range(2):
            for where, ids in sparse_shop.filters(docs).items():
                assert engine.match(where) == ids, where
            assert {hit.id for hit in engine.search("pine", k=700)} == {
                doc["id"] for doc in docs if "Red Pine" in doc.values()
            }
            assert not engine.search("true")
            assert [{"id": doc["id"]} | engine.get(doc["id"]) for doc in docs] == docs
            refit_engine(tmp_path / "e", None)
        with pytest.raises(InputError, match="row 1: `k7` holds 'ask'"):
            engine.add({"id": "bad", "title": "hat", "k0": 1, "k7": "ask"})


def test_each_rare_column_keeps_its_own_decimal_mark(tmp_path):
    docs = sparse_shop.catalogue(200)
    for doc, (german, english) in zip(docs, [("1.250", "1.250"), ("2,5", "2.5")], strict=False):
        doc |= {"german": german, "english": english}
    with rankloom.fit(docs, None, tmp_path / "e") as engine:
        assert engine.match("(and (term german:1250) (term english:1.25))") == ["p0"]


def test_ten_times_the_keys_take_no_more_room(tmp_path):
    def size(keys):
        load_dataset(sparse_shop.catalogue(400, keys), None, Settings()).segment.save(tmp_path / str(keys))
        return sum(each.stat().st_size for each in (tmp_path / str(keys)).iterdir())

    assert size(350) < 1.5 * size(35)
