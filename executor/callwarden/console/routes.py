"""The console's routes on the HTTP port. The rest is imported when somebody first opens a page."""

import asyncio
import importlib

from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from callwarden.addresses import is_loopback
from callwarden.core import Core

ROOT = "/console/"


def console_routes(core: Core, host: str) -> list[BaseRoute]:
    entrance = _Entrance(core, is_loopback(host))
    return [Route(path, entrance) for path in ("/", ROOT.rstrip("/"), ROOT + "{rest:path}")]


class _Entrance:
    def __init__(self, core: Core, on_loopback: bool) -> None:
        self._core, self._started_with, self._on_loopback = core, core.settings, on_loopback
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp
        if not self._core.settings.console.enabled:
            answer = PlainTextResponse("Not Found", 404)
        elif not scope["path"].startswith(ROOT):
            answer = RedirectResponse(ROOT)
        elif self._app:
            answer = self._app
        else:
            module = await asyncio.to_thread(importlib.import_module, "callwarden.console.app")
            answer = self._app = self._app or module.application(
                self._core, self._started_with, self._on_loopback
            )
        await answer(scope, receive, send)
