import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from rankloom._errors import InputError
from rankloom.cli import app
from rankloom.ltr.ranklib._report import Progress

pytestmark = pytest.mark.slow

TINY = "0 qid:a 1:1 2:-1 # x\n2 qid:a 1:3 2:-2 # y\n1 qid:b 1:5 2:7 # z\n0 qid:c 1:0\n"


def ranklib(command):
    result = CliRunner().invoke(app, ["ranklib", *command.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def figure(output, label):
    return float(re.search(re.escape(label) + r": (\S+)", output)[1])


def scores(path="scores"):
    return [float(line.split("\t")[2]) for line in Path(path).read_text().splitlines()]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Simulated queries in which feature 2 helps, feature 3 hurts and the large feature 1 is noise."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, n_queries in (("train", 42), ("valid", 10), ("test", 20)):
        X = rng.normal(size=(n_queries * 12, 4)) * [5, 1, 1, 1]
        grades = np.digitize(X[:, 1] - X[:, 2] + rng.normal(0, 0.2, len(X)), [0.3, 1, 2])
        rows = (" ".join(f"{at + 1}:{x:.4f}" for at, x in enumerate(row)) for row in X)
        Path(name).write_text("".join(f"{grades[at]} qid:{at // 12} {row}\n" for at, row in enumerate(rows)))
    Path("tiny").write_text(TINY)
    Path("first").write_text("## Coordinate Ascent\n1:1.0")
    Path("second").write_text("## Coordinate Ascent\n2:1.0")


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        ("-ranker 0 -tree 40", "MART"),
        ("-ranker 1 -epoch 8 -lr 0.0005", "RankNet"),
        ("-r 1", "Coordinate Ascent"),
        ("-ranker 4 -r 2 -reg 0.01", "Coordinate Ascent"),
        ("-ranker 5 -epoch 8 -lr 0.0005 -layer 2 -node 4", "LambdaRank"),
        ("-ranker 5 -epoch 8 -lr 0.0005 -layer 0", "LambdaRank"),
        ("-ranker 6 -tree 40 -leaf -1 -tc -1 -mls 5", "LambdaMART"),
        ("-ranker 8 -bag 12 -frate 0.75 -leaf 12", "Random Forests"),
        ("-ranker 8 -bag 12 -frate 0.75 -leaf 12 -rtype 6 -srate 0.5 -tree 2", "Random Forests"),
    ],
)
def test_each_ranker_learns_and_its_saved_model_repeats_the_figures(flags, kind):
    output = ranklib(f"-train train -validate valid -test test -metric2t NDCG@10 -save model {flags}")
    assert Path("model").read_text().startswith(f"## {kind}\n")
    assert figure(ranklib("-test test -metric2T NDCG@10"), "on test data") < 0.65
    assert figure(output, "NDCG@10 on test data") > 0.88
    for data, name in (("train", "training"), ("valid", "validation"), ("test", "test")):
        again = ranklib(f"-load model -test {data} -metric2T NDCG@10")
        assert figure(again, "on test data") == figure(output, f"NDCG@10 on {name} data")


@pytest.mark.parametrize("metric", ["ERR@10", "MAP", "RR@10", "DCG@5", "P@3", "BEST@1"])
def test_lambdamart_improves_each_metric(metric):
    trained = ranklib(f"-train train -ranker 6 -tree 10 -metric2t {metric}")
    assert figure(trained, "on training data") > 1.2 * figure(
        ranklib(f"-test train -metric2T {metric}"), "on test data"
    )


def test_boosting_stops_early_and_keeps_the_best_tree():
    output = ranklib("-train train -validate valid -ranker 6 -estop 3 -metric2t NDCG@10 -save model")
    assert "#iter   | NDCG@10-T | NDCG@10-V | \n" in output
    valid = [float(value) for value in re.findall(r"(?m)^\d+ +\| \S+ +\| (\S+)", output)]
    assert Path("model").read_text().count("<tree ") == np.argmax(valid) + 1 == len(valid) - 4
    assert figure(output, "on validation data") == max(valid)


def test_the_same_seed_gives_the_same_model_at_any_thread_count():
    for name, flags in (("a", "-thread 1"), ("b", "-thread 2"), ("c", "-seed 1")):
        assert "Training starts" not in ranklib(
            f"-train train -ranker 8 -bag 3 -leaf 4 -silent -save {name} {flags}"
        )
    assert Path("a").read_text() == Path("b").read_text() != Path("c").read_text()


