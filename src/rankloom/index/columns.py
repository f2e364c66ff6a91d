"""Each field as one array over all docs, for counting, sorting and grouping. Each is made at first use."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import polars as pl

from rankloom._arrays import Ragged
from rankloom.index import column_scans
from rankloom.records import Records
from rankloom.tables.schema import POOL, WORDED, Field
from rankloom.text import hash_text
from rankloom.written_values import PREFIX_LENGTH, is_in_pool, pool_prefix, unpacked, value_keys

_MOST_KEPT = 200  # arrays, since an engine may have thousands of rare fields
Method = TypeVar("Method", bound=Callable[..., Any])


class SortKey(NamedTuple):
    """Of several values, a document counts by the one that puts it first."""

    field: Field
    descending: bool = False
    by_text: bool = False  # Otherwise it is by number, or by distance from `origin`.
    origin: tuple[float, float] | None = None  # latitude and longitude


class ValueCounts(NamedTuple):
    """Pairs of a value and its count. A value is spelt as in the oldest live document that has it."""

    commonest: list[tuple[str, int]]  # Ties are in the order of their `value_key`.
    chosen: dict[str, tuple[str, int]]  # by `value_key`; without those that no live document has


@dataclass(frozen=True)
class Ordinals:
    """A column of `Records.written`, with each value as its place among the distinct ones."""

    rows: Ragged  # int32 indices into `keys`
    keys: pl.Series  # each distinct `value_key`, ascending
    spelt: np.ndarray  # (values,) int32 indices into `spellings`
    spellings: pl.Series

    @classmethod
    def of(cls, written: Ragged) -> "Ordinals":
        texts, owners = unpacked(written)
        spellings = texts.unique()
        spelt = texts.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.int32)
        keys = value_keys(spellings)
        places = keys.rank("dense").to_numpy().astype(np.int32) - 1
        rows = Ragged.from_lengths(places[spelt], np.bincount(owners, minlength=written.rows))
        return cls(rows, keys.unique().sort(), spelt, spellings)

    def after(self, earlier: "Ordinals") -> "Ordinals":
        """The rows of both, numbered as one."""
        first = earlier.keys.to_frame("key").with_row_index()
        second = self.keys.to_frame("key").with_row_index(offset=len(first))
        merged = first.merge_sorted(second, "key")
        runs, places = merged["key"].rle_id().to_numpy(), np.empty(len(merged), np.int32)
        places[merged["index"].to_numpy()] = runs
        rows = Ragged.concatenate([earlier.rows, self.rows.holding(self.rows.values + len(first))])
        return Ordinals(
            rows.holding(places[rows.values]),
            merged["key"].filter(np.diff(runs.astype(np.int64), prepend=-1) > 0),
            np.concatenate([earlier.spelt, self.spelt + len(earlier.spellings)]),
            pl.concat([earlier.spellings, self.spellings]),
        )

    def of_pooled(self, name: str) -> "Ordinals":
        (own,) = self.keys.str.starts_with(pool_prefix(name)).to_numpy().nonzero()
        first = int(own[0]) if len(own) else 0
        is_own = (self.rows.values >= first) & (self.rows.values < first + len(own))
        rows = self.rows.keep(is_own)
        used, spelt = np.unique(self.spelt[is_own], return_inverse=True)
        return Ordinals(
            rows.holding(rows.values - first),
            self.keys.gather(own).str.slice(PREFIX_LENGTH),
            spelt.astype(np.int32),
            self.spellings.gather(used).str.slice(PREFIX_LENGTH),
        )

    @cached_property
    def places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate(self.keys.to_list())}


def _kept(method: Method) -> Method:
    """Remembers the result for a field and any further arguments."""

    @wraps(method)
    def remembered(self: "Columns", field: Field, *others: Hashable) -> Any:
        if (found := self.kept.get(key := (method, field.name, others))) is None:
            if len(self.kept) >= _MOST_KEPT:
                self.kept.clear()
            found = self.kept[key] = method(self, field, *others)
        return found

    return cast(Method, remembered)


class Columns:
    """Docs number the rows of all `parts`. Each part comes with a dict that keeps its own `Ordinals`."""

    def __init__(
        self,
        parts: Sequence[tuple[Records, dict[str, Ordinals]]],
        live: Sequence[tuple[int, np.ndarray]] = (),
    ) -> None:
        self._live = live  # the first doc of each part that has deletions, and its mask of live rows
        self._parts, self.size = parts, sum(len(records) for records, _ in parts)
        self.kept: dict[Hashable, Any] = {}

    @_kept
    def ordinals(self, field: Field) -> Ordinals:
        if field.kind == "boolean":
            flags, words = self.numbers(field, False), pl.Series(["false", "true"])
            rows = Ragged.from_lengths(flags[~np.isnan(flags)].astype(np.int32), ~np.isnan(flags))
            return Ordinals(rows, words, rows.values, words)
        return self._pool.of_pooled(field.name) if is_in_pool(field) else self._joined(field.name)

    @_kept
    def spellings(self, field: Field) -> np.ndarray:
        """(keys,) objects: each value as the oldest live doc spells it, or None if no such doc has it."""
        ordinals, live = self.ordinals(field), np.ones(self.size, bool)
        for first, mask in self._live:
            live[first : first + len(mask)] = mask
        firsts = column_scans.first_uses(*ordinals.rows, live, len(ordinals.keys))
        spellings = np.full(len(firsts), None, object)
        spellings[firsts >= 0] = ordinals.spellings.gather(ordinals.spelt[firsts[firsts >= 0]]).to_numpy()
        return spellings

    @_kept
    def numbers(self, field: Field, highest: bool) -> np.ndarray:
        """(size,) each doc's lowest or highest number, or NaN."""
        if not (field.numeric or field.pooled):
            if highest:
                return self.numbers(field, False)
            return _concatenated([records.numbers[field.name] for records, _ in self._parts])
        name, keyed = np.uint64(hash_text(field.name)), [records.keyed for records, _ in self._parts]
        rows = Ragged.concatenate(
            [each["numbers"].keep(each["number_fields"].values == name) for each in keyed]
        )
        return column_scans.extremes(*rows, highest)

    @_kept
    def text_ranks(self, field: Field) -> np.ndarray:
        """(size,) the ordinal of each doc's one value, or NaN."""
        rows = self.ordinals(field).rows
        return column_scans.extremes(rows.values.astype(float), rows.offsets, False)

    @_kept
    def locations(self, field: Field) -> np.ndarray:
        return _concatenated([records.locations[field.name] for records, _ in self._parts])

    @_kept
    def groups(self, field: Field) -> np.ndarray:
        """(size,) int32: the first doc with the same value. A doc without one is its own."""
        values = self.text_ranks(field) if field.kind in WORDED else self.numbers(field, False) + 0.0
        firsts, places = Ragged.from_lengths(values.view(np.uint64), [self.size]).distinct()
        docs, leaders = np.arange(self.size, dtype=np.int32), np.full(len(firsts.values), self.size, np.int32)
        np.minimum.at(leaders, places, docs)
        return np.where(np.isnan(values), docs, leaders[places])

    @_kept
    def group_order(self, field: Field) -> np.ndarray:
        """(size,) all docs, with those of a group together."""
        return self.groups(field).argsort(kind="stable")

    def filled(self, field: Field) -> np.ndarray:
        """(size,) bool: which docs have a written value."""
        if is_in_pool(field):
            return self.ordinals(field).rows.lengths > 0
        return np.concatenate([records.written[field.name].lengths > 0 for records, _ in self._parts])

    def sort_values(self, key: SortKey, docs: np.ndarray) -> np.ndarray:
        """(size,) numbers in the key's ascending order, NaN where missing. Only those of `docs` are sure."""
        if key.origin is not None:
            return column_scans.haversines(self.locations(key.field), docs, *key.origin)
        return self.text_ranks(key.field) if key.by_text else self.numbers(key.field, key.descending)

    @cached_property
    def _pool(self) -> Ordinals:
        return self._joined(POOL)

    def _joined(self, name: str) -> Ordinals:
        for records, kept in self._parts:
            if name not in kept:
                kept[name] = Ordinals.of(records.written[name])
        # From the newest, which are the smallest, so that the large one is copied once.
        return reduce(Ordinals.after, [kept[name] for _, kept in reversed(self._parts)])


def _concatenated(arrays: list[np.ndarray]) -> np.ndarray:
    """Writable, since Numba takes a read-only array for another type."""
    return np.require(arrays[0], requirements=["C", "W"]) if len(arrays) == 1 else np.concatenate(arrays)
