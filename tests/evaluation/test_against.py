import csv
import json
import math

import pytest
import shop

import rankloom

pytestmark = pytest.mark.slow

# The catalogue's own words, which keyword search finds, and then shoppers' words, which it does not.
LABELS = [
    {"query_id": f"q{at}", "query": query, "doc_id": doc, "grade": 1}
    for at, (query, doc) in enumerate(
        [(f"acme red {kind}", f"{kind}-red-acme") for kind in shop.KINDS]
        + [(word, f"{kind}-blue-hooli") for kind, word in shop.KINDS.items()]
    )
]
SECOND = 1 / math.log2(3)


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return path


@pytest.fixture
def compare(keyword_engine, tmp_path, run):
    def compare(other, labels=LABELS, status=0):
        path = write(tmp_path / "labels.csv", labels)
        printed = run("evaluate", keyword_engine, path, "--against", other, "--json", status=status)
        return printed.err if status else json.loads(printed.out) | {"notes": printed.err}

    return compare


def second_place():
    """Each answer is second, after a document that the engine lacks. The rows are not in that order."""
    return [
        {"query_id": label["query_id"], "query": label["query"], "doc_id": doc, "rank": rank, "score": -rank}
        for label in LABELS
        for rank, doc in ((2, label["doc_id"]), (1, "elsewhere"))
    ]


def as_trec(path, rows, tag="other"):
    path.write_text("".join(f"{row['query_id']} Q0 {row['doc_id']} 0 {row['score']} {tag}\n" for row in rows))
    return path


@pytest.mark.parametrize("dropped", [("score", "query_id"), ("rank", "query"), "trec"])
def test_each_form_of_a_run_gives_the_figures_worked_out_by_hand(compare, tmp_path, dropped):
    rows = [{name: value for name, value in row.items() if name not in dropped} for row in second_place()]
    found = compare(
        as_trec(tmp_path / "run.txt", rows) if dropped == "trec" else write(tmp_path / "run.csv", rows)
    )
    ndcg = found["metrics"]["ndcg@10"]
    assert (ndcg["ranked"], ndcg["against"]) == pytest.approx((0.5, SECOND))
    assert (ndcg["wins"], ndcg["ties"], ndcg["losses"]) == (8, 0, 8)
    assert ndcg["interval"][0] < 0.5 - SECOND < ndcg["interval"][1] and "not clearly" in found["verdict"]
    assert {each["query"] for each in found["hurt"]} == set(shop.KINDS.values())
    assert all(each["query"].startswith("acme") for each in found["helped"])
    assert "documents that the engine lacks" in found["notes"]


def test_a_stray_space_does_not_split_a_list_and_a_second_spelling_does_not_join_it(compare, tmp_path):
    rows = second_place()
    rows[0]["query"] += " "
    rows += [row | {"query": row["query"].upper()} for row in rows[2:4]]
    assert compare(write(tmp_path / "run.csv", rows))["metrics"]["ndcg@10"]["against"] == pytest.approx(
        SECOND
    )


def test_a_search_that_a_run_lacks_scores_nothing_and_is_named(compare, tmp_path):
    found = compare(write(tmp_path / "run.csv", second_place()[:-2]))
    assert found["metrics"]["ndcg@10"]["against"] == pytest.approx(SECOND * 15 / 16)
    assert "no results for 1 of the 16" in found["notes"] and "rucksack" in found["notes"]


@pytest.mark.parametrize("name", ["own.csv", "own.trec"])
def test_an_engine_ties_with_its_own_run(compare, keyword_engine, tmp_path, run, name):
    labels = [{"query": f"={each['query']}", "doc_id": each["doc_id"]} for each in LABELS[::-1]]
    queries = write(tmp_path / "queries.csv", labels)
    run("search", keyword_engine, "--queries", queries, "-k", 100, "-o", tmp_path / name)
    assert {each["ties"] for each in compare(tmp_path / name, labels)["metrics"].values()} == {16}


def test_a_document_that_one_engine_lacks_counts_as_missed(compare, tmp_path):
    extra = {"id": "new", "title": "couch"}
    rankloom.fit([extra, *shop.catalogue()[::-1]], None, tmp_path / "other").close()
    found = compare(tmp_path / "other", [*LABELS[:8], LABELS[9] | {"doc_id": "new"}])
    assert found["hurt"] == [{"query": "couch", "against": 1, "ranked": 0}] and not found["helped"]
    assert found["metrics"]["ndcg@10"]["interval"] is None and "on so few" in found["verdict"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q0 Q0 sofa-red-acme 1 2 x\nq0 Q0 sofa-red-acme 2 1 x\n", "line 2: 'sofa-red-acme' is listed twice"),
        ("q0 Q0 sofa-red-acme 1 2 x\nq0 Q0 a b 2 1 x\n", "line 2: 7 cells"),
        ("q0 Q0 sofa-red-acme 1 high x\n", "line 1: `score` holds 'high'"),
        ("q0 Q0 sofa-red-acme 1 nan x\n", "line 1: `score`"),
        ("7 Q0 sofa-red-acme 1 2 x\n", "the query id '7' is not in"),
        ("query,doc_id,rank\ncouch,17,1\n", "no document of this run is in the engine"),
        ("query,doc_id,rank\nlamp,sofa-red-acme,1\n", "Make the run from the labels' queries"),
        ("query,doc_id,rank\ncouch,sofa-red-acme,\n", "line 2: `rank` is empty"),
        ("query,url\ncouch,x\n", "no `doc_id`"),
        ("", "is empty"),
    ],
)
def test_a_bad_run_is_refused_with_its_place(compare, tmp_path, content, message):
    (tmp_path / "run.txt").write_text(content)
    assert message in " ".join(compare(tmp_path / "run.txt", status=2).split())


def test_query_ids_are_never_guessed_for_a_run_from_elsewhere(compare, tmp_path):
    labels = [{"query": each["query"], "doc_id": each["doc_id"]} for each in LABELS]
    assert "no `query_id` column" in compare(as_trec(tmp_path / "run", second_place()), labels, status=2)
    assert "no engine and no file" in compare(tmp_path / "missing", status=2)


def test_without_against_the_json_has_each_stage(keyword_engine, tmp_path, run):
    found = json.loads(run("evaluate", keyword_engine, write(tmp_path / "l.csv", LABELS), "--json").out)
    stages = found["sections"][0]["stages"]
    assert [(each["name"], each["metrics"]["ndcg@10"]) for each in stages] == [("BM25", 0.5), ("Ranked", 0.5)]
