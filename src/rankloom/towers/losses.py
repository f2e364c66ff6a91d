"""The two losses. `scores` is (queries, documents of the batch) cosines."""

import math

import numpy as np
import torch

from rankloom.settings.towers import TowerRecipe
from rankloom.towers.examples import Batch

_NEVER = -1e4  # below any score, and finite, so that a row without negatives has a zero gradient


def softmax_loss(scores: torch.Tensor, batch: Batch, recipe: TowerRecipe, temperature: float) -> torch.Tensor:
    """Each positive in the batch competes with the query's negatives, but not with its other positives."""
    rows, columns, weights, log_frequency = _tensors(
        scores, batch.known.owners, batch.known.values, batch.known_weights, batch.log_frequency
    )
    # The logQ correction: popular documents are in-batch negatives more often, which demotes them.
    logits = torch.add(log_frequency * -recipe.frequency_correction, scores, alpha=1 / temperature)
    positives = logits[rows, columns]
    logits[rows, columns] = _NEVER
    against = logits.logsumexp(dim=1)
    if (batch.mined >= 0).any():
        mined = _column_of(logits, batch.mined)
        if recipe.easy_to_hard == 0:
            against = mined
        else:
            against = torch.logaddexp(against, mined + math.log(logits.shape[1] / recipe.easy_to_hard))
    return (weights * torch.nn.functional.softplus(against[rows] - positives)).sum() / len(scores)


def triplet_loss(
    scores: torch.Tensor, batch: Batch, recipe: TowerRecipe, margin: float, random_count: int
) -> torch.Tensor:
    """max(0, D(q, d+) - D(q, d-) + margin), averaged within each kind of negative."""
    positives = _column_of(scores, batch.target)[:, None]
    rows, columns = _tensors(scores, batch.known.owners, batch.known.values)
    others = scores.index_put((rows, columns), scores.new_tensor(_NEVER))

    def hinge(negatives: torch.Tensor) -> torch.Tensor:
        return torch.relu(negatives - positives + margin).mean()

    kinds = []
    if random_count:
        kinds.append(hinge(others.gather(1, *_tensors(scores, random_negatives(batch, random_count)))))
    if recipe.online_hard_negatives:
        kinds.append(
            hinge(others.gather(1, online_hard_negatives(others, batch, recipe.online_hard_negatives)))
        )
    if recipe.shown_negatives:
        kinds.append(hinge(_column_of(others, batch.shown)[:, None]))
    easy = torch.stack(kinds).sum()
    if not (batch.mined >= 0).any():
        return easy
    hard = hinge(_column_of(others, batch.mined)[:, None])
    return (recipe.easy_to_hard * easy + hard) / (recipe.easy_to_hard + 1)


def random_negatives(batch: Batch, count: int) -> np.ndarray:
    """(queries, count) columns from the random pool. Each query starts elsewhere, and skips its positives."""
    queries, pool = len(batch.target), len(batch.random)
    window = np.arange(min(pool, count + int(batch.known.lengths.max())))
    columns = batch.random[(np.arange(queries)[:, None] * count + window) % pool]
    is_known = np.zeros((queries, len(batch.docs)), bool)
    is_known[batch.known.owners, batch.known.values] = True
    order = np.take_along_axis(is_known, columns, 1).argsort(axis=1, kind="stable")
    return np.take_along_axis(columns, order[:, :count], 1)


def online_hard_negatives(others: torch.Tensor, batch: Batch, count: int) -> torch.Tensor:
    """(queries, count) the columns of the other queries' documents that are most like each query."""
    (targets,) = _tensors(others, np.unique(batch.target))
    return targets[others.detach()[:, targets].topk(min(count, len(targets)), dim=1).indices]


def _column_of(scores: torch.Tensor, columns: np.ndarray) -> torch.Tensor:
    (index,) = _tensors(scores, columns)
    return scores.gather(1, index.clamp(min=0)[:, None])[:, 0].masked_fill(index < 0, _NEVER)


def _tensors(beside: torch.Tensor, *arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array).to(beside.device) for array in arrays]
