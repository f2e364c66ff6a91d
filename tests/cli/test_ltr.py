import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file
from typer.testing import CliRunner

from rankloom._errors import InputError
from rankloom.cli import app
from rankloom.ltr import LambdaMART, load
from rankloom.metrics import evaluate

RNG = np.random.default_rng(0)
X = RNG.normal(size=(360, 3)).round(2)
QID = np.array([f"{query:03}" for query in RNG.integers(30, size=360)])
Y = np.digitize(X[:, 1] + RNG.normal(0, 0.3, 360), [0.3, 1.2]) * (QID != "007")
TABLE = pl.DataFrame(
    {"qid": QID, "doc_id": np.arange(360), "grade": Y, "Age": X[:, 0], "BM25": X[:, 1], "c": X[:, 2]}
)
QUICK = "--set n_estimators=6"


def ltr(command):
    result = CliRunner().invoke(app, ["ltr", *shlex.split(command)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def predictions(model, data):
    return [float(line) for line in ltr(f"predict {model} {data}").split()]


def write_letor(name, X):
    rows = (" ".join(f"{at + 1}:{x}" for at, x in enumerate(row)) for row in X)
    Path(name).write_text(
        "".join(f"{Y[at]} qid:{QID[at]} {row} # d{at}, é\n" for at, row in enumerate(rows)), "utf-8"
    )


@pytest.fixture(scope="module")
def expected():
    return LambdaMART(n_estimators=6).fit(X, Y, QID)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, expected):
    monkeypatch.chdir(tmp_path)
    write_letor("data.txt", X)
    TABLE.write_csv("data.csv")
    expected.save("model")


def test_a_letor_file_with_comments_trains_the_same_model_as_python(expected):
    output = ltr(f"train data.txt -o new {QUICK}")
    assert predictions("new", "data.txt") == expected.predict(X).tolist()
    assert "360 rows, 30 queries, 3 features" in output
    assert f"{expected.score(X, Y, QID):.4f}" in output
    assert "Most important features: 2 (" in output


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("t.parquet", TABLE.write_parquet, ""),
        ("t.jsonl", TABLE.write_ndjson, ""),
        ("t.csv", lambda name: TABLE.write_csv(name, separator=";", decimal_comma=True), ""),
        ("t.csv", TABLE.rename({"qid": "Query ID", "grade": "Label"}).write_csv, ""),
        (
            "t.csv",
            lambda name: Path(name).write_text("Export\n\n" + TABLE.rename({"qid": "query"}).write_csv()),
            "",
        ),
        ("t.csv", TABLE.with_columns(title=pl.lit("shoe"), query=pl.lit("1984")).write_csv, ""),
        ("t.csv", lambda name: Path(name).write_text(TABLE.write_csv(), "utf-16"), "--encoding utf-16"),
        (
            "t.csv",
            TABLE.rename({"qid": "s", "grade": "stars"}).with_columns(leak="stars").write_csv,
            "--query-column s --grade-column stars --ignore leak",
        ),
    ],
)
def test_any_table_trains_the_same_model(expected, name, write, options):
    write(name)
    ltr(f"train {name} -o new {QUICK} {options}")
    assert load("new").feature_names_in_.tolist() == ["Age", "BM25", "c"]
    assert load("new").predict(X).tolist() == expected.predict(X).tolist()


def test_yes_and_no_are_grades():
    TABLE.with_columns(grade=pl.col("grade") > 0).write_csv("flags.csv")
    result = json.loads(ltr("evaluate model flags.csv --metric map --json"))
    assert result["metrics"] == json.loads(ltr("evaluate model data.csv --metric map --json"))["metrics"]


def test_prediction_finds_columns_by_name_and_needs_no_grades(expected):
    ltr(f"train data.csv -o named {QUICK}")
    TABLE.select("c", bm25="BM25", other=1, age="Age").write_csv("new.csv")
    Path("bare.txt").write_text(
        re.sub(r"(?m)^\d qid:\d+", "-1", Path("data.txt").read_text("utf-8")), "utf-8"
    )
    for model, data in (("named", "new.csv"), ("named", "bare.txt"), ("model", "data.csv")):
        assert predictions(model, data) == expected.predict(X).tolist()


def test_ids_from_zero_stay_lined_up_in_a_file_that_never_lists_feature_zero(expected):
    blanked = X * [0, 1, 0]
    dump_svmlight_file(X, Y, "zero.txt", query_id=QID.astype(int))
    dump_svmlight_file(blanked, Y, "blanked.txt", query_id=QID.astype(int))
    ltr(f"train zero.txt -o new {QUICK}")
    assert predictions("new", "blanked.txt") == expected.predict(blanked).tolist()


def test_a_csv_of_scores_keeps_ids_as_text(expected):
    ltr("predict model data.txt -o scores.csv")
    rows = list(csv.DictReader(Path("scores.csv").read_text("utf-8").splitlines()))
    assert rows[1] == {"qid": QID[1], "doc_id": "d1, é", "score": repr(expected.predict(X).tolist()[1])}


@pytest.mark.parametrize("rules", [{}, {"gain": "linear", "ties": "worst", "empty": "skip"}])
def test_one_command_gives_the_mean_and_each_querys_value(expected, rules):
    options = " ".join(f"--{name} {value}" for name, value in rules.items())
    output = ltr(f"evaluate model data.txt --metric ndcg@3 --metric p@2,mrr --per-query values.csv {options}")
    values = pl.read_csv("values.csv", schema_overrides={"qid": pl.String})
    for metric in ("ndcg@3", "precision@2", "mrr"):
        truth = evaluate(Y, expected.predict(X), QID, metric, **rules)
        assert re.search(f"{metric} +{truth.mean:.4f}", output)
        assert values["qid"].to_list() == truth.qids.tolist()
        np.testing.assert_array_equal(values[metric].to_numpy(), truth.per_query)
    assert f"30 queries, {truth.n_empty} with nothing relevant" in output


