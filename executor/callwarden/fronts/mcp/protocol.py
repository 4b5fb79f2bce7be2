"""One JSON-RPC request through the SDK's server, at any revision and from either transport.

The SDK's own transports are not used: they parse the arguments, which hides repeated names from validation, and
they let a call of an older client run on after that client has gone.
"""

import logging
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import MCPError, NoBackChannelError
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError
from pydantic_core import to_json

from callwarden.core import Core
from callwarden.fronts.grpc_door import REFUSALS, Door
from callwarden.fronts.mcp.asking import Asking, options_in_meta
from callwarden.fronts.mcp.handlers import Handlers
from callwarden.fronts.mcp.wire import Reply, RequestId, failure, id_in, member_text
from callwarden.fronts.messages import Malformed

log = logging.getLogger(__name__)

_OF_HANDLERS = (types.INVALID_PARAMS, types.INVALID_REQUEST)  # HTTP 400 with these means a bad envelope.


@dataclass
class _Exchange:
    """The SDK's DispatchContext, with no way back to the client: nothing can be elicited or sampled."""

    request_id: RequestId
    cancel_requested: anyio.Event
    transport = TransportContext(kind="streamable-http", can_send_request=False)
    can_send_request = False
    message_metadata = None

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> None:
        pass

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        pass


class Protocol:
    def __init__(self, core: Core, door: Door) -> None:
        self._door, self._server = door, Handlers(core, door).server()

    async def answer(self, message: Any, text: bytes, asking: Asking) -> Reply:
        """`message` is `text` parsed."""
        request_id = id_in(message)
        try:
            request = types.JSONRPCRequest.model_validate(message)
        except ValidationError:
            advice = "Send one JSON-RPC 2.0 request. Batches are not taken."
            return Reply(failure(request_id, types.INVALID_REQUEST, advice), 400)
        params = request.params or {}
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        version = _version(message, meta, asking)
        if isinstance(version, inbound.InboundLadderRejection):
            return Reply(failure(request_id, version.code, version.message, version.data), 400)
        if request.method == "tools/call" and params.pop("arguments", None) is not None:
            asking.arguments = member_text(member_text(text.decode(), "params"), "arguments")
        try:
            await self._take_options(asking, options_in_meta(meta))
            runner = ServerRunner(self._server, Connection.from_envelope(version, None, None), asking)
            result = await runner.on_request(_Exchange(request.id, anyio.Event()), request.method, params)
            reply = to_json({"jsonrpc": "2.0", "id": request_id, "result": result})
            if asking.structured:
                reply = b'%s,"structuredContent":%s}}' % (reply[:-2], asking.structured)
            return Reply(reply)
        except Exception as raised:
            error = self._as_error(raised)
            # Older clients take any other status than 200 as the end of the connection.
            has_status = version in MODERN_PROTOCOL_VERSIONS and error.code not in _OF_HANDLERS
            status = inbound.ERROR_CODE_HTTP_STATUS.get(error.code, 200) if has_status else 200
            return Reply(failure(request_id, error.code, error.message, error.data), status)

    async def _take_options(self, asking: Asking, given: dict[str, str]) -> None:
        if end_user := given.get("end_user"):
            if asking.options.get("end_user", end_user) != end_user:
                raise Malformed("The connection acts for another end user than _meta names.")
            asking.caller = await self._door.authenticate(asking.authorization, end_user)
        asking.options |= given

    def _as_error(self, error: Exception) -> types.ErrorData:
        if isinstance(error, MCPError):
            return error.error
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))[:200]
            return types.ErrorData(code=types.INVALID_PARAMS, message=f"{place}: {first['msg']}.")
        if isinstance(error, REFUSALS):
            status = self._door.rejected(error).name
            code = types.INTERNAL_ERROR if status == "UNAVAILABLE" else types.INVALID_PARAMS
            return types.ErrorData(code=code, message=str(error), data={"status": status})
        places = "".join(traceback.format_tb(error.__traceback__))  # Its message could quote an argument.
        log.error("An MCP request failed with %s:\n%s", type(error).__name__, places)
        return types.ErrorData(code=types.INTERNAL_ERROR, message="The service failed. Tell the operator.")


def _version(
    message: dict[str, Any], meta: dict[str, Any], asking: Asking
) -> str | inbound.InboundLadderRejection:
    if types.PROTOCOL_VERSION_META_KEY not in meta and asking.version in ("", *HANDSHAKE_PROTOCOL_VERSIONS):
        return asking.version or types.DEFAULT_NEGOTIATED_VERSION
    if asking.headers is not None and (
        twice := inbound.find_duplicated_routing_header(asking.headers.items())
    ):
        return inbound.InboundLadderRejection(types.HEADER_MISMATCH, f"Send the header {twice} once.")
    route = inbound.classify_inbound_request(message, headers=asking.headers)
    return route.protocol_version if isinstance(route, inbound.InboundModernRoute) else route
