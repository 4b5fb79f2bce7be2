"""The clients' methods for calls that run in the background."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self, Unpack, cast

from callwarden.client.connection import Connection
from callwarden.client.errors import Unauthenticated, Unavailable
from callwarden.client.exchanges import Arguments, CallOptions, Exchange, _waits
from callwarden.client.results import _STATUSES, Result, Status
from callwarden.v1 import tasks_pb2 as pb

_RECONNECT_SECONDS, _PATIENCE_SECONDS = 0.5, 60


@dataclass(frozen=True)
class Progress:
    done: float
    total: float | None
    message: str


@dataclass(frozen=True)
class Task:
    id: str
    """Empty if the call was refused at once."""
    kind: str
    tool: str
    status: Literal["queued"] | Status
    call_id: str
    progress: Progress | None
    result: Result | None
    event: int
    run_id: str
    created_at: str
    updated_at: str
    expires_at: str
    replayed: bool = False

    @property
    def done(self) -> bool:
        return self.status not in ("queued", "running", "pending_approval")

    @classmethod
    def of(cls, task: pb.Task) -> Self:
        said = task.progress
        progress = Progress(said.done, said.total if said.HasField("total") else None, said.message)
        return cls(
            task.id,
            task.kind,
            task.tool,
            "queued" if task.queued else cast("Status", _STATUSES.get(task.status, "unknown")),
            task.call_id,
            progress if task.HasField("progress") else None,
            Result.of(task.result) if task.HasField("result") else None,
            task.event,
            task.run_id,
            task.created_at,
            task.updated_at,
            task.expires_at,
        )


def _is_refusal(task: Task | str) -> bool:
    return isinstance(task, Task) and not task.id


def _id(task: Task | str) -> str:
    return task if isinstance(task, str) else task.id


class _Patience:
    """A restart outlasts a request's retries, and a task may outlast the token that it is watched with."""

    def __init__(self) -> None:
        self._failed_at = self._since = self._refused_at = float("-inf")

    def pause_after(self, error: Unavailable | Unauthenticated) -> float:
        now = time.monotonic()
        if isinstance(error, Unauthenticated):
            if now - self._refused_at < _PATIENCE_SECONDS / 4:
                raise error
            self._refused_at = now
            return 0
        if now - self._failed_at > _PATIENCE_SECONDS / 4:
            self._since = now
        self._failed_at = now
        if now - self._since > _PATIENCE_SECONDS:
            raise error
        return _RECONNECT_SECONDS


class _TaskExchanges(Connection):
    _do: Callable[..., Any]
    _stream: Callable[..., Any]

    def _submit(
        self, name: str, arguments: Arguments, notify: str | None, timeout: float | None, options: CallOptions
    ) -> Exchange[Task]:
        request = pb.SubmitTaskRequest(
            call=self._exchanges.call_request(name, arguments, options), notify=notify or ""
        )
        response = yield from self._exchanges._retried("SubmitTask", request, timeout)
        return dataclasses.replace(Task.of(response.task), replayed=response.replayed)

    def _about_task(self, method: str, request: Any, task: Task | str) -> Exchange[Task]:
        if _is_refusal(task):
            return cast("Task", task)
        request.task_id, request.end_user = _id(task), self._exchanges.end_user
        return Task.of((yield from self._exchanges._retried(method, request)).task)

    def _wait_task(self, task: Task | str, timeout: float | None) -> Exchange[Task]:
        patience = _Patience()
        for seconds in _waits(timeout):
            try:
                task = yield from self._about_task("GetTask", pb.GetTaskRequest(wait_seconds=seconds), task)
            except (Unavailable, Unauthenticated) as error:
                if seconds <= _RECONNECT_SECONDS:
                    raise
                yield patience.pause_after(error)
            else:
                if task.done or not seconds:
                    return task
        return (yield from self._about_task("GetTask", pb.GetTaskRequest(), task))

    def _list_tasks(self, only_open: bool, limit: int) -> Exchange[list[Task]]:
        request = pb.ListTasksRequest(end_user=self._exchanges.end_user, only_open=only_open)
        found: list[Task] = []
        while True:
            page = yield from self._exchanges._retried("ListTasks", request)
            found += map(Task.of, page.tasks)
            request.page_token = page.next_page_token
            if len(found) >= limit or not page.next_page_token:
                return found[:limit]


class TaskMethods(_TaskExchanges):
    def submit(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        notify: str | None = None,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """`call`, in the background. A refusal is a task that is done. `notify` names a channel to tell."""
        return cast("Task", self._do(self._submit(name, arguments, notify, timeout, options)))

    def get_task(self, task: Task | str) -> Task:
        return cast("Task", self._do(self._about_task("GetTask", pb.GetTaskRequest(), task)))

    def wait_task(self, task: Task | str, timeout: float | None = None) -> Task:
        """The task once it has ended, or as it stands when the time is up. It waits through a restart."""
        return cast("Task", self._do(self._wait_task(task, timeout)))

    def cancel_task(self, task: Task | str) -> Task:
        """Stops the tool, or withdraws a call that has not started."""
        return cast("Task", self._do(self._about_task("CancelTask", pb.CancelTaskRequest(), task)))

    def list_tasks(self, *, only_open: bool = False, limit: int = 100) -> list[Task]:
        """The newest first, without progress or results."""
        return cast("list[Task]", self._do(self._list_tasks(only_open, limit)))

    def watch_task(self, task: Task | str, after: int = 0) -> Iterator[Task]:
        """The task as of each event after that one, until it has ended. It resumes a dropped connection."""
        if _is_refusal(task):
            yield cast("Task", task)
            return
        request, patience = pb.WatchTaskRequest(task_id=_id(task), after_event=after), _Patience()
        while True:
            try:
                for response in self._stream("WatchTask", request):
                    request.after_event = response.task.event
                    yield (latest := Task.of(response.task))
                    if latest.done:
                        return
            except (Unavailable, Unauthenticated) as error:
                time.sleep(patience.pause_after(error))


class AsyncTaskMethods(_TaskExchanges):
    async def submit(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        notify: str | None = None,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        return cast("Task", await self._do(self._submit(name, arguments, notify, timeout, options)))

    async def get_task(self, task: Task | str) -> Task:
        return cast("Task", await self._do(self._about_task("GetTask", pb.GetTaskRequest(), task)))

    async def wait_task(self, task: Task | str, timeout: float | None = None) -> Task:
        return cast("Task", await self._do(self._wait_task(task, timeout)))

    async def cancel_task(self, task: Task | str) -> Task:
        return cast("Task", await self._do(self._about_task("CancelTask", pb.CancelTaskRequest(), task)))

    async def list_tasks(self, *, only_open: bool = False, limit: int = 100) -> list[Task]:
        return cast("list[Task]", await self._do(self._list_tasks(only_open, limit)))

    async def watch_task(self, task: Task | str, after: int = 0) -> AsyncIterator[Task]:
        if _is_refusal(task):
            yield cast("Task", task)
            return
        request, patience = pb.WatchTaskRequest(task_id=_id(task), after_event=after), _Patience()
        while True:
            try:
                async for response in self._stream("WatchTask", request):
                    request.after_event = response.task.event
                    yield (latest := Task.of(response.task))
                    if latest.done:
                        return
            except (Unavailable, Unauthenticated) as error:
                await asyncio.sleep(patience.pause_after(error))
