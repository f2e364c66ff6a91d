"""What a publish reads from an engine's folder."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rankloom.index.indexer import PRETRAINED
from rankloom.index.partition import Partition
from rankloom.index.vectors import VectorIndex, build_vector_index
from rankloom.search.models import Models
from rankloom.stores.folder.commit import FolderCommit, FolderReader
from rankloom.stores.opensearch.mapping import Documents, IndexMapping, texts_in, utf8


def mapping_of(commit: FolderCommit[Models]) -> IndexMapping:
    models, segments = commit.models, commit.snapshot.segments
    largest = max(segments, key=lambda each: each.live_count)
    columns = largest.records.take(np.zeros(0, np.int64))
    # A segment may also list a vector field among its embeddings, scaled to length 1.
    ours = {*models.towers, *([PRETRAINED] if models.pretrained else [])}
    columns = replace(
        columns, embeddings={name: each for name, each in columns.embeddings.items() if name in ours}
    )
    average = sum(each.live_length() for each in segments) / max(len(commit.snapshot), 1)
    ivf = {name: _ivf(largest.indexes[name], models, name) for name in models.tuning}
    return IndexMapping(columns, largest.title, average or 1.0, ivf)


def documents_from(reader: FolderReader[Models], start: int, size: int) -> Iterator[tuple[int, Documents]]:
    """Batches of the live documents from place `start` on, oldest first, each with its own first place."""
    encode, passed = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode, 0
    for segment in reader.commit.snapshot.segments:
        live = np.arange(len(segment)) if segment.live is None else segment.live.rows
        # A row that is in no index was left out by `embed_where`, or has only zero vectors.
        members = [index.members for index in segment.indexes.values()]
        for first in range(max(start - passed, 0), len(live), size):
            rows = live[first : first + size]
            selected = np.zeros(len(rows), bool)
            for each in members:
                selected |= True if each is None else each[rows]
            ids = segment.ids.take(rows)
            fields = utf8(list(map(encode, reader.fields(texts_in(ids)))))
            yield passed + first, Documents(segment.records.take(rows), ids, fields, selected)
        passed += len(live)


def _ivf(index: VectorIndex, models: Models, name: str) -> Partition:
    """The engine's centroids and probes. `hnsw`, `tree` and `lsh` have none, so some are trained here."""
    if index.ann is not None and index.partition is None:
        tuning = models.tuning[name]
        settings = tuning.settings.but(kind="opq", factory=None, nprobe=None, rescored=None)
        index = build_vector_index(
            index.vectors, tuning.queries, settings, 0, throwaway=True, selected=index.members
        )
    return index.partition or Partition.whole(index.vectors.shape[1])
