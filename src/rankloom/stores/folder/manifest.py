"""What one commit consists of."""

import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import pydantic

from rankloom._storage import FORMAT_VERSION, damaged, refuse_newer
from rankloom.stores.folder.database import DATABASE, connect, translated_errors
from rankloom.stores.journal import Experiment
from rankloom.stores.rules import NO_RULES, StoredRules
from rankloom.stores.seals import FileName, Seal, verify

KINDS = "models", "segments", "deletions", "attachments"
RULES = "rules.json"

# The pattern keeps a path in a manifest from pointing outside the engine's folder.
Name = Annotated[str, pydantic.Field(pattern=rf"^({'|'.join(KINDS)})/[0-9a-f]+$")]


class Entry(NamedTuple):
    segment: Name
    deletions: Name | None = None


class Variant(pydantic.BaseModel):
    """A set of models, and the segments in which those models indexed the documents."""

    generation: int  # counts commits; the segments hold every write up to this one
    models: Name
    entries: Annotated[list[Entry], pydantic.Field(min_length=1)]
    attachments: dict[FileName, Name] = {}  # the folder that holds each file, such as `report.html`

    @property
    def folders(self) -> set[str]:
        return self.search_folders | set(self.attachments.values())

    @property
    def search_folders(self) -> set[str]:
        """Those that a search needs. Damage to any other must not keep the engine from opening."""
        return {self.models, *(name for entry in self.entries for name in entry if name)}


class Manifest(Variant):
    # Variant b while an experiment runs. After a promotion, the old variant a, kept for a rollback.
    standby: Variant | None = None
    experiment: Experiment | None = None
    rules: Name | None = None  # the folder of `RULES`. They belong to no variant, and so outlast them all.
    seals: dict[Name, dict[FileName, Seal]]  # of every folder above
    # The last experiment to end, so that its outcome commits with the change of models.
    ended_experiment: Experiment | None = None
    # Stored in columns of their own.
    version: int = pydantic.Field(default=FORMAT_VERSION, exclude=True)
    token: str = pydantic.Field(default="", exclude=True)

    @pydantic.model_validator(mode="after")
    def _seals_every_folder(self) -> "Manifest":
        if set(self.seals) != named_folders(self, self.standby, self.rules):
            raise ValueError("a folder has no seal")
        if self.experiment and not self.standby:
            raise ValueError("an experiment has one variant")
        return self

    @classmethod
    def read(cls, connection: sqlite3.Connection, folder: Path) -> "Manifest":
        (version,) = connection.execute("SELECT version FROM manifest").fetchone() or (None,)
        refuse_newer(folder, version)
        if version in range(1, FORMAT_VERSION + 1):
            token, content = connection.execute("SELECT token, content FROM manifest").fetchone()
            with suppress(pydantic.ValidationError):
                return cls.model_validate_json(content).model_copy(
                    update={"version": version, "token": token}
                )
        raise damaged(folder / DATABASE, "its manifest is unreadable")

    def write(self, connection: sqlite3.Connection) -> str:
        """Returns the commit's token. Each has its own, so a reader sees at once whether anything changed."""
        token = secrets.token_hex(8)
        connection.execute("DELETE FROM manifest")
        row = FORMAT_VERSION, token, self.model_dump_json()
        connection.execute("INSERT INTO manifest VALUES (?, ?, ?)", row)
        return token


def named_folders(live: Variant, standby: Variant | None, rules: str | None) -> set[str]:
    return live.folders | (standby.folders if standby else set()) | ({rules} if rules else set())


def read_rules(folder: Path, manifest: Manifest) -> StoredRules:
    if manifest.rules is None:
        return NO_RULES
    verify(folder / manifest.rules, manifest.seals[manifest.rules], thoroughly=True)
    return StoredRules.from_bytes((folder / manifest.rules / RULES).read_bytes())


def latest_manifest(folder: Path) -> Manifest:
    """Read alone, without loading or checking the files that it names."""
    if not (folder / DATABASE).is_file():
        raise damaged(folder, f"{DATABASE} is missing")
    with translated_errors(folder), closing(connect(folder.resolve())) as connection:
        connection.execute("BEGIN")
        return Manifest.read(connection, folder)
