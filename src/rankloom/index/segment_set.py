"""Segments side by side, with one numbering of their rows, and views of some of those rows."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from rankloom._arrays import Ragged
from rankloom._recent import Recent
from rankloom.index.columns import Columns
from rankloom.index.segment import Segment
from rankloom.index.subset import Subset
from rankloom.index.vectors import Found
from rankloom.tables.schema import Field

_SORTING_COST = 16  # of one doc, against passing over one


class Part(NamedTuple):
    segment: Segment
    first: int  # the doc of its first row
    allowed: Subset | None  # live rows that pass the filter; None for all


class SegmentSet:
    """Docs number the rows of all segments, oldest first, so ties break alike however they are merged."""

    def __init__(self, *segments: Segment) -> None:
        self.segments = segments
        *firsts, self.size = accumulate(map(len, segments), initial=0)
        self.parts = [Part(each, first, each.live) for each, first in zip(segments, firsts, strict=True)]
        self._firsts = np.array(firsts)
        self.columns = Columns(
            [(each.records, each.ordinals) for each in segments],
            [(first, live.mask) for _, first, live in self.parts if live is not None],
        )
        self.standing = Recent[object, np.ndarray]()  # the mask of each `Standing` expression
        # A view's docs by the name of their grouping, with the `parts` that they were listed from.
        self._listed: tuple[list[Part], dict[str | None, np.ndarray]] = self.parts, {}

    def __len__(self) -> int:
        return sum(len(segment) if allowed is None else allowed.count for segment, _, allowed in self.parts)

    def restricted(self, mask: np.ndarray) -> Self:
        """A view of the docs that `mask` marks, all of which are live."""
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        view.parts = [
            Part(each, first, Subset(mask[first : first + len(each)])) for each, first, _ in self.parts
        ]
        return view

    def mask(self) -> np.ndarray:
        """(size,) bool: the docs in this view."""
        return np.concatenate(
            [np.ones(len(each), bool) if allowed is None else allowed.mask for each, _, allowed in self.parts]
        )

    def contains(self, docs: np.ndarray) -> np.ndarray:
        if len(self.parts) == 1 and (allowed := self.parts[0].allowed) is not None:
            return allowed.mask[docs]
        inside = np.ones(len(docs), bool)
        for _, first, allowed in self.parts:
            if allowed is not None:
                (own,) = np.nonzero((docs >= first) & (docs < first + len(allowed.mask)))
                inside[own] = allowed.mask[docs[own] - first]
        return inside

    def matches(self, group: Field | None = None) -> np.ndarray:
        """The docs in this view: oldest first, or with those of each group together."""
        if self._listed[0] is not self.parts:
            self._listed = self.parts, {}
        listed, name = self._listed[1], group.name if group else None
        if name not in listed:
            listed[name] = self._grouped(group) if group else self._ascending()
        return listed[name]

    def _ascending(self) -> np.ndarray:
        rows = [np.arange(len(each)) if allowed is None else allowed.rows for each, _, allowed in self.parts]
        return rows[0] if len(rows) == 1 else np.concatenate(list(map(np.add, rows, self._firsts)))

    def _grouped(self, group: Field) -> np.ndarray:
        if len(self) * _SORTING_COST < self.size:
            docs = self.matches()
            return docs[self.columns.groups(group)[docs].argsort()]
        order = self.columns.group_order(group)
        return order if len(self) == self.size else order[self.mask()[order]]

    def nearest(
        self, embedding: str, vectors: np.ndarray, k: int, nprobe: int | None = None, exactly: bool = False
    ) -> Found:
        found = []
        for segment, _, allowed in self.parts:
            index = segment.indexes[embedding]
            found.append(
                index.scan(vectors, k, allowed) if exactly else index.nearest(vectors, k, allowed, nprobe)
            )
        return self._best(found, k)

    def by_segment(self, docs: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that holds some of `docs`, their places in `docs`, and their rows in it."""
        owners = self._firsts.searchsorted(docs, "right") - 1
        for number, (segment, first, _) in enumerate(self.parts):
            if len(places := (owners == number).nonzero()[0]):
                yield segment, places, docs[places] - first

    def _best(self, found: list[Found], k: int) -> Found:
        """The best `k` docs among each segment's best rows."""
        if len(found) == 1:
            return found[0]
        shifted = zip(found, self._firsts, strict=True)
        docs = Ragged.side_by_side([rows.holding(rows.values + first) for (rows, _), first in shifted])
        scores = Ragged.side_by_side([rows.holding(scores) for rows, scores in found]).values
        best = docs.best(scores, k)
        return best.holding(docs.values[best.values]), scores[best.values]
