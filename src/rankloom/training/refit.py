"""New models or indexes for a live engine. The work holds no lock; one commit then swaps it in."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from rankloom._console import notice, progress, stderr
from rankloom._errors import InputError
from rankloom.engine.warm_up import warm_up_for
from rankloom.evaluation.report import Report
from rankloom.index.segment import Segment
from rankloom.ratings.filter_training import FilterRenewal
from rankloom.ratings.recording import ratings_table
from rankloom.search.access import public_filter, with_private_fields
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.settings import AccessSettings, Settings
from rankloom.stores.folder.commit import FolderCommit
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.folder.swapping import swap
from rankloom.stores.folder.writer import refuse_during
from rankloom.tables import TableSource
from rankloom.tables.documents import document_ids
from rankloom.training.dataset import Dataset, load_dataset
from rankloom.training.fit import attachments, checkpointing, train_engine, trend_of, warm_up_saved
from rankloom.training.holding_out import by_query, by_time
from rankloom.training.own_labels import own_labels
from rankloom.training.refit_inputs import (
    documents_and_settings,
    training_settings,
    with_documents,
    with_own_pretrained,
)
from rankloom.training.splits import FEWEST_QUERIES
from rankloom.training.trial import HeldOut, NotBetter, Trial, try_models
from rankloom.training.tuning import Frontier, tune_indexes
from rankloom.training.tuning_page import write_tuning_page


def refit_engine(
    folder: Path,
    labels: TableSource | None,
    settings: Settings | None = None,
    seed: int = 0,
    encoding: str | None = None,
    if_better: Callable[[Trial], None] | None = None,
) -> Report | None:
    """Train on the engine's own documents, under new `settings` or else those that its fit was given.

    Without `labels` it learns from its log, its ratings and the labels that it was last given. If none of
    that is new, the models stay, only the index is rebuilt, and there is no report. An engine of format 1
    is always trained again, which brings it to today's format.

    With `if_better`, new models must first win a trial, which it is then shown. Otherwise `NotBetter` is
    raised, and the engine is as it was.
    """
    with closing(FolderStore(folder, Models.load)) as store:
        if (experiment := store.latest().manifest.experiment) and if_better:
            raise NotBetter(f"experiment {experiment.id} is running, and its variants must stay as they are.")
        refuse_during(experiment)
        if settings is not None and settings.access != store.latest().models.settings.access:
            _notice_lost_protection(store.latest().models.settings.access, settings.access)
            if labels is None and _change_only_access(store, settings):
                return None
        with own_labels(store) if labels is None else nullcontext() as own:
            must_train = settings is not None or store.latest().models.analyzer.is_format_1
            if own and not (own.has_feedback or (must_train and own.given is not None)):
                own = None
            if labels is None and own is None and if_better:
                raise NotBetter("there are no clicks or ratings to learn from.")
            if labels is None and own is None and store.latest().models.past_searches is not None:
                if settings is not None:
                    raise InputError("New settings mean training again. Give the labels as well.")
                if must_train:
                    notice(
                        "this engine stays in format 1, since its labels are missing. Give them to `refit`."
                    )
                _rebuild_index(store)
                return None
            since, table, requested = documents_and_settings(store, settings)
            old, working = since.models, with_own_pretrained(requested, store.folder, since)
            if labels is not None or own:
                working = training_settings(requested, store.folder, since, encoding)
            if if_better and own and own.log:
                held = by_time(own, _learned_until(store.folder, since), table, working, old, seed)
                if_better(_require_better(folder, since, *held, seed))
                del held
            dataset = own.dataset(table, working, old) if own else load_dataset(table, labels, working)
        if if_better and not (own and own.log):
            if_better(_require_better(folder, since, *by_query(dataset, old, seed), seed))
        if old.past_searches and dataset.searches and dataset.searches.distinct_queries < FEWEST_QUERIES:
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
                    warm_up_for(reader, trained.segment, models)
                files = attachments(folder, report, None if labels is None else dataset)
                swap(store, since, trained.segment, models, files)
    warm_up_saved(folder)
    return report


def tune_engine(folder: Path, recall: float | None = None) -> dict[str, Frontier]:
    if recall is not None and not 0 < recall <= 1:
        raise InputError(f"The recall target is {recall}. It must be above 0 and at most 1, such as 0.98.")
    with closing(FolderStore(folder, Models.load)) as store:
        since = store.latest()
        refuse_during(since.manifest.experiment)
        if not since.models.tuning:
            raise InputError(f"{folder} has no embedding to tune. Fit it with labels, or with --pretrained.")
        segment, models, frontiers = tune_indexes(
            Segment.merge(since.snapshot.segments), since.models, recall
        )
        with progress("Swapping in the tuned index"):
            swap(store, since, segment, models)
    write_tuning_page(frontiers, folder / "tune.html")
    return frontiers


def _rebuild_index(store: FolderStore[Models]) -> None:
    since = with_documents(store.latest(), store.folder)
    notice("with no labels, clicks or ratings, the models stay, and only the index is rebuilt.")
    with progress("Rebuilding the index"):
        merged = Segment.merge(since.snapshot.segments)
        swap(store, since, since.models.with_vector_indexes(merged, len(merged)), since.models)


def _notice_lost_protection(old: AccessSettings, new: AccessSettings) -> None:
    if shown := [name for name in old.private if name not in new.private]:
        notice(f"under the new [access], the public key can see {', '.join(shown)}.")
    if old.where and not new.where:
        notice("under the new [access], the public key can see every document.")


def _change_only_access(store: FolderStore[Models], settings: Settings) -> bool:
    """Indexes the documents again under the same models, if nothing else in `settings` is new."""
    since, table, requested = documents_and_settings(store, settings)
    old = since.models
    unchanged = documents_and_settings(store, None)[2].but(access=settings.access)
    if old.analyzer.is_format_1 or requested.model_dump() != unchanged.model_dump():
        return False
    own = old.settings.but(access=settings.access)
    models = replace(old, settings=own, requested=requested, schema=with_private_fields(old.schema, own))
    public_filter(models)
    notice("only [access] has changed, so the models stay.")
    with progress("Indexing the documents again"):
        segment = models.with_vector_indexes(models.segment_of(table, document_ids(table)), len(table))
        swap(store, since, segment, models)
    return True


def _learned_until(folder: Path, since: FolderCommit[Models]) -> float:
    """The live models know no later search. Those of an older release are dated by their files."""
    if since.models.past_searches is None:
        return 0
    trend = trend_of(folder)
    return trend[-1].time if trend else (folder / since.manifest.models).stat().st_mtime


def _require_better(
    folder: Path, since: FolderCommit[Models], dataset: Dataset, held_out: HeldOut, seed: int
) -> Trial:
    stderr.print("Training for a trial, without the searches that will judge it", style="bold")
    with checkpointing(folder, dataset, seed) as checkpoints:
        new = train_engine(dataset, seed, checkpoints)[0].pipeline
    trial = try_models(new, Pipeline(since.snapshot, since.models), held_out, dataset.ids)
    if trial.objection:
        raise NotBetter(trial.objection, trial)
    return trial
