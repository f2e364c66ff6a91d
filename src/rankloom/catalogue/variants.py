"""An export's rows as documents: one for each variant, with its product's fields."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from rankloom._console import notice
from rankloom.catalogue.export import Export, rows_of
from rankloom.catalogue.hidden import HIDDEN, with_hidden
from rankloom.catalogue.options import (
    NO_OPTION,
    listed_variants,
    pair_columns,
    split_options,
    with_option_fields,
)
from rankloom.tables.schema import Kind
from rankloom.tables.table import first_true

_EXPORT_TOGETHER = "Export products together with their variants."


@dataclass(frozen=True)
class Documents:
    export: Export  # a row for each document
    paths: pl.Series  # `product/option/option`, an id for a variant that has no other
    options: dict[str, Kind | None]
    left_out: dict[str, int]  # what rows are no documents -> how many


def as_documents(export: Export, known: Collection[str] = ()) -> Documents:
    """`known` are the engine's columns."""
    platform, rows = export.platform, len(export.table)
    export = _without_translations(export)
    translations = rows - len(export.table)
    export, products, listed = _linked(export)
    only_pictures = _only_add_pictures(export, products)
    paths = _paths(export, only_pictures)
    export, options = split_options(export, products, listed)
    export = with_hidden(_with_all_pictures(export, products), products)
    export = _inheriting(export, products)
    is_product = np.zeros(len(products), bool)
    is_product[products[products != np.arange(len(products))]] = platform.has_product_rows
    keep = ~(is_product | only_pictures)
    left_out = {
        "only add a picture": int(only_pictures.sum()),
        "are products, which their variants stand for": int(is_product.sum()),
        "repeat a product for another store view": translations,
    }
    options = options.filter(keep[options["row"].to_numpy()])
    options = options.with_columns(row=(keep.cumsum() - 1)[options["row"].to_numpy()])
    export, kinds = with_option_fields(export.filter(keep), options, known)
    return Documents(export, paths.filter(keep), kinds, left_out)


def _without_translations(export: Export) -> Export:
    skus, is_view = export.text(export.platform.sku), export.text(export.platform.translation).is_not_null()
    has_default = rows_of(skus, skus.filter(~is_view)) >= 0
    return export.filter(~(is_view.to_numpy() & (has_default | ~skus.is_first_distinct().to_numpy())))


def _linked(export: Export) -> tuple[Export, np.ndarray, pl.DataFrame]:
    """The export with its product column filled, the row of each row's product, and the options listed there.

    A row that is no variant is its own product.
    """
    table, platform = export.table, export.platform
    named, skus, listed = export.text(platform.product), export.text(platform.sku), listed_variants(export)
    column = export.column(platform.product)
    listed = listed.with_columns(product=skus.gather(listed["row"]), row=rows_of(listed["sku"], skus))
    listed = listed.filter(pl.col("row") >= 0).cast({"row": pl.UInt32})
    if platform.variant_list:
        owners = listed.unique(["row", "product"], maintain_order=True)
        if (at := first_true(~owners["row"].is_first_distinct())) is not None:
            notice(f"{table.place(owners['row'][at])}: a variant of several products counts as the first's.")
        owners = owners.unique("row", keep="first")
        named = named.clone().scatter(owners["row"], owners["product"])
        unlisted = (export.text(platform.visibility) == platform.variant_visibility) & named.is_null()
        if (row := first_true(unlisted.fill_null(False))) is not None:
            notice(
                f"{table.place(row)}: no product in this table lists this row as a variant, so it is hidden "
                f"and inherits nothing ({unlisted.sum():,} in all). {_EXPORT_TOGETHER}"
            )
    if platform.has_product_rows:
        ids = export.text("id").str.strip_suffix(".0")
        by_sku, by_id = rows_of(named, skus), rows_of(named.str.strip_prefix("id:"), ids)
        products = np.where(by_sku >= 0, by_sku, by_id)
        found = pl.Series(products).set(pl.Series(products < 0), None)
        named = skus.fill_null("id:" + ids).gather(found).fill_null(named)
        export = export.with_columns({column or platform.product: named})
        orphans = (products < 0) & named.is_not_null().to_numpy()
        if pair_columns(export) and (row := first_true(orphans)) is not None:
            notice(
                f"{table.place(row)}: the product {named[row][:60]!r} is not in this table, so its variant "
                f"inherits nothing ({orphans.sum():,} in all). {_EXPORT_TOGETHER}"
            )
    else:
        if column and not platform.has_ids:
            table.filled_text(column)
        titled = rows_of(named, named.set(export.text(platform.title).is_null(), None))
        products = np.where(titled >= 0, titled, rows_of(named, named))
        if platform.pictures and (row := first_true((titled < 0) & (products >= 0))) is not None:
            raise table.error(row, f"no row of {named[row][:60]!r} has a title. Give its first row too.")
    products = np.where(products >= 0, products, np.arange(len(table)))
    return export, products, listed.filter(pl.col("name") != "sku").select("row", "name", "value")


