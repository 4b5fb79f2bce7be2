"""Tells a task's owner how it stands. What a tool wrote goes out only if Release would hand out its call."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field

from callwarden.identity.caller import Caller
from callwarden.pipeline.admission import Overloaded
from callwarden.pipeline.release import MAX_WAIT_SECONDS, Release, Stopping
from callwarden.pipeline.result import Result
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.tasks import events, rows
from callwarden.tasks.events import Bell, Event, heard
from callwarden_policy.errors import Denied

type CallerNow = Callable[[], Awaitable[Caller]]

MAX_WAITS = 500
_POLL_SECONDS = 1.0
"""For tasks that another process runs."""


class NoSuchTask(Exception):
    def __init__(self) -> None:
        super().__init__("You have no such task. It may have expired.")


@dataclass
class View:
    """A task as of one of its events. The last event has the result."""

    row: Row
    event: Event
    result: Result | None = None

    @property
    def has_ended(self) -> bool:
        return self.event.status not in rows.OPEN


@dataclass
class Reading:
    store: Store
    release: Release
    bell: Bell
    _waits: Counter[str] = field(default_factory=Counter)

    def own(self, caller: Caller, task_id: str) -> Row:
        row = rows.by_id(self.store.reading, task_id)
        if row is None or row["scope"] != caller.scope or (row["expires_at"] and row["expires_at"] <= now()):
            raise NoSuchTask
        return row

    async def view(self, caller: Caller, task_id: str) -> View:
        row = self.own(caller, task_id)
        return (await self._views(caller, row, row["last_event"] - 1))[-1]

    async def wait(self, caller_now: CallerNow, task_id: str, seconds: float) -> View:
        """The credential is checked again after the wait, in case it was revoked meanwhile."""
        caller, end = await caller_now(), time.monotonic() + min(seconds, MAX_WAIT_SECONDS)
        with self._listening(caller, task_id) as listener:
            while self.own(caller, task_id)["status"] in rows.OPEN and (left := end - time.monotonic()) > 0:
                self._check_serving()
                await heard(listener, min(left, _POLL_SECONDS))
        return await self.view(await caller_now(), task_id)

    async def watch(self, caller_now: CallerNow, task_id: str, after: int) -> AsyncIterator[View]:
        """The events that are kept with a number above `after`, and in any case the last."""
        with self._listening(await caller_now(), task_id) as listener:
            while True:
                caller = await caller_now()
                row = self.own(caller, task_id)
                after = min(after, row["last_event"] - (row["status"] not in rows.OPEN))
                for view in await self._views(caller, row, after) if row["last_event"] > after else ():
                    yield view
                    if view.has_ended:
                        return
                    after = view.event.seq
                self._check_serving()
                await heard(listener, _POLL_SECONDS)

    def page(self, caller: Caller, before: str, *, only_open: bool) -> list[View]:
        """The newest first, without progress or results."""
        found = self.store.reading.execute(
            rows.OPEN_PAGE if only_open else rows.PAGE, scope=caller.scope, before=before or "z", now=now()
        )
        return [View(row, _bare(row)) for row in found.fetchall()]

    async def _views(self, caller: Caller, row: Row, after: int) -> list[View]:
        found = [each for each in events.after(self.store, row["id"], after) if each.seq <= row["last_event"]]
        views = [View(row, event) for event in found or [_bare(row)]]
        for call_id in {event.reported_by for event in found} - {""}:
            if not await self._may_see(caller, call_id):
                for event in found:
                    event.progress = None if event.reported_by == call_id else event.progress
        if views[-1].has_ended:
            try:
                views[-1].result = await self._result(caller, row)
            except Denied as denial:
                views[-1].result = Result(row["call_id"] or "").end_with(denial)
        return views

    async def _result(self, caller: Caller, row: Row) -> Result:
        if call := row["call_id"] and calls.by_id(self.store.reading, row["call_id"]):
            return await self.release.result(caller, call)
        for step in self.store.reading.execute(rows.STEPS, id=row["id"]).fetchall():
            if step["status"] in ("ok", "failed", "unknown"):
                await self._check(caller, step["call_id"])
        sealed = rows.sealed(self.store.reading, row["id"], "result")
        return rows.unsealed_result(self.store.sealer, row["call_id"] or row["id"], row["status"], sealed)

    async def _may_see(self, caller: Caller, call_id: str) -> bool:
        try:
            await self._check(caller, call_id)
        except Denied:
            return False
        return True

    async def _check(self, caller: Caller, call_id: str) -> None:
        if call := calls.by_id(self.store.reading, call_id):
            await self.release.check(caller, call)

    @contextlib.contextmanager
    def _listening(self, caller: Caller, task_id: str) -> Iterator[asyncio.Event]:
        if self._waits[caller.scope] >= MAX_WAITS:
            raise Overloaded(f"You already wait for tasks {MAX_WAITS} times. End some of those waits.")
        self._waits[caller.scope] += 1
        try:
            with self.bell.listening(task_id) as listener:
                yield listener
        finally:
            self._waits[caller.scope] -= 1
            if not self._waits[caller.scope]:
                del self._waits[caller.scope]

    def _check_serving(self) -> None:
        if self.release.stopping:
            raise Stopping("The service is stopping. Ask again.")


def _bare(row: Row) -> Event:
    return Event(
        seq=row["last_event"], time=row["updated_at"], status=row["status"], call_id=row["call_id"] or ""
    )
