"""Documents or queries after analysis, as arrays. Indexing, towers and ranking features all read this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.tables import Table
from rankloom.tables.schema import POOL, VALUED, WORDED, Field, Schema
from rankloom.tables.sparse import stacks
from rankloom.tables.values import Items, item_numbers, items_of, numbers_of, values_of
from rankloom.text import Analyzer, hash_text, hash_texts
from rankloom.text.analyzer import SeenWords
from rankloom.text.hashing import hash_rows, salted
from rankloom.text.names import names_of
from rankloom.text.ngrams import search_terms
from rankloom.text.words import ITEM_BREAK
from rankloom.written_values import value_key, written_values


@dataclass
class Records:
    keys: np.ndarray  # (n,) uint64 hash of a document's id, or of a query's words
    spelling: Ragged  # code points of the title
    tokens: dict[str, Ragged] = field(default_factory=dict)  # of the fields of `Schema.searched`
    values: dict[str, Ragged] = field(default_factory=dict)  # hashes of whole categories and list items
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # (n,); a date is seconds since 1970
    locations: dict[str, np.ndarray] = field(default_factory=dict)  # (n, 2) degrees
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # (n, d) float32, as supplied
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)  # (n, d) float32 unit rows, ours
    # What has no array of its own: `numbers` of lists, codes and pooled fields, with `number_fields`, the
    # hash of each one's field name; and `value_fields`, which is that for each of `values[POOL]`.
    keyed: dict[str, Ragged] = field(default_factory=dict)
    names: dict[str, Ragged] = field(default_factory=dict)  # of documents: see `text.names`
    texts: dict[str, np.ndarray] = field(default_factory=dict)  # of queries: (n,) the strings that were typed
    written: dict[str, Ragged] = field(default_factory=dict)  # of documents: see `written_values`
    # Of queries, and never saved: an array or a `Ragged` for each thing that came with them, such as a list
    # to rank or the searcher's session.
    extras: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray) -> "Records":
        return _combine([self], lambda parts: _take(parts[0], rows))

    def chunks(self, size: int) -> Iterator["Records"]:
        if len(self) <= size:
            yield self
        else:
            yield from map(self.take, np.array_split(np.arange(len(self)), -(-len(self) // size)))

    def with_embeddings(self, embeddings: Mapping[str, np.ndarray]) -> "Records":
        return self._but(embeddings={**self.embeddings, **embeddings})

    def with_extras(self, extras: Mapping[Any, Any]) -> "Records":
        return self._but(extras={**self.extras, **extras})

    def _but(self, **changed: Any) -> "Records":
        """Several times as quick as `replace`, which a search would notice."""
        return Records(**vars(self) | changed)

    def forgetting(self, share: float, random: np.random.Generator) -> "Records":
        """Queries of which a random `share` lack each part of their context."""

        def known() -> np.ndarray:
            return random.random(len(self)) >= share

        return replace(
            self,
            values={name: rows.keep(known().repeat(rows.lengths)) for name, rows in self.values.items()},
            numbers={name: np.where(known(), each, np.nan) for name, each in self.numbers.items()},
            locations={
                name: np.where(known()[:, None], each, np.nan) for name, each in self.locations.items()
            },
            vectors={name: each * known()[:, None] for name, each in self.vectors.items()},
        )

    @staticmethod
    def concatenate(parts: Sequence["Records"]) -> "Records":
        return _combine(parts, _concatenate)

    @staticmethod
    def gather(parts: Sequence[tuple["Records", np.ndarray]]) -> "Records":
        """Some rows of each part. A named column is copied once it is read, since a search reads few."""
        rows = [own for _, own in parts]
        by_name = {name: [vars(each)[name] for each, _ in parts] for name in vars(parts[0][0])}
        gathered: dict[str, Any] = {
            name: _Gathered(nodes, rows) if isinstance(nodes[0], dict) else _gather(nodes, rows)
            for name, nodes in by_name.items()
        }
        return Records(**gathered)

    def to_tree(self) -> dict[str, Any]:
        return {
            "keys": self.keys,
            "spelling": self.spelling,
            "tokens": self.tokens,
            "values": self.values,
            "numbers": self.numbers,
            "locations": self.locations,
            "vectors": self.vectors,
            "embeddings": self.embeddings,
            "keyed": self.keyed,
            "names": self.names,
            "written": self.written,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Records":
        return cls(
            tree["keys"],
            tree["spelling"],
            tree["tokens"],
            tree["values"],
            tree["numbers"],
            tree["locations"],
            tree["vectors"],
            tree["embeddings"],
            tree.get("keyed", {}),
            tree.get("names", {}),
            written=tree.get("written", {}),
        )


class _Gathered(Mapping[str, Any]):
    def __init__(self, groups: list[dict[str, Any]], rows: list[np.ndarray]) -> None:
        self._groups, self._rows = groups, rows
        self._read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = _gather([each[name] for each in self._groups], self._rows)
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._groups[0])

    def __len__(self) -> int:
        return len(self._groups[0])


def _gather(columns: list[Any], rows: list[np.ndarray]) -> Any:
    return _concatenate(list(map(_take, columns, rows)))


def _take(column: Any, rows: np.ndarray) -> Any:
    return column.take(rows) if isinstance(column, Ragged) else column[rows]


def _concatenate(columns: list[Any]) -> Any:
    return Ragged.concatenate(columns) if isinstance(columns[0], Ragged) else np.concatenate(columns)


def _combine(parts: Sequence[Records], merge: Callable[[list[Any]], Any]) -> Records:
    def merged(nodes: list[Any]) -> Any:
        if isinstance(nodes[0], dict | _Gathered):
            return {name: merged([node[name] for node in nodes]) for name in nodes[0]}
        return merge(nodes)

    return Records(**merged([vars(part) for part in parts]))


def value_hashes(values: Sequence[str]) -> np.ndarray:
    """Categories and list items are equal whatever their case, accents or spacing."""
    distinct = list(set(values))
    hashes = dict(zip(distinct, hash_texts(map(value_key, distinct)), strict=True))
    return np.fromiter(map(hashes.__getitem__, values), np.uint64, len(values))


def analyze_documents(
    table: Table, schema: Schema, analyzer: Analyzer, seen: SeenWords | None = None
) -> Records:
    """A field that `table` lacks is empty. `seen` gathers the words, for a vocabulary."""
    tokens = {}
    for name in schema.searched():
        analyzed = analyzer.analyze(texts_of(table, schema, name, ITEM_BREAK), seen)
        tokens[name] = analyzed.tokens
        if name == schema.title:
            spelling = analyzed.spelling
    ids = table.filled_text("id").to_list()
    names = {} if analyzer.is_format_1 else _names(table, schema, ids)
    typed = _typed_columns(table, [each for each in schema.fields if not each.pooled], len(table))
    for name in schema.names("text"):
        if schema.by_name[name].private:
            typed["values"][name] = _words_as_values(table, schema.by_name[name], analyzer)
    keyed = _keyed_numbers(table, schema)
    if schema.pooled:
        keyed["value_fields"], typed["values"][POOL] = _pooled_values(table, schema, analyzer)
    written = {} if analyzer.is_format_1 else written_values(table, schema)
    return Records(hash_texts(ids), spelling, tokens, **typed, keyed=keyed, names=names, written=written)


def analyze_queries(
    texts: Sequence[str], context: Table | None, fields: Sequence[Field], analyzer: Analyzer
) -> Records:
    """`context` has a row for each text. It may lack any of the `fields`."""
    tokens, spelling = analyzer.analyze(texts)
    typed = _typed_columns(context, fields, len(texts)) if fields else {}
    as_typed = {"query": np.fromiter(texts, object, len(texts))}
    return Records(hash_rows(*spelling), spelling, {"query": tokens}, texts=as_typed, **typed)


def query_texts(queries: Records) -> list[str]:
    return queries.texts["query"].tolist()


def _names(table: Table, schema: Schema, ids: list[str]) -> dict[str, Ragged]:
    codes = [texts_of(table, schema, name, "") for name in schema.names("code")]
    return names_of(ids, codes, texts_of(table, schema, schema.title, ""))


def texts_of(table: Table, schema: Schema, name: str, separator: str) -> list[str]:
    """Each document's searchable text in a field of `schema.searched()`, with `separator` between items.

    A private field has none.
    """
    if name == POOL:
        worded = stacks(table, [each for each in schema.pooled if each.kind in WORDED and not each.private])
        found = [(items_of(each.table, each.field), each.rows) for each in worded]
        parts = [Items(items.texts, rows[items.rows]) for items, rows in found]
    else:
        is_read = name in table.columns and not schema.by_name[name].private
        parts = [items_of(table, schema.by_name[name])] if is_read else []
    texts = pl.repeat("", len(table), eager=True)
    if parts:
        items = pl.concat([pl.DataFrame({"text": part.texts, "row": part.rows}) for part in parts])
        if name == POOL or schema.by_name[name].kind in ("list", "path"):
            items = items.group_by("row").agg(pl.col("text").str.join(separator)).sort("row")
        texts = texts.scatter(items["row"], items["text"])
    return texts.to_list()


def pooled_hashes(name: str, hashes: np.ndarray) -> np.ndarray:
    """A pooled field's whole values, or the words of its text, as `values[POOL]` holds them."""
    return salted(hashes, np.uint64(hash_text(name)))


