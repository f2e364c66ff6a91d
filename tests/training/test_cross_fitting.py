"""The ranker must train on what it will be served."""

import numpy as np
import pytest
import shop
from engines import pipeline_of, prepared
from hypothesis import given
from hypothesis import strategies as st

from rankloom import Engine
from rankloom._arrays import Ragged
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.pipeline import Pipeline
from rankloom.settings import RankerSettings, load_settings
from rankloom.text import hash_texts
from rankloom.training import fitter
from rankloom.training.dataset import load_dataset
from rankloom.training.fit import fit_engine
from rankloom.training.ranker import Collected, _chances_as_negatives, collect
from rankloom.training.splits import FEWEST_QUERIES, split_searches

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "data", [(shop.catalogue(), shop.pairs()), shop.branches()], ids=["shop", "branches"]
)
def test_training_features_equal_those_of_a_search_on_the_saved_engine(tmp_path, monkeypatch, data):
    learned, learn = [], fitter.Fitter.learn
    monkeypatch.setattr(
        fitter.Fitter, "learn", lambda *args, **named: learned.append(learn(*args, **named)) or learned[-1]
    )
    settings = load_settings(shop.QUICK)
    fit_engine(*data, tmp_path / "e", settings)
    dataset = load_dataset(*data, settings)
    trained = Collected.concatenate(collect(learned[-1].pipeline, dataset.searches, np.arange(40)))

    served, retrieve = [], Pipeline.retrieve
    monkeypatch.setattr(Pipeline, "retrieve", lambda *args: served.append(retrieve(*args)) or served[-1])
    engine = Engine.open(tmp_path / "e")
    for at, search in enumerate(dataset.searches.labels.searches.frame.head(40).to_dicts()):
        engine.search(search.pop("query"), context=search)
        candidates, computed = served[-1].candidates, served[-1].features
        assert computed.names == trained.names
        assert candidates.docs.values.tolist() == trained.docs.row(at).tolist()
        np.testing.assert_allclose(
            computed.matrix, trained.matrix[trained.docs.owners == at], rtol=1e-5, atol=1e-6
        )


def test_no_training_row_has_features_learned_from_its_own_label(tmp_path, monkeypatch):
    """Each query has a document of its own, picked at random: only a leak can tell which."""
    random = np.random.default_rng(0)
    docs = [{"id": n, "title": f"item {random.bytes(4).hex()}"} for n in range(90)]
    labels = [{"query": f"item {random.bytes(4).hex()}", "doc_id": n} for n in range(90)]
    given_to_ranker, train_ranker = [], fitter.train_ranker
    monkeypatch.setattr(
        fitter, "train_ranker", lambda *args: given_to_ranker.extend(args[:2]) or train_ranker(*args)
    )
    fit_engine(docs, labels, tmp_path / "e", load_settings({"towers": {"epochs": 8}}))

    assert len(given_to_ranker) == 2
    for rows in given_to_ranker:
        answers = dict(zip(rows.names, rows.matrix[rows.grades > 0].T, strict=True))
        assert len(answers["popularity"]) >= 5
        for name in ["popularity", *(name for name in rows.names if name.startswith("votes"))]:
            assert not answers[name].any(), name
        assert (answers["1/rank:main"] == 1).mean() < 0.3


def test_every_second_fold_has_no_history_of_some_documents(tmp_path, monkeypatch):
    given, learn = [], fitter.Fitter.learn
    monkeypatch.setattr(
        fitter.Fitter, "learn", lambda *args, **named: given.append(args[1]) or learn(*args, **named)
    )
    settings = load_settings({"towers": {"enabled": False}, "ranker": {"trees": 5}})
    fit_engine(shop.catalogue(), shop.pairs(), tmp_path / "e", settings)
    first, second, third, fourth, final = (set(each.labels.docs.values) for each in given)
    assert len(first) == len(third) == len(final) == 240
    assert second != fourth
    assert 0.7 < len(second) / 240 < 0.9 and 0.7 < len(fourth) / 240 < 0.9


@pytest.mark.parametrize(("unlabelled", "chance"), [(1, 0.01), (5, 0.25), (10, 1)])
def test_a_document_that_no_label_names_is_a_negative_only_where_such_are_common(unlabelled, chance):
    docs = Ragged.from_lengths(np.arange(10), [10])
    candidates = Candidates.of({"keyword": Proposal(docs, np.ones(10))})
    chances = _chances_as_negatives(candidates, docs.values >= unlabelled)
    np.testing.assert_allclose(chances, [chance] * unlabelled + [1] * (10 - unlabelled))


def test_clicks_votes_and_cosines_can_only_raise_a_document(shop_engine):
    pipeline = pipeline_of(shop_engine)
    _, names, matrix = pipeline.retrieve(prepared(pipeline, "red couch", "acme torch")).features
    ranker, moved = pipeline.models.ranker, False
    for at, name in enumerate(names):
        if name.startswith(("popularity", "votes", "cosine", "1/rank:main", "1/rank:votes")):
            assert ranker.monotone_constraints[at] == 1
            raised = matrix.copy()
            raised[:, at] += 0.3
            change = ranker.predict(raised) - ranker.predict(matrix)
            assert change.min() >= 0, name
            moved |= change.max() > 0
    assert moved


@given(
    st.integers(FEWEST_QUERIES, 3000), st.integers(2, 6), st.sampled_from([100, 12_000]), st.integers(0, 9)
)
def test_a_split_keeps_each_query_text_on_one_side(count, folds, budget, seed):
    random = np.random.default_rng(seed)
    texts = np.concatenate([np.arange(count), random.zipf(1.5, count) % (2 * count)])
    keys, answerable = hash_texts(map(str, texts)), texts < count
    split = split_searches(keys, answerable, RankerSettings(folds=folds, max_queries=budget), seed)
    assert len(split.report) and len(split.validation)
    assert set(split.validation) < set(split.folds[0].unseen)
    unseen = np.concatenate([fold.unseen for fold in split.folds])
    assert len(set(unseen)) == len(unseen) and answerable[unseen].all()
    for fold in split.folds:
        assert not set(texts[fold.seen]) & set(texts[fold.unseen])
        assert not set(texts[split.report]) & set(texts[np.concatenate([fold.seen, fold.unseen])])
