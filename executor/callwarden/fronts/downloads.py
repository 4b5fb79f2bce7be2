"""Serves an artifact, or a task's output, to its owner. The address is no secret, and grants nothing."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from callwarden.console.routes import ROOT
from callwarden.core import Core
from callwarden.fronts.grpc_door import REFUSALS
from callwarden.fronts.http_door import HttpDoor
from callwarden.identity.caller import Caller
from callwarden.pipeline.artifacts import NoSuchArtifact
from callwarden.tasks.links import DOWNLOADS
from callwarden.tasks.reading import NoSuchTask

_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; sandbox",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def download_routes(core: Core, host: str) -> list[BaseRoute]:
    door = HttpDoor(core, host)

    async def respond(request: Request) -> Response:
        name, headers = request.path_params["name"], request.headers
        if objection := door.objection(request):
            return PlainTextResponse(objection, 403, _HEADERS)
        is_person = "text/html" in headers.get("accept", "") and "authorization" not in headers
        if is_person and core.settings.console.enabled:
            return RedirectResponse(f"{ROOT}downloads/{quote(name, safe='')}", 303, _HEADERS)
        try:
            return await download(core, await door.caller(request), name)
        except REFUSALS as error:
            status = door.status_of(error)
            challenge = {"www-authenticate": "Bearer"} if status == 401 else {}
            return PlainTextResponse(str(error), status, _HEADERS | challenge)

    return [Route(DOWNLOADS + "/{name}", respond)]


async def download(core: Core, caller: Caller, name: str) -> Response:
    """Raises NoSuchArtifact, whether it never was, has expired or is somebody else's."""
    if not name.startswith("t"):
        stored = await core.pipeline.release.artifact(caller, name)
        return _attachment(stored.artifact.reference["name"], stored.artifact.size, stored.stream())
    try:
        result = (await core.tasks.reading.view(caller, name)).result
    except NoSuchTask:
        result = None
    if result is None or result.status != "ok":
        raise NoSuchArtifact
    return _attachment("output.json", len(result.output), [result.output])


def _attachment(name: str, size: int, pieces: Iterable[bytes]) -> Response:
    """A tool chose the file's type, so that is not passed on: a page or a script must not run on this origin."""

    async def content() -> AsyncIterator[bytes]:
        for piece in pieces:  # Not in a thread, as Starlette would: the store's connection is the loop's.
            yield piece
            await asyncio.sleep(0)

    shown = "".join(letter if letter.isprintable() else "_" for letter in name)
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", shown)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(shown, safe='')}"
    headers = _HEADERS | {"content-disposition": disposition, "content-length": str(size)}
    return StreamingResponse(content(), 200, headers, "application/octet-stream")
