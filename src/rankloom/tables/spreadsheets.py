"""Writing CSV, and the marks that keep a spreadsheet from running a cell as a formula."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

# Text that already looks marked gets one more mark, so that reading undoes writing exactly.
_RISKY = r"'*\s*[-=+@]"
_NEEDS_MARK = re.compile(rf"(?![-+]\d+(\.\d+)?([eE][-+]?\d+)?\Z){_RISKY}")
# Marked already, or a sign and then words, such as `-sofa`, with no function, operator or cell reference.
_COMPUTES_NOTHING = re.compile(r"'.*|\s*[-+@](?!.*[A-Za-z]\d)[^\W\d_][\w .,'-]*", re.DOTALL)


def as_csv(frames: Iterable[pl.DataFrame], *, for_programs: bool = False) -> Iterator[bytes]:
    """UTF-8 under the first frame's header, with a byte-order mark, without which Excel garbles Chinese.

    Other programs join on the text and don't remove marks, so a file `for_programs` has no byte-order mark,
    and an apostrophe only where a spreadsheet could compute something.
    """

    def guarded(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        risky = column.filter(column.str.contains(r"^[^\p{L}\p{N}]")).unique().to_list()
        risky = [cell for cell in risky if not (for_programs and _COMPUTES_NOTHING.fullmatch(cell))]
        return column.replace(risky, [inert(cell) for cell in risky]) if risky else column

    def rows(columns: Iterable[pl.Series]) -> str:
        frame = pl.DataFrame([guarded(column.alias(str(at))) for at, column in enumerate(columns)])
        return frame.write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")

    for number, frame in enumerate(frames):
        if number == 0:
            header = rows(pl.Series([name]) for name in frame.columns)
            yield header.encode("utf-8" if for_programs else "utf-8-sig")
        yield rows(frame).encode()


def inert(cell: str) -> str:
    """The cell as it goes into a CSV file. A number such as -1.5 stays as it is."""
    return f"'{cell}" if _NEEDS_MARK.match(cell) else cell


def without_quoting_formulas(column: pl.Series) -> pl.Series:
    """Some exports write a whole column as `="007"`, so that a spreadsheet keeps its digits."""
    if column.str.starts_with('="').any() and column.str.contains(r'^(="[^"]*")?$').all():
        return column.str.slice(2).str.head(-1)
    return column


def unmarked(column: pl.Series) -> pl.Series:
    """A column of a CSV file without the marks of `inert`."""
    return column.str.replace(f"^'({_RISKY})", "${1}") if column.str.starts_with("'").any() else column
