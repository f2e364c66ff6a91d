"""Detecting rows of a sheet that are not data: totals, subtotals, and notes below the table."""

import re

import numpy as np

from rankloom.tables import cells
from rankloom.tables.table import Table, first_true

_TOTAL_WORDS = (
    r"(grand |sub-?|sous-)?totals?( g[eé]n[eé]ral)?|totale( complessivo)?|(eind)?totaal|sum|summ?a|somme"
    r"|(gesamt|zwischen)?(summe|ergebnis)|gesamt|razem|celkem|итого|всего|[合总總小]\s*[计計]|汇总"
)
_LABEL = re.compile(rf"(?i)\s*({_TOTAL_WORDS})\s*[:：]?\s*")
_LABEL_AS_ID = rf"(?i)^({_TOTAL_WORDS})([\s:：(（].*)?$|\s({_TOTAL_WORDS})$"
_PROSE = r"[\s:：]"
_FEWEST_FOR_UNLABELLED = 6  # among fewer numbers, the last is too often their sum by chance


def refuse_totals(table: Table, is_last: bool, id_column: str | None) -> None:
    """`is_last` says that these rows end the file."""
    if len(table) < 2:
        return
    row = _total_among_ids(table, id_column) if id_column else None
    if row is not None or (is_last and _ends_with_total(table)):
        raise table.error(-1 if row is None else row, "this looks like a totals row. Remove it.")
    if id_column and len(table.columns) > 1 and (row := _note_among_ids(table, id_column)) is not None:
        raise table.error(row, "this looks like a note, not a document. Remove the row, or fill it in.")


def _ends_with_total(table: Table) -> bool:
    """Whether the last row is a totals row.

    A real record may be called "Total", so a row with such a label must also have an empty cell or hold a
    column's sum. A row without the label must do both.
    """
    filled = [str(cell) for cell in table.frame.row(-1) if cell is not None and str(cell).strip()]
    has_gap = len(filled) < len(table.columns)
    if filled and _LABEL.fullmatch(filled[0]):
        return has_gap or _ends_with_sum(table, 3)
    is_last = np.arange(len(table)) == len(table) - 1
    return (
        has_gap and _lack_a_usual_cell(table, is_last)[-1] and _ends_with_sum(table, _FEWEST_FOR_UNLABELLED)
    )


def _ends_with_sum(table: Table, fewest: int) -> bool:
    last = table.take(np.array([len(table) - 1]))
    for name in table.columns:
        if last.text(name).str.contains(r"^\W*\d[\d\W]*$").any():
            for decimal in ".,":
                values = cells.parse_numbers(table.text(name), decimal)[0].fill_null(0).to_numpy()
                is_sum = values[-1] != 0 and np.isclose(values[-1], values[:-1].sum())
                if is_sum and np.count_nonzero(values) >= fewest:
                    return True
    return False


def _total_among_ids(table: Table, id_column: str) -> int | None:
    labelled = table.text(id_column).str.contains(_LABEL_AS_ID).fill_null(False).to_numpy()
    return first_true(_lack_a_usual_cell(table, labelled)) if 0 < labelled.sum() < len(table) else None


def _note_among_ids(table: Table, id_column: str) -> int | None:
    """The first row whose id is prose and whose other cells are empty, if most ids are codes."""
    worded = table.text(id_column).str.contains(_PROSE).fill_null(False).to_numpy()
    if not 0 < worded.sum() < len(table) / 2:
        return None
    notes = table.filter(worded)
    return (
        None
        if any(notes.text(name).count() for name in table.columns if name != id_column)
        else first_true(worded)
    )


def _lack_a_usual_cell(table: Table, suspects: np.ndarray) -> np.ndarray:
    """Marks the suspects that leave empty a column which every other row fills."""
    own = table.filter(suspects)
    gaps = (table.text(name).is_null().to_numpy() for name in table.columns if own.text(name).null_count())
    return np.any([np.zeros(len(table), bool), *(gap for gap in gaps if not gap[~suspects].any())], axis=0)
