"""Erases personal values from records and stored calls, in short transactions, and records that it did."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic_core import from_json
from sqlalchemy import bindparam, func, select, update

from callwarden.alerts import forgetting as alerts
from callwarden.audit.journal import Journal
from callwarden.audit.record import (
    CALLER_COLUMNS,
    SERVICE_TENANT,
    UNREADABLE,
    Detail,
    Record,
    details_of,
    digest,
)
from callwarden.audit.search import newest_id
from callwarden.audit.targets import Target
from callwarden.pipeline.forgetting import Forgetting
from callwarden.store.database import Row
from callwarden.store.store import Store
from callwarden.store.tables import api_keys, audit
from callwarden.tasks import forgetting as tasks

_WINDOW = 20_000
_BATCH = 250
_AFTER = (
    select(audit.c.id)
    .where(audit.c.id > bindparam("after"), audit.c.id <= bindparam("last"), audit.c.details != "")
    .order_by(audit.c.id)
    .limit(_BATCH)
)
_NAMING = _AFTER.where(func.replace(audit.c.details, bindparam("spelling"), "") != audit.c.details)
_CANDIDATES = {
    "before": _AFTER.where(audit.c.time < bindparam("value")),
    "call_id": _AFTER.where(audit.c.call_id == bindparam("value")),
}
_BY_ID = select(audit).where(audit.c.id == bindparam("id"))
_OF_CALL = select(audit).where(audit.c.call_id == bindparam("call_id"))
_ERASE = (
    update(audit)
    .where(audit.c.id == bindparam("row"))
    .values({name: bindparam(name) for name in ("details", *CALLER_COLUMNS)})
)


class Erasure:
    """It can be stopped at any point and run again. `counts` says what it did, or with `dry_run` would do."""

    def __init__(self, store: Store, target: Target, why: dict[str, Any], *, dry_run: bool = False) -> None:
        """`why` has the details for its records."""
        self.counts: Counter[str] = Counter()
        self.stop = threading.Event()
        self._store, self._journal, self._target = store, Journal(store), target
        self._why, self._dry_run = why, dry_run
        self._erased_along: set[int] = set()
        self._cause = "retention" if target.tenant is None else target.by

    def run(self, progress: Callable[[int], None] = lambda position: None) -> Counter[str]:
        for step in self._steps(progress):
            if self.stop.is_set():
                break
            began = time.monotonic()
            with self._journal.transaction(keep=not self._dry_run):
                step()
            self.stop.wait(min(time.monotonic() - began, 0.1))  # Lets the service's commits through.
        return self.counts

    def _steps(self, progress: Callable[[int], None]) -> Iterator[Callable[[], None]]:
        # Stored calls go first, since ending one writes a record.
        forgetting = Forgetting(self._store, self._target)
        for found in filter(None, alerts.batches(self._store, self._target)):
            yield partial(self._forget, alerts.forget, found)
        for found in filter(None, tasks.batches(self._store, self._target)):
            if self.stop.is_set():
                return
            yield partial(self._forget, tasks.forget, found)
        for found in forgetting.batches():
            if self.stop.is_set():
                return
            if found:
                yield partial(self._forget, forgetting.forget, found)
        while forgetting.has_litter and not self._dry_run:
            yield partial(forgetting.sweep_litter, self._journal)
        for ids, position in self._candidates():
            if ids:
                yield partial(self._erase, ids)
            progress(position)
        if self._target.tenant is not None:
            yield self._finish

    def _forget(self, forget: Callable[[Journal, str], tuple[str, dict[str, int]]], ids: list[str]) -> None:
        tenants: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for each in ids:
            tenant, done = forget(self._journal, each)
            tenants[tenant].update(done)
        for tenant, done in tenants.items():
            self.counts.update(done := +done)
            if done.keys() - {"running_calls"}:
                self._record(tenant, **done)

    def _candidates(self) -> Iterator[tuple[list[int], int]]:
        target, after, end = self._target, 0, newest_id(self._store.reading)
        while after < end and not self.stop.is_set():
            last = min(after + _WINDOW, end)
            rows = self._store.reading.execute(
                _CANDIDATES.get(target.by, _NAMING),
                after=after,
                last=last,
                value=target.value,
                spelling=target.spelling,
            )
            ids = [row["id"] for row in rows]
            after = ids[-1] if len(ids) == _BATCH else last
            yield ids, after

    def _erase(self, ids: list[int]) -> None:
        erased: defaultdict[str, defaultdict[tuple[str, tuple[str, ...]], list[int]]]
        erased = defaultdict(lambda: defaultdict(list))
        for row, going in self._details_going(ids):
            if names := self._erase_in(row, going):
                erased[row["tenant"]][row["writer"], names].append(row["seq"])
                self.counts["records"] += 1
        for tenant, parts in erased.items():
            self._record(
                tenant,
                erases=[
                    {"writer": writer, "details": names, "records": seqs}
                    for (writer, names), seqs in parts.items()
                ],
            )

    def _details_going(self, ids: list[int]) -> Iterator[tuple[Row, list[Detail]]]:
        """What others recorded about a call goes in the same transaction: afterwards nothing says whose it was."""
        target, calls = self._target, set[str]()
        for record_id in ids:
            row = self._journal.connection.one(_BY_ID, id=record_id)
            if row and record_id not in self._erased_along:
                yield row, target.details_in(row)
                if target.owns_call(row):
                    calls.add(row["call_id"])
        for call_id in calls:
            for row in self._journal.execute(_OF_CALL, call_id=call_id).fetchall():
                is_others = (row["tenant"], row[target.by]) != (target.tenant, target.value)
                is_left = row["details"].strip() and row["id"] not in self._erased_along
                if is_others and is_left and row["tenant"] in (target.tenant, SERVICE_TENANT):
                    self._erased_along.add(row["id"])
                    yield row, details_of(row["details"])

    def _erase_in(self, row: Row, going: list[Detail]) -> tuple[str, ...]:
        """The names of the erased details that were whole. An erasure never covers up an earlier change."""
        is_retention = self._target.by == "before"
        if not (going or (is_retention and self._target.tenant in (None, row["tenant"]))):
            return ()
        kept = [detail for detail in details_of(row["details"]) if detail not in going]
        caller = {
            name: row[name] if any(each.name == "caller" for each in kept) else None
            for name in CALLER_COLUMNS
        }
        details = "\n".join(detail.line for detail in kept)
        if not is_retention:
            # A row of the same size is overwritten in place. One that shrinks makes SQLite move its
            # neighbours, which can leave copies of them behind.
            details += "\n" * (
                _size(row["details"], *(row[name] for name in caller)) - _size(details, *caller.values())
            )
        self._journal.execute(_ERASE, row=row["id"], details=details, **caller)
        try:
            promised = from_json(row["envelope"])["details"]
            return tuple(detail.name for detail in going if promised.get(detail.name) == digest(detail.line))
        except UNREADABLE:
            return ()

    def _finish(self) -> None:
        """The last record also tells every running service to drop the tenant's cache."""
        target = self._target
        assert target.tenant is not None
        if target.by == "subject":
            held = (api_keys.c.tenant == target.tenant) & (api_keys.c.subject == target.value)
            revoked = update(api_keys).where(held, api_keys.c.revoked_at.is_not(None))
            blank = {"subject": "(erased)", "grants": '{"roles":[],"attributes":{},"delegate":false}'}
            self.counts["revoked_keys"] = self._journal.execute(revoked.values(blank)).rowcount
            self.counts["active_keys"] = len(
                self._journal.execute(select(api_keys.c.id).where(held)).fetchall()
            )
        self._record(target.tenant, status="ok", total=dict(+self.counts))

    def _record(self, tenant: str, **facts: Any) -> None:
        self._journal.append(Record(tenant, "erasure", {"by": self._cause, **facts}, self._why))


def _size(*texts: str | None) -> int:
    return sum(len(text.encode()) for text in texts if text)
