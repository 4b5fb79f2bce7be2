"""Reads an answer's body, so that one that was cut off never looks whole. aiohttp lets two such kinds pass."""

import asyncio
import zlib
from collections.abc import AsyncIterator

import aiohttp
from aiohttp.connector import Connection

_PIECE = 1 << 18
_WITHOUT_BODY = (204, 304)


class Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        self._ended = None if connection.protocol is None else connection.protocol.closed
        if self._ended:  # One connection carries many answers.
            self._ended.remove_done_callback(_was_reset)
            self._ended.add_done_callback(_was_reset)
        return await super().start(connection)

    async def chunks(self) -> AsyncIterator[bytes]:
        """A body without a stated length ends when the connection is closed, but not when it is reset."""
        if self._ended:
            self._ended.add_done_callback(self._fail_if_unfinished)
        try:
            async for chunk in self.content.iter_any():
                yield chunk
        finally:
            if self._ended:
                self._ended.remove_done_callback(self._fail_if_unfinished)
        framed = "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        has_none = self.method == "HEAD" or self.status in _WITHOUT_BODY
        if not (framed or has_none) and self._ended and _was_reset(self._ended):
            raise ConnectionResetError

    def _fail_if_unfinished(self, _: object) -> None:
        """At a malformed chunk aiohttp closes the connection, and leaves the body's reader waiting."""
        if not (self.content.is_eof() or self.content.exception()):
            self.content.set_exception(ConnectionResetError())


def _was_reset(ended: asyncio.Future[None]) -> bool:
    """As a callback, it keeps the loop from logging an exception that nobody asked for."""
    return ended.done() and not ended.cancelled() and ended.exception() is not None


async def inflated(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    """For gzip and deflate. Raises zlib.error if they are damaged, and EOFError if they stop short."""
    member, piece = None, b""
    async for data in chunks:
        while data or len(piece) == _PIECE:
            if member and member.eof and not (data := data.lstrip(b"\0")):  # Padding may follow a member.
                break
            if not member or member.eof:
                member = zlib.decompressobj(_window(encoding, data[0]))
            if piece := member.decompress(data, _PIECE):
                yield piece
            data = member.unused_data if member.eof else member.unconsumed_tail
            await asyncio.sleep(0)  # A small chunk can hold much work.
    if member and not member.eof:
        raise EOFError


def _window(encoding: str, first: int) -> int:
    """Some servers send deflate without the header that the standard asks for."""
    if encoding == "gzip":
        return 16 + zlib.MAX_WBITS
    return zlib.MAX_WBITS if first & 0xF == zlib.DEFLATED else -zlib.MAX_WBITS
