"""Everything that a fit learns or chooses, apart from the index."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from rankloom import ltr
from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import load_tree, save_tree
from rankloom.engine.memory import Memory
from rankloom.engine.relevance import RelevanceFilter
from rankloom.records import Records, analyze_queries
from rankloom.settings import Settings
from rankloom.settings.index import IndexSettings
from rankloom.tables import Table
from rankloom.tables.schema import Field, Schema
from rankloom.tables.table import first_true
from rankloom.text import Analyzer
from rankloom.towers.encoder import Ensemble
from rankloom.towers.inputs import Side
from rankloom.towers.pretrained import PretrainedEncoder

MAIN = "main"
PRETRAINED = "pretrained"
CASCADE = "cascade"  # re-scores what MAIN retrieves, and has no index of its own


@dataclass(frozen=True)
class Tuning:
    """What it takes to build and tune one embedding's index, whenever a segment needs one."""

    queries: np.ndarray  # (q, d) a sample
    distances: np.ndarray  # from held-out queries to their nearest relevant document
    settings: IndexSettings

    @property
    def radius(self) -> float:
        if self.settings.radius is not None:
            return self.settings.radius
        return (
            float(np.quantile(self.distances, self.settings.radius_coverage)) if len(self.distances) else 0.0
        )


@dataclass(frozen=True)
class Models:
    schema: Schema
    context: tuple[Field, ...]
    settings: Settings  # with what was inferred or tuned filled in
    pretrained: PretrainedEncoder | None = None
    towers: dict[str, Ensemble] = field(default_factory=dict)
    memory: Memory | None = None
    ranker: Any = None  # one of the four in `rankloom.ltr`
    fused: tuple[str, ...] = ("keyword",)  # the sources whose ranks order the hits when there is no ranker
    tuning: dict[str, Tuning] = field(default_factory=dict)  # of each embedding and vector field
    requested: Settings | None = None  # as the user gave them, for a refit
    relevance: RelevanceFilter | None = None

    @cached_property
    def radii(self) -> dict[str, float]:
        return {name: max(tuning.radius, 0) for name, tuning in self.tuning.items()}

    @cached_property
    def analyzer(self) -> Analyzer:
        return Analyzer(self.settings.text.language or "english")

    @property
    def embeddings(self) -> list[str]:
        """The names of those that retrieve. The first is the default."""
        return [name for name in self.towers if name != CASCADE] + [PRETRAINED] * (
            self.pretrained is not None
        )

    def read_queries(self, texts: Sequence[str], context: Table | None) -> Records:
        """All that can be known of queries without the towers."""
        records = analyze_queries(texts, context, self.context, self.analyzer)
        if self.pretrained is None:
            return records
        return records.with_embeddings({PRETRAINED: self.pretrained.encode(texts, "query")})

    def notice_missing_context(self, table: Table) -> None:
        if missing := [name for each in self.context for name in each.columns if name not in table.columns]:
            notice(f"{table.name} lacks the context {', '.join(missing)}; its searches run without it.")
        numeric = [each.name for each in self.context if each.kind == "number"]
        for name in (name for name in numeric if name not in missing):
            if (row := first_true(table.lenient_numbers(name)[1])) is not None:
                notice(f"{table.place(row)}: `{name}` is not a number, so that search runs without it.")

    def embed(self, records: Records, side: Side) -> dict[str, np.ndarray]:
        return {name: towers.encode(records, side) for name, towers in self.towers.items()}

    def as_requested(self, requested: Settings) -> "Models":
        """Remember what the user asked for, and forget what served one run alone, such as --encoding."""
        own = {name: getattr(requested, name) for name in ("columns", "tables", "pretrained")}
        return replace(self, settings=self.settings.but(**own), requested=requested)

    def save(self, folder: Path) -> None:
        tree = {
            "schema": self.schema.model_dump(),
            "context": [each.model_dump() for each in self.context],
            "settings": self.settings.model_dump(),
            "prefixes": self.pretrained and self.pretrained.prefixes,
            "towers": {name: towers.to_tree() for name, towers in self.towers.items()},
            "memory": self.memory and self.memory.to_tree(),
            "has_ranker": self.ranker is not None,
            "fused": list(self.fused),
            "tuning": {
                name: vars(each) | {"settings": each.settings.model_dump()}
                for name, each in self.tuning.items()
            },
            "requested": self.requested and self.requested.model_dump(),
            "relevance": self.relevance and self.relevance.to_tree(),
        }
        save_tree(folder, tree)
        if self.pretrained:
            self.pretrained.save(folder / PRETRAINED)
        if self.ranker is not None:
            self.ranker.save(folder / "ranker.json")

    @classmethod
    def load(cls, folder: Path) -> "Models":
        try:
            return cls._from_tree(load_tree(folder), folder)
        except pydantic.ValidationError as error:  # The files' checksums are right, so this is no damage.
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"{folder} is from a newer rankloom: this one does not understand its `{place}`. "
                "Upgrade to open it."
            ) from None

    @classmethod
    def _from_tree(cls, tree: dict[str, Any], folder: Path) -> "Models":
        """A setting that the tree lacks takes its default, so a new one must default to the old behaviour."""
        prefixes = tree["prefixes"]
        return cls(
            Schema(**tree["schema"]),
            tuple(Field(**each) for each in tree["context"]),
            Settings(**tree["settings"]),
            prefixes and PretrainedEncoder(folder / PRETRAINED, prefixes["query"], prefixes["document"]),
            {name: Ensemble.from_tree(towers) for name, towers in tree["towers"].items()},
            tree["memory"] and Memory.from_tree(tree["memory"]),
            ltr.load(folder / "ranker.json") if tree["has_ranker"] else None,
            tuple(tree["fused"]),
            {
                name: Tuning(**each | {"settings": IndexSettings(**each["settings"])})
                for name, each in tree["tuning"].items()
            },
            tree["requested"] and Settings(**tree["requested"]),
            tree["relevance"] and RelevanceFilter.from_tree(tree["relevance"]),
        )
