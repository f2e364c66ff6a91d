"""How a document is indexed. Fields are numbered and terms are hashed, so no user's text is ever syntax.

| Field | Holds |
|---|---|
| `doc`, `id`, `order` | Half the hash of the id, the id, and the place among all writes |
| `record` | The analysed document with its vectors and stored fields, which is all that features read |
| `text` | Each term's BM25 factor, as rank features, so that Lucene skips what cannot reach the top |
| `words` | Each field's words and whole values, for filters |
| `number0`, `lat0`, `lon0`… | Numbers, dates and locations |
| `keyed` | The numbers of lists and of rare fields, as terms that sort by field and then by number |
| `written0`… | Each field's values as `value_key` gives them, to count, sort and group by |
| `cluster0`, `code0`… | Each searchable vector's nearest centroid, and the vector in 8 bits an axis |
| `deleted` | True in a tombstone, which takes a deleted document's place |
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankloom._arrays import Ragged, unit_rows
from rankloom._storage import load_tree, save_tree
from rankloom.index.bm25 import saturate
from rankloom.index.indexer import Indexer
from rankloom.index.partition import Partition
from rankloom.index.segment import Segment, field_bags, text_bags
from rankloom.index.vocabulary import Vocabulary
from rankloom.records import Records
from rankloom.stores.opensearch.connection import Json
from rankloom.tables import Table
from rankloom.tables.documents import document_ids, stored_fields
from rankloom.tables.schema import POOL, Field
from rankloom.written_values import PREFIX_LENGTH, is_in_pool, pool_prefix, unpacked, value_keys

SCALE_STEPS = 127 * 128  # A code's first two bytes hold its scale: the largest value, in these steps.
# Vectors come first, so that a script finds them at a fixed offset in the record.
_GROUPS = "embeddings", "vectors", "tokens", "values", "numbers", "locations", "keyed", "names", "written"


class Documents(NamedTuple):
    records: Records
    ids: Ragged  # UTF-8 bytes
    fields: Ragged  # UTF-8 JSON
    selected: np.ndarray  # (n,) bool: whether `nn` may return it
    vocabulary: Vocabulary | None = None  # of a write, for its statistics; no record holds it

    @classmethod
    def of(cls, table: Table, models: Indexer) -> "Documents":
        segment = models.segment_of(table, document_ids(table))
        return cls.of_segment(segment, list(stored_fields(table, models.schema)), models)

    @classmethod
    def of_segment(cls, segment: Segment, fields: list[str], models: Indexer) -> "Documents":
        selected = models.selected_rows(segment)
        selected = np.ones(len(segment), bool) if selected is None else selected
        return cls(segment.records, segment.ids, utf8(fields), selected, segment.vocabulary)


class DocValues(NamedTuple):
    name: str  # of a field in the index
    prefix: str = ""  # of our field's terms, where several fields share it


@dataclass(frozen=True)
class IndexMapping:
    columns: Records  # with no rows
    title: str
    average_length: float  # at the publish
    ivf: dict[str, Partition]  # the centroids of each embedding and vector field that `nn` can name

    def number(self, name: str) -> str:
        return f"number{list(self.columns.numbers).index(name)}"

    def numbers(self, field: Field) -> DocValues:
        if field.numeric or field.pooled:
            return DocValues("keyed", pool_prefix(field.name))
        return DocValues(self.number(field.name))

    def texts(self, field: Field) -> DocValues:
        if is_in_pool(field):
            return DocValues(self._written(POOL), pool_prefix(field.name))
        return DocValues(self._written(field.name))

    def location(self, name: str) -> tuple[str, str]:
        place = list(self.columns.locations).index(name)
        return f"lat{place}", f"lon{place}"

    def vector(self, name: str) -> tuple[str, str]:
        place = list(self.ivf).index(name)
        return f"cluster{place}", f"code{place}"

    def vector_offset(self, name: str) -> int:
        """Where its float32 values begin in a `record`."""
        before = self._names[: self._names.index((self._group_of(name), name))]
        widths = [getattr(self.columns, group)[each].shape[1] for group, each in before]
        return 4 * (len(self._templates) + sum(widths))

    def searchable(self, records: Records, name: str) -> np.ndarray:
        is_ours = self._group_of(name) == "embeddings"
        return records.embeddings[name] if is_ours else unit_rows(records.vectors[name])

    def properties(self) -> Json:
        binary = {"type": "binary", "doc_values": True}
        properties: Json = {
            "doc": {"type": "long", "index": False},
            "id": binary,
            "order": {"type": "long"},
            "record": binary,
            "text": {"type": "rank_features"},
            "words": {"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": False},
            "deleted": {"type": "boolean"},
        }
        properties |= {self.number(name): {"type": "double"} for name in self.columns.numbers}
        if "numbers" in self.columns.keyed:
            properties["keyed"] = {"type": "keyword"}
        properties |= {self._written(name): {"type": "keyword"} for name in self.columns.written}
        for name in self.columns.locations:
            properties |= dict.fromkeys(self.location(name), {"type": "double"})  # noqa: RUF024
        for cluster, code in map(self.vector, self.ivf):
            properties |= {cluster: {"type": "keyword", "doc_values": False}, code: binary}
        return properties

    def pack(self, documents: Documents) -> Ragged:
        """Each document's `record`: the length of every column in bytes, and then the columns."""
        columns = [_as_bytes(column) for column in self._columns(documents)]
        header = np.column_stack([column.lengths for column in columns]).astype(np.uint32)
        return Ragged.side_by_side([_as_bytes(header), *columns])

    def unpack(self, packed: Ragged) -> Documents:
        width = len(self._templates)
        header = packed.values[packed.offsets[:-1, None] + np.arange(4 * width)].view(np.uint32)
        sizes = np.column_stack([np.full(packed.rows, 4 * width), header]).ravel()
        pieces = Ragged.from_lengths(packed.values, sizes)
        if not np.array_equal(pieces.offsets[:: width + 1], packed.offsets):
            raise ValueError("a record does not fit the mapping")
        firsts = np.arange(packed.rows) * (width + 1)
        *named, keys, spelling, ids, fields, selected = (
            _from_bytes(template, pieces.take(firsts + place))
            for place, template in enumerate(self._templates, 1)
        )
        groups: dict[str, Any] = {group: {} for group in _GROUPS}
        for (group, name), column in zip(self._names, named, strict=True):
            groups[group][name] = column
        return Documents(Records(keys, spelling, **groups), ids, fields, selected)

    def bulk_items(self, documents: Documents, first_order: int) -> list[str]:
        records = documents.records
        bags = text_bags(records, self.title)
        terms, places = bags.distinct()
        frequencies = np.minimum(np.bincount(places, minlength=len(terms.values)), 255)
        factors = saturate.py_func(frequencies, bags.lengths[terms.owners], max(self.average_length, 1e-9))
        entries = (
            '"' + encoded_hashes(terms.values) + '":' + pl.Series(factors, dtype=pl.Float32).cast(pl.String)
        )
        words, _ = Ragged.side_by_side(field_bags(records)).distinct()
        cells = {
            "record": _quoted(self.pack(documents)),
            "text": "{" + _joined(entries, terms, ",") + "}",
            "words": '"' + _joined(encoded_hashes(words.values), words, " ") + '"',
        }
        # Lucene orders -0.0 below 0.0, and adding 0.0 turns the first into the second.
        cells |= {self.number(name): pl.Series(each + 0.0) for name, each in records.numbers.items()}
        if (numbers := records.keyed.get("numbers")) is not None:
            keyed = '"' + keyed_terms(records.keyed["number_fields"].values, numbers.values) + '"'
            cells["keyed"] = "[" + _joined(keyed, numbers, ",") + "]"
        cells |= {self._written(name): _key_lists(name, each) for name, each in records.written.items()}
        for name, points in records.locations.items():
            cells |= dict(zip(self.location(name), map(pl.Series, (points + 0.0).T), strict=True))
        for name, ivf in self.ivf.items():
            vectors, (cluster, code) = self.searchable(records, name), self.vector(name)
            left_out = pl.Series(~(documents.selected & vectors.any(axis=1)))
            cells[cluster] = pl.Series(ivf.assign(vectors)).set(left_out, None)
            cells[code] = _quoted(_as_bytes(_codes(vectors))).set(left_out, None)
        return _items(records.keys, documents.ids, first_order, cells)

    def save(self, folder: Path) -> None:
        tree = {"title": self.title, "average_length": self.average_length, "columns": self.columns.to_tree()}
        save_tree(
            folder,
            tree
            | {
                "partitions": {
                    name: {"centroids": each.centroids, "nprobe": each.nprobe}
                    for name, each in self.ivf.items()
                }
            },
        )

    @classmethod
    def load(cls, folder: Path) -> "IndexMapping":
        tree = load_tree(folder)
        ivf = {
            name: Partition(each["centroids"], each["nprobe"]) for name, each in tree["partitions"].items()
        }
        return cls(Records.from_tree(tree["columns"]), tree["title"], tree["average_length"], ivf)

    def _written(self, name: str) -> str:
        return f"written{list(self.columns.written).index(name)}"

    def _group_of(self, name: str) -> str:
        return "embeddings" if name in self.columns.embeddings else "vectors"

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        return [(group, name) for group in _GROUPS for name in getattr(self.columns, group)]

    @cached_property
    def _templates(self) -> list[Any]:
        return self._columns(Documents(self.columns, utf8([]), utf8([]), np.zeros(0, bool)))

    def _columns(self, documents: Documents) -> list[Any]:
        others = documents.ids, documents.fields, documents.selected
        named = [getattr(documents.records, group)[name] for group, name in self._names]
        return [*named, documents.records.keys, documents.records.spelling, *others]


