"""The one way in for labels: read a table in batches, check it, and gather it into `Labels`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.clicks.context import UNIFORM, choose_context
from rankloom.clicks.labels import TOP_GRADE, History, Labels, Shape, overridden
from rankloom.clicks.log import ClickLog
from rankloom.clicks.searches import SearchBook
from rankloom.clicks.ubi import is_ubi, read_ubi
from rankloom.settings import Settings
from rankloom.tables import Table, TableSource, read_batches
from rankloom.tables.cells import without_placeholders
from rankloom.tables.ids import KnownIds, rounding_advice
from rankloom.tables.qrels import beir_file
from rankloom.tables.schema import Field
from rankloom.tables.spreadsheets import unmarked
from rankloom.tables.table import first_true

BATCH_ROWS = 500_000

_OTHER_NAMES = {
    "grade": ["relevance", "label", "rel", "judgment", "judgement", "score", "rating"],
    "clicked": ["click", "clicks", "is_click", "is_clicked"],
}
_NO_GRADES = pl.DataFrame(schema={"search": pl.Int32, "doc": pl.Int32, "grade": pl.Float64})


class Reading(NamedTuple):
    labels: Labels
    rows: int  # that were usable
    columns: list[str]
    context: list[Field]
    ignored: dict[str, str]  # why each further column is not context


def read_labels(
    source: TableSource,
    ids: Sequence[str],
    settings: Settings,
    *,
    judgments: TableSource | None = None,
    context: Sequence[Field] | None = None,
    kept: Sequence[Field] = (),
) -> Reading:
    """A label's document is its place in `ids`. `judgments` override `source`, and add to it.

    `context` is that of an engine to be evaluated. In a fit the first batch chooses it. If a column that was
    uniform there varies later, both batches choose, and the reading starts again if the choice changes.
    `kept` fields are context whatever the batches show.
    """
    catalogue = KnownIds(ids)
    if context is None and isinstance(source, str | os.PathLike):
        source = beir_file(Path(source), "train")
    batches = _batches(source, settings, "the label table")
    sample = next(batches)
    batches, shape, ignored = chain([sample], batches), shape_of(sample), dict[str, str]()

    def choose(sample: Table) -> tuple[list[Field], dict[str, str]]:
        usable = _Checker(catalogue).usable(sample)[0]
        undecided = [name for name in sample.columns if not any(name in each.columns for each in kept)]
        table = (usable if len(usable) else sample).select(undecided)
        chosen, ignored = choose_context(table, settings.fields, settings.labels.context)
        return [*kept, *chosen], ignored

    if context is None:
        context, ignored = choose(sample)
    gatherer = _Gatherer(shape, catalogue, context, sample.columns)
    while (batch := next(batches, None)) is not None:
        if unexpected := [name for name in batch.columns if name not in sample.columns]:
            raise batch.error(
                first_true(batch.frame[unexpected[0]].is_not_null()) or 0,
                f"`{unexpected[0]}` first appears here, far into the table. Give it in the first row too.",
            )
        batch = batch.select(sample.columns)
        uniform = [name for name, cause in ignored.items() if cause == UNIFORM and name in batch.columns]
        if uniform and not _values(batch, uniform) <= _values(sample, uniform):
            sample, before = Table.concatenate([sample, batch]), context
            context, ignored = choose(sample)
            if context != before:
                gatherer = _Gatherer(shape, catalogue, context, sample.columns)
                batches = _batches(source, settings, "the label table")
                continue
        gatherer.add(batch)
    judged = () if judgments is None else _batches(judgments, settings.but(columns={}), "the judgments")
    labels = gatherer.finish(judged, settings.labels.correct_position)
    if not (labels.grades > 0).any():
        cause = "no row has a click" if shape == "click log" else "every grade is 0"
        raise InputError(f"{sample.name} has no positive label: {cause}. Add some, or fit without labels.")
    return Reading(labels, gatherer.checker.usable_rows, sample.columns, list(context), ignored)


def shape_of(table: Table) -> Shape:
    if "grade" in table.columns:
        return "judgments"
    if "clicked" in table.columns:
        return "click log"
    # Read as pairs, these tables would silently make every row a positive.
    for ours, others in _OTHER_NAMES.items():
        if theirs := next((name for name in others if name in table.columns), None):
            raise InputError(
                f'{table.name} has `{theirs}` but no `{ours}` column. Rename it, or set {ours} = "{theirs}" '
                "under [columns] in rankloom.toml. If every row is a positive, remove the column."
            )
    if "position" in table.columns and "search_id" in table.columns:
        raise InputError(
            f"{table.name} looks like a click log but has no `clicked` column. Add it, "
            "or if every row is a click, remove `position`."
        )
    return "pairs"


def _values(table: Table, names: list[str]) -> set[int]:
    return set(replace(table, frame=table.frame.select(names).unique()).row_hashes(names))


def _batches(source: TableSource, settings: Settings, name: str) -> Iterator[Table]:
    options = settings.tables
    if is_ubi(source, options.encoding):
        batches = read_ubi(source, options.encoding, BATCH_ROWS)
    else:
        renames = {ours: theirs for ours, theirs in settings.columns.items() if ours != "id"}
        batches = read_batches(
            source, ["query", "doc_id"], options.encoding, renames=renames, name=name, rows=BATCH_ROWS
        )
    for table in batches:
        frame = pl.DataFrame(map(unmarked, table.frame)) if table.separator else table.frame
        yield replace(table, frame=frame, decimal=options.decimal, day_first=options.day_first)


@dataclass
class _Checker:
    """Finds each row's document, and counts the rows that cannot be used."""

    catalogue: KnownIds
    rows: int = 0
    usable_rows: int = 0
    known_rows: int = 0
    first: Table | None = None
    skipped: dict[str, tuple[int, str]] = field(default_factory=dict)  # cause -> count, and the first

    def usable(self, table: Table, keep_searches: bool = False) -> tuple[Table, np.ndarray]:
        """The rows with a query and a known document, and that document's place in the catalogue.

        With `keep_searches`, a row that has only a query stays too, with a document of -1.
        """
        named = table.text("doc_id")
        docs = self.catalogue.places(table)
        blank, unknown = table.text("query").is_null().to_numpy(), docs < 0
        if keep_searches:  # No `doc_id` is how a log says that a search found nothing.
            unknown = unknown & named.is_not_null().to_numpy()
        for marked, cause in ((unknown, "name an unknown document"), (blank, "have an empty query")):
            if (row := first_true(marked)) is not None:
                first = f"{table.place(row)} (doc_id {named[row]!r}). {rounding_advice(named[row])}"
                count, first = self.skipped.get(cause, (0, first.rstrip()))
                self.skipped[cause] = count + int(marked.sum()), first
        usable = (docs >= 0) & ~blank
        self.first = self.first or table.take(np.arange(1)).detached()
        self.rows += len(table)
        self.known_rows += int((docs >= 0).sum())
        self.usable_rows += int(usable.sum())
        kept = ~blank if keep_searches else usable
        return table.filter(kept), docs[kept]

    def require_some(self) -> None:
        assert self.first is not None
        if not self.known_rows:
            named = self.first.text("doc_id")[0]
            raise self.first.error(
                0,
                f"no `doc_id` in this table is an id of the catalogue: this one is {named!r}, "
                f"and the catalogue's look like {self.catalogue.example!r}. "
                + (rounding_advice(named) or "Check that both files spell ids alike."),
            )
        if not self.usable_rows:
            raise InputError(f"{self.first.name} has no row with both a query and a known document.")

    def report(self) -> None:
        for cause, (count, first) in self.skipped.items():
            notice(
                f"skipped {count:,} of {self.rows:,} labels ({count / self.rows:.1%}) that {cause}; "
                f"the first is {first}"
            )


