"""`rankloom demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from rankloom.cli import options
from rankloom.cli.display import print_hits, say
from rankloom.cli.opening import any_store
from rankloom.cli.reports import print_report

_SHOWCASE = [
    ("A place's own name", "Chicago", "near Denver", 39.7, -105.0),
    ("One name (Cambridge, in Russian), asked from two places", "Кембридж", "near London", 51.5, -0.1),
    ("", "Кембридж", "near Boston", 42.4, -71.1),
    ("A typing error", "San Fransisko", "near Sacramento", 38.6, -121.5),
    ("A name in another script, which no document holds", "北京", "near Shanghai", 31.2, 121.5),
    ("A name in another language", "Mailand", "near Zürich", 47.4, 8.5),
]


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="ENGINE", help="The folder to create.")
    ] = Path("places.engine"),
    overwrite: options.Overwrite = False,
) -> None:
    """Train place search on GeoNames' cities and try it.

    It takes a few minutes on two cores.
    """
    from rankloom.demo import REMARKS, places_and_log
    from rankloom.engine.engine import Engine
    from rankloom.settings import Settings
    from rankloom.stores.folder.destination import check_destination
    from rankloom.training.fit import fit_engine

    check_destination(output, overwrite)
    for remark in REMARKS:
        say(remark)
    places, log = places_and_log()
    print_report(fit_engine(places, log, output, Settings(), overwrite=overwrite, remarks=REMARKS))
    places.write_parquet(output / "places.parquet")
    log.write_parquet(output / "log.parquet")
    with any_store(output) as store:
        engine, models = Engine(store), store.latest().models
        for heading, text, place, lat, lon in _SHOWCASE:
            if heading:
                say(f"\n{heading}", "bold")
            say(f'"{text}" {place}')
            print_hits(engine.search(text, 3, context={"lat": lat, "lon": lon}), models)
    folder = shlex.quote(str(output))
    say(f"\nThe report is {output / 'report.html'}; the demo's two tables are beside it. Next:", "bold")
    say(f"rankloom search {folder} Firenze --context lat=48.1 --context lon=11.6 --explain")
    say(f"rankloom serve {folder}")
