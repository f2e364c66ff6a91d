"""One write transaction. New files are synced first, and SQLite's commit then makes them the engine."""

import copy
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from rankloom._errors import InputError
from rankloom._storage import FORMAT_VERSION, sync
from rankloom.index.segment import Segment
from rankloom.stores.folder.attachments import (
    REPORT,
    Attachments,
    draft_report,
    loose_attachments,
    report_drafts,
    show_report,
)
from rankloom.stores.folder.database import Connection
from rankloom.stores.folder.manifest import KINDS, RULES, Entry, Manifest, Variant, named_folders
from rankloom.stores.journal import Experiment
from rankloom.stores.rules import StoredRules
from rankloom.stores.seals import Seal, seal
from rankloom.text import hash_texts

Save = Callable[[Path], None]


class Writer:
    """Holds SQLite's write lock. Only its holder makes files, so any that no commit names can be removed."""

    def __init__(
        self,
        folder: Path,
        connection: Connection,
        manifest: Manifest | None,
        segments: Sequence[Segment],
        challenger_segments: Sequence[Segment] = (),
    ) -> None:
        self.segments = list(segments)
        self._folder, self._connection, self._before = folder, connection, manifest
        self._generation = manifest.generation + 1 if manifest else 1
        self._models = manifest.models if manifest else ""
        self._entries = list(manifest.entries) if manifest else []
        self._attachments = manifest.attachments if manifest else {}
        self._seals: dict[str, dict[str, Seal]] = dict(manifest.seals) if manifest else {}
        self._rules = manifest.rules if manifest else None
        self._created: list[Path] = []
        self._standby = manifest.standby if manifest else None
        self._experiment = manifest.experiment if manifest else None
        self.ended_experiment = manifest.ended_experiment if manifest else None
        self.challenger: Writer | None = None  # writes variant b of a running experiment
        if self._experiment:
            self.challenger = self.for_variant(self._standby, challenger_segments)

    def put_documents(self, documents: Iterable[tuple[str, str]]) -> None:
        """Store each (id, JSON), in place of any with that id."""
        self._connection.executemany(f"REPLACE INTO documents VALUES (?, {self._generation}, ?)", documents)

    def delete(self, ids: Sequence[str]) -> int:
        """Delete these documents from every running variant. Returns how many existed."""
        self._connection.executemany("DELETE FROM documents WHERE id = ?", ((each,) for each in ids))
        keys = np.unique(hash_texts(ids))
        if self.challenger:
            self.challenger.hide(keys)
        return self.hide(keys)

    def hide(self, keys: np.ndarray) -> int:
        """Mark these distinct keys as deleted in the segments that hold them."""
        count = 0
        for at, segment in enumerate(self.segments):
            rows = segment.locate(keys)
            if len(rows := rows[rows >= 0]):
                self.segments[at] = remaining = segment.without(rows)
                assert remaining.deletions is not None
                self._entries[at] = Entry(
                    self._entries[at].segment, self._store("deletions", remaining.deletions.save)
                )
                count += len(rows)
        return count

    def append(self, segment: Segment) -> None:
        """Add `segment`, whose documents supersede any older ones of the same id."""
        self.hide(segment.records.keys)
        self.replace(slice(len(self.segments), None), segment)

    def replace(self, span: slice, segment: Segment) -> None:
        """Put `segment` in place of those in `span`. An empty one is dropped, unless it is the only one."""
        is_needed = len(segment) > 0 or len(self.segments[span]) == len(self.segments)
        self.segments[span] = [segment] if is_needed else []
        self._entries[span] = [Entry(self._store("segments", segment.save))] if is_needed else []

    def replace_models(self, save: Save) -> None:
        """Also drops the variant kept for a rollback, since rolling back would undo this change too."""
        refuse_during(self._experiment)
        self._models, self._standby = self._store("models", save), None

    def attach(self, files: Attachments) -> None:
        """Set or remove these attachments of the variant. Its others stay."""
        kept = {name: place for name, place in self._attachments.items() if name not in files}
        self._attachments = kept | self._store_attachments(files)

    def set_rules(self, rules: StoredRules) -> None:
        self._rules = self._store_attachments({RULES: rules.to_bytes()})[RULES]

    def attach_loose_files(self) -> None:
        """Bring the attachments of a folder in format 1 into the commit."""
        self.attach(loose_attachments(self._folder))
        if self.challenger:
            self.challenger.attach(loose_attachments(self._folder, of_standby=True))
        elif self._standby:
            stored = self._store_attachments(loose_attachments(self._folder, of_standby=True))
            self._standby = self._standby.model_copy(update={"attachments": stored})

    def for_variant(self, variant: Variant | None = None, segments: Sequence[Segment] = ()) -> "Writer":
        """A writer for `variant` in the same transaction, or for a new variant with our attachments."""
        other = copy.copy(self)
        other._models, other._entries = (variant.models, list(variant.entries)) if variant else ("", [])
        other._attachments = variant.attachments if variant else self._attachments
        other.segments, other.challenger, other._experiment = list(segments), None, None
        return other

    def begin_experiment(self, experiment: Experiment, challenger: "Writer") -> None:
        refuse_during(self._experiment)
        self._experiment, self.challenger = experiment, challenger

    def make_live(self, chosen: "Writer", allow_rollback: bool = False) -> None:
        """Make `chosen`'s variant the live one, and end any experiment."""
        self._standby = self._variant() if allow_rollback else None
        self._models, self._entries, self.segments = chosen._models, chosen._entries, chosen.segments
        self._attachments = chosen._attachments
        self._experiment = self.challenger = None

    @contextmanager
    def committing(self) -> Iterator["Writer"]:
        try:
            yield self
            live, standby = self._variant(), self.challenger._variant() if self.challenger else self._standby
            named = named_folders(live, standby, self._rules)
            before = self._before
            seals = {name: self._seals[name] for name in sorted(named)}
            is_same = before and named == set(before.seals) and self._experiment == before.experiment
            if before and is_same and before.version == FORMAT_VERSION:
                return
            manifest = Manifest(
                **dict(live),
                standby=standby,
                experiment=self._experiment,
                ended_experiment=self.ended_experiment,
                rules=self._rules,
                seals=seals,
            )
            token = manifest.write(self._connection)
            unused = [path for path in stored_folders(self._folder) if _name(path) not in named]
            unused += report_drafts(self._folder)
            if live.attachments.get(REPORT) != (before.attachments.get(REPORT) if before else None):
                draft_report(self._folder, manifest, token)
            sync(self._folder)
            self._connection.require_current()
        except BaseException:
            remove(self._created)
            raise
        # A COMMIT that raises may still have reached the disk, so the new files are kept either way.
        self._connection.execute("COMMIT")
        if self._connection.is_current():  # A backup that was moved in meanwhile may need the same names.
            remove(unused)
            show_report(self._folder, token)

    def _variant(self) -> Variant:
        return Variant(
            generation=self._generation,
            models=self._models,
            entries=self._entries,
            attachments=self._attachments,
        )

    def _store_attachments(self, files: Attachments) -> dict[str, str]:
        return {
            name: self._store("attachments", partial(_save_file, name, content))
            for name, content in files.items()
            if content is not None
        }

    def _store(self, kind: str, save: Save) -> str:
        self._connection.require_current()
        name = f"{kind}/{secrets.token_hex(6)}"
        self._created.append(self._folder / name)
        save(self._folder / name)
        self._seals[name] = seal(self._folder / name)
        return name


def refuse_during(experiment: Experiment | None) -> None:
    if experiment:
        raise InputError(
            f"Experiment {experiment.id} is running, and its variants must stay as they are. "
            "End it first, with `rankloom experiment promote` or `stop`."
        )


def stored_folders(folder: Path) -> list[Path]:
    """Every folder of models, segments and so on that an engine holds, whether or not a commit names it."""
    return [path for kind in KINDS for path in folder.glob(f"{kind}/*") if path.is_dir()]


def remove(paths: Iterable[Path]) -> None:
    """Readers can go on using a file they have mapped. Windows won't delete it; a later write retries."""
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(OSError):
                path.unlink()


def _name(stored: Path) -> str:
    return f"{stored.parent.name}/{stored.name}"


def _save_file(name: str, content: bytes, folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / name).write_bytes(content)
