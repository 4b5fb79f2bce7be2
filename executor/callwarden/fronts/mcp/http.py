"""Streamable HTTP at /mcp."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from callwarden.addresses import is_loopback
from callwarden.fronts.grpc_door import REFUSALS
from callwarden.fronts.http_door import NO_CERTIFICATE, STATUSES
from callwarden.fronts.http_front import has_client_certificate
from callwarden.fronts.mcp import wire
from callwarden.fronts.mcp.asking import Asking, checked
from callwarden.fronts.mcp.front import McpFront, reply_of, signs_of_life
from callwarden.fronts.mcp.sessions import Sessions
from callwarden.fronts.mcp.site import METADATA_PATH, PATH, Site
from callwarden.fronts.mcp.wire import Reply
from callwarden.fronts.messages import Malformed

_JSON, _EVENTS, _SESSION, _OPTION = "application/json", "text/event-stream", "mcp-session-id", "callwarden-"


def mcp_routes(front: McpFront, host: str) -> list[BaseRoute]:
    endpoint = _Endpoint(front, is_loopback(host))
    return [
        Route(PATH, endpoint.respond, methods=["POST", "GET", "DELETE", "OPTIONS"]),
        Route(METADATA_PATH + "{resource:path}", endpoint.respond, methods=["GET", "OPTIONS"]),
    ]


class _Endpoint:
    def __init__(self, front: McpFront, on_loopback: bool) -> None:
        self._front, self._on_loopback = front, on_loopback
        self._sessions = Sessions(front.core.store.sealer)
        self._cancellable: dict[tuple[str, wire.RequestId | None], asyncio.Task[Reply]] = {}

    async def respond(self, request: Request) -> Response:
        site, headers = Site(self._front.core.settings, self._on_loopback), request.headers
        if objection := site.objection(headers):
            return _refusal(403, objection)
        if request.method == "OPTIONS":
            allowed = {
                "methods": "POST, DELETE",
                "headers": headers.get("access-control-request-headers", ""),
            }
            response = Response(None, 204, {f"access-control-allow-{k}": v for k, v in allowed.items()})
        elif "resource" in request.path_params:
            response = JSONResponse(site.metadata(headers))
        elif site.settings.tls and site.settings.tls.client_ca and not has_client_certificate(request):
            response = _refusal(403, NO_CERTIFICATE)
        else:
            try:
                response = await self._admit(request)
            except ClientDisconnect:
                response = Response(status_code=400)
            except REFUSALS as error:
                response = _refusal(STATUSES.get(self._front.door.rejected(error), 503), str(error))
                if response.status_code == 401:
                    response.headers["www-authenticate"] = site.challenge(headers)
        response.raw_headers.append((b"cache-control", b"no-store"))
        if origin := headers.get("origin"):
            response.headers["access-control-allow-origin"] = origin
            response.headers["access-control-expose-headers"] = f"{_SESSION}, www-authenticate"
        return response

    async def _admit(self, request: Request) -> Response:
        asking = await self._asking(request)
        session = request.headers.get(_SESSION, "") if asking.version < "2026" else ""
        if session and not self._sessions.is_open(session, asking.caller):
            return _refusal(404, "There is no such session. Initialize again.")
        if request.method == "DELETE" and session:
            self._sessions.end(session)
            for task in [task for (owner, _), task in self._cancellable.items() if owner == session]:
                task.cancel()
            return Response()
        if request.method != "POST":
            return Response(status_code=405, headers={"allow": "POST"})
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            return _refusal(415, f"Send Content-Type: {_JSON}.")
        if (text := await _body(request)) is None:
            return _refusal(413, wire.TOO_LARGE)
        try:
            message = from_json(text)
        except ValueError as error:
            return _refusal(400, f"The message is not JSON ({error}).", wire.PARSE_ERROR)
        if isinstance(message, dict) and "id" not in message and "method" in message:
            if cancelled := self._cancellable.get((session, wire.cancelled_by(message))):
                cancelled.cancel()
            return Response(status_code=202)
        response = await self._exchange(
            request, message, self._front.start(message, text, asking), session, asking
        )
        if (
            response.status_code == 200
            and isinstance(message, dict)
            and message.get("method") == "initialize"
        ):
            response.headers[_SESSION] = self._sessions.open(asking.caller)
        return response

    async def _asking(self, request: Request) -> Asking:
        headers = request.headers
        given = {
            name.removeprefix(_OPTION).replace("-", "_"): value
            for name, value in headers.items()
            if name.startswith(_OPTION) or name in ("traceparent", "idempotency-key")
        }
        try:
            options = checked({name: value.encode("latin-1").decode() for name, value in given.items()})
        except UnicodeDecodeError:
            raise Malformed("Callwarden-* headers must be UTF-8.") from None
        authorization = headers.get("authorization", "")
        caller = await self._front.door.authenticate(
            authorization, options.get("end_user", ""), lambda: request.client.host if request.client else ""
        )
        if (tools := request.query_params.get("tools", "all")) not in ("all", "search"):
            raise Malformed("tools must be all or search.")
        version = headers.get("mcp-protocol-version", "")
        return Asking(authorization, caller, options, tools == "search", version, headers)

    async def _exchange(
        self, request: Request, message: Any, task: asyncio.Task[Reply], session: str, asking: Asking
    ) -> Response:
        """JSON if the answer comes soon. Otherwise events, whose pings keep proxies from cutting the call off."""
        request_id = wire.id_in(message)
        if session and request_id is not None:
            self._cancellable[session, request_id] = task
            task.add_done_callback(lambda _: self._cancellable.pop((session, request_id), None))
        # After the body, all that can be received is that the client has gone. There is no resuming.
        gone = asyncio.ensure_future(request.receive())
        gone.add_done_callback(lambda _: task.cancel())
        task.add_done_callback(lambda _: gone.cancel())

        async def events(first: bytes) -> AsyncIterator[bytes]:
            yield _event(first)
            async for sign in signs:
                yield _event(sign)
            yield _event(reply_of(task, message).body)

        async for first in (signs := signs_of_life(task, message, asking)):
            if _EVENTS in request.headers.get("accept", ""):
                return StreamingResponse(events(first), 200, {"x-accel-buffering": "no"}, _EVENTS)
        return Response(*reply_of(task, message), media_type=_JSON)


async def _body(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > wire.MAX_MESSAGE_BYTES:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > wire.MAX_MESSAGE_BYTES:
            return None
    return bytes(body)


def _event(message: bytes) -> bytes:
    return b"event: message\ndata: %s\n\n" % message if message else b": ping\n\n"


def _refusal(status: int, message: str, code: int = wire.INVALID_REQUEST) -> Response:
    return Response(wire.failure(None, code, message), status, media_type=_JSON)
