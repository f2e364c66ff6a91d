"""What carts, purchases and pinned hits teach."""

import json

import numpy as np
import polars as pl
import pytest
import shop

from rankloom import InputError
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.labels.reading import read_labels
from rankloom.search.pipeline import Pipeline
from rankloom.settings import load_settings
from rankloom.training.dataset import load_dataset
from rankloom.training.ranker import collect

IDS = list("abcd")
PAGE = {"search_id": ["s"] * 4, "query": ["q"] * 4, "doc_id": IDS, "position": [1, 2, 3, 4]}


def read(source, **labels):
    return read_labels(source, IDS, load_settings({"labels": {"correct_position": False, **labels}}))


def test_a_cart_and_a_purchase_weigh_more_than_a_click():
    log = pl.DataFrame(PAGE | {"clicked": [1, 1, 0, 0], "carted": [0, 1, 1, 0], "purchased": [0, 0, 1, 0]})
    assert read(log).labels.grades.tolist() == [0.5, 1.5, 3, 0] and not read(log).ignored
    assert read(log, cart_weight=1, purchase_weight=1.5).labels.grades.tolist() == [2, 2, 3, 0]


def test_a_column_of_that_name_with_other_contents_is_passed_over(capsys):
    log = pl.DataFrame(PAGE | {"clicked": [1, 1, 0, 0], "purchased": ["in May", "", "", ""]})
    assert read(log).labels.grades.tolist() == [3, 3, 0, 0]
    assert "`purchased` is not learned from" in capsys.readouterr().err


def test_ubi_weighs_them_alike_and_a_repeat_counts_once(tmp_path):
    records = [{"query_id": "s", "user_query": "q", "query_response_hit_ids": IDS}] + [
        {"query_id": "s", "action_name": action, "event_attributes": {"object": {"object_id": doc}}}
        for action, doc in [("click", "a"), ("add_to_cart", "b"), ("purchase", "c"), ("purchase", "c")]
    ]
    (path := tmp_path / "ubi.ndjson").write_text("\n".join(map(json.dumps, records)))
    assert read(path).labels.grades.tolist() == [0.5, 1.5, 3, 0]


def test_a_pinned_hit_teaches_what_a_missing_row_would():
    random, rows = np.random.default_rng(0), []
    for search in range(200):
        for at, doc in enumerate(random.permutation(IDS).tolist(), 1):
            clicked = random.random() < (0.9 if doc == "a" and at == 4 else 0.5 / at)
            rows.append((f"s{search}", "q", doc, at, clicked, "pinned" if doc == "a" else "keyword"))
    log = pl.DataFrame(rows, [*PAGE, "clicked", "source"], orient="row")
    pinned, missing = (
        read(each, correct_position=True).labels for each in (log, log.filter(source="keyword"))
    )
    assert pinned.docs.values.tolist() == [1, 2, 3] and pinned.grades.tolist() == missing.grades.tolist()
    curves = [each.history.tally.examination.chances for each in (pinned, missing)]
    assert curves[0] == pytest.approx(curves[1])


def test_a_pinned_hit_is_no_negative_for_the_ranker():
    shown = ["sofa-red-acme", "sofa-red-hooli", "sofa-red-globex", "sofa-blue-acme"]
    log = PAGE | {"query": ["red sofa"] * 4, "doc_id": shown, "clicked": [0, 0, 1, 0]}
    log = pl.DataFrame(log | {"source": ["keyword", "pinned", "keyword", "keyword"]})
    dataset = load_dataset(shop.catalogue(), log, load_settings({}))
    pipeline = Pipeline(SegmentSnapshot(dataset.segment), dataset.models)
    (rows,) = collect(pipeline, dataset.searches, np.arange(1), labelled=np.ones(len(dataset.ids), bool))
    trained_on = {dataset.ids[doc] for doc in rows.docs.values}
    assert {"sofa-red-acme", "sofa-red-initech"} <= trained_on and "sofa-red-hooli" not in trained_on


@pytest.mark.parametrize("text", ["a,b", '["a"]', '[["a",NaN]]', '[["a",1],["a",2]]', '[["a","x"]]'])
def test_a_damaged_list_of_hits_is_named(text):
    log = PAGE | {"clicked": [1] * 4, "caller_list": ["l"] * 4, "caller_hits": [text, None, None, None]}
    with pytest.raises(InputError, match="`caller_hits` is not a list"):
        read(pl.DataFrame(log))
