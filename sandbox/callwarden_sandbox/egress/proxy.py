"""The HTTP proxy that a jailed program sees. A tunnel ends here, so every request inside it is judged too."""

import asyncio
import contextlib
import functools
import math
import socket
import ssl
import struct
import time
from collections.abc import AsyncIterator

import h11
from pydantic_core import to_json

from callwarden_policy.egress.addresses import is_address
from callwarden_policy.egress.grant import refuse
from callwarden_policy.egress.hosts import PORTS, Destination, Url
from callwarden_policy.errors import CallError, Denied
from callwarden_sandbox.egress.certificates import Certificates
from callwarden_sandbox.egress.dialler import unreadable
from callwarden_sandbox.egress.passage import Passage, Reply
from callwarden_sandbox.jail.sockets import readable

MAX_CONNECTIONS = 64
_MAX_HEAD = 1 << 16
_TLS_HANDSHAKE = b"\x16"
_HANDSHAKE_SECONDS = 10
_IDLE_SECONDS = 1
_CLOSE_WITH_RESET = struct.pack("ii", 1, 0)


async def serve(passage: Passage, certificates: Certificates, listener: socket.socket) -> str:
    """Serves until cancelled, or gives the code of the limit that was passed. More connections wait their turn."""
    loop, code = asyncio.get_running_loop(), ""
    clients: dict[asyncio.Task[None], _Client] = {}

    def ended(accepted: socket.socket, task: asyncio.Task[None]) -> None:
        accepted.close()
        del clients[task]

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(2 * passage.limits.requests):
                await readable(listener)
                await _make_room(clients)
                accepted, _ = await loop.sock_accept(listener)
                client = _Client(passage, certificates, accepted)
                clients[task := group.create_task(client.serve())] = client
                task.add_done_callback(functools.partial(ended, accepted))
            await readable(listener)
            raise _Exhausted
    except* _Exhausted:
        code = "egress_limit"
    return code


async def _make_room(clients: dict[asyncio.Task[None], "_Client"]) -> None:
    """A client's pool keeps its connections open, so those that wait would never get a turn."""
    while len(clients) >= MAX_CONNECTIONS:
        long_ago = time.monotonic() - _IDLE_SECONDS
        for task, client in clients.items():
            client.must_make_way = True
            if client.idle_since < long_ago:
                task.cancel()
        await asyncio.wait(clients, timeout=_IDLE_SECONDS / 4, return_when=asyncio.FIRST_COMPLETED)


class _Exhausted(Exception):
    pass


