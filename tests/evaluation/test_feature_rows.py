import numpy as np
import polars as pl
import pytest
import shop
from sklearn.datasets import load_svmlight_file

from rankloom.ltr.formats._sources import DataReader
from rankloom.training.feature_rows import _portable, _whole

pytestmark = pytest.mark.slow


def test_both_formats_hold_the_same_rows_and_no_search_sees_its_own_label(keyword_engine, tmp_path, run):
    pairs = [pair | {"query": pair["query"] + "\n# {}"} for pair in shop.pairs()[::3]]
    pl.DataFrame(pairs).write_csv(labels := tmp_path / "labels.csv")
    for name in "rows.parquet", "rows.txt":
        run("features", keyword_engine, labels, "-o", tmp_path / name)
    rows = pl.read_parquet(tmp_path / "rows.parquet")
    assert set(rows["query"]) == {pair["query"] for pair in pairs}
    positives = rows.filter(pl.col("grade") > 0)
    assert len(positives) > 70 and all(row in pairs for row in positives["query", "doc_id"].to_dicts())
    # Each document answers one query only, so any popularity of a positive would come from its own label.
    assert positives["popularity"].max() == 0 < rows["popularity"].max()

    table, letor = (DataReader().read(tmp_path / name) for name in ("rows.parquet", "rows.txt"))
    assert table.feature_names == rows.columns[4:]
    np.testing.assert_array_equal(table.X, letor.X)
    matrix, grades, qid = load_svmlight_file(str(tmp_path / "rows.txt"), dtype=np.float32, query_id=True)
    np.testing.assert_array_equal(matrix.toarray(), table.X)
    assert (grades.tolist(), qid.tolist()) == (rows["grade"].to_list(), rows["qid"].to_list())
    assert [each.split("\t")[0] for each in letor.comments] == rows["doc_id"].to_list()
    assert (tmp_path / "rows.txt").read_text("utf-8").startswith(f"# 1: {rows.columns[4]}\n")
    run("ltr", "train", tmp_path / "rows.txt", "-o", tmp_path / "ranker.json", "--set", "n_estimators=2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rows.xlsx", "what format"),
        ("no/rows.txt", "exists"),
        ("l.parquet", "holds the labels"),
        ("r.txt", "needs 20"),
    ],
)
def test_bad_input_writes_nothing(keyword_engine, tmp_path, run, name, message):
    pl.DataFrame(shop.pairs()[:5]).write_parquet(labels := tmp_path / "l.parquet")
    assert message in run("features", keyword_engine, labels, "-o", tmp_path / name, status=2).err
    assert list(tmp_path.iterdir()) == [labels]


def test_grades_and_names_suit_lightgbm():
    assert _whole(np.array([0, 2, 3.0])).tolist() == [0, 2, 3]
    assert (
        _whole(np.array([0, 0.01, 0.5, 1])).tolist()
        == _whole(np.array([0, 1, 50, 100])).tolist()
        == [0, 1, 2, 4]
    )
    assert _portable(["value:a,b", "value:a.b"]) == ["value.a.b", "value.a.b.2"]
