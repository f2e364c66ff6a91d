"""`rankloom cluster`: serving from OpenSearch, and batch jobs on Dask."""

from typing import Annotated

import typer

from rankloom.cli import cluster_jobs, options
from rankloom.cli.display import say

app = typer.Typer(help="Serve from OpenSearch, and run jobs on Dask.", no_args_is_help=True)

Address = Annotated[str, typer.Argument(metavar="URL", help="Such as https://a:9200,b:9200/shop.")]


@app.command()
def publish(
    engine: options.EngineFolder,
    url: Address,
    shards: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=1024, help="By default, one for each 5 million documents."),
    ] = None,
    replicas: Annotated[
        int, typer.Option(metavar="N", min=0, max=32, help="Spare copies, where nodes allow.")
    ] = 1,
    discard_writes: Annotated[
        bool, typer.Option("--discard-writes", help="Drop what was added to or deleted from the cluster.")
    ] = False,
) -> None:
    """Load an engine into a new OpenSearch index, and switch to it.

    After a failure, run it again.
    """
    from rankloom.cluster.publish.publisher import publish_engine

    published = publish_engine(engine, url, shards, replicas, discard_writes)
    say(f"Published {published.documents:,} documents. Use {published.address} in place of a folder.")


@app.command()
def pull(url: Address, engine: options.EngineFolder) -> None:
    """Copy a cluster's writes and log into an engine, for a refit.

    That is its adds, deletes, searches, clicks and ratings.
    """
    from rankloom.cluster.publish.pull import pull_into

    pulled = pull_into(url, engine)
    say(
        f"{engine}: added or replaced {pulled.added:,} documents and deleted {pulled.deleted:,}; "
        f"copied {pulled.searches:,} searches and {pulled.ratings:,} ratings."
    )


app.command()(cluster_jobs.train)
app.command()(cluster_jobs.embed)
app.command()(cluster_jobs.mine)
