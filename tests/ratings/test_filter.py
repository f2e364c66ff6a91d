import shutil
from dataclasses import replace

import numpy as np
import pytest
import shop
from engines import engine_and_store, store_of

import rankloom
from rankloom._errors import InputError
from rankloom.ratings.filter_training import FilterRenewal, remove_filter, train_filter
from rankloom.ratings.recall_bound import choose_threshold, fewest_queries
from rankloom.search.pipeline import Pipeline
from rankloom.search.request import Request
from rankloom.tables import read_table
from rankloom.tables.schema import Field

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def filtered_store(filtered_folder):
    with store_of(filtered_folder) as store:
        yield store


@pytest.fixture(scope="module")
def filtered(filtered_store):
    return rankloom.Engine(filtered_store)


def ids(hits):
    return [hit.id for hit in hits]


def test_precision_rises_on_new_queries_within_the_stated_loss_of_recall(filtered, rater):
    precision_before, relevant_before = rater.measure(filtered, "unfiltered")
    precision_after, relevant_after = rater.measure(filtered, "ranked")
    assert precision_after > precision_before + 0.1
    assert relevant_after >= 0.95 * relevant_before


@pytest.mark.parametrize("together", [0.0, 0.7, 1.0])
def test_the_threshold_holds_at_its_confidence_however_much_a_querys_results_go_together(together):
    from scipy.special import ndtr

    random, losses = np.random.default_rng(0), []
    for _ in range(150):
        queries = np.repeat(np.arange(200), random.integers(1, 8, 200))
        shared, own = random.normal(size=200)[queries], random.normal(size=len(queries))
        scores = together**0.5 * shared + (1 - together) ** 0.5 * own
        losses.append(ndtr(choose_threshold(scores, queries, 0.1)))
    assert np.mean(np.array(losses) > 0.1) <= 0.05
    assert np.mean(losses) > 0.04  # A threshold that removes nothing would hold too.


def test_too_few_queries_give_no_threshold():
    needed = fewest_queries(0.05)
    assert needed == 59
    assert choose_threshold(np.arange(needed) * 1.0, np.arange(needed), 0.05) == 0
    assert choose_threshold(np.arange(needed - 1) * 1.0, np.arange(needed - 1), 0.05) is None


def test_the_filter_only_removes_and_says_what(filtered, filtered_store):
    query = "red couch"
    plain = filtered.search(query, 20, stage="unfiltered", explain=True)
    hits = filtered.search(query, 20, explain=True)
    removed = [each for each in ids(plain) if each not in ids(hits)]
    kept = [each for each in ids(plain) if each in ids(hits)]
    assert removed and kept and ids(hits)[: len(kept)] == kept
    assert hits.notices == (f"the relevance filter removed {len(removed)} of the best 20 results.",)
    assert removed[0] in hits.plan[-1]
    threshold = filtered_store.latest().models.relevance.threshold
    assert all(hit.explanation["relevance"] >= threshold for hit in hits)
    assert plain.notices == () and "relevance" not in plain[0].explanation


@pytest.mark.parametrize("quantile", [0, 0.2, 0.6, 0.9, 1])
def test_pages_neither_overlap_nor_leave_a_gap_and_batches_agree(filtered_store, quantile):
    """With few candidates a tier, long pages need several tiers."""
    snapshot, models = filtered_store.latest().snapshot, filtered_store.latest().models
    models = replace(models, settings=models.settings.but(ranker=models.settings.ranker.but(candidates=8)))
    texts = ["red couch", "acme", "guarantee", "blue torch sale", "zzz", ""]
    pipeline = Pipeline(snapshot, models)
    queries = pipeline.prepare(models.read_queries(texts, None))
    threshold = np.quantile(pipeline.tiers(queries, Request(k=1))[0].evidence["filter"].chances, quantile)
    relevance = replace(models.relevance, threshold=threshold, judges_other_results=True)
    pipeline = Pipeline(snapshot, replace(models, relevance=relevance))
    whole = pipeline.search(queries, Request(k=500))
    assert quantile > 0.2 or whole.docs.lengths.max() > 20
    for row, text in enumerate(texts):
        everything = whole.docs.row(row).tolist()
        assert len(set(everything)) == len(everything)
        assert (np.diff(whole.docs.holding(whole.scores).row(row)) <= 0).all()
        one = pipeline.prepare(models.read_queries([text], None))
        for k in (1, 3, 7, 8, 9, 15, 41, 100):
            assert pipeline.search(one, Request(k=k)).docs.values.tolist() == everything[:k]


