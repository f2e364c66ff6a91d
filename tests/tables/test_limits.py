"""Small files that would take gigabytes to read are refused, in a process whose memory is capped."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from rankloom import InputError, _text_files
from rankloom.tables import read_table

READ_UNDER_A_CAP = """
import json, pathlib, re, resource, sys
from rankloom import InputError, ltr
from rankloom.labels.reading import read_labels
from rankloom.settings import Settings
from rankloom.tables import read_table

used = int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (600 << 20),) * 2)
readers = {
    "qrels": lambda path: read_table(path, ["query", "doc_id"]),
    "labels": lambda path: read_labels(path, ["a"], Settings()),
    "letor": ltr.read_letor,
}
for path in map(pathlib.Path, sys.argv[1:]):
    try:
        readers.get(path.name.split(".")[0], lambda path: read_table(path, ["id"]))(path)
    except InputError as error:
        print(json.dumps([path.name, str(error)]))
"""


def workbook(path, *strays, formatted=None):
    book = openpyxl.Workbook()
    for row in ["id", "title"], ["a", "red shoes"]:
        book.active.append(row)
    for cell in strays:
        book.active[cell] = "x"
    if formatted:
        book.active[formatted].number_format = "0.00"
    book.save(path)
    return path


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    long_line, blank_lines = (
        gzip.compress(part * 4096) * 512 for part in (b"a" * 1024, b" " * 1023 + b"\n")
    )  # 2 GB each
    names = "t.csv", "t.jsonl", "t.json", "t.parquet", "t.xlsx", "qrels.txt", "labels.jsonl", "letor.txt"
    expected = {f"{name}.gz": "unzips to over 250 times" for name in (*names, "blank.jsonl", "zipped.xlsx")}
    expected["letor.txt.gz"] = "line 1: over"
    for name in names:
        (tmp_path / f"{name}.gz").write_bytes(long_line)
    (tmp_path / "blank.jsonl.gz").write_bytes(blank_lines)
    for cell in "Z1048576", "XFD1048576":
        expected[workbook(tmp_path / f"{cell}.xlsx", cell).name] = f"5 filled cells, but they reach to {cell}"
    padded = io.BytesIO(workbook(tmp_path / "zipped.xlsx").read_bytes())
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * (40 << 20))
    (tmp_path / "zipped.xlsx.gz").write_bytes(gzip.compress(padded.getvalue(), 0))

    command = [sys.executable, "-c", READ_UNDER_A_CAP, *(tmp_path / name for name in expected)]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert printed.returncode == 0, printed.stderr
    errors = dict(map(json.loads, printed.stdout.splitlines()))
    assert {name: errors.get(name) for name in expected if expected[name] not in errors.get(name, "")} == {}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_limit_is_on_one_line_and_names_it(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(_text_files, "MAX_LINE_BYTES", 100_000)
    path = tmp_path / "t.csv"
    path.write_text(ending.join(["id,title", *(f"{at},{'a' * 90_000}" for at in range(3))]), newline="")
    assert len(read_table(path, ["id"])) == 3
    path.write_text(ending.join(["id,title", "1,a", f"2,{'a' * 200_000}"]), newline="")
    with pytest.raises(InputError, match="line 3 is over the limit of 100,000 bytes"):
        read_table(path, ["id"])


def test_a_distant_cell_that_is_only_formatted_is_no_stray(tmp_path):
    assert len(read_table(workbook(tmp_path / "t.xlsx", formatted="XFD1048576"), ["id"])) == 1


def test_a_stray_cell_in_an_ods_file_is_named(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr(
            "content.xml",
            f'<table:table table:name="Stock"><table:table-row>{cell}</table:table-row>'
            '<table:table-row table:number-rows-repeated="1048574"/><table:table-row>'
            f'<table:table-cell table:number-columns-repeated="25"/>{cell}</table:table-row></table:table>',
        )
    with pytest.raises(InputError, match="'Stock' has only 2 filled cells, but they reach to Z1048576"):
        read_table(tmp_path / "t.ods", ["id"])
