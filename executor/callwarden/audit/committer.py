"""Commits the service's writes, in order."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.store.connection import Busy, Tenants, detail_of
from callwarden.store.store import Store
from callwarden_policy.errors import Failed, Fault

log = logging.getLogger(__name__)

_QUICK_SECONDS = 0.001

type _Write = tuple[Callable[[Journal], Any], asyncio.Future[Any], Tenants]


class NotRecorded(Failed):
    def __init__(self) -> None:
        message = (
            "The audit cannot be written, so the call was refused. Try again; if it lasts, tell the operator."
        )
        super().__init__(Fault("audit_unavailable", message), retryable=True)


class Committer:
    """Commits in a thread, where writes that arrive during one commit share the next.

    While the disk is quicker than waking that thread, a small write is committed on the spot instead.
    """

    def __init__(self, store: Store) -> None:
        self.outage = ""
        self._journal = Journal(store)
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "committer")
        self._waiting: list[_Write] = []
        self._draining: asyncio.Task[None] | None = None
        self._disk_is_quick, self._is_remote = False, store.writing.is_shared

    def commit[T](
        self, write: Callable[[Journal], T], *, large: bool = False, tenants: Tenants = None
    ) -> asyncio.Future[T]:
        """The write happens even if the future is cancelled. The future raises NotRecorded if it fails.

        In a cluster, a write that names its `tenants` holds up only theirs, and one that failed may yet have happened.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        self._waiting.append((write, future, tenants))
        if self._draining is None:
            if self._disk_is_quick and not (large or self._is_remote):
                with contextlib.suppress(Busy):
                    _settle(self._waiting, self._commit(self._waiting, wait=False))
                    self._waiting = []
                    return future
            self._draining = asyncio.create_task(self._drain())
        return future

    def record(self, record: Record) -> asyncio.Future[None]:
        return self.commit(lambda journal: journal.append(record), tenants=())

    async def aclose(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            _settle(batch, await self._loop.run_in_executor(self._thread, self._commit, batch))
        self._draining = None

    def _commit(self, batch: list[_Write], wait: bool = True) -> list[Any] | None:
        try:
            with self._journal.transaction(wait=wait, tenants=_tenants(batch) if self._is_remote else None):
                results = [write(self._journal) for write, _, _ in batch]
                written = time.monotonic()
        except Exception as error:
            self._disk_is_quick = False
            if isinstance(error, Busy) and not wait:
                raise
            if not self.outage:
                log.error("The audit cannot be written: %s", detail_of(error))
            self.outage = f"the audit cannot be written: {detail_of(error)}"
            return None
        self.outage, self._disk_is_quick = "", time.monotonic() - written < _QUICK_SECONDS
        return results


def _tenants(batch: list[_Write]) -> Tenants:
    named = [tenants for _, _, tenants in batch if tenants is not None]
    return set[str]().union(*named) if len(named) == len(batch) else None


def _settle(batch: list[_Write], results: list[Any] | None) -> None:
    for index, (_, future, _) in enumerate(batch):
        if future.cancelled():
            continue
        if results is None:
            future.set_exception(NotRecorded())
        else:
            future.set_result(results[index])
