"""`rankloom ablate`."""

from pathlib import Path
from typing import Annotated

import typer

from rankloom._console import stderr
from rankloom._errors import require_extra
from rankloom.cli import options
from rankloom.cli.display import print_table, say


def ablate(
    docs: options.Docs,
    labels: options.Labels,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For ablation.csv and ablation.html.")
    ] = Path(),
    k: Annotated[int, typer.Option("-k", metavar="K", min=1, max=1000, help="The K of recall@K.")] = 10,
    max_searches: Annotated[
        int, typer.Option(metavar="N", min=10, help="Train each model on at most this many.")
    ] = 100_000,
    config: options.ConfigFile = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    encoding: options.Encoding = None,
) -> None:
    """Compare ways of training the embedding on your data.

    Each result stands beside the published finding.
    """
    require_extra("torch", "train", "Training towers")
    from rankloom.ablation.page import cells, headings, write_ablation
    from rankloom.ablation.study import run_ablation
    from rankloom.settings import load_settings
    from rankloom.towers.network import resolve_device
    from rankloom.training.dataset import load_dataset

    settings = load_settings(config, towers={"device": device}, tables={"encoding": encoding})
    resolve_device(settings.towers.device)
    output.mkdir(parents=True, exist_ok=True)
    ablation = run_ablation(load_dataset(docs, labels, settings), k, max_searches, seed)
    write_ablation(ablation, output)
    print_table(headings(ablation), map(cells, ablation.outcomes), left=(0, 4, 5))
    say(ablation.method, "dim")
    stderr.print(f"Wrote {output / 'ablation.csv'} and {output / 'ablation.html'}", soft_wrap=True)
