"""What `fit` prints of the catalogue's columns."""

from collections import defaultdict

from rich.table import Table as Grid

from rankloom._console import stderr
from rankloom.tables import Table, cells
from rankloom.tables.schema import WORDED, Field, Schema

_MOST_ROWS = 16
_MOST_NAMES, _MOST_POOLED_NAMES = 60, 8  # of one kind, below the table


def print_columns(table: Table, schema: Schema, language: str) -> None:
    """A wide catalogue's title and fullest searched columns get a row each. The others are listed by kind."""
    stderr.print(f"{len(table):,} documents; stemming: {language}", style="bold")
    filled = {field.name: table.frame[field.columns[0]].count() for field in schema.fields}

    def importance(field: Field) -> tuple[bool, bool, int, bool]:
        return field.name == schema.title, field.kind != "stored", filled[field.name], field.kind in WORDED

    ranked = sorted((each for each in schema.fields if not each.pooled), key=importance, reverse=True)
    shown = {field.name for field in ranked[:_MOST_ROWS]}
    grid = Grid("column", "read as", "example", box=None, header_style="dim")
    left_out: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for field in schema.fields:
        reading = "text (the title)" if field.name == schema.title else _reading(field)
        if field.name in shown:
            grid.add_row(", ".join(field.columns), reading, _example(table, field))
        else:
            left_out[field.pooled, reading if filled[field.name] else "empty"].append("+".join(field.columns))
    stderr.print(grid)
    if left_out:
        stderr.print(f" {len(schema.fields) - len(shown):,} more columns are left out of this table:")
    for (is_pooled, reading), names in sorted(left_out.items()):
        most = _MOST_POOLED_NAMES if is_pooled else _MOST_NAMES
        more = f" and {len(names) - most:,} more" if len(names) > most else ""
        stderr.print(f"  {reading}{', rarely filled' * is_pooled}: {', '.join(names[:most])}{more}")


def _reading(field: Field) -> str:
    if field.kind in ("list", "path"):
        parted = f', parted by "{field.separator}"' * (field.separator != "|")
        return f"{field.kind}{' of numbers' * field.numeric}{parted}"
    described = {"stored": "stored, not searched", "vector": f"vector of {field.dimension}"}
    return described.get(field.kind, field.kind)


def _example(table: Table, field: Field) -> str:
    firsts = (cells.as_text(table.filled(name)[1].head(100)).drop_nulls() for name in field.columns)
    example = " ".join(", ".join(next(filter(str.strip, each), "") for each in firsts).split())
    return "".join(filter(str.isprintable, example[:48]))
