"""Requests to OpenSearch through its official client, and their faults in our own terms."""

import json
import os
import ssl
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any

from rankloom._console import notice
from rankloom._errors import InputError, require_extra
from rankloom._retry import retry
from rankloom.stores.opensearch.address import Address

Json = dict[str, Any]
NOT_OPENSEARCH = "does not answer as OpenSearch does. Check the address"
RAISE_SIZE_LIMIT = "raise http.max_content_length, or the limit of a proxy in front of the cluster"

_SEARCH_SECONDS = 10.0
_GRACE_SECONDS = 5  # for a shard that has run out of time to send what it found
_WRITE_SECONDS = 120
_BULK_BYTES = 1 << 22
_BUSY = {429, 502, 503, 504}
_READ_PAUSES = 0.05, 0.2
_WRITE_PAUSES = 0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30
_CONNECTIONS_A_NODE = 64
_LOOPBACK = {"127.0.0.1", "localhost", "[::1]"}


class ClusterError(OSError):
    """The cluster is out of reach, refuses, or failed. `status` is its HTTP status, if it answered."""

    status: int | None = None


class Connection:
    """Threads may share one. Requests go to each listed node in turn, and to no other host."""

    def __init__(self, address: Address) -> None:
        require_extra("opensearchpy", "opensearch", "An engine on a cluster")
        self.address = address
        self.search_seconds = _search_seconds()
        user, password = _setting("USER"), _setting("PASSWORD")
        if bool(user) != bool(password):
            raise InputError(
                "Set both RANKLOOM_OPENSEARCH_USER and RANKLOOM_OPENSEARCH_PASSWORD, or neither."
            )
        token = b64encode(os.fsencode(f"{user}:{password}")).decode()
        self._secrets = [token, password] if user else []
        self._options: Json = {"headers": {"authorization": f"Basic {token}"} if user else {}}
        if address.scheme == "https":
            self._options |= {"use_ssl": True, "ssl_context": _tls()}
        elif user and not {host for host, _ in address.nodes} <= _LOOPBACK:
            notice("the cluster's password travels unencrypted. Use an https:// address.")
        self._clients: dict[int, Any] = {}  # by process: a socket must not cross a fork
        self._bulk_bytes = _BULK_BYTES  # It shrinks when the cluster refuses a request as too large.

    def read(self, method: str, path: str, body: Json | str | None = None, **options: Any) -> Json:
        """A request that a searcher waits for."""
        return self._request(
            method, path, body, self.search_seconds + _GRACE_SECONDS, _READ_PAUSES, **options
        )

    def write(self, method: str, path: str, body: Json | str | None = None, **options: Any) -> Json:
        """A request with a long timeout and many retries. It may arrive twice, so it must be idempotent."""
        return self._request(method, path, body, _WRITE_SECONDS, _WRITE_PAUSES, **options)

    def get(self, index: str, ids: Sequence[str], **params: str) -> list[Json | None]:
        """Each document as last written, or None. One that cannot be read is an error."""
        found = self.read("POST", f"/{index}/_mget", {"ids": ids}, params=params).get("docs") if ids else []
        if not isinstance(found, list):  # This is the first request of anything but a publish.
            raise self.error(NOT_OPENSEARCH)
        for each in found:
            if "error" in each and each["error"].get("type") != "index_not_found_exception":
                raise self.error(f"cannot read {index}: {_cause(each['error'])}")
        return [each if each.get("found") else None for each in found]

    def search(
        self, index: str, bodies: Sequence[Json], faults: list[str] | None = None, **header: str
    ) -> list[Json]:
        """In one round trip. An incomplete answer is an error, unless it can be noted in `faults`."""
        limit = {"timeout": f"{max(round(1000 * self.search_seconds), 1)}ms"}
        lines = "".join(f"{json.dumps(header)}\n{json.dumps(body | limit)}\n" for body in bodies)
        answers = retry(
            lambda: self.read("POST", f"/{index}/_msearch", lines)["responses"],
            _READ_PAUSES,
            # When a node has just stopped, another copy of its shards answers the next try.
            again_if=lambda answers: any(map(_lost_a_shard, answers)),
        )
        for answer in answers:
            if "error" in answer:
                raise self._refusal(answer.get("status"), answer["error"])
            if fault := self._why_incomplete(answer):
                if faults is None:
                    raise self.error(f"gave an incomplete answer: {fault}")
                if (message := f"the results are partial: {fault}.") not in faults:
                    faults.append(message)
        return answers

    def pages(
        self, index: str, body: Json, size: int, faults: list[str] | None = None, **header: str
    ) -> Iterator[list[Json]]:
        """Every hit of a search whose `sort` leaves no ties."""
        body = body | {"size": size, "track_total_hits": False}
        while hits := self.search(index, [body], faults, **header)[0]["hits"]["hits"]:
            yield hits
            if len(hits) < size:
                return
            body = body | {"search_after": hits[-1]["sort"]}

    def bulk(
        self, index: str, items: Sequence[str], harmless: Collection[int] = (), patient: bool = True
    ) -> list[Json]:
        """Each item's result. An item is an action's NDJSON lines. The statuses in `harmless` are no failure.

        A request that is too large for the cluster is sent again in smaller parts.
        """
        results: list[Json] = []
        offsets = [0, *accumulate(map(len, items))]
        while (start := len(results)) < len(items):
            end = max(bisect_right(offsets, offsets[start] + self._bulk_bytes) - 1, start + 1)
            try:
                results += self._bulk_request(index, items[start:end], harmless, patient)
            except ClusterError as error:
                if error.status != 413 or end == start + 1:
                    raise
                self._bulk_bytes = (offsets[end] - offsets[start]) // 2
        return results

    def accepts(self, index: str, size: int) -> bool:
        """Whether a bulk request may have so many bytes. One of that size, which changes nothing, is sent."""
        try:
            self.bulk(index, ['{"delete":{"_id":"nothing"}'.ljust(size - 2) + "}\n"])
        except ClusterError as error:
            if error.status != 413:
                raise
            return False
        return True

    def refresh(self, index: str) -> None:
        """Make all that was written searchable, on every copy."""
        if retry(lambda: self.write("POST", f"/{index}/_refresh")["_shards"]["failed"], _WRITE_PAUSES, bool):
            raise self.error(f"cannot refresh {index}")

    def create(self, index: str, properties: Json, settings: Json, **mappings: Any) -> bool:
        """Returns False if it was there already. Then only its number of replicas is brought up to date."""
        body = {"settings": settings, "mappings": {"dynamic": False, "properties": properties, **mappings}}
        if found := self.write("GET", f"/{index}/_settings", absent=True):
            wanted = {name: value for name, value in settings.items() if name == "auto_expand_replicas"}
            if not wanted.items() <= found[index]["settings"]["index"].items():
                self.write("PUT", f"/{index}/_settings", wanted)
            return False
        try:
            self.write("PUT", f"/{index}", body)
        except ClusterError as error:
            if "resource_already_exists_exception" not in str(error):
                raise
        return True

    def error(self, what: str, status: int | None = None) -> ClusterError:
        for secret in self._secrets:
            what = what.replace(secret, "***")
        error = ClusterError(f"The cluster at {self.address} {what[:1000].rstrip('.')}.")
        error.status = status
        return error

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _bulk_request(
        self, index: str, items: Sequence[str], harmless: Collection[int], patient: bool
    ) -> list[Json]:
        """Items that a busy cluster rejects are sent again after longer and longer pauses."""
        results: list[Json] = [{}] * len(items)
        send, pauses = (self.write, _WRITE_PAUSES) if patient else (self.read, _READ_PAUSES)
        params = {"timeout": "30s" if patient else "200ms"}  # the wait for an unassigned shard
        waiting = list(range(len(items)))

        def send_waiting() -> list[Json]:
            """Returns the results of those that failed."""
            answer = send("POST", f"/{index}/_bulk", "".join([items[at] for at in waiting]), params=params)
            for at, item in zip(waiting, answer["items"], strict=True):
                (results[at],) = item.values()
            waiting[:] = [
                at for at in waiting if "error" in results[at] and results[at]["status"] not in harmless
            ]
            return [results[at] for at in waiting]

        if failed := retry(send_waiting, pauses, lambda failed: bool(failed) and all(map(_is_busy, failed))):
            cause = _cause(min(failed, key=_is_busy)["error"])  # a lasting one, if there is any
            raise self.error(f"rejected {len(failed):,} of the items sent to {index}: {cause}")
        return results

    def _request(
        self,
        method: str,
        path: str,
        body: Json | str | None,
        seconds: float,
        pauses: Sequence[float],
        params: Json | None = None,
        absent: bool = False,
    ) -> Json:
        """With `absent`, a 404 gives an empty answer."""
        from opensearchpy import exceptions

        content = body if body is None or isinstance(body, str) else json.dumps(body)
        headers = {"content-type": f"application/{'x-ndjson' if isinstance(body, str) else 'json'}"}

        def send() -> Any:
            """No fault is chained, since the client's own exceptions can hold what a proxy echoed."""
            try:
                return self._client().transport.perform_request(
                    method, path, dict(params or {}), content, timeout=seconds, headers=headers
                )
            except exceptions.SSLError as error:
                raise self.error(
                    f"failed the TLS handshake ({error.error}). If it has an authority of its own, "
                    "name that certificate in RANKLOOM_OPENSEARCH_CA"
                ) from None
            except exceptions.ConnectionTimeout:
                raise self.error(f"did not answer within {seconds:g} s") from None
            except exceptions.ConnectionError as error:
                cause = getattr(error.info, "__cause__", None) or error.info
                raise self.error(
                    f"cannot be reached ({cause}). Check the address, whether it is https, and the nodes"
                ) from None
            except exceptions.TransportError as error:
                if error.status_code == 404 and absent:
                    return {}
                detail = error.info.get("error") if isinstance(error.info, dict) else None
                return self._refusal(error.status_code, detail)
            except exceptions.SerializationError:
                return None

        answer = retry(send, pauses, lambda found: isinstance(found, ClusterError) and found.status in _BUSY)
        if isinstance(answer, dict):
            return answer
        raise answer if isinstance(answer, Exception) else self.error(NOT_OPENSEARCH)

    def _client(self) -> Any:
        if (client := self._clients.get(os.getpid())) is None:
            from opensearchpy import OpenSearch

            nodes = [
                {"host": host.strip("[]"), "port": port, "url_prefix": self.address.prefix}
                for host, port in self.address.nodes
            ]
            client = self._clients[os.getpid()] = OpenSearch(
                nodes,
                max_retries=len(nodes),
                retry_on_status=(),
                retry_on_timeout=len(nodes) > 1,
                dead_timeout=10,
                timeout_cutoff=3,
                pool_maxsize=_CONNECTIONS_A_NODE,
                **self._options,
            )
        return client

    def _refusal(self, status: Any, detail: Any) -> Exception:
        if status == 401:
            return self.error(
                "refused the credentials. Check RANKLOOM_OPENSEARCH_USER and RANKLOOM_OPENSEARCH_PASSWORD",
                401,
            )
        if status == 413:
            return self.error(f"refused a request as too large. To allow it, {RAISE_SIZE_LIMIT}", 413)
        cause = _cause(detail) if detail else "no cause given"
        if "too_many_" in cause and "clauses" in cause:
            return InputError(
                "The expression has more clauses than the cluster takes. Terms of one field within an `or` "
                "count as one. Simplify it, or raise indices.query.bool.max_clause_count."
            )
        return self.error(f"answered with status {status} ({cause})", status)

    def _why_incomplete(self, answer: Json) -> str | None:
        """A shard with no copy left is not counted as failed, so count those that succeeded."""
        shards = answer["_shards"]
        if lost := max(shards["total"] - shards["successful"], shards["failed"]):
            return f"{lost} of {shards['total']} shards failed"
        return f"the cluster ran out of time after {self.search_seconds:g} s" if answer["timed_out"] else None


