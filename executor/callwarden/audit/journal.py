"""Writes state and its audit records in one transaction."""

import asyncio
import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import bindparam, insert, select

from callwarden.audit.record import GENESIS, Record
from callwarden.store.store import Store
from callwarden.store.tables import audit
from callwarden_policy.errors import Failed, Fault

log = logging.getLogger(__name__)

_APPEND = insert(audit).values(
    {column.name: bindparam(column.name) for column in audit.c if column.name != "id"}
)
_HEAD = (
    select(audit.c.seq, audit.c.hash)
    .where(audit.c.tenant == bindparam("tenant"), audit.c.writer == bindparam("writer"))
    .order_by(audit.c.seq.desc())
    .limit(1)
)


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.execute = store.writing.execute
        self._heads: dict[str, tuple[int, str]] = {}

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._store.writing.transaction():
                yield
        except BaseException:
            self._heads.clear()
            raise

    def append(self, record: Record) -> None:
        head = self._heads.get(record.tenant)
        if head is None:
            last = self._store.writing.one(_HEAD, tenant=record.tenant, writer=self._store.writer)
            head = (last["seq"], last["hash"]) if last else (0, GENESIS)
        row = record.row(self._store.writer, head[0] + 1, head[1])
        self.execute(_APPEND, **row)
        self._heads[record.tenant] = (row["seq"], row["hash"])


class NotRecorded(Failed):
    def __init__(self) -> None:
        message = (
            "The audit cannot be written, so the call was refused. Try again; if it lasts, tell the operator."
        )
        super().__init__(Fault("audit_unavailable", message), retryable=True)


type _Write = tuple[Callable[[Journal], Any], asyncio.Future[Any]]


class Committer:
    """Commits off the event loop, in order. Writes that arrive during one commit share the next."""

    def __init__(self, store: Store) -> None:
        self.outage = ""
        self._journal = Journal(store)
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._commit_all, name="committer", daemon=True)
        self._thread.start()

    def commit[T](self, write: Callable[[Journal], T]) -> asyncio.Future[T]:
        """The write happens even if the future is cancelled. The future raises NotRecorded if it fails."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._waiting.put((write, future))
        return future

    def record(self, record: Record) -> asyncio.Future[None]:
        return self.commit(lambda journal: journal.append(record))

    async def aclose(self) -> None:
        self._waiting.put(None)
        await asyncio.to_thread(self._thread.join)

    def _commit_all(self) -> None:
        closing = False
        while not closing:
            taken = [self._waiting.get()]
            while not self._waiting.empty():
                taken.append(self._waiting.get())
            closing = None in taken
            if batch := [write for write in taken if write]:
                self._loop.call_soon_threadsafe(_settle, batch, self._commit(batch))

    def _commit(self, batch: list[_Write]) -> list[Any] | None:
        try:
            with self._journal.transaction():
                results = [write(self._journal) for write, _ in batch]
        except Exception as error:
            if not self.outage:
                log.error("The audit cannot be written: %s", error)
            self.outage = f"the audit cannot be written: {error}"
            return None
        self.outage = ""
        return results


def _settle(batch: list[_Write], results: list[Any] | None) -> None:
    for index, (_, future) in enumerate(batch):
        if future.cancelled():
            continue
        if results is None:
            future.set_exception(NotRecorded())
        else:
            future.set_result(results[index])
