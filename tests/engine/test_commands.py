"""`add`, `delete`, `refit`, `tune` and `backup`, alone and beside other writers."""

import json
import shutil
import sys

import numpy as np
import pytest
from engines import pipeline_of
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom.cli import app
from rankloom.index.indexer import Indexer
from rankloom.settings import load_settings
from rankloom.towers.pretrained import find_model
from rankloom.training import refit
from rankloom.training.refit import refit_engine, tune_engine

pytestmark = pytest.mark.slow


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_round_of_commands(folder, tmp_path):
    (tmp_path / "new.csv").write_text("ID;Title;Price\n007;Zeppelin;12,5\np1;Airship;3\n")
    assert run("add", folder, tmp_path / "new.csv") == "Added or replaced 2; the engine holds 1,201.\n"
    assert run("delete", folder, "p2", "absent") == "Deleted 1; the engine holds 1,200.\n"
    run("backup", folder, tmp_path / "copy")
    where = "(range price :gt 12 :lt 13)"
    printed = json.loads(
        run("search", tmp_path / "copy", "zeppelin", "--where", where, "--fields", "price", "--json")
    )
    assert [(hit["id"], hit["fields"]) for hit in printed["hits"]] == [("007", {"Price": 12.5})]
    assert "where: 1 of 1,200 documents match" in run(
        "search", folder, "zeppelin", "--where", where, "--explain"
    )
    assert run("search", folder, "zeppelin", "--offset", 10, "-k", 1).split()[0] == "11"

    (tmp_path / "queries.csv").write_text("query\nzeppelin\nairship\n")
    run(
        "search", folder, "--queries", tmp_path / "queries.csv", "-o", tmp_path / "run.trec", "--where", where
    )
    assert [line.split()[2] for line in (tmp_path / "run.trec").read_text().splitlines()] == ["007", "007"]


def meanwhile(monkeypatch, function, action, owner=refit):
    """Run `action` once the long work of a refit or a tuning is done, before its swap."""
    original = getattr(owner, function)

    def interrupted(*arguments):
        result = original(*arguments)
        monkeypatch.setattr(owner, function, original)
        action()
        return result

    monkeypatch.setattr(owner, function, interrupted)


def test_refit_learns_anew_and_keeps_what_was_written_meanwhile(engine, store, folder, shop, monkeypatch):
    engine.add([doc | {"colour": "teal"} for doc in shop.docs[1200:1210]])
    engine.delete(["p1100"])
    labels = [*shop.labels[:600], {"query": "wibble", "doc_id": "p1205"}]

    def write():
        engine.add([{"id": "late", "title": "Zeppelin"}, {"id": "p5", "title": "Airship"}])
        engine.delete(["p6"])

    meanwhile(monkeypatch, "train_engine", write)
    assert refit_engine(folder, labels).sections
    assert engine.search("wibble")[0].id == "p1205"
    assert len(engine.match("(term colour:teal)")) == 10
    assert engine.match("(nn main :k 1)", "zeppelin") == ["late"] and engine.match(
        "(term title:airship)"
    ) == ["p5"]
    assert (len(engine), engine.get("p6"), engine.get("p1100")) == (1209, None, None)
    assert store.latest().models.towers["main"].dimension == 32
    assert len(list(folder.glob("models/*"))) == 1


def test_refit_without_labels_forgets_nothing(engine, store, folder, shop):
    engine.add(shop.docs[1200:1210])
    before = engine.search(shop.labels[0]["query"]).hits
    run("refit", folder)
    assert engine.search(shop.labels[0]["query"]).hits == before
    assert len(store.latest().snapshot.segments) == 1
    with pytest.raises(InputError, match="unchanged"):
        refit_engine(folder, shop.labels[:5])


def test_refit_reads_the_stored_documents_as_the_fit_read_the_table(tmp_path):
    (tmp_path / "docs.csv").write_text(
        "SKU;Product Name;Price;Size\n007;Red shoe;1.234,5;s|m\n8;Blue shoe;2,125;m|l\n9;Hat;ask;s|l\n"
    )
    config = {"columns": {"id": "SKU", "title": "Product Name"}, "tables": {"decimal": ","}}
    with rankloom.fit(tmp_path / "docs.csv", None, tmp_path / "engine", config=config) as engine:
        engine.add([{"SKU": "10", "Product Name": "Cap", "Colour": "dark green"}])
        refit_engine(tmp_path / "engine", None)
        assert engine.match("(and (range price :lt 3) (term size:l) (term title:shoes))") == ["8"]
        assert engine.search("green", fields=["title"])[0].fields == {"Product Name": "Cap"}


RENAMES = {"columns": {"id": "SKU", "old_id": "id", "title": "Name"}}


