"""Filters, paging, selection and updates on an engine with towers, votes and a ranker."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from engines import prepared

import rankloom
from rankloom import InputError, Where
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request
from rankloom.stores.folder import updates
from rankloom.stores.folder.store import FolderStore


def ids(hits):
    return [hit.id for hit in hits]


def test_every_source_obeys_where_and_deletions(engine, shop):
    label = shop.labels[0]
    (best,) = engine.search(label["query"], 1, explain=True)
    assert best.id == label["doc_id"] and {"main", "votes"} <= set(best.explanation["retrieved_by"])
    hits = engine.search(label["query"], 500, where="(not (term brand:b0))")
    assert len(hits) == 500 and all(hit.fields["brand"] != "b0" for hit in hits)
    engine.delete([best.id])
    assert best.id not in ids(engine.search(label["query"], 1200))


def test_a_filtered_search_is_never_short(engine, shop):
    text = shop.labels[0]["query"]
    where = Where.term("brand", "b3") & Where.range("price", lt=4)
    assert sorted(ids(engine.search(text, 50, where=where))) == sorted(engine.match(where)) != []
    assert ids(engine.search(text, where="(or)")) == []


def test_nn_narrows_a_search_and_has_a_default_radius(engine, shop):
    text = shop.docs[900]["title"]
    assert sorted(ids(engine.search(text, where="(nn main :k 3)"))) == sorted(
        engine.match("(nn main :k 3)", text)
    )
    near = [engine.match("(nn main)", doc["title"]) for doc in shop.docs[900:940]]
    assert sum(doc["id"] in found for doc, found in zip(shop.docs[900:], near, strict=False)) >= 36
    assert np.mean(list(map(len, near))) < 120
    with pytest.raises(InputError, match="needs a text"):
        engine.match("(nn main)")


def test_pages_join_into_one_descending_list(engine, shop):
    text = shop.labels[4]["query"]
    whole = engine.search(text, 700)
    pages = [hit for offset in range(0, 700, 70) for hit in engine.search(text, 70, offset=offset)]
    assert pages == list(whole) and len(set(ids(whole))) == 700
    assert [hit.score for hit in whole] == sorted((hit.score for hit in whole), reverse=True)
    assert ids(engine.search(text, 5, offset=690, explain=True)) == ids(whole[690:695])
    assert ids(engine.search(text, 10, offset=5000)) == []


def test_a_batch_ranks_as_single_searches_do(engine, store, shop):
    pipeline, texts = Pipeline.latest(store), [label["query"] for label in shop.labels[:3]] + [""]
    docs, _ = pipeline.search(prepared(pipeline, *texts), Request(k=300))
    for row, text in enumerate(texts):
        assert pipeline.snapshot.ids(docs.row(row)) == ids(engine.search(text, 300))


def test_chosen_fields(engine, shop):
    doc = shop.docs[3]
    assert engine.search(doc["title"], fields=["Price"])[0].fields == {"price": 3}
    assert engine.search(doc["title"], fields=[])[0].fields == {}
    assert engine.search("x", fields=["cost"]).notices == (
        "there is no field `cost`. The fields: title, brand, price.",
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"k": 10_001},
        {"offset": -1},
        {"offset": 9_995},
        {"where": {"brand": "b1"}},
        {"fields": 3},
        {"context": 3},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(engine, arguments):
    with pytest.raises(InputError):
        engine.search("x", **arguments)


def test_results_do_not_depend_on_segments(engine, store, shop, monkeypatch):
    monkeypatch.setattr(store, "merge_due", lambda: None)
    engine.add(shop.docs[1200:1300])
    engine.add(shop.docs[1250:1400] + shop.docs[:20])
    engine.delete([doc["id"] for doc in shop.docs[30:1400:9]])
    texts = [label["query"] for label in shop.labels[:40:2]] + [doc["title"] for doc in shop.docs[1200::10]]
    apart = [engine.search(text, 30).hits for text in texts]
    assert len(store.latest().snapshot.segments) == 3
    with store.writing() as (reader, writer):
        updates.merge(writer, slice(None), reader.commit.models)
    assert [engine.search(text, 30).hits for text in texts] == apart


def test_added_documents_rank_as_well_as_never_clicked_ones(engine, shop):
    engine.add(shop.docs[1200:])

    def mean_reciprocal_rank(docs):
        random = np.random.default_rng(1)
        found = [(ids(engine.search(shop.pairs(doc, random)[0]["query"])), doc["id"]) for doc in docs]
        return np.mean([1 / (hits.index(wanted) + 1) if wanted in hits else 0 for hits, wanted in found])

    # 0.06 is two standard errors of the difference between two samples of 200.
    assert mean_reciprocal_rank(shop.docs[1200:]) > mean_reciprocal_rank(shop.docs[1000:1200]) - 0.06 > 0.6


def test_adding_a_document_again_leaves_its_score_as_it_was(engine, shop):
    before = engine.search(shop.docs[1000]["title"], 1).hits
    engine.add([shop.docs[1000]])
    assert engine.search(shop.docs[1000]["title"], 1).hits == before


def test_an_added_document_may_lack_fields_or_bring_new_ones(engine, capsys):
    engine.add([{"id": 7, "title": "Zeppelin", "Colour": "red"}, {"id": "bare"}])
    engine.add({"id": "007", "title": "Bond", "brand": None})
    assert "Colour" in capsys.readouterr().err
    assert engine.search("zeppelins")[0].fields == engine.get(7) == {"title": "Zeppelin", "Colour": "red"}
    assert (engine.get("bare"), engine.get("007"), engine.add([])) == ({}, {"title": "Bond"}, 0)
    assert (engine.delete("bare"), engine.delete(["bare", 7.0, "\ud800"]), len(engine)) == (1, 1, 1201)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"title": "no id"}, "row 2: `id` is empty"),
        ({"id": "fine"}, "row 2: duplicate id"),
        ({"id": "x", "price": "cheap"}, "row 2: `price` holds 'cheap'"),
        ({"id": "x", "title": "\ud800"}, "Unicode"),
        ("text", "row 2: expected an object"),
    ],
)
def test_one_bad_document_changes_nothing(engine, folder, bad, cause):
    files = sorted(folder.rglob("*.bin"))
    with pytest.raises(InputError, match=cause):
        engine.add([{"id": "fine", "title": "fine", "price": 1}, bad])
    assert (len(engine), engine.get("fine"), sorted(folder.rglob("*.bin"))) == (1200, None, files)


def with_rules(folder, **rules):
    def load(path):
        models = Models.load(path)
        return replace(models, settings=models.settings.but(index=rules))

    return FolderStore(folder, load)


def test_query_selection_skips_nn_and_says_why(folder, shop):
    title, asked = shop.docs[900]["title"], shop.labels[0]["query"]
    cases = [
        ({"skip_matching": r"^sku \d+$"}, "SKU-123", "skip_matching"),
        ({"skip_refinding": True}, title.upper(), "the title of its best keyword hit"),
        ({"skip_refinding": True}, asked, "this very query"),
        ({"skip_unfamiliar": 0.8}, "qqq xyxy", "no training query"),
    ]
    for rules, text, reason in cases:
        engine = rankloom.Engine(store := with_rules(folder, **rules))
        hits = engine.search(text, explain=True)
        assert reason in hits.plan[2] and not any("main" in hit.explanation["retrieved_by"] for hit in hits)
        assert engine.search(asked + " s", explain=True).plan[2].startswith("main: 100 candidates")
        pipeline = Pipeline.latest(store)
        batch = pipeline.retrieve(prepared(pipeline, text, asked + " s")).candidates
        assert batch.docs.sums(np.isfinite(batch.ranks["main"])).tolist() == [0, 100]


@pytest.mark.slow
def test_index_selection_leaves_the_rest_findable_by_keyword(shop, tmp_path):
    with shop.fit(tmp_path / "engine", embed_where="(range price :lt 50)") as engine:
        engine.add(shop.docs[1200:])
        assert engine.match("(nn main :radius 2)", "anything") == engine.match("(range price :lt 50)")
        for doc in shop.docs[1099], shop.docs[1399]:
            hits = engine.search(doc["title"], explain=True)
            assert hits[0].id == doc["id"] and "main" not in hits[0].explanation["retrieved_by"]
        assert "(range price :lt 50)" in hits.plan[-1]


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"embed_where": "(term colour:red)"}, "embed_where.*no such field"),
        ({"embed_where": "(nn main)"}, "embed_where.*needs a query"),
        ({"factory": "Nonsense"}, "Faiss cannot build"),
        ({"factory": "HNSW8", "kind": "lsh"}, "either kind or factory"),
        ({"skip_matching": "("}, "skip_matching"),
    ],
)
def test_bad_index_settings_are_refused(shop, tmp_path, index, cause):
    with pytest.raises(InputError, match=cause):
        shop.fit(tmp_path / "engine", **index)


@pytest.mark.slow
def test_the_first_search_compiles_nothing_and_needs_no_torch(fitted_folder, shop):
    script = """
import json, sys, rankloom
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    hits = rankloom.Engine.open(sys.argv[1]).search(sys.argv[2], where="(range price :lt 50)", explain=True)
print(json.dumps([len(hits), len(recorder.buffer), "torch" in sys.modules]))
"""
    command = [sys.executable, "-c", script, fitted_folder, shop.docs[0]["title"]]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout) == [10, 0, False]
