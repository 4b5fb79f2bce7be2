"""Takes tasks in, and takes their cancellations."""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from callwarden.approvals.resumer import Resumer
from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.durable.engine import Engine
from callwarden.identity.authenticator import Authenticator
from callwarden.identity.caller import Caller
from callwarden.notices.outbox import Outbox
from callwarden.pipeline.pipeline import CONFLICT, Pipeline
from callwarden.pipeline.result import Result
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.tasks import book, events, rows
from callwarden.tasks.book import Book
from callwarden.tasks.events import Bell
from callwarden.tasks.foreman import Foreman
from callwarden.tasks.job import Kind
from callwarden.tasks.links import Links
from callwarden.tasks.progress import Reports
from callwarden.tasks.reading import Reading
from callwarden.tasks.steps import Steps, half_of
from callwarden.tasks.workflow import Workflow
from callwarden_policy.errors import CallError, Denied, Fault, Invalid

_LARGE_BYTES = 100_000


@dataclass
class Submission:
    kind: str
    title: str
    """Stored in clear and audited as the tool, so never a caller's own text."""
    payload: Any
    """JSON, sealed, for the kind's function."""
    fingerprint: str
    """A keyed digest (`Sealer.digest`) that is equal for the same work."""
    idempotency_key: str = ""
    request_id: str = ""
    run_id: str = ""
    tool_call_id: str = ""
    notify: str = ""
    """The channel that is told when the task ends."""
    merges: bool = False
    """Without a key, the same work is taken for a retry while it is open, and for ten minutes after."""
    refusal: CallError | None = None
    """Raised unless this repeats an earlier task, which may itself have used up the budget."""
    id: str = ""
    condition: Callable[[Journal], CallError | None] | None = None
    """Runs last in the commit that makes the task, and may still refuse it."""


class Tasks:
    def __init__(
        self,
        store: Store,
        committer: Committer,
        authenticator: Authenticator,
        pipeline: Pipeline,
        resumer: Resumer,
        outbox: Outbox,
    ) -> None:
        self._store, self._committer, self.pipeline = store, committer, pipeline
        self._bell = bell = Bell()
        reports = Reports(store, committer, bell)
        resumer.on_progress = reports.from_tool
        places = half_of(pipeline.reloader.catalogue.settings.concurrency)
        steps = Steps(store, authenticator, pipeline, Book(committer, bell), bell, reports, places)
        self.engine = Engine(store)
        self.kinds: dict[str, Kind] = {}
        self.reading = Reading(store, pipeline.release, bell)
        self.links = Links(store, committer, pipeline, self.reading, outbox)
        self.engine.register("task", Workflow(self.engine, steps, self.kinds, self.links).run)
        self.foreman = Foreman(self.engine, steps, committer, resumer)
        pipeline.metrics.gauge(
            "open_tasks", "Unfinished tasks.", lambda: len(store.reading.execute(rows.UNFINISHED).fetchall())
        )

    async def submit(self, caller: Caller, asked: Submission) -> tuple[str, bool]:
        """The task's id once it is on disk, and whether it is an earlier one. Raises a CallError to refuse."""
        new, limits = self._row(caller, asked), self.pipeline.reloader.catalogue.settings.tasks

        def write(journal: Journal) -> Row | CallError | None:
            if earlier := rows.earlier(journal.connection, new, merges=asked.merges):
                return earlier
            counts = journal.execute(
                rows.COUNT_UNFINISHED, tenant=caller.tenant, scope=caller.scope
            ).fetchall()
            for whose, most in (("caller", limits.open_per_caller), ("tenant", limits.open_per_tenant)):
                if counts[0][whose] >= most:
                    message = f"The {whose} may have {most} open tasks. Wait for one to end, or cancel one."
                    return Denied(Fault("too_many_tasks", message), retryable=True)
            if asked.condition and (refusal := asked.condition(journal)):
                return refusal
            journal.execute(rows.CREATE, **new)
            events.append(journal, new["id"])
            journal.append(book.about(new, "queued", channel=asked.notify or None))
            return None

        found: Row | CallError | None = rows.earlier(self._store.reading, new, merges=asked.merges)
        if found is None:
            if asked.refusal:
                raise asked.refusal
            if asked.notify:
                await self.links.check(caller, asked.notify, asked.title, asked.run_id)
            try:
                found = await self._committer.commit(write, large=len(new["request"]) > _LARGE_BYTES)
            finally:
                self.foreman.nudge()
        if isinstance(found, CallError):
            raise found
        if found and found["fingerprint"] != asked.fingerprint:
            raise Invalid(CONFLICT)
        return (found or new)["id"], bool(found)

    async def note_refusal(self, caller: Caller, refusal: Result, run_id: str) -> None:
        facts = {"call_id": refusal.call_id, "status": refusal.status, "code": refusal.faults[0].code}
        with contextlib.suppress(NotRecorded):
            await self._committer.record(
                Record(caller.tenant, "task", facts | {"run_id": run_id}, {"caller": caller.facts})
            )

    async def cancel(self, caller: Caller, task_id: str) -> None:
        """Returns once the wish is on disk. A task that has ended stays as it is."""

        def write(journal: Journal) -> None:
            task = rows.by_id(journal.connection, task_id)
            if task and task["status"] in rows.OPEN and not task["cancelled_at"]:
                rows.change(journal.connection, task_id, cancelled_at=now())
                journal.append(book.about(task, "cancelling"))

        self.reading.own(caller, task_id)
        await self._committer.commit(write)
        self._bell.ring(task_id)
        self.foreman.nudge()

    def _row(self, caller: Caller, asked: Submission) -> dict[str, Any]:
        task_id, sealer, key = (
            asked.id or f"t{time.time_ns() // 1000:014x}{secrets.token_hex(9)}",
            self._store.sealer,
            asked.idempotency_key,
        )
        request = to_json({"caller": caller, "payload": asked.payload, "notify": asked.notify})
        return {
            "id": task_id,
            "tenant": caller.tenant,
            "scope": caller.scope,
            "caller": to_json(caller.reference).decode(),
            "kind": asked.kind,
            "title": asked.title,
            **{name: getattr(asked, name) or None for name in ("run_id", "tool_call_id", "request_id")},
            "idempotency_key": sealer.digest("key", caller.tenant, key.encode()) if key else None,
            "fingerprint": asked.fingerprint,
            "claims": 1,
            "request": sealer.seal(request, f"{task_id}/task"),
            "status": "queued",
            "last_event": 0,
            **dict.fromkeys(("call_id", "result", "cancelled_at", "expires_at")),
            **dict.fromkeys(("created_at", "updated_at"), now()),
        }
