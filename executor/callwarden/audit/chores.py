"""What the service does for the audit between calls."""

import asyncio
import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from sqlalchemy import bindparam, select

from callwarden.audit.changes import record_changes
from callwarden.audit.erasure import Erasure
from callwarden.audit.index import Index
from callwarden.audit.scrubbing import scrub, scrub_index
from callwarden.audit.search import newest_id
from callwarden.audit.sending import Sender
from callwarden.audit.targets import Target
from callwarden.core import Core
from callwarden.registry.catalogue import Catalogue
from callwarden.store.connection import detail_of
from callwarden.store.store import Store
from callwarden.store.tables import audit, now
from callwarden_policy.errors import SetupError

log = logging.getLogger(__name__)

_INDEX_SECONDS = 5
_RETENTION_SECONDS = 6 * 3600
_RETRY_SECONDS = 30
_FAREWELL_SECONDS = 3
_FILES, _CHANNELS = "Writing a checkpoint", "Sending a checkpoint"
_ERASURES = select(audit.c.tenant).where(
    audit.c.id > bindparam("after"), audit.c.id <= bindparam("last"), audit.c.kind == "erasure"
)


class Chores:
    def __init__(self, core: Core) -> None:
        self.problems: dict[str, str] = {}
        self._core, self._store = core, core.store
        self._seen, self._indexed = newest_id(core.store.reading), 0
        self._index: Index | None = None
        self._erased_at = 0
        self._catalogue: Catalogue | None = None
        self._sender = Sender(core)
        self._erasure: Erasure | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._due = {"The search index": time.monotonic() + _INDEX_SECONDS}
        self._stopping = False

    async def tend(self, *, stopping: bool) -> None:
        """Slow chores go on in the background. The last call, with `stopping`, ends them."""
        core, settings = self._core, self._core.settings.audit
        if stopping:
            await self._stop()
        self._drop_erased_outputs()
        if (catalogue := core.pipeline.reloader.catalogue) is not self._catalogue:
            await core.committer.commit(partial(record_changes, catalogue=catalogue), large=True)
            if self._catalogue and self._catalogue.settings != catalogue.settings:
                self._due.clear()
            self._catalogue = catalogue
        for record in core.authenticator.failures.due(stopping=stopping):
            await core.committer.record(record)
        if stopping:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._guarded(_FILES, self._sender.to_files)
                    await self._guarded(_CHANNELS, self._sender.to_channels)
        else:
            self._start("The search index", _INDEX_SECONDS, self._fill_index)
            self._start(_FILES, settings.checkpoint_minutes * 60, self._sender.to_files)
            if self._store.leads():
                self._start(_CHANNELS, settings.checkpoint_minutes * 60, self._sender.to_channels)
                self._start("Retention", _RETENTION_SECONDS, self._retain)
            else:
                self.problems.pop(_CHANNELS, None)
                self.problems.pop("Retention", None)

    def _drop_erased_outputs(self) -> None:
        """An erasure may be another process's work, so it is learnt of from its record."""
        if (last := newest_id(self._store.reading)) > self._seen:
            for tenant in {
                row[0] for row in self._store.reading.execute(_ERASURES, after=self._seen, last=last)
            }:
                self._core.pipeline.execution.cache.forget(tenant)
                self._core.pipeline.release.recent.forget(tenant)
                if self._store.cluster:  # Whoever erased could not reach this node's index.
                    self._erased_at, self._due["The search index"] = last, 0
        self._seen = last
        self._core.pipeline.release.recent.sweep()

    def _start(self, name: str, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        running = name in self._tasks and not self._tasks[name].done()
        if not running and time.monotonic() >= self._due.get(name, -math.inf):
            self._due[name] = time.monotonic() + seconds
            self._tasks[name] = asyncio.create_task(self._guarded(name, chore))

    async def _guarded(self, name: str, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
            self.problems.pop(name, None)
        except Exception as error:
            if name not in self.problems:
                expected = isinstance(error, OSError | SetupError | sqlite3.Error)
                log.error("%s failed: %s", name, detail_of(error), exc_info=not expected)
            self.problems[name] = f"{name} failed: {error}"
            self._due[name] = min(self._due.get(name, math.inf), time.monotonic() + _RETRY_SECONDS)

    async def _stop(self) -> None:
        self._stopping = True
        if self._erasure:
            self._erasure.stop.set()
        if sending := self._tasks.get(_CHANNELS):  # It may be waiting minutes to try again.
            sending.cancel()
        if self._tasks:  # If this wait is cancelled, they go on, since their threads cannot be.
            await asyncio.wait(self._tasks.values())
        if self._index:
            self._index.close()
            self._index = None

    async def _fill_index(self) -> None:
        if (last := self._seen) != self._indexed:
            index = self._index = self._index or await asyncio.to_thread(Index, self._store.state)
            while not self._stopping and await asyncio.to_thread(index.advance):
                pass
            if self._indexed < self._erased_at and not self._stopping:
                await asyncio.to_thread(scrub_index, self._store.state, True)
            self._indexed = last

    async def _retain(self) -> None:
        def erase(before: str) -> None:
            with contextlib.closing(Store(self._store.state, "retention")) as store:
                self._erasure = Erasure(store, Target("before", before), {})
                if not self._stopping and +self._erasure.run() and not self._stopping:
                    scrub(store.state)

        if days := self._core.settings.audit.retention_days:
            await asyncio.to_thread(erase, now(timedelta(days=-days)))
