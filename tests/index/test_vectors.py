import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom import InputError
from rankloom._arrays import unit_rows
from rankloom.index.batch_scan import nearest_rows
from rankloom.index.codes import Codes, best_by_codes
from rankloom.index.exact import best_among
from rankloom.index.subset import Subset, mask_of
from rankloom.index.vectors import Truth, VectorIndex, build_vector_index
from rankloom.settings.index import IndexSettings

FAMILIES = [{"kind": kind} for kind in ("opq", "pq", "hnsw", "lsh", "tree")] + [
    {"factory": factory} for factory in ("IVF64,SQ8,RFlat", "PCA16,HNSW16", "PQ10x4np", "IDMap,LSHr")
]


def clustered(count, dimension=20, seed=0):
    centres = np.random.default_rng(0).normal(size=(40, dimension))
    random = np.random.default_rng(seed)
    noisy = centres[random.integers(40, size=count)] + 0.8 * random.normal(size=(count, dimension))
    return unit_rows(noisy).astype(np.float32)


VECTORS, TUNING, QUERIES = clustered(6000), clustered(150, seed=1), clustered(100, seed=2)
COSINES = QUERIES @ VECTORS.T


@pytest.fixture(scope="module", params=FAMILIES, ids=lambda family: next(iter(family.values())))
def index(request):
    built = build_vector_index(VECTORS, TUNING, IndexSettings(**request.param), 0)
    return VectorIndex.from_tree(VECTORS, built.to_tree())


@given(st.integers(0, 999), st.integers(0, 300), st.integers(1, 12), st.integers(1, 400), st.booleans())
def test_an_exact_scan_equals_sorting_every_cosine(seed, count, queries, k, filtered):
    vectors, asked = clustered(count, 7, seed), clustered(queries, 7, seed + 1)
    mask = np.random.default_rng(seed).random(count) < (0.3 if filtered else 2)
    rows, scores = VectorIndex(vectors).nearest(asked, k, Subset(mask) if filtered else None)
    for query, cosines in enumerate(asked @ vectors.T):
        own = rows.holding(scores).row(query)
        np.testing.assert_allclose(own, np.sort(cosines[mask])[::-1][:k], atol=1e-6)
        np.testing.assert_allclose(own, cosines[rows.row(query)], atol=1e-6)
        assert mask[rows.row(query)].all()


@given(st.integers(0, 999), st.sampled_from([1, 7, 32, 100]), st.integers(1, 60), st.sampled_from([1e-3, 1]))
def test_a_scan_of_bytes_finds_what_a_scan_of_floats_does(seed, dimension, k, spread):
    random = np.random.default_rng(seed)
    vectors = unit_rows(1 + spread * random.normal(size=(203, dimension))).astype(np.float32)
    asked, vectors, rows = vectors[:3] * np.float32([[1], [0], [-1]]), vectors[3:], np.arange(0, 200, 3)
    fast = best_by_codes(asked, vectors, *Codes.of(vectors), rows, k)
    slow = best_among(asked, vectors, rows[None], mask_of(None), k)
    assert [each.tolist() for each in fast] == [each.tolist() for each in slow[:3]]


@pytest.mark.slow
def test_the_recall_target_holds_on_other_queries_with_exact_cosines(index):
    rows, scores = index.nearest(QUERIES, 10)
    np.testing.assert_allclose(scores, COSINES[rows.owners, rows.values], atol=1e-6)
    assert (scores.reshape(-1, 10) >= np.sort(COSINES)[:, -10, None] - 1e-6).mean() >= 0.95
    assert index.ann is not None


@pytest.mark.parametrize("allowed_count", [0, 5, 150, 3000])
def test_a_filter_far_from_the_query_is_never_short(index, allowed_count):
    mask = np.zeros(len(VECTORS), bool)
    mask[np.argsort(COSINES[0])[:allowed_count]] = True
    for nprobe in None, 1:
        rows, _ = index.nearest(QUERIES[:3], 100, Subset(mask), nprobe)
        assert rows.lengths.tolist() == [min(100, allowed_count)] * 3
        assert mask[rows.values].all() and len(set(rows.row(0))) == len(rows.row(0))


