"""A long table is read in batches, and must mean what it would as a whole."""

import gzip

import numpy as np
import polars as pl
import pytest
from click_logs import DOCS, click_log

from rankloom import InputError
from rankloom.labels import log as click_logs
from rankloom.labels import reading
from rankloom.labels.log import EARLY, RECENT, REPORT
from rankloom.settings import Settings
from rankloom.tables import grids
from rankloom.tables.spreadsheets import inert

LOG = click_log(400, queries=30).with_columns(
    session_id=pl.col("search_id") // 4, country=pl.format("c{}", pl.col("search_id") % 2)
)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 499)
    monkeypatch.setattr(grids, "_BLOCK_CHARACTERS", 5000)


def read(source, judgments=None):
    return reading.read_labels(source, DOCS, Settings(), judgments=judgments)


def grades(labels):
    searches = labels.searches.frame.rows()
    entries = zip(labels.docs.owners, labels.docs.values, labels.grades, strict=True)
    return {(*searches[search], DOCS[doc]): float(grade) for search, doc, grade in entries}


def hard_positives(labels):
    searches, found = labels.searches.frame.rows(), labels.hard_positives
    return {(*searches[at], DOCS[doc]) for at, doc in zip(found.owners, found.values, strict=True)}


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet", "log.jsonl"])
def test_a_shuffled_file_in_batches_equals_the_whole(tmp_path, request, name):
    whole = read(LOG).labels
    request.getfixturevalue("small_batches")
    log, path = (
        LOG.with_columns(order=pl.col("search_id").hash() % 5 + pl.col("position") % 2),
        tmp_path / name,
    )
    log = log.sort("order").drop("order")
    if name == "log.csv.gz":
        path.write_bytes(gzip.compress(log.write_csv().encode()))
    else:
        {".csv": log.write_csv, ".parquet": log.write_parquet, ".jsonl": log.write_ndjson}[path.suffix](path)
    batched = read(path).labels
    assert grades(batched) == pytest.approx(grades(whole), abs=1e-5)
    assert hard_positives(batched) == hard_positives(whole) and len(hard_positives(whole)) > 10
    assert grades(batched.history.labels(REPORT)) == pytest.approx(
        grades(whole.history.labels(REPORT)), abs=1e-5
    )


def test_grades_equal_a_plain_count_over_several_parts(monkeypatch, small_batches):
    monkeypatch.setattr(click_logs, "_ROWS_AT_ONCE", 1000)
    labels = read(LOG).labels
    assert len(labels.history.tally.parts) > 2
    chances, sums = labels.history.tally.examination.chances, {}
    for row in LOG.to_dicts():
        pair = row["query"], row["country"], row["doc_id"]
        sums[pair] = sums.get(pair, 0) + np.array([row["clicked"], chances[row["position"] - 1]])
    rate = np.divide(*sum(sums.values()))
    strength = {pair: clicks / (looks * rate + 0.3) for pair, (clicks, looks) in sums.items()}
    best = {pair: max(each for other, each in strength.items() if other[:2] == pair[:2]) for pair in sums}
    expected = {pair: 3 * strength[pair] / (best[pair] or 1) for pair in sums}
    assert grades(labels) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("grade", [[], [pl.col("position").alias("grade")]], ids=["pairs", "judgments"])
def test_pairs_and_judgments_add_up_over_batches(request, grade):
    table = LOG.select("query", "doc_id", *grade)
    whole = grades(read(table).labels)
    request.getfixturevalue("small_batches")
    assert grades(read(table).labels) == whole


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("clicked", "maybe", "line 3002: `clicked` holds 'maybe'"),
        ("position", "", "line 3002: `position` is empty"),
        ("timestamp", "noon", "line 3002: `timestamp` holds 'noon'"),
        ("query", "a,b", "line 3002: 9 cells under a header of 8"),
    ],
)
def test_a_fault_in_a_late_batch_is_named_by_line(tmp_path, small_batches, column, value, message):
    log = LOG.cast(pl.String)
    log[3000, column] = value
    log.write_csv(tmp_path / "log.csv", quote_style="never")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "log.csv")


