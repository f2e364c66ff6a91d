"""Trained towers without PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._jit import kernel
from rankloom.records import Records
from rankloom.towers.inputs import Inputs, Layout, Side, make_inputs

_CHUNK_RECORDS = 4096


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
        gates = self.gates[side]
        total = _gated_bags(self.table, self.scales, *inputs.bags, gates[: inputs.groups])
        start = 0
        for gate, vectors in zip(gates[inputs.groups :], inputs.dense, strict=True):
            total += gate * unit_rows(vectors @ self.projections[side][start : start + vectors.shape[1]])
            start += vectors.shape[1]
        return unit_rows(total)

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


@kernel(fastmath=True)
def _gated_bags(
    table: np.ndarray, scales: np.ndarray, rows: np.ndarray, offsets: np.ndarray, gates: np.ndarray
) -> np.ndarray:
    """table (all, d), scales (all,), rows with offsets (n * groups + 1,), gates (groups,) -> (n, d)."""
    width, groups = table.shape[1], len(gates)
    total = np.zeros(((len(offsets) - 1) // groups, width), np.float32)
    pooled = np.zeros(width, np.float32)
    for bag in range(len(offsets) - 1):
        for at in range(offsets[bag], offsets[bag + 1]):
            codes, scale = table[rows[at]], scales[rows[at]]
            for axis in range(width):
                pooled[axis] += scale * np.float32(codes[axis])
        squares = np.float32(1e-24)
        for axis in range(width):
            squares += pooled[axis] * pooled[axis]
        factor, merged = gates[bag % groups] / np.sqrt(squares), total[bag // groups]
        for axis in range(width):
            merged[axis] += factor * pooled[axis]
            pooled[axis] = 0
    return total
