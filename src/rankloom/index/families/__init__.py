"""The families of approximate nearest neighbour (ANN) index.

Each only proposes rows; `VectorIndex` scores them exactly.
"""

from typing import Any, Protocol

import numpy as np

from rankloom.index.families.faiss_index import FaissIndex, learn_faiss
from rankloom.index.families.forest import Forest
from rankloom.index.families.hyperplanes import Hyperplanes
from rankloom.index.subset import Subset
from rankloom.settings.index import IndexSettings


class AnnIndex(Protocol):
    """`nprobe` is each family's one knob for effort; `count` is how many rows the caller would like."""

    @property
    def family(self) -> str: ...

    @property
    def most_probes(self) -> int:
        """More than this would find nothing new."""

    @property
    def is_lossy(self) -> bool:
        """Whether its codes are so coarse that several candidates should be re-scored for each result."""

    def find(self, queries: np.ndarray, count: int, nprobe: int, allowed: Subset | None) -> np.ndarray:
        """(queries, about count) distinct int64 rows, padded with -1."""

    def scanned(self, queries: np.ndarray, count: int, nprobe: int) -> float:
        """The mean number of documents whose code or vector a query is compared with."""

    def cost(self, count: int, nprobe: int) -> float:
        """An estimate of the bytes that one query reads, re-scoring included."""

    def describe(self, nprobe: int) -> str: ...

    def to_tree(self) -> dict[str, Any]: ...


def build_ann(
    vectors: np.ndarray, rows: np.ndarray, settings: IndexSettings, seed: int, throwaway: bool
) -> AnnIndex:
    """An index of these `rows` of `vectors`."""
    if settings.kind == "tree" and not throwaway:
        return Forest.grow(vectors, rows, seed)
    if settings.kind == "lsh" and not throwaway:
        return Hyperplanes.draw(vectors, rows, settings.code_bytes, seed)
    return learn_faiss(vectors, rows, settings, seed, throwaway)


def load_ann(family: str, tree: dict[str, Any]) -> AnnIndex:
    families: dict[str, Any] = {"tree": Forest, "lsh": Hyperplanes, "faiss": FaissIndex}
    return families[family].from_tree(tree)
