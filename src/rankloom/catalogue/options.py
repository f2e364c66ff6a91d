"""Options that an export lists as names and values, as one field for each name."""

from collections.abc import Collection
from itertools import count

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom.catalogue.export import Export, comma_lists
from rankloom.tables import canonical
from rankloom.tables.columns import scattered_column
from rankloom.tables.headers import MAX_COLUMNS
from rankloom.tables.schema import Kind

NO_OPTION = "Default Title"  # Shopify's value for a product without options
_RESERVED = "id", "hidden"
# Quotation marks may enclose a value, and then a comma inside it starts no pair.
_PAIR_START = r'(?:^|,)\s*(\w+)=((?:"[^"]*"\|?)*)'


def pair_columns(export: Export) -> list[tuple[str | None, str | None]]:
    """The column of each option's name, and that of its value."""
    pairs: list[tuple[str | None, str | None]] = []
    for number in count(1) if export.platform.option_pairs else ():
        name, value = (export.column(each.format(number)) for each in export.platform.option_pairs or ())
        if not (name or value):
            break
        pairs.append((name, value))
    return pairs


def listed_variants(export: Export) -> pl.DataFrame:
    """`row`, `sku`, `name` and `value` for each option of each variant that a product's row lists."""
    listed = export.text(export.platform.variant_list).str.replace_all(r"\|sku=", "\x1dsku=")
    entries = listed.str.split("\x1d").to_frame("entry").with_row_index("product").explode("entry")
    pairs = _named_values(entries["entry"])
    skus = pairs.filter(pl.col("name") == "sku").select("row", sku="value")
    pairs = pairs.join(skus, "row", maintain_order="left")
    return pairs.with_columns(row=entries["product"].gather(pairs["row"]))


def split_options(export: Export, products: np.ndarray, listed: pl.DataFrame) -> tuple[Export, pl.DataFrame]:
    """The export without its columns of options, and each option's `row`, `name`, `value` and `is_chosen`.

    A shopper chooses a variant by the options that are `is_chosen`; the others only describe it.
    `products` (rows,) is the row of each row's product. `listed` are the options that products list.
    """
    platform, pairs = export.platform, pair_columns(export)
    parts = [listed.with_columns(is_chosen=True)]
    for number, (name_column, value_column) in enumerate(pairs, 1):
        names, values = export.text(name_column), export.text(value_column).replace(NO_OPTION, None)
        names = names.fill_null(names.gather(products)).fill_null(f"Option {number}")
        parts.append(pl.DataFrame({"name": names, "value": values, "is_chosen": True}).with_row_index("row"))
    parts.append(_named_values(export.text(platform.attribute_list)).with_columns(is_chosen=False))
    options = pl.concat(parts).drop_nulls("value")
    if platform.has_product_rows:
        links = pl.Series("product", products, pl.UInt32).to_frame().with_row_index("row")
        inherited = links.join(options, left_on="product", right_on="row", maintain_order="left_right")
        inherited = inherited.join(options, ["row", "name"], "anti", maintain_order="left")
        options = pl.concat([options, inherited.drop("product")])
    used = export.columns(filter(None, [platform.attribute_list, platform.variant_list]))
    return export.without([*used, *(name for pair in pairs for name in pair if name)]), options


def with_option_fields(
    export: Export, options: pl.DataFrame, known: Collection[str]
) -> tuple[Export, dict[str, Kind | None]]:
    """Also gives the new fields, each with its kind if that is settled. `known` are the engine's columns."""
    table, platform = export.table, export.platform
    taken = {*table.columns, *map(canonical, table.spellings.values()), *_RESERVED}
    spellings: dict[str, str] = {}
    fields: dict[str, str] = {}
    for name in options["name"].unique(maintain_order=True):
        is_taken = canonical(name) in taken or canonical(f"Option {name}") in known
        spelling = f"Option {name}" if is_taken else name
        fields[name] = spellings.setdefault(canonical(spelling), spelling)
    if len(spellings) + len(table.columns) > MAX_COLUMNS:
        raise InputError(
            f"{table.name} has more than {MAX_COLUMNS:,} columns and options, which is the limit."
        )

    joined = pl.col("value").unique(maintain_order=True).str.join("," if platform.options_are_lists else "|")
    cells = options.with_columns(pl.col("name").replace(fields))
    cells = cells.group_by("name", "row").agg(joined, pl.col("is_chosen").any()).sort("row")
    if platform.options_are_lists:
        cells = cells.with_columns(value=comma_lists(cells["value"]), is_list=True)
    else:
        cells = cells.with_columns(is_list=pl.col("value").str.contains(r"\|") & ~pl.col("is_chosen"))
    by_name = cells.partition_by("name", as_dict=True)
    columns: dict[str, pl.Series] = {}
    kinds: dict[str, Kind | None] = {}
    for key, name in spellings.items():
        given = by_name[(name,)]
        values = dict(zip(given["row"].to_list(), given["value"].to_list(), strict=True))
        columns[name] = scattered_column(values, len(table))
        kinds[key] = "list" if given["is_list"].any() else "category" if given["is_chosen"].any() else None
    return export.with_columns(columns), kinds


def _named_values(text: pl.Series) -> pl.DataFrame:
    """`row`, `name` and `value`, from cells such as `color=Red,care=Wash cold, dry flat`."""
    pairs = text.str.replace_all(_PAIR_START, "\x1f${1}\x1e${2}").str.split("\x1f").to_frame("pair")
    pairs = pairs.with_row_index("row").explode("pair").filter(pl.col("pair") != "")
    parts = pl.col("pair").str.splitn("\x1e", 2).struct
    is_named, value = parts[1].is_not_null(), parts[1].fill_null(parts[0]).str.strip_chars()
    unquoted = value.str.slice(1).str.head(-1).str.replace_all(r'"\|"', "|").str.replace_all('""', '"')
    return pairs.select(
        "row",
        name=pl.when(is_named).then(parts[0]).otherwise(pl.lit("attributes")),
        value=pl.when(value.str.contains(r'(?s)^".*"$')).then(unquoted).otherwise(value).replace("", None),
    )
