"""Bounds how many calls run and wait. Tenants take turns, and overload is refused at once."""

import asyncio
from collections import Counter, deque

from callwarden.workspace.settings import Concurrency


class Overloaded(Exception):
    pass


class Admission:
    def __init__(self, bounds: Concurrency) -> None:
        self._bounds = bounds
        self._running: Counter[str] = Counter()
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}
        self.running = 0
        self.queued = 0
        self.refused: Counter[str] = Counter()
        """Refusals by tenant that the audit has not been told of yet."""

    async def enter(self, tenant: str) -> None:
        """Every `enter` that returns needs one `leave`."""
        if self._has_room(tenant) and tenant not in self._queues:
            return self._admit(tenant)
        waiting = len(self._queues.get(tenant, ()))
        # A tenant's first place is always kept, so that others cannot fill the queue against it.
        if waiting >= self._bounds.queued_per_tenant or (waiting and self.queued >= self._bounds.queued):
            self.refused[tenant] += 1
            raise Overloaded("Too many calls are waiting, and nothing ran. Try again after a pause.")
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(tenant, deque()).append(turn)
        self.queued += 1
        try:
            await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.done():
                self.leave(tenant)
            else:
                self._queues[tenant].remove(turn)
                self._left_queue(tenant)
            raise

    def leave(self, tenant: str) -> None:
        self.running -= 1
        self._running[tenant] -= 1
        if not self._running[tenant]:
            del self._running[tenant]
        # The place goes to the tenant with the fewest calls running; of equals, to the one served longest ago.
        if ready := [each for each in self._queues if self._has_room(each)]:
            chosen = min(ready, key=self._running.__getitem__)
            queue = self._queues[chosen] = self._queues.pop(chosen)
            queue.popleft().set_result(None)
            self._left_queue(chosen)
            self._admit(chosen)

    def _has_room(self, tenant: str) -> bool:
        return self.running < self._bounds.running and self._running[tenant] < self._bounds.running_per_tenant

    def _admit(self, tenant: str) -> None:
        self.running += 1
        self._running[tenant] += 1

    def _left_queue(self, tenant: str) -> None:
        self.queued -= 1
        if not self._queues[tenant]:
            del self._queues[tenant]
