"""Each client operation as a generator of steps, without I/O, so that the two clients share all their logic."""

import json
import random
import secrets
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

import grpc
from google.protobuf.message import Message

from callwarden.client.errors import CallwardenError, Overloaded, Unavailable
from callwarden.client.origin import OriginLike, origin_message
from callwarden.client.results import Approval, Result, RunUsage, ToolInfo
from callwarden.client.turns import UNFINISHED, Definitions, Turn, as_text
from callwarden.v1 import approvals_pb2
from callwarden.v1 import tools_pb2 as pb

type Arguments = Mapping[str, Any] | str | None

_WAIT_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.1
_MAX_REQUEST_BYTES = 4_000_000


class CallOptions(TypedDict, total=False):
    idempotency_key: str | None
    run_id: str | None
    tool_call_id: str | None
    max_output_bytes: int | None
    origin: OriginLike
    only: Iterable[str] | None


class ExportOptions(TypedDict, total=False):
    strict: bool
    only: Iterable[str] | None
    query: str | None
    limit: int
    pair: bool
    plans: bool


class TurnOptions(TypedDict, total=False):
    tool_choice: Any
    only: Iterable[str] | None
    run_id: str | None
    origin: OriginLike
    max_output_bytes: int | None
    request_id: str | None


class UsageOptions(TypedDict, total=False):
    iterations: int
    tokens: int
    input_tokens: int
    output_tokens: int
    cost: float
    model: str | None
    outcome: str | None
    origin: OriginLike


class Rpc(NamedTuple):
    method: str
    request: Message
    timeout: float | None = None


type Exchange[T] = Generator[Rpc | float, Any, T]
"""Yields an RPC to make, and is sent its response or thrown its error; or yields seconds to sleep."""


