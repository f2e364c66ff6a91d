"""Building variant b from the documents of one commit."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from rankloom._errors import InputError
from rankloom.index.segment import Segment
from rankloom.index.vectors import FEWEST_TO_APPROXIMATE, VectorIndex
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.settings.index import IndexSettings
from rankloom.stores.folder.attachments import LABELS, REPORT, Attachments, read_attachments
from rankloom.stores.folder.commit import FolderCommit, FolderReader
from rankloom.stores.folder.store import FolderStore
from rankloom.tables.documents import document_ids

_SEARCH_SETTINGS = {"nprobe", "rescored"}  # Changing these needs no new index.
_BUILD_SETTINGS = {"kind", "factory", "clusters", "code_bytes", "recall", "embed_where"}
_APPROXIMATE_ONLY = _SEARCH_SETTINGS | _BUILD_SETTINGS - {"embed_where"}


class Challenger(NamedTuple):
    models: Models
    segments: list[Segment]  # oldest first; rows that were replaced or deleted are not marked yet
    change: str
    attachments: Attachments | None = None  # those that differ from the live variant's


def with_models(reader: FolderReader[Models], other: Path) -> Challenger:
    """The live documents, analysed and embedded by the models of another fit."""
    with closing(FolderStore(other, Models.load)) as store:
        commit, (manifest, files) = store.latest(), read_attachments(other, REPORT, LABELS)
    if manifest.models != commit.manifest.models:
        raise InputError(f"Another command changed the models of {other} meanwhile. Run this again.")
    models = commit.models
    if models.settings.access != reader.commit.models.settings.access:
        raise InputError(
            f"{other} has another [access] than this engine, and both variants must keep the same secrets. "
            "Give it the same one with `rankloom refit --config`."
        )
    table = models.stored_table(reader.documents())
    if models.schema.title not in table.columns:
        raise InputError(
            f"{other} was fitted on another catalogue: no document here has its title field, "
            f"`{models.schema.title}`. Fit it on these documents."
        )
    segment = models.with_vector_indexes(models.segment_of(table, document_ids(table)), len(table))
    return Challenger(models, [segment], f"the models of {other.resolve().name}", files)


def with_index(commit: FolderCommit[Models], changes: Mapping[str, Any]) -> Challenger:
    """The live models under other [index] settings. The index is rebuilt only if they call for it."""
    segments = [replace(each, deletions=None) for each in commit.snapshot.segments]
    if not changes:
        return Challenger(commit.models, segments, "nothing (an A/A test)")
    if not commit.models.tuning:
        raise InputError("This engine has no embedding, so index settings change nothing. Compare two fits.")
    if unknown := [name for name in changes if name not in IndexSettings.model_fields]:
        known = ", ".join(IndexSettings.model_fields)
        raise InputError(f"There is no index setting {unknown[0][:60]!r}. Choose from {known}.")
    models, size = _with_index_settings(commit.models, changes), len(commit.snapshot)
    if _BUILD_SETTINGS & set(changes) or None in (changes.get(name, 0) for name in _SEARCH_SETTINGS):
        segments = [models.with_vector_indexes(Segment.merge(commit.snapshot.segments), size)]
    else:
        search_settings = {
            name: getattr(models.settings.index, name) for name in _SEARCH_SETTINGS & set(changes)
        }
        indexes = {
            name: _with_search_settings(index, search_settings) for name, index in segments[0].indexes.items()
        }
        segments[0] = replace(segments[0], indexes=indexes)
    is_exact = all(index.ann is None for index in segments[0].indexes.values())
    if is_exact and _APPROXIMATE_ONLY & set(changes) and changes.get("kind") != "exact":
        remedy = (
            f"An index needs {FEWEST_TO_APPROXIMATE:,}" if size < FEWEST_TO_APPROXIMATE else "Add kind=opq"
        )
        raise InputError(
            f"These settings would change nothing: the {size:,} documents are scanned exactly. {remedy}."
        )
    return Challenger(models, segments, ", ".join(f"{name} = {value}" for name, value in changes.items()))


def _with_index_settings(models: Models, changes: Mapping[str, Any]) -> Models:
    """The changes go into the requested settings too, so that a refit after a promotion keeps them."""

    def changed(settings: Settings) -> Settings:
        return settings.but(index=settings.index.but(**changes))

    try:
        tuning = {
            name: replace(each, settings=each.settings.but(**changes)) for name, each in models.tuning.items()
        }
        requested = models.requested and changed(models.requested)
        return replace(models, settings=changed(models.settings), requested=requested, tuning=tuning)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ["index", *first["loc"]]))
        raise InputError(
            f"In {place}: {first['msg']}. docs/running/vector-index.md lists the settings."
        ) from None


def _with_search_settings(index: VectorIndex, search_settings: dict[str, Any]) -> VectorIndex:
    if index.ann is None:
        return index
    nprobe = min(search_settings.get("nprobe", index.nprobe), index.ann.most_probes)
    return replace(index, nprobe=nprobe, rescored=search_settings.get("rescored", index.rescored))
