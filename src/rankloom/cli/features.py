"""`rankloom features`."""

from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import stderr
from rankloom.cli import options


def features(
    engine: options.EngineFolder,
    labels: options.Labels,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .parquet file, or for LETOR .txt or .letor."),
    ],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A rankloom.toml to use instead of the fit's.")
    ] = None,
    seed: options.Seed = 0,
    encoding: options.Encoding = None,
) -> None:
    """Write the rows that a ranker is trained on, to train your own.

    Each search's features come from models that never saw its labels. The engine is not changed.
    """
    from rankloom.settings import load_settings
    from rankloom.training.feature_rows import write_features

    settings = None if config is None else load_settings(config)
    rows, searches, columns = write_features(engine, labels, output, settings, seed, encoding)
    stderr.print(
        f"Wrote {rows:,} rows of {searches:,} searches, with {columns} features, to {output}", soft_wrap=True
    )
