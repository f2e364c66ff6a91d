import numpy as np
import pytest

from rankloom.settings import RankerSettings
from rankloom.training.splits import FEWEST_QUERIES, split_searches


@pytest.mark.parametrize(("contexts", "folds"), [(1, 4), (1, 20), (8000, 4)])
def test_few_queries_fill_every_part_however_many_contexts_or_folds(contexts, folds):
    for queries in range(FEWEST_QUERIES, 32):
        keys = np.arange(queries, dtype=np.uint64).repeat(contexts)
        split = split_searches(keys, np.ones(len(keys), bool), RankerSettings(folds=folds), 0)
        assert len(split.report) and len(split.validation)
        assert all(len(np.setdiff1d(fold.unseen, split.validation)) for fold in split.folds)
        assert not np.isin(split.validation, split.folds[0].seen).any()
