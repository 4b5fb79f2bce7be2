"""What the HTTP port's fronts for programs share: who may connect, who is asking, and statuses for refusals."""

from grpc import StatusCode
from starlette.requests import HTTPConnection

from callwarden.addresses import is_loopback
from callwarden.core import Core
from callwarden.fronts.grpc_door import Door
from callwarden.fronts.http_front import has_client_certificate
from callwarden.fronts.mcp.site import Site
from callwarden.fronts.messages import Malformed
from callwarden.identity.caller import Caller

STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 429,
}
NO_CERTIFICATE = "This service takes only clients with a certificate."


class HttpDoor:
    def __init__(self, core: Core, host: str) -> None:
        self._core, self._on_loopback = core, is_loopback(host)
        self._door = Door(core.authenticator, core.pipeline.metrics)

    def objection(self, connection: HTTPConnection) -> str:
        settings = self._core.settings
        if settings.tls and settings.tls.client_ca and not has_client_certificate(connection):
            return NO_CERTIFICATE
        return Site(settings, self._on_loopback).objection(connection.headers)

    async def caller(self, connection: HTTPConnection, authorization: str = "", end_user: str = "") -> Caller:
        """What is not given is read from the headers."""
        headers, client = connection.headers, connection.client
        try:
            end_user = end_user or headers.get("callwarden-end-user", "").encode("latin-1").decode()
        except UnicodeDecodeError:
            raise Malformed("Callwarden-End-User must be UTF-8.") from None
        return await self._door.authenticate(
            authorization or headers.get("authorization", ""), end_user, lambda: client.host if client else ""
        )

    def status_of(self, refusal: Exception) -> int:
        return STATUSES.get(self._door.rejected(refusal), 503)
