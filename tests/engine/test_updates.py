"""Changing some fields of documents. The slow twin is adding the whole documents again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import polars as pl
import pytest
import shop
from engines import engine_and_store, store_of
from typer.testing import CliRunner

import rankloom
from rankloom import Engine, InputError
from rankloom.cli import app
from rankloom.experiments import lifecycle
from rankloom.index.indexer import Indexer
from rankloom.index.segment import Segment
from rankloom.stores.folder.backup import back_up
from rankloom.stores.folder.swapping import swap
from rankloom.text import Analyzer
from rankloom.towers.pretrained import PretrainedEncoder

pytestmark = pytest.mark.slow

SOFA = "sofa-red-acme"
CHOICES = {
    "title": ["Purple hammock", "Crème whisk"],
    "brand": ["acme", "Brand New"],
    "tags": [["outdoor", "sale"], []],
    "price": [0, 49, 7.25],
    "added": ["2025-02-03"],
    "stock": ["in stock", "sold out"],
    "sale": [True, False],
    "sizes": [[38, 40], [41.5]],
    "geo.lat": [10.5, -3],
    "look": [[1, 0, 0], [0, 0.5, 2]],
    "note": ["kept", 7],
    **{f"rare{at}": [[1, 2], ["oak", "teak"]][at % 2] for at in range(4)},
}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A field of every kind, with some that are pooled."""
    random, folder = Random(0), tmp_path_factory.mktemp("varied") / "e"
    docs = [
        doc
        | {name: random.choice(CHOICES[name]) for name in ("stock", "sale", "sizes", "look", "note")}
        | {"geo": {"lat": at % 50, "lon": 3}, f"rare{at % 24}": random.choice(CHOICES[f"rare{at % 2}"])}
        for at, doc in enumerate(shop.catalogue()[::2])
    ]
    kinds = {"note": "stored", "look": "vector", "sizes": "list", "stock": "category"}
    rankloom.fit(docs, None, folder, config={"fields": kinds}).close()
    return folder


@pytest.fixture
def folder(varied, tmp_path):
    return shutil.copytree(varied, tmp_path / "e")


def documents(engine):
    return {each: engine.get(each) for each in engine.match("(and)")}


def assert_alike(ours, theirs, place=""):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), place
        for name in ours:
            assert_alike(ours[name], theirs[name], f"{place}/{name}")
    elif isinstance(ours, tuple):
        assert_alike(dict(enumerate(ours)), dict(enumerate(theirs)), place)
    elif isinstance(ours, np.ndarray) and ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, atol=1e-6, err_msg=place)
    else:
        np.testing.assert_array_equal(ours, theirs, place)


def indexed(commit):
    segment = Segment.merge(commit.snapshot.segments)
    words = segment.vocabulary and segment.vocabulary.to_tree()
    return {"records": segment.records.to_tree(), "words": words}


def check_against_adding(source, tmp_path, choices, rounds):
    random = Random(1)
    with (
        engine_and_store(shutil.copytree(source, tmp_path / "a")) as (updated, ours),
        engine_and_store(shutil.copytree(source, tmp_path / "b")) as (added, theirs),
    ):
        for _ in range(rounds):
            changes = {
                each: {
                    name: random.choice([*choices[name], None]) for name in random.sample(list(choices), 2)
                }
                for each in random.sample(added.match("(and)"), 4)
            }
            assert updated.update([{"id": each, **change} for each, change in changes.items()]) == 4
            for each, change in changes.items():
                whole = added.get(each) | change
                if (
                    whole := {name: value for name, value in whole.items() if value is not None}
                ) != added.get(each):
                    added.add([{"id": each, **whole}])
            assert [updated.get(each) for each in changes] == [added.get(each) for each in changes]
            assert_alike(indexed(ours.latest()), indexed(theirs.latest()))


def test_an_update_indexes_what_adding_the_whole_document_does(varied, tmp_path):
    with store_of(varied) as store:
        assert store.latest().models.schema.pooled
    check_against_adding(varied, tmp_path, CHOICES, 15)


def test_towers_embed_the_changed_fields(shop_engine, tmp_path):
    check_against_adding(
        shop_engine, tmp_path, {name: CHOICES[name] for name in ("price", "brand", "added")}, 3
    )


def test_an_engine_of_format_1_takes_updates(tmp_path):
    saved = Path(__file__).parents[1] / "saved/v1/engine"
    check_against_adding(saved, tmp_path, {name: CHOICES[name] for name in ("price", "brand", "title")}, 3)


def test_price_and_stock_leave_the_text_alone(folder, monkeypatch):
    analysed, analyze = set(), Analyzer.analyze
    monkeypatch.setattr(
        Analyzer,
        "analyze",
        lambda self, texts, seen=None: analysed.update(texts) or analyze(self, texts, seen),
    )
    monkeypatch.setattr(Indexer, "segment_of", None)  # which alone runs a pretrained encoder
    with Engine.open(folder) as engine:
        change = {"price": 1, "stock": "on order", "sale": None, "added": "2020-01-01", "note": "x"}
        engine.update([{"id": SOFA, **change}])
        assert analysed == {"", "on order"}
        assert engine.match('(and (term stock:"on order") (range price :lt 2))') == [SOFA]
        assert engine.search("red sofa ordr")[0].id == SOFA


