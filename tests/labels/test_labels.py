import pytest

from rankloom import InputError
from rankloom.labels.context import choose_context
from rankloom.labels.reading import read_labels
from rankloom.settings import Settings
from rankloom.tables import read_table

IDS = list("abcdef")
LOG = ["search_id", "session_id", "query", "doc_id", "position", "clicked"]


def table_of(names, rows):
    return read_table([dict(zip(names, row, strict=True)) for row in rows])


def labels_of(names, rows, settings=None):
    return read_labels(table_of(names, rows).frame, IDS, settings or Settings()).labels


def graded(labels):
    queries = labels.searches.text("query")
    entries = zip(labels.docs.owners, labels.docs.values, labels.grades, strict=True)
    return {(queries[int(search)], IDS[doc]): pytest.approx(grade) for search, doc, grade in entries}


def test_a_repeated_pair_counts_for_more():
    labels = labels_of(["query", "doc_id"], [("x", "a"), ("x", "b"), ("x", "b"), ("x", "b"), ("y", "a")])
    assert (labels.shape, graded(labels)) == ("pairs", {("x", "a"): 1, ("x", "b"): 2, ("y", "a"): 1})


def test_case_and_spacing_make_no_new_search():
    rows = [("red shoe", "a", "GB"), ("Red\u00a0 Shoe", "b", "gb"), ("hat", "c", "FR")]
    labels = labels_of(["query", "doc_id", "country"], rows)
    assert labels.searches.frame.rows() == [("hat", "FR"), ("red shoe", "GB")]


def test_judgments_of_one_pair_are_averaged():
    labels = labels_of(["query", "doc_id", "grade"], [("x", "a", 3), ("x", "a", 2), ("x", "b", 0)])
    assert (labels.shape, graded(labels)) == ("judgments", {("x", "a"): 2.5, ("x", "b"): 0})


def test_a_click_low_on_the_page_says_more_than_one_at_the_top():
    rows = [(1, 1, "x", "a", 1, 1), (1, 1, "x", "b", 2, 1), (1, 1, "x", "c", 3, 0)]
    rows += [(n, n, "y", doc, at, at == 1) for n in (2, 3, 4) for at, doc in enumerate("def", 1)]
    grades = graded(labels_of(LOG, rows))
    assert labels_of(LOG, rows).grades[:3].argsort().tolist() == [2, 0, 1]
    assert (grades["x", "b"], grades["x", "c"]) == (3, 0)
    plain = graded(labels_of(LOG, rows, Settings(labels={"correct_position": False})))
    assert [plain["x", doc] for doc in "abc"] == [3, 3, 0]


def test_hard_positives_come_from_the_next_search_of_the_same_session():
    rows = [
        (1, "s", "failed", "a", 1, 0, "2024-01-01 10:00:00"),
        (3, "t", "gave up", "a", 1, 0, "2024-01-01 10:00:10"),
        (4, "u", "worked", "c", 1, 1, "2024-01-01 10:00:00"),
        (5, "u", "went on", "d", 1, 1, "2024-01-01 10:00:30"),
        (2, "s", "reworded", "b", 1, 1, "2024-01-01 10:00:20"),
        (6, "v", "long ago", "a", 1, 0, "2024-01-01 10:00:00"),
        (7, "v", "next day", "e", 1, 1, "2024-01-02 10:00:00"),
    ]
    labels = labels_of([*LOG, "timestamp"], rows)
    mined = labels.hard_positives
    assert [
        (labels.searches.text("query")[int(at)], IDS[doc])
        for at, doc in zip(mined.owners, mined.values, strict=True)
    ] == [("failed", "b")]


