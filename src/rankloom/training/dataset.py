"""The user's tables, read, checked and analysed once for everything that a fit then does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rankloom._console import notice, progress, stderr
from rankloom._errors import InputError
from rankloom.catalogue import read_catalogue
from rankloom.evaluation.labelled import PINS, LabelledSearches
from rankloom.index.indexer import PRETRAINED, document_texts
from rankloom.index.segment import Segment
from rankloom.labels.caller_lists import lists_of
from rankloom.labels.examination import TOO_LITTLE_VARIATION
from rankloom.labels.labels import Labels
from rankloom.labels.reading import Reading, read_labels
from rankloom.records import Records, analyze_documents, texts_of
from rankloom.search.access import public_filter, with_private_fields
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.tables import Table, TableSource
from rankloom.tables.documents import document_ids
from rankloom.tables.schema import Field, Schema, check_values, conventions_of, infer_schema
from rankloom.tables.table import MAX_NUMBER, first_true
from rankloom.text import guess_language
from rankloom.text.analyzer import SeenWords
from rankloom.towers.pretrained import PretrainedEncoder, find_model
from rankloom.training.column_summary import print_columns

_LANGUAGE_SAMPLE = 2000
_POSITIONS_PRINTED = 10


@dataclass(frozen=True)
class Dataset:
    table: Table
    ids: list[str]
    segment: Segment  # without vector indexes
    models: Models  # with nothing learned from labels yet
    searches: LabelledSearches | None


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
        table, settings = read_catalogue(docs, settings)
        ids = document_ids(table)
        schema = infer_schema(table, settings.fields, settings.text.title)
        check_values(table, schema.fields, allow_strays=True)
        settings = settings.with_conventions(settings.conventions.extended(conventions_of(table, schema)))
    schema = with_private_fields(schema, settings)
    language = settings.text.language or _language_of(table, schema)
    settings = settings.but(text=settings.text.but(language=language, title=schema.title))
    _check_weights(settings, schema)
    print_columns(table, schema, language)

    models, gathered, known = Models(schema=schema, settings=settings), None, set(table.columns)
    public_filter(models)
    if labels is not None:
        with progress("Reading the labels"):
            reading = read_labels(labels, ids, settings, judgments=judgments, kept=kept_context)
        gathered, models = reading.labels, replace(models, context=tuple(reading.context))
        models = replace(models, knows_lists=lists_of(gathered.searches).count() > 0)
        known |= set(reading.columns)
        _print_labels(reading)
        _notice_huge_context(gathered.searches, models.context)
    if unknown := [name for name in settings.fields if name not in known]:
        raise InputError(f"[fields] names `{unknown[0]}`, but the columns are: {', '.join(sorted(known))}.")

    searches = None
    with progress("Analysing text"):
        records = analyze_documents(table, schema, models.analyzer, seen := SeenWords())
        if gathered is not None:
            texts = gathered.searches.text("query").to_list()
            queries = models.read_queries(texts, gathered.searches)
            searches = LabelledSearches(gathered, _with_pins(queries, gathered))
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
        return Dataset(
            table,
            ids,
            Segment.build(ids, records, schema.title, models.analyzer.entries(seen)),
            models,
            searches,
        )


def _with_pins(queries: Records, labels: Labels) -> Records:
    if labels.history is None or (pinned := labels.history.tally.pinned).is_empty():
        return queries
    pins = Labels.of("pairs", labels.searches, [pinned.unique().with_columns(grade=1)]).docs
    return queries.with_extras({PINS: pins})


def _notice_huge_context(searches: Table, context: Sequence[Field]) -> None:
    """Searchers supply these values, so one that is out of range must not stop the fit."""
    for name in (each.name for each in context if each.kind == "number" and each.name in searches.columns):
        if (row := first_true(np.abs(searches.parsed_numbers(name)[0]) > MAX_NUMBER)) is not None:
            notice(
                f"{searches.place(row)}: `{name}` holds {searches.excerpt(name, row)}, which is out of "
                "range. Such values count as missing."
            )


def _check_weights(settings: Settings, schema: Schema) -> None:
    searched = schema.searched()
    if unknown := [name for name in settings.text.weights if name not in searched]:
        raise InputError(
            f"[text] weights names `{unknown[0]}`, but the searched fields are: {', '.join(searched)}."
        )


def _language_of(table: Table, schema: Schema) -> str:
    names = schema.names("text")
    sample = table.select(names).take(np.arange(0, len(table), len(table) // _LANGUAGE_SAMPLE + 1))
    return guess_language(text for name in names for text in texts_of(sample, schema, name, " "))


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
