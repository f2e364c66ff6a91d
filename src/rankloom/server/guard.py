"""What every request passes before a route sees it: who sent it, its size, and that its body is JSON."""

import asyncio
import time
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

import pydantic_core
from anyio import to_thread
from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rankloom.server.access import check_key
from rankloom.server.metrics import Metrics
from rankloom.server.options import Options, is_loopback

MOST_BYTES, MOST_DOCUMENT_BYTES = 1 << 20, 16 << 20
MOST_IN_FLIGHT = 1_000
_BODY_SECONDS = 60
_PARSED_IN_PLACE_BYTES = 1 << 16
_NO_SNIFFING = b"x-content-type-options", b"nosniff"

# Any other path needs the admin key, so that a new route is closed unless it is named here.
_OPEN = {"/", "/health", "/docs", "/openapi.json", "/favicon.ico", "/instantsearch-client.js"}
_OPEN_FOLDER = "/console/"
_PUBLIC = {"/search", "/suggest", "/events", "/rank", "/similar"}


class Guard:
    def __init__(self, app: ASGIApp, options: Options, metrics: Metrics) -> None:
        self._app, self._keys, self._metrics = app, options.keys, metrics
        self._in_flight = 0
        # A shop's pages call the public routes from their own origin. No cookie is ever used.
        self._for_any_origin = CORSMiddleware(
            self._respond, ["*"], allow_methods=["POST"], allow_headers=["Authorization"], max_age=86_400
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500
        is_shared = self._keys is not None and scope["path"] in _PUBLIC

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if _NO_SNIFFING not in (headers := message.get("headers", ())):
                    message["headers"] = [*headers, _NO_SNIFFING]
            await send(message)

        try:
            await (self._for_any_origin if is_shared else self._respond)(scope, receive, answer)
        except ClientDisconnect:
            status = 499
        finally:
            # The route's pattern, since labels made of a client's paths would have no bound.
            route = getattr(
                scope.get("route"), "path", scope["path"] if scope["path"] in _PUBLIC else "other"
            )
            self._metrics.requests(route, status).inc()
            self._metrics.request_seconds(route).observe(time.perf_counter() - started)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refusals are sent from inside the CORS middleware, so that a page can read their cause."""
        try:
            await self._admit(scope, receive, send)
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        if self._keys is None:
            _check_local(headers)
        elif path not in _OPEN and not path.startswith(_OPEN_FOLDER):
            check_key(self._keys, headers, "public" if path in _PUBLIC else "admin")
        if scope["method"] in ("POST", "PUT", "PATCH", "DELETE"):
            receive = await _checked_body(scope, receive)
        if self._in_flight >= MOST_IN_FLIGHT:
            message = f"{MOST_IN_FLIGHT:,} requests are waiting, which is the limit. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._in_flight += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_flight -= 1


def _check_local(headers: Headers) -> None:
    """Without keys, no web page may reach the server through its visitor's browser."""
    host, origin = headers.get("host", ""), headers.get("origin")
    remedy = "Without keys, this server answers only its own machine and its own pages; set keys to open it."
    if (port := _loopback_port(f"http://{host}")) is None:
        raise HTTPException(403, f"The Host {host[:100]!r} is foreign. {remedy}")
    if origin is not None and _loopback_port(origin) != port:
        raise HTTPException(403, f"The Origin {origin[:100]!r} is foreign. {remedy}")


@lru_cache(16)
def _loopback_port(origin: str) -> int | None:
    with suppress(ValueError):
        parts = urlsplit(origin)
        is_plain = origin == f"http://{parts.netloc}" and parts.username is None
        if is_plain and is_loopback(parts.hostname or ""):
            return parts.port or 80
    return None


async def _checked_body(scope: Scope, receive: Receive) -> Receive:
    """Read the body, and return a `receive` that replays it as JSON, whatever type it claimed."""
    request, body = Request(scope, receive), bytearray()
    limit = MOST_DOCUMENT_BYTES if scope["path"] in ("/documents", "/rules") else MOST_BYTES
    too_large = HTTPException(
        413, f"The body is too large: the limit is {limit >> 20} MB. Send less at once."
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    content = bytes(body).removeprefix(b"\xef\xbb\xbf")
    if content:
        is_small = len(content) <= _PARSED_IN_PLACE_BYTES
        request.state.json = _parsed(content) if is_small else await to_thread.run_sync(_parsed, content)
        MutableHeaders(scope=scope)["content-type"] = "application/json"
    waiting: list[Message] = [{"type": "http.request", "body": content}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def _parsed(content: bytes) -> object:
    """Stricter than Python's parser: no NaN, no half of a surrogate pair, and nesting 200 deep at most."""
    try:
        return pydantic_core.from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(400, f"The body is not valid JSON in UTF-8: {error}.") from None
