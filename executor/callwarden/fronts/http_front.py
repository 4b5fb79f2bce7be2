"""The HTTP port: health and metrics."""

import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from callwarden.metrics import Metrics
from callwarden.workspace.settings import Tls
from callwarden_policy.errors import SetupError


class HttpFront:
    def __init__(self, health: Callable[[], dict[str, Any]], metrics: Metrics) -> None:
        async def alive(_: web.Request) -> web.Response:
            return web.json_response(health())

        async def ready(_: web.Request) -> web.Response:
            state = health()
            return web.json_response(state, status=200 if state["ready"] else 503)

        async def scraped(request: web.Request) -> web.StreamResponse:
            metrics.flush()
            return await make_aiohttp_handler(metrics.registry)(request)

        application = web.Application()
        application.router.add_get("/healthz", alive)
        application.router.add_get("/readyz", ready)
        application.router.add_get("/metrics", scraped)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)

    async def start(self, host: str, port: int, tls: Tls | None, root: Path) -> int:
        await self._runner.setup()
        try:
            context = None
            if tls:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                context.load_cert_chain(root / tls.certificate, root / tls.key)
            await web.TCPSite(self._runner, host.strip("[]"), port, ssl_context=context).start()
        except OSError as error:
            raise SetupError(f"HTTP cannot listen on {host}:{port}: {error}") from error
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()