def _typed_columns(table: Table | None, fields: Sequence[Field], count: int) -> dict[str, Any]:
    typed: dict[str, Any] = {"values": {}, "numbers": {}, "locations": {}, "vectors": {}}
    present = set(table.columns if table is not None else ())
    for each in fields:
        name = each.name
        given = table if present.issuperset(each.columns) else None
        if each.kind in VALUED:
            typed["values"][name] = _values(given, each, count)
        if each.kind in ("number", "date", "boolean"):
            numbers = numbers_of(given, each) if given else np.full(count, np.nan)
            typed["numbers"][name] = np.require(numbers, float, ["C", "W"])  # one type, to Numba
        elif each.kind == "location":
            typed["locations"][name] = (
                given.locations(*each.columns) if given else np.full((count, 2), np.nan)
            )
        elif each.kind == "vector":
            shape = count, each.dimension
            typed["vectors"][name] = given.vectors(name, shape[1]) if given else np.zeros(shape, np.float32)
    return typed


def _values(table: Table | None, of: Field, count: int) -> Ragged:
    if table is None:
        return Ragged(np.zeros(0, np.uint64), np.zeros(count + 1, np.int64))
    texts, rows = values_of(items_of(table, of), of)
    return Ragged.from_lengths(value_hashes(texts.to_list()), np.bincount(rows, minlength=count))


