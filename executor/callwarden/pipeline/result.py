"""How a call ended, and how that is stored."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.sealing import Sealer
from callwarden.store.tables import now
from callwarden_policy.errors import CallError, Fault

UNKNOWN = Fault(
    "outcome_unknown",
    "The tool was stopped after it had started, so its effect may or may not have happened. "
    "Do not repeat the call; check the system that it acts on, or tell the user.",
)
_RUNNING = Fault("still_running", "The call is still running. Ask for it again by its call id.")
_INTERRUPTED = Fault("interrupted", "The service stopped during the call. Call again.")
_FAULTS = TypeAdapter(tuple[Fault, ...])


@dataclass
class Result:
    call_id: str
    status: str = "running"
    output: bytes = b""
    faults: tuple[Fault, ...] = ()
    retryable: bool = False
    retry_after: float = 0
    arguments: dict[str, Any] | None = None
    repairs: tuple[Fault, ...] = ()
    replayed: bool = False
    cache_age: float | None = None
    revision: str = ""
    stdout: str = ""
    stderr: str = ""
    artifacts: list[dict[str, Any]] = field(default_factory=list)
    is_referable: bool = False

    def end(self, status: str, *faults: Fault, retryable: bool = False, retry_after: float = 0) -> Self:
        self.status, self.faults, self.retryable, self.retry_after = status, faults, retryable, retry_after
        self.output, self.artifacts, self.cache_age, self.is_referable = b"", [], None, False
        return self

    def end_with(self, error: CallError) -> Self:
        return self.end(error.status, *error.faults, retryable=error.retryable, retry_after=error.retry_after)

    def orphaned(self, *, may_have_acted: bool) -> Self:
        """How a call ends when its process could not say."""
        return (
            self.end("unknown", UNKNOWN)
            if may_have_acted
            else self.end("failed", _INTERRUPTED, retryable=True)
        )

    def sealed(self, sealer: Sealer) -> bytes:
        head = to_json({"faults": self.faults, "retryable": self.retryable, "artifacts": self.artifacts})
        return sealer.seal(head + b"\n" + self.output, f"{self.call_id}/result")

    def as_ending(self, sealer: Sealer, hours: float, *, claim: bool) -> dict[str, Any]:
        """The changes that end a stored call with this result. Without `claim`, a repeat will run."""
        expires_at = None if self.status == "unknown" else now(timedelta(hours=hours))
        changes = {
            "status": self.status,
            "result": self.sealed(sealer),
            "updated_at": now(),
            "expires_at": expires_at,
        }
        return changes if claim else changes | calls.NO_CLAIM

    @classmethod
    def of(cls, sealer: Sealer, row: Row) -> Self:
        result = cls(row["id"], row["status"], revision=row["policy_revision"])
        if row["status"] in ("approved", "running", calls.DELEGATED):
            return result.end("running", _RUNNING, retryable=True)
        if not row["result"]:
            message = f"The call ended as {row['status']}, but its result is no longer kept."
            advice = (
                " Make the call again, with a new key if it had one."
                if row["risk"] == "read"
                else " Do not repeat it."
            )
            return result.end("expired", Fault("result_not_kept", message + advice))
        head, _, result.output = sealer.unseal(row["result"], f"{row['id']}/result").partition(b"\n")
        stored = from_json(head)
        result.faults = _FAULTS.validate_python(stored["faults"])
        result.retryable, result.artifacts = stored["retryable"], stored["artifacts"]
        return result


def end_stored_call(
    journal: Journal,
    row: Row,
    result: Result,
    hours: float,
    *,
    claim: bool,
    kind: str = "outcome",
    **details: Any,
) -> bool:
    """Ends a call that no pipeline is working on. False if it has moved on since `row` was read."""
    ended = calls.change(journal.connection, row, **result.as_ending(journal.sealer, hours, claim=claim))
    if ended:
        journal.append(
            about(row, kind, result.status, result.faults[0].code if result.faults else None, **details)
        )
    return ended


def about(row: Row, kind: str, status: str, code: str | None = None, **details: Any) -> Record:
    facts = {"call_id": row["id"], "status": status, "code": code} | {
        name: row[name] for name in ("tool", "tool_version", "run_id")
    }
    return Record(row["tenant"], kind, facts, {"caller": from_json(row["caller"]), **details})
