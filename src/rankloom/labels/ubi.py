"""User Behavior Insights queries and events, in any order, joined into a click log."""

import json
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._text_files import JSON_SUFFIXES, opened_text, suffix_of
from rankloom.labels.examination import LAST_POSITION
from rankloom.tables import Table, TableSource, canonical
from rankloom.tables.objects import json_records

_HIT_LISTS = "query_response_hit_ids", "query_response_objects_ids", "query_response_object_ids"
_BULK_ACTIONS = {"index", "create"}
_MOST_ATTRIBUTES = 100
_FEWEST_CLICKS_LISTED = 0.1  # a share; below it, the hit lists name documents in some other way
_LISTED, _IMPRESSION, _CLICKED, _CARTED, _PURCHASED = range(5)  # in a hit list, or else by its event
_CLICKS = "click", "click_through", "item_click", "product_click", "result_click", "watch"
_KINDS = dict.fromkeys(_CLICKS, _CLICKED) | {
    "impression": _IMPRESSION,
    "add_to_cart": _CARTED,
    "purchase": _PURCHASED,
}
_PAGES = {
    "search_id": pl.String,
    "query": pl.String,
    "session_id": pl.String,
    "client_id": pl.String,
    "timestamp": pl.String,
    "page_offset": pl.UInt16,
    "record_priority": pl.UInt8,  # where records of one search disagree, the lowest number wins
}
_ITEMS = {
    "search_id": pl.String,
    "doc_id": pl.Categorical,
    "application": pl.Categorical,
    "kind": pl.UInt8,
    "ordinal": pl.UInt16,
    "event_time": pl.String,  # only where there is no ordinal
    "line": pl.UInt32,
}
_OWN = {*_PAGES, *_ITEMS, "page", "position", "clicked", "grade", "where", "*"}
_OWN |= {"carted", "purchased", "caller_list", "caller_hits"}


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

    items = _without_foreign_hit_lists(items, name)
    shown = items.filter(pl.col("kind") < _CLICKED)["page"].unique()
    if shown.is_empty():
        notice(f"{name} has no hit lists or impressions, so its clicks cannot be corrected for position.")
    elif orphans := (~(is_shown := items["page"].is_in(shown.implode()))).sum():
        notice(f"{name}: skipped {orphans:,} clicks on searches that have no hit list and no impressions.")
        items = items.filter(is_shown)
    from_zero = items.filter(pl.col("ordinal") == 0)["application"].unique().cast(pl.String)
    parts = len(items) // rows + 1
    for part in range(parts):
        own = pl.col("page") % parts == part
        frame = _log_of(pages.filter(own), items.filter(own), from_zero)
        if len(frame):
            table = frame.drop("line", *["position"] * shown.is_empty())
            yield Table(table, name, frame["line"].to_numpy(), "line" if len(files) == 1 else "record")


def _without_foreign_hit_lists(items: pl.DataFrame, name: str) -> pl.DataFrame:
    """Without `object_id_field`, OpenSearch's plugin lists Lucene's own document numbers.

    Those can pass for numeric ids of the catalogue, so the test is whether the lists hold what was clicked.
    """
    listed = items.filter(pl.col("kind") == _LISTED)
    clicks = items.filter(pl.col("kind") >= _CLICKED).join(listed, "page", "semi")
    found = len(clicks.join(listed, ["page", "doc_id"], "semi"))
    if found >= _FEWEST_CLICKS_LISTED * len(clicks):
        return items
    notice(
        f"{name}: the hit lists are left out, since they hold only {found:,} of {len(clicks):,} clicked "
        f"documents. They name ids such as {listed['doc_id'][0]!r}, and the clicks {clicks['doc_id'][0]!r}. "
        "OpenSearch logs Lucene's internal numbers unless each search sets `object_id_field`."
    )
    return items.filter(pl.col("kind") != _LISTED)


def _files(path: Path) -> list[Path]:
    paths = sorted(path.iterdir()) if path.is_dir() else [path]
    return [each for each in paths if suffix_of(each) in JSON_SUFFIXES and each.is_file()]


def _records(
    files: list[Path], encoding: str | None
) -> Generator[tuple[Path, int, dict[str, Any]], None, None]:
    """Each query or event with its file and line, out of any bulk request or search hit."""
    for path in files:
        with opened_text(path, encoding) as text:
            first, second, *_ = *islice(filter(None, map(str.strip, text)), 2), "", ""
        has_array_lines = first.startswith("[") and first.endswith("]") and second.startswith(("[", "{"))
        with opened_text(path, encoding) as text:
            for line, value in (
                _json_lines(text, path) if has_array_lines else json_records(text, str(path))[0]
            ):
                for record in value if isinstance(value, list) else [value]:
                    if not isinstance(record, dict):
                        raise InputError(
                            f'{path}, line {line}: expected an object such as {{"query_id": ...}}.'
                        )
                    if not (len(record) == 1 and record.keys() <= _BULK_ACTIONS):
                        yield path, line, _object(record, "_source") or record


def _json_lines(lines: Iterable[str], path: Path) -> Iterator[tuple[int, Any]]:
    """UBI's JavaScript client posts each record in an array, so a log of its requests has one a line."""
    for number, line in enumerate(lines, 1):
        try:
            yield number, json.loads(line.removeprefix("\ufeff").strip() or "[]")
        except (ValueError, RecursionError):
            raise InputError(
                f"{path}, line {number}: not JSON. Put one array or object on each line."
            ) from None


