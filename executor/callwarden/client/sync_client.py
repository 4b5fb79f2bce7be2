import json
from collections.abc import Iterator
from typing import Any, Self, Unpack

import grpc

from callwarden.client.connection import UNFINISHED, Arguments, CallOptions, Connection
from callwarden.client.errors import translated
from callwarden.client.results import Result, ToolInfo
from callwarden.v1 import tools_pb2 as pb
from callwarden.v1.tools_pb2_grpc import ToolServiceStub


class Client(Connection):
    """A blocking client, which threads may share. Timeouts are in seconds."""

    def _open(self, options: list[tuple[str, int]], credentials: grpc.ChannelCredentials | None) -> None:
        address = self._address
        self._channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self._stub = ToolServiceStub(self._channel)

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Runs a tool. `arguments` is a mapping, or JSON text as the model wrote it."""
        with translated():
            return Result.of(
                self._stub.Call(self._call_request(name, arguments, options), timeout, self._metadata).result
            )

    def check(
        self, name: str, arguments: Arguments = None, *, run_id: str = "", timeout: float | None = None
    ) -> Result:
        """What `call` would decide. The tool does not run."""
        with translated():
            return Result.of(
                self._stub.Check(self._check_request(name, arguments, run_id), timeout, self._metadata).result
            )

    def wait(self, call_id: str, timeout: float | None = None) -> Result:
        """A stored call, once it has ended, or as it stands when the time is up."""
        with translated():
            for request in self._wait_requests(call_id, timeout):
                result = Result.of(self._stub.GetCall(request, metadata=self._metadata).result)
                if result.status not in UNFINISHED:
                    break
        return result

    def list_tools(self, *, timeout: float | None = None) -> list[ToolInfo]:
        request, tools = pb.ListToolsRequest(end_user=self._end_user), list[ToolInfo]()
        with translated():
            while True:
                page = self._stub.ListTools(request, timeout, self._metadata)
                tools += map(ToolInfo.of, page.tools)
                if not page.next_page_token:
                    return tools
                request.page_token = page.next_page_token

    def read_artifact(self, artifact_id: str, offset: int = 0, *, max_output_bytes: int = 0) -> Any:
        """One page, which has `next_offset` unless it is the last."""
        with translated():
            request = self._page_request(artifact_id, offset, max_output_bytes)
            return json.loads(self._stub.ReadArtifact(request, metadata=self._metadata).page_json)

    def download(self, artifact_id: str) -> Iterator[bytes]:
        request = pb.DownloadArtifactRequest(artifact_id=artifact_id, end_user=self._end_user)
        with translated():
            for piece in self._stub.DownloadArtifact(request, metadata=self._metadata):
                yield piece.data

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
