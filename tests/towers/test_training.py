import signal
from dataclasses import replace

import numpy as np
import pytest
import shop
import torch
from engines import pipeline_of
from hypothesis import given
from hypothesis import strategies as st

import rankloom
from rankloom._arrays import Ragged, unit_rows
from rankloom.search.request import Request
from rankloom.settings import Settings
from rankloom.settings.towers import TowerRecipe, TowerSettings
from rankloom.towers import losses
from rankloom.towers.encoder import Ensemble
from rankloom.towers.examples import Bags, Batches
from rankloom.towers.network import _GatedSum
from rankloom.towers.table import EmbeddingTable
from rankloom.towers.trainer import Trainer
from rankloom.training.dataset import load_dataset
from rankloom.training.mining import fit_window, mine_negatives
from rankloom.training.towers import TowerJob

pytestmark = pytest.mark.slow

SMALL = TowerRecipe(dimension=32, epochs=4)


def job_for(docs, labels, held_out=0):
    dataset = load_dataset(docs, labels, Settings())
    rows = np.random.default_rng(0).permutation(len(dataset.searches.records))
    return TowerJob(dataset, dataset.searches, np.sort(rows[held_out:]), 0, validation_rows=rows[:held_out])


@pytest.fixture(scope="module")
def job():
    return job_for(shop.catalogue(), shop.click_log(), held_out=0)


@pytest.fixture(scope="module")
def validated():
    return job_for(shop.catalogue(), shop.pairs(), held_out=40)


def tastes(searches=1500):
    """Documents and queries all read alike: only a vector decides the click, through a hidden rotation."""
    random = np.random.default_rng(0)
    styles, rotation = random.normal(size=(30, 8)), random.normal(size=(8, 6))
    docs = [
        {"id": n, "title": "poster", "style": style, "year": n, "lat": n, "lon": n}
        for n, style in enumerate(styles)
    ]
    labels = [
        {
            "query": "poster",
            "doc_id": n,
            "taste": (styles[n] + random.normal(0, 0.1, 8)) @ rotation,
            "device": "ab"[at % 2],
        }
        for at, n in enumerate(random.integers(30, size=searches))
    ]
    return docs, labels


@given(st.lists(st.lists(st.integers(0, 19), max_size=9), min_size=1, max_size=80), st.integers(1, 40))
def test_the_table_kernels_equal_plain_pytorch(bags, width):
    bags = Ragged.from_lengths(np.array([row for bag in bags for row in bag], np.int32), list(map(len, bags)))
    generator = torch.Generator().manual_seed(width)
    weights, rates = torch.randn(20, width, generator=generator), torch.rand(20, generator=generator)
    fast, slow = EmbeddingTable(weights.clone(), rates), EmbeddingTable(weights.clone(), rates)
    for _ in range(2):
        torch.testing.assert_close(fast.pool(bags), slow.pool_on_device(bags), atol=1e-4, rtol=1e-4)
        gradients = torch.randn(bags.rows, width, generator=generator)
        fast.step(bags, gradients)
        slow.step_on_device(bags, gradients)
        torch.testing.assert_close(fast.weights, slow.weights, atol=1e-4, rtol=1e-4)


def test_the_merge_has_the_right_derivative():
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in [(3, 4, 5), (4,)]
    ]
    assert torch.autograd.gradcheck(_GatedSum.apply, inputs)


@pytest.mark.parametrize("shared", [True, False])
def test_the_encoder_without_pytorch_matches_the_trained_one(shared):
    job, recipe = job_for(*tastes(200)), SMALL.but(shared=shared)
    examples = job.examples(recipe)
    trainer = Trainer(examples, recipe, 0)
    trainer.train(examples, recipe, 2)
    network, towers = trainer.network, trainer.network.export()
    sides = (
        ("query", examples.queries, job.searches.records),
        ("document", examples.documents, job.dataset.segment.records),
    )
    for side, inputs, records in sides:
        trained = network.embed(side, Bags(*inputs), network.table.pool(inputs.bags)).detach().numpy()
        # The saved table is rounded to 8 bits.
        np.testing.assert_allclose(towers.encode(records, side), trained, atol=0.01)
        assert (towers.encode(records, side) * trained).sum(axis=1).min() > 0.9999


