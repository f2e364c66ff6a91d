"""What the rules that fire do to one search."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rankloom.query.expressions import Expression, Not, Or, Term
from rankloom.search.rules.compiled import Effects
from rankloom.search.rules.written import Rule
from rankloom.stores.protocol import Snapshot

MOST_PINS = 1_000  # in one search
_VERBS = {"pin": "pins", "hide": "hides", "boost": "boosts", "bury": "buries"}
_RULES_NAMED = 20


class Firing(NamedTuple):
    effects: Sequence[Effects] = ()

    @property
    def moves(self) -> bool:
        return any(action != "hide" for each in self.effects for action in each.targets)

    def any_of(self, action: str) -> Expression | None:
        clauses = tuple(each.any_of[action] for each in self.effects if action in each.targets)
        return Or(clauses) if clauses else None

    def shown(self, snapshot: Snapshot) -> Snapshot:
        return snapshot.narrowed(Not(hidden), {}) if (hidden := self.any_of("hide")) else snapshot

    def pins(self, snapshot: Snapshot) -> np.ndarray:
        """In the order of the rules and of their ids; an expression's oldest first."""
        docs: dict[int, None] = {}
        for _, target in self._targets("pin"):
            if len(docs) < MOST_PINS:
                keys = _listed(target)
                found = (
                    snapshot.narrowed(target, {}).docs(MOST_PINS) if keys is None else snapshot.locate(keys)
                )
                docs |= dict.fromkeys(found[found >= 0].tolist())
        return np.array(list(docs)[:MOST_PINS], np.int64)

    def reasons(self, action: str, snapshot: Snapshot, docs: np.ndarray) -> list[list[str]]:
        """For each of `docs`, the first rule that does this to it."""
        reasons, keys = [list[str]() for _ in docs], snapshot.keys(docs)
        for rule, target in self._targets(action):
            if all(reasons):
                break
            listed = _listed(target)
            is_target = (
                snapshot.narrowed(target, {}).locate(keys) >= 0 if listed is None else np.isin(keys, listed)
            )
            for at in np.flatnonzero(is_target):
                reasons[at] = reasons[at] or [f"{rule.name} {_VERBS[action]} it"]
        return reasons

    def plan(self) -> Iterator[str]:
        for action in _VERBS:
            if names := [rule.name for rule, _ in self._targets(action)]:
                more = f" and {len(names) - _RULES_NAMED:,} more" * (len(names) > _RULES_NAMED)
                yield f"{action}: {', '.join(names[:_RULES_NAMED])}{more}"

    def _targets(self, action: str) -> Iterator[tuple[Rule, Expression]]:
        return (target for each in self.effects for target in each.targets.get(action, ()))


def _listed(target: Expression) -> np.ndarray | None:
    """The keys of a list of ids."""
    return np.array(target.hashes, np.uint64) if isinstance(target, Term) and target.of == "keys" else None
