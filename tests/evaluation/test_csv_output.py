"""Every CSV file that we write keeps text as text."""

import csv
import io

import polars as pl
import pytest
import shop
from engines import pipeline_of

import rankloom
from rankloom.evaluation.runs import read_searches, write_run
from rankloom.ratings.sheets import write_sheet
from rankloom.search.request import Request
from rankloom.stores.journal_tables import as_csv

FORMULAS = [
    "+A1 sofa",
    "-$B$2 sofa",
    "=sofa",
    "\t=sofa",
    "@SUM(1) sofa",
    "+sofa|a!b",
    "-2+3 sofa",
    "+A:A sofa",
]
HARMLESS = ["red sofa\r=1+1", 'sofa, "a"\n=1', "-sofa", "+sofa 2.5 m", "'=sofa", " sofa ", "sofa=1"]


def parsed(content):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_a_run_marks_formulas_and_keeps_every_other_query_as_it_came(tmp_path):
    pl.DataFrame({"query": FORMULAS + HARMLESS}).write_parquet(tmp_path / "q.parquet")
    rankloom.fit(shop.catalogue(), None, tmp_path / "e").close()
    pipeline = pipeline_of(tmp_path / "e")
    searches, ids = read_searches(pipeline, tmp_path / "q.parquet", None)
    write_run(pipeline, searches, ids, Request(k=1), tmp_path / "run.csv")
    content = (tmp_path / "run.csv").read_bytes()
    assert content.startswith(b"query_id,query,doc_id,rank,score\n")
    assert [row[1] for row in parsed(content)[1:]] == [f"'{each}" for each in FORMULAS] + HARMLESS


@pytest.mark.parametrize(("text", "written"), [("a\r=1", "a\r=1"), ("^a$", "^a$"), ("*", "*"), ("=a", "'=a")])
def test_a_header_is_written_as_a_cell_is(tmp_path, text, written):
    write_sheet([{"query": "q", text: text}], ["query"], tmp_path / "sheet.csv")
    for content in (
        (tmp_path / "sheet.csv").read_bytes(),
        b"".join(as_csv([pl.DataFrame({"query": "q", text: text})])),
    ):
        assert parsed(content) == [["query", written], ["q", written]]
