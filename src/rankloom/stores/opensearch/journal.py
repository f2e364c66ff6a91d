"""The `Journal` of a cluster, which all of its servers share. It outlasts every publish.

Each record is JSON in one unindexed field. What is looked up is hashed, so any text is a safe key.
"""

import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b

import polars as pl

from rankloom.stores.journal import (
    EVENT_COLUMNS,
    SAVED_RATING_FIELDS,
    SAVED_SEARCH_FIELDS,
    SEARCHES,
    Click,
    Experiment,
    LoggedSearch,
    Rating,
)
from rankloom.stores.opensearch.connection import Connection, Json
from rankloom.text import hash_text

_PAGE = 5_000
_PROPERTIES = {
    name: {"type": "long"}
    for name in ("time", "key", "kind", "user", "experiment", "session", "clicked_session")
}
_RATING, _EXPERIMENT = 1, 2
_UNNAMED: Json = {"bool": {"must_not": {"exists": {"field": "user"}}}}
_ADD_CLICK = """
    def events = ctx._source.computeIfAbsent(params.column, name -> []);
    if (events.contains(params.doc)) { ctx.op = 'none'; }
    else {
        events.add(params.doc);
        if (!ctx._source.clicks.contains(params.doc)) { ctx._source.clicks.add(params.doc); }
        ctx._source.clicked_session = ctx._source.session;
    }
"""


