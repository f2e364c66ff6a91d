"""The only commit point: one document that names the live index and the latest write to it.

It changes by OpenSearch's compare-and-set, so publishers and writers on any machine take turns.
"""

import json
from typing import Annotated, Any

import pydantic

from rankloom._errors import InputError
from rankloom.stores.opensearch.connection import ClusterError, Connection

FORMAT_VERSION = 1
LIVE = "live"
Token = Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]+$")]  # It cannot lead to another index or folder.


class Head(pydantic.BaseModel, frozen=True, populate_by_name=True):
    format: int = FORMAT_VERSION
    # The id of the `PublishedIndex` that is served. It is stored as "generation".
    index_id: Token | None = pydantic.Field(
        default=None, validation_alias="generation", serialization_alias="generation"
    )
    publisher: Token | None = None  # the latest publish to start, which alone may change `index_id`
    pausing: bool = False  # Writers should wait, so that this publish can switch.
    switching: bool = False  # The alias may still point at the previous index.
    next_order: int = 0  # for the next document that is written or deleted
    changes: int = 0  # writes since the publish
    statistics: tuple[str, ...] = ()  # blobs whose sum is what those writes did to the term statistics
    rules: str | None = None  # the blob of the synonyms and rules
    pending: str | None = None  # the blob of the latest write, until all of it is in the index
    version: tuple[int, int] | None = pydantic.Field(default=None, exclude=True)  # None until it is stored

    def but(self, **changes: Any) -> "Head":
        return self.model_copy(update=changes)


class HeadDocument:
    """Where a `Head` is stored. Servers read `LIVE`; a publish in progress has one of its own."""

    def __init__(self, connection: Connection, name: str = LIVE) -> None:
        self._connection, self._name = connection, name
        self.index = f"{connection.address.name}.head"

    def read(self, for_writing: bool = False) -> Head:
        """A writer reads the primary shard, since a replica may lack a write that is not yet acknowledged."""
        params = {"preference": "_primary"} if for_writing else {}
        (found,) = self._connection.get(self.index, [self._name], **params)
        if found is None:
            return Head()
        if found["_source"].get("format", 0) > FORMAT_VERSION:
            raise InputError(
                f"{self._connection.address} was published by a newer rankloom. Upgrade to use it."
            )
        try:
            return Head(**found["_source"], version=(found["_seq_no"], found["_primary_term"]))
        except pydantic.ValidationError:
            raise self._connection.error(
                f"holds a damaged {self.index}. Delete it, and publish again"
            ) from None

    def replace(self, before: Head, after: Head) -> Head | None:
        """None if the stored head is not `before`. That includes a retry of this call's own success."""
        condition: dict[str, Any] = {"op_type": "create"}
        if before.version is not None:
            condition = dict(zip(("if_seq_no", "if_primary_term"), before.version, strict=True))
        body = json.loads(after.model_dump_json(by_alias=True))
        try:
            stored = self._connection.write("PUT", f"/{self.index}/_doc/{self._name}", body, params=condition)
        except ClusterError as error:
            if error.status == 409:
                return None
            raise
        return after.but(version=(stored["_seq_no"], stored["_primary_term"]))

    def delete(self) -> None:
        self._connection.write("DELETE", f"/{self.index}/_doc/{self._name}", absent=True)
