"""Runs the calls of upstream tools, and looks after sessions and held tools between them."""

import asyncio
import contextlib
import dataclasses
import logging
import random
import time
from collections.abc import Coroutine
from typing import Any

from pydantic_core import to_json

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.record import Record
from callwarden.outside import hindsight
from callwarden.outside.egress import Egress
from callwarden.pipeline.call import Call
from callwarden.pipeline.host import Host
from callwarden.registry.reloader import Reloader
from callwarden.store.store import Store
from callwarden.upstream import pins
from callwarden.upstream.conversation import ANSWERS, Conversation
from callwarden.upstream.endpoint import Endpoint, McpAction
from callwarden.upstream.errands import Errand
from callwarden.upstream.holds import HELD, VOID, Holds, Sighting
from callwarden.upstream.sessions import Sessions
from callwarden_policy.errors import CallError, Denied, Failed
from callwarden_sandbox.jail.pool import Sandbox
from callwarden_sandbox.jail.template import Shape
from callwarden_sandbox.limits import Stopped, exceeded

log = logging.getLogger(__name__)

_PAUSES_SECONDS = (0, 0.1, 0.4)
_TEND_SECONDS = 1
_LONGEST_SURVEY_PAUSE_SECONDS = 600
_CLOSE_SECONDS = 3


class Upstreams:
    def __init__(
        self, sandbox: Sandbox, egress: Egress, reloader: Reloader, store: Store, committer: Committer
    ) -> None:
        self._sandbox, self._egress, self._reloader, self._committer = sandbox, egress, reloader, committer
        self._holds, self._sessions = Holds(store, committer, reloader), Sessions(self._take_leave)
        self._errands: set[asyncio.Task[None]] = set()
        self._tending: asyncio.Task[None] | None = None
        self.problems, self.warnings = self._holds.problems, self._holds.warnings

    def check_not_held(self, call: Call, action: McpAction) -> None:
        """Comes before policy, so that nobody is asked to approve a call that cannot be sent."""
        if self._holds.is_held(call.caller.tenant, action):
            raise _held(call)

    async def run(self, call: Call, action: McpAction, host: Host) -> bytes:
        self._tending = self._tending or asyncio.create_task(self._tend())
        passage, is_local = host.passage(), bool(action.endpoint.server.command)
        passage.grant = dataclasses.replace(
            passage.grant, for_reads=(*passage.grant.for_reads, *action.grants)
        )
        owner = (call.caller.scope, is_local and Shape.of(call.limits))
        with self._sessions.of(owner, action.endpoint, call.caller.tenant) as session:
            conversation = Conversation(self._sandbox, session, passage, call.usage, host.answer)
            try:
                # A process has one grant and one meter at a time, so its caller's calls take turns.
                async with asyncio.timeout(call.limits.wall_seconds), session.turn if is_local else _FREELY:
                    return await self._attempts(call, action, conversation)
            except TimeoutError:
                raise exceeded("time_limit", call.limits) from None
            except NotRecorded:
                raise
            except CallError as error:
                raise _explained(error, call, conversation) from None
            finally:
                call.started |= conversation.delivered
                call.result.stdout += conversation.stdout
                call.result.stderr += conversation.stderr + hindsight.notes(passage)

    async def _attempts(self, call: Call, action: McpAction, conversation: Conversation) -> bytes:
        """Starts afresh only while the server cannot have acted."""
        for pause in _PAUSES_SECONDS:
            was_connected = bool(conversation.session.revision)
            try:
                return await self._attempt(call, action, conversation)
            except Failed as error:
                stale = error.code in ("session_expired", "tools_changed") or (
                    was_connected and error.code in ("tool_died", "connection_lost")
                )
                if not stale or (conversation.delivered and call.has_side_effects):
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
        return await self._attempt(call, action, conversation)

    async def _attempt(self, call: Call, action: McpAction, conversation: Conversation) -> bytes:
        session, server = conversation.session, action.endpoint.server
        async with _FREELY if server.command else session.turn:
            await conversation.connect()
        pinned = action.pins[action.tool]
        must_be_sure = call.has_side_effects or call.held or session.digests.get(action.tool) != pinned
        if lists := bool(must_be_sure or session.is_due(server.recheck_seconds)):
            await conversation.tools()
            digests = session.digests
            await self._holds.note(call.caller.tenant, action, digests, call.id)
            if digests.get(action.tool) != pinned:
                raise _held(call)
        order = {"tool": action.tool, "mirrored": action.mirrored, "just_listed": lists}
        return await conversation.call(order, to_json(call.arguments))

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(_TEND_SECONDS)
            try:
                await self._sessions.tend()
            except Exception:
                log.exception("Looking after upstream sessions failed.")
            for (tenant, _), seen in self._holds.current().items():
                pause = max(seen.action.endpoint.server.recheck_seconds, 1) * 2 ** min(seen.surveys, 10)
                if seen.held and time.monotonic() - seen.at > min(pause, _LONGEST_SURVEY_PAUSE_SECONDS):
                    seen.at, seen.surveys = time.monotonic(), seen.surveys + 1
                    errand = self._errand(seen.action.endpoint, tenant)
                    self._start(errand, "survey", self._survey(errand, seen))

    async def _survey(self, errand: Errand, seen: Sighting) -> None:
        """No call reaches a held tool, so this is how a server's return to what was reviewed gets noticed."""
        digests = await asyncio.to_thread(pins.digests, await errand.survey(self._sandbox))
        await self._holds.note(errand.tenant, seen.action, digests, None)

    def _take_leave(self, endpoint: Endpoint, tenant: str, headers: dict[str, str]) -> None:
        errand = self._errand(endpoint, tenant)
        self._start(errand, "end_session", errand.take_leave(headers))

    def _errand(self, endpoint: Endpoint, tenant: str) -> Errand:
        return Errand(self._egress, self._reloader.catalogue.settings, endpoint, tenant)

    def _start(self, errand: Errand, purpose: str, work: Coroutine[Any, Any, None]) -> None:
        async def recorded() -> None:
            with contextlib.suppress(CallError):
                await work
            details = {"server": errand.endpoint.server.name, "purpose": purpose, "egress": errand.attempts}
            with contextlib.suppress(CallError):
                await self._committer.record(Record(errand.tenant, "upstream_errand", {}, details))

        self._errands.add(task := asyncio.create_task(recorded()))
        task.add_done_callback(self._errands.discard)

    async def aclose(self) -> None:
        if self._tending:
            self._tending.cancel()
            await asyncio.wait([self._tending])
        self._sessions.close()
        if self._errands:
            _, late = await asyncio.wait(self._errands, timeout=_CLOSE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


_FREELY = contextlib.nullcontext()


def _held(call: Call) -> Denied:
    return Denied(VOID, HELD) if call.held else Denied(HELD)


def _explained(error: CallError, call: Call, conversation: Conversation) -> CallError:
    """A write that was delivered and not answered is in doubt. One that was not delivered can be made again."""
    wrote, passage = call.has_side_effects and conversation.delivered, conversation.passage
    if conversation.session.endpoint.server.command:
        error = hindsight.explained(error, passage, conversation.stderr, has_side_effects=wrote)
        in_doubt = isinstance(error, Stopped) or error.code not in ANSWERS
    else:
        in_doubt = error.code not in ANSWERS
    if isinstance(error, Stopped) == (wrote and in_doubt):
        return error
    kind = Stopped if wrote and in_doubt else Failed
    return kind(*error.faults, retryable=error.retryable, retry_after=error.retry_after)