def test_a_supplied_vector_is_learned_where_only_it_decides_the_click():
    job = job_for(*tastes(), held_out=90)
    unified, text_only = (
        job.validation(job.train(SMALL.but(inputs=inputs), "cpu", "")[0]) for inputs in ("unified", "text")
    )
    assert unified > 0.85 and text_only < 0.3


def test_location_is_learned_and_may_be_missing():
    job = job_for(*shop.branches(), held_out=90)
    towers, _, _ = job.train(SMALL, "cpu", "")
    located = job.validation(towers)
    job.validation.queries = job.validation.queries.forgetting(1, np.random.default_rng(0))
    # Without a position the two branches tie, which is worth (1 + 1 / log2(3)) / 2 = 0.82.
    assert located > 0.95 and 0.72 < job.validation(towers) < 0.9


@pytest.mark.parametrize(
    "changes",
    [
        {"shared": False, "epochs": 10},
        {"grams": "characters"},
        {"grams": "words", "title_pairs": False},
        {"loss": "triplet", "margin": 0.3},
        {"loss": "triplet", "margin": 0.3, "offline_rounds": 2, "offline_window": (5, 40), "easy_to_hard": 4},
        {"popularity_power": 1, "frequency_correction": 1},
        {"offline_rounds": 1},
        {"transfer": "hard_to_easy"},
    ],
    ids=str,
)
def test_each_recipe_learns_the_shoppers_words(validated, changes):
    towers, _, _ = validated.train(SMALL.but(**changes), "cpu", "")
    assert validated.validation(towers) > 0.7  # Brand and colour alone give about 0.5.


def test_the_margin_is_the_best_on_validation(validated):
    recipe = SMALL.but(loss="triplet", epochs=1)
    scores = {
        margin: validated.train(recipe.but(margin=margin), "cpu", "")[2][-1] for margin in TowerJob.MARGINS
    }
    assert len(set(scores.values())) > 1
    assert validated.train(recipe, "cpu", "")[1].margin == max(scores, key=scores.get)


def test_training_stops_when_validation_does_and_keeps_the_best(job):
    examples, scores, tables = job.examples(SMALL), iter([0.1, 0.5, 0.4, 0.3, 0.9]), []
    trainer = Trainer(examples, SMALL, 0)
    run = trainer.train(
        examples, SMALL, 9, validate=lambda towers: tables.append(towers.table) or next(scores)
    )
    assert (run.best_epoch, run.epoch) == (2, 4)
    assert np.array_equal(trainer.network.export().table, tables[1])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"hard_positives": False}, 240),
        ({}, 270),
        ({"positives": "hard"}, 30),
        ({"positives": "impressions"}, 840),
    ],
)
def test_the_choice_of_positives(job, changes, expected):
    examples = job.examples(SMALL.but(**changes))
    assert len(examples.positives.values) == expected
    assert (examples.positives.find(examples.shown) < 0).all()


def one_batch(job, recipe, examples=None):
    examples = examples or job.examples(recipe)
    batches = Batches(examples, recipe.but(title_pairs=False), [0])
    pairs = batches.epoch(0)
    batch = batches.batch(pairs, 0, 0)
    return examples, batches, batch, pairs[: len(batch.target), 0]


