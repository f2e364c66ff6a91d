"""How near a candidate is to the query, and to the top candidates, under each embedding."""

from collections.abc import Iterator

import numpy as np

from rankloom._jit import kernel
from rankloom.index.exact import dot, prefetch_row
from rankloom.index.indexer import PRETRAINED
from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import Models

_VECTORS = {"hadamard": ["hadamard"], "raw": ["query_vector", "document_vector"]}  # by their setting


def features(models: Models) -> Iterator[Feature]:
    wanted = models.settings.ranker.embedding_features
    encoders = ({PRETRAINED: models.pretrained} if models.pretrained else {}) | models.towers
    for name, encoder in encoders.items():
        is_trained = name in models.towers
        if "cosine" in wanted:
            yield (cosine := Feature(f"cosine:{name}", part(_cosines, 0, name), True, is_trained))
            yield cosine.as_gap(cosine.name)
            yield Feature(f"like_leaders:{name}", part(_cosines, 1, name), rising=True, uses_labels=True)
        for kind in (kind for setting, kinds in _VECTORS.items() if setting in wanted for kind in kinds):
            for axis in range(encoder.dimension):
                compute = part(_axes, axis, name, kind)
                yield Feature(f"{kind}:{name}:{axis}", compute, kind == "hadamard", is_trained)


def _cosines(inputs: Inputs, name: str) -> np.ndarray:
    asked, held = inputs.queries.records.embeddings[name], inputs.documents.embeddings[name]
    return to_query_and_top(asked, held, *inputs.rows, *inputs.top)


def _axes(inputs: Inputs, name: str, kind: str) -> np.ndarray:
    """(dimension, candidates)"""
    query = inputs.queries.records.embeddings[name][inputs.owners].T
    document = inputs.documents.embeddings[name][inputs.rows.values].T
    return query * document if kind == "hadamard" else query if kind == "query_vector" else document


@kernel
def to_query_and_top(
    queries: np.ndarray,
    vectors: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    top: np.ndarray,
    top_offsets: np.ndarray,
) -> np.ndarray:
    """queries (q, d), vectors (all, d), rows (n,) and top rows, with offsets (q + 1,) -> (2, n) cosines.

    The second is with the sum of the top rows, each weighted by 1 / rank.
    """
    cosines, centres = np.empty((2, len(rows)), np.float32), np.zeros(queries.shape, np.float32)
    for query in range(len(queries)):
        squares = np.float32(0)
        for rank in range(top_offsets[query + 1] - top_offsets[query]):
            row, weight = top[top_offsets[query] + rank], np.float32(1) / np.float32(rank + 1)
            for axis in range(queries.shape[1]):
                centres[query, axis] += vectors[row, axis] * weight
        for axis in range(queries.shape[1]):
            squares += centres[query, axis] * centres[query, axis]
        for axis in range(queries.shape[1]):
            centres[query, axis] /= np.float32(max(np.sqrt(squares), 1e-12))
        for at in range(offsets[query], offsets[query + 1]):
            prefetch_row(vectors, rows[min(at + 4, len(rows) - 1)])
            cosines[0, at] = dot(queries, query, vectors, rows[at])
            cosines[1, at] = dot(centres, query, vectors, rows[at])
    return cosines
