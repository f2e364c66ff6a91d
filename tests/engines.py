"""Looking inside an engine, through its store."""

from contextlib import closing, contextmanager

from rankloom import Engine
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.stores.opening import open_store


def store_of(folder):
    """For a `with` block."""
    return closing(open_store(folder, Models.load))


@contextmanager
def engine_and_store(folder):
    """An engine, and the very store that it reads and writes."""
    with store_of(folder) as store:
        yield Engine(store), store


def pipeline_of(folder):
    with store_of(folder) as store:
        return Pipeline.latest(store)


def prepared(pipeline, *texts):
    return pipeline.prepare(pipeline.models.read_queries(texts, None))
