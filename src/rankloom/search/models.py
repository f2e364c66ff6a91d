"""Everything that a fit learns or chooses, apart from the index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pydantic

from rankloom import ltr
from rankloom._arrays import unit_rows
from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import load_tree, save_tree
from rankloom.index.indexer import PRETRAINED, Indexer, Tuning
from rankloom.labels.caller_lists import with_logged_lists
from rankloom.labels.popular import PopularQuery
from rankloom.records import Records, analyze_queries
from rankloom.search.past_searches import PastSearches
from rankloom.search.relevance_filter import RelevanceFilter
from rankloom.settings import Settings
from rankloom.tables import Table
from rankloom.tables.conventions import Conventions
from rankloom.tables.schema import Field, Schema
from rankloom.tables.table import first_true
from rankloom.text.analyzer import library_versions
from rankloom.towers.encoder import Ensemble
from rankloom.towers.pretrained import PretrainedEncoder

KEYWORD = "keyword"  # the source that every engine has
RECENT = "recent"  # the context that lists what the searcher has just clicked


@dataclass(frozen=True, kw_only=True, eq=False)
class Models(Indexer):
    context: tuple[Field, ...] = ()
    past_searches: PastSearches | None = None
    popular_queries: tuple[PopularQuery, ...] = ()  # of the labels, to be suggested
    ranker: Any = None  # one of the four in `rankloom.ltr`
    fused: tuple[str, ...] = (KEYWORD,)  # the sources whose ranks order the hits when there is no ranker
    useless: tuple[str, ...] = ()  # sources that propose nothing, since validation did better without them
    requested: Settings | None = None  # as the user gave them, for a refit
    relevance: RelevanceFilter | None = None
    # Under close matching, a candidate that scores within this of the best is a match, whatever its words.
    close_margin: float | None = None
    nonsense_cosine: float = 1.0  # Under the pretrained encoder, made-up words come this near to a document.
    knows_lists: bool = False  # whether its labels held searches of `rank`
    recent_weight: float | None = None  # of the session in the query tower; None if nothing reads the session

    @cached_property
    def radii(self) -> dict[str, float]:
        return {name: max(tuning.radius, 0) for name, tuning in self.tuning.items()}

    @property
    def has_own_recent(self) -> bool:
        """Whether its labels had an ordinary context of that name, which is then no session."""
        return any(RECENT in field.columns for field in self.context)

    def uses_source(self, name: str) -> bool:
        return name not in self.useless

    def read_queries(self, texts: Sequence[str], context: Table | None) -> Records:
        """All that can be known of queries without the towers."""
        records = with_logged_lists(analyze_queries(texts, context, self.context, self.analyzer), context)
        if self.pretrained is None:
            return records
        return records.with_embeddings({PRETRAINED: self.pretrained.encode(texts, "query")})

    def embedded(self, queries: Records) -> Records:
        """A tower is a gated sum of its groups. The session is one more: its documents' mean embedding."""
        vectors = self.embed(queries, "query")
        if self.recent_weight and RECENT in queries.extras:
            for name, own in vectors.items():
                vectors[name] = unit_rows(
                    own + self.recent_weight * queries.extras[RECENT, "embedding", name]
                )
        return queries.with_embeddings(vectors)

    def notice_missing_context(self, table: Table) -> None:
        if missing := [name for each in self.context for name in each.columns if name not in table.columns]:
            notice(f"{table.name} lacks the context {', '.join(missing)}; its searches run without it.")
        numeric = [each.name for each in self.context if each.kind == "number"]
        for name in (name for name in numeric if name not in missing):
            if (row := first_true(table.lenient_numbers(name)[1])) is not None:
                notice(f"{table.place(row)}: `{name}` is not a number, so that search runs without it.")

    def as_requested(self, requested: Settings) -> "Models":
        """Remember what the user asked for, and forget what served one run alone, such as --encoding."""
        own = {name: getattr(requested, name) for name in ("columns", "tables", "pretrained")}
        return replace(self, settings=self.settings.but(**own), requested=requested)

    def save(self, folder: Path) -> None:
        conventions = self.settings.conventions
        tree = {
            "schema": self.schema.model_dump(),
            "context": [each.model_dump() for each in self.context],
            "settings": self.settings.model_dump(),
            "conventions": {"decimal": conventions.decimal, "day_first": conventions.day_first},
            "prefixes": self.pretrained and self.pretrained.prefixes,
            "towers": {name: towers.to_tree() for name, towers in self.towers.items()},
            "memory": self.past_searches and self.past_searches.to_tree(),
            "popular_queries": [[each.text, each.searchers, each.clicked] for each in self.popular_queries],
            "has_ranker": self.ranker is not None,
            "fused": list(self.fused),
            "tuning": {name: each.to_tree() for name, each in self.tuning.items()},
            "useless": list(self.useless),
            "libraries": self.libraries,
            "close_margin": self.close_margin,
            "nonsense_cosine": self.nonsense_cosine,
            "knows_lists": self.knows_lists,
            "recent_weight": self.recent_weight,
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
            models = cls._from_tree(load_tree(folder), folder)
        except pydantic.ValidationError as error:  # The files' checksums are right, so this is no damage.
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(
                f"{folder} is from a newer rankloom: this one does not understand its `{place}`. "
                "Upgrade to open it."
            ) from None
        for name, fitted in models.libraries.items():
            if fitted != (installed := library_versions().get(name)):
                notice(
                    f"this engine was fitted with {name} {fitted}, and {installed} is installed. A few words "
                    "may now be analysed differently, and match less well until `rankloom refit`."
                )
        return models

    @classmethod
    def _from_tree(cls, tree: dict[str, Any], folder: Path) -> "Models":
        """A setting that the tree lacks takes its default, so a new one must default to the old behaviour."""
        prefixes = tree["prefixes"]
        return cls(
            schema=Schema(**tree["schema"]),
            context=tuple(Field(**each) for each in tree["context"]),
            settings=Settings(**tree["settings"]).with_conventions(
                Conventions(**tree.get("conventions", {}))
            ),
            pretrained=prefixes
            and PretrainedEncoder.load(folder / PRETRAINED, prefixes["query"], prefixes["document"]),
            towers={name: Ensemble.from_tree(towers) for name, towers in tree["towers"].items()},
            past_searches=tree["memory"] and PastSearches.from_tree(tree["memory"]),
            popular_queries=tuple(PopularQuery(*each) for each in tree.get("popular_queries", ())),
            ranker=ltr.load(folder / "ranker.json") if tree["has_ranker"] else None,
            fused=tuple(tree["fused"]),
            tuning={name: Tuning.from_tree(each) for name, each in tree["tuning"].items()},
            useless=tuple(tree.get("useless", ())),
            libraries=tree.get("libraries", {}),
            close_margin=tree.get("close_margin"),
            nonsense_cosine=tree.get("nonsense_cosine", 1.0),
            knows_lists=tree.get("knows_lists", False),
            recent_weight=tree.get("recent_weight"),
            requested=tree["requested"] and Settings(**tree["requested"]),
            relevance=tree["relevance"] and RelevanceFilter.from_tree(tree["relevance"]),
        )