class _Client:
    def __init__(self, passage: Passage, certificates: Certificates, accepted: socket.socket) -> None:
        self._passage, self._certificates, self._socket = passage, certificates, accepted
        self._tunnel: Destination | None = None
        self._scheme = "http"
        self._reading = asyncio.Lock()  # An upload that was cancelled stops reading a little later.
        self.idle_since, self.must_make_way = math.inf, False

    async def serve(self) -> None:
        try:
            await self._converse(None)
            if self._tunnel:
                loop = asyncio.get_running_loop()
                await loop.sock_sendall(self._socket, b"HTTP/1.1 200 OK\r\n\r\n")
                await readable(self._socket)
                secure = self._socket.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
                self._scheme = "https" if secure else "http"
                await self._converse(self._tls(self._tunnel) if secure else None)
        except (OSError, h11.ProtocolError):
            return
        except CallError as error:  # No answer could say so, since one had begun.
            if error.code == "egress_limit":
                raise _Exhausted from None

    def _tls(self, tunnel: Destination) -> ssl.SSLContext:
        def check_name(_: object, name: str | None, __: object) -> int | None:
            if (name or "").lower().removesuffix(".") == tunnel.host or (
                not name and is_address(tunnel.host)
            ):
                return None
            message = f"The tunnel is to {tunnel}, but its TLS handshake names {(name or 'no host')[:100]!r}."
            with contextlib.suppress(CallError):
                self._passage.note_refusal("CONNECT", tunnel, message)
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

        context = self._certificates.context(tunnel.host)
        context.sni_callback = check_name
        return context

    async def _converse(self, tls: ssl.SSLContext | None) -> None:
        """Answers requests until the connection ends or becomes a tunnel."""
        loop = asyncio.get_running_loop()
        self._reader, self._http = asyncio.StreamReader(), h11.Connection(h11.SERVER, _MAX_HEAD)
        protocol = asyncio.StreamReaderProtocol(self._reader)
        transport, _ = await loop.connect_accepted_socket(
            lambda: protocol,
            self._socket.dup(),  # The original outlives this transport, for what follows a CONNECT.
            ssl=tls,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
        )
        self._writer = asyncio.StreamWriter(transport, protocol, self._reader, loop)
        try:
            while await self._answer_next():
                self._http.start_next_cycle()
                self.idle_since = time.monotonic()
            self._writer.close()
            await self._writer.wait_closed()
        finally:
            if self._http.our_state is h11.SEND_BODY:  # To an HTTP/1.0 client, a close would mean the end.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _CLOSE_WITH_RESET)
            transport.abort()

    async def _answer_next(self) -> bool:
        try:
            request, url = await self._next_request()
            if not url:
                return False
            await self._forward(request, url)
        except EOFError:
            return False
        except CallError as error:
            if error.code == "egress_limit" or self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                raise
            await self._explain(error)
        await self._skip_body()
        return self._http.our_state is h11.DONE and self._http.their_state is h11.DONE

    async def _next_request(self) -> tuple[h11.Request, Url | None]:
        """No URL means that a tunnel was granted."""
        method, destination = "", self._tunnel
        try:
            request, self.idle_since = await self._next_event(), math.inf
            if not isinstance(request, h11.Request):
                raise EOFError
            method, target = request.method.decode().upper(), request.target.decode()
            if method != "CONNECT":
                return request, self._url(request, target)
            if self._tunnel:
                raise ValueError("a tunnel cannot hold another")
            destination = Destination.of(target, PORTS["https"])
            self._passage.grant.admit(destination)
            self._tunnel = destination
            return request, None
        except (ValueError, h11.RemoteProtocolError, Denied) as error:
            with self._passage.attempt(method, destination):
                if isinstance(error, Denied):
                    raise
                # h11 quotes the line, whose query or value must stay out of the audit.
                why = str(error).partition(":")[0] if isinstance(error, h11.ProtocolError) else str(error)
                refuse(f"The proxy carries only HTTP: {why:.200}.")

    def _url(self, request: h11.Request, target: str) -> Url:
        headers = dict(request.headers)
        if headers.get(b"upgrade", b"").lower() == b"websocket":
            raise ValueError("it opens no WebSocket")
        if b"transfer-encoding" in headers and b"content-length" in headers:
            raise ValueError("the request states its length in two ways")
        if not self._tunnel:
            return Url.of(target)
        url = Url.of(f"{self._scheme}://{self._tunnel}{target}" if target[0] == "/" else target)
        named = Destination.of(headers.get(b"host", b"").decode(), self._tunnel.port)
        if not named == url.destination == self._tunnel:
            raise ValueError(f"the tunnel is to {self._tunnel}, but the request names another host")
        return url

    async def _forward(self, request: h11.Request, url: Url) -> None:
        headers = [
            (name.decode(), value.decode(errors="surrogateescape"))
            for name, value in request.headers.raw_items()
        ]
        lengths = (
            value for name, value in request.headers if name in (b"content-length", b"transfer-encoding")
        )
        body = self._body() if next(lengths, b"0") != b"0" else None
        if not body:
            await self._next_event()
        async with self._passage.request(request.method.decode().upper(), url, headers, body) as reply:
            await self._send(self._head(reply, url))
            async for chunk in reply.chunks:
                await self._send(h11.Data(chunk))
        await self._send(h11.EndOfMessage())

    def _head(self, reply: Reply, url: Url) -> h11.Response:
        headers = reply.raw_headers + [(b"Connection", b"close")] * self.must_make_way
        try:
            return h11.Response(status_code=reply.status, reason=reply.reason.encode(), headers=headers)
        except h11.LocalProtocolError:
            raise unreadable(url.destination, "with a malformed status or header") from None

    async def _body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def _explain(self, error: CallError) -> None:
        """The reason phrase has the message too, since that is all that clients show of a refused tunnel."""
        body = to_json({"error": {"code": error.code, "message": str(error)}})
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        status, reason = (
            403 if isinstance(error, Denied) else 502,
            ascii(str(error))[1:-1].replace("\\'", "'"),
        )
        await self._send(h11.Response(status_code=status, reason=reason, headers=headers))
        with contextlib.suppress(h11.LocalProtocolError):  # The answer to HEAD has no body.
            await self._send(h11.Data(body), h11.EndOfMessage())

    async def _skip_body(self) -> None:
        """Closing on an unread body would reset the connection before the client has read its answer."""
        room = 0 if self._http.their_state is not h11.SEND_BODY else self._passage.limits.egress_mb << 20
        while room > 0 and isinstance(event := await self._next_event(), h11.Data):
            room -= len(event.data)

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with self._reading:
                self._http.receive_data(await self._reader.read(_MAX_HEAD))
        return event

    async def _send(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        await self._writer.drain()
