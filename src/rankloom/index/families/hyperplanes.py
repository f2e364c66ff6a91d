"""LSH: a vector's code says on which side of each random hyperplane it lies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankloom._jit import kernel
from rankloom.index.subset import Subset, mask_of

_ENCODED_AT_ONCE = 20_000


@dataclass(frozen=True)
class Hyperplanes:
    """A search compares every allowed code, and proposes the `count` times `nprobe` that differ least."""

    normals: np.ndarray  # (d, bits) float32
    centre: np.ndarray  # (d,) The planes pass through it, so that each one divides the documents.
    codes: np.ndarray  # (rows, bits / 64) uint64
    rows: np.ndarray

    family = "lsh"
    is_lossy = False

    @classmethod
    def draw(cls, vectors: np.ndarray, rows: np.ndarray, code_bytes: int | None, seed: int) -> "Hyperplanes":
        dimension, random = vectors.shape[1], np.random.default_rng(seed)
        bits = 64 * -(-(code_bytes or max(dimension // 2, 1)) // 8)
        # Planes at right angles say more about a vector than independent ones do.
        bases = [
            np.linalg.qr(random.normal(size=(dimension, dimension)))[0] for _ in range(0, bits, dimension)
        ]
        normals = np.hstack(bases)[:, :bits].astype(np.float32)
        centre = vectors[rows[:: len(rows) // _ENCODED_AT_ONCE + 1]].mean(axis=0)
        batches = np.array_split(rows, len(rows) // _ENCODED_AT_ONCE + 1)
        codes = np.concatenate([_encode(vectors[batch] - centre, normals) for batch in batches])
        return cls(normals, centre, codes, rows)

    @property
    def most_probes(self) -> int:
        return len(self.rows)

    def find(self, queries: np.ndarray, count: int, nprobe: int, allowed: Subset | None) -> np.ndarray:
        asked = _encode(queries - self.centre, self.normals)
        return _closest(asked, self.codes, self.rows, mask_of(allowed), min(count * nprobe, len(self.rows)))

    def scanned(self, queries: np.ndarray, count: int, nprobe: int) -> float:
        return len(self.rows)

    def cost(self, count: int, nprobe: int) -> float:
        return self.codes.nbytes + min(count * nprobe, len(self.rows)) * self.centre.nbytes

    def describe(self, nprobe: int) -> str:
        return f"LSH, {self.codes[0].nbytes} bytes a vector, nprobe {nprobe:,}"

    def to_tree(self) -> dict[str, Any]:
        return {"normals": self.normals, "centre": self.centre, "codes": self.codes, "rows": self.rows}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Hyperplanes":
        return cls(tree["normals"], tree["centre"], tree["codes"], tree["rows"])


def _encode(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return np.packbits(vectors @ normals > 0, axis=1).view(np.uint64)


@kernel(inline="always")
def _count_ones(word: np.uint64) -> np.uint64:
    """LLVM turns this into one instruction where the processor has it."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _closest(
    asked: np.ndarray, codes: np.ndarray, rows: np.ndarray, allowed: np.ndarray, count: int
) -> np.ndarray:
    """asked (q, w) and codes (n, w) uint64, rows (n,), allowed (all or 0,) -> (q, count) rows, or -1."""
    found, distances = np.full((len(asked), count), -1, np.int64), np.empty(len(codes), np.uint16)
    excluded = 64 * codes.shape[1] + 1
    for query in range(len(asked)):
        places = np.zeros(excluded + 2, np.int64)
        for at in range(len(codes)):
            distance = excluded
            if not len(allowed) or allowed[rows[at]]:
                distance = 0
                for word in range(codes.shape[1]):
                    distance += np.int64(_count_ones(asked[query, word] ^ codes[at, word]))
            distances[at] = distance
            places[distance + 1] += 1
        for distance in range(excluded):  # A counting sort that keeps only the first `count` places.
            places[distance + 1] += places[distance]
        for at, distance in enumerate(distances):
            if distance < excluded and places[distance] < count:
                found[query, places[distance]] = rows[at]
                places[distance] += 1
    return found
