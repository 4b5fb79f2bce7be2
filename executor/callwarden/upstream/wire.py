"""The host's end of a remote server's worker: it sends requests to the server's URL, and to no other."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from pydantic_core import to_json

from callwarden.upstream.server import Server
from callwarden_policy.egress.hosts import Url
from callwarden_policy.errors import CallError
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.limits import exceeded

_EVENT_STREAM = "text/event-stream"
_COMMON = {
    "accept": f"application/json, {_EVENT_STREAM}",
    "accept-encoding": "identity",
    "content-type": "application/json",
    "user-agent": "callwarden",
}
_RETURNED = ("content-type", "mcp-session-id", "location", "retry-after")
_LINGER_SECONDS = 0.02


class Wire:
    def __init__(self, server: Server, passage: Passage, max_bytes: int) -> None:
        self._url, self._passage, self._max_bytes = Url.of(server.url or ""), passage, max_bytes
        self._headers = _COMMON | {name.lower(): value for name, value in server.headers.items()}
        self._open = contextlib.AsyncExitStack()
        self._stream: AsyncIterator[bytes] | None = None

    async def send(self, method: str, headers: dict[str, str], body: bytes, *, streams: bool) -> bytes:
        """Gives the status and headers on a line, then the body, or only the start of an event stream."""
        if streams:
            await self.finish()
        sent = (self._headers | headers).items()
        async with contextlib.AsyncExitStack() as stack:
            reply = await stack.enter_async_context(
                self._passage.request(method, self._url, sent, body or None, decode=True)
            )
            returned: dict[str, Any] = {
                name: reply.headers[name] for name in _RETURNED if name in reply.headers
            }
            content = bytearray(to_json({"status": reply.status, "headers": returned}) + b"\n")
            if not returned.get("content-type", "").lower().startswith(_EVENT_STREAM):
                async for chunk in reply.chunks:
                    content += chunk
                    if len(content) > self._max_bytes:
                        raise exceeded("output_limit", self._passage.limits)
            elif streams:
                content += await anext(reply.chunks, b"")
                self._open, self._stream = stack.pop_all(), reply.chunks
            return bytes(content)

    async def more(self) -> bytes:
        try:
            return await anext(self._stream, b"") if self._stream else b""
        except CallError:
            self._stream = None
            async with self._open:  # So that the request's record says how it ended.
                raise

    async def finish(self) -> None:
        """A stream's end follows its answer closely, and reading it keeps the connection for the next request."""
        stream, self._stream = self._stream, None
        async with self._open:
            with contextlib.suppress(TimeoutError, CallError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    if stream:
                        async for _ in stream:
                            continue