def test_five_clicked_items_get_a_full_count_of_negatives_and_none_of_the_five():
    labels = [{"query": f"q{query}", "doc_id": 5 * query + n} for query in range(10) for n in range(5)]
    job = job_for([{"id": n, "title": f"d {n}"} for n in range(50)], labels)
    _, batches, batch, queries = one_batch(job, SMALL.but(loss="triplet", recall_at=5))
    negatives = batch.docs[losses.random_negatives(batch, batches.negatives_per_query)]
    assert negatives.shape == (len(queries), 50 // 5)
    assert (negatives // 5 != queries[:, None]).all()


@pytest.mark.parametrize("loss", ["softmax", "triplet"])
def test_no_loss_pushes_a_known_positive_away(loss):
    labels = [{"query": f"q{query}", "doc_id": (query + n) % 12} for query in range(10) for n in range(5)]
    job, recipe = job_for([{"id": n, "title": f"d {n}"} for n in range(12)], labels), SMALL.but(loss=loss)
    _, _, batch, queries = one_batch(job, recipe)
    scores = torch.zeros(len(queries), len(batch.docs), requires_grad=True)
    (
        losses.softmax_loss(scores, batch, recipe, 0.1)
        if loss == "softmax"
        else losses.triplet_loss(scores, batch, recipe, 0.2, 8)
    ).backward()
    is_positive = (batch.docs - queries[:, None]) % 12 < 5
    assert (scores.grad.numpy()[is_positive] <= 0).all()
    assert (scores.grad.numpy()[~is_positive] >= 0).all() and scores.grad.max() > 0


def test_online_hard_negatives_are_the_closest_other_documents_of_the_batch(job):
    recipe = SMALL.but(loss="triplet", random_negatives=0)
    _, _, batch, _ = one_batch(job, recipe)
    scores = torch.rand(
        len(batch.target), len(batch.docs), generator=torch.Generator().manual_seed(0)
    ).requires_grad_()
    losses.triplet_loss(scores, batch, recipe, 2.0, 0).backward()
    for row, gradient in enumerate(scores.grad):
        others = sorted(
            set(batch.target) - set(batch.known.row(row)), key=lambda column: -scores[row, column].item()
        )
        assert set(np.flatnonzero(gradient > 0)) == set(others[:2])


def test_shown_negatives_were_shown_to_that_search_and_not_clicked(job):
    _, _, batch, queries = one_batch(job, SMALL.but(shown_negatives=True))
    texts = job.searches.labels.searches.text("query")
    passed_over = {(row["query"], row["doc_id"]) for row in shop.click_log() if not row["clicked"]}
    assert (batch.shown >= 0).all()
    assert {
        (texts[int(q)], job.dataset.ids[doc]) for q, doc in zip(queries, batch.docs[batch.shown], strict=True)
    } <= passed_over


@pytest.mark.parametrize(("power", "low", "high"), [(0, 0.0, 0.03), (1, 0.6, 0.72)])
def test_random_negatives_follow_popularity(power, low, high):
    job = job_for(
        [{"id": n, "title": f"d {n}"} for n in range(100)],
        [{"query": f"q{n}", "doc_id": 0} for n in range(199)],
    )
    _, _, batch, _ = one_batch(job, SMALL.but(popularity_power=power, random_negatives=2000))
    assert low < (batch.docs[batch.random] == 0).mean() < high  # (199 + 1) / (199 + 100) by popularity


def test_mined_negatives_carry_their_share_of_the_loss(job):
    recipe = SMALL.but(loss="triplet", online_hard_negatives=0, easy_to_hard=3)
    examples = job.examples(recipe)
    mined = Ragged((examples.positives.values[examples.positives.offsets[:-1]] + 1) % 240, np.arange(271))
    _, _, batch, queries = one_batch(job, recipe, replace(examples, mined=mined))
    assert (batch.docs[batch.mined] == mined.values[queries]).all()
    scores = torch.zeros(len(queries), len(batch.docs))
    scores[np.arange(len(queries)), batch.mined] = 1
    batch = batch._replace(random=np.setdiff1d(batch.random, batch.mined))
    assert losses.triplet_loss(scores, batch, recipe, 0.2, 2).item() == pytest.approx((3 * 0.2 + 1.2) / 4)


def test_offline_negatives_lie_in_the_rank_window_and_are_never_positives():
    random = np.random.default_rng(0)
    queries, documents = (unit_rows(random.normal(size=(n, 8)).astype(np.float32)) for n in (20, 800))
    order = np.argsort(-queries @ documents.T, axis=1)
    known = Ragged.from_lengths(order[:, 100:480].ravel(), [380] * 20)
    mined = mine_negatives(queries, documents, known, (101, 500), 0)
    assert mined.lengths.min() >= 8
    for query in range(20):
        assert set(mined.row(query)) <= set(order[query, 480:500])


def test_a_window_past_a_small_catalogue_adapts_with_a_notice(capsys):
    assert fit_window((101, 500), 50) == (5, 25)
    assert "mining ranks 5-25 instead" in capsys.readouterr().err
    assert fit_window((101, 500), 1) == (1, 1)


def test_the_concatenated_cosine_is_proportional_to_the_weighted_sum(job):
    members = tuple(job.train(SMALL.but(epochs=1, dimension=width), "cpu", "")[0] for width in (16, 32))
    queries, documents, weights = job.searches.records, job.dataset.segment.records, (1.0, 0.25)

    def cosines(model):
        return model.encode(queries, "query") @ model.encode(documents, "document").T

    weighted = sum(weight * cosines(member) for weight, member in zip(weights, members, strict=True))
    np.testing.assert_allclose(
        cosines(Ensemble(members, weights)), weighted / np.hypot(*weights) / 2**0.5, atol=1e-5
    )


def test_a_useless_partner_gets_little_weight(validated):
    partner = {"dimension": 4, "epochs": 1, "learning_rate": 1e-6}
    weights = validated.run(TowerSettings(**SMALL.model_dump(), partners=[partner])).settings.weights
    assert weights[0] == 1 and weights[1] <= 0.25


@pytest.mark.parametrize("combine", ["concatenate", "cascade"])
def test_an_engine_serves_an_ensemble(tmp_path, combine):
    towers = shop.QUICK["towers"] | {
        "combine": combine,
        "partners": [{"offline_rounds": 1, "easy_to_hard": 1}],
    }
    engine = rankloom.fit(
        shop.catalogue(), shop.pairs(), tmp_path / "e", config=shop.QUICK | {"towers": towers}
    )
    assert engine.search("green couch globex")[0].id == "sofa-green-globex"
    pipeline = pipeline_of(tmp_path / "e")
    queries = pipeline.prepare(pipeline.models.read_queries(["green couch"], None))
    docs, scores = pipeline.search(queries, Request(k=5, stage="embedding"))
    name = {"concatenate": "main", "cascade": "cascade"}[combine]
    records, rows = pipeline.snapshot.records(docs.values)
    np.testing.assert_allclose(
        scores, records.embeddings[name][rows] @ queries.records.embeddings[name][0], atol=1e-5
    )
    assert records.embeddings["main"].shape[1] == {"concatenate": 64, "cascade": 32}[combine]


def test_a_fit_resumes_after_ctrl_c_and_ends_as_if_never_stopped(shop_engine, tmp_path, monkeypatch):
    steps, step = [], Trainer.step

    def counted(*args, **named):
        steps.append(None)
        if len(steps) == 30:
            signal.raise_signal(signal.SIGINT)
        return step(*args, **named)

    def fit(folder):
        return rankloom.fit(shop.catalogue(), shop.pairs(), tmp_path / folder, config=shop.QUICK)

    monkeypatch.setattr(Trainer, "step", counted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit("e")
        assert [path.name for path in tmp_path.iterdir()] == ["e.unfinished"]
        resumed, in_two_goes = fit("e"), len(steps)
        fit("whole")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(steps) == 2 * in_two_goes
    assert list(resumed.search("blue torch")) == list(rankloom.Engine.open(shop_engine).search("blue torch"))
    assert not (tmp_path / "e.unfinished").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("loss", ["softmax", "triplet"])
def test_cuda_learns_as_the_cpu_does(validated, loss):
    recipe = SMALL.but(loss=loss, margin=0.3)
    on_cpu, on_cuda = (
        validated.validation(validated.train(recipe, device, "")[0]) for device in ("cpu", "cuda")
    )
    assert on_cuda == pytest.approx(on_cpu, abs=0.05)
