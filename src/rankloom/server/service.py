"""What the server adds to an engine: a search is logged, and may take part in an experiment."""

import json
import random
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from anyio import CapacityLimiter, Lock
from fastapi import HTTPException

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.engine.engine import Engine
from rankloom.engine.warm_up import warm_up, warm_up_for
from rankloom.experiments.assignment import searcher, variants_for
from rankloom.labels.unranked import BROWSED, PINNED, SORTED
from rankloom.search.access import public_reader
from rankloom.search.answer import answer
from rankloom.search.filters import read_filters
from rankloom.search.hits import Hits
from rankloom.search.models import Models
from rankloom.search.rank import rank, read_hits
from rankloom.search.request import Request
from rankloom.search.session import MOST_RECENT, recent_ids, split_context, with_recent
from rankloom.search.similar import similar
from rankloom.server.bodies import Event, Logged, RankBody, SearchBody, SimilarBody
from rankloom.server.events import record_events
from rankloom.server.experiment_pages import Ask, Shown, explored, trial
from rankloom.server.metrics import Metrics
from rankloom.server.options import Options, Role
from rankloom.server.receipts import receipt_for
from rankloom.stores.folder.commit import FolderReader
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import LoggedSearch, context_text
from rankloom.stores.opening import open_store
from rankloom.stores.opensearch.address import is_address
from rankloom.stores.protocol import Reader, Store
from rankloom.suggestions.suggester import Suggester

# Threads share one interpreter, so more of them only help while they wait for a cluster.
_SEARCH_THREADS, _CLUSTER_SEARCH_THREADS = 4, 16
_LOOK_EVERY_SECONDS = 0.25