def docs_of(keys: np.ndarray) -> np.ndarray:
    """A key is even, so half of it names the document, and fits in an int64."""
    return (keys >> np.uint64(1)).astype(np.int64)


def deletion_items(keys: np.ndarray, ids: Ragged, first_order: int) -> list[str]:
    """A tombstone stays, so that a late copy of an older write cannot bring the document back."""
    return _items(keys, ids, first_order, {"deleted": pl.Series(np.ones(len(keys), bool))})


def encoded_hashes(hashes: np.ndarray) -> pl.Series:
    """Each hash as 12 characters."""
    padded = np.zeros((len(hashes), 9), np.uint8)
    padded[:, :8] = hashes.astype("<u8").view(np.uint8).reshape(-1, 8)
    return pl.Series(np.frombuffer(b64encode(padded.tobytes()), "S12"), dtype=pl.Binary).cast(pl.String)


def keyed_terms(fields: np.ndarray, numbers: np.ndarray) -> pl.Series:
    """fields (n,) uint64 and numbers (n,) float64 -> 32 hex digits each, in the order of the numbers."""
    bits = (numbers + 0.0).view(np.uint64)
    ordered = np.where(numbers < 0, ~bits, bits | np.uint64(1 << 63))
    digits = np.column_stack([fields, ordered]).astype(">u8").tobytes().hex().encode()
    return pl.Series(np.frombuffer(digits, "S32"), dtype=pl.Binary).cast(pl.String)


