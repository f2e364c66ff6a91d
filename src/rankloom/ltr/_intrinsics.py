"""Machine operations that Numba has no spelling for. LLVM lowers each to what the processor offers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 64  # Rows whose bytes fill the widest vector register.
BLOCK = 4 * TILE  # Enough independent registers to hide each instruction's latency.

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_F32 = ir.FloatType()


def aligned_empty(size: int, dtype: type) -> np.ndarray:
    """A vector that starts on a cache line: a load across two lines costs double."""
    n_bytes = size * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + n_bytes].view(dtype)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def float_bits(typing_context: Any, value: Any) -> Any:
    """A float32's bits. They order as non-negative floats do, and an integer maximum vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], _I32)

    return types.int32(types.float32), generate


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, lanes)(None))


def _load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def _store(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


@intrinsic
def count_below(typing_context: Any, table: Any, first: Any, value: Any) -> Any:
    """How many of the 16 float32 items from `table[first]` on are below `value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = _load(builder, _address(context, builder, table, *arguments[:2]), ir.VectorType(_F32, 16))
        below = builder.fcmp_ordered("<", items, _splat(builder, arguments[2], 16))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), _I64))

    return types.int64(table, types.int64, types.float32), generate


@intrinsic
def descend(typing_context: Any, bins: Any, steps: Any, start: Any, stop: Any, leaves: Any, rows: Any) -> Any:
    """Take up to BLOCK `rows` through the `steps` of one tree, as `_predictor` describes, and fill `leaves`.

    bins: int8 (columns * BLOCK,); steps: uint32 (nodes, 4); leaves: 8 bits (BLOCK,).
    """

    def for_tiles(context: Any, builder: Any, arguments: Any, tiles: int) -> None:
        bins_at, steps_at, first_step, end_step, leaves_at, _ = arguments
        octets = ir.VectorType(_I8, TILE)
        reached = [cgutils.alloca_once_value(builder, octets(None)) for _ in range(tiles)]
        with cgutils.for_range(builder, end_step, start=first_step) as loop:
            step = _address(context, builder, steps, steps_at, builder.mul(loop.index, _I64(4)))
            offset, *repeated = (builder.load(builder.gep(step, [_I64(field)])) for field in range(4))
            # Each byte is stored four times over, since a 32-bit broadcast is a plain load.
            cut, here, right = (
                builder.bitcast(_splat(builder, word, TILE // 4), octets) for word in repeated
            )
            column = _address(context, builder, bins, bins_at, builder.zext(offset, _I64))
            for tile, state in enumerate(reached):
                leaf = builder.load(state)
                row_bins = _load(builder, builder.gep(column, [_I64(TILE * tile)]), octets)
                moves = builder.and_(
                    builder.icmp_signed(">", row_bins, cut), builder.icmp_unsigned("==", leaf, here)
                )
                builder.store(builder.select(moves, right, leaf), state)
        for tile, state in enumerate(reached):
            _store(
                builder, builder.load(state), _address(context, builder, leaves, leaves_at, _I64(TILE * tile))
            )

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        needed = builder.sdiv(builder.add(arguments[-1], _I64(TILE - 1)), _I64(TILE))
        for tiles in range(1, BLOCK // TILE + 1):
            with builder.if_then(builder.icmp_signed("==", needed, _I64(tiles))):
                for_tiles(context, builder, arguments, tiles)

    return types.void(bins, steps, types.int64, types.int64, leaves, types.int64), generate
