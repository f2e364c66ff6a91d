"""Read a label table in batches, check it, and turn it into `Labels`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CALLER_HITS, CALLER_LIST, ListCollector, lists_of
from rankloom.labels.context import choose_context, may_have_context, without_unusable_context
from rankloom.labels.labels import TOP_GRADE, History, Labels, Shape, overridden
from rankloom.labels.log import ClickLog, events_of
from rankloom.labels.popular import SEARCHER_COLUMNS, QueryCounter
from rankloom.labels.searches import WHERE, SearchCollector, filters_of, search_keys
from rankloom.labels.ubi import is_ubi, read_ubi
from rankloom.labels.unranked import pinned_rows, unranked_rows
from rankloom.settings import Settings
from rankloom.settings.labels import LabelSettings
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
_MEAN_GRADE = (pl.col("grade") * pl.col("count")).sum() / pl.sum("count")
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

    `context` is that of an engine to be evaluated. In a fit, a sample of the whole table chooses it.
    `kept` fields are context whatever the sample shows. The order of the rows makes no difference.
    """
    catalogue = KnownIds(ids)
    if context is None and isinstance(source, str | os.PathLike):
        source = beir_file(Path(source), "train")
    batches = _label_batches(source, settings)
    first = list(islice(batches, 2))
    name, columns, shape, is_long = first[0].name, first[0].columns, shape_of(first[0]), len(first) > 1
    sample, batches, ignored = first[0], chain(iter(first), batches), dict[str, str]()
    del first
    if context is None:
        decided = {name for each in kept for name in each.columns}
        undecided = [name for name in columns if name not in decided]
        # A column of filters is no reason to read a long table twice.
        asked = [
            name
            for name in undecided
            if name != WHERE or filters_of(sample).count() < sample.text(WHERE).count()
        ]
        if may_have_context(asked, settings.labels.context):
            if is_long and _is_cheap_to_read_again(source, settings):
                sample, batches = _sample(batches, catalogue), _label_batches(source, settings)
            else:
                held = list(batches)
                sample, batches = _sample(held, catalogue), iter(held)
        chosen, ignored = choose_context(sample.select(undecided), settings.fields, settings.labels.context)
        context = [*kept, *chosen]
    del sample
    builder = _LabelBuilder(shape, catalogue, context, columns)
    for batch in batches:
        builder.add(batch)
    judged = () if judgments is None else _batches(judgments, settings.but(columns={}), "the judgments")
    labels = builder.finish(judged, settings.labels)
    if not (labels.grades > 0).any():
        cause = "no row has a click" if shape == "click log" else "every grade is 0"
        raise InputError(f"{name} has no positive label: {cause}. Add some, or fit without labels.")
    labels = replace(labels, popular_queries=builder.queries.popular())
    return Reading(labels, builder.checker.usable_rows, columns, list(context), ignored)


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


def _label_batches(source: TableSource, settings: Settings) -> Iterator[Table]:
    """All with the columns of the first."""
    columns: list[str] = []
    for batch in _batches(source, settings, "the label table"):
        columns = columns or batch.columns
        if unexpected := [name for name in batch.columns if name not in columns]:
            raise batch.error(
                first_true(batch.frame[unexpected[0]].is_not_null()) or 0,
                f"`{unexpected[0]}` first appears here, far into the table. Give it in the first row too.",
            )
        yield batch.select(columns)


def _is_cheap_to_read_again(source: TableSource, settings: Settings) -> bool:
    """A pipe or an iterator is used up, and UBI records are held in memory anyway."""
    if isinstance(source, str | os.PathLike):
        return Path(source).is_file() and not is_ubi(source, settings.tables.encoding)
    return not isinstance(source, Iterator)


def _sample(batches: Iterable[Table], catalogue: KnownIds) -> Table:
    """About a batch of usable rows, in whole searches: those with the smallest hashes, in order of hash."""
    parts: list[Table] = []
    hashes, largest = np.zeros(0, np.uint64), np.uint64(2**64 - 1)
    for batch in batches:
        usable = _RowChecker(catalogue).usable(batch)[0]
        own = _text_hashes(usable, [name for name in ("query", "search_id") if name in batch.columns])
        parts.append(usable.filter(own <= largest).detached())
        hashes = np.append(hashes, own[own <= largest])
        if len(hashes) > BATCH_ROWS:
            largest = np.partition(hashes, BATCH_ROWS)[BATCH_ROWS]
            parts, hashes = (
                [Table.concatenate(parts).filter(hashes <= largest).detached()],
                hashes[hashes <= largest],
            )
    if not len(sample := Table.concatenate(parts)):
        return batch
    return sample.take(_text_hashes(sample, sorted(sample.columns)).argsort())


