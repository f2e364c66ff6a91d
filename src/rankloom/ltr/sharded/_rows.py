"""The shards' rows, shown to the grower as if they were one machine's.

The grower knows a node by its span of all the rows. Each shard holds its own part of that node in a span of
its own rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankloom.ltr._binning import MISSING_BIN, Bins
from rankloom.ltr._histogram import Pool, Scale
from rankloom.ltr._node_rows import Cut, Span
from rankloom.ltr._split_finding import (
    CANDIDATE,
    SPLIT,
    SplitContext,
    scratch_for,
    search_feature,
    search_features,
)
from rankloom.ltr._tree import Tree
from rankloom.ltr.sharded._shard import Shard

# Starts one of `Shard`'s methods with these arguments, and gives a function that waits for the result.
Remote = Callable[[Callable[..., Any], tuple[Any, ...]], Callable[[], Any]]


@dataclass(frozen=True)
class Shards:
    remotes: Sequence[Remote]

    def __len__(self) -> int:
        return len(self.remotes)

    def each(self, method: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Run `method` on all shards at once, each with its own arguments."""
        started = [remote(method, own) for remote, own in zip(self.remotes, arguments, strict=True)]
        return [result() for result in started]

    def all(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.each(method, [arguments] * len(self))


class ShardedRows:
    def __init__(self, shards: Shards, sizes: Sequence[int], bins: Bins, n_histograms: int) -> None:
        self.bins, self.n_rows = bins, sum(sizes)
        self.histograms = Pool(n_histograms, len(bins.n_bins))
        self._shards, self._borders = shards, np.cumsum(sizes)[:-1]
        self._spans: dict[Span, list[Span]] = {}

    def start_tree(self, sampled: np.ndarray | None) -> tuple[float, float]:
        if sampled is None:
            totals = self._shards.all(Shard.start_tree, None)
        else:
            masks = np.split(sampled, self._borders)
            totals = self._shards.each(Shard.start_tree, [(np.packbits(mask),) for mask in masks])
        return sum(gradient for gradient, _ in totals), sum(hessian for _, hessian in totals)

    def sum_root(self, scale: Scale) -> tuple[int, int]:
        sizes, sums = zip(*self._shards.all(Shard.sum_root, scale), strict=True)
        self._spans = {(0, sum(sizes)): [(0, size) for size in sizes]}
        self.histograms.release_all()
        return sum(sizes), self._keep(sums)[0]

    def split(self, cuts: list[Cut]) -> list[int]:
        by_shard = self._shards.each(Shard.split, [(own,) for own in self._by_shard(cuts)])
        middles = []
        for (start, stop, *_), own_middles in zip(cuts, zip(*by_shard, strict=True), strict=True):
            starts, stops = zip(*self._spans[start, stop], strict=True)
            middles.append(start + sum(own_middles) - sum(starts))
            self._spans[start, middles[-1]] = list(zip(starts, own_middles, strict=True))
            self._spans[middles[-1], stop] = list(zip(own_middles, stops, strict=True))
        return middles

    def sum_nodes(self, spans: list[Span]) -> list[int]:
        return self._keep(self._shards.each(Shard.sum_nodes, [(own,) for own in self._by_shard(spans)]))

    def best_splits(self, requests: np.ndarray, context: SplitContext) -> np.ndarray:
        """As `find_splits`, but one round trip counts the rows of every node's best split."""
        candidates = np.empty((len(requests), len(context.features)), CANDIDATE)
        _, *scratch = scratch_for(0)
        for request, own in zip(requests, candidates, strict=True):
            search_features(request, context, own, *scratch)
        while self._recount_winners(requests, context, candidates):
            pass
        winners = candidates["gain"].argmax(axis=1)
        splits, best = np.empty(len(requests), SPLIT), candidates[np.arange(len(requests)), winners]
        splits["feature"] = context.features[winners]
        for name in "gain", "bin", "missing_left", "left_total":
            splits[name] = best[name]
        return splits

    def add_tree(self, tree: Tree, leaves: list[Span]) -> dict[str, np.ndarray]:
        arguments = [(tree.nodes[::-1], tree.values, own) for own in self._by_shard(leaves)]
        values = self._shards.each(Shard.add_tree, arguments)
        parts = {name: None for own in values for name in own}  # Any shard may lack validation rows.
        return {name: np.concatenate([own[name] for own in values if name in own]) for name in parts}

    def _recount_winners(self, requests: np.ndarray, context: SplitContext, candidates: np.ndarray) -> bool:
        """Count each best split's rows, and redo any with too small a side. False if none was left."""
        unchecked = [
            (request, int(context.features[winner]), own[winner])
            for request, own, winner in zip(requests, candidates, candidates["gain"].argmax(1), strict=True)
            if own[winner]["gain"] > 0 and not own[winner]["counted"]
        ]
        if not unchecked:
            return False
        min_rows = int(requests["min_rows"][0])
        cuts = [
            (
                int(request["start"]),
                int(request["stop"]),
                feature,
                int(best["bin"]),
                int(best["missing_left"]),
            )
            for request, feature, best in unchecked
        ]
        by_shard = self._shards.each(Shard.count_bins, [(own, min_rows) for own in self._by_shard(cuts)])
        _, _, *scratch = scratch_for(0)
        for (request, feature, best), counts in zip(unchecked, np.sum(by_shard, axis=0), strict=True):
            best["counted"] = True
            # A shard stops counting only once both sides have enough, so a count that is too low is exact.
            n_left = counts[: best["bin"] + 1].sum() + counts[MISSING_BIN] * best["missing_left"]
            if min(n_left, counts.sum() - n_left) < min_rows:
                search_feature(request, context, feature, counts, *scratch, best)
        return True

    def _by_shard(self, nodes: Sequence[tuple[int, ...]]) -> list[list[tuple[int, ...]]]:
        """For each shard, these spans or cuts with its own start and stop."""
        return [
            [(*self._spans[node[0], node[1]][shard], *node[2:]) for node in nodes]
            for shard in range(len(self._shards))
        ]

    def _keep(self, by_shard: Sequence[np.ndarray]) -> list[int]:
        slots = [self.histograms.claim() for _ in by_shard[0]]
        self.histograms.sums[slots] = sum(by_shard[1:], start=by_shard[0])
        return slots
