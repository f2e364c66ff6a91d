"""A label table means the same in any order of rows."""

import numpy as np
import polars as pl
import pytest
import shop
from click_logs import DOCS, click_log

import rankloom
from rankloom.labels import reading
from rankloom.settings import Settings

PAGE = pl.col("search_id")
LOG = click_log(400, queries=30).with_columns(
    query=pl.when(PAGE % 3 == 0).then(pl.col("query").str.to_uppercase()).otherwise("query"),
    session_id=PAGE // 4,
    country=pl.format("c{}", PAGE % 2),
    size=pl.when(PAGE < 100).then(PAGE.cast(pl.String)).otherwise(pl.lit("large")),
)
TABLES = {
    "log": LOG,
    "untimed log": LOG.drop("timestamp"),
    "tied times": LOG.with_columns(
        pl.col("timestamp") // 300 * 300, search_id=pl.format("{}-{}", PAGE.hash(), PAGE)
    ),
    "pairs": LOG.select("query", "doc_id", "country"),
    "judgments": LOG.select("query", "doc_id", grade=pl.col("position") / 10),
}


def contents(source):
    labels, _, _, context, _ = reading.read_labels(source, DOCS, Settings())
    arrays = *labels.docs, labels.grades, *labels.hard_positives
    return context, labels.searches.frame.rows(), [each.tolist() for each in arrays]


@pytest.mark.slow
@pytest.mark.parametrize("batch_rows", [499, 10_000])
@pytest.mark.parametrize("name", TABLES)
def test_labels_are_exactly_the_same_in_any_order(monkeypatch, name, batch_rows):
    monkeypatch.setattr(reading, "BATCH_ROWS", batch_rows)
    table = TABLES[name]
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    assert contents(table) == contents(table.reverse()) == contents(iter(shuffled.to_dicts()))


@pytest.mark.parametrize(
    ("ids", "expected"), [(["s9", "s10"], [2]), (["s10", "s9"], []), (["a1f", "b2e"], [])]
)
def test_without_times_a_session_is_ordered_by_numbered_ids_or_not_at_all(ids, expected):
    log = {
        "search_id": ids,
        "session_id": [1, 1],
        "query": ["x", "y"],
        "doc_id": DOCS[1:3],
        "clicked": [0, 1],
    }
    assert reading.read_labels(log, DOCS, Settings()).labels.hard_positives.values.tolist() == expected


def test_a_shuffled_log_gives_the_same_engine(tmp_path):
    config, log = (
        {"towers": {"dimension": 16, "epochs": 1}, "ranker": {"trees": 5, "folds": 2}},
        shop.click_log(),
    )
    answers = []
    for number, rows in enumerate([log, list(np.random.default_rng(0).permutation(log))]):
        with rankloom.fit(shop.catalogue(), rows, tmp_path / str(number), config=config) as engine:
            answers.append(
                [(hit.id, hit.score) for word in shop.KINDS.values() for hit in engine.search(word)]
            )
    assert answers[0] == answers[1] != []
