"""A route without FastAPI's resolving of dependencies, which costs a tenth of a search."""

from collections.abc import Callable, Coroutine
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError

from rankloom.server.access import check_key


class DirectRoute(APIRoute):
    """For a public endpoint that takes a `body`, the service and the caller's role, and returns JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        usual, model = super().get_route_handler(), get_type_hints(self.endpoint)["body"]

        async def handle(request: Request) -> Response:
            state = request.app.state
            try:
                body = model.model_validate(getattr(request.state, "json", None))  # The guard has parsed it.
            except ValidationError:
                return await usual(request)  # It words the refusal.
            return await self.endpoint(
                body, state.service, check_key(state.options.keys, request.headers, "public")
            )

        return handle
