"""The protocol, whatever carries it. It may run under a server's own Python, so it needs nothing installed."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any, Protocol

from callwarden_sandbox.inside import worker
from callwarden_sandbox.mcp import results

Message = dict[str, Any]

STATELESS = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
MAX_TOOLS = 2000
_MAX_ROUNDS = 10
_CLIENT = {"name": "callwarden", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_NO_SUCH_METHOD, _BAD_PARAMETERS = -32601, -32602


class Transport(Protocol):
    revision: str
    """Empty until one is agreed."""

    def request(self, message: Message) -> Iterator[Any]:
        """Sends it, and gives what the server says from then on."""

    def tell(self, message: Message) -> None: ...


class Rejected(worker.Refused):
    """The server answered a request with an error."""

    def __init__(self, error: Any) -> None:
        error = error if isinstance(error, dict) else {}
        self.said = said = results.quoted(f"{error.get('message')} ({error.get('code')})")
        if error.get("code") == _BAD_PARAMETERS:
            message = f"The server rejected the request. Correct the arguments. It said: {said}"
            super().__init__("invalid", [{"code": "request_rejected", "message": message}])
        else:
            message = f"The server answered with an error. Tell the user. It said: {said}"
            super().__init__("failed", [{"code": "upstream_error", "message": message}])


def broken(how: str) -> worker.Refused:
    return worker.failure("upstream_broken", f"The server {how}. Tell the operator.")


def parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise broken("sent a message that is not readable as JSON") from None


class Client:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.tools_changed = False

    def connect(self, *, stateless_first: bool) -> None:
        first, second = (self._discover, self._greet) if stateless_first else (self._greet, self._discover)
        try:
            first()
        except Rejected:
            try:
                second()
            except Rejected as error:
                raise broken(f"agreed to no revision of MCP that Callwarden speaks: {error.said}") from None

    def _discover(self) -> None:
        self._transport.revision = STATELESS
        offered = self._request("server/discover", {}).get("supportedVersions")
        if not (isinstance(offered, list) and STATELESS in offered):
            raise Rejected({"message": f"it offers {offered}"})

    def _greet(self) -> None:
        self._transport.revision = ""
        hello = {"protocolVersion": WITH_HANDSHAKE[0], "capabilities": {}, "clientInfo": _CLIENT}
        revision = self._request("initialize", hello).get("protocolVersion")
        if revision not in WITH_HANDSHAKE:
            raise Rejected({"message": f"it offers {revision}"})
        self._transport.revision = revision
        self._transport.tell({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def tools(self) -> list[Any]:
        tools: list[Any] = []
        page: Message = {}
        for _ in range(MAX_TOOLS):
            try:
                result = self._request("tools/list", page)
            except Rejected as error:
                raise broken(f"would not list its tools: {error.said}") from None
            if not isinstance(result.get("tools"), list):
                raise broken("answered without a list of tools")
            tools += result["tools"]
            if len(tools) > MAX_TOOLS:
                break
            if not result.get("nextCursor"):
                return tools
            page = {"cursor": result["nextCursor"]}
        raise broken(f"lists more than {MAX_TOOLS} tools or pages")

    def call(self, name: str, arguments: Any) -> bytes:
        asked = {"name": name, "arguments": arguments}
        for _ in range(_MAX_ROUNDS):
            result = self._request("tools/call", asked)
            if result.get("resultType") != "input_required":
                return results.output_of(result)
            questions = result.get("inputRequests") or {}
            if not isinstance(questions, dict) or not all(map(_is_elicitation, questions.values())):
                break
            asked = {"name": name, "arguments": arguments}
            if questions:
                asked["inputResponses"] = {key: {"action": "decline"} for key in questions}
            if "requestState" in result:
                asked["requestState"] = result["requestState"]
        message = (
            "The server needs input from a model or a person, which it is not given. Do without this tool."
        )
        raise worker.failure("input_required", message)

    def _request(self, method: str, parameters: Message) -> Message:
        if self._transport.revision == STATELESS:
            parameters = {**parameters, "_meta": _ENVELOPE}
        # Several workers may speak in one session, so a counter would not do. 48 bits are exact in JavaScript.
        number = int.from_bytes(os.urandom(6), "big")
        sent = {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}
        for received in self._transport.request(sent):
            for message in received if isinstance(received, list) else [received]:
                if not isinstance(message, dict):
                    raise broken("sent a message that is not JSON-RPC")
                if "method" in message:
                    self.hear(message)
                elif "error" in message and message.get("id") in (number, None):
                    raise Rejected(message["error"])
                elif message.get("id") == number:
                    if not isinstance(result := message.get("result"), dict):
                        raise broken("answered without a result")
                    return result
        raise broken("ended its answer without a result")

    def hear(self, message: Message) -> None:
        """A server gets nothing that it asks for: no sampling, no roots and nobody's input."""
        self.tools_changed |= message.get("method") == "notifications/tools/list_changed"
        if "id" not in message or "method" not in message:
            return
        reply: Message = {"error": {"code": _NO_SUCH_METHOD, "message": "Callwarden declines this request."}}
        if message["method"] == "ping":
            reply = {"result": {}}
        elif _is_elicitation(message):
            reply = {"result": {"action": "decline"}}
        self._transport.tell({"jsonrpc": "2.0", "id": message["id"], **reply})

    def pass_on_changes(self) -> None:
        if self.tools_changed:
            self.tools_changed = False
            worker.ask_host({"ask": "tools_changed"}, b"")


def _is_elicitation(request: Any) -> bool:
    return isinstance(request, dict) and request.get("method") == "elicitation/create"
