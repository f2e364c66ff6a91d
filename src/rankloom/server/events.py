"""Clicks, carts and purchases: checked against the log, and then added to it."""

import time
from collections.abc import Sequence

from fastapi import HTTPException

from rankloom._errors import InputError
from rankloom.server.bodies import Event
from rankloom.server.receipts import search_in
from rankloom.stores.journal import Click, Journal


def record_events(journal: Journal, events: Sequence[Event], secret: str) -> int:
    """All of them or none. Returns how many were new."""
    shown = journal.shown(list({event.search_id for event in events})) if events else {}
    receipts = {event.receipt for event in events if event.receipt and event.search_id not in shown}
    waiting = [search_in(each, secret) for each in receipts]
    shown |= {search.search_id: list(search.doc_ids) for search in waiting}
    for number, event in enumerate(events, 1):
        place = f"In event {number}, the" if len(events) > 1 else "The"
        if event.search_id not in shown:
            raise HTTPException(
                404,
                f"{place} search_id {event.search_id[:80]!r} is unknown. Send one that POST /search or /rank "
                "returned, and that has not been pruned. One that is logged later needs its own receipt.",
            )
        if event.doc_id is not None and event.doc_id not in shown[event.search_id]:
            raise InputError(f"{place} doc_id {event.doc_id[:80]!r} was not a hit of that search.")
    for search in sorted(waiting, key=lambda search: search.time):
        journal.record_search(search)
    clicks = [Click(each.search_id, each.doc_id, time.time(), each.kind) for each in events if each.doc_id]
    return journal.record_clicks(clicks) if clicks else 0
