"""`tune.html`, and the same table for a terminal."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rankloom.pages import plots
from rankloom.pages.render import render
from rankloom.training.tuning import Frontier

HEADINGS = "Index", "Scanned", "1-R@10", "R@10", "R@100", "ms", "Bytes", "Read (kB)", ""
LEGEND = (
    "Each index is shown at the least effort that meets the target. R@10 is the share of the 10 nearest "
    "documents that a search finds, and 1-R@10 how often it finds the very nearest. "
    "Scanned is documents a query; Bytes is the index's size a document; "
    "Read is the estimated memory traffic of a query, and the lowest is chosen."
)
_PLOTS = [  # the title, the attributes of a `Point` that go across and up, and the title of the x axis
    ("1-recall@10", "scanned", "nearest_found", "documents scanned"),
    ("recall@100", "scanned", "recall_at_100", "documents scanned"),
    ("recall@10", "scanned", "recall_at_10", "documents scanned"),
    ("recall@10 by latency", "milliseconds", "recall_at_10", "milliseconds"),
]


def trial_rows(frontier: Frontier) -> Iterator[list[str]]:
    for trial in frontier.trials:
        point = trial.tuned
        yield [
            trial.description,
            f"{point.scanned:,.0f}",
            *(f"{recall:.3f}" for recall in (point.nearest_found, point.recall_at_10, point.recall_at_100)),
            f"{point.milliseconds:.2f}",
            f"{trial.bytes_per_document:.0f}",
            f"{trial.cost / 1000:,.0f}",
            "chosen" if trial is frontier.chosen else "" if trial.suffices else "misses",
        ]


def summary(name: str, frontier: Frontier) -> str:
    target, radius = frontier.chosen.settings.recall, frontier.radius
    return f"{name}: recall target {target:g} on {frontier.queries} queries; default radius {radius:.3f}"


def write_tuning_page(frontiers: Mapping[str, Frontier], path: Path) -> None:
    embeddings = [
        (name, summary(name, each), trial_rows(each), _curves(each)) for name, each in frontiers.items()
    ]
    page = render("tune.html", legend=LEGEND, headings=HEADINGS, embeddings=embeddings)
    path.write_text(page, encoding="utf-8")


def _curves(frontier: Frontier) -> Iterator[tuple[str, str]]:
    for title, across, up, x_title in _PLOTS:
        series = {
            trial.description: [(getattr(point, across), getattr(point, up)) for point in trial.curve]
            for trial in frontier.trials
            if len(trial.curve) > 1
        }
        if series:
            yield title, plots.curves(series, x_title)
