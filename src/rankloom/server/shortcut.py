"""Past FastAPI's routing and its resolving of dependencies, which every search would pay for."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, get_type_hints

from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from rankloom.server.access import check_key
from rankloom.server.service import Service


class Shortcut:
    """For public POST routes whose endpoint takes a `body`, the service and the caller's role.

    It stands behind the guard, which has parsed the JSON.
    """

    def __init__(
        self, app: ASGIApp, service: Service, routes: Sequence[Any], handlers: Mapping[Any, Any]
    ) -> None:
        self._app, self._service = app, service
        self._routes = {
            each.path: ExceptionMiddleware(
                partial(self._answer, each.endpoint, get_type_hints(each.endpoint)["body"]), handlers
            )
            for each in routes
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._routes.get(scope["path"], self._app) if scope.get("method") == "POST" else self._app
        await app(scope, receive, send)

    async def _answer(self, endpoint: Any, model: Any, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = model.model_validate(scope.get("state", {}).get("json"))
        except ValidationError:
            return await self._app(scope, receive, send)  # It words the refusal.
        role = check_key(self._service.options.keys, Headers(scope=scope), "public")
        await (await endpoint(body, self._service, role))(scope, receive, send)
