"""What the `ltr` commands read: data of either kind, lined up with a model of either kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._text_files import STRUCTURED_SUFFIXES, suffix_of
from rankloom.ltr._load import load
from rankloom.ltr._ranker import Ranker
from rankloom.ltr.formats._data import RankingData
from rankloom.ltr.formats._letor import scan_letor
from rankloom.ltr.formats._ranklib_read import RankLibModel, is_ranklib_model, read_ranklib_model


def load_model(path: Path) -> Ranker | RankLibModel:
    return read_ranklib_model(path) if is_ranklib_model(path) else load(path)


@dataclass(frozen=True)
class Features:
    """The columns that a model takes."""

    count: int
    names: list[str] | None = None
    count_is_exact: bool = True

    @classmethod
    def of_model(cls, model: Ranker | RankLibModel) -> "Features":
        if isinstance(model, RankLibModel):
            return cls(model.n_features, count_is_exact=False)
        names = getattr(model, "feature_names_in_", None)
        return cls(model.n_features_in_, None if names is None else list(names))

    @classmethod
    def of_data(cls, data: RankingData) -> "Features":
        """Ids from 1 are the norm and need no record. Ids from 0 are kept, so that later files line up."""
        return cls(data.X.shape[1], None if _counts_from(1, data.feature_names) else data.feature_names)

    @property
    def zero_based(self) -> bool:
        return self.names is not None and _counts_from(0, self.names)


def _counts_from(first: int, names: list[str]) -> bool:
    return names == [str(first + at) for at in range(len(names))]


@dataclass(frozen=True)
class DataReader:
    """The user's options for reading files. A column not named here is found by its usual names."""

    encoding: str | None = None
    query_column: str | None = None
    grade_column: str | None = None
    ignored: Sequence[str] = ()

    def read(self, path: Path, wanted: Features | None = None, *, graded: bool = True) -> RankingData:
        if suffix_of(path) in (".csv", ".tsv", ".tab", *STRUCTURED_SUFFIXES):
            return self._table(path, wanted, graded)
        if self.ignored:
            raise InputError(f"--ignore names a table's columns, but {path} is read as LETOR. Leave it out.")
        letor = scan_letor(path, self.encoding)
        first_id = 0 if letor.zero_id_line or (wanted and wanted.zero_based) else 1
        found = letor.highest_id + 1 - first_id
        if wanted is None:
            return letor.to_data(first_id, graded=graded)
        if not wanted.count_is_exact:
            first_id, found = 1, letor.highest_id  # A RankLib model names its features by id.
        elif first_id == 0 and not wanted.zero_based:
            notice(f"{path} numbers features from 0, so its feature 0 is read as the model's first.")
        if found < wanted.count:
            if letor.lists_every_feature:
                raise _wrong_count(path, found, wanted)
            notice(f"{path} lists only {found} of the {wanted.count} features; the rest read as 0.")
        count = wanted.count if wanted.count_is_exact else max(found, wanted.count)
        return letor.to_data(first_id, count, graded=graded)

    def _table(self, path: Path, wanted: Features | None, graded: bool) -> RankingData:
        from rankloom.ltr.formats._table import read_ranking_table  # Polars is slow to import.

        names = wanted.names if wanted and not wanted.zero_based else None
        data = read_ranking_table(
            path, self.query_column, self.grade_column, self.ignored, names, self.encoding, graded
        )
        found = data.X.shape[1]
        if wanted and (found < wanted.count or (found > wanted.count and wanted.count_is_exact)):
            raise _wrong_count(path, found, wanted)
        return data


def _wrong_count(path: Path, found: int, wanted: Features) -> InputError:
    return InputError(
        f"{path} has {found} features, but the model takes {wanted.count}. "
        "Give the features that it is trained on, in the same order."
    )