@pytest.mark.parametrize(
    ("at_fit", "at_refit"),
    [(RENAMES, None), (RENAMES, {}), ({"columns": {"id": "SKU", "old_id": "id"}}, RENAMES)],
    ids=["kept", "left out of the new settings", "brought by the new settings"],
)
def test_renamed_columns_outlast_refits_and_adds_under_either_name(tmp_path, at_fit, at_refit):
    folder = tmp_path / "engine"
    with rankloom.fit([{"SKU": "a", "id": 7, "Name": "Shoe"}], None, folder, config=at_fit) as engine:
        refit_engine(folder, None, None if at_refit is None else load_settings(at_refit))
        engine.add([{"SKU": "b", "title": "Red hat"}])
        engine.add([{"SKU": "c", "Name": "Blue hat"}])
        refit_engine(folder, None)
        assert engine.match("(term title:hat)") == ["b", "c"]
        assert engine.match("(term title:shoe)") == ["a"] and engine.get("a") == {"id": 7, "Name": "Shoe"}
    printed = run("search", folder, "shoe")
    assert "Shoe" in printed and "Name" not in printed  # It is the heading, not one more field.


def test_the_encoding_of_one_command_does_not_garble_the_next(tmp_path):
    folder, old, new = tmp_path / "engine", tmp_path / "old.csv", tmp_path / "new.csv"
    old.write_text("id,title,query,doc_id\n1,Café,café,1\n", encoding="latin-1")
    new.write_text("id,title\n2,Thé\n", encoding="utf-8")
    for command in ("fit", old, "-o", folder), ("refit", folder, old):
        run(*command, "--encoding", "latin-1")
        run("add", folder, new)
        with rankloom.Engine.open(folder) as engine:
            assert (engine.get(1)["title"], engine.get(2)["title"]) == ("Café", "Thé")


def test_a_refit_without_pytorch_does_not_drop_the_towers(folder, shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="needs the `train` extra"):
        refit_engine(folder, shop.labels)


def test_add_and_refit_use_the_engines_own_copy_of_a_pretrained_model(tmp_path):
    try:
        model = shutil.copytree(find_model("sentence-transformers/all-MiniLM-L6-v2"), tmp_path / "model")
    except InputError as error:
        pytest.skip(str(error))
    docs = [{"id": "sofa", "title": "Leather sofa"}, {"id": "kettle", "title": "Electric kettle"}]
    with rankloom.fit(docs, None, tmp_path / "engine", pretrained=model) as engine:
        shutil.rmtree(model)
        engine.add([{"id": "bike", "title": "Mountain bicycle"}])
        assert engine.search("cycling")[0].id == "bike"
        refit_engine(tmp_path / "engine", None)
        assert engine.match("(nn pretrained :k 1)", "cycling") == ["bike"]
        assert pipeline_of(tmp_path / "engine").models.settings.pretrained.model == str(model)


def test_of_two_refits_at_once_the_later_is_refused(engine, folder, monkeypatch):
    meanwhile(monkeypatch, "with_vector_indexes", lambda: refit_engine(folder, None), Indexer)
    with pytest.raises(InputError, match="meanwhile"):
        refit_engine(folder, None)
    assert len(engine) == 1200


def test_tune_stores_the_cheapest_setting_that_meets_the_target(tmp_path, monkeypatch):
    random, folder = np.random.default_rng(0), tmp_path / "engine"
    vectors = random.normal(size=(30, 16))[random.integers(30, size=3000)] + random.normal(size=(3000, 16))
    docs = {"id": list(range(3000)), "title": ["thing"] * 3000, "look": vectors.tolist()}
    engine = rankloom.fit(docs, None, folder)
    meanwhile(monkeypatch, "tune_indexes", lambda: engine.delete(["5"]))

    frontier = tune_engine(folder, 0.9)["look"]

    sufficient = [
        trial
        for trial in frontier.trials
        if trial.tuned.recall_at_10 >= 0.9 and trial.tuned.recall_at_100 >= 0.5
    ]
    assert frontier.chosen is min(sufficient, key=lambda trial: trial.cost)
    assert frontier.chosen.tuned.scanned < 1000
    for setting, count in ("clusters", 3), ("code_bytes", 3), ("kind", 3):
        assert len({getattr(trial.settings, setting) for trial in frontier.trials}) == count
    assert frontier.chosen.description in pipeline_of(folder).snapshot.segments[0].indexes["look"].describe()
    assert "<polyline" in (folder / "tune.html").read_text()
    assert len(engine) == 2999

    engine.delete(range(1000))  # So many that the segment is rewritten, under the stored setting.
    (segment,) = pipeline_of(folder).snapshot.segments
    assert len(segment) == 2000 and segment.indexes["look"].ann is not None


def test_tune_says_when_there_is_nothing_to_do(tmp_path, capsys):
    rankloom.fit([{"id": 1, "title": "a"}], None, tmp_path / "plain").close()
    with pytest.raises(InputError, match="no embedding to tune"):
        tune_engine(tmp_path / "plain")
    rankloom.fit([{"id": 1, "title": "a", "look": [0.5, 1.0]}], None, tmp_path / "tiny").close()
    assert "chosen" in run("tune", tmp_path / "tiny")
    run("delete", tmp_path / "tiny", 1)
    assert "chosen" not in run("tune", tmp_path / "tiny").replace("is chosen", "")
    with pytest.raises(InputError, match="at most 1"):
        tune_engine(tmp_path / "tiny", 98)
