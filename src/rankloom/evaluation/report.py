"""How good is each stage, beside BM25?"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom.clicks.examination import TOO_LITTLE_VARIATION, Examination
from rankloom.clicks.reading import read_labels
from rankloom.engine.pipeline import Pipeline, Ranking
from rankloom.engine.retrieval import nearest
from rankloom.fitting.dataset import Searches
from rankloom.fitting.scoring import TARGET, Judgments, per_search
from rankloom.metrics import Comparison, compare
from rankloom.tables import TableSource

METRICS = TARGET, "mrr@10", "recall@10", "recall@100"
BASELINE = "BM25"
ALL, COLD, NEW, SHOWN = "All searches", "Cold searches", "New queries", "Shown results only"
MEANINGS = {
    COLD: "Cold: none of the search's relevant documents was a positive in training, as for a new product.",
    NEW: "New: the query's words had no relevant document in training. The other searches repeat known ones.",
    SHOWN: "Shown: results that the log never showed are skipped. Elsewhere they count as not relevant.",
}
_DEPTH = 100
_EXAMPLES = 10


class StageResult(NamedTuple):
    name: str
    means: dict[str, float]
    versus_baseline: Comparison | None  # on the target metric


class Section(NamedTuple):
    title: str
    searches: int
    stages: list[StageResult]


class Change(NamedTuple):
    query: str
    baseline: float
    final: float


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


def evaluate_engine(pipeline: Pipeline, labels: TableSource, encoding: str | None = None) -> Report:
    models, snapshot = pipeline.models, pipeline.snapshot
    settings, docs = models.settings.with_encoding(encoding), snapshot.docs()
    gathered = read_labels(labels, snapshot.ids(docs), settings, context=models.context).labels
    gathered = replace(gathered, docs=gathered.docs.holding(docs[gathered.docs.values]))
    models.notice_missing_context(gathered.searches)
    searches = Searches(
        gathered, models.read_queries(gathered.searches.text("query").to_list(), gathered.searches)
    )
    if unanswerable := int((~searches.answerable).sum()):
        notice(f"{unanswerable:,} of {len(searches.records):,} searches are left out: nothing is relevant.")
    rows = np.flatnonzero(searches.answerable)
    if (curve := searches.examination) and curve.is_applied and not curve.is_measured:
        notice(TOO_LITTLE_VARIATION)
    if models.memory and (seen := models.memory.knows(searches.records.keys[rows]).sum()):
        notice(f"the engine was trained on {seen:,} of these {len(rows):,} queries, which flatters it.")
    return measure_stages(pipeline, searches, rows)


def measure_stages(pipeline: Pipeline, searches: Searches, rows: np.ndarray) -> Report:
    """A search is cold if none of its relevant documents was a positive in training."""
    models, judgments = pipeline.models, searches.judgments(rows)
    rankings = _rank_by_stage(pipeline, searches, rows)
    values = _measure(rankings, judgments)
    groups = {ALL: np.ones(len(rows), bool)}
    if models.memory is not None:
        records, places = pipeline.snapshot.records(judgments[0].values)
        groups[COLD] = judgments[0].sums(models.memory.popularity(records.keys[places])) == 0
        is_new = ~models.memory.knows(searches.records.keys[rows])
        if is_new.any() and not is_new.all():
            groups[NEW] = is_new
    sections = [_section(title, values, marked) for title, marked in groups.items()]
    if searches.labels.logs_unclicked:
        shown = searches.labels.docs.take(rows)
        narrowed = {stage: _among(ranking, shown) for stage, ranking in rankings.items()}
        sections.append(_section(SHOWN, _measure(narrowed, judgments), groups[ALL]))

    baseline, final = values[BASELINE][TARGET], list(values.values())[-1][TARGET]
    texts = searches.labels.searches.text("query")

    def largest(gains: np.ndarray) -> list[Change]:
        order = [at for at in np.argsort(-gains, kind="stable")[:_EXAMPLES] if gains[at] > 0]
        return [Change(texts[int(rows[at])], float(baseline[at]), float(final[at])) for at in order]

    importances = {}
    if (ranker := models.ranker) is not None:
        shares = zip(ranker.feature_names_in_, map(float, ranker.feature_importances_), strict=True)
        importances = dict(sorted(shares, key=lambda pair: -pair[1]))
    return Report(sections, largest(final - baseline), largest(baseline - final), importances)


def _measure(rankings: dict[str, Ranking], judgments: Judgments) -> dict[str, dict[str, np.ndarray]]:
    return {
        stage: {metric: per_search(*ranking, judgments, metric) for metric in METRICS}
        for stage, ranking in rankings.items()
    }


def _among(ranking: Ranking, docs: Ragged) -> Ranking:
    kept = docs.find(ranking.docs) >= 0
    return Ranking(ranking.docs.keep(kept), ranking.scores[kept])


def _rank_by_stage(pipeline: Pipeline, searches: Searches, rows: np.ndarray) -> dict[str, Ranking]:
    models, parts = pipeline.models, []
    with progress("Measuring each stage", len(rows)) as advance:
        for batch, queries in pipeline.batches(searches.records.take(rows)):
            part = {BASELINE: pipeline.search(queries, _DEPTH, "keyword")}
            for name in models.embeddings:
                part[f"Embedding ({name})"] = Ranking(*nearest(pipeline.snapshot, queries, name, _DEPTH))
            if models.ranker is not None or len(models.fused) > 1:
                part["Ranked" if models.ranker is not None else "Rank fusion"] = pipeline.search(
                    queries, _DEPTH
                )
            parts.append(part)
            advance(len(batch))
    return {
        stage: Ranking(
            Ragged.concatenate([part[stage].docs for part in parts]),
            np.concatenate([part[stage].scores for part in parts]),
        )
        for stage in parts[0]
    }


def _section(title: str, values: dict[str, dict[str, np.ndarray]], marked: np.ndarray) -> Section:
    stages = [
        StageResult(
            stage,
            {metric: float(each[marked].mean()) for metric, each in by_metric.items()},
            None
            if stage == BASELINE
            else compare(by_metric[TARGET][marked], values[BASELINE][TARGET][marked]),
        )
        for stage, by_metric in (values.items() if marked.any() else ())
    ]
    return Section(title, int(marked.sum()), stages)


HEADINGS = "Stage", "nDCG@10", "MRR@10", "R@10", "R@100", "nDCG gain (95%)", "p", "Win/tie/loss"


def stage_cells(stage: StageResult) -> list[str]:
    """One row under `HEADINGS`, for the terminal and the page alike."""
    cells = [stage.name, *(f"{stage.means[metric]:.3f}" for metric in METRICS)]
    if (versus := stage.versus_baseline) is None:
        return [*cells, "", "", ""]
    p_value = "<0.001" if versus.p_value < 0.001 else f"{versus.p_value:.3f}"
    gain = f"{versus.difference:+.3f} ±{versus.interval[1] - versus.difference:.3f}"
    return [*cells, gain, p_value, f"{versus.wins}/{versus.ties}/{versus.losses}"]
