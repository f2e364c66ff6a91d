"""Every kind of table, saved in every way that people save it, means what the clean file means."""

import csv
import io
import shutil
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

import openpyxl
import pytest
from engines import pipeline_of
from typer.testing import CliRunner

import rankloom
from rankloom import InputError
from rankloom.cli import app
from rankloom.engine.documents import add_documents
from rankloom.evaluation.runs import read_searches
from rankloom.labels.reading import read_labels
from rankloom.ltr.formats._sources import DataReader
from rankloom.ratings.recording import current_ratings
from rankloom.ratings.sheets import import_ratings
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.settings import Settings
from rankloom.stores.folder.store import FolderStore
from rankloom.tables.documents import document_ids, stored_fields
from rankloom.tables.schema import infer_schema

IDS = ["007", "1e5", "7", *map(str, range(100, 121))]
WORDS = [f"{colour} {thing}" for colour in ("red", "blue", "café") for thing in "abcdefgh"]
CATALOGUE = [
    {"id": doc, "title": f'{words}, 27" wide', "price": 1200.5 + at, "added": date(2024, 1, 1 + at)}
    for at, (doc, words) in enumerate(zip(IDS, WORDS, strict=True))
]
LOG = [
    {
        "search_id": at,
        "session_id": at // 2,
        "query": words,
        "doc_id": IDS[(at + position) % len(IDS)],
        "position": position,
        "clicked": position == 1 + at % 2,
        "timestamp": datetime(2024, 1, 1, 9, 30) + timedelta(days=at),
        "budget": 1000.25 + at,
    }
    for at, words in enumerate(WORDS)
    for position in (1, 2)
]
JUDGMENTS = [
    {"query": row["query"], "doc_id": row["doc_id"], "grade": 1.5 * row["clicked"], "budget": row["budget"]}
    for row in LOG
]
TABLES = {
    "documents": CATALOGUE,
    "added": CATALOGUE,
    "pairs": [{name: row[name] for name in ("query", "doc_id", "budget")} for row in LOG],
    "judgments": JUDGMENTS,
    "log": LOG,
    "queries": [{"query_id": row["id"], "query": row["title"], "budget": row["price"]} for row in CATALOGUE],
    "ratings": JUDGMENTS,
    "ranking": [
        {"query_id": row["query"], "doc_id": row["doc_id"], "grade": row["clicked"], "price": row["budget"]}
        | {"first": row["position"] == 1}
        for row in LOG
    ],
}
QUICK = {"towers": {"enabled": False}, "ranker": {"trees": 3, "folds": 2}}


@dataclass
class Form:
    separator: str = ","
    marks: str = "."  # the thousands separator, if any, and the decimal mark
    dates: str = "%Y-%m-%d"
    flags: tuple[str, str] = ("0", "1")
    header: object = str
    above: list = field(default_factory=list)
    between: list = field(default_factory=list)
    ending: str = "\n"
    encoding: str = "utf-8"
    suffix: str = ".csv"

    @property
    def flag(self):
        return None if self.encoding.startswith("utf-8") else self.encoding

    def save(self, records, stem):
        path = stem.with_suffix(self.suffix)
        body = [row for record in records for row in [list(record.values()), *self.between]]
        rows = [*self.above, list(map(self.header, records[0])), *body]
        if self.suffix == ".xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([int(cell) if cell in IDS[2:] else cell for cell in row])
            book.save(path)
        else:
            text = io.StringIO()
            csv.writer(text, delimiter=self.separator).writerows(map(self.spelled, row) for row in rows)
            path.write_bytes(text.getvalue().replace("\r\n", self.ending).encode(self.encoding))
        return path

    def spelled(self, cell):
        if isinstance(cell, bool):
            return self.flags[cell]
        if isinstance(cell, float):
            return f"{cell:,}".translate({ord(","): self.marks[:-1], ord("."): self.marks[-1]})
        if isinstance(cell, date):
            return cell.strftime(self.dates + " %H:%M" * isinstance(cell, datetime))
        return cell


