"""`[access]`: the engine as the public key sees it, where private fields and other documents don't exist."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from rankloom._errors import InputError
from rankloom.query.expressions import Expression, listed_fields, parse
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.stores.protocol import Reader, Snapshot
from rankloom.stores.rules import StoredRules
from rankloom.tables.schema import Field, Schema


@dataclass(frozen=True, kw_only=True, eq=False)
class PublicModels(Models):
    """Requests are read against these, which lack the private fields. Ranking uses the `whole`."""

    whole: Models

    @cached_property
    def where(self) -> Expression | None:
        return public_filter(self.whole)

    @cached_property
    def private_names(self) -> set[str]:
        return set(map(self.whole.settings.our_name, self.settings.access.private)) | {
            column for field in self.whole.schema.fields if field.private for column in field.columns
        }

    def shown(self, document: dict[str, Any], parent: str = "") -> dict[str, Any]:
        """An object's keys are fields too, such as `supplier.cost`."""
        ours = self.whole.settings.our_name
        return {
            name: self.shown(value, f"{parent}{name}.") if isinstance(value, dict) else value
            for name, value in document.items()
            if not _is_under(ours(parent + name), self.private_names)
        }


class _PublicCommit(NamedTuple):
    token: str
    rules: StoredRules
    snapshot: Snapshot
    models: PublicModels


class _PublicReader(NamedTuple):
    commit: _PublicCommit
    whole: Reader[Models]

    def fields(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        return list(map(self.commit.models.shown, self.whole.fields(ids)))


def public_reader(reader: Reader[Models]) -> Reader[Models]:
    commit = reader.commit
    if not commit.models.settings.access.restricts:
        return reader
    models = _public_models(commit.models)
    snapshot = commit.snapshot.within(models.where) if models.where else commit.snapshot
    return _PublicReader(_PublicCommit(commit.token, commit.rules, snapshot, models), reader)


def unrestricted(models: Models) -> Models:
    return models.whole if isinstance(models, PublicModels) else models


def with_private_fields(schema: Schema, settings: Settings) -> Schema:
    """A misspelt name is refused, since it must not pass for a secret kept."""
    for name in settings.access.private:
        if not any(_is_named(field, {settings.our_name(name)}) for field in schema.fields):
            known = listed_fields(list(schema.by_name))
            raise InputError(f"[access] private names `{name}`, but the fields are: {known}.")
    names = set(map(settings.our_name, settings.access.private))
    marked = [each.model_copy(update={"private": _is_named(each, names)}) for each in schema.fields]
    needed = {schema.title: "is the title", settings.catalogue.product: "groups variants"}
    needed |= {settings.catalogue.id: "is the id"} | dict.fromkeys(settings.text.weights, "has a weight")
    for each in marked:
        if each.private and each.name in needed:
            raise InputError(f"[access] cannot make `{each.name}` private, since it {needed[each.name]}.")
    return Schema(fields=tuple(marked), title=schema.title)


def _public_models(models: Models) -> PublicModels:
    # Kept on the models, so that both go together.
    if (public := vars(models).get("public")) is None:
        private = {each.name for each in models.schema.fields if each.private}
        shown = tuple(each for each in models.schema.fields if not each.private)
        renames = {ours: theirs for ours, theirs in models.settings.columns.items() if ours not in private}
        parts = {each.name: getattr(models, each.name) for each in fields(models)}
        parts["schema"] = Schema(fields=shown, title=models.schema.title)
        parts["settings"] = models.settings.but(columns=renames)
        parts["tuning"] = {name: each for name, each in models.tuning.items() if name not in private}
        public = vars(models)["public"] = PublicModels(**parts, whole=models)
    return public


def public_filter(models: Models) -> Expression | None:
    """What a document must match for the public key to see it."""
    if (source := models.settings.access.where) is None:
        return None
    try:
        return parse(source, models.schema, models.analyzer, None)
    except InputError as error:
        raise InputError(f"[access] where cannot be used. {error}") from None


def _is_named(field: Field, names: set[str]) -> bool:
    return any(_is_under(each, names) for each in (field.name, *field.columns))


def _is_under(name: str, names: set[str]) -> bool:
    return name in names or ("." in name and _is_under(name.rpartition(".")[0], names))
