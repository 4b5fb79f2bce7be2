"""How much a run, a caller, a tenant and a tool may use. Both callwarden.yaml and Rego state these."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_AMOUNT = 1e12
type Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT, strict=True)]


class _Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Totals(_Budget):
    calls: Amount | None = None
    iterations: Amount | None = None
    cpu_seconds: Amount | None = None
    tokens: Amount | None = None
    cost: Amount | None = None


class _Pace(_Budget):
    calls_per_minute: Amount | None = None
    concurrent: Amount | None = None


class _Run(_Totals):
    seconds: Amount | None = None
    repeats: Amount | None = None
    """How often one run may make the very same call."""


class _Caller(_Totals, _Pace):
    pass


class Budgets(_Budget):
    run: _Run = _Run()
    caller: _Caller = _Caller()
    tenant: _Pace = _Pace()
    tool: _Pace = _Pace()


class Charge(_Budget):
    """Adds `amount` to the sum `name` when the call starts. With `max`, the sum may not pass it."""

    name: Annotated[str, Field(min_length=1, max_length=100)]
    amount: Amount
    max: Amount | None = None
    per: Literal["run", "caller", "tenant"] = "caller"


type Stated = dict[tuple[str, str], float]
"""Budgets by whose they are and what they count, such as ("run", "calls")."""


def lowest(budgets: Sequence[Budgets]) -> Stated:
    stated: Stated = {}
    for each in budgets:
        for whose, limits in each.model_dump(exclude_none=True).items():
            for what, value in limits.items():
                stated[whose, what] = min(value, stated.get((whose, what), value))
    return stated
