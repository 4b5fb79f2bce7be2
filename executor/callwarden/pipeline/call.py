"""A call on its way through the pipeline."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from callwarden.approvals.state import Vote
from callwarden.data.reader import Touched
from callwarden.identity.caller import Caller
from callwarden.pipeline.origin import NO_ORIGIN, Origin
from callwarden.pipeline.progress import Progress
from callwarden.pipeline.result import Result
from callwarden.registry.catalogue import Catalogue
from callwarden.registry.tool import Tool
from callwarden.store.database import Row
from callwarden.telemetry.stopwatch import Stopwatch
from callwarden_policy.errors import CallError, Fault
from callwarden_policy.opa.answers import Decision, Obligations
from callwarden_sandbox.jail.usage import Usage
from callwarden_sandbox.limits import DEFAULT_LIMITS

if TYPE_CHECKING:
    from callwarden.pipeline.artifacts import Artifact
    from callwarden.pipeline.grounds import Ground
    from callwarden.plans.checking import Checked

MAX_INLINE_BYTES = 3_000_000
"""With errors and prints on top, a reply stays under the 4 MB that gRPC clients take by default."""
NOTHING_TOUCHED = Touched()
_NO_OBLIGATIONS = Obligations()
_UNWATCHED = Stopwatch([])


@dataclass
class Request:
    tool: str
    arguments: str = ""
    idempotency_key: str = ""
    run_id: str = ""
    tool_call_id: str = ""
    request_id: str = ""
    max_output_bytes: int = MAX_INLINE_BYTES
    dry_run: bool = False
    merges: bool = False
    """The key is the service's own, so an identical call is still a repeat, as it is without a key."""
    origin: Origin = NO_ORIGIN
    only: frozenset[str] | None = None
    """The tools that the runtime allows at this stage of its task, if it narrows them."""
    published: bool = False
    """The model knows tools by their published names, so `tool` may be one, and errors use them."""
    refusal: CallError | None = None
    """The front's own reason not to run the call, which is recorded like any other."""


class Call:
    """Each stage fills in its part. What a refusal cut short stays None."""

    on_progress: "Callable[[Call, Progress], None] | None" = None
    """Told what the tool reports. It must neither wait nor raise."""
    plan: "Checked | None" = None
    is_delegated = False
    """A task has taken it over, and will record how it ends."""
    waits = True
    """Whether somebody is on the line for the end of a delegated call."""
    notify = ""
    """The channel that such a task tells when it ends."""

    def __init__(
        self, caller: Caller, request: Request, catalogue: Catalogue, held: Row | None = None
    ) -> None:
        """`held` is the stored call that this one resumes."""
        # Ids sort by time, which keeps index writes together.
        self.id: str = held["id"] if held else f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"
        self.caller, self.request, self.catalogue, self.held = caller, request, catalogue, held
        self.result = Result(self.id)
        self.watch = _UNWATCHED
        self.found: Tool | None = None
        self.hidden_because: list[Fault] = []
        self.access = self.obligations = _NO_OBLIGATIONS
        self.sent: dict[str, Any] | None = None
        self.repairs: tuple[Fault, ...] = ()
        self.validated: dict[str, Any] = {}
        self.arguments: dict[str, Any] = {}
        self.touched = NOTHING_TOUCHED
        self.votes: list[Vote] = []
        self.history: dict[str, Any] | None = None
        self.policy_input: dict[str, Any] | None = None
        self.decision: Decision | None = None
        self.limits = DEFAULT_LIMITS
        self.committed = False
        self.started = False
        self.attempts = 0
        self.usage = Usage()
        self.rows_read = 0
        self.queries: list[dict[str, Any]] = []
        self.egress: list[dict[str, Any]] = []
        self.artifacts: list[Artifact] = []
        self.output_summary: dict[str, Any] | None = None
        self.whole_output = b""
        self.read: list[Touched] = []
        """What policy let it read on its way, through the cache too."""
        self.referred: dict[str, bytes] = {}
        self.grounds: list[Ground] = []
        self.applied: list[tuple[Touched, Sequence[object]]] = []
        """What the referred results read, and under which filters and masks."""

    @property
    def tool(self) -> Tool:
        assert self.found
        return self.found

    @property
    def has_side_effects(self) -> bool:
        return self.tool.declaration.risk != "read"

    @property
    def is_plan(self) -> bool:
        return self.found is not None and self.found.action.kind == "plan"

    @property
    def may_have_acted(self) -> bool:
        return self.started and self.has_side_effects

    @property
    def is_kept(self) -> bool:
        """A plain read can simply be made again, so it leaves audit records but no stored call."""
        waits = self.held is not None or self.result.status == "pending_approval"
        return self.has_side_effects or bool(self.request.idempotency_key) or waits or self.is_plan

    @property
    def rights(self) -> str:
        """A digest of which rows and columns the caller may see through the tool, whatever the arguments."""
        sources = self.tool.sources
        rules = [rule for rule in self.access.data_rules if rule.source in sources]
        tenancy = [(each.tenant_column, each.shared_tables, each.parents) for each in sources.values()]
        return hashlib.sha256(to_json([rules, tenancy])).hexdigest()[:32]

    @cached_property
    def identity(self) -> bytes:
        """Equal for the same tool and validated arguments, whatever the order or spelling of their members."""
        exact = json.loads(json.dumps(self.validated), parse_float=_whole_if_it_is)
        return hashlib.sha256(json.dumps([self.tool.name, exact], sort_keys=True).encode()).digest()


def _whole_if_it_is(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
