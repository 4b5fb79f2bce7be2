"""A call's two commits. Its claim, approval, budget and audit record change together or not at all."""

import asyncio
import enum
from datetime import timedelta
from typing import Any

from cachetools import LRUCache
from pydantic_core import to_json

from callwarden.approvals.state import Approval
from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.budgets import shared_pace
from callwarden.budgets.allowance import PACE_DEFAULTS, Allowance
from callwarden.budgets.shared_pace import SharedPace
from callwarden.budgets.usage import Account, same_history
from callwarden.pipeline import artifacts, records
from callwarden.pipeline.cache import clear_on_every_node
from callwarden.pipeline.call import Call
from callwarden.pipeline.recent import KEPT_MINUTES
from callwarden.pipeline.result import about
from callwarden.store import calls
from callwarden.store.database import Connection, Row, Unreachable
from callwarden.store.store import Store
from callwarden.store.tables import now
from callwarden_policy.budgets import Stated
from callwarden_policy.errors import Denied, Fault

MAX_HELD = 200
_TOO_MANY_HELD = Fault(
    "too_many_held", f"{MAX_HELD} of your calls already wait for approval. Stop, and tell the user."
)
_LARGE_BYTES = 100_000
_DOUBTS_KEPT = 10_000


class Overtaken(enum.Enum):
    """Why a start did not commit, though nothing refused it."""

    BY_AN_IDENTICAL_CALL = enum.auto()
    BY_NEW_USAGE = enum.auto()
    BY_ANOTHER_PROCESS = enum.auto()


def account_of(call: Call) -> Account:
    return Account(call.caller, call.request.run_id, call.catalogue.settings.usage_hours)


