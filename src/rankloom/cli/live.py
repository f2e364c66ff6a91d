"""Commands that are safe on an engine in use: `add`, `update`, `delete`, `refit`, `tune` and `backup`."""

from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import notice, progress, stderr
from rankloom.cli import options
from rankloom.cli.display import print_table, say
from rankloom.cli.fit import with_every_rank
from rankloom.cli.opening import any_store
from rankloom.cli.reports import print_report, print_trial


def add(
    engine: options.EngineOrCluster,
    docs: Annotated[Path, typer.Argument(metavar="DOCS", help="The documents: a table with an `id` column.")],
    encoding: options.Encoding = None,
) -> None:
    """Add documents, each replacing any with its id. One bad document changes nothing."""
    from rankloom.engine.documents import add_documents

    with any_store(engine) as store:
        with progress("Adding documents"):
            count = add_documents(store, docs, encoding)
        say(f"Added or replaced {count:,}; the engine holds {len(store.latest().snapshot):,}.")


def update(
    engine: options.EngineOrCluster,
    docs: Annotated[
        Path, typer.Argument(metavar="DOCS", help="A table with an `id` column, and the fields to change.")
    ],
    encoding: options.Encoding = None,
) -> None:
    """Change some fields of documents, and keep the others.

    An empty cell changes nothing. An unknown id or a bad value refuses the whole table.
    """
    from rankloom.engine.documents import update_documents

    with any_store(engine) as store:
        with progress("Updating documents"):
            count = update_documents(store, docs, encoding)
        say(f"Updated {count:,} of {len(store.latest().snapshot):,}.")


def delete(
    engine: options.EngineOrCluster,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="Put -- before any that start with -.")],
) -> None:
    """Delete documents."""
    from rankloom.engine.engine import Engine

    with Engine.open(engine) as opened:
        count = opened.delete(ids)
        if unknown := len(set(ids)) - count:
            notice(f"{unknown:,} of the ids named no document.")
        say(f"Deleted {count:,}; the engine holds {len(opened):,}.")


def refit(
    engine: options.EngineFolder,
    labels: Annotated[Path | None, typer.Argument(metavar="LABELS", help=options.LABELS_HELP)] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A rankloom.toml to use instead of the fit's.")
    ] = None,
    seed: options.Seed = 0,
    encoding: options.Encoding = None,
    only_if_better: Annotated[
        bool,
        typer.Option(
            "--only-if-better",
            help="Change nothing unless new models beat the old on searches that neither learned from.",
        ),
    ] = False,
) -> None:
    """Train new models for a live engine, and swap them in.

    Without LABELS it learns from its own log and ratings. Searches and writes go on meanwhile.
    """
    from rankloom.settings import load_settings
    from rankloom.training.refit import refit_engine
    from rankloom.training.trial import NotBetter

    def work() -> None:
        settings = None if config is None else load_settings(config)
        try:
            report = refit_engine(
                engine, labels, settings, seed, encoding, print_trial if only_if_better else None
            )
        except NotBetter as outcome:
            if outcome.trial:
                print_trial(outcome.trial)
            return say(f"Nothing changed: {outcome}", "bold")
        if report is not None:
            print_report(report)
            if not report.sections:
                notice("it has learned from no labels yet. Give it some, or serve it and send it clicks.")
        where = "" if report is None else f", with its report in {engine / 'report.html'}"
        stderr.print(f"Refitted {engine}{where}", soft_wrap=True)

    with_every_rank(work)


def tune(
    engine: options.EngineFolder,
    recall: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Of the 10 nearest, to find. By default as before, at first 0.98."
        ),
    ] = None,
) -> None:
    """Find the cheapest vector index that meets a recall target.

    It tries several, plots recall against documents scanned, and swaps in the one chosen.
    """
    from rankloom.training.refit import tune_engine
    from rankloom.training.tuning_page import HEADINGS, LEGEND, summary, trial_rows

    for name, frontier in tune_engine(engine, recall).items():
        say(summary(name, frontier), "bold")
        print_table(HEADINGS, trial_rows(frontier))
        if not frontier.chosen.suffices:
            notice(f"no index of `{name}` met the target under the [index] settings; the closest is kept.")
    say(LEGEND, "dim")
    stderr.print(f"Tuned {engine}; the plots are in {engine / 'tune.html'}", soft_wrap=True)


def backup(
    engine: options.EngineFolder,
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A new or empty folder. The copy is an engine too.")
    ],
) -> None:
    """Copy a live engine, and check the copy.

    It is the engine as it was at one instant. Searches and writes go on meanwhile.
    """
    from rankloom.stores.folder.backup import back_up

    with progress("Copying"):
        count = back_up(engine, folder)
    say(f"Copied {count:,} documents to {folder}.")
