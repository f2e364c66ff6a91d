"""A data set in many Parquet files, read a bounded number of rows at a time."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from rankloom._errors import InputError
from rankloom.settings import Settings
from rankloom.tables import Table

Location = str | os.PathLike[str]

BATCH_ROWS = 50_000
_MAGIC = b"PAR1"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class FileSlice:
    """Rows `start` up to `stop` of one file."""

    path: Path
    start: int
    stop: int
    constants: dict[str, str | None]  # from folders named `column=value`

    def __len__(self) -> int:
        return self.stop - self.start

    def batches(self) -> list["FileSlice"]:
        starts = range(self.start, self.stop, BATCH_ROWS)
        return [replace(self, start=start, stop=min(start + BATCH_ROWS, self.stop)) for start in starts]

    def read(self, settings: Settings, required: Sequence[str] = ()) -> Table:
        with _reading(self.path) as rows:
            frame = rows.slice(self.start, len(self)).collect()
        frame = frame.with_columns(
            pl.lit(value, pl.String).alias(name)
            for name, value in self.constants.items()
            if name not in frame
        )
        table = settings.read(frame, required, str(self.path))
        return replace(table, lines=table.lines + self.start)


def find_files(location: Location) -> list[FileSlice]:
    """Each file that has rows, whole, in order of name. `location` is a file, a folder or a pattern."""
    if "://" in os.fspath(location):
        raise InputError(
            "Data must be on a file system that every worker has mounted. Give a path, not a URL."
        )
    given = Path(location).absolute()
    # No glob in pathlib takes an absolute pattern.
    matches = [given] if given.exists() else list(map(Path, glob.glob(str(given), recursive=True)))  # noqa: PTH207
    root = next(folder for folder in (given, *given.parents) if folder.is_dir())
    found = {path for match in matches for path in (match.rglob("*") if match.is_dir() else [match])}
    files = []
    for path in sorted(found, key=_natural_order):
        # As in Spark and Arrow, such names mark bookkeeping and unfinished writes.
        names = path.relative_to(root).parts
        if path.is_file() and (path == given or not any(name.startswith(("_", ".")) for name in names)):
            pairs = (unquote(name).split("=", 1) for name in names[:-1] if "=" in name)
            constants = {name: None if value == _HIVE_NULL else value for name, value in pairs}
            with _reading(path) as rows:
                files.append(FileSlice(path, 0, rows.select(pl.len()).collect().item(), constants))
    if not any(files):
        cause = "holds no rows" if matches else "does not exist"
        raise InputError(f"{location} {cause}. Give a Parquet file, a folder of them, or a pattern.")
    return list(filter(None, files))


def find_batches(location: Location) -> list[FileSlice]:
    return [batch for file in find_files(location) for batch in file.batches()]


def _natural_order(path: Path) -> list[str]:
    """`part.10` follows `part.9`."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name for name in path.parts]


@contextmanager
def _reading(path: Path) -> Iterator[pl.LazyFrame]:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(
                f"{path} is not Parquet. Convert it, or give a pattern such as 'data/*.parquet'."
            )
    try:
        yield pl.scan_parquet(path, glob=False, hive_partitioning=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is damaged or unfinished ({error}). Write it again.") from None
