"""Runs approved calls. Each goes through the whole pipeline again, as its caller is now."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import TypeAdapter

from callwarden.approvals.desk import Desk
from callwarden.approvals.state import Approval, Vote
from callwarden.identity.authenticator import Authenticator
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.origin import Origin
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.progress import Progress
from callwarden.store import calls
from callwarden.store.database import Row, Unreachable
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden_policy.errors import CallError, Denied, Fault

_CALLER = TypeAdapter(Caller)
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


class Resumer:
    def __init__(self, store: Store, authenticator: Authenticator, pipeline: Pipeline, desk: Desk) -> None:
        self._store, self._authenticator, self._pipeline, self._desk = store, authenticator, pipeline, desk
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()
        self.on_progress: Callable[[Call, Progress], None] | None = None
        desk.on_approved = self.resume_approved

    def resume_approved(self) -> None:
        """Works from the store, so that it also finds calls that were approved just before a crash."""
        try:
            approved = [] if self._stopping.is_set() else calls.with_status(self._store.reading, "approved")
        except Unreachable:
            return
        for row in approved:
            if row["id"] not in self._tasks and row["expires_at"] > now():
                task = self._tasks[row["id"]] = asyncio.create_task(self._resume(row))
                task.add_done_callback(functools.partial(self._tasks.pop, row["id"]))

    def cancel(self, call_id: str) -> None:
        if (task := self._tasks.get(call_id)) and not task.cancelling():
            task.cancel()

    async def stop(self, grace_seconds: float) -> None:
        self._stopping.set()
        if self._tasks:
            _, late = await asyncio.wait(self._tasks.values(), timeout=grace_seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _resume(self, row: Row) -> None:
        stored = calls.request_of(self._store.sealer, row)
        request = Request(
            row["tool"],
            idempotency_key=stored["idempotency_key"],
            run_id=row["run_id"] or "",
            tool_call_id=row["tool_call_id"] or "",
            max_output_bytes=stored["max_output_bytes"],
            origin=Origin(**stored.get("origin", {})),
        )
        call = Call(
            _CALLER.validate_python(stored["caller"]), request, self._pipeline.reloader.catalogue, row
        )
        call.sent = call.arguments = call.validated = stored["arguments"]
        call.on_progress = self.on_progress
        with contextlib.suppress(Overloaded, CallError):
            try:
                call.caller = self._authenticator.resolve(call.caller)
            except Unauthenticated as error:
                call.result.end("denied", Fault("credential_revoked", f"The call did not run. {error}"))
                return await self._pipeline.ledger.end(call)
            approval = Approval.read(self._store.reading, self._store.sealer, call.id)
            call.votes = [vote for vote in approval.votes if await self._still_counts(vote, approval)]
            await self._pipeline.run(call)
        latest: Row | None = row
        with contextlib.suppress(Unreachable):
            latest = calls.by_id(self._store.reading, call.id)
        if latest and latest["status"] == "approved":  # It met a passing fault.
            waited = (datetime.now(UTC) - datetime.fromisoformat(row["updated_at"])).total_seconds()
            pause = min(max(waited / 2, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), max(call.result.retry_after, pause))
        return None

    async def _still_counts(self, vote: Vote, approval: Approval) -> bool:
        try:
            await self._desk.admit(self._authenticator.resolve(vote.approver), approval)
        except (Unauthenticated, Denied):
            return False
        return True
