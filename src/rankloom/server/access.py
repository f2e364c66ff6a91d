"""What a route can ask for: the service, and a caller who holds a key."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from rankloom.server.options import Keys, Role
from rankloom.server.service import Service


def check_key(keys: Keys | None, headers: Headers, needed: Role) -> Role:
    """The caller's role. Without keys, everybody is an admin."""
    if keys is None:
        return "admin"
    scheme, _, key = headers.get("authorization", "").partition(" ")
    role = keys.role_of(key.strip()) if scheme.lower() == "bearer" else None
    if role is None:
        cause = "The key is wrong" if scheme.lower() == "bearer" else "The key is missing"
        message = f"{cause}. Send the {needed} key in the header `Authorization: Bearer KEY`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    if needed == "admin" and role != "admin":
        raise HTTPException(403, "That is the public key, and this route needs the admin key.")
    return role


class _Key(HTTPBearer):
    """The guard already checks keys by path. This repeats the check by route, and puts it in OpenAPI."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name=f"{role} key")
        self._role = role

    async def __call__(self, request: HTTPConnection) -> Role:  # type: ignore[override]
        return check_key(request.app.state.options.keys, request.headers, self._role)


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
PUBLIC, ADMIN = Depends(_Key("public")), Depends(_Key("admin"))
Caller = Annotated[Role, PUBLIC]
