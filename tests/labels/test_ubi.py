import gzip
import json

import pytest

from rankloom import InputError
from rankloom.labels.reading import read_labels
from rankloom.labels.ubi import read_ubi
from rankloom.settings import Settings
from rankloom.tables import canonical


def query(page, text, hits=None, name="query_response_hit_ids", **more):
    return {"query_id": page, "user_query": text, name: hits, "timestamp": "2025-01-02T03:04:05Z"} | more


def event(page, action, doc, ordinal=None, **more):
    attributes = {"object": {"object_id": doc}, "position": {"ordinal": ordinal}}
    return {"action_name": action, "query_id": page, "event_attributes": attributes} | more


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def rows_of(source, batch=1000):
    tables = list(read_ubi(source, None, batch))
    return sorted(row for each in tables for row in each.frame.select(COLUMNS).rows())


COLUMNS = "query", "position", "doc_id", "clicked"
QUERIES = [
    query("1", "hat", []),  # the same search's request for facets
    query("1", "hat", ["a", "b"]),
    query("2", "shoe", [7, "c"], "query_response_objects_ids"),
]
EVENTS = [event("1", "click", "b", 1), event("1", "click", "b", 1), event("2", " Add_to_Cart ", 7)]
EXPECTED = [("hat", 1, "a", False), ("hat", 2, "b", True), ("shoe", 1, "7", True), ("shoe", 2, "c", False)]


@pytest.mark.parametrize("batch", [2, 1000])
def test_one_file_a_bulk_request_search_hits_and_a_folder_agree(tmp_path, batch):
    bulk = [line for record in QUERIES + EVENTS for line in ({"index": {"_index": "ubi"}}, record)]
    hits = [{"_index": "ubi", "_source": record} for record in EVENTS + QUERIES]
    (tmp_path / "both").mkdir()
    written(tmp_path / "both" / "events.jsonl", EVENTS)
    (tmp_path / "both" / "queries.json").write_text(json.dumps(QUERIES, indent=1))
    for source in written(tmp_path / "a.ndjson", bulk), written(tmp_path / "b.json", hits), tmp_path / "both":
        assert rows_of(source, batch) == EXPECTED
        assert read_labels(source, ["a", "b", "c", "7"], Settings()).labels.grades.tolist() == ([0, 3, 0, 3])


def test_each_application_counts_its_ordinals_from_0_or_from_1(tmp_path):
    records = [
        event(name, action, doc, first + at, application=name, user_query=name)
        for name, first in (("zero", 0), ("one", 1))
        for action, doc, at in (("impression", "a", 0), ("impression", "b", 1), ("click", "b", 1))
    ]
    records[-1]["event_attributes"]["position"]["ordinal"] = {"index": 2}
    expected = [(name, *row) for name in ("one", "zero") for row in ((1, "a", False), (2, "b", True))]
    assert rows_of(written(tmp_path / "u.jsonl", records)) == expected


def test_attributes_are_context_and_a_client_is_a_session(tmp_path):
    records = [
        query("1", "trainrs", ["a", "b"], client_id="x", query_attributes={"Country": "GB"}),
        query("2", "trainers", ["c", "b"], client_id="x", query_attributes={"Country": "FR"}),
        event("2", "click", "c"),
    ]
    reading = read_labels(written(tmp_path / "u.jsonl", records), list("abc"), Settings())
    assert reading.labels.searches.frame.rows() == [("trainers", "FR"), ("trainrs", "GB")]
    assert reading.labels.hard_positives.row(1).tolist() == [2]


@pytest.mark.parametrize("spelled", [json.dumps, dict], ids=["as text", "as an object"])
def test_a_later_page_goes_on_counting(tmp_path, spelled):
    later = spelled({"from": 10, "size": 2, "query": {"range": {"price": {"from": 5}}}})
    records = [
        query("1", "listed", ["a"], query=spelled({"query": {"range": {"price": {"from": 5}}}})),
        query("1", "listed", ["b", "c"], query=later),
        event("1", "click", "c", 2),
        query("2", "afresh", query=later),
        event("2", "impression", "a", 2),
        query("3", "counted on", query=later),
        event("3", "impression", "a", 12),
    ]
    assert rows_of(written(tmp_path / "u.jsonl", records)) == [
        ("afresh", 12, "a", False),
        ("counted on", 12, "a", False),
        ("listed", 1, "a", False),
        ("listed", 11, "b", False),
        ("listed", 12, "c", True),
    ]


