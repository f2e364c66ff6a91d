"""How near a candidate is to the query, and to the top candidates, under each embedding."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rankloom._jit import small_kernel
from rankloom.index.indexer import PRETRAINED
from rankloom.index.vectors import cosines
from rankloom.search.features.feature import Feature, Inputs, part, top_candidates
from rankloom.search.models import Models

_VECTORS = {"hadamard": ["hadamard"], "raw": ["query_vector", "document_vector"]}  # by their setting


def features(models: Models) -> Iterator[Feature]:
    wanted = models.settings.ranker.embedding_features
    encoders = ({PRETRAINED: models.pretrained} if models.pretrained else {}) | models.towers
    for name, encoder in encoders.items():
        is_trained = name in models.towers
        if "cosine" in wanted:
            yield (cosine := Feature(f"cosine:{name}", partial(_cosine, name), True, is_trained))
            yield cosine.as_gap(cosine.name)
            yield Feature(f"like_leaders:{name}", partial(_like_top, name), rising=True, uses_labels=True)
        for kind in (kind for setting, kinds in _VECTORS.items() if setting in wanted for kind in kinds):
            for axis in range(encoder.dimension):
                compute = part(_axes, axis, name, kind)
                yield Feature(f"{kind}:{name}:{axis}", compute, kind == "hadamard", is_trained)


def _cosine(name: str, inputs: Inputs) -> np.ndarray:
    return cosines(inputs.queries.records.embeddings[name], inputs.documents.embeddings[name], *inputs.rows)


def _like_top(name: str, inputs: Inputs) -> np.ndarray:
    vectors = inputs.documents.embeddings[name]
    return cosines(_centres(vectors, *top_candidates(inputs)), vectors, *inputs.rows)


def _axes(inputs: Inputs, name: str, kind: str) -> np.ndarray:
    """(dimension, candidates)"""
    query = inputs.queries.records.embeddings[name][inputs.owners].T
    document = inputs.documents.embeddings[name][inputs.rows.values].T
    return query * document if kind == "hadamard" else query if kind == "query_vector" else document


@small_kernel
def _centres(vectors: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """vectors (all, d), rows (n,), offsets (queries + 1,) -> (queries, d) unit sums, weighted by 1 / rank."""
    centres = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    for query, centre in enumerate(centres):
        for rank, row in enumerate(rows[offsets[query] : offsets[query + 1]]):
            centre += vectors[row] * (np.float32(1) / np.float32(rank + 1))
        centre /= np.float32(max(np.sqrt((centre * centre).sum()), 1e-12))
    return centres
