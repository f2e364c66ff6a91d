"""A journal as the label tables that `fit` reads."""

import gzip
import json
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import replacing
from rankloom.labels.caller_lists import CALLER_HITS, CALLER_LIST, CallerList
from rankloom.labels.visits import RECENT_IDS
from rankloom.stores.journal import EVENT_COLUMNS, SEARCHES, Journal, flat_context
from rankloom.tables.spreadsheets import as_csv

LOG_COLUMNS = (
    *("search_id", "query", "doc_id", "position", "clicked", "session_id", "user_id", "timestamp"),
    *("source", "experiment", "variant", "where"),
    *("carted", "purchased", RECENT_IDS, CALLER_LIST, CALLER_HITS),
)
MOST_CONTEXT_COLUMNS = 100
_DAY_SECONDS = 86_400
MOST_WHERE_CHARACTERS = 10_000  # A longer filter is cut, since every hit's row repeats it.
_ROWS_AT_ONCE = 500_000
# A reader would take these context keys for the log's own columns.
_RESERVED = {"", *LOG_COLUMNS, "grade", "docid", "queryid", "searchid", "sessionid"}


def days_ago(days: float | None) -> float | None:
    if days is not None and not 0 <= days <= 100_000:
        raise InputError(f"The number of days is {days}. Give one from 0 to 100,000.")
    return None if days is None else time.time() - days * _DAY_SECONDS


def prune(journal: Journal, older_than_days: float | None, user_id: str | None) -> int:
    if older_than_days is None and user_id is None:
        raise InputError("Say which searches to erase: give an age in days, a user, or both.")
    return journal.prune(before=days_ago(older_than_days), user_id=user_id and user_id.strip())


def click_log(journal: Journal, since: float | None = None) -> Iterator[pl.DataFrame]:
    """A row for each hit shown, in frames that all have the same columns. There is at least one frame.

    A search that found nothing is a row with no document: the searcher's next click teaches what it meant.
    """
    names = _context_names(frame["context"] for frame in journal.searches(since=since))
    yield _with_context_columns(_shown_rows(pl.DataFrame(schema=SEARCHES)), names)
    for frame in journal.searches(since=since):
        parts = frame.with_columns(part=pl.col("doc_ids").list.len().cum_sum() // _ROWS_AT_ONCE)
        for part in parts.partition_by("part"):
            yield _with_context_columns(_shown_rows(part), names)


def _with_context_columns(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """`frame` with its column `context`, which is JSON, spread over text columns of these names."""
    distinct = frame["context"].drop_nulls().unique()
    contexts = [_cells(text) for text in distinct] if names else []
    columns = [
        frame["context"]
        .replace_strict(distinct, [each.get(name) for each in contexts], default=None, return_dtype=pl.String)
        .alias(name)
        for name in names
    ]
    return frame.drop("context").hstack(columns)


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """As Parquet or CSV, by its name. The file appears whole or not at all. Returns its number of rows."""
    sizes: list[int] = []

    def counted() -> Iterator[pl.DataFrame]:
        for frame in frames:
            sizes.append(len(frame))
            yield frame

    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
                parts: list[Path] = []
                for frame in counted():
                    parts.append(Path(folder, f"{len(parts)}.part"))
                    frame.write_parquet(parts[-1])
                pl.scan_parquet(parts, glob=False).sink_parquet(draft)
        else:
            with draft.open("wb") as file:
                is_zipped = path.suffix.lower() == ".gz"
                with gzip.GzipFile(path.name, "wb", 6, file) if is_zipped else file as target:
                    target.writelines(as_csv(counted()))
    return sum(sizes)


def _shown_rows(searches: pl.DataFrame) -> pl.DataFrame:
    count = pl.col("doc_ids").list.len()
    names = [
        None if hits is None else CallerList.from_text(hits).name(query)
        for query, hits in searches.select("query", "caller_hits").iter_rows()
    ]
    rows = (
        searches.drop(EVENT_COLUMNS.values())
        .with_columns(pl.Series(CALLER_LIST, names, pl.String), rank=pl.int_ranges(count))
        .explode("doc_ids", "sources", "rank", empty_as_null=True)
    )
    for column in EVENT_COLUMNS.values():
        events = searches.select("search_id", pl.lit(1, pl.Int8).alias(column), doc_ids=column)
        events = events.explode("doc_ids", empty_as_null=True).unique()
        rows = rows.join(events, ["search_id", "doc_ids"], "left", maintain_order="left")
    return rows.select(
        "search_id",
        "query",
        doc_id="doc_ids",
        position=pl.col("offset") + pl.col("rank") + 1,
        clicked=pl.col("clicks").fill_null(0),
        session_id="session_id",
        user_id="user_id",
        timestamp=(pl.col("time") * 1000).cast(pl.Int64).cast(pl.Datetime("ms")),
        source="sources",
        experiment="experiment_id",
        variant=pl.col("teams").str.slice(pl.col("rank"), 1).replace("=", "both"),
        where=pl.col("where").str.strip_chars().str.head(MOST_WHERE_CHARACTERS),
        carted=pl.col("carts").fill_null(0),
        purchased=pl.col("purchases").fill_null(0),
        recent_ids="recent",
        caller_list=CALLER_LIST,
        caller_hits=pl.when(pl.col("rank") == 0).then("caller_hits"),
        context="context",
    )


def _context_names(columns: Iterable[pl.Series]) -> list[str]:
    """The commonest, since any client can make up a new one with each search."""
    counts: Counter[str] = Counter()
    for column in columns:
        for text, count in column.drop_nulls().value_counts().iter_rows():
            counts.update(dict.fromkeys(_cells(text), count))
    if len(counts) > MOST_CONTEXT_COLUMNS:
        notice(f"of {len(counts):,} context keys in the log, the {MOST_CONTEXT_COLUMNS} commonest are used.")
    return sorted(sorted(counts, key=lambda name: (-counts[name], name))[:MOST_CONTEXT_COLUMNS])


def _cells(context: str) -> dict[str, str]:
    try:
        return {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in flat_context(json.loads(context)).items()
            if name not in _RESERVED
        }
    except RecursionError:  # How deep JSON may nest depends on the stack, and the server's was another.
        return {}
