"""The two towers while they train."""

from typing import Any

import numpy as np
import torch

from rankloom._errors import InputError
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.encoder import Towers, quantise
from rankloom.towers.examples import Bags, Batch, Examples
from rankloom.towers.inputs import Group, Side
from rankloom.towers.table import EmbeddingTable, random_rows

_FIRST_GATES = {
    "prose": 0.7,
    "words": 0.7,
    "embedding": 0.7,
    "vector": 0.5,
    "location": 0.3,
    "values": 0.2,
    "number": 0.1,
}
_MANY_QUERIES = 50_000
_SIDES: tuple[Side, Side] = "query", "document"


def resolve_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, NotImplementedError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"PyTorch cannot use the device {name!r} ({cause}). Use --device cpu.") from None
    return device


class _GatedSum(torch.autograd.Function):
    """groups (records, g, d), gates (g,) -> (records, d): the gated sum of the groups at unit length.

    Each group is normalised before the merge, or long text would drown the context. Autograd's own
    derivative of this makes several more passes over `groups`.
    """

    @staticmethod
    def forward(saved: Any, groups: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
        lengths = torch.linalg.vector_norm(groups, dim=2)
        inverse = (lengths > 0) / lengths.clamp(min=1e-6)
        saved.save_for_backward(groups, gates, inverse)
        return torch.bmm((gates * inverse)[:, None, :], groups)[:, 0]

    @staticmethod
    def backward(saved: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        groups, gates, inverse = saved.saved_tensors
        gradient, factors = gradients[0][:, None, :], gates * inverse
        along = torch.bmm(gradient, groups.transpose(1, 2))[:, 0] * inverse
        of_groups = (factors[:, :, None] * gradient).addcmul_(
            groups, (-factors * along * inverse)[:, :, None]
        )
        return of_groups, along.sum(dim=0)


class Network(torch.nn.Module):
    """The parameters are the small, dense part. `table` is stepped apart from them."""

    def __init__(self, examples: Examples, recipe: TowerRecipe, seed: int, device: torch.device) -> None:
        super().__init__()
        self.layout = layout = examples.layout
        generator = torch.Generator().manual_seed(seed)
        rarity = _rarity(examples)
        # With many queries to learn from, rows should move far from their lexical start.
        rate = recipe.learning_rate or (1.2 if examples.queries.records > _MANY_QUERIES else 0.5)
        weights = torch.from_numpy(random_rows(rarity, recipe.dimension, seed))
        self.table = EmbeddingTable(weights.to(device), torch.from_numpy(rarity * rate).to(device))
        self.gates = torch.nn.ParameterDict({side: _first_gates(layout.groups(side)) for side in _SIDES})
        self.projections = torch.nn.ParameterDict()
        for side in _SIDES:
            for at, group in enumerate(layout.groups(side)):
                if group.width and (key := self._projection_key(side, at)) not in self.projections:
                    self.projections[key] = torch.randn(group.width, recipe.dimension, generator=generator)
        self.to(device)

    def _projection_key(self, side: Side, at: int) -> str:
        """Where weights are shared, a dense input that both sides have gets one projection."""
        group = self.layout.groups(side)[at]
        if side == "query" and self.layout.shared and group in self.layout.document:
            return f"document{self.layout.document.index(group)}"
        return f"{side}{at}"

    def forward(self, batch: Batch, pooled: torch.Tensor) -> torch.Tensor:
        """pooled: the sums of the queries' bags, then the documents' -> (queries, documents) cosines."""
        queries, documents = pooled.split([batch.queries.bags.rows, batch.documents.bags.rows])
        return (
            self.embed("query", batch.queries, queries) @ self.embed("document", batch.documents, documents).T
        )

    def embed(self, side: Side, inputs: Bags, pooled: torch.Tensor) -> torch.Tensor:
        """pooled (records * groups, d) sums of `inputs.bags` -> (records, d) unit rows."""
        groups = pooled.view(-1, inputs.groups, pooled.shape[1])
        if inputs.dense:
            projected = [
                torch.from_numpy(vectors).to(pooled.device) @ self.projections[self._projection_key(side, at)]
                for at, vectors in enumerate(inputs.dense, inputs.groups)
            ]
            groups = torch.cat([groups, torch.stack(projected, dim=1)], dim=1)
        return torch.nn.functional.normalize(_GatedSum.apply(groups, self.gates[side]), dim=1, eps=1e-6)

    def export(self) -> Towers:
        def array(tensor: torch.Tensor) -> np.ndarray:
            return tensor.detach().cpu().numpy()

        def stacked(side: Side) -> np.ndarray:
            dense = [at for at, group in enumerate(self.layout.groups(side)) if group.width]
            parts = [array(self.projections[self._projection_key(side, at)]) for at in dense]
            return np.vstack([np.zeros((0, self.table.weights.shape[1]), np.float32), *parts])

        gates: dict[str, np.ndarray] = {side: array(self.gates[side]).copy() for side in _SIDES}
        codes, scales = quantise(array(self.table.weights))
        return Towers(self.layout, codes, scales, gates, {side: stacked(side) for side in _SIDES})


def _first_gates(groups: tuple[Group, ...]) -> torch.Tensor:
    """The other text fields together start with a little less weight than the title."""
    worded = sum(group.is_text for group in groups[1:])
    return torch.tensor(
        [1.0] + [_FIRST_GATES[group.kind] / (worded**0.5 if group.is_text else 1) for group in groups[1:]]
    )


def _rarity(examples: Examples) -> np.ndarray:
    """(table rows,) each row's initial norm, which also scales its learning rate.

    Scaled by idf, shared towers start as a random projection of tf-idf, which already matches words,
    even those of documents added later. Cells and bins all get one weight.
    """
    layout = examples.layout
    counts, is_text = np.zeros(layout.buckets), np.ones(layout.buckets, bool)
    for inputs, groups in (examples.documents, layout.document), (examples.queries, layout.query):
        rows = inputs.bags.values % layout.buckets
        counts += np.bincount(rows, minlength=layout.buckets)
        is_other = np.tile([not group.is_text for group in groups[: inputs.groups]], inputs.records)
        is_text[rows[is_other.repeat(inputs.bags.lengths)]] = False
    records = examples.documents.records + examples.queries.records
    rarity = np.log1p(records / (counts + 10)) / np.log1p(records / 10)
    return np.tile(np.where(is_text, rarity, 0.7), 1 if layout.shared else 2).astype(np.float32)
