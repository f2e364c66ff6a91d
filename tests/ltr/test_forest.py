from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom._errors import InputError
from rankloom.ltr._forest import LEAF, Forest

STUMP = {
    "n_features": 2,
    "tree_offsets": [0, 3],
    "feature": [1, LEAF, LEAF],
    "threshold": [0.5, 0, 0],
    "left": [1, 0, 0],
    "right": [2, 0, 0],
    "value": [0, -1, 3],
}


def random_tree(random, n_leaves, thresholds, chain=False):
    n = 2 * n_leaves - 1
    feature, left, leaves = np.full(n, LEAF), np.zeros(n, int), [0]
    for child in range(1, n, 2):
        node = leaves.pop(-1 if chain else random.integers(len(leaves)))
        feature[node], left[node] = random.integers(3), child
        leaves += [child, child + 1]
    return Forest(
        n_features=4, tree_offsets=[0, n], feature=feature, threshold=random.choice(thresholds, n), left=left,
        right=left + 1, missing_left=random.random(n) < 0.5, value=random.normal(size=n), base_score=0.25,
    )  # fmt: skip


def walk(forest, row):
    score = forest.base_score
    for node in forest.tree_offsets[:-1]:
        while forest.feature[node] != LEAF:
            x = row[forest.feature[node]]
            goes_left = forest.missing_left[node] if np.isnan(x) else x <= forest.threshold[node]
            node = forest.left[node] if goes_left else forest.right[node]
        score += forest.value[node]
    return score


@given(
    seed=st.integers(0, 10_000),
    leaves=st.lists(st.sampled_from([1, 2, 31, 255, 256]), min_size=1, max_size=18),
    oversize=st.booleans(),
    n_rows=st.sampled_from([0, 1, 63, 65, 192, 256, 300]),
    n_thresholds=st.sampled_from([3, 60, 2000]),
)
def test_scores_equal_a_plain_walk(seed, leaves, oversize, n_rows, n_thresholds):
    random = np.random.default_rng(seed)
    thresholds = np.append(random.normal(size=n_thresholds), [0, -0.0, np.inf, -np.inf]).astype(np.float32)
    sizes = leaves + [257] * oversize
    forest = Forest.concatenate([random_tree(random, n, thresholds, random.random() < 0.1) for n in sizes])
    near = np.concatenate([thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)])
    X = random.choice(near, (n_rows, 4))
    X[random.random(X.shape) < 0.1] = np.nan
    assert forest.predict(X).tolist() == [walk(forest, row) for row in X]
    np.testing.assert_allclose(forest.contributions(X).sum(axis=1), forest.predict(X), atol=1e-9)


def test_contributions_are_measured_from_the_covered_mean():
    shares = Forest(**STUMP, cover=[4, 3, 1], base_score=10).contributions([[9, 0], [9, 1]])
    assert shares.tolist() == [[0, -1, 10], [0, 3, 10]]


def test_many_threads_may_score_at_once():
    random = np.random.default_rng(0)
    forest = Forest.concatenate([random_tree(random, 31, random.normal(size=50)) for _ in range(40)])
    batches = list(random.normal(size=(64, 300, 4)))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(
            list(pool.map(forest.predict, batches)), list(map(forest.predict, batches))
        )


def test_first_trees():
    forest = Forest.concatenate([Forest(**STUMP)] * 3)
    assert [forest.first(n).predict([[0, 1]])[0] for n in (0, 2, 9)] == [0, 6, 9]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"left": [0, 0, 0]}, "cycle"),
        ({"right": [3, 0, 0]}, "outside its tree"),
        ({"right": [1, 0, 0]}, "exactly one parent"),
        ({"feature": [2, LEAF, LEAF]}, "tests feature 2"),
        ({"feature": [2**32, LEAF, LEAF]}, "32-bit"),
        ({"feature": [10**30, LEAF, LEAF]}, "in range"),
        ({"n_features": 10**9}, "are allowed"),
        ({"tree_offsets": [0, 2]}, "tree_offsets"),
        ({"value": [0, 1]}, "2 entries for 3 nodes"),
        ({"value": [0, np.inf, 0]}, "not finite"),
        ({"threshold": [np.nan, 0, 0]}, "NaN"),
    ],
)
def test_anything_but_trees_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        Forest(**STUMP | change)
