"""Trained towers without PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._jit import kernel, prefetch, small_kernel
from rankloom.records import Records
from rankloom.towers.inputs import Inputs, Layout, Side, make_inputs

_CHUNK_RECORDS = 4096
_NO_DENSE_GROUPS = np.zeros((0, 0), np.float32)


@dataclass(frozen=True)
class Towers:
    """Each feature group is embedded and normalised on its own; their gated sum is the embedding."""

    layout: Layout
    table: np.ndarray  # (rows, d) int8
    scales: np.ndarray  # (rows,) float32, the unit of each row of the table
    gates: dict[str, np.ndarray]  # side -> (groups,)
    projections: dict[str, np.ndarray]  # side -> (total dense width, d), group after group

    def encode(self, records: Records, side: Side) -> np.ndarray:
        """(records, d) float32 unit rows; zeros for a record with nothing in it."""
        if len(records) > _CHUNK_RECORDS:
            return np.concatenate([self.encode(chunk, side) for chunk in records.chunks(_CHUNK_RECORDS)])
        return self.encode_inputs(make_inputs(records, self.layout, side), side)

    def encode_inputs(self, inputs: Inputs, side: Side) -> np.ndarray:
        gates, dense, start = self.gates[side], _NO_DENSE_GROUPS, 0
        for at, vectors in enumerate(inputs.dense, inputs.groups):
            own = gates[at] * unit_rows(vectors @ self.projections[side][start : start + vectors.shape[1]])
            dense = (dense + own if start else own).astype(np.float32, copy=False)
            start += vectors.shape[1]
        return _embeddings(self.table, self.scales, *inputs.bags, gates, inputs.groups, dense)

    def to_tree(self) -> dict[str, Any]:
        return {
            "layout": self.layout.model_dump(),
            "table": self.table,
            "scales": self.scales,
            "gates": self.gates,
            "projections": self.projections,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Towers":
        layout = Layout.model_validate(tree["layout"])
        return cls(layout, tree["table"], tree["scales"], tree["gates"], tree["projections"])


@dataclass(frozen=True)
class Ensemble:
    """One or more models in one vector, whose cosine is proportional to the weighted sum of theirs."""

    members: tuple[Towers, ...]
    weights: tuple[float, ...]

    def encode(self, records: Records, side: Side) -> np.ndarray:
        return concatenate([member.encode(records, side) for member in self.members], self.weights, side)

    @property
    def dimension(self) -> int:
        return sum(member.table.shape[1] for member in self.members)

    def to_tree(self) -> dict[str, Any]:
        members = {str(at): member.to_tree() for at, member in enumerate(self.members)}
        return {"members": members, "weights": list(self.weights)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Ensemble":
        return cls(tuple(map(Towers.from_tree, tree["members"].values())), tuple(tree["weights"]))


def concatenate(parts: Sequence[np.ndarray], weights: tuple[float, ...], side: Side) -> np.ndarray:
    """Only the query is weighted, so that new weights need no new document vectors."""
    if len(parts) == 1:
        return parts[0]
    if side == "query":
        parts = [part * np.float32(weight) for part, weight in zip(parts, weights, strict=True)]
    return unit_rows(np.hstack(parts))


@kernel(fastmath=True)
def quantise(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """table (rows, d) float32 -> codes (rows, d) int8 and scales (rows,): a quarter of the size."""
    codes, scales = np.empty(table.shape, np.int8), np.empty(len(table), np.float32)
    for row in range(len(table)):
        largest = np.float32(1e-12)
        for axis in range(table.shape[1]):
            largest = max(largest, abs(table[row, axis]))
        scales[row], steps = largest / 127, np.float32(127) / largest
        for axis in range(table.shape[1]):
            codes[row, axis] = np.int32(np.rint(table[row, axis] * steps))
    return codes, scales


@small_kernel(fastmath=True)
def _embeddings(
    table: np.ndarray,
    scales: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    gates: np.ndarray,
    groups: int,
    dense: np.ndarray,
) -> np.ndarray:
    """table (all, d), scales (all,), rows with offsets (n * groups + 1,), gates (groups or more,), and the
    gated sum of the dense groups (n or 0, d) -> (n, d) unit rows.
    """
    width = np.uint64(table.shape[1])
    total = np.zeros(((len(offsets) - 1) // groups, table.shape[1]), np.float32)
    pooled = np.zeros(table.shape[1], np.float32)
    for record in range(np.uint64(len(total))):
        for group in range(groups):
            bag = np.int64(record) * groups + group
            for at in range(offsets[bag], offsets[bag + 1]):
                prefetch(scales, rows[at])
                for line in range(0, table.shape[1], 64):
                    prefetch(table, rows[at] * table.shape[1] + line)
            for at in range(offsets[bag], offsets[bag + 1]):
                row = np.uint64(rows[at])
                scale = scales[row]
                for axis in range(width):
                    pooled[axis] += scale * np.float32(table[row, axis])
            squares = np.float32(1e-24)
            for axis in range(width):
                squares += pooled[axis] * pooled[axis]
            factor = gates[group] / np.sqrt(squares)
            for axis in range(width):
                total[record, axis] += factor * pooled[axis]
                pooled[axis] = 0
        squares = np.float32(1e-24)
        for axis in range(width):
            total[record, axis] += dense[record, axis] if len(dense) else np.float32(0)
            squares += total[record, axis] * total[record, axis]
        for axis in range(width):
            total[record, axis] /= np.sqrt(squares)
    return total
