"""How does the work go past one machine? Publishing to OpenSearch, and jobs on Dask."""

from rankloom.cluster.dask.boosting import train_ranker
from rankloom.cluster.dask.embedding import embed
from rankloom.cluster.dask.mining import mine

__all__ = ["embed", "mine", "train_ranker"]
