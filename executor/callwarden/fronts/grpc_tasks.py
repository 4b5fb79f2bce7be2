"""TaskService."""

import functools
from collections.abc import AsyncIterator

from callwarden.core import Core
from callwarden.fronts import messages
from callwarden.fronts.grpc_door import Context, Door
from callwarden.fronts.grpc_tools import request_of
from callwarden.tasks import rows, single
from callwarden.tasks.reading import View
from callwarden.v1 import tasks_pb2 as pb
from callwarden.v1 import tools_pb2
from callwarden.v1.tasks_pb2_grpc import TaskServiceServicer

_CANCEL_SECONDS = 5


def task_message(view: View) -> pb.Task:
    row, event = view.row, view.event
    return pb.Task(
        id=row["id"],
        kind=row["kind"],
        tool=row["title"],
        status=tools_pb2.Status.Value(f"STATUS_{event.status.replace('queued', 'running').upper()}"),
        queued=event.status == "queued",
        call_id=event.call_id,
        progress=pb.Progress(**dict(event.progress)) if event.progress else None,
        result=messages.result(view.result, row["tool_call_id"] or "") if view.result else None,
        event=event.seq,
        run_id=row["run_id"] or "",
        created_at=row["created_at"],
        updated_at=event.time,
        expires_at=(view.has_ended and row["expires_at"]) or "",
    )


class TaskServicer(TaskServiceServicer):
    def __init__(self, door: Door, core: Core) -> None:
        self._door, self._tasks, self._reading = door, core.tasks, core.tasks.reading

    async def SubmitTask(self, request: pb.SubmitTaskRequest, context: Context) -> pb.SubmitTaskResponse:
        async with self._door.enter(context, request.call.end_user) as caller:
            messages.check_names(notify=request.notify)
            asked = await request_of(request.call, context, self._tasks.pipeline, caller)
            task_id, result = await single.submit(self._tasks, caller, asked, request.notify)
            if not task_id:
                refusal = messages.result(result, asked.tool_call_id)
                task = pb.Task(kind=single.KIND, tool=asked.tool, status=refusal.status, result=refusal)
                return pb.SubmitTaskResponse(task=task)
            task = task_message(await self._reading.view(caller, task_id))
            return pb.SubmitTaskResponse(task=task, replayed=result.replayed)

    async def GetTask(self, request: pb.GetTaskRequest, context: Context) -> pb.GetTaskResponse:
        async with self._door.enter(context, request.end_user):
            caller = functools.partial(self._door.caller, context, request.end_user)
            view = await self._reading.wait(caller, request.task_id, max(0.0, request.wait_seconds))
            return pb.GetTaskResponse(task=task_message(view))

    async def WatchTask(
        self, request: pb.WatchTaskRequest, context: Context
    ) -> AsyncIterator[pb.WatchTaskResponse]:
        async with self._door.enter(context, request.end_user):
            caller = functools.partial(self._door.caller, context, request.end_user)
            async for view in self._reading.watch(caller, request.task_id, request.after_event):
                yield pb.WatchTaskResponse(task=task_message(view))

    async def CancelTask(self, request: pb.CancelTaskRequest, context: Context) -> pb.CancelTaskResponse:
        async with self._door.enter(context, request.end_user) as caller:
            await self._tasks.cancel(caller, request.task_id)
            caller_now = functools.partial(self._door.caller, context, request.end_user)
            view = await self._reading.wait(caller_now, request.task_id, _CANCEL_SECONDS)
            return pb.CancelTaskResponse(task=task_message(view))

    async def ListTasks(self, request: pb.ListTasksRequest, context: Context) -> pb.ListTasksResponse:
        async with self._door.enter(context, request.end_user) as caller:
            views = self._reading.page(caller, request.page_token, only_open=request.only_open)
            token = views[-1].row["id"] if len(views) == rows.PAGE_SIZE else ""
            return pb.ListTasksResponse(tasks=map(task_message, views), next_page_token=token)
