"""What a runtime says that it spent on a run."""

from collections.abc import Mapping
from typing import Any

from callwarden.audit.committer import Committer
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.budgets.usage import Account
from callwarden.identity.caller import Caller


async def report(
    committer: Committer, caller: Caller, run_id: str, window_hours: int, spent: Mapping[str, float]
) -> dict[str, Any]:
    """Adds to the run and the caller, and gives the run's totals."""
    account = Account(caller, run_id, window_hours)

    def write(journal: Journal) -> dict[str, Any]:
        if any(spent.values()):
            account.add(journal.connection, spent)
            journal.append(
                Record(caller.tenant, "usage", {"run_id": run_id, **spent}, {"caller": caller.facts})
            )
        totals: dict[str, Any] = account.history(journal.connection)["run"]
        return totals

    return await committer.commit(write)
