"""What was worked out from the last few objects, found by their identity. Threads may share it."""

from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")
_KEPT = 8


class Recent(Generic[K, V]):
    def __init__(self) -> None:
        self._pairs: list[tuple[K, V]] = []

    def of(self, key: K, make: Callable[[], V]) -> V:
        for known, value in self._pairs:
            if known is key:
                return value
        value = make()
        self._pairs = [(key, value), *self._pairs[: _KEPT - 1]]
        return value
