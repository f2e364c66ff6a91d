"""Reading documents: a fit guesses what its catalogue is, and later tables follow that guess."""

import re
from collections.abc import Collection

import polars as pl

from rankloom._console import notice, stderr
from rankloom._errors import InputError
from rankloom.catalogue.export import Export
from rankloom.catalogue.hidden import FOR_SHOPPERS, HIDDEN, with_hidden
from rankloom.catalogue.id_column import ID_NAMES, id_column, is_complete_and_unique
from rankloom.catalogue.kinds import with_default_kinds
from rankloom.catalogue.notation import in_plain_notation, with_known_headers
from rankloom.catalogue.platforms import PLATFORMS, Platform
from rankloom.catalogue.variants import Documents, as_documents
from rankloom.settings import Settings
from rankloom.tables import Table, TableSource, canonical
from rankloom.tables.ids import with_ids

_OPTIONS_PRINTED = 12
_PRODUCT = "product"  # the field of the handles, if [columns] renamed theirs to `id`


def read_catalogue(docs: TableSource, settings: Settings) -> tuple[Table, Settings]:
    """A fit's documents, and the settings with all that was guessed. A `Table` holds documents already."""
    if isinstance(docs, Table):
        return docs, settings
    table = settings.read(docs, ["id"], "the catalogue", id_names=_id_names(settings))
    chosen, options = settings.catalogue, {}
    chosen = chosen.but(platform=chosen.platform or _platform_of(table))
    if platform := PLATFORMS.get(chosen.platform or ""):
        documents = as_documents(in_plain_notation(Export(table, platform)))
        export, options = documents.export, documents.options
        product = export.column(platform.product)
        chosen = chosen.but(
            id=chosen.id or _id_source(export),
            product=chosen.product or (_PRODUCT if product == "id" else product),
        )
        _require_column(export.table, "id", chosen.id)
        table = _with_variant_ids(export, documents.paths, chosen.id)
        _print_guesses(documents, chosen.id, chosen.product)
    elif "id" not in table.columns:
        if chosen.id is None:
            chosen = chosen.but(id=(guess := id_column(table)))
            notice(
                f"{table.name} has no `id` column, so the ids are those in `{table.spellings[guess]}`. "
                'To use another, set id = "its name" under [columns] in rankloom.toml.'
            )
        table = with_ids(table, table.filled_text(_require_column(table, "id", chosen.id)))
    _require_column(table, "product", chosen.product)
    return table, with_default_kinds(table, settings.but(catalogue=chosen), options)


def read_documents(
    docs: TableSource, settings: Settings, known: Collection[str], encoding: str | None = None
) -> Table:
    """Further documents for an engine that has these settings, and the `known` columns."""
    platform = PLATFORMS.get(settings.catalogue.platform or "")
    if platform is None or isinstance(docs, Table):
        return settings.read(docs, ["id"], "the documents", encoding)
    table = settings.read(docs, ["id"], "the documents", encoding, _id_names(settings))
    export = in_plain_notation(with_known_headers(Export(table, platform), known))
    if _holds_documents(table, platform):
        return with_hidden(export).table
    documents = as_documents(export, known)
    return _with_variant_ids(documents.export, documents.paths, settings.catalogue.id)


def _id_names(settings: Settings) -> re.Pattern[str]:
    if renamed := settings.columns.get("id"):  # A name that is misspelt there must not pass for no setting.
        return re.compile(re.escape(canonical(renamed)))
    chosen = settings.catalogue.id
    return re.compile(f"{re.escape(chosen)}|{ID_NAMES.pattern}") if chosen else ID_NAMES


def _platform_of(table: Table) -> str | None:
    fitting = (name for name, each in PLATFORMS.items() if each.wrote(table))
    return next((name for name in fitting if not _holds_documents(table, PLATFORMS[name])), None)


def _holds_documents(table: Table, platform: Platform) -> bool:
    """Whether somebody gave each row an id, where the platform gives none."""
    has_ids = not platform.has_ids and canonical(table.spellings.get("id", "")) == "id"
    return has_ids and is_complete_and_unique(table, "id")


def _id_source(export: Export) -> str | None:
    """The SKUs if they can be the ids. Otherwise the product column, which stands for a variant's path."""
    table, platform = export.table, export.platform
    sku, product = export.column(platform.sku), export.column(platform.product)
    if "id" in table.columns and product != "id":
        return sku if sku != "id" and table.text("id").null_count() else None
    if sku and product != "id" and (platform.has_product_rows or is_complete_and_unique(table, sku)):
        return sku
    return product or id_column(table)


def _with_variant_ids(export: Export, paths: pl.Series, source: str | None) -> Table:
    product, column = export.column(export.platform.product), export.column(source)
    if product == "id":
        return export.with_columns({_PRODUCT: export.text("id"), "id": paths}).table
    has_paths = not export.platform.has_ids and not export.platform.has_product_rows
    ids = export.text(None if column == product else source)
    return with_ids(export.table, ids.fill_null(paths) if has_paths else ids)


def _require_column(table: Table, setting: str, name: str | None) -> str:
    if name and name not in table.columns:
        raise InputError(
            f"[catalogue] {setting} is `{name}`, but {table.name} has only: {', '.join(table.columns[:60])}."
        )
    return name or ""


def _print_guesses(documents: Documents, source: str | None, product: str | None) -> None:
    export, table = documents.export, documents.export.table
    ids = f"`{table.spellings[source or 'id']}`"
    if source and source == export.column(export.platform.product):
        ids += " and each variant's options" + (
            "" if source == "id" else ", since SKUs are missing or repeat"
        )
    lines = [f"ids: {ids}"]
    if product in table.columns and (named := table.text(product).drop_nulls()).len():
        lines.append(f"products: `{product}` names {named.n_unique():,}, with {len(named):,} variants")
    if options := list(documents.options):
        more = f" and {len(options) - _OPTIONS_PRINTED:,} more" * (len(options) > _OPTIONS_PRINTED)
        lines.append(f"options, as fields: {', '.join(options[:_OPTIONS_PRINTED])}{more}")
    lines += [
        f"no documents: {count:,} row(s) that {what}" for what, count in documents.left_out.items() if count
    ]
    stderr.print(
        f"{table.name} is read as a {export.platform.label}; [catalogue] in rankloom.toml overrides this.",
        style="bold",
        soft_wrap=True,
    )
    for line in lines:
        stderr.print(f" {line}", soft_wrap=True)
    if export.columns(export.platform.hiding) and (hidden := table.frame[HIDDEN].sum()):
        notice(
            f"{hidden:,} document(s) are drafts or hidden in the shop, and searches find them. "
            f"To keep them from shoppers, search with --where '{FOR_SHOPPERS}', or make that the `where` of "
            "[access]."
        )
