"""What the two transports share: the SDK, loaded at first use, and the requests in progress."""

import asyncio
from typing import TYPE_CHECKING, Any

from callwarden.core import Core
from callwarden.fronts.grpc_door import Door
from callwarden.fronts.mcp.asking import Asking
from callwarden.fronts.mcp.wire import Reply
from callwarden.pipeline.release import Stopping

if TYPE_CHECKING:
    from callwarden.fronts.mcp.protocol import Protocol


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
