"""`rankloom rules`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rankloom.cli import options
from rankloom.cli.display import say
from rankloom.cli.opening import any_store


def rules(
    engine: options.EngineOrCluster,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="JSON replaces all; Solr's synonyms.txt replaces the synonyms."),
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Print the synonyms and rules, or replace them.

    They take effect at the next search. A bad one is named, and changes nothing.
    """
    from rankloom.engine.rules import set_rules_from

    with any_store(engine) as store:
        if file is not None:
            set_rules_from(store, file, encoding)
        stored = json.loads(store.latest().rules.text)
    if file is None:
        print(json.dumps(stored, ensure_ascii=False, indent=2))
    else:
        say(f"Synonyms: {len(stored.get('synonyms', ())):,}. Rules: {len(stored.get('rules', ())):,}.")
