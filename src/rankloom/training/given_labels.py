"""The labels that a fit was given. They are kept, so that a refit from a day's clicks adds to them."""

from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from rankloom._errors import InputError
from rankloom._storage import Damaged
from rankloom.labels.caller_lists import CALLER_HITS, NO_TEXT
from rankloom.labels.labels import TOP_GRADE
from rankloom.stores.folder.attachments import LABELS, read_attachments
from rankloom.training.dataset import Dataset

JUDGED = "query", "doc_id", "grade"
IS_JUDGMENT = "Is judgment"  # not a canonical name, so no context column has it


def labels_to_keep(dataset: Dataset) -> bytes | None:
    """The labels of a fit as a Parquet file, as judgments on the scale of clicks."""
    if dataset.searches is None:
        return None
    labels = dataset.searches.labels
    # Unclicked results are not kept: as judgments of 0, they would overrule later clicks.
    has_query = (labels.searches.text("query") != NO_TEXT).to_numpy()[labels.docs.owners]
    (kept,) = np.nonzero(((labels.grades > 0) | (labels.shape == "judgments")) & has_query)
    table = labels.searches.select([name for name in labels.searches.columns if name != CALLER_HITS])
    kinds = {name: field.kind for field in dataset.models.context for name in field.columns}
    numbers = [name for name in table.columns if kinds.get(name) in ("number", "location")]
    parsed = [pl.Series(name, table.lenient_numbers(name)[0]).fill_nan(None) for name in numbers]
    searches = pl.DataFrame(map(as_text, table.frame.with_columns(parsed)))
    frame = searches[labels.docs.owners[kept]].with_columns(
        pl.lit(labels.shape == "judgments").alias(IS_JUDGMENT),
        doc_id=pl.Series(dataset.ids).gather(labels.docs.values[kept]),
        grade=TOP_GRADE * labels.grades[kept].astype(float) / labels.grades.max(),
    )
    frame.write_parquet(file := BytesIO())
    return file.getvalue()


def given_labels(folder: Path) -> pl.DataFrame | None:
    """Those that the live models were committed with."""
    try:
        if (content := read_attachments(folder, LABELS)[1][LABELS]) is None:
            return None
        return pl.read_parquet(content).with_columns(*JUDGED, IS_JUDGMENT)  # Fails unless it is our table.
    except (Damaged, pl.exceptions.PolarsError):
        raise InputError(
            f"In {folder}, {LABELS} is damaged. Give `refit` the labels again, or restore a backup."
        ) from None


def as_text(column: pl.Series) -> pl.Series:
    """Spelled as the log spells a context."""
    if column.dtype == pl.List:
        encoded = column.to_frame("x").select(pl.struct("x").struct.json_encode().str.slice(5).str.head(-1))
        return encoded.to_series().set(column.is_null(), None).alias(column.name)
    return column.cast(pl.String)