def _text_hashes(table: Table, names: Sequence[str]) -> np.ndarray:
    """Of the cells as text, since a column's type may differ between batches."""
    return pl.DataFrame([table.verbatim(name) for name in names]).hash_rows().to_numpy()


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
        yield settings.applied_to(replace(table, frame=frame))


@dataclass
class _RowChecker:
    """Finds each row's document, and counts the rows that cannot be used."""

    catalogue: KnownIds
    rows: int = 0
    usable_rows: int = 0
    known_rows: int = 0
    first: Table | None = None
    skipped: dict[str, tuple[int, str]] = field(default_factory=dict)  # cause -> count, and the first

    def usable(self, table: Table, keep_searches: bool = False) -> tuple[Table, np.ndarray]:
        """The rows with a query and a known document, and that document's place in the catalogue.

        With `keep_searches`, pinned hits stay too, and a row that has only a query, with a document of -1.
        """
        named = table.text("doc_id")
        docs = self.catalogue.places(table)
        blank, unknown = table.text("query").is_null().to_numpy(), docs < 0
        blank = blank & table.select([CALLER_LIST]).text(CALLER_LIST).is_null().to_numpy()
        if keep_searches:  # No `doc_id` is how a log says that a search found nothing.
            unknown = unknown & named.is_not_null().to_numpy()
        unranked, pinned = unranked_rows(table), pinned_rows(table)
        for marked, cause in (
            (unknown, "name an unknown document"),
            (blank & ~unranked, "have an empty query"),
            (unranked, "are of sorted or browsed pages"),
            (pinned, "are of pinned hits"),
        ):
            if (row := first_true(marked)) is not None:
                first = f"{table.place(row)} (doc_id {named[row]!r}). {rounding_advice(named[row])}"
                count, first = self.skipped.get(cause, (0, first.rstrip()))
                self.skipped[cause] = count + int(marked.sum()), first
        usable = (docs >= 0) & ~blank & ~unranked & ~pinned
        self.first = self.first or table.take(np.arange(1)).detached()
        self.rows += len(table)
        self.known_rows += int((docs >= 0).sum())
        self.usable_rows += int(usable.sum())
        kept = ~blank if keep_searches else usable
        return table.filter(kept), np.where(unranked, -1, docs)[kept]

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
            raise InputError(
                f"{self.first.name} has no row with both a query and a known document. "
                "Pinned hits and sorted and browsed pages don't count."
            )

    def report(self) -> None:
        for cause, (count, first) in self.skipped.items():
            notice(
                f"skipped {count:,} of {self.rows:,} labels ({count / self.rows:.1%}) that {cause}; "
                f"the first is {first}"
            )


