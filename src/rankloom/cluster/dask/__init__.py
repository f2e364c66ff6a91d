"""Jobs on Dask: training a ranker, embedding documents and mining hard negatives."""
