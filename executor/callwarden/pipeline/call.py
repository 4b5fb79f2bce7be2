"""A call on its way through the pipeline, and the result that it ends in."""

import secrets
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from callwarden.data.reader import Touched
from callwarden.identity.caller import Caller
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.tool import Tool
from callwarden_policy.errors import CallError, Fault
from callwarden_policy.opa.answers import Decision, Obligations
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.limits import DEFAULT_LIMITS

if TYPE_CHECKING:
    from callwarden.pipeline.artifacts import Artifact

MAX_INLINE_BYTES = 3_000_000
"""With errors and prints on top, a reply stays under the 4 MB that gRPC clients take by default."""
NOTHING_TOUCHED = Touched()


@dataclass(frozen=True)
class Request:
    tool: str
    arguments: str = ""
    idempotency_key: str = ""
    run_id: str = ""
    tool_call_id: str = ""
    max_output_bytes: int = MAX_INLINE_BYTES
    dry_run: bool = False


@dataclass
class Result:
    call_id: str
    status: str = "running"
    output: bytes = b""
    faults: tuple[Fault, ...] = ()
    retryable: bool = False
    arguments: dict[str, Any] | None = None
    replayed: bool = False
    revision: str = ""
    stdout: str = ""
    stderr: str = ""
    artifacts: list[dict[str, Any]] = field(default_factory=list)

    def end(self, status: str, *faults: Fault, retryable: bool = False) -> "Result":
        self.status, self.faults, self.retryable = status, faults, retryable
        self.output, self.artifacts = b"", []
        return self

    def end_with(self, error: CallError) -> "Result":
        return self.end(error.status, *error.faults, retryable=error.retryable)


def new_id() -> str:
    """Sorts by time, which keeps index writes together."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


class Call:
    """Each stage fills in its part. What a refusal cut short stays None."""

    def __init__(self, caller: Caller, request: Request, catalogue: Catalogue) -> None:
        self.id = new_id()
        self.caller, self.request, self.catalogue = caller, request, catalogue
        self.result = Result(self.id)
        self.found: Tool | None = None
        self.hidden_because: list[Fault] = []
        self.obligations = Obligations()
        self.rights = ""
        self.sent: dict[str, Any] | None = None
        self.arguments: dict[str, Any] = {}
        self.validated: dict[str, Any] = {}
        self.touched = NOTHING_TOUCHED
        self.policy_input: dict[str, Any] | None = None
        self.decision: Decision | None = None
        self.limits = DEFAULT_LIMITS
        self.committed = False
        self.started = False
        self.usage = Usage()
        self.rows_read = 0
        self.queries: list[dict[str, Any]] = []
        self.artifacts: list[Artifact] = []
        self.output_summary: dict[str, Any] | None = None
        self.whole_output = b""

    @property
    def tool(self) -> Tool:
        assert self.found
        return self.found

    @property
    def has_side_effects(self) -> bool:
        return self.tool.declaration.risk != "read"

    @property
    def is_kept(self) -> bool:
        """A plain read can simply be made again, so it leaves audit records but no stored call."""
        return (
            self.has_side_effects
            or bool(self.request.idempotency_key)
            or self.result.status == "pending_approval"
        )
