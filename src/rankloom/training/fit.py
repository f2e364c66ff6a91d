"""One fit, from the user's tables to a saved engine and its report."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rankloom._console import notice, progress
from rankloom._errors import InputError, install_hint
from rankloom.engine.engine import Engine
from rankloom.engine.warm_up import warm_up
from rankloom.evaluation.report import Report
from rankloom.evaluation.report_page import report_page
from rankloom.evaluation.trend import Figures, decode_trend, encode_trend
from rankloom.index.indexer import MAIN
from rankloom.labels.popular import PopularQuery
from rankloom.search.models import Models
from rankloom.search.stages import ranking_name
from rankloom.settings import Config, Settings, load_settings
from rankloom.stores.folder.attachments import LABELS, REPORT, TREND, Attachments, read_attachments
from rankloom.stores.folder.creation import create_store
from rankloom.stores.folder.destination import UNFINISHED, check_destination
from rankloom.stores.folder.manifest import latest_manifest
from rankloom.stores.folder.store import FolderStore
from rankloom.tables import TableSource
from rankloom.tables.documents import stored_fields
from rankloom.training.dataset import Dataset, load_dataset
from rankloom.training.fitter import Fitter, OnFold, Trained
from rankloom.training.given_labels import labels_to_keep
from rankloom.training.splits import FEWEST_QUERIES


def fit(
    docs: TableSource,
    labels: TableSource | None,
    output: str | os.PathLike[str],
    *,
    config: Config = None,
    pretrained: str | os.PathLike[str] | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Engine:
    """Train a search engine on a catalogue and its labels, save it in the folder `output`, and open it.

    `docs` and `labels` are paths, lists of dicts or data frames; without labels it is keyword search.
    `config` is the path of a `rankloom.toml`, or a dict of the same shape.
    `pretrained` names a sentence encoder on Hugging Face, or its folder.
    """
    settings = load_settings(config, pretrained={"model": pretrained and os.fspath(pretrained)})
    fit_engine(docs, labels, Path(output), settings, seed, overwrite)
    return Engine.open(output)


def fit_engine(
    docs: TableSource,
    labels: TableSource | None,
    folder: Path,
    settings: Settings,
    seed: int = 0,
    overwrite: bool = False,
    remarks: tuple[str, ...] = (),
    encoding: str | None = None,
) -> Report:
    """`remarks` are things that a reader of the report should know about the data."""
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed {seed} is out of range. Give a whole number from 0 to {2**32 - 1}.")
    check_destination(folder, overwrite)
    _warn_of_experiment(folder)
    working = settings if labels is None else usable_settings(settings)
    dataset = load_dataset(docs, labels, working.with_encoding(encoding))
    with checkpointing(folder, dataset, seed) as checkpoints:
        trained, report = train_engine(dataset, seed, checkpoints)
        documents = zip(dataset.ids, stored_fields(dataset.table, dataset.models.schema), strict=True)
        report = replace(report, remarks=(*remarks, *report.remarks))
        with progress("Saving the engine"):
            models = replace(trained.models.as_requested(settings), popular_queries=popular_queries(dataset))
            files = attachments(folder, report, dataset)
            create_store(folder, trained.segment, documents, models.save, files)
    warm_up_saved(folder)
    return report


def train_engine(
    dataset: Dataset, seed: int, checkpoints: Path, on_fold: OnFold | None = None
) -> tuple[Trained, Report]:
    """`on_fold` is shown each fold's models, which never saw some of the queries."""
    searches = dataset.searches
    if searches is not None and (count := searches.distinct_queries) < FEWEST_QUERIES:
        notice(
            f"all {len(searches.labels.grades):,} labels were skipped: only {count} distinct queries have a "
            f"relevant document, and learning needs {FEWEST_QUERIES}. This engine is as if it had no labels."
        )
        searches = None
    fitter = Fitter(dataset, seed, checkpoints, on_fold)
    if searches is None:
        models = replace(dataset.models, fused=("keyword", *dataset.models.embeddings))
        trained, report = Trained(fitter.base_segment(), models), Report()
    else:
        trained, report = fitter.train(searches)
    trained = fitter.with_tuning(trained)
    examination = searches.examination if searches else None
    return trained, replace(report, facts=_facts(dataset, trained), examination=examination)


