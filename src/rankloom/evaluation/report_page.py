"""`report.html`."""

from collections.abc import Iterator, Sequence

import numpy as np

from rankloom.evaluation.feature_meanings import meaning_of
from rankloom.evaluation.gains import Change
from rankloom.evaluation.report import BASELINE, HEADINGS, MEANINGS, RANKED, Report
from rankloom.evaluation.scoring import TARGET
from rankloom.evaluation.trend import Figures
from rankloom.labels.examination import TOO_LITTLE_VARIATION, Examination
from rankloom.pages import plots
from rankloom.pages.render import render

_FEATURES_SHOWN = 15
_POSITIONS_SHOWN = 20
_FITS_PLOTTED, _FITS_LISTED = 60, 10


def report_page(report: Report, trend: Sequence[Figures] = ()) -> bytes:
    """`trend` ends with this fit."""
    features = dict(list(report.importances.items())[:_FEATURES_SHOWN])
    return render(
        "report.html",
        report=report,
        headings=HEADINGS,
        meanings=MEANINGS,
        ndcg_plots=_ndcg_plots(report),
        learning_curves=_learning_curves(report),
        position_bias=report.examination and _position_bias(report.examination),
        too_little_variation=TOO_LITTLE_VARIATION,
        features=features,
        feature_meanings={name: meaning_of(name) for name in features},
        trend=_trend(trend),
        changes={"Most helped": _rows(report.helped), "Most hurt": _rows(report.hurt)},
    ).encode()


def _trend(trend: Sequence[Figures]) -> tuple[str, list[list[str]]] | None:
    """A plot, and the latest fits as rows."""
    fits = [(number, each) for number, each in enumerate(trend, 1) if each.searches][-_FITS_PLOTTED:]
    if len(fits) < 2:
        return None
    series = {
        RANKED: {number: each.ranked or 0 for number, each in fits},
        BASELINE: {number: each.bm25 or 0 for number, each in fits},
    }
    rows = [
        [f"{each.when} (fit {number})", f"{each.searches:,}", f"{each.bm25:.3f}", f"{each.ranked:.3f}"]
        for number, each in fits[::-1][:_FITS_LISTED]
    ]
    return plots.lines(series, "fit"), rows


def _ndcg_plots(report: Report) -> Iterator[tuple[str, str]]:
    for section in report.sections:
        if means := {stage.name: stage.means[TARGET] for stage in section.stages}:
            yield section.title, plots.bars(means, "{:.3f}")


def _learning_curves(report: Report) -> Iterator[tuple[str, str]]:
    towers = {
        name: dict(enumerate(curve, 1)) for name, curve in report.tower_curves.items() if len(curve) > 1
    }
    if towers:
        yield "towers", plots.lines(towers, "epochs")
    if report.ranker_curve:
        yield "ranker", plots.lines({"ranker": report.ranker_curve}, "rounds")


def _position_bias(curve: Examination) -> str:
    positions = curve.positions[:_POSITIONS_SHOWN].tolist()

    def points(values: np.ndarray) -> dict[int, float]:
        return dict(zip(positions, values.tolist(), strict=False))

    series = {"examination": points(curve.chances)}
    if curve.click_rates[0]:
        series["click rate"] = points(curve.click_rates / curve.click_rates[0])
    spread = np.exp(1.96 * curve.errors)
    return plots.lines(series, "position", (points(curve.chances / spread), points(curve.chances * spread)))


def _rows(changes: list[Change]) -> list[tuple[str, str, str]]:
    return [(change.query[:200], f"{change.against:.2f}", f"{change.ranked:.2f}") for change in changes]
