import json
from collections.abc import AsyncIterator
from typing import Any, Self, Unpack

import grpc

from callwarden.client.connection import UNFINISHED, Arguments, CallOptions, Connection
from callwarden.client.errors import translated
from callwarden.client.results import Result, ToolInfo
from callwarden.v1 import tools_pb2 as pb
from callwarden.v1.tools_pb2_grpc import ToolServiceStub


class AsyncClient(Connection):
    """`Client` for asyncio. Make it inside the event loop. Cancelling a call stops its tool."""

    def _open(self, options: list[tuple[str, int]], credentials: grpc.ChannelCredentials | None) -> None:
        address = self._address
        self._channel = (
            grpc.aio.secure_channel(address, credentials, options)
            if credentials
            else grpc.aio.insecure_channel(address, options)
        )
        self._stub = ToolServiceStub(self._channel)

    async def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        request = self._call_request(name, arguments, options)
        with translated():
            return Result.of(
                (await self._stub.Call(request, timeout=timeout, metadata=self._metadata)).result
            )

    async def check(
        self, name: str, arguments: Arguments = None, *, run_id: str = "", timeout: float | None = None
    ) -> Result:
        request = self._check_request(name, arguments, run_id)
        with translated():
            return Result.of(
                (await self._stub.Check(request, timeout=timeout, metadata=self._metadata)).result
            )

    async def wait(self, call_id: str, timeout: float | None = None) -> Result:
        with translated():
            for request in self._wait_requests(call_id, timeout):
                result = Result.of((await self._stub.GetCall(request, metadata=self._metadata)).result)
                if result.status not in UNFINISHED:
                    break
        return result

    async def list_tools(self, *, timeout: float | None = None) -> list[ToolInfo]:
        request, tools = pb.ListToolsRequest(end_user=self._end_user), list[ToolInfo]()
        with translated():
            while True:
                page = await self._stub.ListTools(request, timeout=timeout, metadata=self._metadata)
                tools += map(ToolInfo.of, page.tools)
                if not page.next_page_token:
                    return tools
                request.page_token = page.next_page_token

    async def read_artifact(self, artifact_id: str, offset: int = 0, *, max_output_bytes: int = 0) -> Any:
        request = self._page_request(artifact_id, offset, max_output_bytes)
        with translated():
            return json.loads((await self._stub.ReadArtifact(request, metadata=self._metadata)).page_json)

    async def download(self, artifact_id: str) -> AsyncIterator[bytes]:
        request = pb.DownloadArtifactRequest(artifact_id=artifact_id, end_user=self._end_user)
        with translated():
            async for piece in self._stub.DownloadArtifact(request, metadata=self._metadata):
                yield piece.data

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