def test_context_is_what_stays_constant_within_a_search():
    names = [*LOG, "user_id", "country", "dwell_time", "tile", "lat", "lon"]
    rows = [
        (n, n, "x", doc, at, at == 1, f"u{n}", ["GB", "FR"][n % 2], 3, f"k{at}", n, n)
        for n in range(4)
        for at, doc in enumerate("ab", 1)
    ]
    context, ignored = choose_context(table_of(names, rows), {}, None)
    assert [(field.name, field.kind) for field in context] == [
        ("country", "category"),
        ("location", "location"),
    ]
    assert ignored == {"user_id": "an id", "dwell_time": "an outcome", "tile": "it varies within a search"}
    assert len(labels_of(names, rows).searches) == 4


def test_a_column_about_the_document_is_not_context():
    rows = [(query, doc, {"a": "shoes", "b": "hats"}[doc]) for query in "xyz" for doc in "ab"]
    context, ignored = choose_context(table_of(["query", "doc_id", "aisle"], rows), {}, None)
    assert (context, ignored) == ([], {"aisle": "it describes the document"})


def test_one_bad_cell_does_not_cost_a_context():
    rows = [
        (n, n, "x", doc, at, at == 1, ["GB", "FR"][n % 2])
        for n in range(12)
        for at, doc in enumerate("ab", 1)
    ]
    rows[0] = (*rows[0][:-1], None)
    assert [field.name for field in choose_context(table_of([*LOG, "country"], rows), {}, None)[0]] == [
        "country"
    ]


def test_ids_that_are_numbers_in_one_file_and_text_in_the_other_match():
    for doc_ids in [7, 12], [7.0, 12.0], ["7", "12"]:
        labels = read_labels({"query": ["x", "y"], "doc_id": doc_ids}, ["007", "12", "7"], Settings()).labels
        assert labels.docs.values.tolist() == [2, 1]


def test_an_id_that_lost_its_zeros_finds_its_document_unless_two_could_be_meant(capsys):
    named = {"query": list("vwxyz"), "doc_id": ["7", "12.0", "012", "5", "4.00638E+12"]}
    labels = read_labels(named, ["007", "12", "05", "005", "4006381333931"], Settings()).labels
    assert labels.docs.values.tolist() == [0, 1, 1]
    notices = capsys.readouterr().err
    assert notices.count("doc_id '7' is read as '007'") == 1 and "skipped 2 of 5" in notices
    with pytest.raises(InputError, match="A spreadsheet seems to have rounded it"):
        read_labels({"query": ["x"], "doc_id": ["4.00638E+12"]}, ["4006381333931"], Settings())


def test_searches_whose_session_is_null_are_not_one_session():
    rows = [(1, "NULL", "failed", "a", 1, 0), (2, "NULL", "unrelated", "b", 1, 1)]
    assert labels_of(LOG, rows).hard_positives.values.tolist() == []


def test_unknown_documents_are_skipped_with_a_count(capsys):
    labels = labels_of(["query", "doc_id"], [("x", "a"), ("x", "zz"), ("", "b"), ("y", "b")])
    assert graded(labels) == {("x", "a"): 1, ("y", "b"): 1}
    notices = capsys.readouterr().err
    assert "skipped 1 of 4 labels (25.0%) that name an unknown document" in notices
    assert "have an empty query" in notices


@pytest.mark.parametrize(
    ("names", "rows", "message"),
    [
        (["query", "doc_id"], [("x", "zz")], "no `doc_id` in this table is an id of the catalogue"),
        (["query", "doc_id", "grade"], [("x", "a", 0)], "no positive label: every grade is 0"),
        (["query", "doc_id", "grade"], [("x", "a", 1), ("x", "b", "good")], "row 2: `grade` holds 'good'"),
        (["query", "doc_id", "grade"], [("x", "a", 1), ("x", "b", None)], "row 2: `grade` is empty"),
        (["query", "doc_id", "relevance"], [("x", "a", 0)], "has `relevance` but no `grade`"),
        (LOG, [(1, 1, "x", "a", 1, 0)], "no row has a click"),
        (LOG[:-1], [(1, 1, "x", "a", 1)], "no `clicked` column"),
    ],
)
def test_unusable_labels_are_refused_by_cause(names, rows, message):
    with pytest.raises(InputError, match=message):
        labels_of(names, rows)
