"""Ends stored calls that nobody else will: orphans and expired approvals. Forgets old results."""

from functools import partial

from callwarden.approvals.desk import EXPIRED
from callwarden.audit.committer import Committer
from callwarden.pipeline.result import UNKNOWN, Result, end_stored_call
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden_policy.errors import Fault

_INTERRUPTED = Fault("interrupted", "The service stopped during the call. Call again.")


async def sweep(store: Store, committer: Committer, in_flight: set[str], result_hours: float) -> None:
    async def end(row: Row, result: Result, claim: bool) -> None:
        await committer.commit(
            partial(end_stored_call, row=row, result=result, hours=result_hours, claim=claim)
        )

    async def end_orphan(row: Row) -> None:
        if row["risk"] == "read":
            await end(row, Result(row["id"]).end("failed", _INTERRUPTED, retryable=True), claim=False)
        else:
            await end(row, Result(row["id"]).end("unknown", UNKNOWN), claim=True)

    # An orphan's process has died, or could not write its outcome at the time.
    for row in calls.with_status(store.reading, "running"):
        if row["owner"] != store.writer:
            with store.borrow(row["owner"]) as has_ended:
                if has_ended:
                    await end_orphan(row)
        elif row["id"] not in in_flight:
            await end_orphan(row)
    for row in calls.due(store.reading, "pending_approval", "approved"):
        await end(row, Result(row["id"]).end("expired", EXPIRED), claim=bool(row["idempotency_key"]))
    if old := calls.due(store.reading):
        await committer.commit(lambda journal: calls.forget_results(journal.connection, old), large=True)
