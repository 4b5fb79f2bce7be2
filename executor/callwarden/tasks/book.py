"""What running tasks write: their steps, their progress and their endings."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from pydantic_core import from_json

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.pipeline.result import UNKNOWN, Result, end_stored_call
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.tables import now
from callwarden.tasks import events, holding, rows
from callwarden.tasks.events import Bell
from callwarden.workspace.settings import Settings
from callwarden_policy.errors import Fault

WITHDRAWN = Fault("task_cancelled", "The task was cancelled before the call started, so it did not run.")
_OUTAGE_SECONDS = 1


class Outcome(NamedTuple):
    """How a step's call ended. `Job.result` has the rest."""

    call_id: str
    status: str


class Book:
    def __init__(self, committer: Committer, bell: Bell) -> None:
        self._committer, self._bell = committer, bell

    async def write[T](self, task_id: str, write: Callable[[Journal], T], *, large: bool = False) -> T:
        """Waits out a time in which nothing can be written."""
        while True:
            try:
                value = await self._committer.commit(write, large=large)
            except NotRecorded:
                await asyncio.sleep(_OUTAGE_SECONDS)
            else:
                self._bell.ring(task_id)
                return value


def note_step(journal: Journal, task_id: str, name: str, **changes: Any) -> None:
    """A step that has ended stays as it is. The task waits for approval when all its open steps do."""
    connection = journal.connection
    old = connection.one(rows.STEP, id=task_id, name=name)
    if old and not old["is_open"]:
        return
    step: dict[str, Any] = {"is_open": 1, "attempts": 0, "result": None} | dict(old or {}) | changes
    if old:
        journal.execute(rows.CHANGE_STEP, **step, id=task_id, step=name)
    else:
        journal.execute(rows.ADD_STEP, **step, task_id=task_id, name=name)
    if still_open := journal.execute(rows.OPEN_STEPS, id=task_id).fetchall():
        waits = all(each["status"] == "pending_approval" for each in still_open)
        call_id = step["call_id"] if step["is_open"] and not waits else still_open[0]["call_id"]
        events.append(journal, task_id, status="pending_approval" if waits else "running", call_id=call_id)
    if step["is_open"]:
        return
    if is_delegate(journal, task_id):  # A later step may need the result, days from now.
        holding.hold(journal, task_id, [step["call_id"]])
    elif (call := calls.by_id(connection, step["call_id"])) and not holding.is_held(call):
        calls.change(connection, call, expires_at=None)


def is_delegate(journal: Journal, task_id: str) -> bool:
    """Whether a call is in the task's hands, as that of a plan is until it ends."""
    call = calls.by_id(journal.connection, rows.call_of(task_id))
    return call is not None and call["status"] == calls.DELEGATED


def withdraw(journal: Journal, call_id: str, hours: float) -> None:
    call = calls.by_id(journal.connection, call_id)
    if call and call["status"] in ("pending_approval", "approved"):
        end_stored_call(journal, call, Result(call_id).end("cancelled", WITHDRAWN), hours, claim=False)
    elif call and call["status"] == calls.DELEGATED:
        rows.change(journal.connection, rows.task_of(call_id), cancelled_at=now())


def end(journal: Journal, task_id: str, ending: Outcome | Result) -> None:
    connection = journal.connection
    task = rows.by_id(connection, task_id)
    if task is None or task["status"] not in rows.OPEN:
        return
    steps = journal.execute(rows.STEPS, id=task_id).fetchall()
    made = [call for step in steps if (call := calls.by_id(connection, step["call_id"]))]
    if (left := calls.by_id(connection, rows.call_of(task_id))) and left["status"] == calls.DELEGATED:
        end_stored_call(journal, left, Result(left["id"]).end("unknown", UNKNOWN), 0, claim=True)
    if isinstance(ending, Result):
        ending.call_id, call_id = task_id, ""
        result = ending.sealed(journal.sealer) if rows.sealed(connection, task_id, "request") else None
    else:
        call_id = ending.call_id
        result = next((step["result"] for step in steps if step["call_id"] == call_id), None)
    claims = ending.status == "ok" or any(call["fingerprint"] for call in made)
    events.append(journal, task_id, status=ending.status, call_id=call_id)
    rows.change(connection, task_id, result=result, claims=int(claims))
    journal.append(about(task, ending.status, call_id, calls=[step["call_id"] for step in steps]))


def retire(journal: Journal, task_id: str, settings: Settings) -> None:
    """From here the task's time runs, and that of its calls' results."""
    connection, expires_at = journal.connection, now(timedelta(hours=settings.result_hours))
    rows.change(connection, task_id, request=None, expires_at=expires_at)
    for step in journal.execute(rows.STEPS, id=task_id).fetchall():
        call = calls.by_id(connection, step["call_id"])
        if (
            call
            and call["result"]
            and call["status"] not in (*calls.OPEN, "unknown")
            and not holding.is_held(call)
        ):
            calls.change(connection, call, expires_at=expires_at)
    if own := calls.by_id(connection, rows.call_of(task_id)):
        # Its result and files are released through the held calls, so those must last as long.
        until = expires_at if holding.is_held(own) else max(expires_at, own["expires_at"] or "")
        holding.free(journal, task_id, until, now(timedelta(hours=settings.artifact_hours)))


def about(task: Row | dict[str, Any], status: str, call_id: str = "", **details: Any) -> Record:
    facts = {"task_id": task["id"], "status": status, "tool": task["title"], "run_id": task["run_id"]}
    facts["call_id"] = call_id
    return Record(task["tenant"], "task", facts, {"caller": from_json(task["caller"]), **details})
