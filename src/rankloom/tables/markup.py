"""What a reader sees of a cell: no tags, no entities, and none of the keys of its objects."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from html import unescape
from html.parser import HTMLParser
from typing import Any

import polars as pl

_ELEMENTS = (
    "a abbr address article aside audio b big blockquote body br button caption center cite code col "
    "colgroup dd del details div dl dt em embed figcaption figure font footer form h[1-6] head header hr "
    "html i iframe img input ins label li link main mark meta nav noscript object ol option p path picture "
    "pre q s script section select small source span strike strong style sub summary sup svg table tbody "
    r"td tfoot th thead title tr tt u ul video wbr [ovw]:\w+"
)
# A cell is HTML only if it has one of HTML's own tags. `vector<int>` and `p<0.05, n>9` are text.
_TAG = rf"(?i)</?({_ELEMENTS.replace(' ', '|')})(\s*/?>|\s+[\w:-]+\s*=)|<!--|<!doctype|<!\[CDATA\["
_ENTITY = r"&(#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"
OBJECTS = r"""^\[?\s*\{\s*["']"""
_PICTURE = r"\.(jpe?g|png|gif|webp|avif|svg|bmp|tiff?|heic)(\?\S*)?"
_ADDRESS = re.compile(rf"(?i)(https?://|www\.|//\w|data:image/)\S+|(\S*|[^/]*/.*){_PICTURE}")
_ESCAPED_BREAK = r"\\n([^a-z]|$)"  # WooCommerce writes a line break as a backslash and an n.
_HAS_TAG, _HAS_ENTITY, _HAS_OBJECTS, _HAS_BREAK = map(re.compile, (_TAG, _ENTITY, OBJECTS, _ESCAPED_BREAK))
_MAY_BE_MARKED = re.compile(r"[<&{\\]")  # Each of the four needs one of these.
_NO_CHARACTER = re.compile(r"&#\d{20,};?")  # Python refuses to convert a very long one.
_LONGEST_ADDRESS = 2000


def plain_texts(cells: pl.Series) -> pl.Series:
    """`plain_text` of each cell. Only the distinct cells that need it are parsed."""
    marked = cells.filter(cells.str.contains(f"{_ENTITY}|{OBJECTS}|{_ESCAPED_BREAK}|{_TAG}")).unique()
    if marked.is_empty():
        return cells
    return cells.replace(marked, pl.Series(map(plain_text, marked), dtype=pl.String))


def plain_text(cell: str) -> str:
    if not _MAY_BE_MARKED.search(cell):
        return cell
    if _HAS_OBJECTS.match(cell):
        cell = _object_values(cell)
    if _HAS_BREAK.search(cell) or _HAS_TAG.search(cell):
        cell = cell.replace("\\n", " ")
    if not _HAS_TAG.search(cell):
        # Whole entities only, so that `R&D` and `cut&copy` stay. Feeds often escape their HTML once more.
        cell = _HAS_ENTITY.sub(lambda entity: unescape(entity[0]), cell)
        if not _HAS_TAG.search(cell):
            return _HAS_ENTITY.sub(lambda entity: unescape(entity[0]), cell)
    parser = _VisibleText()
    # The parser rejects unknown `<![` sections, and rescans from each `<` that nothing closes.
    cell = _NO_CHARACTER.sub(" ", cell).replace("<![CDATA[", " ").replace("<![", "<!")
    closed, bracket, rest = cell.rpartition(">")
    parser.feed(closed + bracket + re.sub(r"<(/?[a-zA-Z][^<]*$)?", " ", rest))
    parser.close()
    return " ".join("".join(parser.parts).split())


def is_links(cell: str) -> bool:
    """Whether a cell holds only web addresses and picture files."""
    cell = cell[:_LONGEST_ADDRESS].strip("[]'\" ")
    parts = re.split(r"""["']?(?:[,;]\s|\s*[|\n]|\s(?=https?:))\s*["']?""", cell)
    return all(_ADDRESS.fullmatch(part) for part in (parts[:-1] if len(parts) > 5 else parts))


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_hidden = tag in self.CDATA_CONTENT_ELEMENTS
        self.parts.append(" ")

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        self.parts.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.parts.append(data)


def _object_values(cell: str) -> str:
    for parse in json.loads, ast.literal_eval:  # The second is how pandas writes objects to CSV.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            text = ", ".join(each for each in _strings(parse(f"[{cell}]")) if not is_links(each))
            return text.encode(errors="replace").decode()  # An escape can spell half of a character.
    return cell


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
