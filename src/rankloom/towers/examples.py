"""What a tower trains on, and how it is dealt into batches, one at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._jit import kernel
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.inputs import Inputs, Layout

_POSITIVES_PER_EPOCH = 8  # of one query, so that a query with hundreds does not drown the rest
_TITLES_PER_EPOCH = 200_000
_LONGEST_BAG = 128  # a longer field is sampled anew at each step
_CONTEXT_DROPOUT = 0.3  # so that a search without its context still works
_EXCERPT_SHARE = 0.3  # of the queries made from documents
_TITLE_HIDDEN_SHARE = 0.3  # of documents, whose other fields must then carry the match
_EXCERPT_GRAMS = 4, 14


@dataclass(frozen=True)
class Examples:
    """Each `Ragged` has a row of documents for every query."""

    layout: Layout
    documents: Inputs
    queries: Inputs
    positives: Ragged
    weights: np.ndarray  # one per positive
    shown: Ragged  # judged not relevant, or shown and not clicked
    mined: Ragged | None = None  # offline hard negatives


class Bags(NamedTuple):
    """One side of a batch."""

    bags: Ragged  # table rows, `groups` bags for each record
    dense: list[np.ndarray]
    groups: int


class Batch(NamedTuple):
    """A row is a query. A column is one of the batch's distinct documents."""

    queries: Bags
    documents: Bags
    docs: np.ndarray  # (columns,) catalogue rows
    target: np.ndarray  # (rows,) the column of the positive that each query was paired with
    known: Ragged  # the columns of all of a query's positives, which are never its negatives
    known_weights: np.ndarray  # summing to 1 in each row
    random: np.ndarray  # the columns that were drawn at random, which may repeat
    shown: np.ndarray  # (rows,) a column, or -1
    mined: np.ndarray  # (rows,) a column, or -1
    log_frequency: np.ndarray  # (columns,) of each document's chance to be in a batch


