"""The user's tables, read, checked and analysed once for everything that a fit then does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rich.table import Table as Grid

from rankloom._arrays import Ragged
from rankloom._console import notice, progress, stderr
from rankloom._errors import InputError
from rankloom.clicks.examination import TOO_LITTLE_VARIATION, Examination
from rankloom.clicks.labels import Labels
from rankloom.clicks.reading import Reading, read_labels
from rankloom.engine.indexing import document_texts
from rankloom.engine.models import PRETRAINED, Models
from rankloom.index.segment import Segment
from rankloom.records import Records, analyze_documents, analyze_queries
from rankloom.settings import Settings
from rankloom.tables import Table, TableSource
from rankloom.tables.documents import document_ids
from rankloom.tables.schema import Field, Schema, infer_schema
from rankloom.text import guess_language
from rankloom.towers.pretrained import PretrainedEncoder, find_model

_LANGUAGE_SAMPLE = 2000
_POSITIONS_PRINTED = 10


@dataclass(frozen=True)
class Searches:
    """Labelled searches, ready for the pipeline."""

    labels: Labels
    records: Records

    @cached_property
    def relevant(self) -> Ragged:
        return self.labels.relevant()[0]

    @cached_property
    def grades(self) -> np.ndarray:
        return self.labels.relevant()[1]

    @property
    def answerable(self) -> np.ndarray:
        return self.labels.answerable

    @property
    def distinct_queries(self) -> int:
        """Of those that have a relevant document."""
        return len(np.unique(self.records.keys[self.answerable]))

    @property
    def judged_keys(self) -> np.ndarray:
        """Of a whole click log: the queries that also have a judgment."""
        assert self.labels.history is not None
        return self.records.keys[self.labels.history.judged["search"].to_numpy()]

    @property
    def examination(self) -> Examination | None:
        return self.labels.history.tally.examination if self.labels.history else None

    def judgments(self, rows: np.ndarray) -> tuple[Ragged, np.ndarray]:
        """The relevant documents of these searches, and their grades."""
        return self.relevant.take(rows), self.relevant.holding(self.grades).take(rows).values


@dataclass(frozen=True)
class Dataset:
    table: Table
    ids: list[str]
    segment: Segment  # without vector indexes
    models: Models  # with nothing learned from labels yet
    searches: Searches | None


def load_dataset(
    docs: TableSource,
    labels: TableSource | None,
    settings: Settings,
    judgments: TableSource | None = None,
    kept_context: Sequence[Field] = (),
) -> Dataset:
    """Every check of the input comes before any long work. `judgments` override the labels' grades."""
    if labels is None:
        labels, judgments = judgments, None
    with progress("Reading the catalogue"):
        table = settings.read(docs, ["id"], "the catalogue")
        ids = document_ids(table)
        schema = infer_schema(table, settings.fields, settings.text.title)
    language = settings.text.language or _language_of(table, schema)
    settings = settings.but(text={"language": language, "title": schema.title})
    _print_schema(table, schema, language)

    models, gathered, known = Models(schema, (), settings), None, set(table.columns)
    if labels is not None:
        with progress("Reading the labels"):
            reading = read_labels(labels, ids, settings, judgments=judgments, kept=kept_context)
        gathered, models = reading.labels, replace(models, context=tuple(reading.context))
        known |= set(reading.columns)
        _print_labels(reading)
    if unknown := [name for name in settings.fields if name not in known]:
        raise InputError(f"[fields] names `{unknown[0]}`, but the columns are: {', '.join(sorted(known))}.")

    searches = None
    with progress("Analysing text"):
        records = analyze_documents(table, schema, models.analyzer)
        if gathered is not None:
            texts = gathered.searches.text("query").to_list()
            searches = Searches(
                gathered, analyze_queries(texts, gathered.searches, models.context, models.analyzer)
            )
    if chosen := settings.pretrained.model:
        with progress(f"Loading {chosen}"):
            encoder = PretrainedEncoder(find_model(chosen), *settings.pretrained.prefixes)
        models = replace(models, pretrained=encoder)
        with progress("Embedding documents with the pretrained model", len(table)) as advance:
            vectors = encoder.encode(document_texts(table, schema), "document", advance)
        records = records.with_embeddings({PRETRAINED: vectors})
        if searches is not None:
            with progress("Embedding queries with the pretrained model", len(texts)) as advance:
                vectors = encoder.encode(texts, "query", advance)
            searches = replace(searches, records=searches.records.with_embeddings({PRETRAINED: vectors}))
    with progress("Building the keyword index"):
        return Dataset(table, ids, Segment.build(ids, records, schema.title), models, searches)


def _language_of(table: Table, schema: Schema) -> str:
    step = len(table) // _LANGUAGE_SAMPLE + 1
    return guess_language(
        text for name in schema.names("text") for text in table.text(name).gather_every(step).drop_nulls()
    )


def _print_schema(table: Table, schema: Schema, language: str) -> None:
    stderr.print(f"{len(table):,} documents; stemming: {language}", style="bold")
    grid = Grid("column", "read as", "example", box=None, header_style="dim")
    for field in schema.fields:
        kind = {"stored": "stored, not searched", "vector": f"vector of {field.dimension}"}.get(
            field.kind, field.kind
        )
        examples = [table.text(name).drop_nulls() for name in field.columns]
        example = " ".join(", ".join(each[0] for each in examples if len(each)).split())
        example = "".join(filter(str.isprintable, example[:48]))
        grid.add_row(
            ", ".join(field.columns), "text (the title)" if field.name == schema.title else kind, example
        )
    stderr.print(grid)


def _print_labels(reading: Reading) -> None:
    labels = reading.labels
    stderr.print(
        f"{reading.rows:,} labels read as {labels.shape}: {len(labels.searches):,} distinct searches, "
        f"{int((labels.grades > 0).sum()):,} positives",
        style="bold",
    )
    used = ", ".join(f"{'+'.join(field.columns)} ({field.kind})" for field in reading.context)
    stderr.print(f" context: {used or 'none'}")
    if reading.ignored:
        stderr.print(f" ignored: {', '.join(f'{name} ({cause})' for name, cause in reading.ignored.items())}")
    if labels.history is None:
        return
    if len(labels.history.judged):
        stderr.print(f" judged: {len(labels.history.judged):,} pairs, whose grades override their clicks")
    if (curve := labels.history.tally.examination) is None:
        stderr.print(" position bias: not corrected, since the log shows no click rates at several positions")
    elif curve.is_applied:
        shown = zip(curve.positions[:_POSITIONS_PRINTED], curve.chances, strict=False)
        stderr.print(f" examination by position: {', '.join(f'{at}: {chance:.2f}' for at, chance in shown)}")
        if not curve.is_measured:
            notice(TOO_LITTLE_VARIATION)
