"""User Behavior Insights queries and events, in any order, joined into a click log."""

import os
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._text_files import JSON_SUFFIXES, opened_text, suffix_of
from rankloom.clicks.examination import LAST_POSITION
from rankloom.tables import Table, TableSource, canonical
from rankloom.tables.objects import json_records

_HIT_LISTS = "query_response_hit_ids", "query_response_objects_ids", "query_response_object_ids"
_CLICKS = {"click", "click_through", "item_click", "product_click", "result_click", "add_to_cart"}
_CLICKS |= {"purchase", "watch"}
_BULK_ACTIONS = {"index", "create"}
_MOST_ATTRIBUTES = 100
_LISTED, _SEEN, _CLICKED = range(3)  # how a document is known to have been on a page
_PAGES = {
    "search_id": pl.String,
    "query": pl.String,
    "session_id": pl.String,
    "client_id": pl.String,
    "timestamp": pl.String,
    "trust": pl.UInt8,  # in this record's account of the page; 0 is the most
}
_ITEMS = {
    "search_id": pl.String,
    "doc_id": pl.Categorical,
    "application": pl.Categorical,
    "kind": pl.UInt8,
    "ordinal": pl.UInt16,
    "line": pl.UInt32,
}
_OWN = {*_PAGES, *_ITEMS, "page", "position", "clicked", "grade"}


def is_ubi(source: TableSource, encoding: str | None) -> bool:
    """Whether `source` is a JSON file, or a folder of them, that starts with a UBI query or event."""
    if not isinstance(source, str | os.PathLike) or not (files := _files(Path(source))):
        return False
    with closing(_records(files[:1], encoding)) as records:
        return any(
            ("action_name" in record or "user_query" in record) and "doc_id" not in record and is_linked
            for _, _, record in islice(records, 20)
            if (is_linked := "query_id" in record and "clicked" not in record and "grade" not in record)
        )


def read_ubi(source: TableSource, encoding: str | None, rows: int) -> Iterator[Table]:
    """Batches of about `rows`, each of whole searches."""
    name, files, collector = os.fspath(source), _files(Path(source)), _Collector(rows)
    for count, (path, line, record) in enumerate(_records(files, encoding), 1):
        try:
            collector.add(record, line if len(files) == 1 else count)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    pages, items = collector.frames()
    if items.is_empty():
        raise InputError(
            f"{name} has UBI records, but no hit list, impression or click with a `query_id`. "
            "Put the queries and the events in one file, or their files in one folder."
        )
    if others := collector.other_actions:
        listed = ", ".join(repr(action[:40]) for action, _ in others.most_common(6))
        notice(f"{name}: {others.total():,} events are neither impressions nor clicks, such as {listed}.")

    shown = items.filter(pl.col("kind") != _CLICKED)["page"].unique()
    if shown.is_empty():
        notice(f"{name} has no hit lists or impressions, so its clicks cannot be corrected for position.")
    elif blind := (~(is_shown := items["page"].is_in(shown.implode()))).sum():
        notice(f"{name}: skipped {blind:,} clicks on searches that have no hit list and no impressions.")
        items = items.filter(is_shown)
    from_zero = items.filter(pl.col("ordinal") == 0)["application"].unique().cast(pl.String)
    parts = len(items) // rows + 1
    for part in range(parts):
        own = pl.col("page") % parts == part
        frame = _log_of(pages.filter(own), items.filter(own), from_zero)
        if len(frame):
            table = frame.drop("line", *["position"] * shown.is_empty())
            yield Table(table, name, frame["line"].to_numpy(), "line" if len(files) == 1 else "record")


def _files(path: Path) -> list[Path]:
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    return [each for each in paths if suffix_of(each) in JSON_SUFFIXES and each.is_file()]


def _records(
    files: list[Path], encoding: str | None
) -> Generator[tuple[Path, int, dict[str, Any]], None, None]:
    """Each query or event with its file and line, out of any bulk request or search hit."""
    for path in files:
        with opened_text(path, encoding) as text:
            for line, record in json_records(text, str(path))[0]:
                if not isinstance(record, dict):
                    raise InputError(f'{path}, line {line}: expected an object such as {{"query_id": ...}}.')
                if not (len(record) == 1 and record.keys() <= _BULK_ACTIONS):
                    yield path, line, _object(record, "_source") or record


