"""Erases alerts. An alert cannot run without its values, so it goes whole."""

from collections.abc import Iterator

from pydantic_core import to_json
from sqlalchemy import bindparam, select

from callwarden.alerts import rows
from callwarden.alerts.rows import Stored, alerts
from callwarden.audit.journal import Journal
from callwarden.audit.targets import Target
from callwarden.store.database import Row
from callwarden.store.store import Store

_AFTER = select(alerts).where(alerts.c.id > bindparam("after")).order_by(alerts.c.id).limit(50)


def batches(store: Store, target: Target) -> Iterator[list[str]]:
    after = ""
    statement = _AFTER if target.tenant is None else _AFTER.where(alerts.c.tenant == target.tenant)
    while found := store.reading.execute(statement, after=after).fetchall():
        after = found[-1]["id"]
        yield [row["id"] for row in found if _holds(store, target, row)]


def forget(journal: Journal, alert_id: str) -> tuple[str, dict[str, int]]:
    row = rows.by_id(journal.connection, alert_id)
    if row is None:
        return "", {}
    rows.remove(journal, row)
    return row["tenant"], {"alerts": 1}


def _holds(store: Store, target: Target, row: Row) -> bool:
    if target.is_person:
        return Stored.of(store.sealer, row).caller.reference[target.by] == target.value
    if target.by == "before":
        return bool(row["status"] == "stopped" and row["checked_at"] < target.value)
    if target.by == "call_id":
        return target.value in (row["id"], row["id"][1:])
    stored = Stored.of(store.sealer, row)
    return target.is_in([to_json([list(stored.rule.values()), stored.caller.facts])])
