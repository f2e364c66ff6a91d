"""The labels that an engine holds itself: its log, its ratings, and those that it was last given."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from rankloom._console import notice, progress
from rankloom._errors import InputError
from rankloom.labels.caller_lists import CALLER_LIST
from rankloom.labels.searches import WHERE
from rankloom.labels.unranked import PINNED, UNRANKED
from rankloom.ratings.recording import ratings_table
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.stores.folder.attachments import LABELS
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import Journal
from rankloom.stores.journal_tables import LOG_COLUMNS, click_log, write_table
from rankloom.tables import Table, canonical
from rankloom.tables.cells import folded_text
from rankloom.tables.schema import Field
from rankloom.text import hash_texts
from rankloom.training.dataset import Dataset, load_dataset
from rankloom.training.given_labels import IS_JUDGMENT, JUDGED, as_text, given_labels

_WORDS = folded_text(pl.col("query"))  # as `folded`
_PAIR = _WORDS.str.strip_chars(), pl.col("doc_id")
_IS_RANKED_CLICK = (pl.col("clicked") > 0) & ~pl.col("source").is_in([*UNRANKED, PINNED])


@dataclass(frozen=True)
class OwnLabels:
    log: Path | None  # None if the log has no usable click
    ratings: pl.DataFrame
    given: pl.DataFrame | None

    @property
    def has_feedback(self) -> bool:
        """Ratings of 0 count only if the fit was given labels, which they may overrule."""
        teaches = self.ratings["grade"] > 0 if self.given is None else self.ratings["grade"] >= 0
        return self.log is not None or bool(teaches.any())

    def dataset(self, docs: Table, settings: Settings, old: Models) -> Dataset:
        """The engine keeps its context fields, however rare they are in the log, and may gain new ones.

        Clients can send any context, and one bad value must not stop the engine from learning.
        """
        if old.past_searches and self.given is None:
            notice(f"{LABELS} is missing, so the labels of the last fit are not among those learned from.")
        judgments, kept = self._judgments(), [each for each in old.context if _is_wanted(each, settings)]
        taken = {*LOG_COLUMNS, *JUDGED, *(name for field in kept for name in field.columns)}
        offered = self._logged_context(settings) if self.log else judgments.columns
        new = [name for name in dict.fromkeys(offered) if name not in taken]
        while True:
            try:
                return self._load(docs, settings, judgments, kept, new)
            except (InputError, UnicodeError) as error:
                if not new:
                    raise
                dropped = [name for name in new if f"`{name}`" in str(error)] or new
                notice(
                    f"trying again without the context {', '.join(dropped[:20])}, because of this: {error}"
                )
                new = [name for name in new if name not in dropped]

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
            # Settings for the user's own files don't apply to the engine's log.
            columns={},
            tables=settings.tables.but(decimal="."),
        )
        # Context may be named like a column of the log, such as `user_id`, and then comes from that column.
        names = list(dict.fromkeys([*JUDGED, WHERE, *context]))
        judgments = judgments.select(_gathered(names, judgments.columns))
        log = None
        if self.log is not None:
            log, names = self.log.with_name("the log.parquet"), list(dict.fromkeys([*LOG_COLUMNS, *context]))
            further = [each if each not in LOG_COLUMNS else "" for each in self._logged_context(settings)]
            columns = _gathered(names, [*LOG_COLUMNS, *further])
            pl.scan_parquet(self.log, glob=False).select(columns).sink_parquet(log)
        return load_dataset(docs, log, suited, judgments if len(judgments) else None, kept)

    def _logged_context(self, settings: Settings) -> list[str]:
        """Our name for each context column of the log, in order."""
        logged = list(pl.read_parquet_schema(self.log)) if self.log else []
        return [settings.our_name(name) for name in logged[len(LOG_COLUMNS) :]]

    def _judgments(self) -> pl.DataFrame:
        """A rating overrules a given label. So does a click, unless that label was a judgment."""
        if self.given is None:
            return self.ratings
        given = self.given.join(self.ratings, left_on=_PAIR, right_on=_PAIR, how="anti")
        if self.log is not None:
            clicks = pl.scan_parquet(self.log, glob=False).filter(_IS_RANKED_CLICK).select(_PAIR).unique()
            unclicked = given.filter(~pl.col(IS_JUDGMENT)).join(
                clicks.collect(engine="streaming"), left_on=_PAIR, right_on=["query", "doc_id"], how="anti"
            )
            given = pl.concat([given.filter(IS_JUDGMENT), unclicked])
        return pl.concat([self.ratings, given.drop(IS_JUDGMENT)], how="diagonal")


@contextmanager
def own_labels(store: FolderStore[Models]) -> Iterator[OwnLabels]:
    """The log goes through a temporary file, since it may be larger than memory."""
    snapshot, has_clicks = store.latest().snapshot, False

    def usable(labels: pl.DataFrame) -> pl.DataFrame:
        """Drop empty queries without a list, and documents that have since left the catalogue."""
        has_list = pl.col(CALLER_LIST).is_not_null() if CALLER_LIST in labels.columns else False
        labels = labels.filter((pl.col("query").str.strip_chars() != "") | has_list)
        return labels.filter(snapshot.locate(hash_texts(labels["doc_id"].to_list())) >= 0)

    def watched() -> Iterator[pl.DataFrame]:
        nonlocal has_clicks
        for frame in click_log(store.journal):
            clicks = frame.filter(_IS_RANKED_CLICK)
            has_clicks = has_clicks or len(usable(clicks)) > 0
            yield frame

    with tempfile.TemporaryDirectory(prefix="rankloom-") as temporary:
        log = Path(temporary, "as logged.parquet")
        with progress("Reading the log"):
            write_table(watched(), log)
        yield OwnLabels(
            log if has_clicks else None, usable(_ratings(store.journal)), given_labels(store.folder)
        )


def _is_wanted(field: Field, settings: Settings) -> bool:
    chosen = settings.labels.context
    is_listed = chosen is None or set(field.columns) <= set(map(canonical, chosen))
    return is_listed and settings.fields.get(field.name, field.kind) == field.kind


def _gathered(names: list[str], columns: list[str]) -> list[pl.Expr]:
    """Each of `names`, from the `columns` that have it, or else empty.

    They are picked by place, since `*` would otherwise mean all columns.
    """
    sources = {name: [pl.nth(at) for at, each in enumerate(columns) if each == name] for name in names}
    return [
        (pl.coalesce(found) if found else pl.lit(None, pl.String)).alias(name)
        for name, found in sources.items()
    ]


def _ratings(journal: Journal) -> pl.DataFrame:
    if (table := ratings_table(journal)) is None:
        return pl.DataFrame(schema={"query": pl.String, "doc_id": pl.String, "grade": pl.Float64})
    return pl.DataFrame(map(as_text, table.frame)).cast({"grade": pl.Float64})
