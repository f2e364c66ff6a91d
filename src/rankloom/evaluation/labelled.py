"""Labelled searches, ready for the pipeline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankloom._arrays import Ragged
from rankloom.labels.examination import Examination
from rankloom.labels.labels import Labels
from rankloom.records import Records

PINS = "pins"  # in `Records.extras`: the documents that a rule put on a search's pages


@dataclass(frozen=True)
class LabelledSearches:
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

    def answers(self, with_rewordings: bool) -> tuple[Ragged, np.ndarray]:
        """Each search's relevant documents and their grades; and at half the top one, its hard positives."""
        reached = self.labels.hard_positives
        reached = reached.keep((self.relevant.find(reached) < 0) & with_rewordings)
        halves = np.full(len(reached.values), self.grades.max(initial=1) / 2, self.grades.dtype)
        grades = Ragged.side_by_side([self.relevant.holding(self.grades), reached.holding(halves)])
        return Ragged.side_by_side([self.relevant, reached]), grades.values

    def judgments(self, rows: np.ndarray) -> tuple[Ragged, np.ndarray]:
        """The relevant documents of these searches, and their grades."""
        return self.relevant.take(rows), self.relevant.holding(self.grades).take(rows).values