def test_an_open_engine_sees_the_filter_come_and_go(filtered_folder, tmp_path):
    folder = shutil.copytree(filtered_folder, tmp_path / "copy")
    with rankloom.Engine.open(folder) as reader, engine_and_store(folder) as (writer, store):
        before = ids(reader.search("red couch", 20))
        writer.add([{"id": "new", "title": "Hammock"}])
        assert (
            len(reader.search("red couch", 20))
            < 20
            == len(reader.search("red couch", 20, stage="unfiltered"))
        )
        assert remove_filter(store) and not remove_filter(store)
        assert len(reader.search("red couch", 20)) == 20 > len(before)


def test_queries_that_the_fit_saw_never_teach_features_learned_from_labels(folder, ratings):
    with engine_and_store(folder) as (engine, store):
        seen = [
            {"query": pair["query"], "doc_id": hit.id, "grade": int(hit.id == pair["doc_id"])}
            for pair in shop.pairs()[::2]
            for hit in engine.search(pair["query"], 20)
        ]
        only_seen = train_filter(store, read_table(seen), 0.1)
        assert "bm25" in only_seen.model.features and only_seen.measured.queries == 120
        learned = ("votes", "cosine", "popularity", "needed", "1/rank:main", "1/rank:votes", "like_leaders")
        assert not [name for name in only_seen.model.features if any(each in name for each in learned)]

        mixed = train_filter(store, read_table(seen[:600] + ratings), 0.05)
        assert "cosine:main" in mixed.model.features and mixed.measured.queries == 200
        assert mixed.remarks[0].startswith("30 rated queries only checked")


def test_a_kind_of_result_that_was_not_rated_stays_on_the_first_page(folder, rater):
    with engine_and_store(folder) as (engine, store):
        rated = [
            {"query": query, "doc_id": hit.id, "grade": int(rater.is_relevant(query, hit.id))}
            for query in rater.rated_queries
            for hit in engine.search(query, 20, stage="keyword")
        ]
        assert not train_filter(store, read_table(rated), 0.1).judges_other_results
        plain = engine.search("couch", stage="unfiltered")
        assert len(plain) == 10 and not any("keyword" in sources for sources in plain._sources)
        assert ids(engine.search("couch")) == ids(plain)


def test_what_a_corrected_word_finds_is_not_removed(filtered_store):
    pipeline = Pipeline.latest(filtered_store)
    strict = replace(pipeline.models, relevance=replace(pipeline.models.relevance, threshold=2.0))
    queries = pipeline.prepare(strict.read_queries(["red sofa", "red soffa"], None))
    assert replace(pipeline, models=strict).search(queries, Request()).docs.lengths.tolist() == [0, 10]


def test_an_engine_without_labels_can_have_a_filter(tmp_path, rater):
    rankloom.fit(shop.catalogue(), None, folder := tmp_path / "plain.engine").close()
    with engine_and_store(folder) as (engine, store):
        train_filter(store, read_table(rater.rate(engine, rater.rated_queries)), 0.1)
        assert rater.measure(engine, "ranked")[0] > rater.measure(engine, "unfiltered")[0]
        assert engine.search("red sofa", explain=True)[0].explanation["drivers"][0]["feature"] == "bm25/best"
        assert len(engine.search("zzz")) == 0


@pytest.mark.parametrize(
    ("choose", "loss", "message"),
    [
        (lambda rows: rows[:300], 0.05, "needs 59 distinct queries with a result rated relevant, and there"),
        (lambda rows: [row for row in rows if row["grade"]], 0.05, "needs 20 results rated 0"),
        (lambda rows: [row | {"doc_id": "gone"} for row in rows[:50]], 0.05, "there are 0"),
        (lambda rows: rows, 5, "at most 0.5"),
        (lambda rows: rows, float("nan"), "at most 0.5"),
    ],
)
def test_ratings_that_cannot_give_a_filter_are_refused(folder, ratings, choose, loss, message):
    with store_of(folder) as store:
        with pytest.raises(InputError, match=message):
            train_filter(store, read_table(choose(ratings)), loss)
        assert store.latest().models.relevance is None


def test_irrelevant_results_of_a_single_query_give_no_filter(folder, ratings):
    with engine_and_store(folder) as (engine, store):
        wrong = [{"query": "sofa", "doc_id": hit.id, "grade": 0} for hit in engine.search("sofa", 25)]
        with pytest.raises(InputError, match="Rate the results of more queries"):
            train_filter(store, read_table([row for row in ratings if row["grade"]] + wrong), 0.05)


def test_ratings_that_new_models_cannot_read_end_the_filter_and_not_the_refit(
    filtered_store, ratings, capsys
):
    snapshot, old = filtered_store.latest().snapshot, filtered_store.latest().models
    place = Field(name="location", kind="location", columns=("lat", "lon"))
    pipeline = Pipeline(snapshot, replace(old, context=(place,), relevance=None))
    renewal = FilterRenewal(old.relevance, read_table([ratings[0] | {"lat": 999, "lon": 0}]), 0)
    renewal.observe(pipeline)
    assert renewal.finish(pipeline).relevance is None
    assert "latitude" in capsys.readouterr().err