class _LabelBuilder:
    def __init__(
        self, shape: Shape, catalogue: KnownIds, context: Sequence[Field], columns: Sequence[str]
    ) -> None:
        self.shape, self.checker, self._context = shape, _RowChecker(catalogue), context
        self._collector = SearchCollector(context, columns)
        self._log = ClickLog(self._collector)
        self._counts: list[pl.DataFrame] = []
        self._lists = ListCollector()
        self.queries = QueryCounter()

    def add(self, batch: Table) -> None:
        table, docs = self.checker.usable(batch, self.shape == "click log")
        if not len(table):
            return
        self._lists.add(batch)
        is_click = np.ones(len(table), bool)
        if self.shape == "click log":
            events, is_pinned = events_of(table), pinned_rows(table)
            self._log.add(table, docs, is_pinned, events)
            is_click = (docs >= 0) & (events > 0) & ~is_pinned
        else:
            self._counts.append(self._grade_counts(table, docs))
        if self.shape != "judgments" and set(SEARCHER_COLUMNS) & set(table.columns):
            self._count_searchers(table, is_click)

    def _count_searchers(self, table: Table, is_click: np.ndarray) -> None:
        clicked = table.text("doc_id").set(pl.Series(~is_click), None).alias("clicked")
        named = table.select(SEARCHER_COLUMNS)
        searchers = [without_placeholders(named.text(name)).alias(name) for name in SEARCHER_COLUMNS]
        self.queries.add(pl.DataFrame([table.text("query"), *searchers, clicked]))

    def finish(self, judgments: Iterable[Table], settings: LabelSettings) -> Labels:
        self.checker.require_some()
        self.checker.report()
        checker = _RowChecker(self.checker.catalogue)
        counts = [
            self._grade_counts(table, docs) for table, docs in map(checker.usable, judgments) if len(table)
        ]
        checker.report()
        spellings = self._collector.spellings()
        if self.shape == "click log":
            spellings = without_unusable_context(spellings, self._context)
        searches, search_of_spelling = self._collector.finish(spellings)
        searches, judged = self._lists.spelt_out(searches), _NO_GRADES
        if counts:  # Judgments are rescaled to the range of click grades.
            judged = _grades(counts, search_of_spelling, _MEAN_GRADE)
            judged = judged.with_columns(grade=(TOP_GRADE * pl.col("grade") / pl.max("grade")).fill_nan(0))
        if self.shape == "click log":
            tally = self._log.tally(search_of_spelling, settings)
            return History(searches, tally, _generalised(judged, searches, tally.parts)).labels()
        grade = (pl.sum("count") + 1).log(2) if self.shape == "pairs" else _MEAN_GRADE
        graded = _grades(self._counts, search_of_spelling, grade)
        return Labels.of(self.shape, searches, [overridden(graded, _generalised(judged, searches, [graded]))])

    def _grade_counts(self, table: Table, docs: np.ndarray) -> pl.DataFrame:
        grades = read_grades(table) if "grade" in table.columns else np.ones(len(table))
        rows = pl.DataFrame({"spelling": self._collector.add(table), "doc": docs, "grade": grades})
        return rows.group_by("spelling", "doc", "grade").agg(count=pl.len())


def _grades(counts: Sequence[pl.DataFrame], search_of_spelling: np.ndarray, grade: pl.Expr) -> pl.DataFrame:
    """`search`, `doc` and `grade`. Grades are summed in sorted order, so that they always round alike."""
    rows = pl.concat(counts)
    rows = rows.with_columns(search=search_of_spelling[rows["spelling"].to_numpy()])
    rows = rows.group_by("search", "doc", "grade").agg(pl.sum("count")).sort("search", "doc", "grade")
    return rows.group_by("search", "doc").agg(grade=grade)


def _generalised(judged: pl.DataFrame, searches: Table, listed: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A judgment without context holds in any context, and one without a filter under any filter.

    The more specific judgment wins. A filtered search only gets judgments of the documents that are `listed`
    for it, since others may not pass its filter.
    """
    if judged.is_empty() or len(searches.columns) == 1:
        return judged
    general = judged.clear()
    for shared in ["query"], [name for name in searches.columns if name not in (WHERE, CALLER_HITS)]:
        is_general = np.ones(len(searches), bool)
        for name in set(searches.columns) - set(shared):
            is_general &= searches.text(name).is_null().to_numpy()
        keys = pl.DataFrame(
            {"search": np.arange(len(searches), dtype=np.int32), "key": search_keys(searches, shared)}
        )
        copies = judged.join(keys.filter(is_general), "search").drop("search").join(keys, "key")
        general = overridden(general, copies.select(judged.columns))
    is_filtered = (filters_of(searches).is_not_null() | lists_of(searches).is_not_null()).gather(
        general["search"]
    )
    shown = [general.filter(is_filtered).join(part, ["search", "doc"], "semi") for part in listed]
    return overridden(pl.concat([general.filter(~is_filtered), *shown]), judged)


def read_grades(table: Table) -> np.ndarray:
    if (row := first_true(without_placeholders(table.text("grade")).is_null())) is not None:
        raise table.error(row, "`grade` is empty. Give it a number (0 is not relevant), or remove the row.")
    grades = table.flags("grade").astype(float) if table.is_yes_or_no("grade") else table.numbers("grade")
    if (row := first_true(grades < 0)) is not None:
        notice(f"{(grades < 0).sum():,} negative grade(s) count as 0; the first is {table.place(row)}.")
    return np.maximum(grades, 0)
