"""Clicks under a `where` count as clicks under that filter."""

import numpy as np
import polars as pl
import pytest
import shop
from engines import store_of

import rankloom
from rankloom.evaluation.report import evaluate_engine
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.index.vectors import VectorIndex
from rankloom.labels.reading import read_labels
from rankloom.search.pipeline import Pipeline
from rankloom.settings import Settings, load_settings
from rankloom.training.dataset import load_dataset
from rankloom.training.fit import fit_engine
from rankloom.training.ranker import Collected, collect
from rankloom.training.towers import Validation

# Only the filter tells which brand is meant.
LABELS = [
    {"query": f"{colour} {kind}", "doc_id": f"{kind}-{colour}-{brand}", "where": f"(term brand:{brand})"}
    for kind in shop.KINDS
    for colour in shop.COLOURS[:2]
    for brand in shop.BRANDS
]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    rankloom.fit(shop.catalogue(), None, folder := tmp_path_factory.mktemp("filters") / "e").close()
    with store_of(folder) as opened:
        yield opened


def candidates(store, labels):
    """The ids that the ranker is given for each query and filter."""
    dataset = load_dataset(shop.catalogue(), labels, Settings())
    searches = dataset.searches
    collected = Collected.concatenate(
        collect(Pipeline.latest(store), searches, np.arange(len(searches.records)))
    )
    keys = searches.labels.searches.frame.rows()
    return {
        keys[row]: {dataset.ids[doc] for doc in collected.docs.row(at)}
        for at, row in enumerate(collected.searches)
    }


def test_candidates_are_those_of_a_filtered_search_and_each_filter_runs_once(store, monkeypatch):
    runs, narrowed = [], SegmentSnapshot.narrowed
    monkeypatch.setattr(SegmentSnapshot, "narrowed", lambda *args: runs.append(args) or narrowed(*args))
    found = candidates(store, [*LABELS, {"query": "red sofa", "doc_id": "sofa-red-acme"}])
    assert len(runs) == len(shop.BRANDS) and len(found) == len(LABELS) + 1
    for (query, where), ids in found.items():
        assert ids == {hit.id for hit in rankloom.Engine(store).search(query, 100, where=where)}


@pytest.mark.parametrize("where", ["(term gone:x)", "(and (term brand:acme)", "(nn main :k 5)"])
def test_a_filter_that_cannot_run_stands_for_the_documents_listed_under_it(store, capsys, where):
    labels = [label | {"where": where} for label in LABELS[:3]]
    assert candidates(store, labels) == {("red sneaker", where): {each["doc_id"] for each in labels}}
    evaluate_engine(Pipeline.latest(store), labels)
    assert "1 `where` filter(s) of the labels cannot be run" in capsys.readouterr().err


def test_the_report_measures_each_search_within_its_filter(store):
    def score(labels):
        return evaluate_engine(Pipeline.latest(store), labels).sections[0].stages[-1].means["ndcg@10"]

    assert score(LABELS) == 1
    assert score([label | {"where": "(term brand:acme)"} for label in LABELS[:2] + LABELS[5:6]]) < 1
    assert score([label | {"where": "(range price :lt 0)"} for label in LABELS]) == 0


def test_the_towers_are_validated_within_each_filter():
    dataset = load_dataset(shop.catalogue(), LABELS, Settings())
    validation = Validation(dataset, dataset.searches, np.arange(len(LABELS)), 0)
    names = [each.rpartition("-")[0] for each in dataset.ids]
    brandless = np.eye(48, dtype=np.float32)[np.unique(names, return_inverse=True)[1]]
    assert validation.score(brandless[dataset.searches.relevant.values], VectorIndex(brandless)) == 1


def test_a_rating_holds_under_a_filter_only_for_documents_that_were_shown_there():
    log = pl.DataFrame(
        {
            "search_id": [1, 1, 2],
            "query": "x",
            "doc_id": list("aba"),
            "clicked": 1,
            "land": ["GB", "GB", "FR"],
            "where": "(term k:v)",
        }
    )
    ratings = pl.DataFrame({"query": "x", "doc_id": ["a", "c"], "grade": [0, 3], "land": "GB"})
    labels = read_labels(log, list("abc"), Settings(), judgments=ratings).labels
    search = labels.searches.frame.rows().index(("x", "GB", "(term k:v)"))
    assert labels.docs.row(search).tolist() == [0, 1]
    assert labels.docs.holding(labels.grades).row(search).tolist() == [0, 3]


def test_a_column_named_where_that_holds_no_filters_is_context():
    reading = read_labels(
        {"query": ["x", "y"], "doc_id": ["a", "a"], "where": ["Leeds", "York"]}, ["a"], Settings()
    )
    assert [field.name for field in reading.context] == ["where"] and not reading.labels.filters.count()


def test_a_fit_takes_filters_that_are_all_different_or_empty_or_broken(tmp_path):
    spellings = "(range price :lt {})", "(range price :lt -{})", "(term gone:{})"
    labels = [
        pair | {"where": spellings[at % 3].format(100 + at)} for at, pair in enumerate(shop.pairs()[::2])
    ]
    config = {"towers": {"dimension": 8, "epochs": 1}, "ranker": {"trees": 5, "folds": 2}}
    report = fit_engine(shop.catalogue(), labels, tmp_path / "e", load_settings(config))
    # Nothing passes a third of the filters, so those searches must find nothing.
    assert all(0 < stage.means["recall@100"] < 1 for stage in report.sections[0].stages)
