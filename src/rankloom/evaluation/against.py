"""An engine against another, or against a run from elsewhere, on the same labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._console import notice
from rankloom.evaluation.filtered_searches import notice_unusable_filters
from rankloom.evaluation.gains import GAIN_HEADINGS, Change, Gain, largest_changes
from rankloom.evaluation.rankings import context_of, notice_trained_on, queries_of, ranked
from rankloom.evaluation.report import METRICS
from rankloom.evaluation.run_files import read_run
from rankloom.evaluation.scoring import TARGET, per_search
from rankloom.labels.labels import Labels
from rankloom.labels.reading import read_labels
from rankloom.search.pipeline import Pipeline, Ranking

US, THEM = "This engine", "The other"
HEADINGS = "Metric", US, THEM, *GAIN_HEADINGS
_OF_CLICKS = "these labels are clicks, which favour whichever ranking was served when they were logged."


@dataclass(frozen=True)
class Contest:
    gains: dict[str, Gain]  # by metric
    helped: list[Change]
    hurt: list[Change]

    @property
    def verdict(self) -> str:
        return self.gains[TARGET].verdict(US, THEM.lower())

    @property
    def rows(self) -> list[list[str]]:
        return [
            [METRICS[metric], f"{gain.ours:.3f}", f"{gain.theirs:.3f}", *gain.cells]
            for metric, gain in self.gains.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "searches": self.gains[TARGET].searches,
            "metrics": {
                metric: {"ranked": gain.ours, "against": gain.theirs, **gain.to_dict()}
                for metric, gain in self.gains.items()
            },
            "helped": [each._asdict() for each in self.helped],
            "hurt": [each._asdict() for each in self.hurt],
        }


def against_engine(ours: Pipeline, theirs: Pipeline, source: Path, encoding: str | None) -> Contest:
    """A relevant document that only one of them holds counts as missed by the other."""
    own, others = _ids(ours), _ids(theirs)
    ids = list(dict.fromkeys([*own, *others]))
    if unshared := 2 * len(ids) - len(own) - len(others):
        notice(f"{unshared:,} of {len(ids):,} documents are in only one of the two engines.")
    labels = _answerable(source, ids, [ours, theirs], encoding)
    return _contest(labels, _served(US, ours, labels, ids), _served(THEM + " engine", theirs, labels, ids))


def against_run(ours: Pipeline, path: Path, source: Path, encoding: str | None) -> Contest:
    run = read_run(path, source, ours, _ids(ours), encoding)
    labels = _answerable(source, run.ids, [ours], encoding)
    theirs = run.ranking(labels.searches)
    return _contest(labels, _served(US, ours, labels, run.ids), theirs)


def _ids(pipeline: Pipeline) -> list[str]:
    return pipeline.snapshot.ids(pipeline.snapshot.docs())


def _answerable(source: Path, ids: list[str], engines: Sequence[Pipeline], encoding: str | None) -> Labels:
    settings = engines[0].models.settings.with_encoding(encoding)
    labels = read_labels(source, ids, settings, context=context_of(*(each.models for each in engines))).labels
    if left_out := int((~labels.answerable).sum()):
        notice(f"{left_out:,} of {len(labels.searches):,} searches are left out: nothing is relevant.")
    if labels.shape == "click log":
        notice(_OF_CLICKS)
    return labels.take(np.flatnonzero(labels.answerable))


def _served(name: str, pipeline: Pipeline, labels: Labels, ids: list[str]) -> Ranking:
    models = pipeline.models
    models.notice_missing_context(labels.searches)
    notice_unusable_filters(labels, models)
    records = queries_of(labels, models)
    notice_trained_on(name.lower(), models, records.keys)
    return ranked(pipeline, labels, records, ids)


def _contest(labels: Labels, ours: Ranking, theirs: Ranking) -> Contest:
    judgments = labels.relevant()
    values = {
        metric: (per_search(*ours, judgments, metric), per_search(*theirs, judgments, metric))
        for metric in METRICS
    }
    gains = {metric: Gain.of(*pair) for metric, pair in values.items()}
    return Contest(gains, *largest_changes(labels.searches.text("query"), *values[TARGET]))
