"""From a cluster back to an engine's folder, so that a refit learns from what the servers saw."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rankloom._console import notice, progress
from rankloom.cluster.publish.pull_marks import PullMarks, marks_in
from rankloom.engine.documents import get_document
from rankloom.search.models import Models
from rankloom.stores.folder.database import DATABASE
from rankloom.stores.folder.journal import JOURNAL
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import EVENT_COLUMNS, Click, Journal, LoggedSearch
from rankloom.stores.opensearch.address import Address, refuse_address
from rankloom.stores.opensearch.connection import Connection
from rankloom.stores.opensearch.head import HeadDocument
from rankloom.stores.opensearch.journal import ClusterJournal
from rankloom.stores.opensearch.published_index import PublishedIndex
from rankloom.stores.opensearch.store import nothing_published

IDS_NAMED = 5


class Pulled(NamedTuple):
    added: int
    deleted: int
    searches: int
    ratings: int


def pull_into(url: str | os.PathLike[str], folder: Path) -> Pulled:
    """Each write, search and rating is copied only once, so later edits stand. The cluster is unchanged."""
    address = Address.parse(url)
    refuse_address(folder)
    with closing(FolderStore(folder, Models.load)) as store, closing(Connection(address)) as connection:
        live, journal = HeadDocument(connection), ClusterJournal(connection)
        if (index_id := live.read().index_id) is None:
            raise nothing_published(address)
        with progress("Copying adds and deletes"), marks_in(store.folder, DATABASE) as marks:
            added, deleted = _pull_writes(PublishedIndex(connection, index_id, live), store, marks)
        with progress("Copying the log"), marks_in(store.folder, JOURNAL) as marks:
            searches = _pull_searches(journal, store.journal, marks)
            return Pulled(added, deleted, searches, _pull_ratings(journal, store.journal, marks))


def first_unpulled(published: PublishedIndex, marks: PullMarks) -> int:
    """The `order` of the first write to this index that the folder has not pulled."""
    return int(marks.get(f"order {published.publication.token}"))


def first_few(ids: list[str], count: int) -> str:
    return ", ".join(ids[:IDS_NAMED]) + ", …" * (count > IDS_NAMED)


def _pull_writes(published: PublishedIndex, store: FolderStore[Models], marks: PullMarks) -> tuple[int, int]:
    token, added, deleted = published.publication.token, 0, 0
    if (head := published.finish_writes(pauses=False)).index_id != published.id:
        raise published.connection.error("was published to just now. Try again")
    with store.reading() as reader:
        last_synced = marks.get(f"commit {token}") or published.publication.folder_commit
        edited = {doc_id for doc_id, _ in reader.documents(int(last_synced))} if last_synced else set()
    conflicts: list[str] = []
    for writes in published.writes(first_unpulled(published, marks), head.next_order):
        differing = {
            doc_id: fields for doc_id, fields in writes.items() if fields != get_document(store, doc_id)
        }
        conflicts += [doc_id for doc_id in differing if doc_id in edited]
        if documents := [(doc_id, fields) for doc_id, fields in differing.items() if fields is not None]:
            store.add(store.latest().models.stored_table(documents))
            added += len(documents)
        deleted += store.delete([doc_id for doc_id, fields in differing.items() if fields is None])
    if (rules := published.rules(head)).changed > store.latest().rules.changed:
        store.set_rules(rules)
        notice("copied the cluster's synonyms and rules, which are newer than the engine's.")
    marks.update({f"order {token}": head.next_order, f"commit {token}": store.latest().manifest.generation})
    if conflicts:
        notice(
            "some documents were written in both places since the last pull or publish. The folder now has "
            f"the cluster's version of {len(conflicts):,} ({first_few(conflicts, len(conflicts))})."
        )
    return added, deleted


def _pull_searches(source: Journal, target: Journal, marks: PullMarks) -> int:
    """A search that was copied before may have been clicked since."""
    count = 0
    for frame in source.searches():
        known, clicks, first_seen = target.shown(frame["search_id"].to_list()), [], {}
        for row in frame.iter_rows(named=True):
            search = LoggedSearch(*(row[name] for name in LoggedSearch._fields))
            if not marks.get(name := f"search {search.search_id}"):
                first_seen[name] = 1
                if search.search_id not in known:
                    target.record_search(search)
                    count += 1
            clicks += [
                Click(search.search_id, doc_id, search.time, kind)
                for kind, column in EVENT_COLUMNS.items()
                for doc_id in row[column]
            ]
        target.record_clicks(clicks)
        marks.update(first_seen)
    return count


def _pull_ratings(source: ClusterJournal, target: Journal, marks: PullMarks) -> int:
    """Of two ratings of one pair, the later stands."""
    own = {rating[:3]: rating for rating in target.ratings()}
    named = {f"rating {json.dumps(rating[:3])}": rating for rating in source.ratings_and_withdrawals()}
    unseen = {name: rating for name, rating in named.items() if marks.get(name) != rating.time}
    newer = [
        rating
        for rating in unseen.values()
        if (rating.time > own[rating[:3]].time if rating[:3] in own else rating.grade is not None)
    ]
    target.record_ratings(newer)
    marks.update({name: rating.time for name, rating in unseen.items()})
    return len(newer)