class _Collector:
    def __init__(self, rows: int) -> None:
        self.other_actions: Counter[str] = Counter()
        self._rows = rows
        self._pages: list[dict[str, Any]] = []
        self._items: list[tuple[Any, ...]] = []
        self._attributes: dict[str, Any] = {}
        self._frames: list[tuple[pl.DataFrame, pl.DataFrame]] = []

    def add(self, record: dict[str, Any], line: int) -> None:
        if (page := _text(record.get("query_id"))) is None:
            return
        action, details = _text(record.get("action_name")), _object(record, "event_attributes")
        application, hits = _text(record.get("application")) or "", [] if action else _hit_list(record)
        offset, time = 0 if action else _offset(record), _text(record.get("timestamp"))
        self._items += [
            (page, _text(doc), application, _LISTED, min(at, LAST_POSITION), None, line)
            for at, doc in enumerate(hits, offset + 1)
        ]
        if action:
            action, doc = action.strip().lower(), _text(_object(details, "object").get("object_id"))
            if (kind := _KINDS.get(action)) is None:
                self.other_actions[action] += 1
            elif doc is not None:
                ordinal = _ordinal(details)
                self._items.append(
                    (page, doc, application, kind, ordinal, time if ordinal is None else None, line)
                )
        elif _object(details, "object"):
            self.other_actions["(no action_name)"] += 1
        # One `query_id` may have several queries: those for facets list no hits.
        query = _text(record.get("user_query"))
        priority = 0 if hits else 1 if not action else 2 if query else 3
        self._pages.append(
            self._context(record)
            | {
                "search_id": page,
                "query": query,
                "session_id": _text(record.get("session_id") or details.get("session_id")),
                "client_id": _text(record.get("client_id")),
                "timestamp": time,
                "page_offset": offset or None,
                "record_priority": priority,
            }
        )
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
        pages = _merged(pl.DataFrame(self._pages, _PAGES | self._attributes).with_columns(page))
        items = pl.DataFrame(self._items, _ITEMS, orient="row").with_columns(page).drop("search_id")
        self._frames.append((pages, items))
        self._pages, self._items = [], []

    def frames(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        self._flush()
        pages, items = zip(*self._frames, strict=True)
        self._frames = []
        return pl.concat(pages, how="diagonal"), pl.concat(items)


def _merged(pages: pl.DataFrame) -> pl.DataFrame:
    """Where records of equal priority disagree, the least value wins, whatever their order in the file."""
    return pages.group_by("page", "record_priority").agg(pl.all().min())


def _log_of(pages: pl.DataFrame, items: pl.DataFrame, from_zero: pl.Series) -> pl.DataFrame:
    """A document's position is its place in the hit list, or else its events' ordinal."""
    pages = _merged(pages).sort("record_priority").group_by("page").agg(pl.all().drop_nulls().first())
    pages = pages.with_columns(session_id=pl.coalesce("session_id", "client_id")).drop(
        "record_priority", "client_id"
    )
    is_event, offset, position = (
        pl.col("kind") != _LISTED,
        pl.col("page_offset").fill_null(0),
        pl.col("position"),
    )
    counts_from_zero = is_event & pl.col("application").cast(pl.String).is_in(from_zero.implode())
    # On a later page, some clients start their ordinals afresh, and others go on counting.
    starts_afresh = is_event & (position.filter(is_event).min().over("page") <= offset).fill_null(False)
    rows = (
        items.join(pages.select("page", "page_offset"), "page")
        .with_columns(
            pl.col("doc_id").cast(pl.String), position=pl.col("ordinal").cast(pl.Int32) + counts_from_zero
        )
        .with_columns(position=position + offset * starts_afresh)
        .sort("kind", "position")
        .group_by("page", "doc_id")
        .agg(
            position.drop_nulls().first(),
            pl.min("line", "event_time"),
            clicked=pl.max("kind") >= _CLICKED,
            carted=pl.max("kind") == _CARTED,
            purchased=pl.max("kind") == _PURCHASED,
        )
        .join(pages, "page")
    )
    # Results with no position follow the others, in the order of their events' times.
    turn = pl.when(position.is_null()).then(pl.col("event_time").fill_null("")).rank("min")
    rows = rows.with_columns(position.fill_null((position.max().fill_null(offset) + turn).over("page")))
    return rows.sort("line", "position").drop("page", "page_offset", "event_time")


def _offset(record: dict[str, Any]) -> int:
    """The `from` of the search request, which the plugin logs as JSON text under `query`."""
    request = record.get("query")
    if isinstance(request, str) and '"from"' in request:
        with suppress(ValueError, RecursionError):
            request = json.loads(request)
    text = _text(request.get("from")) if isinstance(request, dict) else None
    return min(int(text[:10]), LAST_POSITION) if text and text.isdecimal() else 0


def _hit_list(record: dict[str, Any]) -> list[Any]:
    name = next((name for name in _HIT_LISTS if record.get(name)), None)
    if name and not isinstance(record[name], list):
        raise InputError(f'`{name}` is not a list. Write it as ["id1", "id2"].')
    return record[name] if name else []


def _ordinal(details: dict[str, Any]) -> int | None:
    position = _object(details, "position")
    ordinal = position.get("ordinal", position.get("index"))
    if (text := _text(ordinal.get("index") if isinstance(ordinal, dict) else ordinal)) in (None, "-1"):
        return None  # -1 is how JavaScript says that an item is not in a list.
    if not (text and text.isdecimal() and len(text) < 10):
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