class Batches:
    """An epoch is only a list of (query, document) numbers. A query of -1 is made from the document."""

    def __init__(self, examples: Examples, recipe: TowerRecipe, seed: list[int]) -> None:
        self._examples, self._recipe, self._seed = examples, recipe, seed
        self._catalogue = examples.documents.records
        self._dealt = np.minimum(examples.positives.lengths, _POSITIVES_PER_EPOCH)
        self._titles = min(self._catalogue, _TITLES_PER_EPOCH) if recipe.title_pairs else 0
        self.pairs = int(self._dealt.sum()) + self._titles
        self._size = min(recipe.batch_size, max(16, self.pairs // 24))
        self.steps = -(-self.pairs // self._size)

        owners = examples.positives.owners
        shares = examples.weights / examples.positives.sums(examples.weights)[owners]
        clicks = np.bincount(examples.positives.values, shares * self._dealt[owners], self._catalogue)
        popularity = (clicks + 1) ** recipe.popularity_power
        self._cumulative = np.cumsum(popularity / popularity.sum())
        self._drawn = self._random_pool_size()
        expected = (clicks + self._titles / self._catalogue) / max(self.steps, 1)
        expected += self._drawn * popularity / popularity.sum()
        self._log_frequency = np.log(-np.expm1(-np.maximum(expected, 1e-9))).astype(np.float32)
        self._column = np.full(self._catalogue, -1)

    @property
    def negatives_per_query(self) -> int:
        """For the triplet loss: n random negatives among N documents train for recall at about N / n."""
        chosen = self._recipe.random_negatives
        return int(np.clip(self._catalogue / self._recipe.recall_at, 1, 1024)) if chosen is None else chosen

    def _random_pool_size(self) -> int:
        if self._recipe.loss == "softmax":
            return self._size // 8 if self._recipe.random_negatives is None else self._recipe.random_negatives
        # Spare ones, since a query's own positives do not count.
        return self.negatives_per_query and max(self.negatives_per_query + 32, self._size // 2)

    def epoch(self, number: int) -> np.ndarray:
        """(pairs, 2) queries and documents, shuffled."""
        random = np.random.default_rng([*self._seed, number])
        positives = self._examples.positives
        keys = np.log(self._examples.weights) + random.gumbel(size=len(positives.values))
        chosen = positives.best(keys, _POSITIVES_PER_EPOCH)
        titled = random.permutation(self._catalogue)[: self._titles]
        queries = np.concatenate([chosen.owners, np.full(len(titled), -1)])
        pairs = np.column_stack([queries, np.concatenate([positives.values[chosen.values], titled])])
        return pairs[random.permutation(len(pairs))]

    def batch(self, pairs: np.ndarray, epoch: int, step: int) -> Batch:
        """The same for the same arguments, which lets training resume where it stopped."""
        random = np.random.default_rng([*self._seed, epoch, step + 1])
        examples = self._examples
        pairs = pairs[step * self._size : (step + 1) * self._size]
        labelled, own = pairs[pairs[:, 0] >= 0], pairs[pairs[:, 0] < 0, 1]
        queries, targets = labelled[:, 0], np.concatenate([labelled[:, 1], own])

        def one_of(choices: Ragged | None) -> np.ndarray:
            picked = np.full(len(targets), -1)
            if choices is not None:
                starts, ends = choices.offsets[queries], choices.offsets[queries + 1]
                rows = np.flatnonzero(ends > starts)
                picked[rows] = choices.values[random.integers(starts[rows], ends[rows])]
            return picked

        shown, mined = (
            one_of(examples.shown if self._recipe.shown_negatives else None),
            one_of(examples.mined),
        )
        drawn = self._cumulative.searchsorted(random.random(self._drawn) * self._cumulative[-1])
        docs = np.unique(np.concatenate([targets, drawn, shown[shown >= 0], mined[mined >= 0]]))
        column = self._column
        column[docs] = np.arange(len(docs))
        known, weights = self._known_columns(queries, own)
        batch = Batch(
            queries=self._query_bags(queries, own, random),
            documents=self._document_bags(docs, random),
            docs=docs,
            target=column[targets],
            known=known,
            known_weights=weights,
            random=column[drawn],
            shown=np.where(shown >= 0, column[shown], -1),
            mined=np.where(mined >= 0, column[mined], -1),
            log_frequency=self._log_frequency[docs],
        )
        column[docs] = -1
        return batch

    def _known_columns(self, queries: np.ndarray, own: np.ndarray) -> tuple[Ragged, np.ndarray]:
        positives = self._examples.positives
        known = Ragged.concatenate([positives.take(queries), Ragged(own, np.arange(len(own) + 1))])
        weights = np.append(positives.holding(self._examples.weights).take(queries).values, np.ones(len(own)))
        columns = self._column[known.values]
        known, weights = known.holding(columns).keep(columns >= 0), weights[columns >= 0]
        return known, (weights / known.sums(weights)[known.owners]).astype(np.float32)

    def _query_bags(self, queries: np.ndarray, own: np.ndarray, random: np.random.Generator) -> Bags:
        inputs, layout = self._examples.queries, self._examples.layout
        starts, ends = _spans(inputs, queries)
        dropped = random.random((len(queries), len(layout.query))) < _CONTEXT_DROPOUT
        dropped[:, 0] = False
        ends = np.where(dropped[:, : inputs.groups], starts, ends)
        asked = self._sample(inputs.bags.values, starts, ends, random)

        starts, ends = np.zeros((2, len(own), inputs.groups), np.int64)
        starts[:, 0], ends[:, 0] = self._pseudo_query_spans(own, random)
        made = self._sample(self._examples.documents.bags.values, starts, ends, random)
        if not layout.shared:
            made.values[:] += layout.buckets
        dense = [
            np.vstack(
                [vectors[queries] * ~hidden[:, None], np.zeros((len(own), vectors.shape[1]), np.float32)]
            )
            for vectors, hidden in zip(inputs.dense, dropped[:, inputs.groups :].T, strict=True)
        ]
        return Bags(Ragged.concatenate([asked, made]), dense, inputs.groups)

    def _pseudo_query_spans(
        self, docs: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A document's title or, now and then, a few words from another of its fields."""
        starts, ends = _spans(self._examples.documents, docs)
        worded = sum(group.is_text for group in self._examples.layout.document)
        draws = random.random((len(docs), worded)) * (ends > starts)[:, :worded]
        draws[:, 0] = np.where(random.random(len(docs)) < _EXCERPT_SHARE, 1e-9, 2) * (draws[:, 0] > 0)
        rows, group = np.arange(len(docs)), draws.argmax(axis=1)
        starts, ends = starts[rows, group], ends[rows, group]
        lengths = ends - starts
        lengths = np.where(
            group > 0, np.minimum(lengths, random.integers(*_EXCERPT_GRAMS, len(docs))), lengths
        )
        starts = random.integers(starts, ends - lengths + 1)
        return starts, starts + lengths

    def _document_bags(self, docs: np.ndarray, random: np.random.Generator) -> Bags:
        inputs = self._examples.documents
        starts, ends = _spans(inputs, docs)
        worded = sum(group.is_text for group in self._examples.layout.document)
        wordy = (ends - starts)[:, 1:worded]
        hidden = (random.random(len(docs)) < _TITLE_HIDDEN_SHARE) & (
            wordy.sum(axis=1) > 2 * _EXCERPT_GRAMS[1]
        )
        ends[hidden, 0] = starts[hidden, 0]
        bags = self._sample(inputs.bags.values, starts, ends, random)
        return Bags(bags, [vectors[docs] for vectors in inputs.dense], inputs.groups)

    def _sample(
        self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, random: np.random.Generator
    ) -> Ragged:
        noise = random.random(4096, np.float32)
        return Ragged(*_sample_bags(rows, starts.ravel(), ends.ravel(), 1 - self._recipe.dropout, noise))


def _spans(inputs: Inputs, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(records, groups) where each bag starts and ends."""
    bags = records[:, None] * inputs.groups + np.arange(inputs.groups)
    return inputs.bags.offsets[bags], inputs.bags.offsets[bags + 1]


@kernel
def _sample_bags(
    rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, keep: float, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A random share of each rows[start:end]. starts and ends (bags,), noise (4096,) from 0 to 1."""
    kept = np.empty((ends - starts).sum() + 1, np.int32)
    offsets = np.zeros(len(starts) + 1, np.int64)
    size = draw = 0
    for bag in range(len(starts)):
        length = ends[bag] - starts[bag]
        chance = 1.0 if length <= 3 else min(keep, _LONGEST_BAG / length)
        for at in range(starts[bag], ends[bag]):
            kept[size] = rows[at]
            size += noise[draw & 4095] < chance
            draw += 1
        offsets[bag + 1] = size
    return kept[:size], offsets
