"""Polars parses plain stretches of a delimited file. Python's `csv` is its slow twin."""

import numpy as np
import pytest

from rankloom import InputError
from rankloom.tables import MissingColumn, grids, read_batches, read_table

PLAIN = [
    "a",
    "x^y",
    "007",
    "跑步",
    "#",
    "NA",
    "null",
    "a b ",
    "\ufeff",
    "\\",
    "'",
    "\0",
    '"a,;|\tb"',
    '"a""b"',
    '""',
    "",
]
ODD = [" a", '27" tv', '"a\nb"', '"a\r\n\r\nb"', ' "a"', '"a" ', '"', "id", "\r", "\n", " ", "a,b;c"]


def outcome(path):
    try:
        table = read_table(path, ["id"])
    except InputError as error:
        return str(error)
    return table.frame.rows(), table.lines.tolist()


@pytest.mark.parametrize("separator", ",;\t|")
def test_any_text_reads_the_same_with_and_without_the_fast_path(tmp_path, monkeypatch, separator):
    random, path, plain, fast = (
        np.random.default_rng(0),
        tmp_path / "t.csv",
        grids.Grid._parse_with_polars,
        [],
    )
    monkeypatch.setattr("rankloom.tables.sheets._HEADER_WITHIN_LINES", 1)
    for _ in range(40):
        cells = [
            [ODD[random.integers(len(ODD))] if random.random() < 0.03 else PLAIN[at] for at in row]
            for row in random.integers(len(PLAIN), size=(15, 3))
        ]
        ending = random.choice(["\n", "\r\n"])
        path.write_bytes("".join(separator.join(row) + ending for row in [["id", "b", "c"], *cells]).encode())
        monkeypatch.setattr(grids, "_BLOCK_CHARACTERS", 10**6)
        monkeypatch.setattr(grids.Grid, "_parse_with_polars", lambda *_: None)
        expected = outcome(path)
        monkeypatch.setattr(grids, "_BLOCK_CHARACTERS", int(random.integers(1, 60)))
        monkeypatch.setattr(
            grids.Grid, "_parse_with_polars", lambda *args: fast.append(plain(*args)) or fast[-1]
        )
        assert outcome(path) == expected
    assert 0.3 < np.mean([columns is not None for columns in fast]) < 0.9


def test_batches_keep_their_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "_BLOCK_CHARACTERS", 50)
    (tmp_path / "t.csv").write_text(
        "Title\nid,b\n" + "".join(f'{line},"x\ny"\n\n' for line in range(3, 300, 3))
    )
    batches = list(read_batches(tmp_path / "t.csv", ["id"], rows=20))
    assert len(batches) > 3 and sum(map(len, batches)) == 99
    assert all(batch.numbers("id").tolist() == batch.lines.tolist() for batch in batches)


def test_a_required_column_may_go_by_several_names(tmp_path):
    (tmp_path / "t.csv").write_text("Export, Monday\nQuery ID,f\n1,2\n")
    assert read_table(tmp_path / "t.csv", [("qid", "query_id")]).columns == ["query_id", "f"]
    with pytest.raises(MissingColumn, match="no `grade` or `label` column"):
        read_table(tmp_path / "t.csv", ["f", ("grade", "label")])
