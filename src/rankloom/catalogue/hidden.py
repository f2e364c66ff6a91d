"""Drafts and hidden products, which every platform marks in its own way, as one field."""

import numpy as np
import polars as pl

from rankloom.catalogue.export import Export
from rankloom.tables.cells import FLAG_WORDS

HIDDEN = "hidden"
FOR_SHOPPERS = f"(not (term {HIDDEN}:true))"


def with_hidden(export: Export, products: np.ndarray | None = None) -> Export:
    """A variant is hidden with its product. `products` (rows,) is the row of each row's product."""
    platform, table = export.platform, export.table
    if not export.columns(platform.hiding):
        return export
    hidden = table.flags(HIDDEN).copy() if HIDDEN in table.columns else np.zeros(len(table), bool)
    is_variant = export.text(platform.product).is_not_null().to_numpy()
    for name, values in platform.hiding.items():
        words = export.text(name).str.to_lowercase().str.replace(r"[.,]0+$", "").replace(FLAG_WORDS)
        hides = words.is_in(values).fill_null(False).to_numpy()
        # A variant is never "visible individually", yet shoppers find it through its product.
        hidden |= hides & ~is_variant if name == platform.visibility else hides
    return export.with_columns({HIDDEN: pl.Series(hidden if products is None else hidden | hidden[products])})
