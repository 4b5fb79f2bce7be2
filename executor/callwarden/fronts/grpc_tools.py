"""ToolService."""

import functools
import re
from collections.abc import AsyncIterator

from callwarden.budgets.reports import Report, report
from callwarden.core import Core
from callwarden.fronts import messages
from callwarden.fronts.grpc_door import Context, Door, origin_of
from callwarden.fronts.grpc_turns import Turns
from callwarden.identity.caller import Caller
from callwarden.pipeline.call import Request
from callwarden.pipeline.pipeline import Pipeline
from callwarden.providers.subsets import own_names
from callwarden.v1 import tools_pb2 as pb
from callwarden.v1.tools_pb2_grpc import ToolServiceServicer
from callwarden_policy.budgets import MAX_AMOUNT

_NAMES = ("tool", "idempotency_key", "run_id", "tool_call_id", "request_id")
_REPORTED = ("run_id", "iterations", "tokens", "input_tokens", "output_tokens", "cost", "model", "outcome")


async def request_of(
    request: pb.CallRequest, context: Context, pipeline: Pipeline, caller: Caller
) -> Request:
    names = {name: getattr(request, name) for name in _NAMES}
    messages.check_names(**names)
    budget = messages.budget(request.max_output_bytes)
    origin = origin_of(request, context)
    asked = Request(arguments=request.arguments_json, max_output_bytes=budget, origin=origin, **names)
    asked.only = await own_names(pipeline, caller, messages.only(request))
    return asked


class Tools(Turns, ToolServiceServicer):
    def __init__(self, door: Door, core: Core) -> None:
        super().__init__(door, core)
        self._committer = core.committer

    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResponse:
        async with self._door.enter(context, request.end_user) as caller:
            asked = await request_of(request, context, self._pipeline, caller)
            result = await self._pipeline.call(caller, asked)
            return pb.CallResponse(result=messages.result(result, request.tool_call_id))

    async def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        async with self._door.enter(context, request.end_user) as caller:
            messages.check_names(tool=request.tool, run_id=request.run_id)
            asked = Request(request.tool, request.arguments_json, run_id=request.run_id, dry_run=True)
            return pb.CheckResponse(result=messages.result(await self._pipeline.call(caller, asked)))

    async def GetCall(self, request: pb.GetCallRequest, context: Context) -> pb.GetCallResponse:
        async with self._door.enter(context, request.end_user):
            caller = functools.partial(self._door.caller, context, request.end_user)
            result = await self._pipeline.release.get_call(
                caller, request.call_id, max(0.0, request.wait_seconds)
            )
            return pb.GetCallResponse(result=messages.result(result))

    async def WatchCall(
        self, request: pb.WatchCallRequest, context: Context
    ) -> AsyncIterator[pb.WatchCallResponse]:
        async with self._door.enter(context, request.end_user):
            caller = functools.partial(self._door.caller, context, request.end_user)
            async for result in self._pipeline.release.watch(caller, request.call_id):
                yield pb.WatchCallResponse(result=messages.result(result))

    async def ReportUsage(self, request: pb.ReportUsageRequest, context: Context) -> pb.ReportUsageResponse:
        async with self._door.enter(context, request.end_user) as caller:
            messages.check_names(run_id=request.run_id, model=request.model)
            given = {name: getattr(request, name) for name in _REPORTED}
            said = Report(origin=origin_of(request, context), **given)
            if not all(0 <= amount <= MAX_AMOUNT for amount in said.spent.values()):
                raise messages.Malformed(f"Amounts must be from 0 to {MAX_AMOUNT:g}.")
            if not re.fullmatch(r"[a-z0-9_]{0,64}", said.outcome):
                raise messages.Malformed("outcome must be at most 64 of a-z, 0-9 and _, such as answered.")
            hours = self._pipeline.reloader.catalogue.settings.usage_hours
            totals = await report(self._committer, caller, hours, said)
            self._pipeline.metrics.count_report(said.spent["tokens"], said.outcome, totals)
            counts = {name: round(totals[name]) for name in ("calls", "iterations", "tokens")}
            return pb.ReportUsageResponse(
                **counts, **{name: totals[name] for name in ("cost", "cpu_seconds", "seconds", "labels")}
            )

    async def ListTools(self, request: pb.ListToolsRequest, context: Context) -> pb.ListToolsResponse:
        async with self._door.enter(context, request.end_user) as caller:
            tools = await self._pipeline.authority.offered(caller, self._pipeline.reloader.catalogue)
            return messages.page_of_tools(tools, request.page_token)

    async def ReadArtifact(
        self, request: pb.ReadArtifactRequest, context: Context
    ) -> pb.ReadArtifactResponse:
        async with self._door.enter(context, request.end_user) as caller:
            artifact = await self._pipeline.release.artifact(caller, request.artifact_id)
            page = artifact.page(request.offset, messages.budget(request.max_output_bytes))
            return pb.ReadArtifactResponse(page_json=page.decode())

    async def DownloadArtifact(
        self, request: pb.DownloadArtifactRequest, context: Context
    ) -> AsyncIterator[pb.DownloadArtifactResponse]:
        async with self._door.enter(context, request.end_user) as caller:
            for data in (await self._pipeline.release.artifact(caller, request.artifact_id)).stream():
                yield pb.DownloadArtifactResponse(data=data)
