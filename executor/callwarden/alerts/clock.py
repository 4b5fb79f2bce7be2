"""Makes a task of each alert that is due."""

import asyncio
import contextlib
import secrets
import time
from datetime import UTC, datetime, timedelta

from callwarden.alerts import firing, rows, schedule
from callwarden.alerts.rows import Stored
from callwarden.audit.committer import NotRecorded
from callwarden.audit.journal import Journal
from callwarden.core import Core
from callwarden.store.database import Row
from callwarden.tasks.events import heard
from callwarden.tasks.tasks import Submission
from callwarden_policy.errors import CallError, Denied, Fault

_LOOK_SECONDS = 30.0
"""For alerts that another process made, and did not live to fire."""
_PACE_SECONDS = 0.05
_POSTPONED = timedelta(minutes=1)
_TAKEN = Fault("overtaken", "The alert changed, or another process has fired it.")


class Clock:
    def __init__(self, core: Core) -> None:
        self._core, self._store = core, core.store
        self._nudged = asyncio.Event()

    def nudge(self) -> None:
        self._nudged.set()

    async def watch(self) -> None:
        while True:
            row, wait = self._store.reading.one(rows.SOONEST), _LOOK_SECONDS
            if row and not self._core.pipeline.release.stopping:
                wait = (datetime.fromisoformat(row["next_at"]) - datetime.now(UTC)).total_seconds()
            if row and wait <= 0:
                wait = 1
                with contextlib.suppress(NotRecorded):
                    await self._fire(row)
                    wait = _PACE_SECONDS
            await heard(self._nudged, min(wait, _LOOK_SECONDS))

    async def _fire(self, row: Row) -> None:
        core, stored, now = self._core, Stored.of(self._store.sealer, row), datetime.now(UTC)
        rule, due = stored.rule, datetime.fromisoformat(row["next_at"])
        shortest = core.settings.alerts.shortest_seconds
        next_at = schedule.following(rule["schedule"], rule["time_zone"], due, now, shortest)

        def move(journal: Journal, to: datetime, task_id: str | None = row["task_id"]) -> CallError | None:
            """Only if the row is as it was read: the check starts from what the one before it found."""
            current = rows.by_id(journal.connection, row["id"])
            if current is None or dict(current) != dict(row):
                return Denied(_TAKEN)
            rows.change(journal.connection, row["id"], next_at=rows.written(to), task_id=task_id)
            return None

        if rows.is_being_checked(self._store.reading, row):
            await core.committer.commit(lambda journal: move(journal, next_at))
            return
        payload = {name: row[name] for name in ("id", "status", "is_told")}
        payload |= {"rule": rule, "since": stored.since}
        task_id = f"t{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"
        submission = Submission(firing.KIND, "alert", payload, task_id, run_id=f"alert-{task_id}", id=task_id)
        submission.condition = lambda journal: move(journal, next_at, task_id)
        try:
            await core.tasks.submit(stored.caller, submission)
        except Denied as error:
            if error.retryable:  # Its owner has too many open tasks.
                await core.committer.commit(lambda journal: move(journal, min(next_at, now + _POSTPONED)))
