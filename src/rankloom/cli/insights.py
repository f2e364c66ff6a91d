"""`rankloom insights`."""

from typing import Annotated, Any

import typer

from rankloom._console import progress
from rankloom.cli import options
from rankloom.cli.display import plain, print_table, say
from rankloom.cli.reports import AsJson, print_json

_PRINTED = 10
_RATES = {"click": "Clicked", "cart": "Put in a cart", "purchase": "Bought", "no_result": "No result"}
_LISTS = {
    "commonest": "Commonest",
    "no_result": "With no result",
    "no_click": "With results, but never a click",
    "rewordings": "Reworded, and then clicked",
}


def insights(
    engine: options.EngineOrCluster,
    days: Annotated[float, typer.Option(metavar="N", help="How far back to look.")] = 7,
    as_json: AsJson = False,
) -> None:
    """Show the log's commonest queries, and those that fail."""
    from rankloom.evaluation import insights as from_log
    from rankloom.stores.opening import open_journal

    with open_journal(engine) as journal, progress("Reading the log"):
        found = from_log.insights(journal, days)
    if as_json:
        return print_json(found)
    span = "day" if days == 1 else f"{days:g} days"
    if not found["searches"]:
        return say(f"No searches in the last {span}. `rankloom serve` logs them; --days looks further back.")
    say(f"Searches in the last {span}: {found['searches']:,}", "bold")
    say(", ".join(f"{title}: {found[f'{name}_rate']:.1%}" for name, title in _RATES.items()))
    for name, title in _LISTS.items():
        if rows := found[name][:_PRINTED]:
            say(f"\n{title}", "bold")
            headings = [key.replace("_", " ").capitalize() for key in rows[0]]
            texts = range(list(rows[0]).index("searches"))
            print_table(headings, [list(map(_cell, row.values())) for row in rows], texts)


def _cell(value: Any) -> str:
    return (
        plain(value, 60)
        if isinstance(value, str)
        else format(value, "," if isinstance(value, int) else ".0%")
    )
