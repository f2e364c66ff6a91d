"""The items of an XML feed as records, streamed. Nothing is fetched, and no declared entity is expanded."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rankloom._errors import InputError

MAX_FILE_BYTES = 1 << 32
MAX_ITEM_BYTES = 1 << 24
MAX_ITEM_ELEMENTS = 50_000
MAX_DEPTH = 64
MAX_NAME_CHARACTERS = 200

XML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|rss|feed|!DOCTYPE)\s")

_CHUNK_BYTES = 1 << 18
_ITEM_NAMES = "item", "entry", "product", "offer", "record", "row"
_PROSE_NAMES = "title", "description", "summary", "content"
_OF_THE_FORMAT = re.compile(r"xmlns(:.*)?|xml:.*|rel|type|isPermaLink")  # attributes that are no data
_PREFIX_RANKS = {"g": 0, "": 1}  # Of <g:id> and Atom's <id>, the first is the product's.

Record = dict[str, str | list[str]]


def feed_records(stream: IO[Any], name: str) -> Iterator[tuple[int, Record]]:
    """Each item and its line. A stream of bytes is decoded as its XML declaration says."""
    chunk = stream.read(_CHUNK_BYTES)
    feed = _Feed(name, skipped_lines=len(chunk[: len(chunk) - len(chunk.lstrip()) + 1].splitlines()[:-1]))
    chunk = chunk.lstrip()  # Many generators put a blank line before the declaration.
    while chunk:
        yield from feed.parse(chunk)
        chunk = stream.read(_CHUNK_BYTES)
    yield from feed.parse(chunk)
    if feed.item_tag is None:
        names = ", ".join(f"<{each}>" for each in _ITEM_NAMES)
        raise InputError(f"{name} is XML, but has no items. Each must be one of these elements: {names}.")


class _Feed:
    def __init__(self, name: str, skipped_lines: int) -> None:
        self._name, self._skipped_lines = name, skipped_lines
        self.item_tag: str | None = None
        self._item: TreeBuilder | None = None
        self._item_depth = self._item_line = self._depth = 0
        self._bytes = self._elements = 0  # since the last item ended
        self._finished: list[tuple[int, Record]] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.StartDoctypeDeclHandler = self._doctype
        parser.SkippedEntityHandler = lambda *_: self._refuse_malformed("undefined entity")

    def parse(self, chunk: bytes | str) -> list[tuple[int, Record]]:
        """The items that end in `chunk`. An empty chunk ends the file."""
        if self._bytes > MAX_ITEM_BYTES:
            self._refuse(f"an item is over the limit of {MAX_ITEM_BYTES:,} bytes. Shorten it.")
        self._bytes += len(chunk)
        try:
            self._parser.Parse(chunk, not chunk)
        except expat.ExpatError as error:
            self._refuse_malformed(expat.ErrorString(error.code))
        except InputError:
            raise
        except (ValueError, LookupError):
            self._refuse("its declared encoding is not read. Save it as UTF-8, or name it with --encoding.")
        finished, self._finished = self._finished, []
        return finished

    def _doctype(self, name: str, system: str | None, public: str | None, has_declarations: bool) -> None:
        if has_declarations:
            self._refuse("a DOCTYPE that declares entities or defaults is not read. Remove it.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._elements += 1 + len(attributes)
        if self._depth > MAX_DEPTH:
            self._refuse(f"elements nest deeper than the limit of {MAX_DEPTH}. Flatten them.")
        if self._elements > MAX_ITEM_ELEMENTS:
            self._refuse(f"no item ends within the limit of {MAX_ITEM_ELEMENTS:,} elements and attributes.")
        if len(tag) > MAX_NAME_CHARACTERS:
            self._refuse(f"a name is over the limit of {MAX_NAME_CHARACTERS} characters. Shorten it.")
        if self.item_tag is None and self._depth > 1 and _local(tag).lower() in _ITEM_NAMES:
            self.item_tag = tag
        if self._item is None and tag == self.item_tag:
            self._item, self._item_depth, self._item_line = TreeBuilder(), self._depth, self._line
        if self._item is not None:
            self._item.start(tag, dict(attributes.items()))

    def _text(self, text: str) -> None:
        if self._item is not None:
            self._item.data(text)

    def _end(self, tag: str) -> None:
        if self._item is not None:
            element = self._item.end(tag)
            if self._depth == self._item_depth:
                if record := _record(element):
                    self._finished.append((self._item_line, record))
                self._item, self._bytes, self._elements = None, 0, 0
        self._depth -= 1

    @property
    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._skipped_lines

    def _refuse_malformed(self, cause: str) -> NoReturn:
        self._refuse(
            f"not well-formed XML ({cause}). Check that the file is whole, that it is in the encoding "
            "that it declares, and that its text has &amp; for & and &lt; for <."
        )

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self._name}, line {self._line}: {cause}") from None


def _local(tag: str) -> str:
    return tag.rpartition(":")[2]


def _record(item: Element) -> Record:
    """A name loses its prefix, unless it would then clash with another that has other values."""
    given: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, value in _attributes(item):
        given["attribute", name].append(value)
    for child in item:
        prefix, _, name = child.tag.rpartition(":")
        if name == "summary" and _local(item.tag) == "entry":  # Atom's name for it
            name = "description"
        for path, value in _leaves(child, name):
            given[prefix, path].append(value)
    fields: dict[str, list[str]] = {}
    for prefix, path in sorted(given, key=lambda key: _PREFIX_RANKS.get(key[0], len(_PREFIX_RANKS))):
        if fields.setdefault(path, given[prefix, path]) != given[prefix, path]:
            fields[f"{prefix or _local(item.tag)}_{path}"] = given[prefix, path]
    return {path: values if len(values) > 1 else values[0] for path, values in fields.items()}


def _leaves(element: Element, path: str) -> Iterator[tuple[str, str]]:
    """The texts in an element, each under a path such as `shipping.country`."""
    has_text = any((text or "").strip() for text in (element.text, *(child.tail for child in element)))
    if has_text or path in _PROSE_NAMES:  # Elements within prose are its markup.
        if text := " ".join(filter(None, map(str.strip, element.itertext()))):
            yield path, text
    else:
        for child in element:
            yield from _leaves(child, f"{path}.{_local(child.tag)}")
    for name, value in _attributes(element):
        yield path if name == "href" and not has_text else f"{path}.{name}", value


def _attributes(element: Element) -> Iterator[tuple[str, str]]:
    return ((_local(name), value) for name, value in element.items() if not _OF_THE_FORMAT.fullmatch(name))
