"""How good is each stage, beside BM25?"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rankloom._console import notice, progress
from rankloom.evaluation.filtered_searches import filtered_batches, notice_unusable_filters
from rankloom.evaluation.gains import GAIN_HEADINGS, Change, Gain, largest_changes
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.rankings import DEPTH, among, in_order, notice_trained_on, queries_of
from rankloom.evaluation.scoring import TARGET, Judgments, per_search
from rankloom.labels.examination import TOO_LITTLE_VARIATION, Examination
from rankloom.labels.reading import read_labels
from rankloom.metrics import Comparison
from rankloom.search.pipeline import Pipeline, Ranking
from rankloom.search.request import Request
from rankloom.search.sources.embeddings import nearest
from rankloom.tables import TableSource

METRICS = {TARGET: "nDCG@10", "mrr@10": "MRR@10", "recall@10": "R@10", "recall@100": "R@100"}
HEADINGS = "Stage", *METRICS.values(), *GAIN_HEADINGS
BASELINE, RANKED = "BM25", "Ranked"
ALL, COLD, NEW, SHOWN = "All searches", "Cold searches", "New queries", "Shown results only"
MEANINGS = {
    COLD: "Cold: none of the search's relevant documents was a positive in training, as for a new product.",
    NEW: "New: the query's words had no relevant document in training. The other searches repeat known ones.",
    SHOWN: "Shown: results that the log never showed are skipped. Elsewhere they count as not relevant.",
}
_UNANSWERED = (
    "Ranked finds nothing for {:,} of the {:,} searches, and scores 0 on those. An embedding alone answers "
    "any text; a search does not answer one that is unlike every document and past search."
)


class StageResult(NamedTuple):
    name: str
    means: dict[str, float]
    gain: Gain | None  # over the baseline, in the target metric

    @property
    def versus_baseline(self) -> Comparison | None:
        return self.gain.paired if self.gain else None

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "metrics": self.means, "gain": self.gain and self.gain.to_dict()}


class Section(NamedTuple):
    title: str
    searches: int
    stages: list[StageResult]

    @property
    def rows(self) -> list[list[str]]:
        """Under `HEADINGS`, for the terminal and the page alike."""
        return list(map(_cells, self.stages))


@dataclass(frozen=True)
class Report:
    sections: list[Section] = field(default_factory=list)
    helped: list[Change] = field(default_factory=list)
    hurt: list[Change] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
    tower_curves: dict[str, list[float]] = field(default_factory=dict)
    ranker_curve: dict[int, float] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    examination: Examination | None = None

    @property
    def gain(self) -> Gain | None:
        """Of what a search returns over BM25, on all searches."""
        return self.sections[0].stages[-1].gain if self.sections and self.sections[0].stages else None

    @property
    def verdict(self) -> str | None:
        return self.gain.verdict("This engine", BASELINE) if self.gain else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "searches": self.sections[0].searches,
            "sections": [
                {"title": title, "searches": searches, "stages": [each.to_dict() for each in stages]}
                for title, searches, stages in self.sections
            ],
            "helped": [each._asdict() for each in self.helped],
            "hurt": [each._asdict() for each in self.hurt],
        }


def evaluate_engine(pipeline: Pipeline, labels: TableSource, encoding: str | None = None) -> Report:
    models, snapshot = pipeline.models, pipeline.snapshot
    settings, docs = models.settings.with_encoding(encoding), snapshot.docs()
    gathered = read_labels(labels, snapshot.ids(docs), settings, context=models.context).labels
    gathered = replace(gathered, docs=gathered.docs.holding(docs[gathered.docs.values]))
    models.notice_missing_context(gathered.searches)
    searches = LabelledSearches(gathered, queries_of(gathered, models))
    if unanswerable := int((~searches.answerable).sum()):
        notice(f"{unanswerable:,} of {len(searches.records):,} searches are left out: nothing is relevant.")
    rows = np.flatnonzero(searches.answerable)
    if (curve := searches.examination) and curve.is_applied and not curve.is_measured:
        notice(TOO_LITTLE_VARIATION)
    notice_trained_on("the engine", models, searches.records.keys[rows])
    notice_unusable_filters(gathered, models)
    return measure_stages(pipeline, searches, rows)


def measure_stages(pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray) -> Report:
    """A search is cold if none of its relevant documents was a positive in training."""
    models, judgments = pipeline.models, searches.judgments(rows)
    rankings = _rank_by_stage(pipeline, searches, rows)
    values = _measure(rankings, judgments)
    groups = {ALL: np.ones(len(rows), bool)}
    if models.past_searches is not None:
        records, places = pipeline.snapshot.records(judgments[0].values)
        answered = models.past_searches.by_document.document_frequencies(records.keys[places])
        groups[COLD] = judgments[0].sums(answered) == 0
        is_new = ~models.past_searches.knows(searches.records.keys[rows])
        if is_new.any() and not is_new.all():
            groups[NEW] = is_new
    sections = [_section(title, values, marked) for title, marked in groups.items()]
    if searches.labels.logs_unclicked:
        shown = searches.labels.docs.take(rows)
        narrowed = {stage: among(ranking, shown) for stage, ranking in rankings.items()}
        sections.append(_section(SHOWN, _measure(narrowed, judgments), groups[ALL]))

    texts = searches.labels.searches.text("query").gather(rows)
    helped, hurt = largest_changes(texts, values[RANKED][TARGET], values[BASELINE][TARGET])
    importances = {}
    if (ranker := models.ranker) is not None:
        shares = zip(ranker.feature_names_in_, map(float, ranker.feature_importances_), strict=True)
        importances = dict(sorted(shares, key=lambda pair: -pair[1]))
    remarks = []
    if models.embeddings and (unanswered := int((rankings[RANKED].docs.lengths == 0).sum())):
        remarks.append(_UNANSWERED.format(unanswered, len(rows)))
    return Report(sections, helped, hurt, importances, remarks=tuple(remarks))


def _measure(rankings: dict[str, Ranking], judgments: Judgments) -> dict[str, dict[str, np.ndarray]]:
    return {
        stage: {metric: per_search(*ranking, judgments, metric) for metric in METRICS}
        for stage, ranking in rankings.items()
    }


def _rank_by_stage(pipeline: Pipeline, searches: LabelledSearches, rows: np.ndarray) -> dict[str, Ranking]:
    """The last stage is always what a search returns."""
    models, parts, batches = pipeline.models, [], []
    with progress("Measuring each stage", len(rows)) as advance:
        for batch, queries, narrowed in filtered_batches(
            pipeline, searches.labels, rows, searches.records.take(rows)
        ):
            part = {BASELINE: narrowed.search(queries, Request(k=DEPTH, stage="keyword"))}
            vectors = queries.records.embeddings
            for name in models.embeddings:
                part[f"Embedding ({name})"] = Ranking(*nearest(narrowed.snapshot, vectors, name, DEPTH))
            part[RANKED] = narrowed.search(queries, Request(k=DEPTH))
            parts.append(part)
            batches.append(batch)
            advance(len(batch))
    return {stage: in_order([part[stage] for part in parts], batches) for stage in parts[0]}


def _section(title: str, values: dict[str, dict[str, np.ndarray]], marked: np.ndarray) -> Section:
    stages = [
        StageResult(
            stage,
            {metric: float(each[marked].mean()) for metric, each in by_metric.items()},
            None
            if stage == BASELINE
            else Gain.of(by_metric[TARGET][marked], values[BASELINE][TARGET][marked]),
        )
        for stage, by_metric in (values.items() if marked.any() else ())
    ]
    return Section(title, int(marked.sum()), stages)


def _cells(stage: StageResult) -> list[str]:
    cells = [stage.name, *(f"{stage.means[metric]:.3f}" for metric in METRICS)]
    return [*cells, *(stage.gain.cells if stage.gain else [""] * len(GAIN_HEADINGS))]