FORMS = {
    "semicolons": Form(";"),
    "tabs": Form("\t", suffix=".tsv"),
    "decimal commas": Form(marks=","),
    "thousands separators": Form(marks=",."),
    "byte-order mark and CRLF": Form(encoding="utf-8-sig", ending="\r\n"),
    "header in capitals, with spaces": Form(header=lambda name: f" {name.upper().replace('_', ' ')} "),
    "header in camel case": Form(header=lambda name: name.title().replace("_", "")),
    "blank and spaces-only lines": Form(above=[["  "]], between=[[], ["   "], ["", "", ""]]),
    "title": Form(above=[["Export, by query", "2024"], []]),
    "trailing separator": Form(ending=",\n"),
    "American": Form(dates="%m/%d/%y", flags=("no", "yes")),
    "xlsx": Form(suffix=".xlsx", above=[["Export"], []], between=[[]]),
    "German Excel": Form(";", ".,", "%d.%m.%Y", ("FALSCH", "WAHR"), ending="\r\n", encoding="latin-1"),
    "French Excel": Form("\t", "\u202f,", "%d/%m/%Y", ("FAUX", "VRAI"), ending="\r\n", encoding="utf-16"),
    "Chinese Excel": Form(
        dates="%Y/%m/%d", flags=("FALSE", "TRUE"), above=[["商品表", "", ""]], encoding="gbk"
    ),
}


def fitted(form, folder):
    config = QUICK | {"tables": {"encoding": form.flag}}
    docs, log = form.save(CATALOGUE, folder / "docs"), form.save(LOG, folder / "log")
    return rankloom.fit(docs, log, folder / "engine", config=config)


def results(engine):
    searches = (engine.search(query, context={"budget": 1010.5}) for query in ("café", "red b"))
    return [[(hit.id, hit.score, hit.fields) for hit in hits] for hits in searches]


@pytest.fixture(scope="module")
def engine_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    fitted(Form(), folder).close()
    return folder / "engine"


@pytest.fixture(scope="module")
def read(engine_folder, tmp_path_factory):
    """What the program makes of a file, as plain values."""
    folder = shutil.copytree(engine_folder, tmp_path_factory.mktemp("used") / "engine")
    engine = rankloom.Engine(store := FolderStore(folder, Models.load))

    def meaning(kind, path, encoding=None):
        settings = Settings(tables={"encoding": encoding})
        if kind == "documents":
            table = settings.read(path, ["id"], "")
            schema = infer_schema(table, {})
            documents = [stored.lower() for stored in stored_fields(table, schema)]
            return document_ids(table), schema, [stored.replace(" ", "") for stored in documents]
        if kind == "added":
            engine.add({"id": IDS, "title": IDS})
            add_documents(store, path, encoding)
            return [list(engine.get(doc).values()) for doc in engine.match("(range price :gt 1201)")]
        if kind == "queries":
            searches, ids = read_searches(Pipeline.latest(store), path, encoding)
            return ids, searches.text("query").to_list(), searches.numbers("budget").tolist()
        if kind == "ratings":
            count = import_ratings(store, path, encoding)
            ratings = current_ratings(store.journal)
            store.journal.record_ratings([each._replace(grade=None) for each in ratings])
            return count, sorted((each.query, each.context, each.doc_id, each.grade) for each in ratings)
        if kind == "ranking":
            data = DataReader(encoding).read(path)
            return [each.tolist() for each in (data.X, data.y, data.qid, data.comments)]
        labels = read_labels(path, IDS, settings).labels
        searches = labels.searches.text("query").to_list(), labels.searches.numbers("budget").tolist()
        times = labels.history and labels.history.tally.period_starts.tolist()
        return searches, labels.docs.values.tolist(), labels.grades.tolist(), times

    with engine:
        yield meaning


