"""Trying a call again while something else is in its way."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def retry(
    call: Callable[[], T],
    pauses: Iterable[float],
    again_if: Callable[[T], bool] = lambda result: False,
    again_on: Callable[[Exception], bool] = lambda error: False,
) -> T:
    """Repeat `call` after each pause, while its result or its error asks for that. The last try stands."""
    for pause in pauses:
        try:
            if not again_if(result := call()):
                return result
        except Exception as error:
            if not again_on(error):
                raise
        time.sleep(pause)
    return call()


def pauses_within(seconds: float, pause: float) -> Iterator[float]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield pause
