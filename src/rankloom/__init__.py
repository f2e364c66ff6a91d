"""A catalogue and a click log go in; a trained, tuned, measured search engine comes out.

The public surface is what this module, `rankloom.ltr`, `rankloom.metrics` and `rankloom.cluster` export.
The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rankloom._errors import InputError

if TYPE_CHECKING:
    from rankloom.engine.engine import Engine
    from rankloom.query.where import Where
    from rankloom.search.hits import Hit, Hits
    from rankloom.training.fit import fit

__all__ = ["Engine", "Hit", "Hits", "InputError", "Where", "fit"]

# Imported on first use, so that `rankloom --help` and `rankloom.ltr` load only what they need.
_HOMES = {
    "Engine": "engine.engine",
    "Hit": "search.hits",
    "Hits": "search.hits",
    "Where": "query.where",
    "fit": "training.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rankloom' has no attribute {name!r}")
    return getattr(import_module(f"rankloom.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