class _Gatherer:
    def __init__(
        self, shape: Shape, catalogue: KnownIds, context: Sequence[Field], columns: Sequence[str]
    ) -> None:
        self.shape, self.checker, self.book = shape, _Checker(catalogue), SearchBook(context, columns)
        self._log = ClickLog(self.book)
        self._sums: list[pl.DataFrame] = []

    def add(self, batch: Table) -> None:
        table, docs = self.checker.usable(batch, self.shape == "click log")
        if len(table) and self.shape == "click log":
            self._log.add(table, docs)
        elif len(table):
            self._sums.append(self._summed(table, docs))

    def finish(self, judgments: Iterable[Table], correct_position: bool) -> Labels:
        self.checker.require_some()
        self.checker.report()
        judged = self._judged(judgments)
        if self.shape == "click log":
            return History(self.book.table(), self._log.tally(correct_position), judged).labels()
        grade = (pl.sum("count") + 1).log(2) if self.shape == "pairs" else pl.sum("sum") / pl.sum("count")
        graded = pl.concat(self._sums).group_by("search", "doc").agg(grade=grade)
        return Labels.of(self.shape, self.book.table(), [overridden(graded, judged)])

    def _summed(self, table: Table, docs: np.ndarray) -> pl.DataFrame:
        grades = read_grades(table) if "grade" in table.columns else np.ones(len(table))
        rows = pl.DataFrame({"search": self.book.number(table), "doc": docs, "grade": grades})
        return rows.group_by("search", "doc").agg(sum=pl.sum("grade"), count=pl.len())

    def _judged(self, judgments: Iterable[Table]) -> pl.DataFrame:
        """On the scale of clicks. A judgment without context holds for its query in any context."""
        checker = _Checker(self.checker.catalogue)
        sums = [self._summed(table, docs) for table, docs in map(checker.usable, judgments) if len(table)]
        checker.report()
        if not sums:
            return _NO_GRADES
        judged = pl.concat(sums).group_by("search", "doc").agg(grade=pl.sum("sum") / pl.sum("count"))
        judged = judged.with_columns(grade=(TOP_GRADE * pl.col("grade") / pl.max("grade")).fill_nan(0))
        if len(self.book.columns) == 1:
            return judged
        table = self.book.table()
        is_bare = np.all([table.text(name).is_null() for name in self.book.columns[1:]], axis=0)
        words = pl.DataFrame({"words": table.row_hashes(["query"])}).with_row_index("search")
        words = words.cast({"search": pl.Int32})
        general = judged.join(words.filter(is_bare), "search").drop("search").join(words, "words")
        return overridden(general.select(judged.columns), judged)


def read_grades(table: Table) -> np.ndarray:
    if (row := first_true(without_placeholders(table.text("grade")).is_null())) is not None:
        raise table.error(row, "`grade` is empty. Give it a number (0 is not relevant), or remove the row.")
    grades = table.flags("grade").astype(float) if table.is_yes_or_no("grade") else table.numbers("grade")
    if (row := first_true(grades < 0)) is not None:
        notice(f"{(grades < 0).sum():,} negative grade(s) count as 0; the first is {table.place(row)}.")
    return np.maximum(grades, 0)
