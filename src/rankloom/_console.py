"""Progress and notices. Both go to stderr, so that stdout holds results only."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

_LOGGER = logging.getLogger("rankloom")
_LOG_EVERY_SECONDS = 15
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_NEW_MESSAGE = re.compile(r"\n(?!  )")  # An indented line continues a message, as an excerpt does.


class Terminal(Console):
    """Users' text passes through here, so markup is off, and control characters are shown as escapes."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(_escaped(text, _CONTROL), **options)


stderr = Terminal(stderr=True)


def as_message(text: object) -> str:
    """Text that can neither drive a terminal, nor pass for two entries of a log."""
    return _escaped(_escaped(str(text), _CONTROL), _NEW_MESSAGE)


def _escaped(text: str, unwanted: re.Pattern[str]) -> str:
    return unwanted.sub(lambda match: ascii(match[0])[1:-1], text)


def notice(message: str) -> None:
    """Log a warning. It is escaped here, so that it is safe under a program's own handler too."""
    _LOGGER.warning(as_message(message), stacklevel=2)


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(f"Note: {record.getMessage()}", style="yellow", soft_wrap=True)


def show_notices() -> None:
    """For our own processes. A program that imports rankloom configures `logging` itself."""
    _LOGGER.handlers, _LOGGER.propagate = [_NoticeHandler()], False


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a step of long work; call the yielded function with each amount done.

    A terminal gets a bar. A log file gets a line now and then.
    """
    started = logged = time.monotonic()
    done = 0
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(
        *columns, TimeElapsedColumn(), console=stderr, transient=True, disable=not stderr.is_terminal
    )
    task = bar.add_task(label, total=total)

    def advance(amount: int) -> None:
        nonlocal done, logged
        done += amount
        bar.advance(task, amount)
        if total and not stderr.is_terminal and time.monotonic() - logged > _LOG_EVERY_SECONDS:
            logged = time.monotonic()
            stderr.print(f"{label}: {done / total:.0%}", soft_wrap=True)

    if stderr.is_terminal:
        with bar:
            yield advance
    else:
        yield advance
    if (seconds := time.monotonic() - started) >= 1:
        stderr.print(f"{label}: done in {seconds:.0f} s", style="dim", soft_wrap=True)
