"""What the two transports share: the SDK, loaded at first use, and the requests in progress."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from callwarden.core import Core
from callwarden.fronts.grpc_door import Door
from callwarden.fronts.mcp.asking import Asking
from callwarden.fronts.mcp.wire import INTERNAL_ERROR, Reply, failure, id_in, notification, progress_token
from callwarden.pipeline.release import Stopping

if TYPE_CHECKING:
    from callwarden.fronts.mcp.protocol import Protocol

_PING_SECONDS, _PROGRESS_SECONDS = 15, 1
_CANCELLED = "The request was cancelled. A tool with side effects may have acted already."


async def signs_of_life(task: asyncio.Task[Reply], message: Any, asking: Asking) -> AsyncIterator[bytes]:
    """Until the task is done: progress if the client asked for it, which holds off its timeout, or else b""."""
    token = progress_token(message)
    pause = _PING_SECONDS if token is None else _PROGRESS_SECONDS
    for seconds in itertools.count(pause, pause):
        if (await asyncio.wait([task], timeout=pause))[0]:
            return
        # The number must rise with each notification, which a tool's own need not.
        words = str(asking.progress or f"Running for {seconds} s.")
        told = {"progressToken": token, "progress": seconds, "message": words}
        yield b"" if token is None else notification("progress", told)


def reply_of(task: asyncio.Task[Reply], message: Any) -> Reply:
    return Reply(failure(id_in(message), INTERNAL_ERROR, _CANCELLED)) if task.cancelled() else task.result()


class McpFront:
    def __init__(self, core: Core) -> None:
        self.core, self.door = core, Door(core.authenticator, core.pipeline.metrics)
        self._loading: asyncio.Future[Protocol] | None = None
        self._running: set[asyncio.Task[Reply]] = set()

    def start(self, message: Any, text: bytes, asking: Asking) -> asyncio.Task[Reply]:
        """Cancelling the task stops the tool."""
        if self.core.pipeline.release.stopping:
            raise Stopping("The service is stopping, and nothing ran. Ask again.")
        task = asyncio.create_task(self._answer(message, text, asking))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def stop(self, grace_seconds: float) -> None:
        """Lets requests finish for so long, then cancels them."""
        if self._running:
            for task in (await asyncio.wait(self._running, timeout=grace_seconds))[1]:
                task.cancel()

    async def _answer(self, message: Any, text: bytes, asking: Asking) -> Reply:
        if self._loading is None:
            self._loading = asyncio.create_task(asyncio.to_thread(self._load))
        return await (await asyncio.shield(self._loading)).answer(message, text, asking)

    def _load(self) -> "Protocol":
        from callwarden.fronts.mcp.protocol import Protocol

        return Protocol(self.core, self.door)
