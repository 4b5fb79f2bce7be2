"""A worker that its owner keeps between jobs, with the processes that it started."""

from collections.abc import Callable

from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.jail.worker import Job, Worker
from callwarden_sandbox.limits import Limits

_IDLE_CPU_SECONDS = 0.05
"""The kernel counts in ticks, and books the last of a job's a little late."""


class Resident:
    def __init__(self, worker: Worker, limits: Limits, on_close: Callable[[], None]) -> None:
        self._worker, self._on_close = worker, on_close
        self._idle_limits = limits.model_copy(update={"cpu_seconds": _IDLE_CPU_SECONDS})
        self._idle = Usage()
        self.memory_mb = 0.0

    async def run(self, job: Job) -> bytes:
        job.has_children = True
        try:
            return await self._worker.run(job)
        finally:
            self._idle, self.memory_mb = Usage(), job.usage.peak_memory_mb

    def is_waiting(self) -> bool:
        return self._worker.is_waiting()

    async def is_at_rest(self) -> bool:
        """The worker stops its processes after a job. This does not take its word for that."""
        return self.is_waiting() and not await self._worker.sample(self._idle, self._idle_limits)

    def close(self) -> None:
        self._worker.close()
        self._on_close()
