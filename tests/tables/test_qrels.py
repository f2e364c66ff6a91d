import json

import pytest

import rankloom
from rankloom import InputError
from rankloom.labels.reading import read_labels
from rankloom.settings import Settings
from rankloom.tables import read_table

ROWS = [("51", 'red "shoe"', "007", "2"), ("51", 'red "shoe"', "d2", "0"), ("52", "hat", "d2", "1")]
QRELS = "51 0 007 2\n\n51\tQ0\td2\t0\r\n52  0  d2  1\n"
TOPICS = """<top>\n<num> Number: 051\n<dom> Domain: Shops\n<title> Topic: red\n "shoe"\n<desc> No.\n</top>
<top><num>52</num><title>hat</title></top>"""


def folder_of(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        lines = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(lines)
    return tmp_path


@pytest.fixture
def beir(tmp_path):
    (tmp_path / "beir").mkdir()
    files = {
        "corpus.jsonl": [
            {"_id": "007", "title": "", "text": "A red shoe", "metadata": {}},
            {"_id": "d2", "title": "", "text": "A hat", "metadata": {"url": "https://shop.example/d2"}},
        ],
        "queries.jsonl": [{"_id": "51", "text": 'red "shoe"'}, {"_id": 52, "text": "hat"}],
        "qrels/train.tsv": "query-id\tcorpus-id\tscore\n51\t007\t2\n51\td2\t0\n",
        "qrels/test.tsv": "query-id\tcorpus-id\tscore\n52\td2\t1\n",
    }
    return folder_of(tmp_path / "beir", files)


def test_a_beir_folder_fits_on_its_train_split_and_is_evaluated_on_its_test_split(beir, tmp_path):
    def queries(**options):
        return read_labels(beir, ["007", "d2"], Settings(), **options).labels.searches.frame.rows()

    assert (queries(), queries(context=())) == ([('red "shoe"',)], [("hat",)])
    assert read_table(beir / "qrels" / "train.tsv", ["query", "doc_id"]).frame.rows() == ROWS[:2]
    assert read_table(beir / "queries.jsonl", ["query"]).text("query_id").to_list() == ["51", "52"]
    with rankloom.fit(beir, beir, tmp_path / "e") as engine:
        assert engine.search("shoe")[0].id == "007"
    (beir / "qrels" / "train.tsv").unlink()
    with pytest.raises(InputError, match=r"no qrels/train\.tsv \(found: test\.tsv\)"):
        queries()


@pytest.mark.parametrize(
    "files",
    [
        {"queries.tsv": '51\tred "shoe"\r\n52\that\n'},
        {"topics.51-100.txt": TOPICS},
        {"queries.dev.tsv": '51\tred "shoe"\n52\that\n', "queries.train.tsv": "51\tno\n52\tno\n"},
    ],
)
def test_trec_qrels_find_their_queries(tmp_path, files):
    table = read_table(folder_of(tmp_path, files | {"qrels.dev.txt": QRELS}) / "qrels.dev.txt", ["query"])
    assert (table.frame.rows(), table.lines.tolist()) == (ROWS, [1, 3, 4])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no file beside it holds their text"),
        ({"queries.a.tsv": "", "queries.b.tsv": ""}, r"queries\.a\.tsv and queries\.b\.tsv could each hold"),
        ({"queries.tsv": "51\tshoe\n"}, r"line 4: .*queries\.tsv has no query '52'"),
        ({"qrels.txt": QRELS + "53 d2 1\n"}, "line 5: 3 cells, where qrels have 4"),
    ],
)
def test_unusable_qrels_are_refused_by_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_table(folder_of(tmp_path, {"qrels.txt": QRELS} | files) / "qrels.txt", ["query", "doc_id"])


def test_a_title_that_looks_like_a_line_of_qrels_is_a_title(tmp_path):
    folder_of(tmp_path, {"t.csv": "Export 2024 week 3\nquery,doc_id\nhat,d2\n"})
    assert read_table(tmp_path / "t.csv", ["query", "doc_id"]).frame.rows() == [("hat", "d2")]
