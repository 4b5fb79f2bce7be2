"""McpService, which the stdio bridge calls."""

from collections.abc import AsyncIterator

from pydantic_core import from_json

from callwarden.fronts.grpc_door import Context, credential_of
from callwarden.fronts.mcp.asking import Asking, checked
from callwarden.fronts.mcp.front import McpFront, reply_of, signs_of_life
from callwarden.fronts.mcp.wire import MAX_MESSAGE_BYTES, TOO_LARGE
from callwarden.fronts.messages import Malformed
from callwarden.v1 import mcp_pb2 as pb
from callwarden.v1.mcp_pb2_grpc import McpServiceServicer

_PIECE_BYTES = 1 << 20


class Relays(McpServiceServicer):
    def __init__(self, front: McpFront) -> None:
        self._front = front

    async def Relay(self, request: pb.RelayRequest, context: Context) -> AsyncIterator[pb.RelayResponse]:
        async with self._front.door.enter(context, request.options.get("end_user", "")) as caller:
            if len(text := request.message) > MAX_MESSAGE_BYTES:
                raise Malformed(TOO_LARGE)
            try:
                message = from_json(text)
            except ValueError as error:
                raise Malformed(f"The message is not JSON ({error}).") from None
            options = checked(request.options)
            asking = Asking(credential_of(context), caller, options, request.search, request.protocol_version)
            task = self._front.start(message, text, asking)
        context.add_done_callback(lambda _: task.cancel())  # type: ignore[arg-type]
        async for sign in signs_of_life(task, message, asking):
            if sign:
                yield pb.RelayResponse(notification=sign)
        body = reply_of(task, message).body
        for start in range(0, len(body), _PIECE_BYTES):
            yield pb.RelayResponse(data=body[start : start + _PIECE_BYTES])