@pytest.mark.parametrize(
    "flags", ["-r 1", "-ranker 6 -tree 3", "-ranker 8 -bag 6 -leaf 3", "-ranker 1 -epoch 1"]
)
def test_a_feature_file_limits_the_model(flags):
    Path("features").write_text("# ids\n3\tprice\n\n2\n")
    ranklib(f"-train train -feature features -save model {flags}")
    Path("changed").write_text(re.sub(r" ([14]):\S+", r" \1:9", Path("test").read_text()))
    ranklib("-load model -rank test -score scores")
    ranklib("-load model -rank changed -score again")
    assert scores() == scores("again")
    assert len(set(scores())) > 1


def test_flags_ignore_case_except_for_the_two_metrics():
    output = ranklib(
        "-TRAIN train -Ranker 0 -tree 2 -tts 0.8 -Metric2T map -METRIC2t p@3 -gcc 5 -sparse -L2 1"
    )
    assert "P@3 on training data" in output
    assert "MAP on test data" in output


@pytest.mark.parametrize(
    ("flag", "other", "label"), [("-tvs", "-validate", "validation"), ("-tts", "-test", "test")]
)
def test_a_share_splits_off_the_last_queries(flag, other, label):
    lines = Path("train").read_text().splitlines(keepends=True)
    Path("head").write_text("".join(lines[: 29 * 12]))
    Path("tail").write_text("".join(lines[29 * 12 :]))
    by_share = ranklib(f"-train train {flag} 0.7 {other} valid -ranker 0 -tree 3")
    by_file = ranklib(f"-train head {other} tail -ranker 0 -tree 3")
    assert figure(by_share, f"on {label} data") == figure(by_file, f"on {label} data")


def test_fold_models_reproduce_the_cross_validation():
    output = ranklib("-train train -ranker 6 -tree 3 -kcv 4 -tvs 0.8 -kcvmd folds -kcvmn m -norm sum -silent")
    folds = [float(value) for value in re.findall(r"Fold \d\t.*\|  (\S+)", output)]
    total = float(re.search(r"Total\t.*\|  (\S+)", output)[1])
    assert total == pytest.approx(np.average(folds, weights=[10, 10, 10, 12]), abs=1e-4)
    models = " ".join(f"-load folds/f{number}.m" for number in range(1, 5))
    assert figure(ranklib(f"{models} -test train -norm sum"), "on test data") == total


def test_each_model_may_have_its_own_test_file():
    ranklib("-load first -load second -test tiny -test tiny -metric2T RR@5 -idv values")
    assert Path("values").read_text().split()[2::3] == [
        "1.0",
        "1.0",
        "0.0",
        "0.5",
        "1.0",
        "0.0",
        "0.5833333333333334",
    ]


def test_output_files():
    ranklib("-load first -rank tiny -score scores -indri run")
    assert Path("scores").read_text() == "a\t0\t1.0\na\t1\t3.0\nb\t0\t5.0\nc\t0\t0.0\n"
    assert Path("run").read_text().startswith("a Q0 y 1 3.0 indri\na Q0 x 2 1.0 indri\nb Q0 z 1 5.0 indri\n")
    Path("bare").write_text("1\n3\n5\n0\n")
    for name in ("scores", "bare"):
        assert "MAP on test data: 0.6667\n" in ranklib(f"-test tiny -score {name} -metric2T MAP")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("NDCG@10", [1 / np.log2(3), 1, 0]),
        ("NDCG@10 -hr", [1 / np.log2(3), 1]),
        ("NDCG@1 -qrel qrel", [0, 1 / 7, 0]),
        ("DCG", [3 / np.log2(3), 1, 0]),
        ("ERR@10", [3 / 32, 1 / 16, 0]),
        ("ERR@10 -gmax 2", [3 / 8, 1 / 4, 0]),
        ("MAP@1", [0.5, 1, 0]),
        ("MAP -qrel qrel", [0.5, 0.5, 0]),
        ("P@10", [0.5, 1, 0]),
        ("RR", [0.5, 1, 0]),
        ("BEST@1", [0, 1, 0]),
        ("BEST@2", [2, 1, 0]),
    ],
)
def test_metrics_worked_out_by_hand(flags, expected):
    Path("qrel").write_text("b 0 z 1\nb 0 unseen 3\nb 0 spam -2\n")
    ranklib(f"-test tiny -idv values -metric2T {flags}")
    values = [float(value) for value in Path("values").read_text().split()[2::3]]
    assert values == pytest.approx([*expected, np.mean(expected)])


