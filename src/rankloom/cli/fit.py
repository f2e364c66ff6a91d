"""`rankloom fit` and `rankloom evaluate`."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import stderr
from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.opening import any_store
from rankloom.cli.reports import AsJson, print_contest, print_json, print_report

EXAMPLES = options.examples(
    "fit products.csv -o shop.engine", "fit products.csv clicks.csv -o shop.engine --overwrite"
)


def fit(
    docs: options.Docs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="ENGINE", help="The folder to create.")],
    labels: Annotated[Path | None, typer.Argument(metavar="LABELS", help=options.LABELS_HELP)] = None,
    config: options.ConfigFile = None,
    pretrained: options.Pretrained = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    encoding: options.Encoding = None,
) -> None:
    """Train a search engine on a catalogue and its labels.

    Without labels it builds keyword search, which `serve` and `refit` can then teach from clicks.
    """

    def work() -> None:
        from rankloom.settings import load_settings
        from rankloom.training.fit import fit_engine

        settings = load_settings(config, pretrained={"model": pretrained}, towers={"device": device})
        report = fit_engine(docs, labels, output, settings, seed, overwrite, encoding=encoding)
        print_report(report)
        folder = shlex.quote(str(output))
        lines = [
            f"\nSaved {output}, with its report in {output / 'report.html'}",
            f'Try it:    rankloom search {folder} "some words" --explain',
            f"Serve it:  rankloom serve {folder}",
        ]
        if not report.sections:
            lines.append(f"It has learned from no labels. Once it has logged clicks: rankloom refit {folder}")
        stderr.print("\n".join(lines), soft_wrap=True)

    with_every_rank(work)


def with_every_rank(work: Callable[[], None]) -> None:
    """Under torchrun, rank 0 does the `work` and the others help it to train towers."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return work()
    from rankloom.towers.team import joined
    from rankloom.towers.trainer import Trainer

    with joined() as team:
        if team.rank:
            return Trainer.follow(team)
        stderr.print(f"Towers will train on {team.size} ranks; this one does the rest.")
        return work()


def evaluate(
    engine: options.EngineOrCluster,
    labels: options.Labels,
    encoding: options.Encoding = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Another engine, or a file of results: a TREC run or a table."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure an engine beside BM25, or against another engine.

    Give it labels that neither was trained on.
    """
    from rankloom.evaluation.against import against_engine, against_run
    from rankloom.evaluation.report import evaluate_engine
    from rankloom.search.pipeline import Pipeline
    from rankloom.stores.opensearch.address import is_address

    with any_store(engine) as store:
        ours = Pipeline.latest(store)
        if against is None:
            report = evaluate_engine(ours, labels, encoding)
            return print_json(report.to_dict()) if as_json else print_report(report)
        if is_address(against) or Path(against).is_dir():
            with any_store(against) as other:
                contest = against_engine(ours, Pipeline.latest(other), labels, encoding)
        elif Path(against).is_file():
            contest = against_run(ours, Path(against), labels, encoding)
        else:
            raise InputError(f"{against} is no engine and no file. Check the path after --against.")
    return print_json(contest.to_dict()) if as_json else print_contest(contest)