def _only_add_pictures(export: Export, products: np.ndarray) -> np.ndarray:
    """(rows,) marks a product's further rows that have nothing of a variant's own."""
    platform = export.platform
    marks = (products != np.arange(len(products))) & bool(platform.pictures)
    for name in [*export.columns([platform.sku, "price", "barcode"]), *(v for _, v in pair_columns(export))]:
        marks &= export.text(name).is_null().to_numpy()
    return marks


def _paths(export: Export, only_pictures: np.ndarray) -> pl.Series:
    """A product's name in the export and the variant's options, or its SKU if options don't tell it apart."""

    def joined(parts: list[pl.Series]) -> pl.Series:
        return pl.select(pl.concat_str(parts, separator="/", ignore_nulls=True)).to_series()

    product = export.text(export.platform.product)
    values = [
        export.text(value).replace(NO_OPTION, None).alias(str(value)) for _, value in pair_columns(export)
    ]
    paths = joined([product, *values]).set(product.is_null() | pl.Series(only_pictures), None)
    skus = export.text(export.platform.sku).set(~paths.is_duplicated(), None)
    return joined([paths.alias("path"), skus.alias("sku")]).set(paths.is_null(), None)


def _with_all_pictures(export: Export, products: np.ndarray) -> Export:
    """Each row gets lists of all of its product's pictures, their positions and their captions."""
    if not (names := export.columns(export.platform.pictures)):
        return export
    cells = pl.DataFrame([export.table.text(name) for name in names])
    given = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    lists = cells.fill_null("").with_columns(pl.Series("\0product", products)).filter(given)
    lists = lists.group_by("\0product").agg(pl.all())
    lists = pl.DataFrame({"\0product": products}).join(lists, "\0product", "left", maintain_order="left")
    is_filled = {name: pl.col(name).list.join("") != "" for name in names}
    return export.with_columns(lists.select(pl.when(is_filled[name]).then(name) for name in names).to_dict())


def _folded(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().str.replace_all(r"\s+", " ")


def _inheriting(export: Export, products: np.ndarray) -> Export:
    table, platform, rows = export.table, export.platform, np.arange(len(products))
    own = {"id", HIDDEN, *export.matching(platform.own)}
    prose, paths = export.columns(platform.prose), export.columns(platform.paths)
    columns = {}
    for name in (name for name in table.columns if name not in own):
        text = table.text(name)
        column = table.frame[name].gather(np.where(text.is_null().to_numpy(), products, rows))
        if name in prose:
            product = text.gather(products)
            repeats = pl.lit(_folded(text)).str.contains(pl.lit(_folded(product)), literal=True)
            adds = ~pl.select(repeats).to_series().fill_null(True)
            separator = " - " if name == export.column(platform.title) else "\n"
            column = (product + separator + text).zip_with(adds, column.cast(pl.String))
        elif name in paths and column.dtype == pl.List and platform.has_product_rows:
            both = column.fill_null([]).list.concat(column.gather(products).fill_null([]))
            merged = pl.when(column.is_not_null()).then(both.list.unique(maintain_order=True))
            column = pl.select(merged).to_series()
        columns[name] = column
    return export.with_columns(columns)
