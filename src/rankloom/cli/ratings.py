"""`rankloom ratings`."""

from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.display import plain, say
from rankloom.cli.opening import any_store, folder_store

app = typer.Typer(help="Rate logged results, and filter out irrelevant ones.", no_args_is_help=True)

_Sheet = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The CSV file to write. It must be new.")
]
_JUDGMENT = "query", "doc_id", "grade"
_DEFAULT_LOSS = 0.05


@app.command()
def queue(
    engine: options.EngineFolder,
    output: _Sheet,
    count: Annotated[
        int, typer.Option("-n", metavar="N", min=1, max=100_000, help="How many results.")
    ] = 1000,
    whole_pages: Annotated[
        bool, typer.Option("--whole-pages", help="Offer all of each search's results together.")
    ] = False,
) -> None:
    """Write a sheet of logged results to rate.

    Those that only an embedding found come first. Fill in `grade`, from 0 to 3, and import it.
    """
    from rankloom.ratings.queue import rating_queue
    from rankloom.ratings.sheets import write_sheet

    with any_store(engine) as store:
        models = store.latest().models
        offers = rating_queue(store, count, whole_pages)
    if not offers:
        raise InputError("No logged result is left to rate. Searches are logged while `rankloom serve` runs.")
    rows = [
        {
            "query": offer.query,
            "doc_id": offer.doc_id,
            "doc_title": plain(offer.title, 300),
            "retrieved_by": "+".join(offer.sources),
            "search_count": offer.searches,
        }
        | offer.context
        for offer in offers
    ]
    context = [name for field in models.context for name in field.columns]
    write_sheet(rows, ["query", "doc_title", "grade", "doc_id", *context], output)
    say(f"Wrote {len(rows):,} results to {output}. Fill in `grade`, 0 (not relevant) to 3, and import it.")


@app.command("import")
def import_(
    engine: options.EngineFolder,
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A table with `query`, `doc_id`, `grade` and any context.")
    ],
    encoding: options.Encoding = None,
) -> None:
    """Record a table's ratings.

    Each replaces any earlier one. Rows with no grade are skipped.
    """
    from rankloom.ratings.recording import current_ratings
    from rankloom.ratings.sheets import import_ratings

    with any_store(engine) as store:
        count = import_ratings(store, table, encoding)
        say(f"Recorded {count:,} ratings; the engine holds {len(current_ratings(store.journal)):,}.")


@app.command()
def export(engine: options.EngineFolder, output: _Sheet) -> None:
    """Write every rating, as a label table."""
    from rankloom.ratings.recording import as_rows, current_ratings
    from rankloom.ratings.sheets import write_sheet
    from rankloom.stores.opening import open_journal

    with open_journal(engine) as journal:
        rows = as_rows(current_ratings(journal))
    write_sheet(rows, _JUDGMENT, output)
    say(f"Wrote {len(rows):,} ratings to {output}.")


@app.command("filter")
def filter_(
    engine: options.EngineFolder,
    recall_loss: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help=f"Of relevant results, that it may remove. {_DEFAULT_LOSS} by default."
        ),
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Remove the filter instead. The ratings stay.")] = False,
    seed: options.Seed = 0,
) -> None:
    """Train the relevance filter on the ratings, and turn it on."""
    if off and recall_loss is not None:
        raise InputError("Give either --recall-loss or --off.")

    from rankloom.ratings.filter_training import remove_filter, train_filter
    from rankloom.ratings.recording import ratings_table

    with folder_store(engine) as store:
        if off:
            say("The filter is off." if remove_filter(store) else "The engine has no filter.")
            return
        loss = _DEFAULT_LOSS if recall_loss is None else recall_loss
        relevance = train_filter(store, ratings_table(store.journal), loss, seed)
    for remark in relevance.remarks:
        notice(remark[0].lower() + remark[1:])
    measured = relevance.measured
    say(
        f"The filter is on. Out of fold, on {measured.ratings:,} ratings of {measured.queries:,} queries:",
        "bold",
    )
    say(f"  precision           {measured.precision_before:.1%} -> {measured.precision_after:.1%}")
    say(f"  irrelevant removed  {measured.irrelevant_removed:.1%}")
    say(f"  relevant removed    {measured.recall_loss:.1%} (on new queries, at most {loss:.1%})")
