"""One call's way out. Every request passes through `request`, whoever made it."""

import contextlib
import functools
import socket
import time
import zlib
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    MutableMapping,
    Sequence,
)
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from multidict import CIMultiDict

from callwarden_policy.egress.grant import READING, Grant, refuse
from callwarden_policy.egress.hosts import Destination, Url
from callwarden_policy.errors import CallError, Denied, Failed
from callwarden_sandbox.egress import headers as fields
from callwarden_sandbox.egress.bodies import Response, inflated
from callwarden_sandbox.egress.credentials import Credential, Mask
from callwarden_sandbox.egress.dialler import Body, Dialler, lost, unreadable
from callwarden_sandbox.egress.routes import Route, Router
from callwarden_sandbox.limits import MB, Limits, Stopped, exceeded

_RECORDED_TEXT = 500
_GATEWAY_GAVE_UP = (502, 504)


type Onlooker = Callable[[dict[str, Any], MutableMapping[str, str]], contextlib.AbstractContextManager[None]]
"""Is entered around each attempt with its record, and may add headers to its request."""


@dataclass
class Reply:
    status: int
    reason: str
    raw_headers: list[tuple[bytes, bytes]]
    chunks: AsyncIterator[bytes]

    @functools.cached_property
    def headers(self) -> CIMultiDict[str]:
        return CIMultiDict(
            (name.decode(errors="replace"), value.decode(errors="replace"))
            for name, value in self.raw_headers
        )


