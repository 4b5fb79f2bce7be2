import time
from collections.abc import Iterator
from typing import Any, Self, Unpack

import grpc

from callwarden.client.audit import AuditMethods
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
from callwarden.client.plans import PlanMethods
from callwarden.client.results import Approval, Result, RunUsage, ToolInfo
from callwarden.client.tasks import TaskMethods
from callwarden.client.turns import Definitions, Format, Turn
from callwarden.v1 import tools_pb2 as pb


class Client(AuditMethods, PlanMethods, TaskMethods):
    """A blocking client, which threads may share. Timeouts are in seconds."""

    _grpc = grpc

    def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        timeout: float | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Runs a tool. `arguments` is a mapping, or JSON text as the model wrote it."""
        return self._do(self._exchanges.call(name, arguments, timeout, options))

    def check(
        self, name: str, arguments: Arguments = None, *, run_id: str = "", timeout: float | None = None
    ) -> Result:
        """What `call` would decide. The tool does not run."""
        return self._do(self._exchanges.check(name, arguments, run_id, timeout))

    def wait(self, call_id: str, timeout: float | None = None) -> Result:
        """A stored call, once it has ended, or as it stands when the time is up. With 0, it polls."""
        return self._do(self._exchanges.wait(call_id, timeout))

    def watch(self, call_id: str) -> Iterator[Result]:
        """A stored call now and at each change of its status, until it has ended."""
        return (
            Result.of(each.result) for each in self._stream("WatchCall", pb.WatchCallRequest(call_id=call_id))
        )

    def list_tools(self, *, timeout: float | None = None) -> list[ToolInfo]:
        return self._do(self._exchanges.list_tools(timeout))

    def search_tools(self, query: str, limit: int = 5, *, timeout: float | None = None) -> list[ToolInfo]:
        """The tools that best fit a request, best first."""
        return self._do(self._exchanges.search_tools(query, limit, timeout))

    def tools_for(
        self, format: Format, *, timeout: float | None = None, **options: Unpack[ExportOptions]
    ) -> Definitions:
        """The caller's tools, ready to pass to a provider as `tools`."""
        return self._do(self._exchanges.tools_for(format, timeout, options))

    def run_turn(
        self, format: Format, reply: Any, *, timeout: float | None = None, **options: Unpack[TurnOptions]
    ) -> Turn:
        """Runs the calls in a model's reply, in parallel. `reply` is the SDK's own object, a dict or JSON text."""
        return self._do(self._exchanges.run_turn(format, reply, timeout, options))

    def wait_turn(self, turn: Turn, timeout: float | None = None) -> Turn:
        """The same turn once its held calls have ended, or as it stands when the time is up."""
        return self._do(self._exchanges.wait_turn(turn, timeout))

    def read_artifact(self, artifact_id: str, offset: int = 0, *, max_output_bytes: int = 0) -> Any:
        """One page, which has `next_offset` unless it is the last."""
        return self._do(self._exchanges.read_artifact(artifact_id, offset, max_output_bytes))

    def download(self, artifact_id: str) -> Iterator[bytes]:
        return (
            each.data
            for each in self._stream("DownloadArtifact", pb.DownloadArtifactRequest(artifact_id=artifact_id))
        )

    def report_usage(self, run_id: str, **options: Unpack[UsageOptions]) -> RunUsage:
        """Adds what was spent since the last report, and gives the run's totals. Give `outcome` when it ends."""
        return self._do(self._exchanges.report_usage(run_id, options))

    def list_approvals(self, call_id: str = "") -> list[Approval]:
        """The held calls that this caller may approve, oldest first; or only the one named."""
        return self._do(self._exchanges.list_approvals(call_id))

    def approve(self, call_id: str, comment: str = "", *, totp: str = "") -> Result:
        """The result is `ok` if the approval was recorded. The call's own result goes to its caller."""
        return self._do(self._exchanges.review(call_id, True, comment, totp))

    def reject(self, call_id: str, comment: str = "") -> Result:
        """The model is told the comment."""
        return self._do(self._exchanges.review(call_id, False, comment, ""))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _do[T](self, exchange: Exchange[T]) -> T:
        resume: Any = exchange.send
        outcome: Any = None
        while True:
            try:
                step = resume(outcome)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                with translated():
                    resume, outcome = exchange.send, self._start(step) if isinstance(step, Rpc) else None
                if not isinstance(step, Rpc):
                    time.sleep(step)
            except CallwardenError as error:
                resume, outcome = exchange.throw, error

    def _stream(self, method: str, request: Any) -> Iterator[Any]:
        request.end_user = self._exchanges.end_user
        with translated():
            yield from self._start(Rpc(method, request))