def _is_busy(item: Json) -> bool:
    return item["status"] in _BUSY


def _lost_a_shard(answer: Json) -> bool:
    if "error" in answer:
        return answer.get("status", 500) in {500, *_BUSY}
    return bool(answer["_shards"]["failed"])


def _cause(error: Any) -> str:
    """The innermost of OpenSearch's nested errors."""
    if not isinstance(error, dict):
        return str(error)
    inner = [each.get("reason") for each in error.get("failed_shards", ())] or [error.get("caused_by")]
    return _cause(inner[0]) if inner[0] else f"{error.get('type')}: {error.get('reason')}"


def _setting(name: str) -> str:
    return os.environ.get(f"RANKLOOM_OPENSEARCH_{name}", "")


def _search_seconds() -> float:
    try:
        if 0 < (seconds := float(_setting("TIMEOUT") or _SEARCH_SECONDS)) <= 86_400:
            return seconds
    except ValueError:
        pass
    raise InputError("RANKLOOM_OPENSEARCH_TIMEOUT must be a number of seconds, above 0 and at most 86400.")


def _tls() -> ssl.SSLContext:
    """Certificates are always verified."""
    blamed = "CA"
    try:
        context = ssl.create_default_context(cafile=_setting("CA") or None)
        if _setting(blamed := "CERT"):
            context.load_cert_chain(_setting("CERT"), _setting("KEY") or None, password="")
    except OSError:
        key = ", with its unencrypted key there or in RANKLOOM_OPENSEARCH_KEY" * (blamed == "CERT")
        raise InputError(f"RANKLOOM_OPENSEARCH_{blamed} must name a readable PEM certificate{key}.") from None
    return context
