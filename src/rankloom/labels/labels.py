"""The common form of pairs, judgments and click logs: each search's documents and their grades."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.labels.log import EARLY, REPORT, Tally
from rankloom.labels.popular import PopularQuery
from rankloom.labels.searches import Numbering, filters_of, search_columns
from rankloom.tables import Table
from rankloom.tables.schema import Field

Shape = Literal["pairs", "judgments", "click log"]

TOP_GRADE = 3
_PRIOR_CLICKS = 0.3  # expected clicks added to every pair, so that one lucky click is no proof


@dataclass(frozen=True)
class Labels:
    """A search is a distinct query, context and filter. The arrays have one entry per value of `docs`."""

    shape: Shape
    searches: Table  # one row each
    docs: Ragged  # rows of the catalogue that were judged or shown
    grades: np.ndarray  # float32; 0 is judged not relevant, or shown and never clicked
    hard_positives: Ragged  # documents that searchers reached only after this search had failed
    history: "History | None" = None  # of a click log
    popular_queries: tuple[PopularQuery, ...] = ()  # of a whole table that names its searchers

    @classmethod
    def of(cls, shape: Shape, searches: Table, graded: Iterable[pl.DataFrame]) -> "Labels":
        """`graded` has `search`, `doc` and `grade`, in frames for ascending ranges of searches."""
        lengths, docs, grades = np.zeros(len(searches), np.int64), [], []
        for part in graded:
            part = part.sort("search", "doc")
            lengths += np.bincount(part["search"].to_numpy(), minlength=len(searches))
            docs.append(part["doc"].to_numpy())
            grades.append(part["grade"].to_numpy().astype(np.float32))
        listed = Ragged.from_lengths(np.concatenate(docs, dtype=np.int64), lengths)
        none = Ragged.from_lengths(np.zeros(0, np.int64), np.zeros_like(lengths))
        return cls(shape, searches, listed, np.concatenate(grades), none)

    @classmethod
    def concatenate(cls, parts: Sequence["Labels"]) -> "Labels":
        return cls(
            parts[0].shape,
            Table.concatenate([part.searches for part in parts]),
            Ragged.concatenate([part.docs for part in parts]),
            np.concatenate([part.grades for part in parts]),
            Ragged.concatenate([part.hard_positives for part in parts]),
        )

    def take(self, rows: np.ndarray) -> "Labels":
        docs, grades = self.docs.take(rows), self.docs.holding(self.grades).take(rows).values
        return Labels(self.shape, self.searches.take(rows), docs, grades, self.hard_positives.take(rows))

    @cached_property
    def answerable(self) -> np.ndarray:
        """Marks the searches that have a relevant document."""
        return self.docs.keep(self.grades > 0).lengths > 0

    @cached_property
    def filters(self) -> pl.Series:
        """Each search's `where`, or null."""
        return filters_of(self.searches)

    @cached_property
    def searches_by_filter(self) -> dict[str | None, np.ndarray]:
        return rows_by_value(self.filters)

    @property
    def logs_unclicked(self) -> bool:
        """Whether this is a click log that also lists results which nobody clicked."""
        return self.shape == "click log" and not self.grades.all()

    def relevant(self) -> tuple[Ragged, np.ndarray]:
        """Each search's relevant documents, and their grades."""
        positive = self.grades > 0
        return self.docs.keep(positive), self.grades[positive]


@dataclass(frozen=True)
class History:
    """A click log's counts by period, from which any range of periods can be graded."""

    searches: Table
    tally: Tally
    judged: pl.DataFrame  # search, doc, grade

    def labels(self, first: int = EARLY, last: int = REPORT) -> Labels:
        """Labels from the clicks of periods `first` to `last`. Judgments belong to the EARLY period."""
        within = pl.col("period").is_between(first, last)
        labels = Labels.of("click log", self.searches, self._graded(within, first == EARLY))
        reached = self.tally.hard_positives.filter(within).select("search", "doc").unique()
        if first == EARLY:
            reached = reached.join(self.judged.filter(pl.col("grade") == 0), ["search", "doc"], "anti")
        hard_positives = Labels.of("pairs", self.searches, [reached.with_columns(grade=1)]).docs
        return replace(labels, hard_positives=hard_positives, history=self)

    @cached_property
    def _click_rate(self) -> float:
        clicks, looks = (sum(part[name].sum() for part in self.tally.parts) for name in ("clicks", "looks"))
        return float(clicks) / float(looks) if clicks else 1.0

    def _graded(self, within: pl.Expr, is_judged: bool) -> Iterator[pl.DataFrame]:
        """Grade each (search, doc) by its clicks' worth over expected clicks, given how often it was seen.

        The best document of a search gets the top grade, so that frequent queries don't outweigh the rest.
        """
        strength = pl.sum("worth") / (pl.sum("looks") * self._click_rate + _PRIOR_CLICKS)
        grade = (TOP_GRADE * pl.col("strength") / pl.max("strength").over("search")).fill_nan(0)
        ends = [*self.tally.starts[1:], len(self.searches)]
        for part, start, end in zip(self.tally.parts, self.tally.starts, ends, strict=True):
            graded = part.filter(within).group_by("search", "doc").agg(strength=strength)
            graded = graded.select("search", "doc", grade=grade)
            judged = self.judged.filter(pl.col("search").is_between(start, end, closed="left"))
            yield overridden(graded, judged) if is_judged else graded


def distinct_searches(
    table: Table, context: Sequence[Field], *, verbatim: bool = False
) -> tuple[Table, np.ndarray]:
    """The first row of each distinct query and context, and the search that each row belongs to.

    Queries that differ only in case or spacing are one, unless `verbatim`.
    """
    table = table.select(search_columns(context, table.columns))
    keys = table.row_hashes(table.columns).to_frame("key")
    keys = keys.with_columns(typed=table.verbatim("query")) if verbatim else keys
    numbers, first_rows = Numbering().assign(keys.hash_rows().to_numpy())
    return table.take(first_rows), numbers.astype(np.int64)


def rows_by_value(column: pl.Series) -> dict[str | None, np.ndarray]:
    groups = column.to_frame("value").with_row_index().group_by("value", maintain_order=True).agg("index")
    return {value: np.array(rows, np.int64) for value, rows in groups.iter_rows()}


def overridden(graded: pl.DataFrame, judged: pl.DataFrame) -> pl.DataFrame:
    """`graded`, with `judged` replacing or adding to its rows. Both have `search`, `doc` and `grade`."""
    if judged.is_empty():
        return graded
    return pl.concat([graded.join(judged, ["search", "doc"], "anti"), judged], how="vertical_relaxed")
