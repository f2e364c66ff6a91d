"""Which documents of some segments match an expression, and in what order to find out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from rankloom._jit import kernel
from rankloom.index.segment import Segment, field_terms, field_values
from rankloom.index.segment_set import SegmentSet
from rankloom.index.vectors import RADIUS_TOLERANCE
from rankloom.query.expressions import (
    And,
    Expression,
    Has,
    Near,
    Nearest,
    Not,
    Or,
    Range,
    Standing,
    Term,
    nn_clauses,
)
from rankloom.text import hash_text

EARTH_RADIUS_KM = 6371.0


def in_running_order(clauses: Iterable[Expression]) -> tuple[list[Expression], list[Expression]]:
    """Those of an `and` that each narrow the scope of the next, plain ones first, and those with a top k.

    Top-k clauses don't narrow each other, so that their order doesn't matter.
    """
    filters, counted = [], []
    for clause in clauses:
        inner = list(nn_clauses(clause))
        if any(each.k for each in inner):
            counted.append(clause)
        else:
            filters.append((len(inner), clause))
    return [clause for _, clause in sorted(filters, key=lambda pair: pair[0])], counted


@dataclass(frozen=True)
class Planner:
    """A mask has one bool per doc of the snapshot. A scope is a mask of live docs, or None for all docs."""

    snapshot: SegmentSet
    vectors: Mapping[str, np.ndarray]  # the query, (1, d), under each embedding that the expression names

    def run(self, expression: Expression, scope: np.ndarray | None, negated: bool = False) -> np.ndarray:
        """A new mask of the matching docs within `scope`."""
        match expression:
            case And(clauses):
                return self._conjunction(clauses, scope, negated)
            case Standing(clauses):
                matches = self.snapshot.standing.of(expression, lambda: self.run(Or(clauses), None)).copy()
            case Or(clauses):
                matches = np.zeros(self.snapshot.size, bool)
                for clause in clauses:
                    matches |= self.run(clause, scope, negated)
                return matches
            case Not(clause):
                matches = ~self.run(clause, scope, True)
            case Nearest():
                return self._nearest(expression, scope, negated)
            case Has(field):
                matches = self.snapshot.columns.filled(field)
            case _:
                parts = [_leaf(expression, segment) for segment in self.snapshot.segments]
                matches = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if scope is not None:
            matches &= scope
        return matches

    def _conjunction(
        self, clauses: Iterable[Expression], scope: np.ndarray | None, negated: bool
    ) -> np.ndarray:
        filters, counted = in_running_order(clauses)
        for clause in filters:
            scope = self.run(clause, scope, negated)
            if not scope.any():
                return scope
        matches = np.ones(self.snapshot.size, bool) if scope is None else scope.copy()
        for clause in counted:
            matches &= self.run(clause, scope, negated)
        return matches

    def _nearest(self, clause: Nearest, scope: np.ndarray | None, negated: bool) -> np.ndarray:
        """Exact under `not`, where a neighbour that the index missed would become a false match."""
        snapshot = self.snapshot if scope is None else self.snapshot.restricted(scope)
        query, matches = self.vectors[clause.embedding], np.zeros(snapshot.size, bool)
        radius = 2.0 if clause.radius is None else clause.radius
        indexes, exactly = [each.indexes[clause.embedding] for each in snapshot.segments], negated
        if clause.nprobe and not negated and any(index.partition for index in indexes):
            # Just those clusters, and all of their documents: what any other store would find too.
            masks = [
                index.probed(query[0], clause.nprobe, part.allowed, clause.k or 0)
                for index, part in zip(indexes, snapshot.parts, strict=True)
            ]
            snapshot, exactly = snapshot.restricted(np.concatenate(masks)), True
        if clause.k is None:
            for index, (_, first, allowed) in zip(indexes, snapshot.parts, strict=True):
                rows = index.within(query, radius, allowed, clause.nprobe, exactly)
                matches[first + rows] = True
        else:
            docs, cosines = snapshot.nearest(clause.embedding, query, clause.k, clause.nprobe, exactly)
            matches[docs.values[cosines >= 1 - radius - RADIUS_TOLERANCE]] = True
        return matches


def _leaf(clause: Term | Range | Near, segment: Segment) -> np.ndarray:
    if isinstance(clause, Range) and clause.is_keyed:
        fields, numbers = segment.records.keyed["number_fields"], segment.records.keyed["numbers"]
        is_asked = fields.values == np.uint64(hash_text(clause.field))
        return numbers.keep(is_asked & _between(numbers.values, clause.low, clause.high)).lengths > 0
    if isinstance(clause, Range):
        return _between(segment.records.numbers[clause.field], clause.low, clause.high)
    if isinstance(clause, Near):
        return _within_km(
            segment.records.locations[clause.field], clause.latitude, clause.longitude, clause.km
        )
    hashes = np.array(clause.hashes, np.uint64)
    if clause.of != "keys":
        return segment.fields.holding(
            (field_terms if clause.of == "words" else field_values)(clause.field, hashes)
        )
    rows, matches = segment.locate(hashes), np.zeros(len(segment), bool)
    matches[rows[rows >= 0]] = True
    return matches


@kernel
def _between(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    """numbers (n,) -> (n,) bool. A missing number is in no range."""
    matches = np.empty(len(numbers), np.bool_)
    for at in range(len(numbers)):
        matches[at] = (numbers[at] >= low) & (numbers[at] <= high)
    return matches


@kernel
def _within_km(points: np.ndarray, latitude: float, longitude: float, km: float) -> np.ndarray:
    """points (n, 2) degrees -> (n,) bool, by the haversine. Most points fail on latitude alone."""
    matches, radians = np.zeros(len(points), np.bool_), np.pi / 180
    angle = min(km / EARTH_RADIUS_KM, np.pi)
    limit, own_cosine = np.sin(angle / 2) ** 2 * (1 + 1e-12), np.cos(latitude * radians)
    for at in range(len(points)):
        north = (points[at, 0] - latitude) * radians
        if abs(north) <= angle + 1e-12:
            east = (points[at, 1] - longitude) * radians
            across = own_cosine * np.cos(points[at, 0] * radians) * np.sin(east / 2) ** 2
            matches[at] = np.sin(north / 2) ** 2 + across <= limit
    return matches
