import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rankloom._arrays import Ragged
from rankloom.index.bm25 import K1, B
from rankloom.index.postings import Postings, find_hashes
from rankloom.index.subset import Subset
from rankloom.text import hash_texts

WORDS = hash_texts(f"w{number}" for number in range(60))


def corpus(random, documents):
    """Zipf's law gives lists from a few postings to most documents, so that pruning has work to do."""
    lengths = random.integers(0, 12, documents)
    words = (np.exp(random.random(lengths.sum()) ** 2 * np.log(len(WORDS))) - 1).astype(int)
    rows = Ragged.from_lengths(words, lengths)
    counts = np.zeros((documents, len(WORDS)))
    np.add.at(counts, (rows.owners, words), 1)
    return Postings.build([rows.holding(WORDS[words])]), counts


@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from([0, 1, 40, 700, 13_000]),
    st.sampled_from([1, 3, 100, 20_000]),
    st.sampled_from([None, 0.0, 0.01, 0.5]),
    st.sampled_from([0.3, 5.5, 40.0]),
)
def test_top_k_equals_scoring_every_document(seed, documents, k, allowed_share, average):
    random = np.random.default_rng(seed)
    postings, counts = corpus(random, documents)
    allowed = None if allowed_share is None else Subset(random.random(documents) < allowed_share)
    asked = [random.permutation(len(WORDS))[:size] for size in (0, 1, 2, 3, 3, 8)] + [np.arange(3)]
    terms = Ragged.from_lengths(np.concatenate(asked), list(map(len, asked)))
    weights = np.log((documents + 1) / ((counts > 0).sum(axis=0) + 0.5))

    docs, scores = postings.top_k(
        terms.holding(WORDS[terms.values]), weights[terms.values], average, k, allowed
    )

    factors = counts * (K1 + 1) / (counts + K1 * (1 - B + B * counts.sum(axis=1, keepdims=True) / average))
    for query, words in enumerate(asked):
        expected = factors[:, words] @ weights[words] * (1 if allowed is None else allowed.mask)
        found, own = docs.row(query), docs.holding(scores).row(query)
        np.testing.assert_allclose(own, np.sort(expected[expected > 0])[::-1][:k], rtol=1e-5)
        np.testing.assert_allclose(own, expected[found], rtol=1e-5)
        assert len(set(found)) == len(found)


def test_ties_go_to_the_earlier_document():
    rows = Ragged.from_lengths(np.tile(WORDS[:2], 9000), np.full(9000, 2))
    docs, _ = Postings.build([rows]).top_k(Ragged.from_lengths(WORDS[:2], [2]), np.ones(2), 2, 5)
    assert docs.values.tolist() == [0, 1, 2, 3, 4]


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 5, 300]))
def test_frequencies_and_masks_equal_counting(seed, documents):
    postings, counts = corpus(np.random.default_rng(seed), documents)
    assert postings.document_frequencies(WORDS).tolist() == (counts > 0).sum(axis=0).tolist()
    assert postings.holding(WORDS[[7, 30]]).tolist() == counts[:, [7, 30]].any(axis=1).tolist()


@given(st.sets(st.integers(0, 2**64 - 1)), st.lists(st.integers(0, 2**64 - 1)))
def test_find_hashes_equals_a_dict_even_when_hashes_are_not_spread(held, others):
    ordered, wanted = sorted(held), [*held, *others]
    places = {value: at for at, value in enumerate(ordered)}
    found = find_hashes(np.array(ordered, np.uint64), np.array(wanted, np.uint64))
    assert found.tolist() == [places.get(value, -1) for value in wanted]


@given(st.integers(0, 2**32 - 1))
def test_top_k_of_lists_that_are_spread_over_many_windows(seed):
    postings, _ = corpus(np.random.default_rng(seed), 3000)
    spread = postings._replace(docs=postings.docs * np.int32(1000), documents=3_000_000)
    asked = Ragged.from_lengths(WORDS[[0, 3, 20, 50]], [4]), np.array([1.0, 2, 3, 4]), 5.5, 50
    (docs, scores), (far_docs, far_scores) = postings.top_k(*asked), spread.top_k(*asked)
    assert (far_docs.values.tolist(), far_scores.tolist()) == ((1000 * docs.values).tolist(), scores.tolist())