def test_skipped_rows_are_counted_over_all_batches(small_batches, capsys):
    log = LOG.clone()
    log[700, "doc_id"], log[3000, "doc_id"] = "gone", "lost"
    assert read(log).rows == 3198
    notices = capsys.readouterr().err
    assert notices.count("skipped") == 1 and "skipped 2 of 3,200" in notices and "row 701" in notices


def test_context_is_found_in_a_log_that_is_sorted_by_it(small_batches):
    batched = read(LOG.sort("country", "search_id"))
    assert [field.name for field in batched.context] == ["country"]
    assert (batched.rows, len(batched.labels.searches)) == (len(LOG), LOG.n_unique(["query", "country"]))
    assert read(LOG.with_columns(country=pl.lit("GB"))).ignored == {"country": "it is the same in every row"}


def test_a_column_that_first_appears_late_is_not_dropped_in_silence(small_batches):
    rows = LOG.to_dicts()
    rows[2000]["grade"] = 1
    with pytest.raises(InputError, match="row 2001: `grade` first appears here"):
        read(rows)


def test_judgments_override_clicks_in_every_context_unless_they_name_one():
    judgments = [
        {"query": "Query 3", "doc_id": "d3", "grade": 0},
        {"query": "query 3", "doc_id": "d3", "grade": 1, "country": "c1"},
        {"query": "unasked", "doc_id": "d9", "grade": 2},
    ]
    plain, judged = read(LOG).labels, read(LOG, judgments).labels
    assert grades(plain)["query 3", "c0", "d3"] > 1
    changes = {("query 3", "c0", "d3"): 0, ("query 3", "c1", "d3"): 1.5, ("Query 3", None, "d3"): 0}
    assert grades(judged) == pytest.approx(grades(plain) | changes | {("unasked", None, "d9"): 3})
    # They would otherwise be both learned from and measured against.
    assert grades(judged.history.labels(RECENT)) == pytest.approx(grades(plain.history.labels(RECENT)))
    assert grades(judged.history.labels(EARLY, EARLY))["unasked", None, "d9"] == 3


def test_text_made_safe_for_spreadsheets_reads_back_the_same(tmp_path):
    texts = ["=1+1", "'=1+1", "''-x", "@home", "+44 20", "-1.5", "'tis", " =A1", "a=b"]
    assert [inert(text) for text in texts[:6]] == ["'=1+1", "''=1+1", "'''-x", "'@home", "'+44 20", "-1.5"]
    pl.DataFrame({"query": list(map(inert, texts)), "doc_id": "d1"}).write_csv(tmp_path / "labels.csv")
    assert sorted(read(tmp_path / "labels.csv").labels.searches.text("query")) == sorted(
        map(str.strip, texts)
    )


def test_a_search_without_hits_has_hard_positives_and_a_click_on_a_removed_document_is_no_failure(capsys):
    rows = [(1, 1, "nothing", None, None, 0), (2, 1, "next", "d1", 1, 1)]
    rows += [(3, 2, "removed", "gone", 1, 1), (3, 2, "removed", "d5", 2, 0), (4, 2, "other", "d2", 1, 1)]
    names = ["search_id", "session_id", "query", "doc_id", "position", "clicked"]
    assert hard_positives(read(pl.DataFrame(rows, names, orient="row")).labels) == {("nothing", "d1")}
    assert "skipped 1 of 5" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spelled",
    [
        pl.col("timestamp") * 1000,
        pl.col("timestamp") * 10**9,
        pl.col("timestamp") / 86400 + 25569,
        pl.from_epoch("timestamp"),
        pl.from_epoch("timestamp").dt.to_string("%Y-%m-%dT%H:%M:%S.000+0000"),
        pl.from_epoch(pl.col("timestamp") + 8 * 3600).dt.to_string("%Y-%m-%dT%H:%M:%S+08:00"),
        pl.from_epoch("timestamp").dt.to_string("%d/%m/%Y %H:%M"),
        pl.from_epoch("timestamp").dt.to_string("%Y%m%d%H%M%S").cast(pl.Int64),
    ],
    ids=range(8),
)
def test_spellings_of_time(spelled):
    starts = read(LOG.with_columns(timestamp=spelled)).labels.history.tally.period_starts
    assert starts == pytest.approx(1_700_000_000 + 60 * np.array([180, 320, 360]), abs=59)
