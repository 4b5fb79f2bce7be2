"""opa-python-client over the Unix socket of our own OPA.

The stock client speaks only TCP, which every local user can reach, and its HTTP stack takes longer than
OPA takes to decide. Here a request is one write on a kept connection.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast

import httptools
from opa_client.opa_async import AsyncOpaClient
from pydantic_core import from_json, to_json

_MAX_ANSWER_BYTES = 64 << 20


class OpaRefused(Exception):
    """OPA answered with an error. Holds only the places in the rules: the messages quote argument values."""


class _Connection(asyncio.Protocol):
    """Carries one request at a time, and stands for the response to the last one."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._answered: asyncio.Future[None] | None = None

    def send(self, request: bytes) -> asyncio.Future[None]:
        self._body, self._answered = bytearray(), asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answered

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body
        if len(self._body) > _MAX_ANSWER_BYTES and self._answered and not self._answered.done():
            self._answered.set_exception(OpaRefused(f"the answer is over {_MAX_ANSWER_BYTES >> 20} MB"))

    def on_message_complete(self) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._answered and not self._answered.done():
            self._answered.set_exception(ConnectionError("the connection closed"))

    def raise_for_status(self) -> None:
        if (status := self._parser.get_status_code()) != 200:
            errors = from_json(self._body).get("errors", ())
            places = [(each["code"], each["location"]) for each in errors if "location" in each]
            raise OpaRefused(
                f"HTTP {status}" + "".join(f", {code} at {at['file']}:{at['row']}" for code, at in places)
            )

    async def json(self) -> Any:
        return from_json(self._body)


class LocalTransport(AsyncOpaClient):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__(timeout=timeout)  # type: ignore[no-untyped-call]
        self.root_url = "/v1"
        self._path = path
        self._idle: list[_Connection] = []

    @contextlib.asynccontextmanager
    async def _request(self, method: str, url: str, **kwargs: Any) -> AsyncIterator[_Connection]:
        body = to_json(kwargs["json"])
        head = f"{method} {url} HTTP/1.1\r\nHost: opa\r\nContent-Length: {len(body)}\r\n\r\n"
        connection = await self._connection()
        try:
            async with asyncio.timeout(self.timeout):
                await connection.send(head.encode() + body)
            yield connection
        except BaseException:
            connection.transport.close()  # A late answer must not be taken for the next request's.
            raise
        self._idle.append(connection)

    async def _connection(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        return (await asyncio.get_running_loop().create_unix_connection(_Connection, self._path))[1]

    async def close_connection(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()
