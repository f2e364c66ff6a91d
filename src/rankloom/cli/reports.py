"""An engine's measurements on stdout."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rankloom.cli.display import plain, print_table, say

if TYPE_CHECKING:
    from rankloom.evaluation.against import Contest
    from rankloom.evaluation.report import Report
    from rankloom.training.trial import Trial

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a program.")]


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))


def print_report(report: "Report") -> None:
    from rankloom.evaluation.report import HEADINGS, MEANINGS

    sections = [section for section in report.sections if section.stages]
    if report.verdict:
        say(f"\n{report.verdict}", "bold")
    for section in sections:
        say(f"\n{section.title} ({section.searches:,})", "bold")
        print_table(HEADINGS, section.rows)
    if meanings := [MEANINGS[section.title] for section in sections if section.title in MEANINGS]:
        say("\n" + "\n".join(meanings), "dim")
    for remark in report.remarks:
        say(remark, "dim")


def print_contest(contest: "Contest") -> None:
    from rankloom.evaluation.against import HEADINGS, THEM, US

    say(f"{contest.verdict}\n", "bold")
    print_table(HEADINGS, contest.rows)
    for title, changes in ("Most helped", contest.helped), ("Most hurt", contest.hurt):
        if changes:
            say(f"\n{title}, by nDCG@10", "bold")
            rows = [[plain(each.query, 60), f"{each.ranked:.3f}", f"{each.against:.3f}"] for each in changes]
            print_table(["Query", US, THEM], rows)


def print_trial(trial: "Trial") -> None:
    from rankloom.evaluation.gains import GAIN_HEADINGS

    say(f"\nA trial on {trial.description}, which neither learned from", "bold")
    rows = [
        [name, f"{each.ours:.3f}", f"{each.theirs:.3f}", *each.cells] for name, each in trial.gains.items()
    ]
    print_table(["nDCG@10", "New", "Old", *GAIN_HEADINGS], rows)
    if not trial.objection:
        say("The new models are ahead. They now learn from the held-out searches too.", "bold")