class _Collector:
    def __init__(self, rows: int) -> None:
        self.other_actions: Counter[str] = Counter()
        self._rows = rows
        self._pages: dict[tuple[str, int], dict[str, Any]] = {}
        self._items: list[tuple[Any, ...]] = []
        self._attributes: dict[str, Any] = {}
        self._frames: list[tuple[pl.DataFrame, pl.DataFrame]] = []

    def add(self, record: dict[str, Any], line: int) -> None:
        if (page := _text(record.get("query_id"))) is None:
            return
        action, details = _text(record.get("action_name")), _object(record, "event_attributes")
        application, hits = _text(record.get("application")) or "", [] if action else _hit_list(record)
        self._items += [
            (page, _text(doc), application, _LISTED, min(at, LAST_POSITION), line)
            for at, doc in enumerate(hits, 1)
        ]
        if action:
            action, doc = action.strip().lower(), _text(_object(details, "object").get("object_id"))
            if action != "impression" and action not in _CLICKS:
                self.other_actions[action] += 1
            elif doc is not None:
                kind = _SEEN if action == "impression" else _CLICKED
                self._items.append((page, doc, application, kind, _ordinal(details), line))
        # One `query_id` may have several queries: those for facets list no hits.
        query = _text(record.get("user_query"))
        trust = 0 if hits else 1 if not action else 2 if query else 3
        if (page, trust) not in self._pages:
            self._pages[page, trust] = self._context(record) | {
                "search_id": page,
                "query": query,
                "session_id": _text(record.get("session_id") or details.get("session_id")),
                "client_id": _text(record.get("client_id")),
                "timestamp": _text(record.get("timestamp")),
                "trust": trust,
            }
        if len(self._items) + len(self._pages) >= self._rows:
            self._flush()

    def _context(self, record: dict[str, Any]) -> dict[str, str | None]:
        attributes = {canonical(name): value for name, value in _object(record, "query_attributes").items()}
        context = {name: _text(value) for name, value in attributes.items() if name and name not in _OWN}
        self._attributes |= dict.fromkeys(context, pl.String)
        if len(self._attributes) > _MOST_ATTRIBUTES:
            raise InputError(f"there are more than {_MOST_ATTRIBUTES} `query_attributes`. Remove some.")
        return context

    def _flush(self) -> None:
        page = pl.col("search_id").hash().alias("page")
        pages = pl.DataFrame(list(self._pages.values()), _PAGES | self._attributes).with_columns(page)
        items = pl.DataFrame(self._items, _ITEMS, orient="row").with_columns(page).drop("search_id")
        self._frames.append((pages, items))
        self._pages, self._items = {}, []

    def frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        self._flush()
        pages, items = zip(*self._frames, strict=True)
        self._frames = []
        return pl.concat(pages, how="diagonal"), pl.concat(items)


def _log_of(pages: pl.DataFrame, items: pl.DataFrame, from_zero: pl.Series) -> pl.DataFrame:
    """A document's position is its place in the hit list, or else its events' ordinal."""
    pages = pages.sort("trust", maintain_order=True).group_by("page").agg(pl.all().drop_nulls().first())
    pages = pages.with_columns(session_id=pl.coalesce("session_id", "client_id")).drop("trust", "client_id")
    is_shifted = (pl.col("kind") != _LISTED) & pl.col("application").cast(pl.String).is_in(
        from_zero.implode()
    )
    position = pl.col("ordinal").cast(pl.Int32) + is_shifted
    rows = (
        items.with_columns(pl.col("doc_id").cast(pl.String), position=position)
        .sort("kind", "line", "ordinal", maintain_order=True)
        .group_by("page", "doc_id", maintain_order=True)
        .agg(pl.col("position").drop_nulls().first(), pl.min("line"), clicked=pl.max("kind") == _CLICKED)
    )
    # Without an ordinal, impressions count in the order of the file.
    in_order = pl.int_range(1, pl.len() + 1).over("page")
    rows = rows.with_columns(pl.col("position").fill_null(in_order))
    return rows.join(pages, "page", maintain_order="left").sort("line", maintain_order=True).drop("page")


def _hit_list(record: dict[str, Any]) -> list[Any]:
    name = next((name for name in _HIT_LISTS if record.get(name)), None)
    if name and not isinstance(record[name], list):
        raise InputError(f'`{name}` is not a list. Write it as ["id1", "id2"].')
    return record[name] if name else []


def _ordinal(details: dict[str, Any]) -> int | None:
    position = _object(details, "position")
    ordinal = position.get("ordinal", position.get("index"))
    if (text := _text(ordinal.get("index") if isinstance(ordinal, dict) else ordinal)) is None:
        return None
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"the `ordinal` is {text[:40]!r}. It must be a whole number from 0 or from 1.")
    return min(int(text), LAST_POSITION)


def _object(record: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := record.get(name), dict) else {}


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode() if not value.isascii() else value or None
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, int | float) else None
