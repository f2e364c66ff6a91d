"""Files that belong to a variant's models and commit with them: the fit's report, labels and trend.

Each lies in a sealed folder of its own, so one can change while the others stay. The `report.html` at the
top of an engine is a copy for people to open.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rankloom._storage import Damaged, sync
from rankloom.stores.folder.manifest import Manifest, latest_manifest
from rankloom.stores.seals import verify

REPORT, LABELS, TREND = "report.html", "labels.parquet", "trend.json"
Attachments = Mapping[str, bytes | None]  # by file name; None stands for no such file

_STANDBY = "standby."
# Format 1 kept both variants' attachments at the top of the folder, outside the commit.
LOOSE_FILES = LABELS, _STANDBY + LABELS, _STANDBY + REPORT
_NO_REPORT = b"The live models have no report. A refit that trains writes one."


def read_attachments(folder: Path, *names: str) -> tuple[Manifest, Attachments]:
    """The latest commit's manifest, and these files of its live variant."""
    while True:  # A commit meanwhile may remove the files.
        manifest = latest_manifest(folder)
        try:
            files = {name: _read(folder, manifest, name) for name in names}
        except (Damaged, FileNotFoundError):
            if latest_manifest(folder).token == manifest.token:
                raise
        else:
            if latest_manifest(folder).attachments == manifest.attachments:
                return manifest, files


def loose_attachments(folder: Path, of_standby: bool = False) -> Attachments:
    """Those of a folder in format 1."""
    return {name: _content(folder / (_STANDBY * of_standby + name)) for name in (REPORT, LABELS)}


def remove_loose_files(folder: Path) -> None:
    for name in LOOSE_FILES:
        with suppress(OSError):  # Nothing reads them once the folder has left format 1.
            (folder / name).unlink()


def draft_report(folder: Path, manifest: Manifest, token: str) -> None:
    """Before the commit `token`: copy its report to a hidden file, which `show_report` then renames."""
    draft, place = folder / f".{token}.report", manifest.attachments.get(REPORT)
    # Not verified, since a damaged report must not block a rollback.
    draft.write_bytes((place and _content(folder / place / REPORT)) or _NO_REPORT)
    sync(draft)


def report_drafts(folder: Path) -> list[Path]:
    return list(folder.glob(".*.report"))


def show_report(folder: Path, token: str) -> None:
    """After the commit `token`. Readers call this too, in case its writer was killed first."""
    for draft in report_drafts(folder):
        if draft.stem == f".{token}":
            with suppress(OSError):  # Another process was quicker, or this one may only read.
                draft.replace(folder / REPORT)


def _read(folder: Path, manifest: Manifest, name: str) -> bytes | None:
    if manifest.version == 1:
        return _content(folder / name)
    if (place := manifest.attachments.get(name)) is None:
        return None
    verify(folder / place, manifest.seals[place], thoroughly=True)
    return (folder / place / name).read_bytes()


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
