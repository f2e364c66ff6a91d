"""An ablation as a table of text, a CSV file and a page with a plot."""

import csv
from pathlib import Path

from rankloom.fitting import plots
from rankloom.fitting.ablation import Ablation, Outcome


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


def write_ablation(ablation: Ablation, folder: Path) -> None:
    with (folder / "ablation.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["experiment", "k", "recall", "reference", "difference", "low", "high", "paper", "finding"]
        )
        for each in ablation.outcomes:
            figures = [""] * 5
            if (found := each.comparison) is not None:
                figures = [
                    f"{x:.4f}"
                    for x in (each.recall, each.reference_recall, found.difference, *found.interval)
                ]
            writer.writerow(
                [each.experiment.title, ablation.k, *figures, each.experiment.paper, each.verdict]
            )

    # Differences, since one large share of a small reference would dwarf the other bars.
    measured = {each.experiment.title: each.comparison for each in ablation.outcomes if each.comparison}
    changes = [each.difference for each in measured.values()]
    margins = [each.interval[1] - each.difference for each in measured.values()]
    plot = plots.bars(list(measured), changes, "{:+.3f}", margins)
    # A reason is too long for a cell.
    rows = [[*cells(each)[:-1], "skipped"] if each.skipped else cells(each) for each in ablation.outcomes]
    reasons = [f"“{each.experiment.title}” was {each.verdict}." for each in ablation.outcomes if each.skipped]
    body = [
        plots.paragraph(ablation.method),
        plots.card(f"Recall@{ablation.k} minus the reference's", plot),
        plots.card(
            "Beside Huang et al., Embedding-based Retrieval in Facebook Search (KDD 2020)",
            plots.table(headings(ablation), rows),
            *map(plots.paragraph, reasons),
        ),
    ]
    (folder / "ablation.html").write_text(plots.page("rankloom ablation", body), encoding="utf-8")
