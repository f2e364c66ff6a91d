"""A simulated shop: documents about topics, in a language of made-up words whose frequencies follow Zipf.

Most titles and queries start with their topic's own word, as real ones name a kind of product. So the
embeddings cluster, but not so cleanly that one cluster holds all of a query's neighbours.
"""

import numpy as np
import polars as pl

BRANDS = 100
_WORDS = 200_000
_WORDS_PER_TOPIC = 300
_DOCUMENTS_PER_TOPIC = 500
_TOPICAL_SHARE, _NAMED_SHARE = 0.6, 0.85
_CONSONANTS, _VOWELS = "bcdfghjklmnprtvwxz", "aiou"  # No ending that an English stemmer would remove.


def _vocabulary(random):
    syllables = np.array([consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS])
    drawn = syllables[random.integers(len(syllables), size=(2 * _WORDS, 4))]
    words = dict.fromkeys("".join(row[: 2 + at % 3]) + "k" for at, row in enumerate(drawn.tolist()))
    return pl.Series(list(words)[:_WORDS])


def _zipf(random, size, shape):
    return (np.exp(random.random(shape) * np.log(size + 1)) - 1).astype(np.int32)


def simulate(documents, queries):
    """A catalogue, and (query, doc_id) pairs. A query is 2 to 4 words of its document, common ones too.

    Titles have 3 to 7 words and descriptions 10 to 30. Brands and prices are uniform and independent of the
    text, so one brand is a filter of 1%, and half of the price range is one of 50%.
    """
    random = np.random.default_rng(0)
    vocabulary = _vocabulary(random)
    topics = random.integers(100, _WORDS, (documents // _DOCUMENTS_PER_TOPIC + 1, _WORDS_PER_TOPIC), np.int32)
    topic_of = random.integers(len(topics), size=documents)

    topics[:, 0] = 1000 + np.arange(len(topics))

    def text(shortest, longest, named_share=0):
        shape = documents, longest
        topical = topics[topic_of[:, None], _zipf(random, _WORDS_PER_TOPIC, shape)]
        words = np.where(random.random(shape) < _TOPICAL_SHARE, topical, _zipf(random, _WORDS, shape))
        words[:, 0] = np.where(random.random(documents) < named_share, topics[topic_of, 0], words[:, 0])
        return words, joined(words, random.integers(shortest, longest + 1, documents))

    def joined(words, lengths):
        columns = [
            vocabulary.gather(words[:, at]).set(pl.Series(lengths <= at), None)
            for at in range(words.shape[1])
        ]
        return pl.select(pl.concat_str(columns, separator=" ", ignore_nulls=True)).to_series()

    (title_words, titles), (description_words, descriptions) = text(3, 7, _NAMED_SHARE), text(10, 30)
    catalogue = pl.DataFrame(
        {
            "id": [f"d{number}" for number in range(documents)],
            "title": titles,
            "description": descriptions,
            "brand": [f"brand{number}" for number in random.integers(BRANDS, size=documents)],
            "price": random.uniform(0, 100, documents).round(2),
        }
    )
    wanted = random.integers(documents, size=queries)
    others = random.permuted(np.hstack([title_words[wanted, 1:3], description_words[wanted, :2]]), axis=1)
    texts = joined(np.hstack([title_words[wanted, :1], others[:, :3]]), random.integers(2, 5, queries))
    return catalogue, pl.DataFrame({"query": texts, "doc_id": catalogue["id"].gather(wanted)})
