"""The HTTP API. See docs/running/serving.md."""

from itertools import chain
from typing import Annotated, Any

import pydantic_core
from anyio import to_thread
from fastapi import APIRouter, Body, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse

from rankloom._errors import InputError
from rankloom.search.similar import UnknownDocument
from rankloom.server.access import ADMIN, PUBLIC, Caller, Served
from rankloom.server.bodies import Events, RankBody, Results, SearchBody, SimilarBody
from rankloom.stores import journal_tables
from rankloom.tables.spreadsheets import as_csv

# A report holds users' text. Whatever it may contain, nothing in it can run or reach out.
_INERT_PAGE = {
    "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
}
_DOCUMENTS = {"type": "array", "items": {"type": "object", "required": ["id"]}}
_TAKES_DOCUMENTS = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": _DOCUMENTS}}}
}

keyless = APIRouter()
public = APIRouter(dependencies=[PUBLIC])
searching = APIRouter(dependencies=[PUBLIC])  # `Shortcut` calls these
admin = APIRouter(dependencies=[ADMIN])


@searching.post("/search", response_model=Results)
async def search(body: SearchBody, served: Served, role: Caller) -> Response:
    """The best hits for a query. The search is in the log by the time it is answered."""
    if served.folder_store is not None and body.is_light():
        async with served.turn:  # In threads, searches would only take turns with the GIL, and more slowly.
            hits = served.search(body, role)
    else:
        hits = await to_thread.run_sync(served.search, body, role, limiter=served.searching)
    return _json(hits.to_dict())


@searching.post("/rank", response_model=Results)
async def rank(body: RankBody, served: Served, role: Caller) -> Response:
    """Another engine's hits, in a better order. It is logged as a search is."""
    hits = await to_thread.run_sync(served.rank, body, role, limiter=served.searching)
    return _json(hits.to_dict())


@searching.post("/similar", response_model=Results)
async def similar(body: SimilarBody, served: Served, role: Caller) -> Response:
    """The documents that are most like one. It is not logged."""
    try:
        hits = await to_thread.run_sync(served.similar, body, role, limiter=served.searching)
    except UnknownDocument as error:
        raise HTTPException(404, str(error)) from None
    return _json(hits.to_dict())


@public.post("/events")
async def record_events(events: Annotated[Events, Body()], served: Served) -> dict[str, int]:
    """Record an event, or a list: all or none. Each kind counts once for a hit, so retries are safe."""
    count = await to_thread.run_sync(served.record, events, limiter=served.searching)
    return {"recorded": count, "duplicates": sum(each.doc_id is not None for each in events) - count}


@keyless.get("/health")
def health(served: Served) -> dict[str, Any]:
    """Answers with 200 if the engine can be read."""
    return {
        "status": "ok",
        "documents": served.public_count(),
        "keys": served.options.keys is not None,
        "logging": served.options.logging,
    }


@admin.post("/documents", openapi_extra=_TAKES_DOCUMENTS)
async def add_documents(request: Request, served: Served) -> dict[str, int]:
    """Add a list of documents, each replacing any with its id: all or none. They are on disk on return."""
    documents = _documents_in(request)
    return {"added": await to_thread.run_sync(served.engine.add, documents, limiter=served.writing)}


@admin.patch("/documents", openapi_extra=_TAKES_DOCUMENTS)
async def update_documents(request: Request, served: Served) -> dict[str, int]:
    """Change some fields of a list of documents: all or none. The others stay, and null removes one."""
    changes = _documents_in(request)
    return {"updated": await to_thread.run_sync(served.engine.update, changes, limiter=served.writing)}


@admin.get("/documents/{id:path}")
def get_document(id: str, served: Served) -> Response:
    """A document's id and fields."""
    if (fields := served.engine.get(id)) is None:
        raise HTTPException(404, f"There is no document with the id {id[:80]!r}.")
    return _json({"id": id.strip(), "fields": fields})


@admin.delete("/documents/{id:path}")
async def delete_document(id: str, served: Served) -> dict[str, int]:
    """`deleted` is 0 if there was no such document, so retries are safe."""
    if not id.strip():
        raise InputError("Name the document, as in DELETE /documents/n1.")
    return {"deleted": await to_thread.run_sync(served.engine.delete, [id], limiter=served.writing)}


@admin.get("/logs", response_class=StreamingResponse)
def export_logs(served: Served, days: float | None = None) -> Response:
    """The log, or its last `days`, as a click log in CSV."""
    chunks = as_csv(journal_tables.click_log(served.journal, journal_tables.days_ago(days)))
    headers = {"Content-Disposition": 'attachment; filename="clicks.csv"'}
    # The first chunk is made here, so that a fault is reported before the status has been sent.
    return StreamingResponse(chain([next(chunks)], chunks), media_type="text/csv", headers=headers)


@admin.delete("/logs")
def prune_logs(
    request: Request, served: Served, older_than_days: float | None = None, user_id: str | None = None
) -> dict[str, int]:
    """Erase the searches that are this old, or this user's, or both, with their clicks."""
    # Ignoring a misspelt parameter would erase more.
    if unknown := set(request.query_params) - {"older_than_days", "user_id"}:
        raise InputError(f"There is no parameter {min(unknown)[:60]!r}. Use older_than_days and user_id.")
    return {"deleted": journal_tables.prune(served.journal, older_than_days, user_id)}


@admin.get("/report", response_class=HTMLResponse)
def report(served: Served) -> Response:
    """The report of the fit that made the live models."""
    served.store.latest()  # Loading a commit puts its report in place.
    if served.folder_store is None or not (page := served.folder_store.folder / "report.html").is_file():
        raise HTTPException(404, "This engine has no report. A fit or a refit writes one in its folder.")
    return HTMLResponse(page.read_bytes(), headers=_INERT_PAGE)


@admin.get("/metrics", response_class=PlainTextResponse)
def metrics(served: Served) -> Response:
    """Prometheus metrics, over all workers."""
    served.metrics.documents.set(len(served.engine))
    return PlainTextResponse(served.metrics.text(), media_type="text/plain; version=0.0.4")


def _documents_in(request: Request) -> list[Any]:
    given = getattr(request.state, "json", None)  # The guard has parsed it, and it may be large.
    documents = [given] if isinstance(given, dict) else given
    if not isinstance(documents, list):  # Above all not a string, which would be taken for a path.
        raise InputError('The body must be a list of documents, such as [{"id": "n1", "title": "Shoe"}].')
    return documents


def _json(content: object) -> Response:
    return Response(pydantic_core.to_json(content, inf_nan_mode="null"), media_type="application/json")
