"""The step that makes a call. However often it is entered, the call has its effect at most once."""

import asyncio
import contextlib
import contextvars
from collections.abc import Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from callwarden.audit.journal import Journal
from callwarden.identity.authenticator import Authenticator
from callwarden.identity.caller import Caller, Unauthenticated
from callwarden.pipeline.admission import Admission, Overloaded
from callwarden.pipeline.call import Call, Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.pipeline.result import Result
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.tasks import book, rows
from callwarden.tasks.book import WITHDRAWN, Book, Outcome
from callwarden.tasks.events import Bell, heard
from callwarden.tasks.progress import Reports
from callwarden.workspace.settings import Concurrency
from callwarden_policy.errors import Fault

MAX_INTERRUPTIONS = 5
PATIENCE_SECONDS = 600
"""For refusals that pass, such as a rate limit or an outage of OPA."""
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.5, 30.0
_UNBOUNDED = 1 << 30


def half_of(bounds: Concurrency) -> Admission:
    """The other half stays free for callers who wait on the line."""
    return Admission(
        Concurrency(
            running=max(bounds.running // 2, 1),
            running_per_tenant=max(bounds.running_per_tenant // 2, 1),
            queued=_UNBOUNDED,
            queued_per_tenant=_UNBOUNDED,
        )
    )


@dataclass
class Steps:
    store: Store
    authenticator: Authenticator
    pipeline: Pipeline
    book: Book
    bell: Bell
    reports: Reports
    places: Admission
    running: set[asyncio.Task[Any]] = field(default_factory=set)
    left: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    """By id, the calls that go on while their workflow starts again. It then finds them in the store."""

    async def make(self, task_id: str, name: str, caller: Caller, request: Request, follows: str) -> Outcome:
        step = self.store.reading.one(rows.STEP, id=task_id, name=name)
        if step and not step["is_open"]:
            return Outcome(step["call_id"], step["status"])
        call_id, attempts = (step["call_id"], step["attempts"]) if step else (follows, 0)
        pause, waited = _FIRST_PAUSE_SECONDS, 0.0
        with self.bell.listening(task_id) as listener:
            while True:
                if row := await self._follow(task_id, name, call_id, listener):
                    attempts += 1
                    if attempts >= MAX_INTERRUPTIONS or not self._was_interrupted(task_id, row):
                        return await self._end(task_id, name, Result(call_id, row["status"]), is_stored=True)
                call = Call(caller, request, self.pipeline.reloader.catalogue)
                call.on_progress, call.waits = self.reports.from_tool, False
                attempt = self._attempt(task_id, name, call, attempts)
                await self._until_cancelled(task_id, attempt, listener, call)
                result, call_id = call.result, call.result.call_id
                if calls.by_id(self.store.reading, call_id):
                    continue
                if result.status in ("running", "cancelled", "pending_approval"):
                    result.end("cancelled", WITHDRAWN)
                wait = max(pause, result.retry_after)
                waited += wait
                if not (result.retryable or result.retry_after) or waited > PATIENCE_SECONDS:
                    return await self._end(task_id, name, result, is_stored=False)
                await self._until_cancelled(task_id, asyncio.sleep(wait), listener)
                pause = min(pause * 2, _LAST_PAUSE_SECONDS)

    async def abandon(self, task_id: str) -> None:
        """Ends the steps that a task's kind has left open. A call that runs is waited for."""
        with self.bell.listening(task_id) as listener:
            for step in self.store.reading.execute(rows.OPEN_STEPS, id=task_id).fetchall():
                row = await self._follow(task_id, step["name"], step["call_id"], listener, withdraws=True)
                result = Result(step["call_id"]).end(row["status"] if row else "cancelled", WITHDRAWN)
                await self._end(task_id, step["name"], result, is_stored=bool(row))

    async def _attempt(self, task_id: str, name: str, call: Call, attempts: int) -> None:
        await self.places.enter(call.caller.tenant)
        try:
            if self.pipeline.release.stopping:
                await asyncio.Future()  # The next process makes the call.
            this = asyncio.current_task()
            assert this
            self.running.add(this)
            this.add_done_callback(self.running.discard)
            # With its id stored first, the call is found again even if the pipeline would now refuse it.
            note: dict[str, Any] = {"call_id": call.id, "status": "running", "attempts": attempts}
            await self.book.write(task_id, partial(book.note_step, task_id=task_id, name=name, **note))
            if not rows.is_cancelled(self.store.reading, task_id):
                call.caller = self.authenticator.resolve(call.caller)
                await self.pipeline.run(call)
        except Unauthenticated as error:
            call.result.end("denied", Fault("credential_revoked", f"The call did not run. {error}"))
        except Overloaded:
            call.result.retryable = True
        finally:
            self.places.leave(call.caller.tenant)

    async def _until_cancelled(
        self, task_id: str, work: Coroutine[Any, Any, None], listener: asyncio.Event, call: Call | None = None
    ) -> None:
        working = asyncio.create_task(work, context=contextvars.Context())
        working.add_done_callback(lambda _: listener.set())
        try:
            while not (working.done() or rows.is_cancelled(self.store.reading, task_id)):
                await heard(listener)
        except BaseException:
            # A passing fault, perhaps of another step, is no reason to put an effect in doubt.
            if call and call.committed and not self.pipeline.release.stopping:
                self.left[call.id] = working
                working.add_done_callback(partial(self.left.pop, call.id))
            raise
        finally:
            if not (call and call.id in self.left):
                working.cancel()
                await asyncio.wait([working])
        if not working.cancelled():
            return working.result()
        # A cancelled call does not wait for its writes, but they keep their order.
        return await self.book.write(task_id, lambda _: None)

    async def _follow(
        self, task_id: str, name: str, call_id: str, listener: asyncio.Event, *, withdraws: bool = False
    ) -> Row | None:
        """The call once it has ended, if it was stored. Waiting takes no place, and no query of its own."""
        seen = withdrawn = ""
        while (row := calls.by_id(self.store.reading, call_id)) and row["status"] in calls.OPEN:
            is_unwanted = withdraws or rows.is_cancelled(self.store.reading, task_id)
            if is_unwanted and row["status"] not in ("running", withdrawn):
                withdrawn = calls.DELEGATED if row["status"] == calls.DELEGATED else ""
                hours = self.pipeline.reloader.catalogue.settings.result_hours
                await self.book.write(task_id, partial(book.withdraw, call_id=call_id, hours=hours))
            elif row["status"] != seen:
                seen = row["status"]
                await self.book.write(
                    task_id, partial(book.note_step, task_id=task_id, name=name, call_id=call_id, status=seen)
                )
            else:
                del row  # It holds the sealed request, and the wait may last for days.
                await heard(listener)
        return row

    def _was_interrupted(self, task_id: str, row: Row) -> bool:
        """Whether the service stopped under a call that can have had no effect."""
        if row["fingerprint"] or not row["result"] or rows.is_cancelled(self.store.reading, task_id):
            return False
        faults = Result.of(self.store.sealer, row).faults
        return bool(faults) and faults[0].code in ("interrupted", "cancelled")

    async def _end(self, task_id: str, name: str, result: Result, *, is_stored: bool) -> Outcome:
        self.reports.flush("", result.call_id)

        def write(journal: Journal) -> None:
            is_kept = not is_stored and rows.sealed(journal.connection, task_id, "request")
            sealed = result.sealed(journal.sealer) if is_kept else None
            ending = {"call_id": result.call_id, "status": result.status, "result": sealed, "is_open": 0}
            book.note_step(journal, task_id, name, **ending)

        await self.book.write(task_id, write)
        step = self.store.reading.one(rows.STEP, id=task_id, name=name)
        assert step
        return Outcome(step["call_id"], step["status"])

    def cancel_left(self, call_id: str) -> None:
        if (working := self.left.get(call_id)) and not working.cancelling():
            working.cancel()

    async def drain(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.running:
                    await asyncio.wait(self.running)
        for call_id in self.left:
            self.cancel_left(call_id)