def test_a_pretrained_encoder_runs_only_for_a_changed_text(tmp_path, monkeypatch):
    saved = Path(__file__).parents[1] / "saved/v1-pretrained/engine"
    encoded, encode = [], PretrainedEncoder.encode
    with Engine.open(shutil.copytree(saved, tmp_path / "e")) as engine:
        before = engine.search("Red Lamp", stage="embedding")[0]
        monkeypatch.setattr(
            PretrainedEncoder,
            "encode",
            lambda self, texts, side: encoded.extend(texts) or encode(self, texts, side),
        )
        engine.update([{"id": "Red Lamp", "price": 5}, {"id": "Red Sofa", "title": "Blue Sofa"}])
        assert encoded == ["Blue Sofa"]
        after = engine.search("Red Lamp", stage="embedding")[0]
        assert (after.id, after.score, after.fields["price"]) == (before.id, pytest.approx(before.score), 5)


def test_names_are_read_in_any_spelling_and_nested(folder):
    with Engine.open(folder) as engine:
        before = engine.get(SOFA)
        engine.update(
            {"ID": SOFA, " Price": "$1,249.50", "Geo": {"Lat": 1}, "BRAND": None, "sale": float("nan")}
        )
        del before["brand"]
        assert engine.get(SOFA) == before | {"price": 1249.5, "geo.lat": 1}
        engine.update(iter([{"id": SOFA, "geo": None, "stock": ""}]))
        assert set(before) - set(engine.get(SOFA)) == {"geo.lat", "geo.lon", "stock"}


def test_an_empty_cell_changes_nothing_and_a_null_in_json_removes(folder, tmp_path):
    with Engine.open(folder) as engine:
        before = documents(engine)
        first, second = list(before)[:2]
        (tmp_path / "c.csv").write_text(f"id,price,tags,look,title\n{first},5,,,\n{second},,a|b,, \n")
        result = CliRunner().invoke(app, ["update", str(folder), str(tmp_path / "c.csv")])
        assert "Updated 2" in result.output
        engine.update(pl.DataFrame({"id": [first, second], "brand": [None, "new"]}))
        (tmp_path / "c.jsonl").write_text(json.dumps({"id": first, "added": None}))
        engine.update(tmp_path / "c.jsonl")
        del before[first]["added"]
        before[first]["price"], before[second]["tags"], before[second]["brand"] = 5, ["a", "b"], "new"
        assert documents(engine) == before


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": "nobody", "price": 1}, "no document with the id 'nobody'"),
        ({"id": SOFA, "price": 2}, "duplicate id"),
        ({"price": 2}, "`id` is empty"),
        ({"id": "sofa-red-hooli", "price": "cheap"}, "`price` holds 'cheap'"),
        ({"id": "sofa-red-hooli", "geo": {"lat": 91}}, "`geo.lat` holds"),
    ],
)
def test_a_bad_row_changes_nothing(folder, bad, cause):
    with engine_and_store(folder) as (engine, store):
        token = store.latest().token
        with pytest.raises(InputError, match=f"row 2: .*{cause}"):
            engine.update([{"id": SOFA, "price": 1}, bad])
        assert engine.update([{"id": SOFA, "price": engine.get(SOFA)["price"]}]) == 1
        assert store.latest().token == token


def test_it_reaches_variant_b_a_refit_under_way_and_a_backup(folder, tmp_path):
    cheap = "(range price :lt 3)"
    with engine_and_store(folder) as (engine, store):
        since = store.latest()
        engine.update([{"id": SOFA, "price": 1}])
        swap(store, since, Segment.merge(since.snapshot.segments), since.models)
        assert engine.match(cheap) == [SOFA]
        lifecycle.start(store, "interleave", None, None, None)
        engine.update([{"id": "sofa-red-hooli", "price": 2}])
        assert_alike(indexed(store.latest().challenger), indexed(store.latest()))
    back_up(folder, tmp_path / "copy")
    with Engine.open(tmp_path / "copy") as engine:
        assert engine.match(cheap) == [SOFA, "sofa-red-hooli"]


def test_two_processes_change_different_fields_of_one_document(folder):
    script = f"""if True:
        import sys, rankloom
        with rankloom.Engine.open(sys.argv[1]) as engine:
            print(flush=True), input()
            for at in range(15):
                engine.update([{{"id": {SOFA!r}, f"{{sys.argv[2]}}{{at}}": at}}])
    """
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", script, folder, each], **pipes) for each in "xy"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    with Engine.open(folder) as engine:
        assert engine.get(SOFA).items() >= {f"{each}{at}": at for each in "xy" for at in range(15)}.items()
