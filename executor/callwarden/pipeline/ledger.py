"""The stored call: a state machine whose every transition commits together with its audit record."""

import asyncio
import contextlib
import json
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import bindparam, select, text, update
from sqlalchemy.dialects.sqlite import insert

from callwarden.audit.committer import Committer, NotRecorded
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.pipeline import artifacts, records
from callwarden.pipeline.call import Call, Result
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import calls, now
from callwarden_policy.errors import Fault

UNKNOWN = Fault(
    "outcome_unknown",
    "The tool was stopped after it had started, so its effect may or may not have happened. "
    "Do not repeat the call; check the system that it acts on, or tell the user.",
)
_INTERRUPTED = Fault("interrupted", "The service stopped during the call. Call again.")
_POLL_SECONDS = 0.05
_LARGE_BYTES = 100_000
_FAULTS = TypeAdapter(tuple[Fault, ...])

_CREATE = (
    insert(calls).values({column.name: bindparam(column.name) for column in calls.c}).on_conflict_do_nothing()
)
_END = (
    update(calls)
    .where(calls.c.id == bindparam("call_id"), calls.c.status == "running")
    .where(calls.c.owner == bindparam("by"), calls.c.epoch == bindparam("in_epoch"))
    .values({name: bindparam(name) for name in ("status", "result", "idempotency_key", "updated_at")})
)
_BY_ID = select(calls).where(calls.c.id == bindparam("id"), calls.c.scope == bindparam("scope"))
_BY_KEY = select(calls).where(
    calls.c.scope == bindparam("scope"), calls.c.idempotency_key == bindparam("key")
)
_RUNNING = select(calls).where(text("status = 'running'"))


