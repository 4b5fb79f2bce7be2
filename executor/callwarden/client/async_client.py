import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self, Unpack

import grpc

from callwarden.client.audit import AsyncAuditMethods
from callwarden.client.errors import CallwardenError, translated
from callwarden.client.exchanges import (
    Arguments,
    CallOptions,
    Exchange,
    ExportOptions,
    Rpc,
    TurnOptions,
    UsageOptions,
)
from callwarden.client.plans import AsyncPlanMethods
from callwarden.client.results import Approval, Result, RunUsage, ToolInfo
from callwarden.client.tasks import AsyncTaskMethods
from callwarden.client.turns import Definitions, Format, Turn
from callwarden.v1 import tools_pb2 as pb


class AsyncClient(AsyncAuditMethods, AsyncPlanMethods, AsyncTaskMethods):
    """`Client` for asyncio. Make it inside the event loop. Cancelling a call stops its tool."""

    _grpc = grpc.aio

    async def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        return await self._do(self._exchanges.call(name, arguments, timeout, options))

    async def check(
        self, name: str, arguments: Arguments = None, *, run_id: str = "", timeout: float | None = None
    ) -> Result:
        return await self._do(self._exchanges.check(name, arguments, run_id, timeout))

    async def wait(self, call_id: str, timeout: float | None = None) -> Result:
        return await self._do(self._exchanges.wait(call_id, timeout))

    def watch(self, call_id: str) -> AsyncIterator[Result]:
        return (
            Result.of(each.result)
            async for each in self._stream("WatchCall", pb.WatchCallRequest(call_id=call_id))
        )

    async def list_tools(self, *, timeout: float | None = None) -> list[ToolInfo]:
        return await self._do(self._exchanges.list_tools(timeout))

    async def search_tools(
        self, query: str, limit: int = 5, *, timeout: float | None = None
    ) -> list[ToolInfo]:
        return await self._do(self._exchanges.search_tools(query, limit, timeout))

    async def tools_for(
        self, format: Format, *, timeout: float | None = None, **options: Unpack[ExportOptions]
    ) -> Definitions:
        return await self._do(self._exchanges.tools_for(format, timeout, options))

    async def run_turn(
        self, format: Format, reply: Any, *, timeout: float | None = None, **options: Unpack[TurnOptions]
    ) -> Turn:
        return await self._do(self._exchanges.run_turn(format, reply, timeout, options))

    async def wait_turn(self, turn: Turn, timeout: float | None = None) -> Turn:
        return await self._do(self._exchanges.wait_turn(turn, timeout))

    async def read_artifact(self, artifact_id: str, offset: int = 0, *, max_output_bytes: int = 0) -> Any:
        return await self._do(self._exchanges.read_artifact(artifact_id, offset, max_output_bytes))

    def download(self, artifact_id: str) -> AsyncIterator[bytes]:
        return (
            each.data
            async for each in self._stream(
                "DownloadArtifact", pb.DownloadArtifactRequest(artifact_id=artifact_id)
            )
        )

    async def report_usage(self, run_id: str, **options: Unpack[UsageOptions]) -> RunUsage:
        return await self._do(self._exchanges.report_usage(run_id, options))

    async def list_approvals(self, call_id: str = "") -> list[Approval]:
        return await self._do(self._exchanges.list_approvals(call_id))

    async def approve(self, call_id: str, comment: str = "", *, totp: str = "") -> Result:
        return await self._do(self._exchanges.review(call_id, True, comment, totp))

    async def reject(self, call_id: str, comment: str = "") -> Result:
        return await self._do(self._exchanges.review(call_id, False, comment, ""))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _do[T](self, exchange: Exchange[T]) -> T:
        resume: Any = exchange.send
        outcome: Any = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                with translated():
                    resume, outcome = (
                        exchange.send,
                        await (self._start(step) if isinstance(step, Rpc) else asyncio.sleep(step)),
                    )
            except CallwardenError as error:
                resume, outcome = exchange.throw, error

    async def _stream(self, method: str, request: Any) -> AsyncIterator[Any]:
        request.end_user = self._exchanges.end_user
        with translated():
            async for response in self._start(Rpc(method, request)):
                yield response
