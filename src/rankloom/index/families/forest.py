"""A forest of balanced trees that split by hyperplanes, searched nearest leaf first."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankloom._console import progress
from rankloom._jit import kernel
from rankloom.index.exact import dot
from rankloom.index.subset import Subset, mask_of

_TREES = 8
_LEAF_ROWS = 64  # at most
_SPLIT_SAMPLE = 64
_SPLIT_ROUNDS = 3


@dataclass(frozen=True)
class Forest:
    """Node i has the children 2i + 1 and 2i + 2, and halves its span of `order`. A probe is one leaf."""

    normals: np.ndarray  # (trees, inner nodes, d) float32
    thresholds: np.ndarray  # (trees, inner nodes) float32
    order: np.ndarray  # (trees, rows) int32: the rows, leaf after leaf
    size: int  # one more than the last row

    family = "tree"
    is_lossy = False

    @classmethod
    def grow(cls, vectors: np.ndarray, rows: np.ndarray, seed: int) -> "Forest":
        leaves, random = 1 << ((len(rows) - 1) // _LEAF_ROWS).bit_length(), np.random.default_rng(seed)
        normals = np.zeros((_TREES, leaves - 1, vectors.shape[1]), np.float32)
        thresholds, order = np.zeros(normals.shape[:2], np.float32), np.empty((_TREES, len(rows)), np.int32)
        with progress("Growing trees over the vectors", _TREES) as advance:
            for tree in range(_TREES):
                order[tree] = random.permutation(rows)
                for level in range(leaves.bit_length() - 1):
                    nodes = slice((1 << level) - 1, (2 << level) - 1)
                    _split_level(vectors, order[tree], normals[tree, nodes], thresholds[tree, nodes], random)
                advance(1)
        return cls(normals, thresholds, order, len(vectors))

    @property
    def most_probes(self) -> int:
        return _TREES * (self.thresholds.shape[1] + 1)

    def find(self, queries: np.ndarray, count: int, nprobe: int, allowed: Subset | None) -> np.ndarray:
        width = min(max(count, nprobe * _LEAF_ROWS) + _LEAF_ROWS, self.order.shape[1])
        trees = self.normals, self.thresholds, self.order
        return _gather(queries, *trees, self.size, mask_of(allowed), count, nprobe, width)

    def scanned(self, queries: np.ndarray, count: int, nprobe: int) -> float:
        return float((self.find(queries, count, nprobe, None) >= 0).sum(axis=1).mean())

    def cost(self, count: int, nprobe: int) -> float:
        return max(count, nprobe * self.order.size / self.most_probes) * 4 * self.normals.shape[2]

    def describe(self, nprobe: int) -> str:
        return f"{_TREES} trees, {min(nprobe, self.most_probes):,} of {self.most_probes:,} leaves probed"

    def to_tree(self) -> dict[str, Any]:
        return {
            "normals": self.normals,
            "thresholds": self.thresholds,
            "order": self.order,
            "size": self.size,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Forest":
        return cls(tree["normals"], tree["thresholds"], tree["order"], tree["size"])


def _split_level(
    vectors: np.ndarray,
    order: np.ndarray,
    normals: np.ndarray,
    thresholds: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Split each node of one level at its median, along a direction in which its vectors spread widely."""
    edges = np.arange(2 * len(normals) + 1) * len(order) // (2 * len(normals))
    starts, middles, ends = edges[:-1:2], edges[1::2], edges[2::2]
    sample = vectors[order[random.integers(starts, ends, (_SPLIT_SAMPLE, len(normals))).T]]
    sample -= sample.mean(axis=1, keepdims=True)
    normals[:] = random.normal(size=normals.shape)
    for _ in range(_SPLIT_ROUNDS):  # Power iteration, stopped early so that the trees differ.
        normals[:] = ((sample @ normals[:, :, None]).transpose(0, 2, 1) @ sample)[:, 0]
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    owners = np.arange(len(normals)).repeat(ends - starts)
    heights = _heights(vectors, order, normals, owners)
    ranked = np.argsort(heights + 4.0 * owners)
    order[:] = order[ranked]
    thresholds[:] = (heights[ranked[middles - 1]] + heights[ranked[middles]]) / 2


@kernel
def _heights(vectors: np.ndarray, order: np.ndarray, normals: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """vectors (all, d), order and owners (n,), normals (nodes, d) -> (n,) each along its node's normal."""
    heights = np.empty(len(order), np.float32)
    for at in range(len(order)):
        heights[at] = dot(vectors, np.int64(order[at]), normals, owners[at])
    return heights


@kernel
def _gather(
    queries: np.ndarray,
    normals: np.ndarray,
    thresholds: np.ndarray,
    order: np.ndarray,
    size: int,
    allowed: np.ndarray,
    count: int,
    nprobe: int,
    width: int,
) -> np.ndarray:
    """queries (q, d) -> (q, width) the allowed rows of `nprobe` leaves, or more, until there are `count`."""
    found, seen = np.full((len(queries), width), -1, np.int64), np.zeros(size, np.bool_)
    inner, rows = thresholds.shape[1], order.shape[1]
    for query in range(len(queries)):
        waiting = [(0.0, tree, 0) for tree in range(len(order))]  # squared margins crossed, tree, node
        filled = probed = 0
        while len(waiting) and (probed < nprobe or filled < count):
            crossed, tree, node = heapq.heappop(waiting)
            while node < inner:
                margin = dot(queries, query, normals[tree], node) - thresholds[tree, node]
                heapq.heappush(waiting, (crossed + margin * margin, tree, 2 * node + 2 - (margin > 0)))
                node = 2 * node + 1 + (margin > 0)
            leaf = node - inner
            for row in order[tree, leaf * rows // (inner + 1) : (leaf + 1) * rows // (inner + 1)]:
                if not seen[row] and (not len(allowed) or allowed[row]):
                    seen[row], found[query, filled] = True, row
                    filled += 1
            probed += 1
        for at in range(filled):
            seen[found[query, at]] = False
    return found
