"""A task's events: each change of status and each report of progress, numbered from 1."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from sqlalchemy import bindparam, delete, insert, select

from callwarden.audit.journal import Journal
from callwarden.pipeline.progress import Progress
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden.tasks import rows
from callwarden.tasks.tables import task_events

KEPT = 1000

_ADD = insert(task_events).values({column.name: bindparam(column.name) for column in task_events.c})
_OWN = task_events.c.task_id == bindparam("id")
_AFTER = select(task_events).where(_OWN, task_events.c.seq > bindparam("seq")).order_by(task_events.c.seq)
_DROP = delete(task_events).where(_OWN, task_events.c.seq <= bindparam("seq"))


class Event(BaseModel):
    seq: int
    time: str
    status: str
    call_id: str = ""
    progress: Progress | None = None
    """The latest report, so that the last event tells all that there is to know."""
    reported_by: str = ""
    """The call whose tool wrote it. Empty if the task's kind did."""


def after(store: Store, task_id: str, seq: int) -> list[Event]:
    return [
        Event.model_validate_json(store.sealer.unseal(row["content"], f"{task_id}/event/{row['seq']}"))
        for row in store.reading.execute(_AFTER, id=task_id, seq=seq).fetchall()
    ]


def append(journal: Journal, task_id: str, **news: Any) -> None:
    """Changes the status, call_id or progress of a task that is open. No change, no event."""
    row = rows.by_id(journal.connection, task_id)
    if row is None or row["status"] not in rows.OPEN:
        return
    seq = row["last_event"]
    if stored := journal.connection.one(_AFTER, id=task_id, seq=seq - 1):
        last = Event.model_validate_json(journal.sealer.unseal(stored["content"], f"{task_id}/event/{seq}"))
    else:
        last = Event(seq=seq, time="", status=row["status"], call_id=row["call_id"] or "")
    event = last.model_copy(update=news)
    if stored and event == last:
        return
    event.seq, event.time = seq + 1, now()
    content = journal.sealer.seal(event.model_dump_json().encode(), f"{task_id}/event/{event.seq}")
    journal.execute(_ADD, task_id=task_id, seq=event.seq, content=content)
    if event.seq > KEPT:
        journal.execute(_DROP, id=task_id, seq=event.seq - KEPT)
    rows.change(
        journal.connection,
        task_id,
        status=event.status,
        call_id=event.call_id or None,
        last_event=event.seq,
        updated_at=event.time,
    )


class Bell:
    """Wakes whoever in this process waits for a task to change."""

    def __init__(self) -> None:
        self._listeners: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def ring(self, task_id: str) -> None:
        for listener in self._listeners.get(task_id, ()):
            listener.set()

    def ring_all(self) -> None:
        for task_id in self._listeners:
            self.ring(task_id)

    @contextlib.contextmanager
    def listening(self, task_id: str) -> Iterator[asyncio.Event]:
        self._listeners[task_id].add(listener := asyncio.Event())
        try:
            yield listener
        finally:
            self._listeners[task_id].remove(listener)
            if not self._listeners[task_id]:
                del self._listeners[task_id]


async def heard(listener: asyncio.Event, seconds: float | None = None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await listener.wait()
    listener.clear()
