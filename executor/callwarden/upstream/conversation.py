"""What one call, or one look at a server's tools, says within a session."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from callwarden.upstream import pins
from callwarden.upstream.endpoint import Endpoint
from callwarden.upstream.wire import Wire
from callwarden_policy.errors import CallError, Failed, Fault
from callwarden_sandbox.egress import proxy
from callwarden_sandbox.egress.passage import Passage
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.resident import Resident
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.jail.worker import Job
from callwarden_sandbox.limits import MB, Stopped

ANSWERS = ("tool_error", "request_rejected", "upstream_error", "input_required", "invalid_output")
"""Errors that a server gave in good order. After any other, its process is not used again."""
_AGREED = TypeAdapter(tuple[str, str])
_SAMPLE_SECONDS = 0.025


@dataclass(eq=False)
class Session:
    """One caller's standing with one server."""

    endpoint: Endpoint
    tenant: str
    revision: str = ""
    """Empty until it is connected."""
    id: str = ""
    process: Resident | None = None
    digests: dict[str, str] = field(default_factory=dict)
    listed_at: float | None = None
    changes: int = 0
    """How often the server has said that its tools changed."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0
    last_used: float = 0

    @property
    def headers(self) -> dict[str, str]:
        """Those that name it to a remote server, if that keeps sessions."""
        named = {"mcp-session-id": self.id, "mcp-protocol-version": self.revision}
        return named if self.id and self.endpoint.server.url else {}

    def is_due(self, recheck_seconds: float) -> bool:
        return self.listed_at is None or time.monotonic() - self.listed_at >= recheck_seconds

    def reset(self) -> None:
        if self.process:
            self.process.close()
        self.revision, self.id, self.process, self.listed_at = "", "", None, None


@dataclass
class Conversation:
    sandbox: Sandbox
    session: Session
    passage: Passage
    usage: Usage = field(default_factory=Usage)
    save_file: Callable[[dict[str, Any], bytes], Awaitable[bytes]] | None = None
    stdout: str = ""
    stderr: str = ""
    delivered: bool = False
    """Whether the server may have been given the call itself."""

    async def connect(self) -> None:
        """The caller holds the session's turn."""
        session, endpoint = self.session, self.session.endpoint
        if session.process and not session.process.is_waiting():
            session.reset()
        if session.revision:
            return
        order: dict[str, Any] = {"do": "connect"}
        if endpoint.server.command:
            session.process = await self.sandbox.resident(endpoint.image(session.tenant), self.passage.limits)
            order |= {"command": endpoint.command, "env": endpoint.server.env}
        try:
            session.revision, session.id = _AGREED.validate_json(await self._run(order))
        except BaseException as error:
            session.reset()
            if isinstance(error, ValidationError):
                raise Failed(
                    Fault("upstream_broken", "The server broke its worker. Tell the operator.")
                ) from None
            raise

    async def tools(self) -> pins.Offered:
        session, changes = self.session, self.session.changes
        listing = await self._run({"do": "list"})

        def read() -> tuple[pins.Offered, dict[str, str]]:
            return (offered := pins.offered_in(listing)), pins.digests(offered)

        offered, session.digests = read() if len(listing) < 50_000 else await asyncio.to_thread(read)
        session.listed_at = time.monotonic() if changes == session.changes else None
        return offered

    async def call(self, order: dict[str, Any], arguments: bytes) -> bytes:
        taken, process = self.passage.taken, self.session.process
        try:
            return await self._run({"do": "call", **order}, arguments)
        finally:
            self.delivered |= process is not None or self.passage.taken > taken

    async def _run(self, order: dict[str, Any], body: bytes = b"") -> bytes:
        session, limits = self.session, self.passage.limits
        # Files come in base64, and structured content comes twice.
        order |= {"revision": session.revision, "session": session.id, "max_bytes": 3 * limits.output_mb * MB}
        job = Job(order, body, limits, self._answer, self.usage, sample_seconds=_SAMPLE_SECONDS)
        try:
            return await (self._run_here(job, session.process) if session.process else self._run_remote(job))
        finally:
            self.stdout, self.stderr = self.stdout + job.stdout, self.stderr + job.stderr

    async def _run_here(self, job: Job, process: Resident) -> bytes:
        job.serve = functools.partial(proxy.serve, self.passage, self.sandbox.certificates)
        try:
            return await process.run(job)
        except BaseException as error:
            orderly = isinstance(error, CallError) and error.code in (*ANSWERS, "tools_changed")
            if not orderly or isinstance(error, Stopped):
                self.session.reset()
            raise

    async def _run_remote(self, job: Job) -> bytes:
        session, earlier = self.session, len(self.passage.obstacles)
        wire = Wire(session.endpoint.server, self.passage, job.request["max_bytes"])

        async def answer(asked: dict[str, Any], body: bytes) -> bytes:
            if asked["ask"] == "send":
                return await wire.send(asked["method"], asked["headers"], body, streams=asked["streams"])
            return await (wire.more() if asked["ask"] == "more" else self._answer(asked, body))

        job.answer = answer
        try:
            return await self.sandbox.run(session.endpoint.image(session.tenant), job, session)
        except CallError as error:
            if error.code == "session_expired" and session.id == job.request["session"]:
                session.reset()
            # The worker has the passage's errors only as text.
            raise next((e for e in self.passage.obstacles[earlier:] if e.code == error.code), error) from None
        finally:
            await wire.finish()

    async def _answer(self, asked: dict[str, Any], body: bytes) -> bytes:
        if asked["ask"] == "save_file" and self.save_file:
            return await self.save_file(asked, body)
        if asked["ask"] != "tools_changed":
            raise ValueError("a server's worker may not ask for that")
        self.session.listed_at, self.session.changes = None, self.session.changes + 1
        return b"null"
