"""What did the user type, and how is the answer shown?

Commands import what they need when they run, so that `--help` loads no numerical library.
"""

import io
import sys
from typing import Annotated

import typer

from rankloom._console import as_message, show_notices, stderr
from rankloom._errors import InputError
from rankloom.cli import (
    ablate,
    cluster,
    demo,
    experiment,
    features,
    fit,
    insights,
    live,
    logs,
    ltr,
    options,
    rank,
    ranklib,
    ratings,
    rules,
    search,
    serve,
)

app = typer.Typer(
    name="rankloom",
    help="A catalogue and a click log go in; a trained, tuned, measured search engine comes out.",
    epilog=options.examples(
        "fit products.csv clicks.csv -o shop.engine",
        'search shop.engine "runing shoes"',
        "serve shop.engine",
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help shows a flag as if it took a value, and is cramped in 80 columns.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"rankloom {version('rankloom')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command()(demo.demo)
app.command(epilog=fit.EXAMPLES)(fit.fit)
app.command(epilog=search.EXAMPLES)(search.search)
app.command()(search.suggest)
app.command()(rank.rank)
app.command()(rank.similar)
app.command()(fit.evaluate)
app.command()(insights.insights)
app.command()(features.features)
app.command()(serve.serve)
app.command()(live.add)
app.command()(live.update)
app.command()(live.delete)
app.command()(rules.rules)
app.command()(live.refit)
app.command()(live.tune)
app.command()(live.backup)
app.command()(ablate.ablate)
app.add_typer(logs.app, name="logs")
app.add_typer(ratings.app, name="ratings")
app.add_typer(experiment.app, name="experiment")
app.add_typer(cluster.app, name="cluster")
app.add_typer(ltr.app, name="ltr")
# RankLib's flags are not ours to parse.
_VERBATIM = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
app.command(context_settings=_VERBATIM)(ranklib.ranklib)


def main() -> None:
    """Exit with 0 on success, 2 for bad input or usage, and 1 otherwise."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal that lacks a script shows escapes instead.
        sys.stdout.reconfigure(errors="backslashreplace")
    show_notices()
    try:
        app()
    except (InputError, OSError) as error:
        stderr.print(f"Error: {as_message(error)}", style="red", soft_wrap=True)
        bad_input = InputError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError
        sys.exit(2 if isinstance(error, bad_input) else 1)
