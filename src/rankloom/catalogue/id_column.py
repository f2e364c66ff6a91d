"""Which column holds the ids, in a table that has no `id`."""

import re

from rankloom.tables import MissingColumn, Table
from rankloom.tables.headers import lacks_column
from rankloom.tables.table import first_true

# The plainest first. A barcode is the id only where no column is named as an SKU is.
_RANKS = (
    r"((variant|product|item)_?)?sku(_?(id|code))?|(url_)?handle|_id|uuid|asin|artikel(nummer|_?nr\.?)"
    r"|(product|item|variant|article|doc|document)_?(id|code|number|no\.?)"
    r"|(商品|产品|產品|宝贝|规格|規格|sku)_?(编码|編碼|编号|編號|id)",
    r"code|ref|reference|guid|slug|(商品)?(货号|貨號)|编号|編號|编码|編碼|商家编码",
    r"gtin|ean(13)?|upc|isbn_?(1[03])?|barcode|(商品)?条形?码",
    r"\w+_id",
)
ID_NAMES = re.compile("|".join(_RANKS))


def is_complete_and_unique(table: Table, name: str) -> bool:
    values = table.text(name)
    return not values.null_count() and values.n_unique() == len(values)


def id_column(table: Table) -> str:
    """The table has a column that matches `ID_NAMES`."""
    ranked = ([name for name in table.columns if re.fullmatch(rank, name)] for rank in _RANKS)
    named = next(filter(None, ranked))
    usable = [name for name in named if is_complete_and_unique(table, name)]
    if len(usable) == 1:
        return usable[0]
    example = table.spellings[(usable or named)[0]]
    if usable:
        listed = " or ".join(f"`{table.spellings[name]}`" for name in usable[:10])
        advice = f'It could be {listed}. Choose one, as with id = "{example}"'
    else:
        values = table.text(named[0])
        row = first_true(values.is_null() | ~values.is_first_distinct()) or 0
        fault = "is empty" if values[row] is None else f"repeats {values[row][:60]!r}"
        advice = (
            f"`{example}` could be the id, but {fault} on {table.unit} {table.lines[row]}. "
            'Correct that, or set id = "its name" for another column'
        )
    message = f"{lacks_column(table.name, ['id'], table.columns)} {advice} under [columns] in rankloom.toml."
    raise MissingColumn(message, table.columns)