@dataclass
class Passage:
    router: Router
    dialler: Dialler
    tenant: str
    grant: Grant
    limits: Limits
    credentials: Sequence[Credential] = ()
    attempts: list[dict[str, Any]] = field(default_factory=list)
    """For the audit, and for the limits. They hold no query, header or body."""
    obstacles: list[CallError] = field(default_factory=list)
    onlooker: Onlooker | None = None
    taken: int = 0
    """Requests that may have reached a server, and that it did not clearly turn down."""
    unanswered: int = 0
    """Requests other than GET and HEAD whose fate is not known."""

    def __post_init__(self) -> None:
        self._secrets = [credential.secret for credential in self.credentials]
        self.mask = Mask(self._secrets)
        self._room = self.limits.egress_mb * MB - sum(attempt.get("bytes", 0) for attempt in self.attempts)
        self.unanswered += sum(  # A retry that is refused says nothing of the try before it.
            each["verdict"] == "connection_lost"
            or each.get("status") in _GATEWAY_GAVE_UP
            or (each["verdict"] == "interrupted" and "address" in each and "status" not in each)
            for each in self.attempts
            if each["method"] not in READING
        )

    @contextlib.contextmanager
    def attempt(
        self,
        method: str,
        destination: Destination | None = None,
        added: MutableMapping[str, str] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Counts and records whatever happens inside."""
        if len(self.attempts) >= self.limits.requests:
            raise exceeded("egress_limit", self.limits)
        record: dict[str, Any] = {"method": method[:32], **(destination._asdict() if destination else {})}
        record["verdict"], began = "interrupted", time.monotonic()
        self.attempts.append(record)
        with (
            self.onlooker(record, {} if added is None else added)
            if self.onlooker
            else contextlib.nullcontext()
        ):
            try:
                yield record
                record["verdict"] = "allowed"
            except CallError as error:
                record["verdict"] = "denied" if isinstance(error, Denied) else error.code
                record["reason"] = str(error)[:_RECORDED_TEXT]
                self.obstacles.append(error)
                raise
            finally:
                record["seconds"] = round(time.monotonic() - began, 4)

    def note_refusal(self, method: str, destination: Destination | None, message: str) -> None:
        with contextlib.suppress(Denied), self.attempt(method, destination):
            refuse(message)

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, url: Url, headers: Iterable[tuple[str, str]], body: Body, *, decode: bool = False
    ) -> AsyncIterator[Reply]:
        added: dict[str, str] = {}
        with self.attempt(method, url.destination, added) as record:
            # 1. The rules, before the name is even resolved.
            record["path"] = url.path[:_RECORDED_TEXT]
            sent = fields.forwarded(headers)
            for other in fields.other_methods(url, sent):
                self.grant.judge(url.destination, other, url.path)
            rules = self.grant.judge(url.destination, method, url.path)

            # 2. The addresses.
            route = await self.router.route(url.destination, private=any(rule.private for rule in rules))

            # 3. The credentials. An answer that may echo one must be readable, so that it can be masked.
            record["bytes"] = 0
            self._spend(record, len(url.target) + sum(len(name) + len(value) for name, value in sent.items()))
            url = self._with_credentials(record, route, method, url, sent)
            if (
                route.proxy and route.proxy.authorization and url.scheme == "http"
            ):  # It travels in the request.
                self.mask, decode = Mask([*self._secrets, route.proxy.authorization.split()[-1]]), True
            if decode := decode or bool(self.credentials):
                fields.ask_for_readable(sent)
            sent.update(added, Host=url.authority)

            # 4. The exchange.
            response = await self._send(record, route, method, url, sent, body)
            try:
                encoding = fields.encoding_of(response.headers, url.destination) if decode else ""
                received = fields.returned(response.raw_headers, self.mask, decoded=bool(encoding))
                chunks = self.mask.stream(self._received(record, response, encoding, url.destination))
                yield Reply(response.status, self.mask.text(response.reason or ""), received, chunks)
            finally:
                response.release()  # It closes a connection whose answer was not read to its end.

    async def fetch(
        self, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> tuple[Reply, bytes]:
        """A whole answer, decompressed."""
        try:
            parsed = Url.of(url)
        except ValueError as error:
            with self.attempt(method):
                refuse(f"The request cannot be sent: {error}.")
        async with self.request(method, parsed, headers, body or None, decode=True) as reply:
            return reply, b"".join([chunk async for chunk in reply.chunks])

    @contextlib.asynccontextmanager
    async def connection(self, protocol: str, destination: Destination) -> AsyncIterator[socket.socket]:
        """For protocols that the service itself speaks. No jail is ever given a plain connection."""
        with self.attempt(protocol, destination) as record:
            private = any(rule.private for rule in self.grant.admit(destination))
            route = await self.router.route(destination, private=private, direct=True)
            record["address"] = ",".join(route.addresses)
            with await self.dialler.connect(route, destination) as connected:
                yield connected

    def _with_credentials(
        self, record: dict[str, Any], route: Route, method: str, url: Url, headers: CIMultiDict[str]
    ) -> Url:
        for credential in self.credentials:
            rules = [
                r for r in credential.rules if r.reaches(url.destination) and r.permits(method, url.path)
            ]
            if not rules:
                continue
            if url.scheme == "http" and not (route.is_loopback or any(rule.plaintext for rule in rules)):
                refuse(f"The secret {credential.name} is not sent without TLS. Use https://{url.authority}.")
            if method == "TRACE":
                refuse("TRACE would return the request's credentials.")
            url = url._replace(target=credential.add(url.target, headers))
            record.setdefault("secrets", []).append(credential.name)
        return url

    async def _send(
        self,
        record: dict[str, Any],
        route: Route,
        method: str,
        url: Url,
        headers: CIMultiDict[str],
        body: Body,
    ) -> Response:
        if isinstance(body, bytes):
            self._spend(record, len(body))
        elif body:
            body = self._counted(record, body)
        record["address"], writes = ",".join(route.addresses), int(method not in READING)
        self.taken, self.unanswered = self.taken + 1, self.unanswered + writes
        try:
            response = await self.dialler.send(self.tenant, route, method, url, headers, body)
        except Failed as error:
            if not isinstance(error, Stopped):
                self.taken, self.unanswered = self.taken - 1, self.unanswered - writes
            self._spend(record, 0)  # The limit may be what broke the connection.
            raise
        record["status"] = status = response.status
        self.unanswered -= writes and status not in _GATEWAY_GAVE_UP
        self.taken -= 400 <= status < 500 or (status == 503 and "Retry-After" in response.headers)
        return response

    async def _received(
        self, record: dict[str, Any], response: Response, encoding: str, destination: Destination
    ) -> AsyncIterator[bytes]:
        chunks = inflated(response.chunks(), encoding) if encoding else response.chunks()
        try:
            async for chunk in self._counted(record, chunks):
                yield chunk
        except zlib.error:
            raise unreadable(destination, f"with damaged {encoding} data") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, EOFError):
            self.unanswered += response.method not in READING
            raise lost(destination) from None

    async def _counted(self, record: dict[str, Any], chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self._spend(record, len(chunk))
            yield chunk

    def _spend(self, record: dict[str, Any], size: int) -> None:
        record["bytes"] += size
        self._room -= size
        if self._room < 0:
            raise exceeded("egress_limit", self.limits)
