"""Sends a request to addresses that were checked. It verifies the real server, and follows no redirect."""

import asyncio
import functools
import socket
import ssl
from collections.abc import AsyncIterable, Awaitable, Callable
from pathlib import Path
from typing import cast

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from callwarden_policy.egress.grant import READING
from callwarden_policy.egress.hosts import Destination, Url
from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.egress.bodies import Response
from callwarden_sandbox.egress.routes import Route
from callwarden_sandbox.limits import Stopped

type Body = bytes | AsyncIterable[bytes] | None

_CONNECT_SECONDS = 10
_CONNECT_SECONDS_WITH_MORE_TO_TRY = 2
_ADDRESSES_TRIED = 4
_KEPT_OPEN_SECONDS = 4
_MAX_HEADER = 1 << 16
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


def lost(destination: Destination) -> Stopped:
    message = f"The connection to {destination} broke before a whole answer came."
    return Stopped(Fault("connection_lost", message), retryable=True)


def unreadable(destination: Destination, how: str) -> Failed:
    return Failed(Fault("unreadable_response", f"{destination} answered {how}, which cannot be read."))


class Dialler:
    """Raises Stopped if the request may have arrived, and plain Failed if it cannot have."""

    def __init__(self, ca_bundle: Path | None = None) -> None:
        self._ca_bundle = ca_bundle
        self._sessions: dict[str, aiohttp.ClientSession] = {}

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._ca_bundle:
            context.load_verify_locations(self._ca_bundle)
        return context

    async def send(
        self, tenant: str, route: Route, method: str, url: Url, headers: CIMultiDict[str], body: Body
    ) -> Response:
        proxy, secure = route.proxy, url.scheme == "https"
        for_proxy = {"Proxy-Authorization": proxy.authorization} if proxy and proxy.authorization else None
        if for_proxy and not secure:  # There is no CONNECT to carry it.
            headers.update(for_proxy)
        may_be_resent = method in READING and not body

        async def attempt(address: str, seconds: float) -> aiohttp.ClientResponse:
            return await self._session(tenant).request(
                method,
                URL(f"{url.scheme}://{Destination(address, url.destination.port)}{url.target}", encoded=True),
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=self.tls if secure else True,
                server_hostname=url.destination.host if secure else None,
                proxy=proxy.url if proxy else None,
                proxy_headers=for_proxy,
                timeout=aiohttp.ClientTimeout(connect=seconds),
                middlewares=() if may_be_resent else (functools.partial(_once, url.destination),),
            )

        try:
            return cast(Response, await _first_to_answer(route, url.destination, attempt, _NOT_SENT))
        except (aiohttp.ClientError, OSError):  # Their texts quote the URL, which may hold a secret.
            raise lost(url.destination) from None

    async def connect(self, route: Route, destination: Destination) -> socket.socket:
        """A plain connection, for the service's own protocols. It does not pass through a company's proxy."""

        async def attempt(address: str, seconds: float) -> socket.socket:
            return await asyncio.to_thread(socket.create_connection, (address, destination.port), seconds)

        return await _first_to_answer(route, destination, attempt, (OSError,))

    def _session(self, tenant: str) -> aiohttp.ClientSession:
        """Tenants share no connection, and no cookie is kept."""
        if tenant not in self._sessions:
            self._sessions[tenant] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEPT_OPEN_SECONDS),
                response_class=Response,
                auto_decompress=False,
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                max_line_size=_MAX_HEADER,
                max_field_size=_MAX_HEADER,
            )
        return self._sessions[tenant]

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


async def _once(
    destination: Destination, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would send a PUT or DELETE again when the connection breaks."""
    try:
        return await send(request)
    except _NOT_SENT:
        raise
    except aiohttp.ClientError:
        raise lost(destination) from None


async def _first_to_answer[T](
    route: Route,
    destination: Destination,
    attempt: Callable[[str, float], Awaitable[T]],
    not_sent: tuple[type[Exception], ...],
) -> T:
    waiting = list(route.addresses[:_ADDRESSES_TRIED])
    while True:
        address = waiting.pop(0)
        try:
            return await attempt(address, _CONNECT_SECONDS_WITH_MORE_TO_TRY if waiting else _CONNECT_SECONDS)
        except not_sent as error:
            if not waiting or isinstance(error, aiohttp.ClientSSLError):
                raise _unreachable(destination, error) from None


def _unreachable(destination: Destination, error: Exception) -> Failed:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "")
        message = (
            f"The certificate of {destination} is not trusted ({why}). "
            "For a company's own authority, the operator must set network.ca_bundle."
        )
        return Failed(Fault("tls_failed", message))
    if isinstance(error, aiohttp.ClientSSLError):
        return Failed(Fault("tls_failed", f"{destination} did not complete a TLS handshake."))
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The company's proxy answered HTTP {error.status} when asked for {destination}."
        return Failed(Fault("host_unreachable", message), retryable=error.status >= 500)
    who = "The company's proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else destination
    return Failed(Fault("host_unreachable", f"{who} did not accept a connection."), retryable=True)