def test_a_filter_keeps_recall(index):
    mask = np.random.default_rng(0).random(len(VECTORS)) < 0.5
    _, scores = index.nearest(QUERIES, 10, Subset(mask))
    assert (scores.reshape(-1, 10) >= np.sort(COSINES[:, mask])[:, -10, None] - 1e-6).mean() >= 0.95


def test_a_selective_filter_gets_an_exact_scan(index):
    assert index.describe(100, Subset(np.arange(len(VECTORS)) < 60)) == "exact scan of 60 vectors"


def test_a_large_k_is_filled_and_a_blank_query_finds_nothing(index):
    rows, _ = index.nearest(np.vstack([QUERIES[:1], 0 * QUERIES[:1]]), 10_000, None, 1)
    assert sorted(rows.row(0)) == list(range(len(VECTORS))) and not len(rows.row(1))


@pytest.mark.parametrize("radius", [0.1, 0.4, 1.5])
def test_a_radius_admits_nothing_outside_and_exactly_misses_nothing(index, radius):
    found = expected = 0
    for query in range(20):
        inside = set(np.flatnonzero(COSINES[query] >= 1 - radius - 1e-6))
        assert set(index.within(QUERIES[query, None], radius, None, None, True)) == inside
        approximate = set(index.within(QUERIES[query, None], radius, None, None, False))
        assert approximate <= inside
        found, expected = found + len(approximate), expected + len(inside)
    assert found >= 0.85 * expected


@pytest.mark.parametrize("kind", ["exact", "pq", "hnsw", "lsh", "tree"])
def test_unselected_and_blank_vectors_are_never_found(kind):
    vectors, selected = VECTORS[:2500].copy(), np.arange(2500) % 2 == 0
    vectors[:10] = 0
    index = build_vector_index(vectors, TUNING, IndexSettings(kind=kind, nprobe=2), 0, selected=selected)
    assert sorted(index.nearest(QUERIES[:1], 2500)[0].values) == list(range(10, 2500, 2))
    assert not (index.nearest(QUERIES, 10)[0].values % 2).any()
    assert set(index.nearest(QUERIES[:1], 50, Subset(np.arange(2500) < 14))[0].values) == {10, 12}


@pytest.mark.parametrize("family", FAMILIES[:6], ids=str)
@pytest.mark.parametrize("count", [0, 1, 111, 255])
def test_too_few_vectors_stay_exact_and_say_so(family, count, capsys):
    index = build_vector_index(VECTORS[:count], TUNING, IndexSettings(**family), 0)
    assert index.nearest(QUERIES[:1], 300)[0].values.tolist() == np.argsort(-COSINES[0, :count]).tolist()
    assert "too few" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["opq", "pq", "lsh"])
def test_a_dimension_that_the_code_does_not_divide(kind, capfd):
    vectors, queries = clustered(1200, 13), clustered(50, 13, 1)
    index = build_vector_index(vectors, queries, IndexSettings(kind=kind, code_bytes=3), 0)
    assert Truth(index, queries).recall(index) >= 0.98
    assert "WARNING" not in capfd.readouterr().err


def test_identical_vectors_can_be_indexed():
    for kind in "pq", "tree", "lsh", "hnsw":
        index = build_vector_index(VECTORS[[0] * 1100], TUNING[:20], IndexSettings(kind=kind), 0)
        assert len(set(index.nearest(QUERIES[:1], 30)[0].values)) == 30


@pytest.mark.parametrize("factory", ["Nonsense", "IVF99999,Flat", "IVF16,PQ7"])
def test_a_factory_string_that_cannot_work_is_refused(factory):
    with pytest.raises(InputError, match="Faiss cannot build"):
        build_vector_index(VECTORS, TUNING, IndexSettings(factory=factory), 0)


@pytest.mark.parametrize(("rows", "k"), [(1, 1), (50, 50), (5000, 1), (5000, 120)])
def test_a_batch_scan_equals_a_stable_sort_of_all_products(rows, k):
    random = np.random.default_rng(0)  # Whole numbers: their products are exact, and often tie.
    queries, vectors = (random.integers(-3, 4, (count, 5)).astype(np.float32) for count in (300, rows))
    expected = np.argsort(-(queries @ vectors.T), axis=1, kind="stable")[:, :k]
    assert (nearest_rows(queries, vectors, k) == expected).all()
