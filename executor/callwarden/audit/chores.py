"""What the service does for the audit between calls."""

import asyncio
import contextlib
import logging
import math
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from pydantic_core import to_json
from sqlalchemy import bindparam, select

from callwarden.audit import checkpoints
from callwarden.audit.changes import record_changes
from callwarden.audit.checkpoints import Checkpoint, Head
from callwarden.audit.erasure import Erasure
from callwarden.audit.index import Index
from callwarden.audit.scrubbing import scrub
from callwarden.audit.search import newest_id
from callwarden.audit.settings import Destination
from callwarden.audit.targets import Target
from callwarden.core import Core
from callwarden.registry.catalogue import Catalogue
from callwarden.store.store import Store
from callwarden.store.tables import audit, now
from callwarden_policy.errors import SetupError

log = logging.getLogger(__name__)

_INDEX_SECONDS = 5
_RETENTION_SECONDS = 6 * 3600
_RETRY_SECONDS = 30
_ERASURES = select(audit.c.tenant).where(
    audit.c.id > bindparam("after"), audit.c.id <= bindparam("last"), audit.c.kind == "erasure"
)


class Chores:
    def __init__(self, core: Core) -> None:
        self.problems: dict[str, str] = {}
        self._core, self._store = core, core.store
        self._seen, self._indexed = newest_id(core.store.reading), 0
        self._index: Index | None = None
        self._catalogue: Catalogue | None = None
        self._sent: dict[Destination, list[Head]] = {}
        self._erasure: Erasure | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._due = {"The search index": time.monotonic() + _INDEX_SECONDS}
        self._stopping = False

    async def tend(self, *, stopping: bool) -> None:
        """Slow chores go on in the background. The last call, with `stopping`, ends them."""
        core, settings = self._core, self._core.settings.audit
        self._drop_erased_outputs()
        if stopping:
            await self._stop()
        if (catalogue := core.pipeline.reloader.catalogue) is not self._catalogue:
            await core.committer.commit(partial(record_changes, catalogue=catalogue), large=True)
            if self._catalogue and self._catalogue.settings.audit != settings:
                self._due.clear()
            self._catalogue = catalogue
        for record in core.authenticator.failures.due(stopping=stopping):
            await core.committer.record(record)
        if stopping:
            await self._guarded("Sending checkpoints", self._send_checkpoints)
        else:
            self._start("The search index", _INDEX_SECONDS, self._fill_index)
            self._start("Sending checkpoints", settings.checkpoint_minutes * 60, self._send_checkpoints)
            self._start("Retention", _RETENTION_SECONDS, self._retain)

    def _drop_erased_outputs(self) -> None:
        """An erasure may be another process's work, so it is learnt of from its record."""
        if (last := newest_id(self._store.reading)) > self._seen:
            for tenant in {
                row[0] for row in self._store.reading.execute(_ERASURES, after=self._seen, last=last)
            }:
                self._core.pipeline.execution.cache.forget(tenant)
        self._seen = last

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
                log.error("%s failed: %s", name, error, exc_info=not expected)
            self.problems[name] = f"{name} failed: {error}"
            self._due[name] = min(self._due.get(name, math.inf), time.monotonic() + _RETRY_SECONDS)

    async def _stop(self) -> None:
        self._stopping = True
        if self._erasure:
            self._erasure.stop.set()
        await asyncio.gather(*self._tasks.values())
        if self._index:
            self._index.close()
            self._index = None

    async def _fill_index(self) -> None:
        if (last := self._seen) != self._indexed:
            index = self._index = self._index or await asyncio.to_thread(Index, self._store.state)
            while not self._stopping and await asyncio.to_thread(index.advance):
                pass
            self._indexed = last

    async def _retain(self) -> None:
        def erase(before: str) -> None:
            with contextlib.closing(Store(self._store.state, "retention")) as store:
                self._erasure = Erasure(store, Target("before", before), {})
                if not self._stopping and +self._erasure.run() and not self._stopping:
                    scrub(store.state)

        if days := self._core.settings.audit.retention_days:
            await asyncio.to_thread(erase, now(timedelta(days=-days)))

    async def _send_checkpoints(self) -> None:
        """One destination that fails does not keep the others waiting."""
        failure = None
        for destination in self._core.settings.audit.checkpoints_to:
            checkpoint = checkpoints.current(self._store.reading, destination.tenant)
            if checkpoint.heads and checkpoint.heads != self._sent.get(destination):
                try:
                    await self._send(destination, checkpoint.signed(self._store.sealer.signing_key))
                    self._sent[destination] = checkpoint.heads
                except (OSError, SetupError) as error:
                    failure = error
        if failure:
            raise failure

    async def _send(self, destination: Destination, checkpoint: Checkpoint) -> None:
        name = f"{(checkpoint.time or '').replace(':', '')}-{self._store.writer}.json"
        path = self._core.workspace.root / (
            destination.folder / name if destination.folder else destination.file or ""
        )

        def append() -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "ab") as file:
                file.write(to_json(checkpoint.document) + b"\n")
                file.flush()
                os.fsync(file.fileno())

        await asyncio.to_thread(append)
