"""An engine's rules, ready to be looked up by a query."""

import json
import time
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from rankloom._errors import InputError
from rankloom.query.expressions import Expression, Not, Standing, Term, any_of, parse
from rankloom.search.access import unrestricted
from rankloom.search.models import Models
from rankloom.search.queries import Queries
from rankloom.search.rewriting.synonyms import MOST_TOKENS, Synonyms, Terms, tokens_by_text
from rankloom.search.rules.written import Rule, Written, naming, read_written
from rankloom.stores.protocol import Commit, Snapshot
from rankloom.text import hash_texts
from rankloom.text.tokens import term_for

_MOST_QUERY_TOKENS = 1_000


@dataclass(frozen=True)
class Effects:
    """What some rules do."""

    targets: dict[str, list[tuple[Rule, Expression]]]  # by action, in the order of the rules
    faults: list[str]

    @cached_property
    def any_of(self) -> dict[str, Standing]:
        return {
            action: Standing(any_of(expression for _, expression in targets).clauses)
            for action, targets in self.targets.items()
        }

    @cached_property
    def not_hidden(self) -> Expression:
        return Not(self.any_of["hide"])


class Rules:
    """It holds no reference to the models, so that it goes when they do."""

    def __init__(self, written: Written, models: Models) -> None:
        self._schema, self._analyzer, self._written = models.schema, models.analyzer, written
        self.synonyms = Synonyms(written.synonyms, models.analyzer) if written.synonyms else None
        asked = [(text, rule) for rule in written.rules for text in rule.queries or ()]
        analysed = tokens_by_text([text for text, _ in asked], models.analyzer) if asked else ()
        self._by_query: dict[Terms, list[Rule]] = {}
        for (_, rule), tokens in zip(asked, analysed, strict=True):
            self._by_query.setdefault(tuple(map(term_for, tokens)), []).append(rule)
        self._changes = sorted({moment for rule in written.rules for moment in (rule.start, rule.end)})
        self._effects: dict[tuple[int, Terms | None], Effects] = {}  # by period and query

    def visible(self, snapshot: Snapshot) -> Snapshot:
        """Without what is hidden from every query, whose words are then no corrections or suggestions."""
        if not self._written.rules or "hide" not in (general := self._effects_for(None)).targets:
            return snapshot
        return snapshot.within(general.not_hidden)

    def firing(self, text: str, queries: Queries) -> list[Effects]:
        """The rules of one query, as it was typed or else as it was understood; and then those for all."""
        if not self._written.rules:
            return []
        rows = queries.records.tokens["query"].values, queries.tokens.values
        keys = [tuple(map(term_for, row.tolist())) for row in rows if len(row) or not text.strip()]
        own = [key for key in keys if key in self._by_query][:1]
        return [each for key in (*own, None) if (each := self._effects_for(key)).targets or each.faults]

    def check(self) -> None:
        """Refuses what a search lets pass, since it may have suited the models that it was written for."""
        if self.synonyms and self._analyzer.is_format_1:
            raise InputError("Synonyms need a newer format than this engine has. Run `rankloom refit` on it.")
        synonyms, rules = self._written
        phrases = {
            text: f"synonym {n}" for n, entry in enumerate(synonyms, 1) for side in entry for text in side
        }
        asked = {text: rule.name for rule in rules for text in rule.queries or () if text.strip()}
        for places, most in (phrases, MOST_TOKENS), (asked, _MOST_QUERY_TOKENS):
            for text, tokens in zip(places, tokens_by_text(list(places), self._analyzer), strict=True):
                if not 0 < len(tokens) <= most:
                    raise InputError(f"In {places[text]}: {text[:60]!r} must have from 1 to {most:,} words.")
        for rule in rules:
            for action in rule.actions:
                self._target(rule, action)

    def _effects_for(self, query: Terms | None) -> Effects:
        now = time.time()
        if (effects := self._effects.get(key := (bisect_right(self._changes, now), query))) is None:
            general = (rule for rule in self._written.rules if rule.queries is None)
            rules = general if query is None else self._by_query[query]
            effects = self._effects[key] = self._compiled(
                each for each in rules if each.start <= now < each.end
            )
        return effects

    def _compiled(self, rules: Iterable[Rule]) -> Effects:
        effects = Effects({}, [])
        for rule in rules:
            for action in rule.actions:
                try:
                    target = self._target(rule, action)
                except InputError:  # Its message could name a private field.
                    effects.faults.append(f"a rule no longer fits the engine's fields, and cannot {action}.")
                else:
                    effects.targets.setdefault(action, []).append((rule, target))
        return effects

    def _target(self, rule: Rule, action: str) -> Expression:
        if isinstance(given := rule.actions[action], list):
            return Term("id", "keys", tuple(hash_texts(given).tolist()))
        with naming(f"`{action}` of {rule.name}"):
            return parse(given, self._schema, self._analyzer, None)


_COMPILED: WeakKeyDictionary[Models, tuple[str, Rules]] = WeakKeyDictionary()  # with their tag


def rules_of(commit: Commit[Models]) -> Rules:
    models, stored = unrestricted(commit.models), commit.rules
    tag, rules = _COMPILED.get(models, (None, None))
    if rules is None or tag != stored.tag:
        _COMPILED[models] = stored.tag, (rules := Rules(read_written(json.loads(stored.text)), models))
    return rules
