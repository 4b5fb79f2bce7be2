"""One call's budgets: checked and charged in the transaction that starts it, so they hold under any concurrency."""

from collections.abc import Sequence

from callwarden.budgets.usage import LABEL, MILLION, SUM, TOTALS, Account, Counters, seconds_of
from callwarden.store.database import Connection
from callwarden.workspace.settings import Settings
from callwarden_policy.budgets import Charge, Stated, lowest
from callwarden_policy.errors import Denied, Fault
from callwarden_policy.opa.answers import Obligations

PACE_DEFAULTS: Stated = {
    ("caller", "calls_per_minute"): 30_000,
    ("tenant", "calls_per_minute"): 120_000,
    ("tool", "calls_per_minute"): 60_000,
}
RUN_DEFAULTS: Stated = {
    ("run", "calls"): 10_000,
    ("run", "iterations"): 1000,
    ("run", "seconds"): 7 * 86_400,
    ("run", "cpu_seconds"): 3600,
    ("run", "repeats"): 50,
}
"""For calls that name a run. Tokens and cost have no default, since no one figure suits."""
_STOP = "Stop, and tell the user what is done and what is left."


class Allowance:
    def __init__(
        self, account: Account, settings: Settings, obligations: Obligations, labels: Sequence[str]
    ) -> None:
        stated = (
            lowest([settings.budgets, *obligations.budgets])
            if obligations.budgets
            else settings.stated_budgets
        )
        self.budgets = PACE_DEFAULTS | (RUN_DEFAULTS if account.has_run else {}) | stated
        self.stated = stated
        self.account, self._charges = account, obligations.charges
        self._amounts: dict[str, float] = {"calls": 1} | {LABEL + label: 1 for label in labels}
        for charge in self._charges:  # Several rules may bound one sum; the call is charged to it once.
            self._amounts[SUM + charge.name] = max(charge.amount, self._amounts.get(SUM + charge.name, 0))

    @property
    def counts_repeats(self) -> bool:
        return ("run", "repeats") in self.budgets

    def refusal(self, connection: Connection, mark: str) -> Denied | None:
        """`mark` is equal for identical calls."""
        read: dict[str, Counters] = {}

        def used(whose: str) -> Counters:
            if whose not in read:
                read[whose] = self.account.read(connection, whose)
            return read[whose]

        faults = []
        for (whose, what), budget in self.budgets.items():
            if what == "repeats" and self.account.repeats(connection, mark) + 1 > budget:
                message = (
                    f"This run has made this very call {budget:g} times. Use its result, or try another way."
                )
                faults.append(Fault("repeated_call", message))
            elif (what == "seconds" and seconds_of(used(whose)) > budget) or (
                what in TOTALS
                and used(whose).get(what, 0) + self._amounts.get(what, 0) * MILLION > round(budget * MILLION)
            ):
                faults.append(
                    Fault(
                        "budget_exceeded",
                        f"The {whose}'s budget of {budget:g} {what.replace('_', ' ')} is used up. {_STOP}",
                    )
                )
        faults += (
            fault
            for charge in self._charges
            if charge.max is not None and (fault := self._past(charge, used(charge.per)))
        )
        return Denied(*faults) if faults else None

    def charge(self, connection: Connection, mark: str) -> None:
        self.account.add(connection, self._amounts)
        if self.counts_repeats:
            self.account.count_repeat(connection, mark)

    def _past(self, charge: Charge, used: Counters) -> Fault | None:
        left = round((charge.max or 0) * MILLION) - used.get(SUM + charge.name, 0)
        if round(self._amounts[SUM + charge.name] * MILLION) <= left:
            return None
        budget = f"The {charge.per}'s budget of {charge.max:.15g} for {charge.name}"
        message = f"{budget} has {max(left, 0) / MILLION:.15g} left. Tell the user."
        return Fault("budget_exceeded", message)
