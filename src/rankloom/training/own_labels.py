"""The labels that an engine holds itself: its log, its ratings, and those that it was last given.

The given ones are kept so that a refit from a day's clicks adds to them, and does not replace them.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom.clicks.labels import TOP_GRADE
from rankloom.engine.models import Models
from rankloom.engine.updates import Store
from rankloom.fitting.dataset import Dataset, load_dataset
from rankloom.fitting.ratings import ratings_table
from rankloom.settings import Settings
from rankloom.stores.backup import LABELS
from rankloom.stores.journal import Journal
from rankloom.stores.journal_tables import LOG_COLUMNS, click_log, write_table
from rankloom.tables import Table, canonical
from rankloom.tables.schema import Field
from rankloom.text import hash_texts

_JUDGED = "query", "doc_id", "grade"
_IS_JUDGMENT = "Is judgment"  # not a canonical name, so no context column has it
_WORDS = pl.col("query").str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")  # as `folded`
_PAIR = _WORDS.str.strip_chars(), pl.col("doc_id")


def keep_labels(folder: Path, dataset: Dataset) -> None:
    """Store the labels of a fit, as judgments on the scale of clicks."""
    if dataset.searches is None:
        (folder / LABELS).unlink(missing_ok=True)
        return
    labels = dataset.searches.labels
    # That a document went unclicked then is no reason to overrule its clicks now.
    (kept,) = np.nonzero((labels.grades > 0) | (labels.shape == "judgments"))
    table = labels.searches
    kinds = {name: field.kind for field in dataset.models.context for name in field.columns}
    numbers = [name for name in table.columns if kinds.get(name) in ("number", "location")]
    parsed = [pl.Series(name, table.lenient_numbers(name)[0]).fill_nan(None) for name in numbers]
    searches = pl.DataFrame(map(_as_text, table.frame.with_columns(parsed)))
    frame = searches[labels.docs.owners[kept]].with_columns(
        pl.lit(labels.shape == "judgments").alias(_IS_JUDGMENT),
        doc_id=pl.Series(dataset.ids).gather(labels.docs.values[kept]),
        grade=TOP_GRADE * labels.grades[kept].astype(float) / labels.grades.max(),
    )
    write_table([frame], folder / LABELS)


@dataclass(frozen=True)
class OwnLabels:
    log: Path | None  # None without a click that can teach
    ratings: pl.DataFrame
    given: pl.DataFrame | None

    @property
    def has_feedback(self) -> bool:
        """A rating of 0 teaches nothing alone, but it overrules a given label."""
        teaches = self.ratings["grade"] > 0 if self.given is None else self.ratings["grade"] >= 0
        return self.log is not None or bool(teaches.any())

    def dataset(self, docs: Table, settings: Settings, old: Models) -> Dataset:
        """The engine keeps its context, however little the log shows of it, and may gain more.

        Clients can send any context, and one bad value must not stop the engine from learning.
        """
        if old.memory and self.given is None:
            notice(f"{LABELS} is missing, so the labels of the last fit are not among those learned from.")
        judgments, kept = self._judgments(), [each for each in old.context if _is_wanted(each, settings)]
        taken = {*LOG_COLUMNS, *_JUDGED, *(name for field in kept for name in field.columns)}
        offered = self._logged_context(settings).values() if self.log else judgments.columns
        new = [name for name in dict.fromkeys(offered) if name not in taken]
        try:
            return self._load(docs, settings, judgments, kept, new)
        except InputError as error:
            if not new:
                raise
            notice(f"trying again without the context {', '.join(new[:20])}, because of this: {error}")
            return self._load(docs, settings, judgments, kept, [])

    def _load(
        self, docs: Table, settings: Settings, judgments: pl.DataFrame, kept: list[Field], new: list[str]
    ) -> Dataset:
        """Settings about any context but `kept` and `new` are left out."""
        context, chosen = [*(name for field in kept for name in field.columns), *new], settings.labels.context
        suited = settings.but(
            fields={
                name: kind for name, kind in settings.fields.items() if name in (*docs.columns, *context)
            },
            labels=settings.labels.but(
                context=chosen and [each for each in chosen if canonical(each) in new]
            ),
            # How the user's own files are spelled says nothing about these.
            columns={},
            tables=settings.tables.but(decimal="."),
        )
        judgments = judgments.select(
            *_JUDGED, *_gathered(context, {name: name for name in judgments.columns})
        )
        log = None
        if self.log is not None:
            log, columns = (
                self.log.with_name("the log.parquet"),
                _gathered(context, self._logged_context(settings)),
            )
            pl.scan_parquet(self.log, glob=False).select(*LOG_COLUMNS, *columns).sink_parquet(log)
        return load_dataset(docs, log, suited, judgments if len(judgments) else None, kept)

    def _logged_context(self, settings: Settings) -> dict[str, str]:
        """Our name for each context key that clients sent."""
        logged = pl.read_parquet_schema(self.log) if self.log else {}
        return {name: settings.our_name(name) for name in logged if name not in LOG_COLUMNS}

    def _judgments(self) -> pl.DataFrame:
        """A rating overrules a given label. So does a click, unless that label was a judgment."""
        if self.given is None:
            return self.ratings
        given = self.given.join(self.ratings, left_on=_PAIR, right_on=_PAIR, how="anti")
        if self.log is not None:
            clicks = (
                pl.scan_parquet(self.log, glob=False).filter(pl.col("clicked") > 0).select(_PAIR).unique()
            )
            unclicked = given.filter(~pl.col(_IS_JUDGMENT)).join(
                clicks.collect(engine="streaming"), left_on=_PAIR, right_on=["query", "doc_id"], how="anti"
            )
            given = pl.concat([given.filter(_IS_JUDGMENT), unclicked])
        return pl.concat([self.ratings, given.drop(_IS_JUDGMENT)], how="diagonal")


@contextmanager
def own_labels(store: Store) -> Iterator[OwnLabels]:
    """The log goes through a temporary file, since it may be larger than memory."""
    snapshot, has_clicks = store.latest().snapshot, False

    def usable(labels: pl.DataFrame) -> pl.DataFrame:
        """The journal outlasts documents, and even whole catalogues."""
        labels = labels.filter(pl.col("query").str.strip_chars() != "")
        return labels.filter(snapshot.locate(hash_texts(labels["doc_id"].to_list())) >= 0)

    def watched() -> Iterator[pl.DataFrame]:
        nonlocal has_clicks
        for frame in click_log(store.journal):
            has_clicks = has_clicks or len(usable(frame.filter(pl.col("clicked") > 0))) > 0
            yield frame

    with tempfile.TemporaryDirectory(prefix="rankloom-") as temporary:
        log = Path(temporary, "as logged.parquet")
        with progress("Reading the log"):
            write_table(watched(), log)
        yield OwnLabels(log if has_clicks else None, usable(_ratings(store.journal)), _given(store.folder))


def _is_wanted(field: Field, settings: Settings) -> bool:
    chosen = settings.labels.context
    is_listed = chosen is None or set(field.columns) <= set(map(canonical, chosen))
    return is_listed and settings.fields.get(field.name, field.kind) == field.kind


def _gathered(names: list[str], sources: dict[str, str]) -> list[pl.Expr]:
    """Each of `names`, from the columns that `sources` maps to it. One that has none is empty."""
    return [
        pl.coalesce(*(each for each in sources if sources[each] == name), pl.lit(None, pl.String)).alias(name)
        for name in names
    ]


def _ratings(journal: Journal) -> pl.DataFrame:
    if (table := ratings_table(journal)) is None:
        return pl.DataFrame(schema={"query": pl.String, "doc_id": pl.String, "grade": pl.Float64})
    return pl.DataFrame(map(_as_text, table.frame)).cast({"grade": pl.Float64})


def _given(folder: Path) -> pl.DataFrame | None:
    try:
        given = pl.read_parquet((folder / LABELS).read_bytes())
        return given.with_columns(*_JUDGED, _IS_JUDGMENT)  # Fails on a table that is not ours.
    except FileNotFoundError:
        return None
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{folder / LABELS} is damaged. Give `refit` the labels again, or remove it."
        ) from None


def _as_text(column: pl.Series) -> pl.Series:
    """Spelled as the log spells a context."""
    if column.dtype == pl.List:
        encoded = column.to_frame("x").select(pl.struct("x").struct.json_encode().str.slice(5).str.head(-1))
        return encoded.to_series().set(column.is_null(), None).alias(column.name)
    return column.cast(pl.String)