@pytest.mark.parametrize(
    ("norm", "expected"),
    [("sum", [-1 / 3, -2 / 3, 1, 0]), ("zscore", [0.5**0.5, -(0.5**0.5), 7, 0]), ("linear", [0.5, 0, 0, 0])],
)
def test_normalising_keeps_the_corner_cases(norm, expected):
    ranklib(f"-load second -rank tiny -score scores -norm {norm}")
    assert scores() == pytest.approx(expected)


def test_data_is_read_by_ranklibs_rules():
    Path("odd").write_text("1 qid:a 1:1 1:2\n4 qid:b 1:NaN\n4 qid:a 1:3\n")
    ranklib("-load first -rank odd -score scores")
    assert Path("scores").read_text() == "a\t0\t2.0\nb\t0\t0.0\na\t0\t3.0\n"
    assert figure(ranklib("-test odd -metric2T NDCG@10"), "on test data") == 1
    ranklib("-load second -rank odd -score scores -missingZero")
    assert scores() == [0, 0, 0]


def test_judgments_that_miss_a_relevant_row_get_a_notice():
    Path("partial").write_text(TINY)
    Path("qrel").write_text("a 0 x 0\n")
    result = CliRunner().invoke(app, ["ranklib", "-test", "partial", "-metric2T", "MAP", "-qrel", "qrel"])
    assert "may exceed 1" in result.stderr


def test_fractional_grades_count():
    Path("fine").write_text("0.1 qid:1 1:1\n0.4 qid:1 1:2\n0.9 qid:1 1:3\n")
    assert 0 < figure(ranklib("-test fine -metric2T NDCG@3"), "on test data") < 1
    assert figure(ranklib("-train fine -ranker 6 -tree 5 -metric2t NDCG@3"), "on training data") == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        *((f"-train train -ranker {kind}", "cannot be trained here") for kind in (2, 3, 7, 9)),
        ("-train train -trees 5", "Did you mean -tree"),
        ("-train train -tree", "needs a whole number"),
        ("-train train -tree many", "not 'many'"),
        ("-train train -shrinkage nan", "not 'nan'"),
        ("-train train -metric2t AUC", "not a metric"),
        ("-train train -gmax 2", "-gmax 3"),
        ("-train train -kcv 50", "too few for 50 folds"),
        ("-train train -tvs 0.01", "leaves none"),
        ("-train train -save train", "also an input"),
        ("-train train -save nowhere/model", "does not exist"),
        ("-train train -test tiny", "Feature 4 is needed.*-missingZero"),
        ("-train train -feature tiny", "tiny, line 1: .* feature id"),
        ("-train flat", "no order to learn"),
        ("-test flat -hr", "leaves no query"),
        ("-test tiny -qrel flat", "flat, line 1: .* not a judgment"),
        ("-test tiny -qrel empty", "no judgments"),
        ("-test tiny -score first", "first, line 2: .* not a score"),
        ("-test tiny -score short", "has 1 scores, but tiny has 4"),
        ("-load first -load first -load first -test tiny -test tiny", "3 models and 2 test files"),
        ("-load tiny -test tiny", "not a RankLib model"),
        ("-load first -rank tiny", "-score FILE"),
        ("-rank tiny -score scores", "-load FILE"),
        ("-load first", "no data"),
    ],
)
def test_bad_input_is_explained(command, message):
    Path("flat").write_text("0 qid:1 1:1\n0 qid:1 1:2\n")
    Path("empty").write_text("")
    Path("short").write_text("1\n")
    with pytest.raises(InputError, match=message):
        ranklib(command)


def test_no_flags_prints_them():
    assert "-metric2T NAME" in ranklib("")
    assert ranklib("--help") == ranklib("")


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (1.23456e12, "1.23E12"),
        (-1.23456e120, "-1.2E120"),
        ("+1.2345E7", "+1.23E7"),
        ("+5.0E-4", "+5.0E-4"),
        (-1234567.25, "-1234567"),
        (123.4567, "123.456"),
        (123456789, "123456789"),
        ("ERR@10-T", "ERR@10-"),
    ],
)
def test_a_narrow_column_costs_a_number_only_its_last_decimals(cell, shown, capsys):
    progress = Progress(silent=False)
    progress.widths = (7,)
    progress.row(cell)
    assert capsys.readouterr().out == f"{shown} | \n"
