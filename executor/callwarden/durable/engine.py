"""Starts DBOS when it is first needed, and keeps what it stores to ids.

- `register` workflows before anything is started. A workflow is `async def work(id: str) -> None`. It runs on
  the service's event loop, so it may use any part of the service.
- After a restart or a takeover a workflow runs again from its top. `step` then gives what was recorded.
- A step runs at least once, and not again once it is recorded. It is known by its name, so steps may run in
  parallel and start in any order.
- DBOS stores a workflow's id, and its steps' names and values, as JSON in clear. They must be ids and
  statuses, never anything that a caller or a tool wrote. Errors are not stored.
- The application version is fixed, so a new release takes up the workflows of the last. It must keep
  their names, and the meaning of their steps' names.
"""

import asyncio
import contextvars
import importlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

from callwarden.store.store import Store

if TYPE_CHECKING:
    from callwarden.durable.runtime import Runtime

log = logging.getLogger(__name__)

type Workflow = Callable[[str], Awaitable[None]]

_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 1.0, 60.0
_RECORDED: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("recorded")


async def _outside[T](work: Coroutine[Any, Any, T]) -> T:
    """Or DBOS would take it for a part of the workflow that asks."""
    return await asyncio.create_task(work, context=contextvars.Context())


class Engine:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._workflows: dict[str, Workflow] = {}
        self._runtime: Runtime | None = None
        self._changing = asyncio.Lock()
        self._running: set[asyncio.Task[Any]] = set()
        self._stopping = False

    @property
    def is_on(self) -> bool:
        return self._runtime is not None

    def register(self, name: str, workflow: Workflow) -> None:
        """A workflow that raises runs again from its top after a pause, so it must end its own failures."""
        assert not self.is_on

        async def run(workflow_id: str) -> None:
            if self._stopping:
                raise asyncio.CancelledError
            task, pause = asyncio.current_task(), _FIRST_PAUSE_SECONDS
            assert task
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            while True:
                try:
                    _RECORDED.set(await _outside((await self.launch()).records(workflow_id)))
                    return await workflow(workflow_id)
                except Exception as error:  # Its message could quote an argument.
                    log.error("The workflow %s met %s, and starts again.", workflow_id, type(error).__name__)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LAST_PAUSE_SECONDS)

        self._workflows[name] = run

    async def launch(self) -> "Runtime":
        """Also takes up the workflows that the last process with this writer name left."""
        async with self._changing:
            if self._stopping:
                raise asyncio.CancelledError
            if self._runtime is None:
                module = await asyncio.to_thread(importlib.import_module, "callwarden.durable.runtime")
                runtime: Runtime = module.Runtime(self._store, self._workflows)
                await runtime.launch()
                self._runtime = runtime
            return self._runtime

    async def start(self, name: str, workflow_id: str) -> None:
        """Returns once the workflow is stored. An id that is known starts nothing."""
        await _outside((await self.launch()).start(name, workflow_id))

    async def step[T](self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Inside a workflow. The value must come back from JSON as it was: a list, not a tuple."""
        runtime, recorded = await self.launch(), _RECORDED.get()
        failures: list[Exception] = []

        async def named() -> list[Any]:
            try:
                return [name, await work()]
            except Exception as error:
                failures.append(error)
                return []

        # DBOS counts steps by position, so it gives the old records once more before it runs a new step.
        while name not in recorded:
            if record := await runtime.step(named):
                recorded.setdefault(*record)
            if failures:
                raise failures[0]
        value: T = recorded[name]
        return value

    async def recover(self, writer: str) -> int:
        """Hands the workflows of a process that has ended to the living ones, and counts them."""
        return await (await self.launch()).recover(writer)

    async def tidy(self) -> None:
        if self._runtime:
            await self._runtime.forget_finished()

    async def stop(self) -> None:
        """Workflows get CancelledError, and stay stored for the next process."""
        self._stopping = True
        async with self._changing:
            runtime, self._runtime = self._runtime, None
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        if runtime:
            await runtime.stop()