class Exchanges(NamedTuple):
    end_user: str
    retries: int

    def call(
        self, name: str, arguments: Arguments, timeout: float | None, options: CallOptions
    ) -> Exchange[Result]:
        request = self.call_request(name, arguments, options)
        return Result.of((yield from self._retried("Call", request, timeout)).result)

    def call_request(self, name: str, arguments: Arguments, options: CallOptions) -> pb.CallRequest:
        given: dict[str, Any] = _fields(options) | {
            "request_id": secrets.token_hex(16)
        }  # It makes a resend safe.
        return pb.CallRequest(tool=name, arguments_json=_text(arguments), end_user=self.end_user, **given)

    def check(self, name: str, arguments: Arguments, run_id: str, timeout: float | None) -> Exchange[Result]:
        request = pb.CheckRequest(
            tool=name, arguments_json=_text(arguments), end_user=self.end_user, run_id=run_id
        )
        return Result.of((yield from self._retried("Check", request, timeout)).result)

    def wait(self, call_id: str, timeout: float | None) -> Exchange[Result]:
        for seconds in _waits(timeout):
            request = pb.GetCallRequest(call_id=call_id, end_user=self.end_user, wait_seconds=seconds)
            result = Result.of((yield from self._retried("GetCall", request)).result)
            if result.status not in UNFINISHED:
                break
        return result

    def tools_for(self, format: str, timeout: float | None, options: ExportOptions) -> Exchange[Definitions]:
        given: dict[str, Any] = {**options, "only": _subset(options.get("only"))}
        request = pb.ExportToolsRequest(format=format, end_user=self.end_user, **given)
        return Definitions.of((yield from self._pages("ExportTools", request, timeout)))

    def run_turn(
        self, format: str, reply: Any, timeout: float | None, options: TurnOptions
    ) -> Exchange[Turn]:
        given = _fields(options)
        given["tool_choice"] = as_text(options.get("tool_choice") or "")
        given["request_id"] = options.get("request_id") or secrets.token_hex(16)
        text = _sendable(
            as_text(reply), "The reply is too large: the service takes 4 MB. Give only its calls."
        )
        request = pb.RunTurnRequest(format=format, reply_json=text, end_user=self.end_user, **given)
        return Turn.of(format, (yield from self._retried("RunTurn", request, timeout)).turn)

    def wait_turn(self, turn: Turn, timeout: float | None) -> Exchange[Turn]:
        for seconds in _waits(timeout):
            if not turn.pending:
                break
            request = pb.AwaitTurnRequest(
                format=turn.format, calls=turn.wire.calls, wait_seconds=seconds, end_user=self.end_user
            )
            turn = Turn.of(turn.format, (yield from self._retried("AwaitTurn", request)).turn)
        return turn

    def search_tools(self, query: str, limit: int, timeout: float | None) -> Exchange[list[ToolInfo]]:
        request = pb.SearchToolsRequest(query=query, limit=limit, end_user=self.end_user)
        return [
            ToolInfo.of(tool) for tool in (yield from self._retried("SearchTools", request, timeout)).tools
        ]

    def list_tools(self, timeout: float | None) -> Exchange[list[ToolInfo]]:
        pages = yield from self._pages("ListTools", pb.ListToolsRequest(end_user=self.end_user), timeout)
        return [ToolInfo.of(tool) for page in pages for tool in page.tools]

    def read_artifact(self, artifact_id: str, offset: int, max_output_bytes: int) -> Exchange[Any]:
        request = pb.ReadArtifactRequest(
            artifact_id=artifact_id, end_user=self.end_user, offset=offset, max_output_bytes=max_output_bytes
        )
        return json.loads((yield from self._retried("ReadArtifact", request)).page_json)

    def report_usage(self, run_id: str, options: UsageOptions) -> Exchange[RunUsage]:
        """Never resent, since a report adds."""
        request = pb.ReportUsageRequest(run_id=run_id, end_user=self.end_user, **_fields(options))
        return RunUsage.of((yield Rpc("ReportUsage", request)))

    def list_approvals(self, call_id: str) -> Exchange[list[Approval]]:
        pages = yield from self._pages("ListApprovals", approvals_pb2.ListApprovalsRequest(call_id=call_id))
        return [Approval.of(approval) for page in pages for approval in page.approvals]

    def review(self, call_id: str, approves: bool, comment: str, totp: str) -> Exchange[Result]:
        if self.end_user:
            raise CallwardenError(
                "Nobody approves on behalf of an end user. Use the approver's own credential."
            )
        verdict = approvals_pb2.VERDICT_APPROVE if approves else approvals_pb2.VERDICT_REJECT
        request = approvals_pb2.ReviewRequest(call_id=call_id, verdict=verdict, comment=comment, totp=totp)
        return Result.of((yield from self._retried("Review", request)).result)

    def _pages(self, method: str, request: Any, timeout: float | None = None) -> Exchange[list[Any]]:
        pages = [(yield from self._retried(method, request, timeout))]
        while pages[-1].next_page_token:
            request.page_token = pages[-1].next_page_token
            pages.append((yield from self._retried(method, request, timeout)))
        return pages

    def _retried(self, method: str, request: Message, timeout: float | None = None) -> Exchange[Any]:
        deadline = None if timeout is None else time.monotonic() + timeout
        for attempt in range(self.retries):
            try:
                return (yield Rpc(method, request, deadline and deadline - time.monotonic()))
            except (Unavailable, Overloaded):
                pause = _FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1.5)
                if deadline and time.monotonic() + 2 * pause > deadline:
                    raise
            yield pause
        return (yield Rpc(method, request, deadline and deadline - time.monotonic()))


def _fields(options: Mapping[str, Any]) -> dict[str, Any]:
    fields = {**options, "origin": origin_message(options.get("origin"))}
    return fields | {"only": _subset(options["only"])} if "only" in options else fields


def _subset(names: Iterable[str] | None) -> pb.Subset | None:
    return None if names is None else pb.Subset(names=[names] if isinstance(names, str) else names)


def _text(arguments: Arguments) -> str:
    text = arguments if isinstance(arguments, str) else json.dumps(dict(arguments or {}), ensure_ascii=False)
    return _sendable(text, "The arguments are too large: the service takes 1 MB.")


def _sendable(text: str, too_large: str) -> str:
    encoded = text.encode(errors="backslashreplace")  # Half a surrogate pair becomes its JSON escape.
    if len(encoded) > _MAX_REQUEST_BYTES:  # gRPC would report it as overload.
        raise CallwardenError(too_large, grpc.StatusCode.INVALID_ARGUMENT)
    return encoded.decode()


def _waits(timeout: float | None) -> Iterator[float]:
    """How long each request may wait. There is always one."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        yield min(max(deadline - time.monotonic(), 0), _WAIT_SECONDS)
        if time.monotonic() >= deadline:
            return
