"""An expression as a query of the DSL, with the meaning that `index.planner` gives it.

A clause whose matches depend on other documents, such as a top k, is run here and becomes a list of docs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rankloom._arrays import Ragged
from rankloom.index.partition import FEWEST_TO_PROBE, WIDENING
from rankloom.index.planner import in_running_order
from rankloom.index.vectors import RADIUS_TOLERANCE, TUNED_K, Found, cosines
from rankloom.query.expressions import And, Expression, Nearest, Not, Or
from rankloom.stores.opensearch import dsl
from rankloom.stores.opensearch.connection import Json
from rankloom.stores.opensearch.shards import Shards

_MOST_LISTED = 1_000  # A radius with at most so many matches becomes a list of ids, to save later scans.


def oversampled(k: int) -> int:
    """The cluster's scores are rounded, so fetch this many to find the best `k` by exact scores."""
    return k + k // 4 + 10


@dataclass(frozen=True)
class Planner:
    shards: Shards
    documents: int  # in all

    def compile(
        self, expression: Expression, vectors: Mapping[str, np.ndarray], scope: Json, negated: bool = False
    ) -> Json:
        """A query that tells which documents of `scope` match. It may match any outside `scope`."""
        match expression:
            case And(clauses):
                filters, counted = in_running_order(clauses)
                parts: list[Json] = []
                for clause in filters:
                    parts.append(self.compile(clause, vectors, _narrower(scope, parts), negated))
                scope = _narrower(scope, parts)
                return dsl.all_of(*parts, *(self.compile(each, vectors, scope, negated) for each in counted))
            case Or(clauses):
                return dsl.any_of([self.compile(each, vectors, scope, negated) for each in clauses])
            case Not(clause):
                return dsl.other_than(self.compile(clause, vectors, scope, True))
            case Nearest():
                return self._nn(expression, vectors[expression.embedding], scope, negated)
            case _:
                return dsl.leaf(expression, self.shards.mapping)

    def allowed(self, name: str, scope: Json) -> int:
        """How many documents `nn` may choose among. It only decides the probes, so it may be rough."""
        if scope is dsl.LIVE or self.shards.mapping.ivf[name].clusters == 1:
            return self.documents
        return self.shards.count(dsl.all_of(scope, dsl.probed(self.shards.mapping, name, np.zeros(0), None)))

    def probes(self, name: str, k: int, allowed: int, nprobe: int | None = None) -> int | None:
        """As `VectorIndex.plan`: None is an exact scan."""
        ivf = self.shards.mapping.ivf[name]
        if nprobe is None:
            thinning = self.documents / max(allowed, 1)
            nprobe = round(ivf.nprobe * max(thinning, 1) * math.sqrt(max(k / TUNED_K, 1)))
        return nprobe if nprobe < ivf.clusters and allowed > FEWEST_TO_PROBE else None

    def nearest(self, name: str, queries: np.ndarray, k: int, scope: Json, nprobe: int | None) -> Found:
        """Fewer than `k` only if fewer exist. A zero query has no neighbours."""
        mapping, needs_more = self.shards.mapping, np.count_nonzero(queries, axis=1) > 0
        docs = Ragged.from_lengths(np.zeros(0, np.int64), [0] * len(queries))
        while needs_more.any():
            searches = [
                dsl.by_cosine(mapping, name, query, nprobe, scope) if is_needed else None
                for query, is_needed in zip(queries, needs_more, strict=True)
            ]
            docs = Ragged.side_by_side(
                [docs.keep(~needs_more[docs.owners]), self.shards.best(searches, oversampled(k))]
            )
            if nprobe is None:
                break
            needs_more &= docs.lengths < k
            nprobe = WIDENING * nprobe if WIDENING * nprobe < mapping.ivf[name].clusters else None
        distinct, rows = np.unique(docs.values, return_inverse=True)
        vectors = mapping.searchable(self.shards.documents(distinct).records, name)
        scores = cosines(queries, vectors, rows, docs.offsets)
        best = docs.best(scores, k)
        return best.holding(docs.values[best.values]), scores[best.values]

    def _nn(self, clause: Nearest, query: np.ndarray, scope: Json, negated: bool) -> Json:
        """Exact under `not`, where a neighbour that the probes missed would become a false match."""
        name, radius = clause.embedding, 2.0 if clause.radius is None else clause.radius
        if not query.any():
            return dsl.NOTHING
        allowed = 0 if negated else self.allowed(name, scope)
        nprobe = self.probes(name, clause.k or TUNED_K, allowed, clause.nprobe)
        if clause.k is not None:
            # The top k of a partial answer could let in documents that the filter is meant to keep out.
            strict = replace(self, shards=replace(self.shards, faults=None))
            top, scores = strict.nearest(name, query, clause.k, scope, nprobe)
            return dsl.among(top.values[scores >= 1 - radius - RADIUS_TOLERANCE])
        depth = TUNED_K
        while True:
            test = dsl.within(self.shards.mapping, name, query[0], nprobe, radius)
            if nprobe is None or clause.nprobe is not None:
                return test
            # As in `VectorIndex.within`, the probes must suit a list four times as long as the matches.
            docs, count = self.shards.sample(dsl.all_of(scope, test), _MOST_LISTED)
            if 4 * count <= depth:
                return dsl.among(docs) if len(docs) == count else test
            while depth < 4 * count:
                depth *= 4
            nprobe = self.probes(name, depth, allowed) if 4 * depth <= allowed else None


def _narrower(scope: Json, clauses: list[Json]) -> Json:
    return dsl.all_of(scope, *clauses) if clauses else scope
