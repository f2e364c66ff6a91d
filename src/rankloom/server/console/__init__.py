"""The web console: its files, and the routes that only it uses. Those are no part of the public API."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from rankloom.experiments import lifecycle
from rankloom.server.access import ADMIN, Served
from rankloom.server.console import rating, searching

_FILES = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With no Trusted Types policy, the browser itself refuses to turn any string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
# The fit report brings its own styles, and is shown in an empty page where nothing can run.
_FRAME, _FRAME_POLICY = (
    "frame.html",
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'self'; sandbox allow-same-origin",
)

router = APIRouter(include_in_schema=False)
router.include_router(searching.router, prefix="/console-api", dependencies=[ADMIN])
router.include_router(rating.router, prefix="/console-api", dependencies=[ADMIN])


@router.get("/")
def page() -> Response:
    return file("index.html")


@router.get("/console/{name}")
def file(name: str) -> Response:
    if (path := _FILES.get(name)) is None or path.suffix not in _TYPES:
        raise HTTPException(404, "The console has no such file.")
    headers = {
        "Content-Security-Policy": _FRAME_POLICY if name == _FRAME else _POLICY,
        "Cache-Control": "no-cache",
        "Referrer-Policy": "same-origin",
    }
    return Response(path.read_bytes(), media_type=_TYPES[path.suffix], headers=headers)


@router.get("/console-api/engine", dependencies=[ADMIN])
def describe(served: Served) -> dict[str, Any]:
    commit = served.store.latest()
    models, snapshot = commit.models, commit.snapshot
    in_folder = served.folder_store.latest() if served.folder_store else None
    return {
        "name": served.folder_store.folder.name if served.folder_store else "cluster",
        "documents": len(snapshot),
        "keys": served.options.keys is not None,
        "logging": served.options.logging,
        "kinds": {column: field.kind for field in models.schema.fields for column in field.columns},
        "context": {column: field.kind for field in models.context for column in field.columns},
        "embeddings": models.embeddings,
        "can_roll_back": bool(in_folder and lifecycle.can_roll_back(in_folder.manifest)),
        "promotion_ends_filter": bool(in_folder and lifecycle.promotion_ends_filter(in_folder)),
        **searching.page_options(models),
    }
