"""What a runtime says that it spent on a run."""

from dataclasses import dataclass
from typing import Any

from callwarden.audit.committer import Committer
from callwarden.audit.journal import Journal
from callwarden.audit.record import Record
from callwarden.budgets.usage import Account
from callwarden.identity.caller import Caller
from callwarden.pipeline.origin import NO_ORIGIN, Origin


@dataclass(frozen=True)
class Report:
    run_id: str
    iterations: int = 0
    tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    model: str = ""
    outcome: str = ""
    origin: Origin = NO_ORIGIN

    @property
    def spent(self) -> dict[str, float]:
        tokens = self.tokens + self.input_tokens + self.output_tokens
        return {"iterations": self.iterations, "tokens": tokens, "cost": self.cost}


async def report(committer: Committer, caller: Caller, window_hours: int, said: Report) -> dict[str, Any]:
    """Adds to the run and the caller, and gives the run's totals."""
    account = Account(caller, said.run_id, window_hours)
    facts = {
        "run_id": said.run_id,
        **said.spent,
        "input_tokens": said.input_tokens or None,
        "output_tokens": said.output_tokens or None,
        "model": said.model or said.origin.model,
        "status": said.outcome,
        "trace_id": said.origin.trace_id,
    }
    details = {"caller": caller.facts, "origin": said.origin.given or None}

    def write(journal: Journal) -> dict[str, Any]:
        if any(said.spent.values()) or said.outcome or said.model:
            account.add(journal.connection, said.spent)
            journal.append(Record(caller.tenant, "usage", facts, details))
        totals: dict[str, Any] = account.history(journal.connection)["run"]
        return totals

    return await committer.commit(write, tenants=[caller.tenant])