class Ledger:
    def __init__(self, store: Store, committer: Committer) -> None:
        self._store, self._sealer, self._committer = store, store.sealer, committer
        self._ours = {"owner": store.writer, "epoch": store.epoch}
        self.in_flight: set[str] = set()
        """The stored calls that this process has started and not yet ended."""
        self.placed: set[str] = set()
        """The calls that hold a place in a cluster's budget for concurrent calls."""
        self.never_ran: LRUCache[str, None] = LRUCache(_DOUBTS_KEPT)
        """Calls that may be stored as running, though their tool was not started."""

    def history(self, call: Call) -> dict[str, Any]:
        return account_of(call).history(self._store.reading)

    def fingerprint(self, call: Call) -> str:
        return self._sealer.digest("fingerprint", call.caller.tenant, call.identity)

    def earlier(self, call: Call, connection: Connection | None = None) -> Row | None:
        """The call that this one repeats: by its key, or else by being identical."""
        connection, request = connection or self._store.reading, call.request
        if key := self._key(call):
            keyed = calls.by_key(connection, call.caller.scope, key)
            if keyed or not request.merges:
                return keyed
        if not call.is_kept:
            return None
        return calls.identical(
            connection,
            repeatable=call.tool.declaration.repeatable,
            scope=call.caller.scope,
            fingerprint=self.fingerprint(call),
            request_id=request.request_id or None,
            run_id=request.run_id or None,
            tool_call_id=request.tool_call_id or None,
        )

    def note(self, call: Call, kind: str, status: str) -> asyncio.Future[None]:
        """Records a call that has no stored state of its own. A replay's artifact belongs to the call it repeats."""
        record = records.opening(self._sealer, call, kind, status)
        save = artifacts.saver(self._store, call.result.call_id, call.artifacts)

        def write(journal: Journal) -> None:
            save(journal)
            journal.append(record)

        return self._committer.commit(write, large=bool(call.artifacts), tenants=())

    def refusal(
        self, call: Call, allowance: Allowance, connection: Connection | None = None
    ) -> Denied | None:
        return allowance.refusal(connection or self._store.reading, self._mark(call, allowance))

    def own_pace(self, allowance: Allowance) -> Stated:
        """The rates and concurrency that this process counts by itself."""
        if not self._store.cluster:
            return allowance.budgets
        return {name: most for name, most in PACE_DEFAULTS.items() if name not in allowance.stated}

    async def charge(self, call: Call, allowance: Allowance) -> None:
        pace = self._shared_pace(call, allowance)

        def write(journal: Journal) -> Denied | None:
            connection = journal.connection
            if refusal := (pace and pace.refusal(connection)) or self.refusal(call, allowance, connection):
                return refusal
            allowance.charge(connection, self._mark(call, allowance))
            if pace:
                pace.charge(connection)
            return None

        if refusal := await self._committer.commit(write, tenants=(call.caller.tenant,)):
            raise refusal

    async def start(self, call: Call, allowance: Allowance, approval: Approval | None) -> Overtaken | None:
        """Starts the call, or with `approval` holds it. Raises Denied if a budget is used up."""
        record = records.opening(
            self._sealer, call, "decision", "pending_approval" if approval else "allowed"
        )
        row, mark = self._row(call) if call.is_kept else None, self._mark(call, allowance)
        pace, term = self._shared_pace(call, allowance), self._store.term

        def write(journal: Journal) -> Overtaken | Denied | None:
            connection = journal.connection
            if row and not call.held and self.earlier(call, connection):
                return Overtaken.BY_AN_IDENTICAL_CALL
            if call.history and not same_history(call.history, allowance.account.history(connection)):
                return Overtaken.BY_NEW_USAGE
            if refusal := (pace and pace.refusal(connection)) or self.refusal(call, allowance, connection):
                return refusal
            if approval and not call.held and calls.count_held(connection, call.caller.scope) >= MAX_HELD:
                return Denied(_TOO_MANY_HELD)
            if row and call.held:
                moving = {
                    name: row[name]
                    for name in ("status", "result", "rights", "policy_revision", "updated_at")
                }
                if not calls.change(connection, call.held, **moving, **self._ours):
                    return Overtaken.BY_ANOTHER_PROCESS
            elif row:
                journal.execute(calls.CREATE, **row)
            if approval:
                approval.write(connection, self._sealer, call.id)
            else:
                allowance.charge(connection, mark)
            if pace:
                pace.charge(connection)
            if pace and not approval:
                pace.take_place(connection, call.id, self._store.writer)
                if call.has_side_effects:
                    clear_on_every_node(connection, call.caller.tenant)
            journal.append(record)
            return None

        # The write goes ahead even if the call is cancelled while it waits, and then it must be ended.
        call.committed = True
        if row and not approval:
            self.in_flight.add(call.id)
        if pace and pace.needs_place and not approval:
            self.placed.add(call.id)
        self.never_ran.pop(call.id, None)
        obstacle: Overtaken | Exception | None
        try:
            obstacle = await self._committer.commit(write, tenants=(call.caller.tenant,))
        except NotRecorded as error:
            obstacle, self.never_ran[call.id] = error, None
        if obstacle:
            call.committed = False
            self.in_flight.discard(call.id)
            self.placed.discard(call.id)
        elif row and not approval and not self._store.has_held_since(term):
            self.never_ran[call.id] = None
            obstacle = Unreachable("another node may have ended the call meanwhile")
        if isinstance(obstacle, Exception):
            raise obstacle
        return obstacle

    def end(self, call: Call) -> asyncio.Future[None]:
        """Ends a call that started, or an approved one that was refused after all."""
        result, hours = call.result, call.catalogue.settings.result_hours
        save = artifacts.saver(self._store, call.id, call.artifacts if result.artifacts else [])
        seen = {"id": call.id, "status": "running", **self._ours} if call.id in self.in_flight else call.held
        # Writes keep their order, so from here a sweep for orphans can only come second, or after a failure.
        self.in_flight.discard(call.id)
        claim = keeps_claim(call) and not (call.committed and call.id in self.never_ran)
        ending = seen and result.as_ending(self._sealer, hours, claim=claim)
        # Artifacts are released through a call. In a cluster, the call that refers to a result may reach any node.
        is_wanted = result.artifacts or (result.is_referable and self._store.cluster)
        row = self._row(call) if is_wanted and not seen else None
        if row and not result.artifacts:
            row["expires_at"] = now(timedelta(minutes=KEPT_MINUTES))
        if ending and call.read:
            ending["request"] = self._request(call)
        record = (
            records.outcome(self._sealer, call)
            if call.committed
            else records.opening(self._sealer, call, "decision", result.status)
        )

        def write(journal: Journal) -> None:
            if call.committed and self._store.cluster:
                shared_pace.leave(journal.connection, call.id, self._store.writer)
            if call.may_have_acted:
                clear_on_every_node(journal.connection, call.caller.tenant)
            if seen and ending and not calls.change(journal.connection, seen, **ending):
                if call.committed:
                    self._end_late(journal, call)
                return
            if row:
                journal.execute(calls.CREATE, **row | calls.NO_CLAIM)
            save(journal)
            if call.usage.cpu_seconds:
                account_of(call).add(journal.connection, {"cpu_seconds": call.usage.cpu_seconds})
            journal.append(record)

        large = bool(result.artifacts or (seen and len(result.output) > _LARGE_BYTES))
        return self._committer.commit(write, large=large, tenants=(call.caller.tenant,))

    def _end_late(self, journal: Journal, call: Call) -> None:
        """Another node took this one for dead, and ended the call. That stands, but the audit learns the truth."""
        row, result = calls.by_id(journal.connection, call.id), call.result
        assert row
        code = result.faults[0].code if result.faults else None
        journal.append(about(row, "late_outcome", result.status, code, may_have_acted=call.may_have_acted))
        result.orphaned(may_have_acted=row["risk"] != "read")

    def _shared_pace(self, call: Call, allowance: Allowance) -> SharedPace | None:
        return SharedPace(call.caller, call.tool.name, allowance.stated) if self._store.cluster else None

    def _row(self, call: Call) -> dict[str, Any]:
        request, held = call.request, call.result.status == "pending_approval"
        settings = call.catalogue.settings
        hours = {"pending_approval": settings.approval_hours, "ok": settings.artifact_hours}.get(
            call.result.status
        )
        return {
            "id": call.id,
            "tenant": call.caller.tenant,
            "scope": call.caller.scope,
            "caller": to_json(call.caller.reference).decode(),
            "tool": call.tool.name,
            "tool_version": call.tool.version,
            "risk": call.tool.declaration.risk,
            "rights": call.rights,
            "policy_revision": call.result.revision,
            **{name: getattr(request, name) or None for name in ("run_id", "tool_call_id", "request_id")},
            "idempotency_key": self._key(call),
            "fingerprint": self.fingerprint(call),
            "request": self._request(call),
            "status": call.result.status,
            "result": call.result.sealed(self._sealer) if held or call.result.is_referable else None,
            "expires_at": now(timedelta(hours=hours)) if hours else None,
            **dict.fromkeys(("created_at", "updated_at"), now()),
            **self._ours,
        }

    def _request(self, call: Call) -> bytes:
        """What running the call later needs, and what policy is asked again before its result is released."""
        read = [call.touched, *call.read]
        stored = {
            "caller": call.caller,
            "arguments": call.arguments,
            "touched": list({to_json(each): each for each in read}.values()),
            **({"grounds": call.grounds} if call.grounds else {}),
            "idempotency_key": call.request.idempotency_key,
            "max_output_bytes": call.request.max_output_bytes,
            "origin": call.request.origin.given,
        }
        return calls.seal_request(self._sealer, call.id, stored)

    def _key(self, call: Call) -> str | None:
        key = call.request.idempotency_key
        return self._sealer.digest("key", call.caller.tenant, key.encode()) if key else None

    def _mark(self, call: Call, allowance: Allowance) -> str:
        return self.fingerprint(call)[:16] if allowance.counts_repeats else ""


def keeps_claim(call: Call) -> bool:
    """Whether a repeat gets this result instead of running. It runs only where that cannot double an effect."""
    if call.result.status in ("ok", "unknown") or (call.held and call.request.idempotency_key):
        return True
    return call.may_have_acted and not call.tool.declaration.idempotent
