"""An exact scan that reads a byte for each axis, and then in full the rows that rounding could misplace."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rankloom._jit import inner_kernel, kernel, prefetch
from rankloom.index.exact import dot, prefetch_row
from rankloom.index.heap import VACANT, drain, entry_of, replace_worst, score_of
from rankloom.towers.encoder import quantise

_LANES = 32
_AHEAD = 16  # rows
_GROUPS_PER_RESULT = 6  # so that few of the best rows share a group
_ROUNDING = np.float32(1e-5)  # of a product in single precision


class Codes(NamedTuple):
    bytes: np.ndarray  # (rows, d padded to whole `_LANES`) int8
    scales: np.ndarray  # (rows,) float32, the unit of each row

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Codes":
        codes, scales = quantise(vectors)
        return cls(np.pad(codes, [(0, 0), (0, -codes.shape[1] % _LANES)]), scales)


@intrinsic
def _product(typing_context: Any, codes: Any, start: Any, levels: Any) -> Any:
    """levels (d,) int16 times the d int8 `codes` from `start`. Numba would widen each to 64 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32, int64 = ir.IntType(32), ir.IntType(64)
        row = builder.gep(context.make_array(codes)(context, builder, arguments[0]).data, [arguments[1]])
        query = context.make_array(levels)(context, builder, arguments[2])
        pairs = ir.VectorType(int32, _LANES // 2)
        sums = cgutils.alloca_once_value(builder, pairs(None))

        def widened(pointer: Any, bits: int, at: Any) -> Any:
            address = builder.bitcast(
                builder.gep(pointer, [at]), ir.VectorType(ir.IntType(bits), _LANES).as_pointer()
            )
            return builder.sext(builder.load(address, align=1), ir.VectorType(int32, _LANES))

        with cgutils.for_range_slice(builder, int64(0), query.nitems, int64(_LANES)) as (at, _):
            products = builder.mul(widened(row, 8, at), widened(query.data, 16, at))
            # Neighbours are added first, which most processors do with the product in one instruction.
            even, odd = (
                builder.shuffle_vector(products, products, pairs(list(range(first, _LANES, 2))))
                for first in (0, 1)
            )
            builder.store(builder.add(builder.load(sums), builder.add(even, odd)), sums)
        name = f"llvm.vector.reduce.add.v{_LANES // 2}i32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(int32, [pairs]), name),
            [builder.load(sums)],
        )

    return types.int32(codes, types.int64, levels), generate


@kernel
def best_by_codes(
    queries: np.ndarray, vectors: np.ndarray, codes: np.ndarray, scales: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """queries (q, d), vectors (n, d), their `Codes`, k rows or more -> as `best_among`, less one."""
    best, scores = np.empty(len(queries) * k, np.int64), np.empty(len(queries) * k, np.float32)
    offsets, heap = np.zeros(len(queries) + 1, np.int64), np.full(k + 1, VACANT)
    width, near = codes.shape[1], np.empty(len(rows) + 1, np.int64)
    levels, top_level = np.zeros(width, np.int16), min(16_383, (2**31 - 1) // (127 * width))
    ceilings, groups = np.empty(len(rows), np.float32), min(_GROUPS_PER_RESULT * k, len(rows))
    products, surely = np.empty(groups, np.int32), np.empty(groups, np.float32)
    for query in range(len(queries)):
        largest = total = 0.0
        for value in queries[query]:
            largest, total = max(largest, abs(value)), total + abs(value)
        if largest:
            for axis in range(queries.shape[1]):
                levels[axis] = np.int16(np.rint(queries[query, axis] * top_level / largest))
            # Each code and each level is off by half a step at most.
            step, error = largest / top_level, total / 2 + 64 * width * largest / top_level
            _bound(
                codes, scales, rows, levels, np.float32(step), np.float32(error), products, ceilings, surely
            )
            for group, least in enumerate(surely):
                if entry_of(least, group) > heap[0]:
                    replace_worst(heap, k, entry_of(least, group))
            floor, count = score_of(heap[0]) - _ROUNDING, 0  # k rows are sure to reach it
            for at in range(np.uint64(len(rows))):
                if ceilings[at] >= floor:
                    near[count] = rows[at]
                    count += 1
            for place in range(k + 1):
                heap[place] = VACANT
            for place in range(count):
                prefetch_row(vectors, near[min(place + 4, count - 1)])
                entry = entry_of(dot(queries, query, vectors, near[place]), near[place])
                if entry > heap[0]:
                    replace_worst(heap, k, entry)
        offsets[query + 1] = drain(heap, best, scores, offsets[query])
    return best[: offsets[-1]], offsets, scores[: offsets[-1]]


@inner_kernel
def _bound(
    codes: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    levels: np.ndarray,
    step: np.float32,
    error: np.float32,
    products: np.ndarray,
    ceilings: np.ndarray,
    surely: np.ndarray,
) -> None:
    """ceilings (rows,) get the most that each row can score, and surely (g,) the highest score that is
    certain among every g-th row. products (g,) is scratch.
    """
    for group in range(len(surely)):
        surely[group] = -np.inf
    for start in range(0, len(rows), len(surely)):
        first, size = np.uint64(start), np.uint64(min(len(surely), len(rows) - start))
        for group in range(size):
            row = rows[first + group]
            prefetch(codes, (row + _AHEAD) * codes.shape[1])
            prefetch(codes, (row + _AHEAD) * codes.shape[1] + 64)
            products[group] = _product(codes, row * codes.shape[1], levels)
            ceilings[first + group] = scales[np.uint64(row)]
        for group in range(size):  # Apart, so that it is vectorised.
            estimate, scale = np.float32(products[group]) * step, ceilings[first + group]
            ceilings[first + group], least = scale * (estimate + error), scale * (estimate - error)
            surely[group] = least if least > surely[group] else surely[group]
