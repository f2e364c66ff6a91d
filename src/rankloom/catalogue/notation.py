"""Cells that a platform writes in its own way, rewritten as any table would hold them."""

from collections.abc import Collection

import polars as pl

from rankloom.catalogue.export import Export, comma_lists
from rankloom.tables import canonical

_AMOUNT = r"^([\d.,\s]*\d)\s*([A-Z]{3})$"
_ESCAPES = {r"\n": "\n", "\x1f": r"\n"}


def with_known_headers(export: Export, known: Collection[str]) -> Export:
    """A later export may have the platform's other set of headers than the engine's fields came from."""
    for pair in export.platform.synonyms:
        for theirs, ours in pair, pair[::-1]:
            given, wanted, columns = canonical(theirs), canonical(ours), export.table.columns
            if given in columns and given not in known and wanted in known and wanted not in columns:
                export = export.with_columns({ours: export.table.frame[given]}).without([given])
    return export


def in_plain_notation(export: Export) -> Export:
    """Cells that are typed already, as in JSON, stay as they are."""
    platform, table = export.platform, export.table
    plain: dict[str, pl.Series] = {}

    def texts(columns: list[str]) -> list[tuple[str, pl.Series]]:
        names = (name for name in columns if table.frame[name].dtype == pl.String)
        return [(name, plain[name] if name in plain else table.text(name)) for name in names]

    for name, text in texts(export.matching(platform.marked)):
        plain[name] = text.str.strip_prefix("'")
    for column, meanings in platform.words.items():
        for name, text in texts(export.columns([column])):
            plain[name] = text.replace(dict(meanings))
    for name, text in texts(export.columns(platform.escaped)):
        plain[name] = text.str.replace_all(r"\\n", "\x1f", literal=True).str.replace_many(_ESCAPES)
    for name, text in texts(export.columns(platform.slashed)):
        plain[name] = text.str.replace_all(r"([^\\])/", "$1 > ").str.replace_all(r"\/", "/", literal=True)
    for name, text in texts(export.columns(platform.lists)):
        plain[name] = comma_lists(text)
    for name, text in texts(export.columns(platform.amounts)):
        plain[name] = text.str.replace(_AMOUNT, "$1")
        if "currency" not in (*table.columns, *plain) and (codes := text.str.extract(_AMOUNT, 2)).count():
            plain["currency"] = codes
    if platform.ids_are_skus and not export.column(platform.sku):
        plain[platform.sku] = export.text("id")
    return export.with_columns(plain)
