"""Refusing a small workbook that would take gigabytes to read, before the reader allocates them."""

import io
import zipfile
import zlib
from pathlib import PurePosixPath
from xml.parsers import expat

from rankloom._errors import InputError
from rankloom._text_files import check_expansion

# The reader allocates every cell from A1 to the last row and column in use, filled or not.
_CELLS_ALWAYS_READ = 2_000_000
_MAX_CELLS_PER_FILLED = 50


def check_workbook(content: bytes, name: str) -> None:
    """Checks xlsx and ods, which are zipped XML. An xls sheet is small by its format."""
    if not content.startswith(b"PK"):
        return
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_expansion(name, len(content), sum(part.file_size for part in archive.infolist()))
            for part in archive.infolist():
                path = PurePosixPath(part.filename)
                if path.name == "content.xml" or (path.suffix == ".xml" and "worksheets" in path.parts):
                    extent, parser = _SheetExtent(name, path.stem), expat.ParserCreate()
                    parser.StartElementHandler = extent.visit
                    with archive.open(part) as xml:
                        while chunk := xml.read(1 << 20):
                            parser.Parse(chunk)
                    extent.check()
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} is not a readable workbook ({error}). Save it again as xlsx.") from None


class _SheetExtent:
    """How far a sheet's filled cells reach, from the opening tags of its XML. Formatting does not count."""

    def __init__(self, file_name: str, sheet: str) -> None:
        self._file_name = file_name
        self._start(sheet)

    def _start(self, sheet: str) -> None:
        self._sheet = sheet
        self._row = self._column = self._filled = 0
        self._lowest = self._rightmost = 0, 0  # the row and column of a filled cell

    def visit(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(":")[2]:
            case "c" if "r" in attributes:
                letters = attributes["r"].rstrip("0123456789")
                self._row, self._column = int(attributes["r"][len(letters) :]), _column_number(letters)
            case "c":
                self._column += 1
            case "v" | "is":
                self._fill()
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 1)), 0
            case "table":  # This and the rest are ods.
                self.check()
                self._start(attributes.get("table:name", self._sheet))
            case "table-row":
                self._row, self._column = self._row + int(attributes.get("table:number-rows-repeated", 1)), 0
            case "table-cell" | "covered-table-cell":
                self._column += int(attributes.get("table:number-columns-repeated", 1))
                if "office:value-type" in attributes:
                    self._fill()

    def _fill(self) -> None:
        self._filled += 1
        if self._row > self._lowest[0]:
            self._lowest = self._row, self._column
        if self._column > self._rightmost[1]:
            self._rightmost = self._row, self._column

    def check(self) -> None:
        if self._lowest[0] * self._rightmost[1] > max(
            _CELLS_ALWAYS_READ, _MAX_CELLS_PER_FILLED * self._filled
        ):
            corners = dict.fromkeys(
                f"{_column_letters(column)}{row}" for row, column in (self._lowest, self._rightmost)
            )
            raise InputError(
                f"{self._file_name}: {self._sheet!r} has only {self._filled:,} filled cells, but they reach "
                f"to {' and '.join(corners)}. Clear any stray cell there, or save the sheet as CSV."
            )


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters[:7].upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _column_letters(number: int) -> str:
    letters = ""
    while number > 0:
        number, last = divmod(number - 1, 26)
        letters = chr(ord("A") + last) + letters
    return letters
