"""Erases personal values from tasks. Their calls are erased like any others."""

from collections.abc import Iterator

from pydantic_core import from_json
from sqlalchemy import bindparam, select, update

from callwarden.audit.journal import Journal
from callwarden.audit.targets import Target
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.tasks import events, rows
from callwarden.tasks.tables import task_steps, tasks

_AFTER = select(tasks).where(tasks.c.id > bindparam("after")).order_by(tasks.c.id).limit(50)
_BLANK_STEPS = update(task_steps).where(task_steps.c.task_id == bindparam("id")).values(result=None)


def batches(store: Store, target: Target) -> Iterator[list[str]]:
    after = ""
    statement = _AFTER if target.tenant is None else _AFTER.where(tasks.c.tenant == target.tenant)
    while found := store.reading.execute(statement, after=after).fetchall():
        after = found[-1]["id"]
        yield [task["id"] for task in found if _holds(store, target, task)]


def forget(journal: Journal, task_id: str) -> tuple[str, dict[str, int]]:
    """An open task is cancelled, and keeps what its workflow needs to stop its calls."""
    task = rows.by_id(journal.connection, task_id)
    if task is None:
        return "", {}
    if task["expires_at"]:
        rows.remove(journal.connection, task_id)
    else:
        rows.clear(journal.connection, task_id)
        rows.change(journal.connection, task_id, caller="{}", request=None, result=None, cancelled_at=now())
        journal.execute(_BLANK_STEPS, id=task_id)
    return task["tenant"], {"tasks": 1}


def _holds(store: Store, target: Target, task: Row) -> bool:
    if target.is_person:
        return bool(from_json(task["caller"]).get(target.by) == target.value)
    if target.by == "before":
        return bool(task["expires_at"] and task["updated_at"] < target.value)
    steps = store.reading.execute(rows.STEPS, id=task["id"]).fetchall()
    if target.by == "call_id":
        return target.value in (task["id"], rows.call_of(task["id"]), *(step["call_id"] for step in steps))
    return any(target.is_in([content]) for content in _contents(store, task, steps))


def _contents(store: Store, task: Row, steps: list[Row]) -> Iterator[bytes]:
    task_id = task["id"]
    yield task["caller"].encode()
    sealed = [
        (task["request"], f"{task_id}/task"),
        (task["result"], f"{task['call_id'] or task_id}/result"),
        *((step["result"], f"{step['call_id']}/result") for step in steps),
        *(
            (value["content"], f"{task_id}/value/{value['name']}")
            for value in store.reading.execute(rows.VALUES, id=task_id).fetchall()
        ),
    ]
    yield from (store.sealer.unseal(content, place) for content, place in sealed if content)
    yield from (event.model_dump_json().encode() for event in events.after(store, task_id, 0))