def as_rows(contents: Sequence[bytes]) -> Ragged:
    return Ragged.from_lengths(np.frombuffer(bytearray().join(contents), np.uint8), list(map(len, contents)))


def utf8(texts: Sequence[str]) -> Ragged:
    return as_rows([each.encode() for each in texts])


def texts_in(rows: Ragged) -> list[str]:
    return [each.decode() for each in _contents(rows)]


def _contents(rows: Ragged) -> list[bytes]:
    content = rows.values.tobytes()
    return [content[start:end] for start, end in pairwise(rows.offsets.tolist())]


def _as_bytes(column: Ragged | np.ndarray) -> Ragged:
    if isinstance(column, Ragged):
        return Ragged(column.values.view(np.uint8), column.offsets * column.values.itemsize)
    width = column.itemsize * int(np.prod(column.shape[1:]))
    return Ragged(np.array(column, order="C").reshape(-1).view(np.uint8), np.arange(len(column) + 1) * width)


def _from_bytes(template: Ragged | np.ndarray, rows: Ragged) -> Any:
    if isinstance(template, Ragged):
        return Ragged(rows.values.view(template.values.dtype), rows.offsets // template.values.itemsize)
    return rows.values.view(template.dtype).reshape(rows.rows, *template.shape[1:])


def _codes(vectors: np.ndarray) -> np.ndarray:
    """(n, d) unit rows -> (n, 2 + d) int8."""
    levels = np.clip(np.ceil(np.abs(vectors).max(axis=1) * SCALE_STEPS), 1, SCALE_STEPS)
    axes = np.rint(vectors * (127 * SCALE_STEPS / levels[:, None])).clip(-127, 127)
    return np.column_stack([levels // 128, levels % 128, axes]).astype(np.int8)


def _key_lists(name: str, written: Ragged) -> pl.Series:
    """Each row's `value_keys` as a JSON array, in ASCII."""
    texts, owners = unpacked(written)
    start = PREFIX_LENGTH if name == POOL else 0
    keys = texts.str.slice(0, start) + value_keys(texts.str.slice(start))
    quoted = pl.Series(list(map(json.dumps, keys.to_list())), dtype=pl.String)
    return (
        "["
        + _joined(quoted, Ragged.from_lengths(owners, np.bincount(owners, minlength=written.rows)), ",")
        + "]"
    )


def _quoted(rows: Ragged) -> pl.Series:
    return '"' + pl.Series(_contents(rows), dtype=pl.Binary).bin.encode("base64") + '"'


def _joined(texts: pl.Series, rows: Ragged, separator: str) -> pl.Series:
    """`texts` has one for each of the values of `rows`."""
    frame = pl.DataFrame({"row": rows.owners, "text": texts})
    joined = frame.group_by("row", maintain_order=True).agg(pl.col("text").str.join(separator))
    return pl.repeat("", rows.rows, eager=True).scatter(joined["row"], joined["text"])


def _items(keys: np.ndarray, ids: Ragged, first_order: int, cells: dict[str, pl.Series]) -> list[str]:
    """The order is also the version, so of two writes the later wins, whichever arrives first."""
    own = {"doc": docs_of(keys), "order": first_order + np.arange(len(keys)), "id": _quoted(ids)}
    frame = pl.DataFrame(own | cells).fill_nan(None).cast(pl.String)
    action = ['{"index":{"version_type":"external","_id":"', "doc", '","version":', "order", "}}\n{"]
    pairs = pl.concat_str(
        [f'"{name}":' + pl.col(name) for name in frame.columns], separator=",", ignore_nulls=True
    )
    parts = [pl.col(each) if each in own else pl.lit(each) for each in action]
    return frame.select(pl.concat_str(*parts, pairs, pl.lit("}\n"))).to_series().to_list()
