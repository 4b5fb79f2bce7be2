"""What the client returns."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self, cast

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


@dataclass(frozen=True)
class Error(Fault):
    """The first fault's code, field and values, with the messages of all the faults."""

    retryable: bool
    faults: list[Fault]

    @classmethod
    def of(cls, error: pb.Error) -> Self:
        faults = [
            Fault(f.code, f.message, f.field, _parsed(f.accepted_json) or [], f.nearest) for f in error.faults
        ]
        first, message = faults[0], " ".join(fault.message for fault in faults)
        return cls(first.code, message, first.field, first.accepted, first.nearest, error.retryable, faults)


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
        )
