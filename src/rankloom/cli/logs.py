"""`rankloom logs`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import progress, stderr
from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.display import say

app = typer.Typer(help="Export or erase logged searches and clicks.", no_args_is_help=True)


@app.command()
def export(
    engine: options.EngineOrCluster,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv, .csv.gz or .parquet file. Without it, stdout."
        ),
    ] = None,
    days: Annotated[float | None, typer.Option(metavar="N", help="Only this many days back.")] = None,
) -> None:
    """Write a click log that `fit`, `refit` and `evaluate` read."""
    if output is not None and not output.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise InputError(f"Cannot tell what format {output} should have. End it .csv, .csv.gz or .parquet.")
    if output is not None and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"Cannot write {output}. Name a file in a folder that exists.")

    from rankloom.stores.journal_tables import click_log, days_ago, write_table
    from rankloom.stores.opening import open_journal
    from rankloom.tables.spreadsheets import as_csv

    with open_journal(engine) as journal:
        frames = click_log(journal, days_ago(days))
        if output is None:
            sys.stdout.buffer.writelines(as_csv(frames))
            return
        with progress("Exporting the log"):
            rows = write_table(frames, output)
    stderr.print(f"Wrote {rows:,} rows to {output}", soft_wrap=True)


@app.command()
def prune(
    engine: options.EngineOrCluster,
    older_than_days: Annotated[
        float | None, typer.Option(metavar="N", help="Searches older than this. 0 is all.")
    ] = None,
    user_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Searches that were sent with this user_id.")
    ] = None,
) -> None:
    """Erase searches and their clicks. With both options, those that meet both. Ratings stay."""
    from rankloom.stores import journal_tables
    from rankloom.stores.opening import open_journal

    with open_journal(engine) as journal, progress("Erasing"):
        count = journal_tables.prune(journal, older_than_days, user_id)
    say(f"Erased {count:,} searches.")
