"""A snapshot of several segments with deletions, against one list of the live documents."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankloom.index.segment import Segment
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.records import Records, analyze_documents
from rankloom.tables import read_table
from rankloom.tables.schema import Field, Schema
from rankloom.text import Analyzer
from rankloom.text.tokens import terms_of

ANALYZER, FIELDS = Analyzer("none"), ["title", "text"]
SCHEMA = Schema(
    fields=tuple(Field(name=name, kind="text", columns=(name,)) for name in FIELDS), title="title"
)
words = st.lists(st.sampled_from("abcd"), min_size=1, max_size=3)
# Each document's words by field, and whether it is live.
segments = st.lists(
    st.lists(st.tuples(words, words, st.booleans()), min_size=1, max_size=4), min_size=1, max_size=3
)


def segment_of(number, documents):
    ids = [f"鞋{number}-{at}" for at in range(len(documents))]
    texts = {name: [" ".join(each[at]) for each in documents] for at, name in enumerate(FIELDS)}
    segment = Segment.build(
        ids, analyze_documents(read_table({"id": ids, **texts}), SCHEMA, ANALYZER), "title"
    )
    deleted = np.flatnonzero([not is_live for *_, is_live in documents])
    return segment.without(deleted) if len(deleted) else segment


@given(segments, st.randoms())
def test_statistics_views_and_records(segments, chance):
    snapshot = SegmentSnapshot(*(segment_of(number, each) for number, each in enumerate(segments)))
    documents = [each for segment in segments for each in segment]
    live = [each for each in documents if each[2]]

    bags = [[title + text, title, text] for title, text, _ in live]
    counts = [[sum(word in bag[at] for bag in bags) for word in "abcde"] for at in range(3)]
    idf = snapshot.idf(terms_of(ANALYZER.analyze(["a b c d e"]).tokens.values), FIELDS)
    for own, held in zip(idf, counts, strict=True):
        assert own == pytest.approx([math.log((len(live) + 1) / (count + 0.5)) for count in held])

    docs = np.array(chance.sample(range(len(documents)), len(documents)))
    mask = np.array([is_live and chance.random() < 0.5 for *_, is_live in documents])
    assert snapshot.restricted(mask).contains(docs).tolist() == mask[docs].tolist()
    ids = [f"鞋{number}-{at}" for number, each in enumerate(segments) for at in range(len(each))]
    assert snapshot.ids(docs) == [ids[doc] for doc in docs]

    records, rows = snapshot.records(docs)
    whole = Records.concatenate([each.records for each in snapshot.segments])
    np.testing.assert_equal(records.take(rows).to_tree(), whole.take(docs).to_tree())
