"""Records as a tower sees them: feature groups, each a bag of table rows or a dense vector."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from rankloom._arrays import Ragged, unit_rows
from rankloom._jit import small_kernel
from rankloom.records import Records
from rankloom.settings.towers import TowerRecipe
from rankloom.tables.schema import Schema
from rankloom.text import hash_text
from rankloom.text.hashing import salted
from rankloom.text.ngrams import search_terms, title_grams, word_grams

Side = Literal["query", "document"]
GroupKind = Literal["title", "prose", "words", "values", "number", "location", "vector", "embedding"]

_CELL_DEGREES = np.array([30, 10, 3, 1, 0.3, 0.1])
_CHARACTER_GRAMS = 2, 4
_NUMBER_BINS = 16
_CHUNK_RECORDS = 20_000


class Group(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: GroupKind
    edges: tuple[float, ...] = ()  # of a number's quantile bins
    width: int = 0  # of a dense input

    @property
    def is_text(self) -> bool:
        return self.kind in ("title", "prose", "words")


class Layout(BaseModel):
    """The inputs of both towers. On each side the title comes first, and dense groups come last."""

    model_config = ConfigDict(frozen=True)

    query: tuple[Group, ...]
    document: tuple[Group, ...]
    grams: Literal["both", "characters", "words"]
    shared: bool
    buckets: int  # rows of the table, or of each half where the sides don't share

    @property
    def table_rows(self) -> int:
        return self.buckets * (1 if self.shared else 2)

    def groups(self, side: Side) -> tuple[Group, ...]:
        return self.query if side == "query" else self.document


class Inputs(NamedTuple):
    bags: Ragged  # int32 table rows; sparse group g of record i is row i * groups + g
    dense: list[np.ndarray]  # (records, width) for each dense group; a missing vector is zeros
    groups: int  # sparse ones

    @property
    def records(self) -> int:
        return self.bags.rows // self.groups


def plan_layout(documents: Records, queries: Records, schema: Schema, recipe: TowerRecipe) -> Layout:
    private = {field.name for field in schema.fields if field.private}
    layout = Layout(
        query=_plan_side(queries, "query", recipe),
        document=tuple(
            each for each in _plan_side(documents, schema.title, recipe) if each.name not in private
        ),
        grams=recipe.grams,
        shared=recipe.shared,
        buckets=1 << 22,
    )
    # Size the table to the number of distinct features, so that a small catalogue makes a small model.
    sides: list[tuple[Records, Side]] = [(documents, "document"), (queries, "query")]
    used = np.zeros(layout.buckets, bool)
    for records, side in sides:
        sample = records.take(np.arange(0, len(records), len(records) // _CHUNK_RECORDS + 1))
        used[make_inputs(sample, layout, side).bags.values % layout.buckets] = True
    return layout.model_copy(
        update={"buckets": 1 << int(np.clip(np.ceil(np.log2(1.5 * used.sum() + 1)), 10, 19))}
    )


def _plan_side(records: Records, title: str, recipe: TowerRecipe) -> tuple[Group, ...]:
    groups = [
        Group(name=name, kind="words" if name in records.values else "prose")
        for name in records.tokens
        if name != title
    ]
    if recipe.inputs == "unified":
        # A document's categories are read as words, which a query can share. A searcher's have no words.
        # A boolean is read as its number, however it was spelt.
        read = records.tokens.keys() | records.numbers.keys()
        groups += [Group(name=name, kind="values") for name in records.values if name not in read]
        for name, numbers in records.numbers.items():
            if len(present := numbers[~np.isnan(numbers)]):
                edges = np.unique(np.quantile(present, np.arange(1, _NUMBER_BINS) / _NUMBER_BINS))
                groups.append(Group(name=name, kind="number", edges=tuple(edges)))
        groups += [Group(name=name, kind="location") for name in records.locations]
        groups += [Group(name=name, kind="vector", width=v.shape[1]) for name, v in records.vectors.items()]
    groups += [Group(name=name, kind="embedding", width=v.shape[1]) for name, v in records.embeddings.items()]
    return Group(name=title, kind="title"), *(group for group in groups if group.name not in recipe.without)


def make_inputs(records: Records, layout: Layout, side: Side) -> Inputs:
    groups = layout.groups(side)
    sparse = [group for group in groups if not group.width]
    first_row = 0 if layout.shared or side == "document" else layout.buckets
    bags = _bags(records, sparse, layout, first_row)
    dense = [
        unit_rows(records.vectors[group.name]) if group.kind == "vector" else records.embeddings[group.name]
        for group in groups[len(sparse) :]
    ]
    return Inputs(bags, dense, len(sparse))


def _bags(records: Records, groups: Sequence[Group], layout: Layout, first_row: int) -> Ragged:
    if (count := len(records.keys)) > _CHUNK_RECORDS:  # Hashes take twice the room of table rows.
        chunks = records.chunks(_CHUNK_RECORDS)
        return Ragged.concatenate([_bags(chunk, groups, layout, first_row) for chunk in chunks])
    hashes, offsets = Ragged.concatenate([_hashes(records, group, layout) for group in groups])
    bags = Ragged(_table_rows(hashes, layout.buckets, first_row), offsets)
    if len(groups) == 1 or count == 1:  # Group after group is then also record after record.
        return bags
    return bags.take(np.arange(bags.rows).reshape(len(groups), -1).T.ravel())


@small_kernel
def _table_rows(hashes: np.ndarray, buckets: int, first_row: int) -> np.ndarray:
    """hashes (n,) uint64 -> (n,) int32."""
    rows = np.empty(len(hashes), np.int32)
    for at in range(len(hashes)):
        rows[at] = first_row + np.int64(hashes[at] >> np.uint64(8) & np.uint64(buckets - 1))
    return rows


def _hashes(records: Records, group: Group, layout: Layout) -> Ragged:
    if group.kind == "title":
        sizes = _CHARACTER_GRAMS if layout.grams != "words" else (1, 0)
        return title_grams(records.tokens[group.name], records.spelling, layout.grams != "characters", *sizes)
    if group.kind == "prose":  # Its pairs of words are too rare to learn, and would double the work.
        return search_terms(records.tokens[group.name])
    if group.kind == "words":
        return word_grams(records.tokens[group.name])
    if group.kind == "values":
        values = records.values[group.name]
        return values.holding(salted(values.values, np.uint64(hash_text(group.name))))
    if group.kind == "number":
        numbers = records.numbers[group.name]
        bins = np.searchsorted(group.edges, numbers)[:, None]
        # Coarser, overlapping bins make close numbers alike.
        cells = np.hstack([bins, 100 + (bins + 1) // 2, 200 + bins // 4])
        return _cells(cells, ~np.isnan(numbers), group.name)
    points = records.locations[group.name]
    present = ~np.isnan(points[:, 0])
    scaled = (np.nan_to_num(points) + np.array([90, 180]))[:, None, :] / _CELL_DEGREES[:, None]
    # A second, shifted grid keeps neighbours across a cell's edge alike.
    grid = np.hstack([scaled, scaled + 0.5]).astype(np.int64)
    grid[..., 1] %= np.tile(np.round(360 / _CELL_DEGREES).astype(np.int64), 2)
    # Both sides use one name, so that a searcher and a place in one cell start out close.
    return _cells((np.arange(grid.shape[1]) << 40) + (grid[..., 0] << 20) + grid[..., 1], present, "location")


def _cells(cells: np.ndarray, present: np.ndarray, name: str) -> Ragged:
    hashes = salted(cells[present].ravel().astype(np.uint64), np.uint64(hash_text(name)))
    return Ragged.from_lengths(hashes, present * cells.shape[1])