@pytest.fixture(scope="module")
def clean(read, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return {kind: read(kind, Form().save(records, folder / kind)) for kind, records in TABLES.items()}


def test_the_clean_files_mean_what_they_say(clean):
    assert clean["documents"][0] == IDS
    assert clean["added"] == [[row["title"], row["price"], str(row["added"])] for row in CATALOGUE[1:]]
    assert clean["queries"] == (IDS, *([row[name] for row in CATALOGUE] for name in ("title", "price")))
    assert clean["ratings"][0] == len(clean["ratings"][1]) == len(JUDGMENTS)
    assert clean["ranking"][0][:2] == [[1000.25, 1], [1000.25, 0]]
    for kind, grades in {"pairs": [1, 1], "judgments": [1.5, 0], "log": [3, 0]}.items():
        (queries, _), docs, found, _ = clean[kind]
        assert (queries, docs[:2], found[:2]) == (
            sorted(WORDS),
            [WORDS.index("blue a") + at for at in (1, 2)],
            grades,
        )


@pytest.mark.slow
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_table_as_people_save_it_means_the_same(read, clean, tmp_path, kind, form):
    assert read(kind, form.save(TABLES[kind], tmp_path / "t"), form.flag) == clean[kind]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", ["German Excel", "xlsx"])
def test_a_totals_row_is_no_record(read, tmp_path, kind, name):
    records, form = TABLES[kind], FORMS[name]
    total = dict.fromkeys(records[0], "") | {next(iter(records[0])): "Total"}
    for column in {"price", "budget"} & set(total):
        total[column] = sum(record[column] for record in records)
    with pytest.raises(InputError, match=r"(line|row) \d+: this looks like a totals row"):
        read(kind, form.save([*records, total], tmp_path / "t"), form.flag)


@pytest.mark.parametrize(
    ("kind", "column", "is_refused"),
    [
        ("documents", "price", False),
        ("pairs", "budget", False),
        ("queries", "budget", False),
        ("added", "price", True),
        ("judgments", "grade", True),
        ("log", "position", True),
        ("ratings", "grade", True),
        ("ranking", "price", True),
    ],
)
def test_a_stray_word_among_numbers_is_named_by_line(
    read, engine_folder, tmp_path, capsys, kind, column, is_refused
):
    records = [row | {column: "ask"} if at == 2 else row for at, row in enumerate(TABLES[kind])]
    path, named = Form().save(records, tmp_path / "t"), f"line 4: `{column}` "
    if is_refused:
        with pytest.raises(InputError, match=named):
            read(kind, path)
        return
    if kind == "documents":
        assert column in read(kind, path)[1].names("number")
    elif kind == "pairs":
        assert [each.kind for each in read_labels(path, IDS, Settings()).context] == ["number"]
    else:
        read_searches(pipeline_of(engine_folder), path, None)
    assert named in capsys.readouterr().err


def test_ratings_find_ids_that_a_spreadsheet_respelled(read, clean, tmp_path):
    records = [row | {"doc_id": row["doc_id"].replace("100", "100.0")} for row in JUDGMENTS]
    assert read("ratings", Form().save(records, tmp_path / "t")) == clean["ratings"]


@pytest.mark.parametrize("name", ["xlsx", "German Excel", "Chinese Excel"])
def test_a_fit_gives_the_same_engine(engine_folder, tmp_path, name):
    with rankloom.Engine.open(engine_folder) as expected, fitted(FORMS[name], tmp_path) as engine:
        assert results(engine) == results(expected) and all(results(expected))


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("documents", "fit t.csv -o new"),
        ("added", "add engine t.csv"),
        ("queries", "search engine --queries t.csv -o run.csv"),
        ("log", "evaluate engine t.csv"),
        ("ratings", "ratings import engine t.csv"),
        ("ranking", "ltr train t.csv -o new --set n_estimators=1"),
        ("ranking", "ltr predict model t.csv"),
        ("ranking", "ltr evaluate model t.csv"),
    ],
)
def test_each_command_asks_for_an_encoding_and_takes_it(engine_folder, tmp_path, monkeypatch, kind, command):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(engine_folder, "engine")
    (tmp_path / "model").write_text("## Coordinate Ascent\n1:1.0")
    FORMS["German Excel"].save(TABLES[kind], tmp_path / "t")
    with pytest.raises(InputError, match=r"t\.csv is not UTF-8 text.*--encoding"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert CliRunner().invoke(app, f"{command} --encoding latin-1", catch_exceptions=False).exit_code == 0