class Service:
    """One worker's engine. It compiles its kernels at the start, and again whenever the models change."""

    def __init__(self, source: str | Path, options: Options, metrics: Metrics) -> None:
        # Experiments, and training a filter, need a folder.
        self.folder_store = None if is_address(source) else FolderStore(Path(source), Models.load)
        self.store: Store[Models] = self.folder_store or open_store(source, Models.load)
        self.engine, self.journal = Engine(self.store), self.store.journal
        self._suggester = Suggester(self.store)
        self.options, self.metrics = options, metrics
        self._secret = options.keys.admin if options.keys else ""
        # Separate limits, so that writes which wait for the lock never hold up a search.
        self.searching = CapacityLimiter(_SEARCH_THREADS if self.folder_store else _CLUSTER_SEARCH_THREADS)
        self.writing = CapacityLimiter(1)
        # Of a search in the event loop. Between two turns, the loop takes new connections and requests.
        self.turn = Lock()
        self._warm: set[object] = set()
        self._is_log_failing = False
        self._closing = threading.Event()
        if options.logging:
            self._check_journal()
        self._warm_up()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def search(self, body: SearchBody, role: Role) -> Hits:
        request = body.request()
        return self._serve(body, role, request, answer, _unranked_source(request))

    def rank(self, body: RankBody, role: Role) -> Hits:
        listed = read_hits(body.hits)
        return self._serve(body, role, body.request(), partial(rank, listed=listed), None, listed.text())

    def similar(self, body: SimilarBody, role: Role) -> Hits:
        with self.store.reading() as reader:
            return similar(_seen_by(role, reader), body.request(), body.id)

    def suggest(self, text: str, k: int, role: Role) -> list[str]:
        return self._suggester.suggest(text, k, role == "public")

    def public_count(self) -> int:
        """The documents that a caller without the admin key may know of."""
        with self.store.reading() as reader:
            return len(_seen_by("public" if self.options.keys else "admin", reader).commit.snapshot)

    def record(self, events: Sequence[Event]) -> int:
        """All of them or none. Returns how many were new."""
        if not self.options.logging:
            raise HTTPException(409, "This server runs with --no-log, so it takes no events.")
        count = record_events(self.journal, events, self._secret)
        self.metrics.clicks.inc(count)
        return count

    def in_folder(self, otherwise: str) -> FolderStore[Models]:
        if self.folder_store is None:
            raise InputError(otherwise)
        return self.folder_store

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        self._suggester.close()
        self.engine.close()

    def _serve(
        self,
        body: Logged,
        role: Role,
        request: Request,
        respond: Ask,
        unranked: str | None,
        listed: str | None = None,
    ) -> Hits:
        """`unranked` is what the log calls the source of each hit, where relevance did not order the page."""
        started, search_id = time.perf_counter(), secrets.token_hex(16)
        with self.store.reading() as reader:
            context, recent = split_context(request.context, reader.commit.models)
            recent = self._session_clicks(body) if recent is None else recent

            def ask(variant: Reader[Models], asked: Request) -> Hits:
                hits = respond(_seen_by(role, variant), with_recent(asked, recent, variant.commit.models))
                for step, seconds in hits._seconds.items():
                    self.metrics.stage_seconds(step).observe(seconds)
                return hits

            if not (body.log and self.options.logging):
                return self._counted(ask(reader, request))
            where = _whole_filter(request, _seen_by(role, reader).commit.models)
            who = searcher(body.user_id, body.session_id, search_id)
            page = _page(ask, reader, request, who, unranked is None)
        may_explore = not unranked and request.offset == 0 and len(page.hits) > 1
        if is_explored := may_explore and random.random() < self.options.explore:
            page = explored(page)
        hits, answered = replace(page.hits, search_id=search_id), time.perf_counter()
        record = LoggedSearch(
            search_id,
            time.time(),
            request.text,
            [hit.id for hit in hits],
            [unranked or (PINNED if PINNED in each else "+".join(each)) for each in hits._sources],
            request.offset,
            context_text(context),
            where,
            body.user_id or None,
            body.session_id or None,
            1000 * (answered - started),
            is_explored,
            page.experiment_id,
            page.teams,
            page.a_milliseconds,
            page.b_milliseconds,
            json.dumps(recent, ensure_ascii=False, separators=(",", ":")) if recent else None,
            listed,
        )
        if body.log == "later":
            hits = replace(hits, _receipt=receipt_for(record, self._secret))
        elif not self._log(record):
            hits = replace(hits, notices=(*hits.notices, "this search could not be logged."))
        self.metrics.stage_seconds("log").observe(time.perf_counter() - answered)
        return self._counted(hits)

    def _session_clicks(self, body: Logged) -> list[str]:
        if body.session_id and self.options.logging:
            with suppress(OSError, InputError):  # Logging the search reports it.
                clicked = self.journal.session_clicks(body.session_id, body.user_id or None, MOST_RECENT)
                return recent_ids(clicked) or []
        return []

    def _counted(self, hits: Hits) -> Hits:
        if not hits:
            self.metrics.empty_searches.inc()
        return hits

    def _log(self, record: LoggedSearch) -> bool:
        """A full disk must not take search down with it."""
        try:
            self.journal.record_search(record)
        except (OSError, InputError) as error:
            self.metrics.log_failures.inc()
            if not self._is_log_failing:
                notice(f"searches are answered, but cannot be logged: {error}")
            self._is_log_failing = True
            return False
        self._is_log_failing = False
        return True

    def _check_journal(self) -> None:
        try:
            self.journal.record_clicks([])
        except OSError as error:
            raise InputError(f"Searches cannot be logged ({error}). Mend that, or pass --no-log.") from None

    def _warm_up(self) -> None:
        if self.folder_store is None:
            with self.store.reading() as remote:
                if (models := id(remote.commit.models)) not in self._warm:
                    warm_up(remote)
                    self._warm = {models}
            return
        with self.folder_store.reading() as reader:
            variants = {
                each.manifest.models: each for each in (reader.commit, reader.commit.challenger) if each
            }
            cold, self._warm = set(variants) - self._warm, set(variants)
            for name in cold:
                warm_up_for(reader, variants[name].snapshot.segments[0], variants[name].models)

    def _watch(self) -> None:
        while not self._closing.wait(_LOOK_EVERY_SECONDS):
            with suppress(OSError, InputError):  # The next request reports it.
                self._warm_up()


def _seen_by(role: Role, reader: Reader[Models]) -> Reader[Models]:
    return public_reader(reader) if role == "public" else reader


def _page(ask: Ask, reader: Reader[Models], request: Request, who: str, is_ranked: bool) -> Shown:
    if isinstance(reader, FolderReader):
        experiment, challenger = reader.commit.manifest.experiment, reader.commit.challenger
        if experiment and challenger and (asked := variants_for(experiment, who)):
            readers = {"a": reader, "b": replace(reader, commit=challenger)}
            # A filter or a context that only a understands gets a's answer, outside the experiment.
            with suppress(InputError):
                if not is_ranked:  # In a split it is the searcher's own variant, so totals agree.
                    return Shown(ask(readers[min(asked)], request))
                return trial(ask, request, who, experiment, {name: readers[name] for name in asked})
    return Shown(ask(reader, request))


def _unranked_source(request: Request) -> str | None:
    return BROWSED if not request.text.strip() else SORTED if request.sort else None


def _whole_filter(request: Request, models: Models) -> str | None:
    """`where` and `filters` as one expression, spelt alike whatever the order of the fields."""
    if not request.filters:
        return request.where
    clauses = sorted(str(each.where) for each in read_filters(request.filters, models).values())
    clauses = [request.where, *clauses] if request.where else clauses
    return f"(and {' '.join(clauses)})" if len(clauses) > 1 else next(iter(clauses), None)
