"""New models or indexes for a live engine. The work holds no lock; one commit then swaps it in."""

from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from rankloom._console import notice, progress
from rankloom._errors import InputError, require_extra
from rankloom.engine import updates
from rankloom.engine.indexing import with_vector_indexes
from rankloom.engine.models import PRETRAINED, Models
from rankloom.engine.pinned import rehearse
from rankloom.fitting.dataset import load_dataset
from rankloom.fitting.evaluation import Report
from rankloom.fitting.fit import announce, checkpointing, train_engine, usable_settings
from rankloom.fitting.own_labels import keep_labels, own_labels
from rankloom.fitting.ratings import ratings_table
from rankloom.fitting.relevance import FilterRenewal
from rankloom.fitting.splits import FEWEST_QUERIES
from rankloom.fitting.tuning import Frontier, tune_indexes
from rankloom.fitting.tuning_page import write_tuning_page
from rankloom.index.segment import Segment
from rankloom.settings import Settings
from rankloom.stores.embedded import Commit, EmbeddedStore
from rankloom.stores.writer import refuse_during
from rankloom.tables import Table, TableSource, canonical
from rankloom.tables.schema import Kind


def refit_engine(
    folder: Path,
    labels: TableSource | None,
    settings: Settings | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> Report | None:
    """Train on the engine's own documents, under new `settings` or else those that its fit was given.

    Without `labels` it learns from its log, its ratings and the labels that it was last given. If none of
    that is new, the models stay, only the index is rebuilt, and there is no report.
    """
    with closing(EmbeddedStore(folder, Models.load)) as store:
        refuse_during(store.latest().manifest.experiment)
        with own_labels(store) if labels is None else nullcontext() as own:
            if own and not (own.has_feedback or (settings and own.given is not None)):
                own = None
            if labels is None and own is None and store.latest().models.memory is not None:
                if settings is not None:
                    raise InputError("New settings mean training again. Give the labels as well.")
                _rebuild_index(store)
                return None
            since, table, requested = _documents_and_settings(store, settings)
            old, working = since.models, _with_own_pretrained(requested, store.folder, since)
            if labels is not None or own:
                if old.towers and working.towers.enabled:  # A fit goes on without them, but has none to lose.
                    require_extra("torch", "train", "Training this engine's towers again")
                working = usable_settings(working.with_encoding(encoding))
            dataset = own.dataset(table, working, old) if own else load_dataset(table, labels, working)
        if old.memory and dataset.searches and dataset.searches.distinct_queries < FEWEST_QUERIES:
            raise InputError(
                f"Learning needs {FEWEST_QUERIES} distinct queries with a relevant document; these labels "
                f"have {dataset.searches.distinct_queries}. The engine is unchanged."
            )
        dataset = replace(dataset, models=dataset.models.as_requested(requested))
        renewal = FilterRenewal(old.relevance, ratings_table(store.journal) if old.relevance else None, seed)
        with checkpointing(folder, dataset, seed) as checkpoints:
            trained, report = train_engine(dataset, seed, checkpoints, renewal.observe)
            models = renewal.finish(trained.pipeline)
            with progress("Swapping in the new models"):
                with store.reading() as reader:  # Or a server would have to compile, while requests wait.
                    rehearse(reader, trained.segment, models)
                updates.swap(store, since, trained.segment, models)
    if labels is not None:
        keep_labels(folder, dataset)
    announce(folder, report)
    return report


def tune_engine(folder: Path, recall: float | None = None) -> dict[str, Frontier]:
    if recall is not None and not 0 < recall <= 1:
        raise InputError(f"The recall target is {recall}. It must be above 0 and at most 1, such as 0.98.")
    with closing(EmbeddedStore(folder, Models.load)) as store:
        since = store.latest()
        refuse_during(since.manifest.experiment)
        if not since.models.tuning:
            raise InputError(f"{folder} has no embedding to tune. Fit it with labels, or with --pretrained.")
        segment, models, frontiers = tune_indexes(
            Segment.merge(since.snapshot.segments), since.models, recall
        )
        with progress("Swapping in the tuned index"):
            updates.swap(store, since, segment, models)
    write_tuning_page(frontiers, folder / "tune.html")
    return frontiers


def _rebuild_index(store: updates.Store) -> None:
    since = _with_documents(store.latest(), store.folder)
    notice("with no labels, clicks or ratings, the models stay, and only the index is rebuilt.")
    with progress("Rebuilding the index"):
        merged = Segment.merge(since.snapshot.segments)
        updates.swap(store, since, with_vector_indexes(merged, since.models, len(merged)), since.models)


def _with_documents(commit: Commit[Models], folder: Path) -> Commit[Models]:
    if not len(commit.snapshot):
        raise InputError(f"{folder} holds no documents. Add some before a refit.")
    return commit


def _documents_and_settings(
    store: updates.Store, settings: Settings | None
) -> tuple[Commit[Models], Table, Settings]:
    """The commit to start from, its documents, and the settings that the new models will remember."""
    with store.reading() as reader:
        old = _with_documents(reader.commit, store.folder).models
        settings = _with_old_renames(settings or old.requested or old.settings, old)
        table = updates.stored_table(reader.documents(), replace(old, settings=settings))
    return reader.commit, table, _carried_over(settings, old, table)


def _with_old_renames(settings: Settings, old: Models) -> Settings:
    """Documents are stored under the user's names, so new settings still need the way from those to ours."""
    stored = {"id", *(column for field in old.schema.fields for column in field.columns)}
    taken = {canonical(theirs) for ours, theirs in settings.columns.items() if ours != "doc_id"}
    renames = old.settings.columns.items()
    kept = {ours: theirs for ours, theirs in renames if ours in stored and canonical(theirs) not in taken}
    return settings.but(columns=kept | settings.columns)


def _carried_over(settings: Settings, old: Models, table: Table) -> Settings:
    """Known fields keep their kinds unless the settings say otherwise, so that expressions keep working."""
    kinds = {
        field.name: field.kind for field in old.schema.fields if field.kind not in ("location", "stored")
    }
    fields: dict[str, Kind] = {name: kind for name, kind in kinds.items() if name in table.columns}
    absent = {field.name for field in old.schema.fields} - set(table.columns)
    fields |= {name: kind for name, kind in settings.fields.items() if name not in absent}
    title = settings.text.title or old.schema.title
    text = settings.text.but(title=None if title in absent else title)
    pretrained = settings.pretrained if settings.pretrained.model else old.settings.pretrained
    return settings.but(fields=fields, text=text, pretrained=pretrained)


def _with_own_pretrained(settings: Settings, folder: Path, since: Commit[Models]) -> Settings:
    """The engine's copy of the encoder, since the folder or hub that it came from may be out of reach."""
    if since.models.pretrained is None or settings.pretrained.model != since.models.settings.pretrained.model:
        return settings
    return settings.but(
        pretrained=settings.pretrained.but(model=str(folder / since.manifest.models / PRETRAINED))
    )
