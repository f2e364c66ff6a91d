"""One worker's application: the routes, behind the guard, with every fault put in one sentence."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom._storage import Damaged
from rankloom.server import console, experiments, insights, instantsearch, ratings, routes, rules, suggest
from rankloom.server.api_page import POLICY, api_page
from rankloom.server.guard import Guard
from rankloom.server.metrics import Metrics
from rankloom.server.options import Options
from rankloom.server.service import Service
from rankloom.server.shortcut import Shortcut

_DESCRIPTION = (
    "Bodies are JSON. Where the server has keys, send one as `Authorization: Bearer KEY`. "
    'A refusal is `{"detail": "the cause"}`.'
)


def create_app(source: str | Path, options: Options | None = None) -> FastAPI:
    """Opens the engine and warms its kernels; the application's shutdown closes it."""
    options, metrics = options or Options(), Metrics()
    service = Service(source, options, metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(service):
            yield

    app = FastAPI(
        title="rankloom",
        version=version("rankloom"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"description": "Refused. `detail` names the cause."}},
        exception_handlers={InputError: _refused, OSError: _failed, RequestValidationError: _malformed},
    )
    app.state.service, app.state.options = service, options
    app.add_middleware(
        Shortcut, service=service, routes=routes.searching.routes, handlers=app.exception_handlers
    )
    app.add_middleware(Guard, options=options, metrics=metrics)
    app.include_router(routes.searching)
    app.include_router(routes.public)
    app.include_router(suggest.router)
    app.include_router(routes.keyless)
    app.include_router(instantsearch.router)
    app.include_router(routes.admin)
    app.include_router(rules.router)
    app.include_router(experiments.router)
    app.include_router(ratings.router)
    app.include_router(insights.router)
    app.include_router(console.router)

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(api_page(app.openapi()), headers={"Content-Security-Policy": POLICY})

    return app


async def _refused(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, Damaged):
        return await _failed(request, error)
    return JSONResponse({"detail": str(error)}, 400)


async def _failed(request: Request, error: Exception) -> JSONResponse:
    """The message may name the server's files, so a stranger gets only its kind."""
    notice(f"a request failed: {error}")
    is_full = getattr(error, "errno", None) == errno.ENOSPC
    cause = "The server's disk is full." if is_full else "The engine's storage is damaged or out of reach."
    detail = (
        f"{cause} The server's output says more." if request.app.state.options.keys else f"{cause} {error}"
    )
    return JSONResponse({"detail": detail}, 507 if is_full else 503)


async def _malformed(_: Request, error: Any) -> JSONResponse:
    first = error.errors()[0]
    part, *path = first["loc"]
    names = ".".join(each for each in path if isinstance(each, str))[:100]
    places = [f"`{names}`"] * bool(names) + [f"item {each + 1}" for each in path if isinstance(each, int)]
    place = " of ".join(places) or f"the {part}"
    if first["type"] == "extra_forbidden":
        detail = f"There is no key {place}. GET /docs lists the keys."
    elif first["type"] == "missing":
        detail = f"{place[0].upper()}{place[1:]} is missing. GET /docs describes the request."
    else:
        detail = f"In {place}: {first['msg'].removeprefix('Value error, ').rstrip('.')}."
    return JSONResponse({"detail": detail}, 422)
