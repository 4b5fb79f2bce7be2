"""Erases personal values from stored calls. Their keys stay, so that a repeat is still not a second effect."""

from collections.abc import Iterator

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from callwarden.approvals.state import Approval
from callwarden.audit.journal import Journal
from callwarden.audit.targets import Target
from callwarden.pipeline import artifacts
from callwarden.pipeline.grounds import REFERRING, grounds_of
from callwarden.pipeline.result import Result, end_stored_call
from callwarden.store import calls, tables
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden_policy.errors import Fault

_NOBODY = "{}"
_WINDOW = 100
_NEIGHBOURS = 100
_AFTER = (
    select(tables.calls)
    .where(
        tables.calls.c.id > bindparam("after"),
        (tables.calls.c.caller != _NOBODY) | tables.calls.c.result.is_not(None),
    )
    .order_by(tables.calls.c.id)
    .limit(_WINDOW)
)
_ERASED = Fault("erased", "The call's values were erased before it ran.")


class Forgetting:
    def __init__(self, store: Store, target: Target) -> None:
        self._store, self._target = store, target
        self._artifacts = artifacts.by_call(store.reading)
        self._whole: set[str] = set()
        self._littered = range(0)

    def batches(self) -> Iterator[list[str]]:
        """The calls that are the target's own or hold its value, and those that it voted on."""
        target, after = self._target, ""
        statement = _AFTER if target.tenant is None else _AFTER.where(tables.calls.c.tenant == target.tenant)
        if target.by == "before":
            statement = statement.where(tables.calls.c.updated_at < target.value)
        while rows := self._store.reading.execute(statement, after=after).fetchall():
            after, self._whole = rows[-1]["id"], {row["id"] for row in rows if self._holds_target(row)}
            yield [row["id"] for row in rows if row["id"] in self._whole or self._voted_on(row)]

    def forget(self, journal: Journal, call_id: str) -> tuple[str, dict[str, int]]:
        """For a call of the latest batch, inside a transaction: its tenant, and what was done."""
        connection = journal.connection
        row = calls.by_id(connection, call_id)
        if row is None:  # A plain read that a cluster kept for a while.
            return "", {}
        tenant, status = row["tenant"], row["status"]
        # Its outcome is yet to be written, and nobody may say now that it did not act.
        if status in ("running", calls.DELEGATED):
            return tenant, {"running_calls": 1}
        if call_id not in self._whole:
            if approval := Approval.find(connection, journal.sealer, call_id):
                self._without_target(approval).write(connection, journal.sealer, call_id)
            return tenant, {"votes": 1}
        if status in calls.OPEN:
            ending = Result(call_id).end("cancelled", _ERASED)
            end_stored_call(journal, row, ending, 1, claim=bool(row["idempotency_key"]))
            row = calls.by_id(connection, call_id) or row
        if self._target.by != "containing" or self._target.is_in([row["caller"].encode()]):
            calls.change(connection, row, caller=_NOBODY)
        calls.forget_results(connection, [row])
        place = calls.place_of(connection, call_id)
        around = self._littered or range(place, place)
        self._littered = range(min(around.start, place - _NEIGHBOURS), max(around.stop, place + _NEIGHBOURS))
        for artifact_id in (made := self._artifacts.get(call_id, [])):
            artifacts.remove(journal, artifact_id)
        return tenant, {
            "stored_calls": 1,
            "cancelled_calls": int(status in calls.OPEN),
            "artifacts": len(made),
        }

    @property
    def has_litter(self) -> bool:
        """Whether the pages around the erased calls may still hold copies of them."""
        return bool(self._littered)

    def sweep_litter(self, journal: Journal) -> None:
        start, stop = self._littered.start, self._littered.stop
        self._littered = range(calls.move_to_new_pages(journal.connection, start, stop - 1), stop)

    def _holds_target(self, row: Row) -> bool:
        target = self._target
        if target.is_person:
            return bool(from_json(row["caller"]).get(target.by) == target.value)
        if target.by == "containing":
            return any(map(target.is_in, self._contents(row))) or self._may_be_made_from_target(row)
        if target.by == "before":
            return row["status"] not in calls.OPEN
        if row["id"] == target.value or self._may_be_made_from_target(row):
            return True
        # A plan's result may quote that of a step.
        parts = calls.request_of(self._store.sealer, row).get("parts", []) if row["request"] else []
        stored = filter(None, (calls.by_id(self._store.reading, each) for each in parts))
        return target.value in parts or any(map(self._may_be_made_from_target, stored))

    def _may_be_made_from_target(self, row: Row) -> bool:
        """A file can be made again, so it goes when it is not known what went into it."""
        if row["tool"] not in REFERRING:
            return False
        if not row["request"]:
            return row["id"] in self._artifacts
        grounds = grounds_of(self._store.sealer, row)
        if self._target.by == "containing":
            return any(each.is_unsearchable for each in grounds)
        return any(each.call_id == self._target.value for each in grounds)

    def _contents(self, row: Row) -> Iterator[list[bytes] | Iterator[bytes]]:
        yield [row["caller"].encode()]
        for name in ("request", "result"):
            yield [self._store.sealer.unseal(row[name], f"{row['id']}/{name}")] if row[name] else []
        if approval := self._approval(row):
            yield [approval.model_dump_json().encode()]
        for artifact_id in self._artifacts.get(row["id"], []):
            yield artifacts.content(self._store, artifact_id)

    def _voted_on(self, row: Row) -> bool:
        approval = self._approval(row) if self._target.by == "subject" else None
        return approval is not None and approval != self._without_target(approval)

    def _without_target(self, approval: Approval) -> Approval:
        """A call that still waits then needs another vote."""
        name, given = self._target.value, approval.policy_input
        earlier = [each for each in given["approval"]["approvers"] if each["subject"] != name]
        return approval.model_copy(
            update={
                "votes": [vote for vote in approval.votes if vote.approver.subject != name],
                "rejected_by": "(erased)" if approval.rejected_by == name else approval.rejected_by,
                "policy_input": given | {"approval": given["approval"] | {"approvers": earlier}},
            }
        )

    def _approval(self, row: Row) -> Approval | None:
        return Approval.find(self._store.reading, self._store.sealer, row["id"])
