"""What runs, callers and tenants have used: counters by the hour, written in the transaction of a call's start."""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Float, bindparam, case, cast, delete, func, select
from sqlalchemy.dialects.sqlite import insert

from callwarden.identity.caller import Caller
from callwarden.store.database import Connection
from callwarden.store.tables import usage

TOTALS = ("calls", "iterations", "cpu_seconds", "tokens", "cost")
LABEL, SUM = "label:", "sum:"
_OF_PLAN = "callwarden.plan."
MILLION = 1_000_000
"""Amounts are whole millionths, so that 0.1 + 0.2 does not pass a budget of 0.3."""
_KEPT_HOURS = 31 * 24
_LARGEST = 2**62 - 1

_INSERT = insert(usage).values({column.name: bindparam(column.name) for column in usage.c})
_SUM = usage.c.millionths + _INSERT.excluded.millionths
_ADD = _INSERT.on_conflict_do_update(
    index_elements=list(usage.primary_key),
    set_={"millionths": case((_SUM < _LARGEST, _SUM), else_=_LARGEST)},
)
_READ = (
    select(usage.c.name, func.sum(cast(usage.c.millionths, Float)))
    .where(usage.c.owner == bindparam("owner"), usage.c.hour >= bindparam("since"))
    .group_by(usage.c.name)
)
_PURGE = delete(usage).where(usage.c.hour < bindparam("before"))

type Counters = Mapping[str, float]


def run_of_plan(call_id: str) -> str:
    """Groups, in the audit, the steps of a plan that was given no run."""
    return f"{_OF_PLAN}{call_id}"


def counted_run(run_id: str) -> str:
    """Such a plan starts no run of its own, or its steps would escape what the caller has used and read."""
    return "" if run_id.startswith(_OF_PLAN) else run_id


class Account:
    """The counters that one caller's call, in one run, adds to."""

    def __init__(self, caller: Caller, run_id: str, window_hours: int) -> None:
        self._owners = {"caller": f"caller/{caller.scope[:32]}", "tenant": f"tenant/{caller.tenant}"}
        self.has_run = bool(counted_run(run_id))
        if self.has_run:
            self._owners["run"] = "run/" + hashlib.sha256(f"{caller.scope}{run_id}".encode()).hexdigest()[:32]
        self._window_hours = window_hours

    def read(self, connection: Connection, whose: str) -> Counters:
        """In millionths. A call without a run id belongs to one run with all that its caller did in the window."""
        if whose == "run" and self.has_run:
            return dict(connection.execute(_READ, owner=self._owners["run"], since=0).fetchall())
        owner = self._owners["tenant" if whose == "tenant" else "caller"]
        return dict(connection.execute(_READ, owner=owner, since=_hour() - self._window_hours).fetchall())

    def repeats(self, connection: Connection, mark: str) -> float:
        rows = connection.execute(
            _READ, owner=f"{self._owners.get('run', self._owners['caller'])}/{mark}", since=self._since
        )
        return sum(amount for _, amount in rows.fetchall()) / MILLION

    def count_repeat(self, connection: Connection, mark: str) -> None:
        owner = f"{self._owners.get('run', self._owners['caller'])}/{mark}"
        connection.execute(_ADD, owner=owner, name="repeats", hour=_hour(), millionths=MILLION)

    def add(self, connection: Connection, amounts: Mapping[str, float]) -> None:
        """To the caller and the run; sums to the tenant as well."""
        hour = _hour()
        for whose, owner in self._owners.items():
            for name, amount in amounts.items():
                if amount and (whose != "tenant" or name.startswith(SUM)):
                    connection.execute(
                        _ADD,
                        owner=owner,
                        name=name,
                        hour=hour,
                        millionths=min(round(amount * MILLION), _LARGEST),
                    )
        if self.has_run and "began" not in self.read(connection, "run"):
            connection.execute(
                _ADD,
                owner=self._owners["run"],
                name="began",
                hour=hour,
                millionths=round(time.time() * MILLION),
            )

    def history(self, connection: Connection) -> dict[str, Any]:
        """As policy sees it, in input.usage."""
        shown = {whose: _shown(self.read(connection, whose)) for whose in ("run", "caller", "tenant")}
        return shown | {"tenant": {"sums": shown["tenant"]["sums"]}}

    @property
    def _since(self) -> int:
        return 0 if self.has_run else _hour() - self._window_hours


def seconds_of(counters: Counters) -> float:
    return time.time() - counters["began"] / MILLION if "began" in counters else 0


def _shown(counters: Counters) -> dict[str, Any]:
    return {
        **{name: counters.get(name, 0) / MILLION for name in TOTALS},
        "seconds": round(seconds_of(counters), 3),
        "labels": [name.removeprefix(LABEL) for name in sorted(counters) if name.startswith(LABEL)],
        "sums": [
            {"name": name.removeprefix(SUM), "amount": counters[name] / MILLION}
            for name in sorted(counters)
            if name.startswith(SUM)
        ],
    }


def same_history(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether no call has started in between. The other figures move by themselves."""
    return all(
        first[whose].get(name) == second[whose].get(name)
        for whose in first
        for name in ("calls", "labels", "sums")
    )


NO_HISTORY = {"run": _shown({}), "caller": _shown({}), "tenant": {"sums": []}}


def purge(connection: Connection) -> None:
    connection.execute(_PURGE, before=_hour() - _KEPT_HOURS)


def _hour() -> int:
    return int(time.time() // 3600)
