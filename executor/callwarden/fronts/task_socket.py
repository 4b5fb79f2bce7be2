"""WatchTask for pages, and for programs without gRPC: a WebSocket that sends one JSON object for each event."""

import asyncio
import contextlib
import functools

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from callwarden.core import Core
from callwarden.fronts.grpc_door import REFUSALS
from callwarden.fronts.grpc_tasks import task_message
from callwarden.fronts.http_door import HttpDoor
from callwarden.fronts.messages import Malformed
from callwarden.identity.caller import Unauthenticated

_HELLO_SECONDS = 10
_PRIVATE_CODES = 4000
_HOW = 'Send the header Authorization, or first the message {"authorization": "Bearer ..."}.'


class _Hello(BaseModel):
    """A page cannot set headers, and a credential in the address would end up in logs."""

    model_config = ConfigDict(extra="forbid")

    authorization: str = ""
    end_user: str = ""


def socket_routes(core: Core, host: str) -> list[BaseRoute]:
    door = HttpDoor(core, host)

    async def respond(socket: WebSocket) -> None:
        if door.objection(socket):
            return await socket.close()
        await socket.accept()
        with contextlib.suppress(WebSocketDisconnect):
            try:
                await _send_events(core, door, socket)
            except REFUSALS as error:
                status = door.status_of(error)
                await socket.send_json({"error": {"status": status, "message": str(error)}})
                await socket.close(_PRIVATE_CODES + status)
        return None

    return [WebSocketRoute("/tasks/{id}/events", respond)]


async def _send_events(core: Core, door: HttpDoor, socket: WebSocket) -> None:
    from callwarden.client.tasks import Task

    hello = _Hello() if "authorization" in socket.headers else await _hello(socket)
    caller_now = functools.partial(door.caller, socket, hello.authorization, hello.end_user)
    if not (after := socket.query_params.get("after", "0")).isdecimal() or len(after) > 18:
        raise Malformed("after must be the number of an event.")

    async def send() -> None:
        async for view in core.tasks.reading.watch(caller_now, socket.path_params["id"], int(after)):
            await socket.send_text(to_json(Task.of(task_message(view))).decode())
        await socket.close()

    async def listen() -> None:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass

    both = [asyncio.create_task(send()), asyncio.create_task(listen())]
    try:
        for ended in (await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()
    finally:
        for task in both:
            task.cancel()


async def _hello(socket: WebSocket) -> _Hello:
    try:
        async with asyncio.timeout(_HELLO_SECONDS):
            message = await socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return _Hello.model_validate_json(message.get("text") or message.get("bytes") or "")
    except (TimeoutError, ValidationError):
        raise Unauthenticated(_HOW) from None
