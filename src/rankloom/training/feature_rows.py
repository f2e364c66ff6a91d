"""The cross-fitted rows that a ranker learns from, as a file for other trainers."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom._storage import replacing
from rankloom.evaluation.filtered_searches import notice_unusable_filters
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.stores.folder.store import FolderStore
from rankloom.tables import TableSource
from rankloom.training.dataset import Dataset, load_dataset
from rankloom.training.fitter import Fitter
from rankloom.training.ranker import Collected, collect
from rankloom.training.refit_inputs import documents_and_settings, training_settings
from rankloom.training.splits import FEWEST_QUERIES, choose_split

_LETOR_SUFFIXES = ".txt", ".letor"
_NAMING_COLUMNS = "qid", "query", "doc_id", "grade"
_HIGHEST_GRADE, _RESCALED_GRADE = 30, 4  # LightGBM takes whole grades up to 30.
_ROWS_AT_ONCE = 50_000


def write_features(
    folder: Path, labels: TableSource, path: Path, settings: Settings | None, seed: int, encoding: str | None
) -> tuple[int, int, int]:
    """The file appears whole or not at all. Returns its numbers of rows, searches and features."""
    if path.suffix.lower() not in (".parquet", *_LETOR_SUFFIXES):
        raise InputError(f"Cannot tell what format {path} should have. End it .parquet, .txt or .letor.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    if isinstance(labels, Path) and path.resolve() == labels.resolve():
        raise InputError(f"{path} holds the labels. Name another file to write.")
    with closing(FolderStore(folder, Models.load)) as store:
        since, table, requested = documents_and_settings(store, settings)
        dataset = load_dataset(table, labels, training_settings(requested, folder, since, encoding))
    rows = _cross_fitted(dataset, seed)
    with progress(f"Writing {path}"), replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            rows.write_parquet(draft)
        else:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(_as_letor(rows))
    return len(rows), rows["qid"].n_unique(), rows.width - len(_NAMING_COLUMNS)


def _cross_fitted(dataset: Dataset, seed: int) -> pl.DataFrame:
    """The searches that a fit keeps for validation and for its report are included."""
    searches = dataset.searches
    assert searches is not None
    if (count := searches.distinct_queries) < FEWEST_QUERIES:
        raise InputError(
            f"Cross-fitting needs {FEWEST_QUERIES} distinct queries with a relevant document; these labels "
            f"have {count}. Add more."
        )
    notice_unusable_filters(searches.labels, dataset.models)
    parts, split = choose_split(searches, dataset.models.settings.ranker, seed)
    first, train, validation = Fitter(dataset, seed).cross_fit(parts, split)
    sets = [train, validation, *collect(first.pipeline, parts, split.report)]
    rows = Collected.concatenate(sets)  # The first has no fusions, so none are joined.
    owners = rows.docs.owners
    naming = [
        pl.Series(owners + 1),
        parts.labels.searches.text("query").gather(rows.searches[owners]),
        pl.Series(dataset.ids).gather(rows.docs.values),
        pl.Series(_whole(rows.grades)),
    ]
    features = pl.from_numpy(rows.matrix, _portable(rows.names), orient="row")
    return pl.DataFrame(dict(zip(_NAMING_COLUMNS, naming, strict=True))).hstack(features)


def _whole(grades: np.ndarray) -> np.ndarray:
    if (grades % 1).any() or grades.max(initial=0) > _HIGHEST_GRADE:
        notice(f"grades are scaled to whole numbers from 0 to {_RESCALED_GRADE}, rounding up.")
        grades = np.ceil(grades / grades.max() * _RESCALED_GRADE)
    return grades.astype(np.int32)


def _portable(names: list[str]) -> list[str]:
    """LightGBM and XGBoost refuse some signs in a name."""
    portable: list[str] = []
    for name in names:
        name = re.sub(r'[\s",:<\[\]{}]', ".", name)
        portable.append(f"{name}.{len(portable) + 1}" if name in portable else name)
    return portable


def _as_letor(rows: pl.DataFrame) -> Iterator[str]:
    """Comments name the features at the top, and each row's document and query after a tab."""
    names = rows.columns[len(_NAMING_COLUMNS) :]
    yield from (f"# {number}: {name}\n" for number, name in enumerate(names, 1))
    doc_id, query = (pl.col(name).str.replace_all(r"[\s\p{Cc}]", " ") for name in ("doc_id", "query"))
    line = pl.concat_str(
        "grade",
        pl.format("qid:{}", "qid"),
        *(pl.format(f"{number}:{{}}", pl.col(name)) for number, name in enumerate(names, 1)),
        pl.format("# {}\t{}\n", doc_id, query),
        separator=" ",
    )
    for part in rows.iter_slices(_ROWS_AT_ONCE):
        yield part.select(line.str.join()).item()
