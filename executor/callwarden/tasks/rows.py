"""The stored task: queued > running <> pending_approval > any status that ends a call."""

import functools
from typing import Any, cast

from pydantic_core import from_json
from sqlalchemy import Update, bindparam, delete, func, insert, or_, select, update

from callwarden.pipeline.result import Result
from callwarden.store.calls import RETRY_WINDOW
from callwarden.store.database import Connection, Row
from callwarden.store.sealing import Sealer
from callwarden.store.tables import calls, now
from callwarden.tasks.tables import task_events, task_steps, task_values, tasks

OPEN = ("queued", "running", "pending_approval")
PAGE_SIZE = 100

CREATE = insert(tasks).values({column.name: bindparam(column.name) for column in tasks.c})
ADD_STEP = insert(task_steps).values({column.name: bindparam(column.name) for column in task_steps.c})
ADD_VALUE = insert(task_values).values({column.name: bindparam(column.name) for column in task_values.c})
VALUES = select(task_values).where(task_values.c.task_id == bindparam("id"))
VALUE = VALUES.where(task_values.c.name == bindparam("name"))
STEPS = select(task_steps).where(task_steps.c.task_id == bindparam("id"))
STEP = STEPS.where(task_steps.c.name == bindparam("name"))
OPEN_STEPS = STEPS.where(task_steps.c.is_open == 1)
STEPS_OF_CALL = select(task_steps).where(task_steps.c.call_id == bindparam("call_id"))
CHANGE_STEP = (
    update(task_steps)
    .where(task_steps.c.task_id == bindparam("id"), task_steps.c.name == bindparam("step"))
    .values({name: bindparam(name) for name in ("call_id", "status", "is_open", "attempts", "result")})
)
_UNFINISHED = tasks.c.expires_at.is_(None)
UNFINISHED = select(tasks.c.id, tasks.c.status).where(_UNFINISHED)
ANY_UNFINISHED = UNFINISHED.limit(1)
QUEUED = UNFINISHED.where(tasks.c.status == "queued")
CANCELLED = UNFINISHED.where(tasks.c.cancelled_at.is_not(None))
MOVED = (
    select(task_steps.c.task_id)
    .join(calls, calls.c.id == task_steps.c.call_id)
    .where(task_steps.c.is_open == 1, calls.c.status != task_steps.c.status)
)
EXPIRED = select(tasks.c.id).where(tasks.c.expires_at <= bindparam("now")).limit(20)
COUNT_UNFINISHED = select(
    func.count().label("tenant"), func.count().filter(tasks.c.scope == bindparam("scope")).label("caller")
).where(_UNFINISHED, tasks.c.tenant == bindparam("tenant"))

_ROW = select(*(column for column in tasks.c if column.name not in ("request", "result")))
_BY_ID = _ROW.where(tasks.c.id == bindparam("id"))
_SEALED = {name: select(tasks.c[name]).where(tasks.c.id == bindparam("id")) for name in ("request", "result")}
_OWN = _ROW.where(
    tasks.c.scope == bindparam("scope"), or_(_UNFINISHED, tasks.c.expires_at > bindparam("now"))
).order_by(tasks.c.id.desc())
PAGE = _OWN.where(tasks.c.id < bindparam("before")).limit(PAGE_SIZE)
OPEN_PAGE = PAGE.where(or_(*(tasks.c.status == each for each in OPEN)))
_CLAIMING = _OWN.where(tasks.c.claims == 1).limit(1)
_BY_KEY = _CLAIMING.where(tasks.c.idempotency_key == bindparam("idempotency_key"))
_IDENTICAL = _CLAIMING.where(tasks.c.fingerprint == bindparam("fingerprint"))
_RESENT = _OWN.where(
    tasks.c.fingerprint == bindparam("fingerprint"), tasks.c.request_id == bindparam("request_id")
).limit(1)
_SAME_TOOL_CALL = _IDENTICAL.where(
    tasks.c.tool_call_id == bindparam("tool_call_id"), tasks.c.run_id == bindparam("run_id")
)
_RETRIED = _IDENTICAL.where(or_(_UNFINISHED, tasks.c.updated_at > bindparam("since")))
_CLEAR = [delete(table).where(table.c.task_id == bindparam("id")) for table in (task_events, task_values)]
_REMOVE = [
    *_CLEAR,
    delete(task_steps).where(task_steps.c.task_id == bindparam("id")),
    delete(tasks).where(tasks.c.id == bindparam("id")),
]


def task_of(call_id: str) -> str:
    """The id of the task that a call is delegated to."""
    return f"t{call_id}"


def call_of(task_id: str) -> str:
    return task_id[1:]


def by_id(connection: Connection, task_id: str) -> Row | None:
    """Without the sealed request and result, which can be large."""
    return connection.one(_BY_ID, id=task_id)


def sealed(connection: Connection, task_id: str, name: str) -> bytes | None:
    row = connection.one(_SEALED[name], id=task_id)
    return row[name] if row else None


def request_of(connection: Connection, sealer: Sealer, task_id: str) -> dict[str, Any] | None:
    request = sealed(connection, task_id, "request")
    return from_json(sealer.unseal(request, f"{task_id}/task")) if request else None


def earlier(connection: Connection, new: dict[str, Any], *, merges: bool) -> Row | None:
    """The task that a new one repeats, by the rules for calls."""
    marks = ("scope", "fingerprint", "idempotency_key", "request_id", "tool_call_id", "run_id")
    values = {name: new[name] for name in marks} | {"now": now(), "since": now(-RETRY_WINDOW)}
    keyless = (_SAME_TOOL_CALL, _RETRIED) if merges else (_SAME_TOOL_CALL,)
    for statement in (_RESENT, *((_BY_KEY,) if new["idempotency_key"] else keyless)):
        if row := connection.one(statement, **values):
            return row
    return None


def is_cancelled(connection: Connection, task_id: str) -> bool:
    row = by_id(connection, task_id)
    return row is None or row["cancelled_at"] is not None


def change(connection: Connection, task_id: str, **changes: Any) -> None:
    connection.execute(_update(*changes), task=task_id, **changes)


def clear(connection: Connection, task_id: str) -> None:
    for statement in _CLEAR:
        connection.execute(statement, id=task_id)


def remove(connection: Connection, task_id: str) -> None:
    for statement in _REMOVE:
        connection.execute(statement, id=task_id)


def unsealed_result(sealer: Sealer, owner_id: str, status: str, result: bytes | None) -> Result:
    """For a result that `Result.sealed` sealed, and that no stored call has."""
    row = {"id": owner_id, "status": status, "result": result, "policy_revision": "", "risk": ""}
    return Result.of(sealer, cast(Row, row))


@functools.cache
def _update(*columns: str) -> Update:
    return (
        update(tasks)
        .where(tasks.c.id == bindparam("task"))
        .values({name: bindparam(name) for name in columns})
    )
