"""IVF + PQ with or without OPQ, HNSW, and whatever a factory string describes."""

import re
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from rankloom._console import progress
from rankloom._errors import InputError
from rankloom.index.subset import Subset
from rankloom.settings.index import IndexSettings

_ADDED_AT_ONCE = 20_000
_SAMPLE_PER_CLUSTER = 40
_SMALLEST_SAMPLE = 20_000
_ROTATION_SAMPLE_PER_AXIS = 32
_CODEWORD_SAMPLE = 64  # for each of the 16 codewords, while the rotation is learned
_OPQ_ROUNDS = 10
_KMEANS_ROUNDS = 10
_GRAPH_LINKS = 24
_BEAM_PER_PROBE = 16
_RANDOM_READ_PENALTY = 4  # A graph's hops cost this many times their bytes read in sequence.


class _LazyFaiss:
    """Faiss, imported on first use. On macOS its OpenMP runtime can clash with PyTorch's."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(import_module("faiss"), name))
        return value


faiss = _LazyFaiss()


class FaissIndex:
    """Effort and filters are passed with each call, so threads can share the index."""

    family = "faiss"

    def __init__(self, stored: np.ndarray, name: str, is_lossy: bool) -> None:
        self.stored, self.name, self.is_lossy = stored, name, is_lossy
        self._takes_filters = True
        self._latest: tuple[int, int, Any] = 0, 0, None  # Cached: unfiltered searches repeat them.

    @cached_property
    def _index(self) -> Any:
        """Read on first use, so that opening an engine costs nothing here."""
        return faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(self.stored), len(self.stored)))

    @cached_property
    def _core(self) -> Any:
        return _layers(self._index)[-1]

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        """Vectors, dimension and clusters (0 if it has none). Asking Faiss each time is slow."""
        return self._index.ntotal, self._index.d, getattr(self._core, "nlist", 0)

    @cached_property
    def _is_graph(self) -> bool:
        return isinstance(self._core, faiss.IndexHNSW)

    @cached_property
    def _code_bytes(self) -> float:
        coded = faiss.downcast_index(self._core.storage) if self._is_graph else self._core
        return getattr(coded, "code_size", len(self.stored) / self._shape[0])

    @property
    def most_probes(self) -> int:
        size, _, clusters = self._shape
        return clusters or (size // _BEAM_PER_PROBE + 1 if self._is_graph else 1)

    @cached_property
    def centroids(self) -> np.ndarray | None:
        """(clusters, d) in the vectors' own space, if a vector's cluster is that of its highest product."""
        _, dimension, clusters = self._shape
        if not clusters or not isinstance(faiss.downcast_index(self._core.quantizer), faiss.IndexFlatIP):
            return None
        origin, *axes = self._transformed(np.eye(dimension + 1, dimension, -1, np.float32))
        if origin.any():
            return None
        return self._core.quantizer.reconstruct_n(0, clusters) @ np.array(axes).T

    def clusters_of(self, rows: int) -> np.ndarray:
        """(rows,) the cluster of each, or -1."""
        clusters, lists = np.full(rows, -1, np.int32), self._core.invlists
        for cluster in range(self._shape[2]):
            if size := lists.list_size(cluster):
                clusters[faiss.rev_swig_ptr(lists.get_ids(cluster), size)] = cluster
        return clusters

    def find(self, queries: np.ndarray, count: int, nprobe: int, allowed: Subset | None) -> np.ndarray:
        """Best first, by the codes."""
        if allowed is not None and self._takes_filters:
            selector = faiss.IDSelectorBitmap(len(allowed.bits), faiss.swig_ptr(allowed.bits))
            parameters = self._parameters(count, nprobe, selector)
        else:
            selector = None
            if allowed is not None:
                count = count * len(allowed.mask) // max(allowed.count, 1)
            if (latest := self._latest)[:2] != (count, nprobe):
                self._latest = latest = count, nprobe, self._parameters(count, nprobe, None)
            parameters = latest[2]
        shape = len(queries), min(count, self._shape[0])
        asked = np.ascontiguousarray(queries, np.float32).reshape(len(queries), self._shape[1])
        scores, rows, pointer = np.empty(shape, np.float32), np.empty(shape, np.int64), faiss.swig_ptr
        # One query gains nothing from threads, and on a busy machine waits milliseconds for them.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(threads if len(queries) > 1 else 1)
        try:  # This is `search` without its Python wrapper.
            self._index.search_c(
                shape[0], pointer(asked), shape[1], pointer(scores), pointer(rows), parameters
            )
            return rows
        except RuntimeError:
            if selector is None:
                raise
            self._takes_filters = False  # Such an index proposes more, and re-scoring drops the rest.
            return self.find(queries, count, nprobe, allowed)
        finally:
            faiss.omp_set_num_threads(threads)

    def scanned(self, queries: np.ndarray, count: int, nprobe: int) -> float:
        size, _, clusters = self._shape
        if self._is_graph:
            before = faiss.cvar.hnsw_stats.ndis
            self.find(queries, count, nprobe, None)
            return (faiss.cvar.hnsw_stats.ndis - before) / len(queries)
        if not clusters:
            return size
        queries = self._transformed(queries)
        sizes = np.array([*map(self._core.get_list_size, range(clusters)), 0])
        return float(sizes[self._core.quantizer.search(queries, min(nprobe, clusters))[1]].sum(axis=1).mean())

    def cost(self, count: int, nprobe: int) -> float:
        size, dimension, clusters = self._shape
        if self._is_graph:
            compared = self._beam(count, nprobe) * _GRAPH_LINKS * _RANDOM_READ_PENALTY
        else:
            compared = size * min(nprobe, clusters) // clusters if clusters else size
        return compared * self._code_bytes + (count + clusters) * 4 * dimension

    def describe(self, nprobe: int) -> str:
        clusters = self._shape[2]
        if clusters:
            return f"{self.name}, {min(nprobe, clusters):,} of {clusters:,} clusters probed"
        return f"{self.name}, nprobe {nprobe:,}" if self._is_graph else self.name

    def to_tree(self) -> dict[str, Any]:
        return {"stored": self.stored, "name": self.name, "is_lossy": self.is_lossy}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "FaissIndex":
        return cls(tree["stored"], tree["name"], tree["is_lossy"])

    def _transformed(self, vectors: np.ndarray) -> np.ndarray:
        for layer in _layers(self._index):
            for step in range(layer.chain.size() if isinstance(layer, faiss.IndexPreTransform) else 0):
                vectors = layer.chain.at(step).apply(vectors)
        return vectors

    def _parameters(self, count: int, nprobe: int, selector: Any) -> Any:
        if clusters := self._shape[2]:
            return faiss.SearchParametersIVF(nprobe=min(nprobe, clusters), sel=selector)
        if self._is_graph:
            return faiss.SearchParametersHNSW(efSearch=self._beam(count, nprobe), sel=selector)
        return selector and faiss.SearchParameters(sel=selector)

    def _beam(self, count: int, nprobe: int) -> int:
        return min(count + _BEAM_PER_PROBE * (nprobe - 1), self._shape[0])


def usual_clusters(vectors: int) -> int:
    return round(2 * vectors**0.5)


def usual_code_bytes(dimension: int) -> int:
    return -(-dimension // 4)


def learn_faiss(
    vectors: np.ndarray, rows: np.ndarray, settings: IndexSettings, seed: int, throwaway: bool
) -> FaissIndex:
    dimension = vectors.shape[1]
    clusters = min(settings.clusters or usual_clusters(len(rows)), len(rows) // 10)
    sampled = max(_SAMPLE_PER_CLUSTER * clusters, _SMALLEST_SAMPLE)
    sample = vectors[np.random.default_rng(seed).permutation(rows)[:sampled]]
    if throwaway:
        name, index = "IVF + SQ8", _trained(from_factory(dimension, f"IVF{clusters},SQ8"), sample)
    elif settings.factory:
        name, index = settings.factory, _trained(from_factory(dimension, settings.factory), sample)
    elif settings.kind == "hnsw":
        name, index = "HNSW", _trained(from_factory(dimension, f"HNSW{_GRAPH_LINKS},SQ8"), sample)
    else:
        code_bytes = min(settings.code_bytes or usual_code_bytes(dimension), -(-dimension // 2))
        name = f"{'OPQ + ' * (settings.kind == 'opq')}IVF + PQ, {code_bytes} bytes a vector"
        index = _product_codes(sample, clusters, code_bytes, settings.kind == "opq")
    if not isinstance(_layers(index)[-1], faiss.IndexIVF):
        index = faiss.IndexIDMap(index)
    with progress("Adding vectors to the index", len(rows)) as advance:
        try:
            for start in range(0, len(rows), _ADDED_AT_ONCE):
                batch = rows[start : start + _ADDED_AT_ONCE]
                index.add_with_ids(vectors[batch], batch)
                advance(len(batch))
            stored = faiss.serialize_index(index)
        except RuntimeError as error:
            raise _refusal(error) from None
    return FaissIndex(stored, name, not throwaway and settings.kind != "hnsw")


def from_factory(dimension: int, description: str) -> Any:
    """An empty index. `VectorIndex` maps ids and re-scores, so IDMap and Refine are left out."""
    description = re.sub(r"^IDMap2?,|,(RFlat|Refine\(.*\))$", "", description)
    try:
        try:
            return faiss.index_factory(dimension, description, faiss.METRIC_INNER_PRODUCT)
        except RuntimeError:  # On unit vectors, distance gives the same order.
            return faiss.index_factory(dimension, description, faiss.METRIC_L2)
    except RuntimeError as error:
        raise _refusal(error) from None


def _refusal(error: RuntimeError) -> InputError:
    cause = re.split(r"\.(?:cpp|h):\d+: ", str(error))[-1].strip()
    return InputError(
        f"Faiss cannot build the index that [index] describes: {cause}. See docs/running/vector-index.md."
    )


def _layers(index: Any) -> list[Any]:
    """An index and those that it wraps, from the outside in."""
    layers = [faiss.downcast_index(index)]
    while isinstance(layers[-1], faiss.IndexIDMap | faiss.IndexPreTransform):
        layers.append(faiss.downcast_index(layers[-1].index))
    return layers


def _shorten(clustering: Any) -> None:
    clustering.niter = _KMEANS_ROUNDS
    clustering.min_points_per_centroid = 1  # Otherwise Faiss warns about our sample.


def _trained(index: Any, sample: np.ndarray) -> Any:
    core = _layers(index)[-1]
    for owner in core, getattr(core, "pq", None):
        if owner is not None and hasattr(owner, "cp"):
            _shorten(owner.cp)
    try:
        index.train(sample)
    except RuntimeError as error:
        raise _refusal(error) from None
    return index


def _product_codes(sample: np.ndarray, clusters: int, code_bytes: int, learn_rotation: bool) -> Any:
    """Codes of 4 bits, which Faiss scans in vector registers, several times faster than codes of 8.

    Without OPQ the rotation is random. With none, 16 codewords would flatten a vector with one large axis.
    """
    dimension, parts = sample.shape[1], 2 * code_bytes
    padded = -(-dimension // parts) * parts
    with progress("Learning the vector quantiser", learn_rotation * _OPQ_ROUNDS + _KMEANS_ROUNDS) as advance:
        if learn_rotation:
            transforms = [faiss.RemapDimensionsTransform(dimension, padded, True)] * (padded > dimension)
            sample = transforms[0].apply(sample) if transforms else sample
            transforms.append(_learned_rotation(sample, parts, advance))
        else:
            transforms = [faiss.RandomRotationMatrix(dimension, padded)]
            transforms[0].init(0)
        index = _trained(from_factory(padded, f"IVF{clusters},PQ{parts}x4fs"), transforms[-1].apply(sample))
        advance(_KMEANS_ROUNDS)
    for transform in reversed(transforms):
        index = faiss.IndexPreTransform(transform, index)
    return index


def _learned_rotation(sample: np.ndarray, parts: int, advance: Callable[[int], None]) -> Any:
    """OPQ, a round at a time, so that progress shows and Ctrl-C works."""
    dimension = sample.shape[1]
    rotation, codebook = faiss.OPQMatrix(dimension, parts), faiss.ProductQuantizer(dimension, parts, 4)
    _shorten(codebook.cp)
    codebook.cp.max_points_per_centroid = _CODEWORD_SAMPLE
    rotation.pq, rotation.niter, rotation.niter_pq_0 = codebook, 1, 4
    for _ in range(_OPQ_ROUNDS):
        rotation.train(sample[: _ROTATION_SAMPLE_PER_AXIS * max(dimension, 32)])
        advance(1)
    rotation.pq = None
    return rotation
