"""From a cluster back to an engine's folder, so that a refit learns from what the servers saw."""

import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rankloom._console import progress
from rankloom.engine import updates
from rankloom.engine.engine import Engine
from rankloom.engine.models import Models
from rankloom.stores.embedded import EmbeddedStore
from rankloom.stores.journal import Click, Journal, Search
from rankloom.stores.opensearch.address import Address, refuse_address
from rankloom.stores.opensearch.connection import Connection
from rankloom.stores.opensearch.generation import Generation
from rankloom.stores.opensearch.head import HeadDocument
from rankloom.stores.opensearch.journal import ClusterJournal
from rankloom.stores.opensearch.store import nothing_published


class Pulled(NamedTuple):
    added: int
    deleted: int
    searches: int
    ratings: int


def pull_into(url: str | os.PathLike[str], folder: Path) -> Pulled:
    """Only what the folder lacks is copied, so a repeat is harmless. The cluster keeps all of it."""
    address = Address.parse(url)
    refuse_address(folder)
    with closing(EmbeddedStore(folder, Models.load)) as store, closing(Connection(address)) as connection:
        live, journal = HeadDocument(connection), ClusterJournal(connection)
        if (name := live.read().generation) is None:
            raise nothing_published(address)
        with progress("Copying adds and deletes"):
            added, deleted = _pull_writes(Generation(connection, name, live), store)
        with progress("Copying the log"):
            return Pulled(
                added, deleted, _pull_searches(journal, store.journal), _pull_ratings(journal, store.journal)
            )


def _pull_writes(generation: Generation, store: updates.Store) -> tuple[int, int]:
    engine, added, deleted = Engine(store), 0, 0
    if (head := generation.settled(pauses=False)).generation != generation.name:
        raise generation.connection.error("was published to just now. Try again")
    for writes in generation.writes(0, head.next_order):
        differing = {doc_id: fields for doc_id, fields in writes.items() if fields != engine.get(doc_id)}
        if documents := [(doc_id, fields) for doc_id, fields in differing.items() if fields is not None]:
            added += updates.add_table(store, updates.stored_table(documents, store.latest().models))
        deleted += updates.delete(store, [doc_id for doc_id, fields in differing.items() if fields is None])
    return added, deleted


def _pull_searches(source: Journal, target: Journal) -> int:
    """A search that was copied before may have been clicked since."""
    count = 0
    for frame in source.searches():
        known, clicks = target.shown(frame["search_id"].to_list()), []
        for *fields, clicked in frame.iter_rows():
            if (search := Search(*fields)).search_id not in known:
                target.record_search(search)
                count += 1
            clicks += [Click(search.search_id, doc_id, search.time) for doc_id in clicked]
        target.record_clicks(clicks)
    return count


def _pull_ratings(source: ClusterJournal, target: Journal) -> int:
    """Of two ratings of one pair, the later stands."""
    own = {rating[:3]: rating for rating in target.ratings()}
    newer = [
        rating
        for rating in source.ratings_and_withdrawals()
        if (rating.time > own[rating[:3]].time if rating[:3] in own else rating.grade is not None)
    ]
    target.record_ratings(newer)
    return len(newer)
