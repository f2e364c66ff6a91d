"""`rankloom.toml`: every inferred or tuned choice that a user may override. See docs/settings.md."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from rankloom._errors import InputError
from rankloom.settings.index import IndexSettings
from rankloom.settings.labels import LabelSettings
from rankloom.settings.section import Section
from rankloom.settings.towers import TowerSettings
from rankloom.tables import Table, TableSource, canonical, read_table
from rankloom.tables.conventions import Conventions
from rankloom.tables.ids import with_ids
from rankloom.tables.schema import Kind


class TableSettings(Section):
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None


class CatalogueSettings(Section):
    platform: Literal["shopify", "woocommerce", "magento", "google", "none"] | None = None
    id: str | None = None
    product: str | None = None

    @pydantic.field_validator("id", "product")
    @classmethod
    def _use_canonical_name(cls, name: str | None) -> str | None:
        return name and canonical(name)


class AccessSettings(Section):
    private: tuple[str, ...] = ()
    where: str | None = None

    @property
    def restricts(self) -> bool:
        return bool(self.private) or self.where is not None


class TextSettings(Section):
    language: str | None = None
    title: str | None = None
    weights: dict[str, Annotated[float, Field(ge=0, le=100)]] = Field(default_factory=dict)

    @pydantic.field_validator("weights")
    @classmethod
    def _use_canonical_names(cls, weights: dict[str, float]) -> dict[str, float]:
        return {canonical(name): weight for name, weight in weights.items()}


class PretrainedSettings(Section):
    model: str | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None

    @property
    def prefixes(self) -> tuple[str | None, str | None]:
        return self.query_prefix, self.document_prefix


class RankerSettings(Section):
    kind: Literal["lambdamart", "mart", "ranknet", "lambdarank", "none"] = "lambdamart"
    trees: PositiveInt | None = None
    leaves: Annotated[int, Field(ge=2)] | None = None
    learning_rate: PositiveFloat | None = None
    embedding_features: tuple[Literal["cosine", "hadamard", "raw"], ...] = ("cosine",)
    candidates: Annotated[int, Field(ge=1, le=1000)] = 100
    folds: Annotated[int, Field(ge=2, le=20)] = 4
    max_queries: Annotated[int, Field(ge=100)] = 12_000


class Settings(Section):
    columns: dict[str, str] = Field(default_factory=dict)
    fields: dict[str, Kind] = Field(default_factory=dict)
    tables: TableSettings = TableSettings()
    catalogue: CatalogueSettings = CatalogueSettings()
    access: AccessSettings = AccessSettings()
    text: TextSettings = TextSettings()
    labels: LabelSettings = LabelSettings()
    towers: TowerSettings = TowerSettings()
    pretrained: PretrainedSettings = PretrainedSettings()
    index: IndexSettings = IndexSettings()
    ranker: RankerSettings = RankerSettings()
    # Learned by a fit and not set by users. It travels here since every table is read under the settings.
    _conventions: Conventions = pydantic.PrivateAttr(default_factory=Conventions)

    @pydantic.field_validator("columns", "fields")
    @classmethod
    def _use_canonical_names(cls, named: dict[str, Any]) -> dict[str, Any]:
        return {canonical(name): value for name, value in named.items()}

    def but(self, **changes: Any) -> Self:
        return super().but(**changes).with_conventions(self.conventions)

    @property
    def conventions(self) -> Conventions:
        return self._conventions

    def with_conventions(self, conventions: Conventions) -> Self:
        copy = self.model_copy()
        copy._conventions = conventions
        return copy

    def with_encoding(self, encoding: str | None) -> "Settings":
        return self.but(tables=self.tables.but(encoding=encoding)) if encoding else self

    def our_name(self, column: str) -> str:
        """What a column of the user's documents or context is called after `[columns]`."""
        name = canonical(column)
        renamed = (ours for ours, theirs in self.columns.items() if canonical(theirs) == name)
        return next((ours for ours in renamed if ours != "doc_id"), name)

    def read(
        self,
        source: TableSource,
        required: Sequence[str],
        name: str,
        encoding: str | None = None,
        id_names: re.Pattern[str] | None = None,
    ) -> Table:
        """Read one of the user's tables under these settings. A `Table` has been read already.

        With `id_names`, a column that matches does in place of `id`, and the caller makes the ids.
        """
        if isinstance(source, Table):
            return source
        # `id` and `doc_id` may rename one column of the user's, each in its own kind of table.
        foreign = "doc_id" if "id" in required else "id"
        renames = {ours: theirs for ours, theirs in self.columns.items() if ours != foreign}
        encoding = encoding or self.tables.encoding
        own_id = self.catalogue.id if "id" in required and id_names is None else None
        id_names = re.compile(re.escape(own_id)) if own_id else id_names
        table = read_table(source, required, encoding, renames=renames, name=name, id_names=id_names)
        if own_id in table.columns:
            table = with_ids(table, table.text(own_id))
        return replace(self.applied_to(table), follows_catalogue="id" in required)

    def applied_to(self, table: Table) -> Table:
        """The table, with what is known here of how its numbers and dates are written."""
        return replace(
            table, decimal=self.tables.decimal, day_first=self.tables.day_first, conventions=self.conventions
        )


Config = str | os.PathLike[str] | Mapping[str, Any] | None


def load_settings(config: Config, **overrides: dict[str, Any]) -> Settings:
    """Settings from a TOML file or a dict of the same shape, then any `overrides` that are not None."""
    name = "the settings"
    if isinstance(config, str | os.PathLike):
        name = os.fspath(config)
        try:
            config = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            raise InputError(f"{name} does not exist. Check the path.") from None
        except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"{name} is not UTF-8 TOML: {error}") from None
    try:
        merged = Settings.model_validate(config or {}).model_dump()
        for section, values in overrides.items():
            merged[section] |= {key: value for key, value in values.items() if value is not None}
        return Settings.model_validate(merged)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"In {name}, {place}: {cause}. docs/settings.md lists the settings.") from None
