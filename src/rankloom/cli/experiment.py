"""`rankloom experiment`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.display import plain, print_table, say
from rankloom.cli.opening import folder_store

app = typer.Typer(help="Try a challenger, b, against the live engine, a.", no_args_is_help=True)

_Meant = Annotated[
    str | None,
    typer.Option("--id", metavar="ID", help="The experiment that you mean. Any other is left as it is."),
]


@app.command()
def start(
    engine: options.EngineFolder,
    other: Annotated[
        Path | None, typer.Argument(metavar="OTHER", help="A second engine, whose models become b.")
    ] = None,
    index: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An index setting of b, such as nprobe=8. Repeatable."),
    ] = None,
    method: Annotated[
        Literal["interleave", "split"],
        typer.Option(help="Mix both variants on each page, or show each searcher one of them."),
    ] = "interleave",
    share: Annotated[
        float | None,
        typer.Option(
            metavar="0..1",
            help="Of searchers, those who take part: all by default. In a split, those who see b: half.",
        ),
    ] = None,
) -> None:
    """Build variant b, and start showing it.

    Give either OTHER or --index. With neither, b equals a: an A/A test.
    """
    if malformed := [pair for pair in index or () if "=" not in pair]:
        raise InputError(f"--index {malformed[0]} is not KEY=VALUE, such as nprobe=8.")

    from rankloom.experiments import lifecycle

    changes = {key.strip(): value for key, _, value in (pair.partition("=") for pair in index or ())}
    with folder_store(engine) as store:
        started = lifecycle.start(store, method, share, other, changes)
    say(f"Started experiment {started['id']}. Variant b changes: {plain(started['change'], 200)}.")


@app.command()
def report(
    engine: options.EngineFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print the latest 20 as one JSON object.")] = False,
) -> None:
    """Show the latest experiment's result. It may be looked at as often as you like."""
    from rankloom._storage import Damaged
    from rankloom.experiments import lifecycle
    from rankloom.stores.folder.manifest import latest_manifest
    from rankloom.stores.opening import open_journal
    from rankloom.stores.opensearch.address import is_address

    with open_journal(engine) as journal:
        try:
            manifest = None if is_address(engine) else latest_manifest(engine)
        except Damaged as error:
            manifest = None
            notice(f"an experiment that was running is shown as stopped, because {error}")
        overview = lifecycle.overview(journal, manifest, 20 if as_json else 1)
    if as_json:
        print(json.dumps(overview, ensure_ascii=False))
    elif overview["experiments"]:
        _print(overview["experiments"][0])
    else:
        say("No experiment has been run. Begin one with `rankloom experiment start`.")


@app.command()
def promote(engine: options.EngineFolder, meant: _Meant = None) -> None:
    """End the experiment, and make b live."""
    _end(engine, "promote", meant)


@app.command()
def stop(engine: options.EngineFolder, meant: _Meant = None) -> None:
    """End the experiment, and keep a."""
    _end(engine, "stop", meant)


@app.command()
def rollback(engine: options.EngineFolder, meant: _Meant = None) -> None:
    """Return everyone to a, even after b has been promoted."""
    _end(engine, "roll_back", meant)


def _end(engine: Path, step: str, meant: str | None) -> None:
    from rankloom.experiments import lifecycle

    with folder_store(engine) as store:
        if result := getattr(lifecycle, step)(store, meant):
            _print(result)
    say(f"Variant {'b' if step == 'promote' else 'a'} is live.", "bold")


def _print(result: dict[str, Any]) -> None:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    say(f"Experiment {result['id']} ({result['method']}, {result['status']})", "bold")
    say(f"Variant b changes: {plain(result['change'], 200)}.")
    say(f"{result['searches']:,} searches by {result['searchers']:,} searchers.\n")
    forms = dict.fromkeys(["searches", "clicks", "carts", "purchases"], ",")
    forms |= {"score": ".1%", "p50_ms": ".1f", "p99_ms": ".1f"}
    rows = [[name, *(shown(result[name].get(key), form) for key, form in forms.items())] for name in "ab"]
    print_table(["variant", *(key.replace("_", " ") for key in forms)], rows)
    say(f"\nThe score is the {result['measure']}. Each searcher counts once.", "dim")
    if result["interval"]:
        low, high = (100 * each for each in result["interval"])
        say(f"b minus a: {100 * result['difference']:+.1f} points (95% interval {low:+.1f} to {high:+.1f}).")
    say(result["verdict"], "bold")
