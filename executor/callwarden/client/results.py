"""What the client returns."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast

from callwarden.v1 import approvals_pb2
from callwarden.v1 import tools_pb2 as pb

type Status = Literal[
    "ok", "invalid", "denied", "pending_approval", "running", "failed", "cancelled", "expired", "unknown"
]

_STATUSES = {number: name.removeprefix("STATUS_").lower() for name, number in pb.Status.items() if number}


def _parsed(text: str) -> Any:
    return json.loads(text) if text else None


@dataclass(frozen=True)
class Fault:
    code: str
    message: str
    field: str
    accepted: list[Any]
    nearest: str

    @staticmethod
    def list_of(faults: Iterable[pb.Fault]) -> list["Fault"]:
        return [Fault(f.code, f.message, f.field, _parsed(f.accepted_json) or [], f.nearest) for f in faults]


@dataclass(frozen=True)
class Error(Fault):
    """The first fault's code, field and values, with the messages of all the faults."""

    retryable: bool
    retry_after_seconds: float
    faults: list[Fault]

    @classmethod
    def of(cls, error: pb.Error) -> Self:
        faults = Fault.list_of(error.faults)
        first, message = faults[0], " ".join(fault.message for fault in faults)
        return cls(
            first.code,
            message,
            first.field,
            first.accepted,
            first.nearest,
            error.retryable,
            error.retry_after_seconds,
            faults,
        )


@dataclass(frozen=True)
class Artifact:
    id: str
    name: str
    media_type: str
    size: int
    expires_at: str


@dataclass(frozen=True)
class Result:
    call_id: str
    status: Status
    output: Any = None
    error: Error | None = None
    arguments: dict[str, Any] | None = None
    replayed: bool = False
    tool_call_id: str = ""
    policy_revision: str = ""
    stdout: str = ""
    stderr: str = ""
    artifacts: list[Artifact] = field(default_factory=list)
    cache_age_seconds: float | None = None
    repairs: list[Fault] = field(default_factory=list)

    @classmethod
    def of(cls, result: pb.Result) -> Self:
        return cls(
            result.call_id,
            cast("Status", _STATUSES.get(result.status, "unknown")),
            _parsed(result.output_json),
            Error.of(result.error) if result.error.faults else None,
            _parsed(result.arguments_json),
            result.replayed,
            result.tool_call_id,
            result.policy_revision,
            result.stdout,
            result.stderr,
            [Artifact(a.id, a.name, a.media_type, a.size, a.expires_at) for a in result.artifacts],
            result.cache_age_seconds if result.HasField("cache_age_seconds") else None,
            Fault.list_of(result.repairs),
        )


@dataclass(frozen=True)
class ToolInfo:
    name: str
    display_name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    category: str
    risk: str
    labels: list[str]
    version: str
    published_name: str = ""

    @classmethod
    def of(cls, tool: pb.Tool) -> Self:
        schemas = _parsed(tool.input_schema_json), _parsed(tool.output_schema_json)
        return cls(
            tool.name,
            tool.display_name,
            tool.description,
            *schemas,
            tool.category,
            tool.risk,
            list(tool.labels),
            tool.version,
            tool.published_name,
        )


@dataclass(frozen=True)
class RunUsage:
    calls: int
    iterations: int
    tokens: int
    cost: float
    cpu_seconds: float
    seconds: float
    labels: list[str]

    @classmethod
    def of(cls, used: pb.ReportUsageResponse) -> Self:
        return cls(
            used.calls,
            used.iterations,
            used.tokens,
            used.cost,
            used.cpu_seconds,
            used.seconds,
            list(used.labels),
        )


@dataclass(frozen=True)
class Approval:
    call_id: str
    tool: str
    tool_version: str
    risk: str
    subject: str
    end_user: str
    run_id: str
    arguments: dict[str, Any]
    reasons: list[Fault]
    rules: list[str]
    approvers_needed: int
    needs_mfa: bool
    approved_by: list[str]
    created_at: str
    expires_at: str

    @classmethod
    def of(cls, held: approvals_pb2.Approval) -> Self:
        converted = {
            "arguments": _parsed(held.arguments_json),
            "reasons": Fault.list_of(held.reasons),
            "rules": list(held.rules),
            "approved_by": list(held.approved_by),
        }
        return cls(
            **converted,
            **{name: getattr(held, name) for name in cls.__annotations__ if name not in converted},
        )
