"""An ablation as a table of text, a CSV file and a page with a plot."""

from pathlib import Path

import polars as pl

from rankloom.ablation.study import Ablation, Outcome
from rankloom.pages import plots
from rankloom.pages.render import render
from rankloom.tables.spreadsheets import as_csv


def headings(ablation: Ablation) -> list[str]:
    return ["Experiment", f"Recall@{ablation.k}", "Reference", "Change (95%)", "The paper", "Finding"]


def cells(outcome: Outcome) -> list[str]:
    figures = ["", "", ""]
    if outcome.comparison is not None:
        change, margin = _relative(outcome)
        figures = [f"{outcome.recall:.3f}", f"{outcome.reference_recall:.3f}", f"{change:+.1%} ±{margin:.1%}"]
    return [outcome.experiment.title, *figures, outcome.experiment.paper or "not tried", outcome.verdict]


def _relative(outcome: Outcome) -> tuple[float, float]:
    """The change and its margin as shares of the reference's recall, which is how the paper states them."""
    assert outcome.comparison is not None
    difference, base = outcome.comparison.difference, max(outcome.reference_recall, 1e-3)
    return difference / base, (outcome.comparison.interval[1] - difference) / base


def _csv_row(outcome: Outcome, k: int) -> list[str | None]:
    figures: list[str | None] = [None] * 5
    if (found := outcome.comparison) is not None:
        figures = [
            f"{x:.4f}" for x in (outcome.recall, outcome.reference_recall, found.difference, *found.interval)
        ]
    return [outcome.experiment.title, str(k), *figures, outcome.experiment.paper or None, outcome.verdict]


def write_ablation(ablation: Ablation, folder: Path) -> None:
    names = ["experiment", "k", "recall", "reference", "difference", "low", "high", "paper", "finding"]
    table = pl.DataFrame(
        [_csv_row(each, ablation.k) for each in ablation.outcomes],
        dict.fromkeys(names, pl.String),
        orient="row",
    )
    (folder / "ablation.csv").write_bytes(b"".join(as_csv([table], for_programs=True)))

    # Differences, since one large share of a small reference would dwarf the other bars.
    measured = {each.experiment.title: each.comparison for each in ablation.outcomes if each.comparison}
    changes = {title: each.difference for title, each in measured.items()}
    margins = [each.interval[1] - each.difference for each in measured.values()]
    plot = plots.bars(changes, "{:+.3f}", margins)
    # A reason is too long for a cell.
    rows = [[*cells(each)[:-1], "skipped"] if each.skipped else cells(each) for each in ablation.outcomes]
    page = render("ablation.html", ablation=ablation, plot=plot, headings=headings(ablation), rows=rows)
    (folder / "ablation.html").write_text(page, encoding="utf-8")
