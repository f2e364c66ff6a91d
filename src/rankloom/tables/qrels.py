"""BEIR folders and TREC qrels, which keep the text of their queries in a file apart from the judgments."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom._text_files import JSON_SUFFIXES, STRUCTURED_SUFFIXES, opened_text, suffix_of
from rankloom.tables.objects import json_records
from rankloom.tables.table import Table, first_true

_BEIR_HEADER = ["query-id", "corpus-id", "score"]
_TREC_LINE = re.compile(r"\s*[^\s,;]+\s+(Q0|[\d.]+)\s+\S+\s+-?\d+(\.\d+)?\s*")
_TOPIC = re.compile(
    r"<num>\s*(?:Number:)?\s*([^<\s]+)[^<]*(?:<(?!title>|num>)[^<]*)*<title>\s*(?:Topic:)?([^<]*)"
)


def beir_file(path: Path, part: str) -> Path:
    """A BEIR folder's file for `part`: "corpus", "train" or "test". Any other path is returned as it is."""
    corpus = next(iter(sorted(path.glob("corpus.jsonl*"))), None) if path.is_dir() else None
    if corpus is None or part == "corpus":
        return corpus or path
    if not (found := sorted(path.glob(f"qrels/{part}.tsv*"))):
        others = ", ".join(sorted(each.name for each in path.glob("qrels/*"))) or "none"
        raise InputError(f"{path} has no qrels/{part}.tsv (found: {others}). Give the path of a qrels file.")
    return found[0]


def read_qrels(path: Path, encoding: str | None) -> Table | None:
    """A table of `query_id`, `query`, `doc_id` and `grade`; None if the file is not qrels."""
    if not path.is_file() or suffix_of(path) in STRUCTURED_SUFFIXES:
        return None
    with opened_text(path, encoding) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        head = list(islice(lines, 3))
        is_beir = bool(head) and head[0][1].lower().split() == _BEIR_HEADER
        if not (is_beir or (head and all(_TREC_LINE.fullmatch(line) for _, line in head))):
            return None
        rows = [(number, line.strip().split("\t" if is_beir else None)) for number, line in [*head, *lines]]
    rows, width = (rows[1:], 3) if is_beir else (rows, 4)
    if not rows:
        raise InputError(f"{path} is empty: there are no rows.")
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells, where qrels have {width}. Correct it."
            )
    source = _queries_beside(path)
    texts = _read_queries(source, encoding)
    frame = pl.DataFrame(
        [(cells[0], texts.get(cells[0]), cells[-2], cells[-1]) for _, cells in rows],
        dict.fromkeys(["query_id", "query", "doc_id", "grade"], pl.String),
        orient="row",
    )
    table = Table(frame, str(path), np.array([number for number, _ in rows]))
    if (row := first_true(frame["query"].is_null())) is not None:
        raise table.error(
            row, f"{source} has no query {frame['query_id'][row]!r}. Add it, or remove the line."
        )
    return table


def _queries_beside(qrels: Path) -> Path:
    """`queries.dev.tsv` for `qrels.dev.tsv`, or else the one file of queries or topics in its folder."""
    folder = qrels.absolute().parent
    files = [*folder.iterdir(), *(folder.parent.iterdir() if folder.name == "qrels" else ())]
    found = sorted(each for each in files if re.search("queries|topics", each.name) and each.is_file())
    found = [each for each in found if each != qrels.absolute()]

    def label(path: Path) -> str:
        return re.sub(r"qrels?|queries|topics|\.(tsv|txt|jsonl|gz)\b", "", path.name)

    found = [each for each in found if label(each) == label(qrels)] or found
    if len(found) != 1:
        cause = (
            f"{' and '.join(each.name for each in found[:5])} could each" if found else "no file beside it"
        )
        raise InputError(
            f"{qrels} names queries by id, and {cause} {'hold' if found else 'holds'} their text. "
            "Put one file named queries.tsv beside it, with an id, a tab and the text on each line."
        )
    return found[0]


def _read_queries(path: Path, encoding: str | None) -> dict[str, str]:
    """Query text by id, from BEIR's JSON Lines, TREC topics, or tab-separated lines."""
    with opened_text(path, encoding) as text:
        if suffix_of(path) in JSON_SUFFIXES:
            records = [record for _, record in json_records(text, str(path))[0] if isinstance(record, dict)]
            return {str(each["_id"]): str(each["text"]) for each in records if {"_id", "text"} <= each.keys()}
        content = text.read()
    if "<num>" in content:
        topics = {name: " ".join(title.split()) for name, title in _TOPIC.findall(content)}
        return {
            name.lstrip("0"): title for name, title in topics.items()
        } | topics  # Topic 051 is judged as 51.
    cells = (line.split("\t") for line in content.split("\n"))
    return {each[0].strip(): each[1] for each in cells if len(each) > 1}