class ClusterJournal:
    """Searches are ordered by their servers' clocks."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._searches, self._ratings = (
            f"{connection.address.name}.{kind}" for kind in ("searches", "ratings")
        )

    def create(self, shards: int, copies: Json) -> None:
        # As in an engine's folder, a search is logged without waiting for the disk, and a rating waits.
        unsynced = {"number_of_shards": shards, "translog.durability": "async"}
        if not self._connection.create(self._searches, _PROPERTIES, copies | unsynced):
            self._connection.write("PUT", f"/{self._searches}/_mapping", {"properties": _PROPERTIES})
        self._connection.create(self._ratings, _PROPERTIES, copies | {"number_of_shards": 1})

    def record_search(self, search: LoggedSearch) -> None:
        row = search._replace(doc_ids=list(search.doc_ids), sources=list(search.sources))
        content = dict(zip(SAVED_SEARCH_FIELDS, row, strict=True))
        keys = {
            "user": _key(search.user_id),
            "session": _key(search.session_id),
            "experiment": _key(search.experiment_id),
        }
        item = _item("create", [search.search_id], search.time, content, {**keys, "clicks": []})
        self._connection.bulk(self._searches, [item], harmless=[409], patient=False)

    def shown(self, search_ids: Sequence[str]) -> dict[str, list[str]]:
        found = self._connection.get(self._searches, [_id([each]) for each in search_ids])
        searches = [json.loads(each["_source"]["content"]) for each in found if each]
        return {search["search_id"]: search["doc_ids"] for search in searches}

    def record_clicks(self, clicks: Sequence[Click]) -> int:
        items = [
            _lines(
                {"update": {"_id": _id([click.search_id]), "retry_on_conflict": 50}},
                {
                    "script": {
                        "source": _ADD_CLICK,
                        "params": {"doc": click.doc_id, "column": EVENT_COLUMNS[click.kind]},
                    }
                },
            )
            for click in clicks
        ]
        results = self._connection.bulk(self._searches, items, harmless=[404], patient=False)
        return sum(result.get("result") == "updated" for result in results)

    def session_clicks(self, session_id: str, user_id: str | None, searches: int) -> list[str]:
        users = [_UNNAMED, *_conditions("lt", None, user=_key(user_id))]
        conditions = [*_conditions("lt", None, clicked_session=_key(session_id)), {"bool": {"should": users}}]
        query = {"bool": {"filter": conditions}}
        body = {"query": query, "size": searches, "sort": [{"time": "desc"}], "_source": ["clicks"]}
        hits = self._connection.search(self._searches, [body])[0]["hits"]["hits"]
        return [doc_id for hit in hits for doc_id in reversed(hit["_source"]["clicks"])]

    def searches(
        self, *, since: float | None = None, experiment_id: str | None = None, newest_first: bool = False
    ) -> Iterator[pl.DataFrame]:
        conditions = _conditions("gte", since, experiment=_key(experiment_id))
        for hits in self._pages(self._searches, conditions, newest_first):
            sources = [hit["_source"] for hit in hits]
            yield pl.DataFrame(
                [
                    json.loads(each["content"])
                    | {name: each.get(name, []) for name in EVENT_COLUMNS.values()}
                    for each in sources
                ],
                SEARCHES,
            )

    def prune(self, *, before: float | None = None, user_id: str | None = None) -> int:
        own, count = _conditions("lt", None, user=_key(user_id)), 0
        # The user's own searches go last, so that a prune which is cut short still finds their sessions.
        for hits in self._pages(self._searches, own) if own else ():
            if sessions := {hit["_source"].get("session") for hit in hits} - {None}:
                unnamed = [_UNNAMED, {"terms": {"session": list(sessions)}}]
                count += self._erase([*_conditions("lt", before), *unnamed])
        return count + self._erase([*_conditions("lt", before), *own])

    def _erase(self, conditions: list[Json]) -> int:
        count = 0
        for hits in self._pages(self._searches, conditions):
            results = self._connection.bulk(
                self._searches, [_lines({"delete": {"_id": hit["_id"]}}) for hit in hits]
            )
            count += sum(result["result"] == "deleted" for result in results)
        return count

    def record_ratings(self, ratings: Sequence[Rating]) -> None:
        latest = {(each.query, each.context or "", each.doc_id): each for each in ratings}
        items = [
            _item(
                "index", pair, each.time, dict(zip(SAVED_RATING_FIELDS, each, strict=True)), {"kind": _RATING}
            )
            for pair, each in latest.items()
        ]
        self._connection.bulk(self._ratings, items)

    def ratings(self) -> list[Rating]:
        return [rating for rating in self.ratings_and_withdrawals() if rating.grade is not None]

    def ratings_and_withdrawals(self) -> list[Rating]:
        """A withdrawal is kept, so that it can reach a folder to which the rating was copied."""
        return [Rating(*(each[name] for name in SAVED_RATING_FIELDS)) for each in self._contents(_RATING)]

    def record_experiment(self, experiment: Experiment) -> None:
        item = _item(
            "index", [experiment.id], experiment.started, experiment.model_dump(), {"kind": _EXPERIMENT}
        )
        self._connection.bulk(self._ratings, [item])

    def experiments(self) -> list[Experiment]:
        return [Experiment(**content) for content in self._contents(_EXPERIMENT)]

    def close(self) -> None:
        """The connection is the store's."""

    def _contents(self, kind: int) -> Iterator[Json]:
        for hits in self._pages(self._ratings, [{"term": {"kind": kind}}]):
            yield from (json.loads(hit["_source"]["content"]) for hit in hits)

    def _pages(self, index: str, conditions: list[Json], newest_first: bool = False) -> Iterator[list[Json]]:
        """Stops at the newest record that existed at the start, or a busy log would never end."""
        self._connection.refresh(index)
        latest = {"size": 1, "sort": [{"time": "desc"}], "_source": False}
        for hit in self._connection.search(index, [latest])[0]["hits"]["hits"]:
            query = {"bool": {"filter": [*conditions, {"range": {"time": {"lte": hit["sort"][0]}}}]}}
            order = [{name: "desc" if newest_first else "asc"} for name in ("time", "key")]
            yield from self._connection.pages(index, {"query": query, "sort": order}, _PAGE)


def _key(text: str | None) -> int | None:
    return None if text is None else hash_text(text) >> 1


def _id(parts: Sequence[str]) -> str:
    return blake2b(json.dumps(list(parts)).encode(), digest_size=16).hexdigest()


def _microseconds(time: float) -> int:
    return round(min(max(time * 1e6, -9e18), 9e18))


def _conditions(bound: str, time: float | None, **keys: int | None) -> list[Json]:
    conditions: list[Json] = [{"term": {name: key}} for name, key in keys.items() if key is not None]
    return conditions if time is None else [*conditions, {"range": {"time": {bound: _microseconds(time)}}}]


def _item(action: str, name: Sequence[str], time: float, content: Json, looked_up: Json) -> str:
    own = {"time": _microseconds(time), "key": _key(_id(name)), "content": json.dumps(content)}
    return _lines({action: {"_id": _id(name)}}, own | looked_up)


def _lines(*objects: Json) -> str:
    return "".join(f"{json.dumps(each)}\n" for each in objects)
