"""Starts the workflows of stored tasks, wakes those whose calls have moved on, and removes old tasks."""

import asyncio
import contextlib
import time

from sqlalchemy import select

from callwarden.approvals.resumer import Resumer
from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.durable.engine import Engine
from callwarden.pipeline.call import Call
from callwarden.store.tables import now, writers
from callwarden.tasks import rows
from callwarden.tasks.events import heard
from callwarden.tasks.steps import Steps

_BUSY_SECONDS, _IDLE_SECONDS = 0.5, 5.0
_TIDY_SECONDS = 600
_NODES = select(writers).where(writers.c.name.like("node-%"))


class Foreman:
    def __init__(self, engine: Engine, steps: Steps, committer: Committer, resumer: Resumer) -> None:
        self._engine, self._steps, self._committer, self._resumer = engine, steps, committer, resumer
        self._store, self._bell = steps.store, steps.bell
        self._nudged = asyncio.Event()
        self._started: set[str] | None = None
        """The queued tasks that have a workflow. None until every unfinished task has been given one."""
        self._recovered: dict[str, int] = {}
        self._surveyed_at = self._tidied_at = 0.0

    def nudge(self) -> None:
        self._nudged.set()

    async def watch(self) -> None:
        """Works from the store, since any process may have taken a task, a vote or a cancellation."""
        while True:
            is_busy = self._store.reading.one(rows.ANY_UNFINISHED) is not None
            if is_busy and not self._steps.pipeline.release.stopping:
                self._wake()
                await self._start()
                await self._survey()
            await self._remove_old()
            await heard(self._nudged, _BUSY_SECONDS if is_busy else _IDLE_SECONDS)

    async def stop(self, grace_seconds: float) -> None:
        """A call that is still running then is cancelled. If it only reads, the next process makes it again."""
        self._bell.ring_all()
        await self._steps.drain(grace_seconds)
        await self._engine.stop()

    def _wake(self) -> None:
        execute = self._store.reading.execute
        for step in execute(rows.MOVED).fetchall():
            self._bell.ring(step["task_id"])
        for task in execute(rows.CANCELLED).fetchall():
            self._bell.ring(task["id"])
            for step in execute(rows.OPEN_STEPS, id=task["id"]).fetchall():
                if step["call_id"] in self._steps.pipeline.ledger.in_flight:
                    self._resumer.cancel(step["call_id"])
                    self._steps.cancel_left(step["call_id"])

    async def _start(self) -> None:
        wanted = rows.UNFINISHED if self._started is None else rows.QUEUED
        found = [task["id"] for task in self._store.reading.execute(wanted).fetchall()]
        for task_id in found:
            if task_id not in (self._started or ()):
                await self._engine.start("task", task_id)
        if self._started is None:
            self._steps.pipeline.observers.append(self._after_call)
        self._started = set(found)

    def _after_call(self, call: Call) -> None:
        if call.held:
            self.nudge()

    async def _survey(self) -> None:
        """Takes over the workflows of processes that have ended."""
        if time.monotonic() - self._surveyed_at < _IDLE_SECONDS:
            return
        self._surveyed_at = time.monotonic()
        await self._engine.launch()
        for node in self._store.reading.execute(_NODES).fetchall():
            if node["name"] != self._store.writer and self._recovered.get(node["name"]) != node["epoch"]:
                with self._store.borrow(node["name"]) as has_ended:
                    if has_ended and not await self._engine.recover(node["name"]):
                        self._recovered[node["name"]] = node["epoch"]

    async def _remove_old(self) -> None:
        def remove(journal: Journal) -> None:
            for task in journal.execute(rows.EXPIRED, now=now()).fetchall():
                rows.remove(journal.connection, task["id"])

        with contextlib.suppress(NotRecorded):
            if self._store.reading.one(rows.EXPIRED, now=now()):
                await self._committer.commit(remove, large=True)
                self.nudge()
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            await self._engine.tidy()
