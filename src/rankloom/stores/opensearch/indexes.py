"""The indexes of one published name, and its alias. Only a publish makes or deletes any."""

from dataclasses import dataclass
from functools import cached_property

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.stores.opensearch.connection import NOT_OPENSEARCH, ClusterError, Connection, Json
from rankloom.stores.opensearch.head import Head, HeadDocument
from rankloom.stores.opensearch.journal import ClusterJournal
from rankloom.stores.opensearch.published_index import PublishedIndex
from rankloom.stores.opensearch.shards import documents_index


@dataclass(frozen=True)
class Indexes:
    connection: Connection
    shards: int
    replicas: int

    def create_shared(self, head_index: str) -> None:
        """The head's and the log's indexes, which outlast a publish. Refuses a name that others use."""
        name = self.connection.address.name
        if "version" not in self.connection.read("GET", "/", absent=True):
            raise self.connection.error(NOT_OPENSEARCH)
        if foreign := [each for each in self._aliased() if not each.startswith(f"{name}.docs-")]:
            raise InputError(
                f"At {self.connection.address}, `{name}` leads to {foreign[0]}, which rankloom did not "
                "publish under that name. Free the name, or end the address with another."
            )
        self.create_small(head_index)
        ClusterJournal(self.connection).create(self.shards, self._small_index_copies)

    def create_small(self, index: str) -> None:
        self.connection.create(index, {}, self._small_index_copies | {"number_of_shards": 1})

    def create_documents(self, published: PublishedIndex) -> bool:
        """It loads fastest with few replicas and no refreshes. Returns False if it was there already."""
        properties = published.mapping.properties()
        settings = {
            "number_of_shards": self.shards,
            **self._copies(0),
            "refresh_interval": -1,
            "mapping.total_fields.limit": len(properties) + 100,
            "max_terms_count": 1 << 24,
        }
        meta = {"publication": published.publication.token}
        return self.connection.create(
            published.index, properties, settings, _source={"enabled": False}, _meta=meta
        )

    def open_for_searching(self, index_id: str) -> None:
        """Every write refreshes the index itself, so timed refreshes stay off."""
        index = documents_index(self.connection, index_id)
        self.connection.refresh(index)
        self.connection.write("POST", f"/{index}/_flush")
        self.connection.write("PUT", f"/{index}/_settings", self._copies(self.replicas))
        idle = 0
        while (health := self._health(index_id, "green"))["status"] != "green":
            idle = 0 if health.get("initializing_shards") or health.get("relocating_shards") else idle + 1
            if idle == 3:
                notice(f"some replicas of {index} have no node. _cluster/allocation/explain says why.")
                break
        self.connection.refresh(index)

    def is_whole(self, index_id: str) -> bool:
        return self._health(index_id, "yellow")["status"] != "red"

    def index_ids(self) -> set[str]:
        name = self.connection.address.name
        found = self.connection.write("GET", f"/{name}.docs-*,{name}.files-*/_settings/index.uuid")
        return {index.rpartition("-")[2] for index in found}

    def drop(self, index_id: str) -> None:
        for kind in "docs", "files":
            self.connection.write("DELETE", f"/{self.connection.address.name}.{kind}-{index_id}", absent=True)
        HeadDocument(self.connection, index_id).delete()

    def point_alias(self, live: HeadDocument) -> Head:
        """Make the alias follow the head, in one step, if the head has just changed. Returns the head."""
        while (head := live.read(for_writing=True)).switching:
            assert head.index_id is not None
            alias, index = self.connection.address.name, documents_index(self.connection, head.index_id)
            removals = [{"remove": {"index": old, "alias": alias}} for old in self._aliased() if old != index]
            actions = [*removals, {"add": {"index": index, "alias": alias}}]
            self.connection.write("POST", "/_aliases", {"actions": actions})
            live.replace(head, head.but(switching=False))
        return head

    def _copies(self, replicas: int) -> Json:
        """That many replicas, rounded up to fill the zones evenly, as far as there are other nodes."""
        return {"auto_expand_replicas": f"0-{replicas + -(replicas + 1) % self._zones}"}

    @property
    def _small_index_copies(self) -> Json:
        """Nothing can be searched without the small indexes, so they always get a replica."""
        return self._copies(max(self.replicas, 1))

    @cached_property
    def _zones(self) -> int:
        """A cluster that enforces zone balance refuses an index whose copies are no multiple of this."""
        params = {"include_defaults": "true", "flat_settings": "true"}
        try:
            found = self.connection.write("GET", "/_cluster/settings", params=params)
        except ClusterError as error:
            if error.status != 403:
                raise
            return 1  # Only a cluster with that rule should need the permission.
        settings = found["defaults"] | found["persistent"] | found["transient"]

        def listed(name: str) -> list[str]:
            value = settings.get(f"cluster.routing.allocation.awareness.{name}", [])
            return value if isinstance(value, list) else [each.strip() for each in value.split(",")]

        attributes = listed("attributes") if listed("balance") == ["true"] else []
        return max([1, *(len(listed(f"force.{each}.values")) for each in attributes)])

    def _aliased(self) -> list[str]:
        path = f"/{self.connection.address.name}/_settings/index.uuid"
        return list(self.connection.write("GET", path, absent=True))

    def _health(self, index_id: str, wanted: str) -> Json:
        name = self.connection.address.name
        path = f"/_cluster/health/{name}.*-{index_id},{name}.head"
        try:
            return self.connection.write("GET", path, params={"wait_for_status": wanted, "timeout": "10s"})
        except ClusterError as error:
            if error.status != 408:
                raise
            return self.connection.write("GET", path)
