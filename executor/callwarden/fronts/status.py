"""Health and metrics. They name every tenant's tools, and they share a port with MCP and the console."""

import ipaddress
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from callwarden.core import Core
from callwarden.fronts.grpc_door import REFUSALS

_SET_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-real-ip")


def status_routes(core: Core, health: Callable[[], dict[str, Any]]) -> list[BaseRoute]:
    async def told(request: Request) -> dict[str, Any]:
        state = health()
        return (
            state
            if await _may_see_all(core, request)
            else {name: state[name] for name in ("status", "ready")}
        )

    async def alive(request: Request) -> Response:
        return JSONResponse(await told(request))

    async def ready(request: Request) -> Response:
        state = await told(request)
        return JSONResponse(state, 200 if state["ready"] else 503)

    async def scraped(request: Request) -> Response:
        if not await _may_see_all(core, request):
            return PlainTextResponse(
                "Ask from the private network, or with an operator's key as a bearer.", 403
            )
        core.pipeline.metrics.flush()
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(core.pipeline.metrics.registry), headers={"content-type": media_type})

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scraped)]


async def _may_see_all(core: Core, request: Request) -> bool:
    peer, headers = request.client.host if request.client else "", request.headers
    by_public_name = (
        core.settings.public_url and headers.get("host") == urlsplit(core.settings.public_url).netloc
    )
    proxied = by_public_name or any(name in headers for name in _SET_BY_PROXIES)
    if peer and not (proxied or ipaddress.ip_address(peer).is_global):
        return True
    if "authorization" not in headers:
        return False
    try:
        caller = await core.authenticator.authenticate(headers["authorization"], "", lambda: peer)
    except REFUSALS:
        return False
    return caller.is_operator
