"""Opening a user's file, gzipped or not, and telling its format from its name."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rankloom._errors import InputError

JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
PARQUET_SUFFIXES = ".parquet", ".pq"
WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
XML_SUFFIXES = ".xml", ".rss", ".atom"
STRUCTURED_SUFFIXES = (*JSON_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *XML_SUFFIXES)

MAX_LINE_BYTES = 1 << 28  # A whole JSON array is often one line.
MAX_EXPANSION = 250  # Real tables unzip to some 5 to 50 times their size; one repeated byte, to 1,000.
_BYTES_ALWAYS_UNZIPPED = 1 << 25
_BUFFER_BYTES = 1 << 16

_ENCODINGS = "gbk for Chinese, cp1252 for Western European, or utf-16"


def suffix_of(path: Path) -> str:
    """The suffix that tells the format, under any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_expansion(name: object, zipped_bytes: int, unzipped_bytes: int) -> None:
    if unzipped_bytes > max(_BYTES_ALWAYS_UNZIPPED, MAX_EXPANSION * zipped_bytes):
        raise InputError(
            f"{name} unzips to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it is sound, give its content uncompressed."
        )


class _Watched(io.RawIOBase):
    """A stream that counts its bytes, and shows each chunk to `check` before passing it on."""

    def __init__(self, source: Any, check: Callable[[bytes], None] = lambda chunk: None) -> None:
        self._source, self._check, self.bytes_read = source, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._source.read(min(len(buffer), _BUFFER_BYTES))
        self.bytes_read += len(chunk)
        self._check(chunk)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _unzipped(file: IO[bytes], path: Path) -> IO[bytes]:
    zipped = _Watched(file)
    unzipped: _Watched = _Watched(
        gzip.GzipFile(fileobj=zipped),
        lambda chunk: check_expansion(path, zipped.bytes_read, unzipped.bytes_read),
    )
    return io.BufferedReader(unzipped, _BUFFER_BYTES)


def _with_line_limit(binary: IO[bytes], path: Path) -> IO[bytes]:
    line, length = 1, 0

    def check(chunk: bytes) -> None:
        nonlocal line, length
        last_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        line += chunk.count(b"\n") or chunk.count(b"\r")
        length = length + len(chunk) if last_break < 0 else len(chunk) - last_break - 1
        if length > MAX_LINE_BYTES:
            raise InputError(
                f"{path}, line {line} is over the limit of {MAX_LINE_BYTES:,} bytes. "
                "Put each row or JSON object on a line of its own."
            )

    return io.BufferedReader(_Watched(binary, check), _BUFFER_BYTES)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's bytes, unzipped. Damage that shows while they are read is an `InputError`."""
    if not path.exists() or path.is_dir():
        cause = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Check the path.")
    try:
        with path.open("rb") as file:
            yield _unzipped(file, path) if path.suffix.lower() == ".gz" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Copy or compress it again.") from None


@contextmanager
def opened_text(
    path: Path, encoding: str | None = None, newline: str | None = None
) -> Iterator[io.TextIOWrapper]:
    """`newline` is as in `open`."""
    name = encoding or "UTF-8"
    codec = "utf-8-sig" if name.lower() in ("utf-8", "utf8", "utf_8") else name
    with opened(path) as binary:
        try:
            text = io.TextIOWrapper(_with_line_limit(binary, path), codec, newline=newline)
        except LookupError:
            raise InputError(f"{encoding!r} is not an encoding. Try {_ENCODINGS}.") from None
        try:
            yield text
        except UnicodeError:
            raise InputError(
                f"{path} is not {name} text. Save it as UTF-8, or, if the command's files all share "
                f"an encoding, name that with --encoding: {_ENCODINGS}."
            ) from None
