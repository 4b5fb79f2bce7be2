"""Ends stored calls that nobody else will: orphans and expired approvals. Forgets old results."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from callwarden.approvals.desk import EXPIRED
from callwarden.audit.committer import Committer
from callwarden.audit.journal import Journal
from callwarden.budgets import shared_pace
from callwarden.metrics import Metrics
from callwarden.pipeline.cache import clear_on_every_node
from callwarden.pipeline.ledger import Ledger
from callwarden.pipeline.result import Result, end_stored_call
from callwarden.store import calls
from callwarden.store.database import Row
from callwarden.store.store import Store

type _End = Callable[[Journal, Row], None]


async def sweep(
    store: Store, committer: Committer, ledger: Ledger, metrics: Metrics, result_hours: float
) -> None:
    def end_orphan(journal: Journal, row: Row) -> None:
        acted = row["risk"] != "read" and not (row["owner"] == store.writer and row["id"] in ledger.never_ran)
        result = Result(row["id"]).orphaned(may_have_acted=acted)
        if end_stored_call(journal, row, result, result_hours, claim=acted) and acted:
            clear_on_every_node(journal.connection, row["tenant"])

    def free(journal: Journal, place: Row) -> None:
        shared_pace.leave(journal.connection, *place)

    async def tidy(rows: list[Row], whose: str, call: str, ours: set[str], end: _End) -> None:
        """An orphan's process has died, or could not write its outcome at the time."""

        def end_all(journal: Journal, left: list[Row]) -> None:
            for row in left:
                end(journal, row)

        for writer in {row[whose] for row in rows}:
            is_us = writer == store.writer
            if left := [row for row in rows if row[whose] == writer and not (is_us and row[call] in ours)]:
                with nullcontext(True) if is_us else store.borrow(writer) as is_gone:
                    if is_gone:
                        await committer.commit(partial(end_all, left=left))

    await tidy(calls.running(store.reading), "owner", "id", ledger.in_flight, end_orphan)
    await tidy(shared_pace.taken(store.reading), "writer", "call_id", ledger.placed, free)
    for row in calls.due(store.reading, "pending_approval", "approved"):
        expired, claim = Result(row["id"]).end("expired", EXPIRED), bool(row["idempotency_key"])
        end = partial(end_stored_call, row=row, result=expired, hours=result_hours, claim=claim)
        if await committer.commit(end) and row["status"] == "pending_approval":
            metrics.count_verdict("expired", row["created_at"])
    if not store.leads():
        return
    if calls.has_spent_reads(store.reading):
        await committer.commit(lambda journal: calls.remove_spent_reads(journal.connection), tenants=())
    if old := calls.due(store.reading):
        await committer.commit(lambda journal: calls.forget_results(journal.connection, old), large=True)