def _words_as_values(table: Table, of: Field, analyzer: Analyzer) -> Ragged:
    """Values are for filters alone, so no search finds these words."""
    if of.name not in table.columns:
        return _values(None, of, len(table))
    texts, rows = values_of(items_of(table, of), of)
    words = search_terms(analyzer.analyze(texts.to_list()).tokens)
    return Ragged.from_lengths(words.values, np.bincount(rows[words.owners], minlength=len(table)))


def _keyed_numbers(table: Table, schema: Schema) -> dict[str, Ragged]:
    fields = [each for each in schema.fields if each.numeric or (each.pooled and each.kind not in WORDED)]
    if not fields:
        return {}
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0))]
    for stack in stacks(table, fields):
        if stack.field.numeric:
            items = items_of(stack.table, stack.field)
            numbers, cells = item_numbers(items), items.rows
        else:
            numbers, cells = numbers_of(stack.table, stack.field), np.arange(len(stack.rows))
        numbers, cells = numbers[~np.isnan(numbers)], cells[~np.isnan(numbers)]
        parts.append((stack.rows[cells], hash_texts(stack.names)[stack.sources[cells]], numbers))
    return dict(zip(("number_fields", "numbers"), _by_row(parts, len(table)), strict=True))


def _pooled_values(table: Table, schema: Schema, analyzer: Analyzer) -> list[Ragged]:
    """The field of each pooled value, and the values."""
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.uint64), np.zeros(0, np.uint64))]
    for stack in stacks(table, [each for each in schema.pooled if each.kind in (*VALUED, "text")]):
        texts, cells = values_of(items_of(stack.table, stack.field), stack.field)
        if stack.field.kind == "text":
            words = search_terms(analyzer.analyze(texts.to_list()).tokens)
            hashes, cells = words.values, cells[words.owners]
        else:
            hashes = value_hashes(texts.to_list())
        sources = stack.sources[cells]
        by_field = np.split(hashes, sources.searchsorted(np.arange(1, len(stack.names))))
        hashes = np.concatenate(list(map(pooled_hashes, stack.names, by_field)))
        parts.append((stack.rows[cells], hash_texts(stack.names)[sources], hashes))
    return _by_row(parts, len(table))


def _by_row(parts: Sequence[Sequence[np.ndarray]], count: int) -> list[Ragged]:
    """Each part has the row of each of its entries, and then the entries' columns."""
    rows, *columns = map(np.concatenate, zip(*parts, strict=True))
    order, lengths = rows.argsort(kind="stable"), np.bincount(rows, minlength=count)
    return [Ragged.from_lengths(column[order], lengths) for column in columns]
