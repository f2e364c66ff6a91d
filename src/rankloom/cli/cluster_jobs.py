"""`rankloom cluster train`, `embed` and `mine`: jobs on Dask."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rankloom._console import progress
from rankloom.cli import ltr, options

_PARQUET = "a Parquet file, a folder of them, or a quoted pattern."

Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Such as tcp://host:8786.")]
Workers = Annotated[
    int | None,
    Option(metavar="N", min=1, max=256, help="Without a scheduler, how many processes to start."),
]
Folder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new folder for Parquet files.")]
Embedding = Annotated[str | None, Option(metavar="NAME", help="main or pretrained, if the engine has both.")]


def train(
    data: Annotated[str, Argument(metavar="DATA", help=f"Feature vectors: {_PARQUET}")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    ranker: Annotated[str, Option(metavar="NAME", help="lambdamart or mart.")] = "lambdamart",
    valid: Annotated[str | None, Option(metavar="DATA", help="Validation data, for early stopping.")] = None,
    metric: ltr.TrainingMetric = "ndcg@10",
    gain: ltr.Gain = "exponential",
    setting: ltr.Setting = None,
    seed: options.Seed = 0,
    query_column: ltr.QueryColumn = None,
    grade_column: ltr.GradeColumn = None,
    ignore: ltr.Ignore = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Train on Dask the trees that `ltr train` would.

    Each worker holds a share of the rows.
    """
    from rankloom.cluster import train_ranker
    from rankloom.cluster.dask.jobs import connect
    from rankloom.ltr.formats._files import check_output
    from rankloom.ltr.sharded._fit import check_ranker

    check_output(output, Path(data), Path(valid or data))
    model = ltr.make_ranker(ranker, setting, metric=metric, gain=gain, random_state=seed)
    check_ranker(model)
    with connect(scheduler, workers) as client, progress("Training", model.n_estimators) as advance:
        train_ranker(
            client, model, data, valid=valid, query_column=query_column, grade_column=grade_column,
            ignore=ignore or (), callback=lambda _: advance(1),
        )  # fmt: skip
    model.save(output)
    for name, values in model.history_.items():
        print(f"{name:<10} {model.metric}  {values[model._forest.n_trees - 1]:.4f}")
    ltr.print_importances(model, list(model.feature_names_in_))
    print(f"Saved {type(model).__name__} after {model._forest.n_trees} rounds to {output}")


def embed(
    engine: options.EngineFolder,
    data: Annotated[str, Argument(metavar="DATA", help=f"Documents: {_PARQUET}")],
    output: Folder,
    queries: Annotated[bool, Option("--queries", help="The rows are queries, not documents.")] = False,
    embedding: Embedding = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Embed documents or queries with an engine, on Dask."""
    from rankloom import cluster
    from rankloom.cluster.dask.jobs import connect

    with connect(scheduler, workers) as client:
        count = cluster.embed(client, engine, data, output, queries=queries, embedding=embedding)
    print(f"Wrote {count:,} vectors to {output}")


def mine(
    engine: options.EngineFolder,
    docs: Annotated[str, Argument(metavar="DOCS", help=f"The catalogue: {_PARQUET}")],
    labels: Annotated[str, Argument(metavar="LABELS", help="Pairs, judgments or a click log, likewise.")],
    output: Folder,
    window: Annotated[tuple[int, int], Option(metavar="FIRST LAST", help="The ranks to draw from.")] = (
        101,
        500,
    ),
    embedding: Embedding = None,
    seed: options.Seed = 0,
    scheduler: Scheduler = None,
    workers: Workers = None,
) -> None:
    """Find hard negatives for each labelled search, on Dask.

    They are near documents that are not its positives.
    """
    from rankloom import cluster
    from rankloom.cluster.dask.jobs import connect

    with connect(scheduler, workers) as client:
        count = cluster.mine(
            client, engine, docs, labels, output, window=window, embedding=embedding, seed=seed
        )
    print(f"Wrote {count:,} negatives to {output}")
