"""The one way to declare a Numba kernel: cached on disk, free of the GIL, and announced when compiled."""

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import _Intrinsic, intrinsic, is_jitted

from rankloom._console import notice


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` with our defaults. Kernels on the request path must not ask for `parallel`."""
    if function is None:
        return functools.partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package nor the user's cache folder is writable.
        return numba.njit(function, **options)
    # Numba would watch only the kernel's own file, and so keep an old copy of a kernel that it calls.
    # It compares this version before it reads anything that could name a type that is gone.
    cache = compiled._cache._cache_file
    cache._version, cache._source_stamp = (cache._version, _source_digest(function.__module__)), None
    return compiled


@functools.cache
def _source_digest(name: str) -> bytes:
    """Of all that a module's kernels are compiled from: its source, and the kernels and values it imports.

    This is narrower than the whole package's source, so that an edit elsewhere compiles nothing again.
    """
    module, sources = sys.modules[name], {__name__}
    digest = hashlib.sha256(Path(module.__file__ or "").read_bytes())
    for value in list(vars(module).values()):
        if is_jitted(value) or isinstance(value, _Intrinsic):
            sources.add(value.__module__)
        elif isinstance(value, ModuleType) and value.__name__.startswith(f"{__package__}."):
            sources.add(value.__name__)
        elif isinstance(value, int | float | np.generic | np.ndarray):
            digest.update(np.asarray(value).astype(str).tobytes())
        elif isinstance(value, type) and issubclass(value, tuple):
            digest.update(repr((value, getattr(value, "_fields", ()))).encode())
    for source in sorted(sources - {name}):
        digest.update(_source_digest(source))
    return digest.digest()


# For work that takes a search microseconds: handing the GIL to another thread would cost more than it.
small_kernel = functools.partial(kernel, nogil=False)
# Called by kernels alone. It allocates nothing, and so counts no references to its arrays.
inner_kernel = functools.partial(kernel, _nrt=False, forceinline=True, no_cpython_wrapper=True)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of a contiguous array's `index`-th item. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, int32 = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = int32(0), int32(3), int32(1)
        builder.call(function, [pointer, for_reading, keep_close, is_data])

    return numba.types.void(array, numba.types.int64), generate


class _FirstCompile(event.Listener):
    announced = False

    def on_start(self, compiling: Any) -> None:
        if not self.announced and compiling.data["dispatcher"].py_func.__module__.startswith("rankloom."):
            self.announced = True
            notice("compiling kernels for this machine; later runs reuse them.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _FirstCompile())
