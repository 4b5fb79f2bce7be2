"""The HTTP port."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from callwarden.workspace.settings import Tls
from callwarden_policy.errors import SetupError

_IDLE_SECONDS = 75
"""Longer than clients and proxies keep a connection, so that none is closed under a request."""
_MAX_HELLO_BYTES = 32 << 10


def has_client_certificate(request: HTTPConnection) -> bool:
    """The port asks for one when `tls.client_ca` is set, but probes and scrapers may come without."""
    return bool(request.state.has_client_certificate)


class _Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = self.app_state | {
            "has_client_certificate": bool(transport.get_extra_info("peercert"))
        }


def _websocket(**parts: Any) -> asyncio.Protocol:
    """Few services ever see one, so the library is loaded with the first."""
    from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

    return WebSocketsSansIOProtocol(**parts)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service decides when to stop."""
        yield


@contextlib.asynccontextmanager
async def serving_http(
    routes: Sequence[BaseRoute], host: str, port: int, tls: Tls | None, root: Path
) -> AsyncIterator[int]:
    """Gives the port. Calls have ended before the block does, so what is still open then is cut off."""
    client_ca = str(root / tls.client_ca) if tls and tls.client_ca else None
    configuration = uvicorn.Config(
        Starlette(routes=routes),
        ssl_certfile=root / tls.certificate if tls else None,
        ssl_keyfile=root / tls.key if tls else None,
        ssl_ca_certs=client_ca,
        ssl_cert_reqs=ssl.CERT_OPTIONAL if client_ca else ssl.CERT_NONE,
        http=_Connection,
        timeout_keep_alive=_IDLE_SECONDS,
        ws=cast(Any, _websocket),
        ws_max_size=_MAX_HELLO_BYTES,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    try:
        configuration.load()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise SetupError(f"HTTP cannot listen on {host}:{port}: {error}") from error
    server = _Server(configuration)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        await serving