class Ledger:
    def __init__(self, store: Store, committer: Committer) -> None:
        self._store, self._sealer, self._committer = store, store.sealer, committer
        self._in_flight: set[str] = set()

    def fingerprint(self, call: Call) -> str:
        """Equal for the same tool and arguments, whatever the order of their members."""
        canonical = json.dumps([call.tool.name, call.validated], sort_keys=True)
        return self._sealer.digest("fingerprint", call.caller.tenant, canonical.encode())

    def by_key(self, call: Call) -> Row | None:
        key = self._key(call)
        return self._store.reading.one(_BY_KEY, scope=call.caller.scope, key=key) if key else None

    def by_id(self, scope: str, call_id: str) -> Row | None:
        return self._store.reading.one(_BY_ID, id=call_id, scope=scope)

    async def settled(self, row: Row, seconds: float, waiting: tuple[str, ...]) -> Row:
        """Polls, because the call may belong to another process."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while row["status"] in waiting:
                    await asyncio.sleep(_POLL_SECONDS)
                    row = self.by_id(row["scope"], row["id"]) or row
        return row

    def result_of(self, row: Row) -> Result:
        result = Result(row["id"], row["status"], revision=row["policy_revision"])
        if row["result"]:
            head, _, result.output = self._sealer.unseal(row["result"], f"{row['id']}/result").partition(
                b"\n"
            )
            stored = from_json(head)
            result.faults = _FAULTS.validate_python(stored["faults"])
            result.retryable, result.artifacts = stored["retryable"], stored["artifacts"]
        return result

    def note(self, call: Call, kind: str, status: str) -> asyncio.Future[None]:
        return self._committer.record(records.opening(self._sealer, call, kind, status))

    async def start(self, call: Call) -> bool:
        """Claims the key and appends the decision, in one transaction. False if another call has the key."""
        status = call.result.status
        record = records.opening(self._sealer, call, "decision", "allowed" if status == "running" else status)
        row = self._row(call) if call.is_kept else None

        def write(journal: Journal) -> bool:
            if claimed := row is None or journal.execute(_CREATE, **row).rowcount == 1:
                journal.append(record)
            return claimed

        # The write goes ahead even if the call is cancelled while it waits, and then it must be ended.
        call.committed = True
        if row and status == "running":
            self._in_flight.add(call.id)
        try:
            call.committed = await self._committer.commit(write)
        except NotRecorded:
            call.committed = False
            raise
        finally:
            if not call.committed:
                self._in_flight.discard(call.id)
        return call.committed

    def end(self, call: Call) -> asyncio.Future[None]:
        """A key is given back if no effect can have happened, so that a retry with it runs."""
        result, record = call.result, records.outcome(self._sealer, call)
        save = artifacts.saver(self._store, call.id, call.artifacts if result.artifacts else [])
        if call.id in self._in_flight:
            # Writes keep their order, so from here `end_orphans` can only come second, or after a failure.
            self._in_flight.remove(call.id)
            spent = result.status == "ok" or (call.started and call.has_side_effects)
            changes = {"result": self._sealed(result), "idempotency_key": self._key(call) if spent else None}

            def write(journal: Journal) -> None:
                if _transition(
                    journal, call.id, self._store.writer, self._store.epoch, result.status, changes, record
                ):
                    save(journal)
        else:
            row = self._row(call) if result.artifacts else None  # Artifacts are released through their call.

            def write(journal: Journal) -> None:
                if row:
                    journal.execute(_CREATE, **row)
                    save(journal)
                journal.append(record)

        large = bool(result.artifacts) or (call.is_kept and len(result.output) > _LARGE_BYTES)
        return self._committer.commit(write, large=large)

    async def end_orphans(self) -> None:
        """Ends the calls whose process died, or whose outcome could not be written at the time."""
        for row in self._store.reading.execute(_RUNNING).fetchall():
            if row["owner"] == self._store.writer:
                if row["id"] not in self._in_flight:
                    await self._end_orphan(row)
            else:
                with self._store.borrow(row["owner"]) as has_ended:
                    if has_ended:
                        await self._end_orphan(row)

    async def _end_orphan(self, row: Row) -> None:
        harmless = row["risk"] == "read"
        result = (
            Result(row["id"]).end("failed", _INTERRUPTED, retryable=True)
            if harmless
            else Result(row["id"]).end("unknown", UNKNOWN)
        )
        facts = {"call_id": row["id"], "status": result.status, "code": result.faults[0].code}
        facts |= {name: row[name] for name in ("tool", "tool_version", "run_id")}
        record = Record(row["tenant"], "outcome", facts, {"caller": from_json(row["caller"])})
        key = None if harmless else row["idempotency_key"]
        changes = {"result": self._sealed(result), "idempotency_key": key}
        await self._committer.commit(
            lambda journal: _transition(
                journal, row["id"], row["owner"], row["epoch"], result.status, changes, record
            )
        )

    def _row(self, call: Call) -> dict[str, Any]:
        kept, status = call.is_kept, call.result.status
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
            "run_id": call.request.run_id or None,
            "tool_call_id": call.request.tool_call_id or None,
            "idempotency_key": self._key(call),
            "fingerprint": self.fingerprint(call),
            "arguments": self._sealer.seal(to_json(call.arguments), f"{call.id}/arguments") if kept else None,
            "status": status,
            "result": self._sealed(call.result) if kept and status != "running" else None,
            "owner": self._store.writer,
            "epoch": self._store.epoch,
            **dict.fromkeys(("created_at", "updated_at"), now()),
        }

    def _key(self, call: Call) -> str | None:
        key = call.request.idempotency_key
        return self._sealer.digest("key", call.caller.tenant, key.encode()) if key else None

    def _sealed(self, result: Result) -> bytes:
        head = to_json(
            {"faults": result.faults, "retryable": result.retryable, "artifacts": result.artifacts}
        )
        return self._sealer.seal(head + b"\n" + result.output, f"{result.call_id}/result")


def _transition(
    journal: Journal,
    call_id: str,
    owner: str,
    epoch: int,
    status: str,
    changes: dict[str, Any],
    record: Record,
) -> bool:
    """Only a running call ends, and only once: whoever comes second changes nothing."""
    ended = journal.execute(
        _END, call_id=call_id, by=owner, in_epoch=epoch, status=status, updated_at=now(), **changes
    ).rowcount
    if ended:
        journal.append(record)
    return bool(ended)