@contextmanager
def checkpointing(folder: Path, dataset: Dataset, seed: int) -> Iterator[Path]:
    """Yield the place for checkpoints, which stay only if the work does not finish."""
    folder = folder.resolve()
    unfinished = folder.with_name(folder.name + UNFINISHED)
    if folder.is_dir() and not os.access(folder.parent, os.W_OK):  # Such as a volume in a container.
        unfinished = folder / UNFINISHED
    checkpoints = unfinished / _fingerprint(dataset, seed)
    try:
        yield checkpoints
    except KeyboardInterrupt:
        if checkpoints.exists():
            notice(f"interrupted. The same command resumes from {unfinished}; remove that to start afresh.")
        raise
    shutil.rmtree(unfinished, ignore_errors=True)


def attachments(folder: Path, report: Report, labelled: Dataset | None) -> Attachments:
    """What commits with new models. Without a `labelled` dataset, the engine keeps the labels that it has."""
    trend = [*trend_of(folder), Figures.now(report.gain)]
    files: dict[str, bytes | None] = {REPORT: report_page(report, trend), TREND: encode_trend(trend)}
    return files | ({LABELS: labels_to_keep(labelled)} if labelled else {})


def trend_of(folder: Path) -> list[Figures]:
    """Empty where there is no engine yet, or an older or damaged one. That must not stop a fit."""
    try:
        return decode_trend(read_attachments(folder, TREND)[1][TREND])
    except (InputError, OSError, ValueError):
        return []


def popular_queries(dataset: Dataset) -> tuple[PopularQuery, ...]:
    return dataset.searches.labels.popular_queries if dataset.searches else ()


def warm_up_saved(folder: Path) -> None:
    """Compile the kernels that searches will need."""
    store = FolderStore(folder, Models.load)
    with closing(store), store.reading() as reader, progress("Getting ready to search"):
        warm_up(reader)


def usable_settings(settings: Settings) -> Settings:
    if not settings.towers.enabled:
        return settings
    if find_spec("torch") is None:
        notice(f"the two-tower model is left out: PyTorch is missing. To add it, {install_hint('train')}.")
        return settings.but(towers=settings.towers.but(enabled=False))
    from rankloom.towers.network import resolve_device

    resolve_device(settings.towers.device)
    return settings


def _warn_of_experiment(folder: Path) -> None:
    with suppress(InputError):  # There is no engine yet, or a damaged one.
        if running := latest_manifest(folder).experiment:
            notice(f"this fit will stop experiment {running.id}. To keep it, press Ctrl-C and fit elsewhere.")


def _fingerprint(dataset: Dataset, seed: int) -> str:
    """Checkpoints are resumed only by a fit of the same data and settings."""
    digest = hashlib.sha256(f"{seed}{dataset.models.settings.model_dump_json()}".encode())

    def absorb(node: object) -> None:
        if isinstance(node, np.ndarray) and node.dtype == object:  # Its bytes are addresses.
            digest.update(ascii(node.tolist()).encode())
        elif isinstance(node, np.ndarray):
            digest.update(np.ascontiguousarray(node).data)
        elif isinstance(node, dict | tuple):
            for child in node.values() if isinstance(node, dict) else node:
                absorb(child)

    if dataset.searches is not None:
        absorb((vars(dataset.segment.records), vars(dataset.searches.records), vars(dataset.searches.labels)))
    return digest.hexdigest()[:16]


def _facts(dataset: Dataset, trained: Trained) -> dict[str, str]:
    models = trained.models
    facts = {
        "Documents": f"{len(dataset.ids):,}",
        "Fields": ", ".join(f"{field.name} ({field.kind})" for field in models.schema.fields),
        "Stemming": models.analyzer.language,
    }
    if models.past_searches and dataset.searches:
        facts["Labels"] = f"{len(dataset.searches.records):,} searches, as {dataset.searches.labels.shape}"
        facts["Context"] = ", ".join(field.name for field in models.context) or "none"
    if models.towers:
        towers = models.settings.towers
        loss = f"triplet loss with margin {towers.margin}" if towers.loss == "triplet" else "in-batch softmax"
        weights = f", weights {towers.weights}" if towers.partners and towers.weights else ""
        facts["Towers"] = (
            f"{models.towers[MAIN].dimension} dimensions, {loss}, {towers.epochs} epochs{weights}"
        )
    if models.pretrained:
        facts["Pretrained"] = (
            f"{Path(models.settings.pretrained.model or '').name}, {models.pretrained.pooling} pooling"
        )
    facts |= {
        f"Index of {name}": f"{index.describe()}; default radius {models.radii[name]:.3f}"
        for name, index in trained.segment.indexes.items()
    }
    if models.ranker is None:
        facts["Ranking"] = f"{ranking_name(models)}, over {', '.join(models.fused)}"
    else:
        ranker = models.ranker
        facts["Ranking"] = (
            f"{type(ranker).__name__}, {ranker.best_iteration_} rounds, {ranker.n_features_in_} features"
        )
    return facts