def test_two_models_are_compared_and_either_may_be_ranklibs():
    Path("noise").write_text("## Coordinate Ascent\n1:1.0")
    result = json.loads(ltr("evaluate model data.txt --against noise --json"))["against"]["ndcg@10"]
    assert result["mean"] == pytest.approx(evaluate(Y, X[:, 0], QID).mean)
    assert result["difference"] > 0.2 > 0.001 > result["p_value"]
    assert f"{result['wins']} wins" in ltr("evaluate model data.txt --against noise")


def test_cross_validation_scores_only_queries_that_it_did_not_train_on():
    write_letor("noise.txt", np.random.default_rng(1).normal(size=(360, 3)))
    output = ltr(
        "train noise.txt --cv 3 -o new --set n_estimators=30 --set max_leaves=31 "
        "--set min-samples-leaf=1 --set learning_rate=.3"
    )
    figures = {label: float(value) for label, value in re.findall(r"(?m)^(.+?) +ndcg@10 +(\S+)", output)}
    assert figures["all folds"] == pytest.approx(np.mean([figures[f"fold {n}"] for n in (1, 2, 3)]), abs=1e-4)
    assert figures["all folds"] < 0.7 < 0.85 < figures["train"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranker", "setting"),
    [("mart", "n_estimators=4"), ("RankNet", "n_epochs=4"), ("lambdarank", "n_epochs=4")],
)
def test_other_rankers_train_with_validation(ranker, setting):
    output = ltr(f"train data.csv --ranker {ranker} --valid data.csv --metric map --set {setting} -o new")
    assert type(load("new")).__name__.lower() == ranker.lower()
    kept = load("new").history_["valid"][load("new").best_iteration_ - 1]
    assert re.search(f"valid +map +{kept:.4f}", output)


def test_training_goes_on_from_a_model():
    ltr(f"train data.txt --init-model model -o model {QUICK}")
    assert load("model")._forest.n_trees == 12


def test_export_names_the_model_and_its_features():
    Path("features").write_text("age\nbm25\nc\n")
    body = json.loads(ltr("export model --to elasticsearch --features features --non-negative"))["model"]
    assert body["name"] == "model"
    assert "bm25" in [tree.get("split") for tree in json.loads(body["model"]["definition"])]
    ltr("export model --to ranklib -o ranklib.txt")
    assert predictions("ranklib.txt", "data.txt") == pytest.approx(predictions("model", "data.txt"), abs=1e-6)
    body = json.loads(ltr("export model --to opensearch --features features"))["model"]
    assert body["model"] == {"type": "model/ranklib", "definition": Path("ranklib.txt").read_text()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data.txt", "-o MODEL"),
        ("train data.txt -o data.txt", "also an input"),
        ("train data.txt -o .", "is a folder"),
        ("train data.txt -o new --ranker svm", "Choose from"),
        ("train data.txt -o new --set leaves=3", "max_leaves"),
        ("train data.txt -o new --set max_leaves", "no value"),
        ("train data.txt -o new --set max_leaves=few", "whole number"),
        ("train data.txt --cv 31", "too few"),
        ("train data.txt -o new --ignore 1", "read as LETOR"),
        ("train data.txt -o new --valid narrow.txt", "has 2 features, but the model takes 3"),
        ("train data.csv -o new --ignore nope", "no `nope` column"),
        ("train data.csv -o new --query-column nope", "no `nope` column"),
        ("train data.csv -o new --ignore age --ignore bm25 --ignore c", "no numeric feature"),
        ("train stray.csv -o new", "stray.csv, line 3: `bm25` holds 'high'"),
        ("train huge.csv -o new", "huge.csv, line 3: `bm25` is too large"),
        ("train ungraded.csv -o new", "ungraded.csv, line 3: `grade` is empty"),
        ("train two.csv -o new", "not clear which columns"),
        ("predict model narrow.txt", "has 2 features, but the model takes 3"),
        ("predict model wide.txt", "wide.txt, line 1: feature 4"),
        ("predict model data.csv --ignore c", "has 2 features"),
        ("predict data.txt model", "not a rankloom model"),
        ("export model --to solr", "--features"),
    ],
)
def test_bad_input_is_explained(command, message):
    write_letor("narrow.txt", X[:, :2])
    write_letor("wide.txt", np.column_stack([X, X[:, 0]]))
    for name, row in {"stray": "1,0,high", "huge": "1,0,1e39", "ungraded": "1,,2"}.items():
        Path(f"{name}.csv").write_text(f"qid,grade,bm25\n1,1,3\n{row}\n1,0,1\n")
    Path("two.csv").write_text("qid,grade,label,bm25\n1,1,3,1\n")
    with pytest.raises(InputError, match=message):
        ltr(command)
    assert not Path("new").exists()


@pytest.mark.slow
def test_a_malformed_line_ends_with_status_2_and_no_traceback():
    Path("bad.txt").write_text("1 qid:1 1:1\n0 qid:1 1=2\n")
    command = [sys.executable, "-m", "rankloom", "ltr", "train", "bad.txt", "-o", "new"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "bad.txt, line 2" in result.stderr
    assert "Traceback" not in result.stderr