@pytest.mark.parametrize("ids", [["sku7", "sku8"], ["7", "8"]])
def test_hit_lists_of_lucenes_numbers_are_named_and_left_out(tmp_path, capsys, ids):
    records = [query("1", "hat", ["0", "1"]), event("1", "click", ids[0], 1)]
    labels = read_labels(written(tmp_path / "u.jsonl", records), ["0", "1", *ids], Settings()).labels
    assert labels.docs.values.tolist() == [2] and "object_id_field" in capsys.readouterr().err


def test_each_line_may_hold_an_array(tmp_path):
    for lines in (
        [QUERIES, EVENTS],
        [[each] for each in QUERIES + EVENTS],
        [*QUERIES, EVENTS],
        [QUERIES + EVENTS],
    ):
        assert rows_of(written(tmp_path / "u.jsonl", lines)) == EXPECTED


def test_an_ordinal_of_minus_one_is_no_position(tmp_path):
    records = [*QUERIES, *EVENTS, event("1", "click", "a", -1), event("1", "click", "z", -1)]
    hats = [("hat", 1, "a", True), ("hat", 2, "b", True), ("hat", 3, "z", True)]
    assert rows_of(written(tmp_path / "u.jsonl", records)) == hats + EXPECTED[2:]


@pytest.mark.parametrize("batch", [2, 1000])
def test_records_mean_the_same_in_any_order(tmp_path, batch):
    records = [
        event("1", "impression", doc, user_query="cap", timestamp=f"2025-01-02T03:04:0{second}Z")
        for second, doc in enumerate("cab")
    ]
    records += [query("2", "hat", ["a"], query_attributes={"^a$": name, "*": 1}) for name in "xy"]
    for ordered in records, records[::-1]:
        path = written(tmp_path / "u.jsonl", ordered)
        assert [row[1:3] for row in rows_of(path, batch)] == [(1, "c"), (2, "a"), (3, "b"), (1, "a")]
        frames = [table.frame for table in read_ubi(path, None, batch)]
        assert {each for frame in frames for each in frame["timestamp"]} == {
            "2025-01-02T03:04:00Z",
            "2025-01-02T03:04:05Z",
        }
        assert {each for frame in frames for each in frame[canonical("^a$")]} == {None, "x"}


def test_an_event_without_an_action_is_counted(tmp_path, capsys):
    assert rows_of(written(tmp_path / "u.jsonl", [*QUERIES, *EVENTS, event("1", None, "a")])) == EXPECTED
    assert "such as '(no action_name)'" in capsys.readouterr().err


def test_what_is_left_out_is_counted(tmp_path, capsys):
    more = [event("1", "product_hover", "a"), event("3", "click", "a", 1, user_query="cap")]
    assert rows_of(written(tmp_path / "u.jsonl", QUERIES + EVENTS + more)) == EXPECTED
    notices = capsys.readouterr().err
    assert "1 events are neither impressions nor clicks, such as 'product_hover'" in notices
    assert "skipped 1 clicks on searches that have no hit list" in notices
    labels = read_labels(written(tmp_path / "u.jsonl", more), ["a"], Settings()).labels
    assert labels.grades.tolist() == [3] and "cannot be corrected" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([*QUERIES, event("1", "click", "a", -2)], "line 4: the `ordinal` is '-2'"),
        ([query("1", "hat", "a,b")], "line 1: `query_response_hit_ids` is not a list"),
        ([query("1", "hat")], "no hit list, impression or click"),
        (QUERIES, "no row has a click"),
        (EVENTS, "no row with both a query and a known document"),
        ([*QUERIES, 7], "line 4: expected an object"),
    ],
)
def test_unusable_records_are_refused_by_cause(tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        read_labels(written(tmp_path / "u.jsonl", records), ["a", "b"], Settings())


def test_the_public_sample_keeps_its_clicks(public_data):
    path = public_data / "ubi" / "ubi_queries_events.ndjson.gz"
    (table,) = read_ubi(path, None, 10**6)
    with gzip.open(path) as file:
        events = [each for each in map(json.loads, file) if each.get("action_name") == "click"]
    rows = {row[:2]: row[2:] for row in table.frame["search_id", "doc_id", "position", "clicked"].rows()}
    found = [rows.get((each["query_id"], each["event_attributes"]["object"]["object_id"])) for each in events]
    assert sum(row is None for row in found) < 0.05 * len(events)
    assert all(row[1] for row in found if row)
    for each, row in zip(events, found, strict=True):
        if each["application"] == "esci_ubi_sample":
            assert row[0] == each["event_attributes"]["position"]["ordinal"] + 1
    ids = table.text("doc_id").unique().to_list()
    assert read_labels(path, ids, Settings()).labels.history.tally.examination.positions[0] == 1
