"""A server at a URL. The host sends each request, to that URL only, and hands the answer over as it comes."""

import base64
import contextlib
import json
import re
import time
from collections.abc import Iterator
from typing import Any

from callwarden_policy.errors import Failed, Fault
from callwarden_sandbox.http.responses import Response, error_of
from callwarden_sandbox.inside import worker
from callwarden_sandbox.mcp.client import STATELESS, Message, Rejected, broken, parsed
from callwarden_sandbox.mcp.events import Events
from callwarden_sandbox.mcp.results import encoded

EVENT_STREAM = "text/event-stream"
_PLAIN = re.compile(r"(?!=\?base64\?)[!-~]([ -~]*[!-~])?")
_OPENING = ("server/discover", "initialize")
_WRONG_REVISION = (400, 404, 405, 406, 415, 422, 500, 501)
# Servers should answer 404 for a session that they have lost. Many answer 400, with one of these or no code.
_ABOUT_THE_SESSION = (None, -32000, -32001, -32600, -32022)
_LONGEST_PAUSE_SECONDS = 5


class Remote:
    def __init__(self, order: dict[str, Any], arguments: Any) -> None:
        self.revision: str = order["revision"]
        self.session: str = order["session"]
        self._max_bytes = order["max_bytes"]
        self._mirrored = dict(_mirrored(order.get("mirrored", ()), arguments))

    def request(self, message: Message) -> Iterator[Any]:
        method, named = message["method"], {}
        if self.revision == STATELESS:
            named = {"mcp-method": method}
            if method == "tools/call":
                named |= {"mcp-name": _header_value(message["params"]["name"]), **self._mirrored}
        response = self._send("POST", named, encoded(message), streams=True)
        if response.status != 200:
            raise self._refusal(method, response)
        if method == "initialize":
            self.session = response.headers.get("mcp-session-id", "")
        if response.media_type == EVENT_STREAM:
            yield from self._streamed(response.body)
        else:
            yield parsed(response.body)

    def tell(self, message: Message) -> None:
        self._send("POST", {}, encoded(message), streams=False)

    def _streamed(self, part: bytes) -> Iterator[Any]:
        """A server may close a stream whose events have ids. Asking for the rest does not repeat the request."""
        events = Events()
        while True:
            with contextlib.suppress(worker.HostError):
                while part:
                    yield from map(parsed, events.feed(part))
                    if events.size > self._max_bytes:
                        raise worker.failure("output_limit", "")
                    part = worker.exchange({"ask": "more"}, b"")
            if events.last_id and self.revision != STATELESS:
                time.sleep(min(events.retry_seconds, _LONGEST_PAUSE_SECONDS))
                response = self._send("GET", {"last-event-id": events.last_id}, b"", streams=True)
                if response.status == 200 and response.media_type == EVENT_STREAM:
                    part = response.body
                    events.restart()
                    continue
            message = "The connection to the server ended before its answer came."
            raise Failed(Fault("connection_lost", message), retryable=True)

    def _send(self, method: str, headers: dict[str, str], body: bytes, *, streams: bool) -> Response:
        known = {"mcp-protocol-version": self.revision, "mcp-session-id": self.session}
        headers = headers | {name: value for name, value in known.items() if value}
        asked = {"ask": "send", "method": method, "headers": headers, "streams": streams}
        head, _, content = worker.exchange(asked, body).partition(b"\n")
        return Response(**json.loads(head), body=content)

    def _refusal(self, method: str, response: Response) -> Exception:
        error: dict[str, Any] = {}
        with contextlib.suppress(ValueError, RecursionError, KeyError, TypeError):
            error = {**json.loads(response.body)["error"]}
        status = response.status
        if status < 400:
            place = response.headers.get("location")
            return broken(
                f"redirects to {place[:200]}, so its url is outdated" if place else f"answered HTTP {status}"
            )
        if method in _OPENING and status in _WRONG_REVISION:
            if status < 500 or method == _OPENING[0]:
                return Rejected(error or {"message": "no MCP answer at its url", "code": f"HTTP {status}"})
        elif (status == 404 and self.session) or (
            status in (400, 404) and error.get("code") in _ABOUT_THE_SESSION
        ):
            message = f"The server no longer knows the session (HTTP {status}), and did not take the call. Try again."
            return Failed(Fault("session_expired", message), retryable=True)
        if status >= 500:  # It says nothing about the call, unlike an error in the protocol.
            refusal = error_of(response)
            return Failed(
                Fault("upstream_unavailable", str(refusal)),
                retryable=refusal.retryable,
                retry_after=refusal.retry_after,
            )
        return Rejected(error) if error and status in (400, 404) else error_of(response)


def _mirrored(places: Any, arguments: Any) -> Iterator[tuple[str, str]]:
    """A schema's `x-mcp-header` asks for an argument in a header too."""
    for name, path in places:
        value = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str | int | float):
            yield f"mcp-param-{name}", _header_value(value if isinstance(value, str) else json.dumps(value))


def _header_value(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode()).decode()}?="
